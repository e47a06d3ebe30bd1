import { connectionFailed, refusal } from "./error.js";

/** One request and its reply. It fails as `connection_failed` if it breaks or falls silent. */
export class Connection {
  readonly #controller = new AbortController();

  constructor(
    private readonly silenceMs: number,
    private readonly signal: AbortSignal | undefined,
  ) {
    signal?.throwIfAborted();
    signal?.addEventListener("abort", this.close);
  }

  /** Gives a reply only if it is a success. */
  async open(url: URL, init: RequestInit): Promise<Response> {
    const response = await this.#watch(fetch(url, { ...init, signal: this.#controller.signal }));
    if (!response.ok) throw refusal(response.status, await this.text(response));
    return response;
  }

  async *chunks(response: Response): AsyncGenerator<string, void> {
    const reader = response.body?.getReader();
    const decoder = new TextDecoder();
    while (reader) {
      const { done, value } = await this.#watch(reader.read());
      if (done) return;
      yield decoder.decode(value, { stream: true });
    }
  }

  async text(response: Response): Promise<string> {
    let text = "";
    for await (const chunk of this.chunks(response)) text += chunk;
    return text;
  }

  readonly close = (): void => {
    this.signal?.removeEventListener("abort", this.close);
    this.#controller.abort();
  };

  /** Only waiting is timed, so a slow reader is not taken for a dead server. */
  async #watch<T>(waiting: Promise<T>): Promise<T> {
    const giveUp = () => this.#controller.abort(new Error("the server is silent"));
    const timer = Number.isFinite(this.silenceMs) ? setTimeout(giveUp, this.silenceMs) : undefined;
    try {
      return await waiting;
    } catch (cause) {
      this.signal?.throwIfAborted();
      throw connectionFailed(cause);
    } finally {
      clearTimeout(timer);
    }
  }
}
