// Makes the requests to the server.

import { owners, token } from "./credentials.js";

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

/** Whether the server said no, so that trying again is of no use. @param {unknown} error */
export const isFinal = (error) => error instanceof Refusal && error.status < 500;

/** Whether the server would do it if it were forced. @param {unknown} error */
export const needsForce = (error) => error instanceof Refusal && error.message.includes("--force");

/**
 * @param {string} path From the root of the API.
 * @param {RequestInit & {headers?: Record<string, string>}} options
 */
export async function request(path, options) {
  const owner = owners.of(path.split("/")[1]);
  const headers = {
    Authorization: `Bearer ${token.get()}`,
    ...(owner && { "Turnwire-Owner": owner }),
    ...options.headers,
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
 * @param {Record<string, string | number | null | undefined>} query Empty values are left out.
 * @param {AbortSignal} [signal]
 */
export async function get(path, query = {}, signal) {
  const pairs = Object.entries(query).flatMap(([name, value]) => (value || value === 0 ? [[name, `${value}`]] : []));
  return (await request(`${path}?${new URLSearchParams(pairs)}`, { signal })).json();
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

/** @param {string} path */
export async function remove(path) {
  await request(path, { method: "DELETE" });
}

/**
 * Starts a repair, whose secret then goes with each of this browser's requests about it.
 * @param {object} repair
 * @returns {Promise<string>} Its id.
 */
export async function startRepair(repair) {
  const { id, owner } = await post("repairs", repair);
  owners.keep(id, owner);
  return id;
}

/**
 * The event with a turn's prompt, if it has one.
 * @param {string} session
 * @param {string} turn
 * @param {number} [after] The cursor before it.
 */
export async function inputOf(session, turn, after) {
  after ??= Number((await get(`sessions/${session}/turns/${turn}`)).after);
  /** @type {Row[]} */
  const [first] = (await get(`sessions/${session}/events`, { after, limit: 1 })).events;
  return first?.kind === "input" ? first : undefined;
}

/** @param {number} milliseconds */
export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Twenty hex digits, as in the ids that the server mints. `crypto.randomUUID` is missing on plain HTTP. */
export function freshKey() {
  return Array.from(crypto.getRandomValues(new Uint8Array(10)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}
