// Reads the server's streams of events.

import { isFinal, pause, request } from "./api.js";

export const RETRY_MS = 1000;
/** The server writes at least every 15 seconds. */
const SILENCE_MS = 22_000;

/**
 * Gives the entries of each read, which may be none, until the stream ends. Silence is a failure.
 * @param {string} path
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<any[]>}
 */
export async function* read(path, signal) {
  const silence = new AbortController();
  /** @type {<T>(step: Promise<T>) => Promise<T>} */
  const watched = (step) => {
    const timer = setTimeout(() => silence.abort(), SILENCE_MS);
    return step.finally(() => clearTimeout(timer));
  };
  try {
    const options = { headers: { Accept: "text/event-stream" }, signal: AbortSignal.any([signal, silence.signal]) };
    const reader = (await watched(request(path, options))).body?.pipeThrough(new TextDecoderStream()).getReader();
    let rest = "";
    for (let chunk; reader && (chunk = (await watched(reader.read())).value) !== undefined; ) {
      rest += chunk;
      if (!chunk.includes("\n")) continue;
      const lines = rest.split("\n");
      rest = lines.pop() ?? "";
      signal.throwIfAborted();
      yield lines.filter((line) => line.startsWith("data: ")).map((line) => JSON.parse(line.slice("data: ".length)));
    }
  } finally {
    silence.abort();
  }
}

/**
 * Passes on each of a session's events once, whatever happens to the connection, until the signal or a refusal.
 * @param {string} session
 * @param {{after: number, signal: AbortSignal, onEvent: (event: Row) => void}} options
 */
export async function follow(session, { after, signal, onEvent }) {
  while (!signal.aborted) {
    const reads = read(`sessions/${session}/events?after=${after}`, signal);
    const next = () => reads.next().catch((error) => (isFinal(error) ? Promise.reject(error) : undefined));
    for (let events; (events = (await next())?.value); ) {
      for (const event of events) {
        after = event.seq;
        if (!signal.aborted) onEvent(event);
      }
    }
    await pause(RETRY_MS);
  }
}
