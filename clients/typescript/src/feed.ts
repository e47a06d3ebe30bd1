import type { Request } from "./request.js";
import type { Transport } from "./transport.js";
import type { FeedEntry } from "./types.js";

/** What happens in all sessions. It is connected while a loop reads it, and a later loop goes on from there. */
export class Feed implements AsyncIterable<FeedEntry> {
  constructor(
    private readonly transport: Transport,
    private readonly request: Request,
    /** The place just after the last entry given. Pass it as `after` to go on in another process. */
    public cursor: string,
  ) {}

  async *[Symbol.asyncIterator](): AsyncGenerator<FeedEntry, void> {
    for await (const { id, data } of this.transport.follow(this.request, this.cursor)) {
      this.cursor = id ?? this.cursor;
      if (data) yield JSON.parse(data) as FeedEntry;
    }
  }
}
