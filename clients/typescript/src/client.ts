import { hasCode, isTransient } from "./error.js";
import { Feed } from "./feed.js";
import { Operations } from "./operations.js";
import { path, randomId, type CallOptions, type OwnerOption, type Request } from "./request.js";
import { Transport } from "./transport.js";
import type { Accepted, Event, FeedEntry, NewPrompt, NewSession, Session, TurnResult } from "./types.js";

export interface ClientOptions {
  /** Seconds of failures in a row after which a call or a stream gives up. The default is 60. */
  retryFor?: number;
  /** Seconds with no byte after which a connection counts as dead. The default is 45, or three heartbeats. */
  silence?: number;
}

export interface FeedOptions extends CallOptions {
  /** A feed's `cursor`, or `start` for the oldest entry. The default is now. */
  after?: string;
  /** The default is all but the deltas. */
  kinds?: FeedEntry["kind"][];
  /** Only the sessions that have each of these, written `KEY=VALUE`. */
  meta?: string[];
}

/** A client for `turnwire serve` or `turnwire hub`. */
export class Client extends Operations {
  constructor(url: string, token: string, { retryFor = 60, silence = 45 }: ClientOptions = {}) {
    super(new Transport(url, token, retryFor * 1000, silence * 1000));
  }

  /** Makes one session, however many tries that takes. It mints an `id` if there is none. */
  override async createSession(body: NewSession, { signal }: CallOptions = {}): Promise<Session> {
    const id = body.id ?? `s_${randomId().slice(0, 20)}`;
    const backoff = this.transport.backoff(signal);
    for (let isRetry = false; ; isRetry = true) {
      try {
        return await this.transport.tryOnce({ method: "POST", path: "/v1/sessions", body: { ...body, id }, signal });
      } catch (error) {
        if (isRetry && hasCode(error, "conflict")) {
          // An earlier try has made it, or is still at work on its worktree.
          const made = await this.#findSession(id, signal);
          if (made) return made;
        } else if (!isTransient(error)) {
          throw error;
        }
        await backoff.pause(error);
      }
    }
  }

  /** Stores one prompt, however many tries that takes. It mints a `key` if there is none. */
  override async sendPrompt(id: string, body: NewPrompt, { signal }: CallOptions = {}): Promise<Accepted> {
    // A prompt that is sent again under its `id` must not differ by a new key.
    const keyed = { ...body, key: body.key ?? body.id ?? randomId() };
    const request = { method: "POST", path: path`/v1/sessions/${id}/prompts`, body: keyed, signal, retries: true };
    return this.transport.call(request);
  }

  /** A session's events after the `seq` given as `after`, and then each new one. */
  events(
    id: string,
    { after, ...options }: CallOptions & OwnerOption & { after?: number } = {},
  ): AsyncGenerator<Event, void> {
    return this.#follow({ method: "GET", path: path`/v1/sessions/${id}/events`, ...options }, after);
  }

  /** One turn's events, from its first to its `turn_result`. */
  async *turnEvents(id: string, turn: string, options: CallOptions & OwnerOption = {}): AsyncGenerator<Event, void> {
    const request = { method: "GET", path: path`/v1/sessions/${id}/events`, query: { turn }, ...options };
    for await (const event of this.#follow(request)) {
      yield event;
      if (event.kind === "turn_result") return;
    }
  }

  /** How a turn ended, once it has. A turn that failed is a result, not an error. */
  async waitForTurn(id: string, turn: string, options: CallOptions & OwnerOption = {}): Promise<TurnResult> {
    for await (const event of this.turnEvents(id, turn, options)) {
      if (event.kind === "turn_result") return event.payload;
    }
    throw new Error("a turn's events end with its result");
  }

  /** The feed of all sessions. It has whatever happens once this has returned, however late it is read. */
  async feed({ after, kinds, meta, signal }: FeedOptions = {}): Promise<Feed> {
    const request = { method: "GET", path: "/v1/feed", query: { kinds: kinds?.join(","), meta }, signal };
    if (after !== undefined) return new Feed(this.transport, request, after);
    // The first message says where "now" is.
    for await (const { id } of this.transport.follow(request, undefined)) {
      if (id !== undefined) return new Feed(this.transport, request, id);
    }
    throw new Error("a stream has no end");
  }

  /** Retries a call that does not retry by itself. Use it where doing the thing twice is harmless. */
  retry<T>(call: () => Promise<T>, { signal }: CallOptions = {}): Promise<T> {
    return this.transport.retry(call, signal);
  }

  async *#follow(request: Request, after?: number): AsyncGenerator<Event, void> {
    for await (const { data } of this.transport.follow(request, after?.toString())) {
      if (data) yield JSON.parse(data) as Event;
    }
  }

  async #findSession(id: string, signal: AbortSignal | undefined): Promise<Session | undefined> {
    try {
      const session = await this.getSession(id, { signal });
      // The server also finds a session by the start of its id.
      return session.id === id ? session : undefined;
    } catch (error) {
      if (hasCode(error, "not_found")) return undefined;
      throw error;
    }
  }
}
