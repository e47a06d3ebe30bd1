const FIRST_PAUSE_MS = 100;
const LONGEST_PAUSE_MS = 2000;

/** The pauses between the tries of one call or stream. */
export class Backoff {
  #pauseMs = FIRST_PAUSE_MS;
  #deadline: number | undefined;

  constructor(
    private readonly retryForMs: number,
    private readonly signal: AbortSignal | undefined,
  ) {}

  /** Waits until the next try, or throws `error` if the failures have lasted too long. */
  async pause(error: Error): Promise<void> {
    this.#deadline ??= performance.now() + this.retryForMs;
    if (performance.now() >= this.#deadline) throw error;
    // The jitter spreads out the callers that one restart has cut off.
    await sleep(this.#pauseMs * (0.5 + Math.random() / 2), this.signal);
    this.#pauseMs = Math.min(this.#pauseMs * 2, LONGEST_PAUSE_MS);
  }

  /** Only progress shortens the pauses, so that a stream which keeps ending at once is not hammered. */
  heardFromServer(madeProgress: boolean): void {
    this.#deadline = undefined;
    if (madeProgress) this.#pauseMs = FIRST_PAUSE_MS;
  }
}

async function sleep(ms: number, signal: AbortSignal | undefined): Promise<void> {
  signal?.throwIfAborted();
  await new Promise<void>((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, ms);
    signal?.addEventListener("abort", wake);
  });
  signal?.throwIfAborted();
}
