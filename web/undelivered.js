// Keeps the text of this browser's prompts that wait for a host, since a hub gives only their ids.

/** @type {(session: string) => [string, string][]} */
const all = (session) => JSON.parse(localStorage.getItem(`undelivered ${session}`) ?? "[]");

/** @type {(session: string, prompts: [string, string][]) => void} */
const save = (session, prompts) =>
  prompts.length > 0
    ? localStorage.setItem(`undelivered ${session}`, JSON.stringify(prompts))
    : localStorage.removeItem(`undelivered ${session}`);

const KEPT_CHARS = 2000;

export const undelivered = {
  /** @type {(session: string, turn: string) => string | undefined} */
  textOf: (session, turn) => new Map(all(session)).get(turn),
  /** @type {(session: string, turn: string, text: string) => void} */
  keep: (session, turn, text) => save(session, [...all(session), [turn, text.slice(0, KEPT_CHARS)]]),
  /** @type {(session: string, turns: string[]) => void} */
  keepOnly: (session, turns) =>
    save(
      session,
      all(session).filter(([turn]) => turns.includes(turn)),
    ),
};
