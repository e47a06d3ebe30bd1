// The one copy of what the server has: hosts, sessions and open asks. The feed keeps it current.

import { Refusal, get, pause } from "./api.js";
import { RETRY_MS, read } from "./streams.js";

const FEED = "feed?hosts=true&kinds=session,forgotten,rewound,approval_request,approval_resolved";
const PAGE = 200;
const RECENT = 50;
const LOAD_MS = 20_000;

/** @type {Set<() => void>} */
const listeners = new Set();
let isDue = false;
let following = new AbortController();

export const store = {
  /** @type {Host[]} */
  hosts: [],
  /** All that are at work, and the newest of the rest. @type {Map<string, Summary>} */
  sessions: new Map(),
  /** The oldest first. @type {Map<string, OpenAsk>} */
  asks: new Map(),
  /** @type {Set<string>} */
  forgotten: new Set(),
  /** The number of each session's last `rewound` event since the page opened. @type {Map<string, number>} */
  rewinds: new Map(),
  isLoaded: false,
  isRefused: false,
  /** Why what is shown may be out of date. */
  trouble: "",

  /**
   * Calls `listener` now and after each change, until the signal.
   * @param {() => void} listener
   * @param {AbortSignal} [signal]
   */
  watch(listener, signal) {
    if (signal?.aborted) return;
    listeners.add(listener);
    signal?.addEventListener("abort", () => listeners.delete(listener));
    listener();
  },

  /** However many changes come, the page is drawn only so often. */
  changed() {
    if (isDue) return;
    isDue = true;
    setTimeout(() => {
      isDue = false;
      listeners.forEach((listener) => listener());
    }, 30);
  },

  /** A reply may be older than what the feed has brought. @param {Summary} session */
  learn(session) {
    if (session.updated < (store.sessions.get(session.id)?.updated ?? "")) return;
    store.sessions.set(session.id, session);
    store.changed();
  },

  newest: () => [...store.sessions.values()].sort((a, b) => b.updated.localeCompare(a.updated)),

  /** @param {AbortSignal} [signal] */
  async readHosts(signal) {
    store.hosts = (await get("hosts", {}, signal)).hosts;
    store.changed();
  },

  isOfHub: () => store.hosts.every((host) => host.capacity !== undefined),

  /** @param {string} name */
  host: (name) => store.hosts.find((host) => host.name === name),

  /** @param {{host: string}} session */
  isAway: ({ host }) => store.host(host)?.online === false,

  /** @param {{host: string, engine: string}} session */
  engineOf: ({ host, engine }) => store.host(host)?.engines.find((other) => other.engine === engine),

  /** Follows the feed until `rest`, or until the token is refused. */
  async follow() {
    store.rest();
    const { signal } = (following = new AbortController());
    store.isRefused = false;
    while (!signal.aborted && !store.isRefused) {
      try {
        await followOnce(signal);
      } catch (error) {
        if (signal.aborted) return;
        store.isRefused = error instanceof Refusal && error.status === 401;
        store.trouble = troubleOf(error);
        store.changed();
      }
      await pause(RETRY_MS);
    }
  },

  rest: () => following.abort(),
};

/** @param {unknown} error */
function troubleOf(error) {
  const stale = "What you see may be out of date. Trying again…";
  if (!(error instanceof Refusal)) return `The server cannot be reached, or does not answer. ${stale}`;
  if (error.code === "shut_down") return `The server is shutting down. ${stale}`;
  return error.message.includes("NATS") ? `The hub cannot reach NATS. ${stale}` : `${error.message}. ${stale}`;
}

/** The stream is opened before the lists are read, so that nothing falls between them. @param {AbortSignal} signal */
async function followOnce(signal) {
  let isLoaded = false;
  for await (const entries of read(FEED, signal)) {
    if (!isLoaded) await load(AbortSignal.any([signal, AbortSignal.timeout(LOAD_MS)]));
    isLoaded = true;
    entries.forEach(take);
  }
}

/** @param {AbortSignal} signal */
async function load(signal) {
  /** @type {(list: "sessions" | "approvals", query?: object) => Promise<any[]>} */
  const all = async (list, query) => {
    const found = [];
    for (let after; after !== null; ) {
      const page = await get(list, { ...query, limit: PAGE, after }, signal);
      found.push(...page[list]);
      after = page.next;
    }
    return found;
  };
  const recent = async (status = "") =>
    (await get("sessions", { status, order: "updated", limit: RECENT }, signal)).sessions;
  const [, asks, ...lists] = await Promise.all([
    store.readHosts(signal),
    all("approvals"),
    ...["running", "waiting", "queued"].map((status) => all("sessions", { status })),
    ...["", "failed", "lost"].map(recent),
  ]);
  store.sessions = new Map(lists.flat().map((session) => [session.id, session]));
  store.asks = new Map(asks.toReversed().map((ask) => [ask.id, ask]));
  [store.isLoaded, store.trouble] = [true, ""];
  store.changed();
}

/** @param {Schemas["FeedData"]} entry */
function take(entry) {
  if (entry.kind === "hosts") {
    store.hosts = entry.payload.hosts;
    return store.changed();
  }
  const { kind, session, payload } = entry;
  if (entry.kind === "rewound") {
    store.rewinds.set(session, entry.seq);
  } else if (kind === "session") {
    store.forgotten.delete(session);
    store.learn(payload);
  } else if (kind === "approval_request" && !payload.automatic) {
    store.asks.set(payload.id, { ...payload, session });
  } else if (kind === "approval_resolved") {
    store.asks.delete(payload.id);
  } else if (kind === "forgotten") {
    store.sessions.delete(session);
    store.forgotten.add(session);
    for (const ask of store.asks.values()) if (ask.session === session) store.asks.delete(ask.id);
  }
  store.changed();
}
