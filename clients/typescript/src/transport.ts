import { Backoff } from "./backoff.js";
import { Connection } from "./connection.js";
import { connectionFailed, isTransient, unexpectedReply } from "./error.js";
import { requestUrl, type Request } from "./request.js";
import { messages, type Message } from "./sse.js";

/** Sends requests, and sends them again where that is harmless. */
export class Transport {
  // Private at run time too, so that logging a client does not show it.
  readonly #token: string;

  constructor(
    private readonly url: string,
    token: string,
    private readonly retryForMs: number,
    private readonly silenceMs: number,
  ) {
    if (!/^https?:\/\//i.test(url)) throw new TypeError("the server's URL must begin with http:// or https://");
    if (typeof token !== "string") throw new TypeError("the client needs the server's token");
    this.#token = token.trim();
  }

  async call<T>(request: Request): Promise<T> {
    // A call that cannot be made again, such as an install, may take as long as it needs.
    if (!request.retries) return this.#send(request, Infinity);
    return this.retry(() => this.tryOnce<T>(request), request.signal);
  }

  /** One try of a request that will be retried. */
  tryOnce<T>(request: Request): Promise<T> {
    return this.#send(request, this.silenceMs);
  }

  async retry<T>(attempt: () => Promise<T>, signal: AbortSignal | undefined): Promise<T> {
    const backoff = this.backoff(signal);
    for (;;) {
      try {
        return await attempt();
      } catch (error) {
        if (!isTransient(error)) throw error;
        await backoff.pause(error);
      }
    }
  }

  backoff(signal: AbortSignal | undefined): Backoff {
    return new Backoff(this.retryForMs, signal);
  }

  /** The messages of a stream, without end: each new connection resumes after the last id. */
  async *follow(request: Request, after: string | undefined): AsyncGenerator<Message, never> {
    const backoff = this.backoff(request.signal);
    for (;;) {
      let failure = connectionFailed("the server ended the stream");
      try {
        for await (const message of this.#stream({ ...request, query: { ...request.query, after } })) {
          request.signal?.throwIfAborted();
          backoff.heardFromServer(message.data !== undefined);
          after = message.id ?? after;
          yield message;
        }
      } catch (error) {
        if (!isTransient(error)) throw error;
        failure = error;
      }
      await backoff.pause(failure);
    }
  }

  async *#stream(request: Request): AsyncGenerator<Message, void> {
    const connection = new Connection(this.silenceMs, request.signal);
    try {
      const response = await this.#open(connection, request, "text/event-stream");
      if (!hasType(response, "text/event-stream")) throw unexpectedReply(response.status);
      yield* messages(connection.chunks(response));
    } finally {
      connection.close();
    }
  }

  async #send<T>(request: Request, silenceMs: number): Promise<T> {
    const connection = new Connection(silenceMs, request.signal);
    try {
      const response = await this.#open(connection, request, "application/json");
      const text = await connection.text(response);
      if (response.status === 204) return undefined as T;
      if (hasType(response, "application/json")) return JSON.parse(text) as T;
      if (hasType(response, "text/plain")) return text as T;
      throw unexpectedReply(response.status);
    } finally {
      connection.close();
    }
  }

  #open(connection: Connection, request: Request, accept: string): Promise<Response> {
    const headers = new Headers({ Accept: accept, Authorization: `Bearer ${this.#token}` });
    const body = request.body === undefined ? null : JSON.stringify(request.body);
    if (body) headers.set("Content-Type", "application/json");
    if (request.owner) headers.set("Turnwire-Owner", request.owner);
    return connection.open(requestUrl(this.url, request), { method: request.method, headers, body });
  }
}

function hasType(response: Response, mediaType: string): boolean {
  return response.headers.get("Content-Type")?.startsWith(mediaType) ?? false;
}
