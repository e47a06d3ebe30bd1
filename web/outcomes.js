// How a session stands, in a word, and what its last turn left.

import { get } from "./api.js";
import { store } from "./store.js";
import { verdictName, verdictTone } from "./verdict.js";

/** More than the events that follow a turn's diff. */
const TAIL = 12;
/** @type {Record<string, [string, string]>} */
const WORDS = {
  queued: ["Queued", "warn"],
  running: ["Running", "busy"],
  waiting: ["Waiting for you", "warn"],
  completed: ["Completed", "good"],
  merged: ["Completed", "good"],
  failed: ["Failed", "bad"],
  lost: ["Lost in a crash", "bad"],
  interrupted: ["Interrupted", ""],
  cancelled: ["Cancelled", ""],
};

/** @typedef {{files?: Schemas["FileDiff"][], error?: string, isUndone?: boolean}} Remains */
/** @type {Map<string, {seq: number, remains: Remains}>} */
const known = new Map();

/**
 * What a summary does not say. It is fetched when first asked for, and the store then tells of a change.
 * @param {Summary} session
 * @returns {Remains}
 */
export function remainsOf({ id, last_seq, last_turn, status, is_repair }) {
  if (status !== "idle" || !last_turn) return {};
  const entry = known.get(id) ?? { seq: 0, remains: {} };
  const fetch = async () => {
    /** @type {Row[]} */
    const tail = (await get(`sessions/${id}/events`, { before: "end", limit: TAIL })).events;
    const own = tail.filter(({ turn }) => turn === last_turn.id);
    entry.remains = {
      files: own.findLast((event) => event.kind === "diff")?.payload.files,
      error: own.findLast((event) => event.kind === "turn_result")?.payload.error,
      isUndone: is_repair && (await get(`repairs/${id}`)).undone,
    };
    store.changed();
  };
  // The row is of use without them.
  if (entry.seq !== last_seq) fetch().catch(() => {});
  known.set(id, Object.assign(entry, { seq: last_seq }));
  return entry.remains;
}

/**
 * @param {Summary} session
 * @returns {[string, string]} The word and its tone.
 */
export function outcomeOf(session) {
  const { status, held, verdict, caveat, last_turn } = session;
  if (status !== "idle" && store.isAway(session)) return ["Its host is away", "warn"];
  if (status !== "idle" && store.trouble) return ["Not known", ""];
  if (status !== "idle") return held && status === "queued" ? ["Held", "warn"] : WORDS[status];
  if (verdict)
    return remainsOf(session).isUndone ? ["Undone", ""] : [verdictName(verdict, caveat), verdictTone(verdict, caveat)];
  if (last_turn?.code === "budget_spent") return ["Budget spent", "warn"];
  return last_turn ? (WORDS[last_turn.status] ?? [last_turn.status, ""]) : ["New", ""];
}
