// Talks to the server, with a token that lives only as long as the browser's tabs.

const RETRY_MS = 1000;
/** The server writes at least every 15 seconds. */
const SILENCE_MS = 40_000;

export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {Cause} cause
   */
  constructor(status, cause) {
    super(cause.message);
    this.status = status;
    this.code = cause.code;
  }
}

export const token = {
  get: () => sessionStorage.getItem("token"),
  /** @param {string} value */
  set: (value) => sessionStorage.setItem("token", value),
};

/**
 * @param {string} path
 * @param {RequestInit & {headers?: Record<string, string>}} options
 */
async function request(path, options) {
  const owner = sessionStorage.getItem(`owner ${path.split("/")[1]}`);
  const headers = {
    ...options.headers,
    ...(owner && { "Turnwire-Owner": owner }),
    Authorization: `Bearer ${token.get()}`,
  };
  const response = await fetch(`v1/${path}`, { ...options, headers }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  throw new Refusal(
    response.status,
    body.error ?? { code: "", message: `The server answered with ${response.status}.` },
  );
}

/**
 * @param {string} path
 * @param {Record<string, string | number>} query
 */
export async function get(path, query = {}) {
  const pairs = Object.entries(query).map(([name, value]) => [name, String(value)]);
  return (await request(`${path}?${new URLSearchParams(pairs)}`, {})).json();
}

/** @param {string} path */
export async function post(path, body = {}) {
  return (await request(path, { method: "POST", body: JSON.stringify(body) })).json();
}

/**
 * @param {string} path
 * @param {object} change
 */
export async function patch(path, change) {
  await request(path, { method: "PATCH", body: JSON.stringify(change) });
}

/**
 * Starts a repair, whose secret then goes with each of this tab's requests about it.
 * @param {object} repair
 * @returns {Promise<string>} Its id.
 */
export async function startRepair(repair) {
  const { id, owner } = await post("repairs", repair);
  sessionStorage.setItem(`owner ${id}`, owner);
  return id;
}

/** @param {string} path */
export async function remove(path) {
  await request(path, { method: "DELETE" });
}

/** @param {number} milliseconds */
export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/**
 * Passes on each event once, whatever happens to the connection, until the signal or a refusal.
 * @param {string} session
 * @param {{after: number, signal: AbortSignal, onEvent: (event: Row) => void}} options
 */
export async function follow(session, { after, signal, onEvent }) {
  const headers = { Accept: "text/event-stream" };
  while (!signal.aborted) {
    const silence = new AbortController();
    const watch = () => setTimeout(() => silence.abort(), SILENCE_MS);
    let timer = watch();
    try {
      const options = { headers, signal: AbortSignal.any([signal, silence.signal]) };
      const { body } = await request(`sessions/${session}/events?after=${after}`, options);
      const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
      let rest = "";
      for (let chunk; (chunk = (await reader?.read())?.value) !== undefined; ) {
        clearTimeout(timer);
        timer = watch();
        rest += chunk;
        if (!chunk.includes("\n")) continue;
        const lines = rest.split("\n");
        rest = lines.pop() ?? "";
        for (const line of lines.filter((line) => line.startsWith("data: "))) {
          const event = JSON.parse(line.slice("data: ".length));
          after = event.seq;
          if (!signal.aborted) onEvent(event);
        }
      }
    } catch (error) {
      if (error instanceof Refusal && error.status < 500) throw error;
    } finally {
      clearTimeout(timer);
      silence.abort();
    }
    await pause(RETRY_MS);
  }
}

/** `crypto.randomUUID` is missing on plain HTTP. */
export function freshKey() {
  return Array.from(crypto.getRandomValues(new Uint32Array(4)), (part) => part.toString(36)).join("");
}
