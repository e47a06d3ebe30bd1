/** A heartbeat has neither key, and the feed's first message has only an id. */
export interface Message {
  id?: string;
  data?: string;
}

/** Splits server-sent events into messages. One that is cut short is never given, nor is its id. */
export async function* messages(chunks: AsyncIterable<string>): AsyncGenerator<Message, void> {
  let unfinished = "";
  let message: Message = {};
  for await (const chunk of chunks) {
    const lines = chunk.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop() ?? "";
    for (const line of lines) {
      if (line === "") {
        yield message;
        message = {};
      } else if (line.startsWith("id: ")) {
        message.id = line.slice("id: ".length);
      } else if (line.startsWith("data: ")) {
        // The server writes each entry on one line.
        message.data = line.slice("data: ".length);
      }
    }
  }
}
