// What can be done with a session's work: taking it back, forking from it and landing it.

import { inputOf, needsForce, post } from "./api.js";
import { confirm, dialog } from "./dialogs.js";
import { actions, button, choice, field, fill, h, toast } from "./dom.js";
import { ifStillHere, links } from "./router.js";
import { store } from "./store.js";
import { messageOf, titleOf, visible } from "./wording.js";

/** @param {Summary} session */
export const abilitiesOf = (session) => (session.is_repair ? [] : (store.engineOf(session)?.abilities ?? []));

/** @param {string[]} lines */
export function fileList(lines, most = 200) {
  const more = lines.length > most && h("li", {}, `and ${lines.length - most} more`);
  const shown = lines.slice(0, most).map((line) => h("li", {}, visible(line)));
  return lines.length > 0 && fill(h("ul", { class: "files" }), [...shown, more]);
}

/**
 * @param {string} session
 * @param {Payloads["rewound"]} rewound
 */
export function rewoundView(session, { to, files, memory, undone, restored, removed, kept }) {
  const what = [files && "the files", memory && "the agent's memory"].filter(Boolean).join(" and ");
  const lines = Object.entries({ restored, removed, kept }).flatMap(([deed, paths]) =>
    (paths ?? []).map((path) => `${deed} ${path}`),
  );
  const heading = undone ? `Undid the rewind of ${what}` : `Rewound ${what}`;
  const extent = h("p", { class: "note" }, `From the turn ${to} on`);
  inputOf(session, to).then(
    (input) => input && fill(extent, [`From “${visible(input.payload.text.slice(0, 120))}” on`]),
    () => {}, // The id will do.
  );
  return h("section", { class: "card" }, h("h3", {}, heading), extent, fileList(lines));
}

/**
 * It may take seconds, and goes to the fork only if the person has done nothing else meanwhile.
 * @param {Summary} session
 * @param {Schemas["Forking"]} where
 */
export async function fork(session, where) {
  const [go, done] = [ifStillHere(), new AbortController()];
  let hasTyped = false;
  addEventListener("input", () => (hasTyped = true), { signal: done.signal });
  toast(h("span", { class: "busy" }, `Forking “${titleOf(session)}”…`));
  const link = links.session((await post(`sessions/${session.id}/fork`, where).finally(() => done.abort())).id);
  toast((hasTyped || !go(link)) && h("a", { href: link }, `The fork of “${titleOf(session)}” is ready.`));
}

/**
 * The dialog that goes back to one turn, or forks from it.
 * @param {string} id
 * @param {string | number} turn
 */
export function goBack(id, turn) {
  const session = store.sessions.get(id);
  if (!session) throw new Error("The session is not known here now. Reload the page.");
  const canForget = abilitiesOf(session).includes("rewind");
  const [files, memory] = [true, canForget].map((is) => h("input", { type: "checkbox", checked: is, disabled: !is }));
  const worktree = h("input", { type: "checkbox" });
  const refusal = h("div", { class: "actions", role: "status" });

  /** @param {boolean} force */
  async function rewind(force) {
    if (!files.checked && !memory.checked) throw new Error("Choose the files, the memory or both.");
    const go = ifStillHere();
    try {
      await post(`sessions/${id}/rewind`, { turn, force, files_only: !memory.checked, memory_only: !files.checked });
      node.close();
      go(links.session(id));
    } catch (error) {
      if (!needsForce(error)) throw error;
      fill(refusal, [visible(messageOf(error)), button("Force the rewind", () => rewind(true), "danger")]);
    }
  }

  const forkHere = () => {
    node.close();
    return fork(session, { at: turn, worktree: worktree.checked });
  };
  const mayFork = canForget && turn !== 1;
  const node = dialog(
    `Go back in “${titleOf(session)}”`,
    h(
      "p",
      {},
      `A rewind takes back ${turn === 1 ? "every turn" : "this turn and all after it"}. The transcript stays.`,
    ),
    choice(files, "The files"),
    choice(memory, "The agent's memory", canForget ? null : "This engine cannot forget, so it is told instead."),
    actions(button("Rewind", () => rewind(false), "primary")),
    refusal,
    mayFork && h("p", {}, "A fork is a new session that goes on from the end of this turn."),
    mayFork && choice(worktree, "In a worktree of its own", "It gets the files as this turn left them."),
    mayFork && actions(button("Fork from here", forkHere)),
  );
}

/** @param {Summary} session */
export const undoRewind = ({ id }) => post(`sessions/${id}/rewind`, { undo: true });

/**
 * @param {Summary} session
 * @param {"commit" | "merge"} verb
 * @param {object} body
 */
async function land({ id }, verb, body) {
  /** @type {Schemas["Landing"]} */
  const { commit, branch } = await post(`sessions/${id}/${verb}`, body);
  toast(commit ? `${visible(branch)} is now at ${commit.slice(0, 10)}.` : `There is nothing to ${verb}.`);
}

/** @param {Summary} session */
export function commit(session) {
  const message = h("textarea", { rows: 3, placeholder: "The session's title" });
  const go = () => land(session, "commit", { message: message.value.trim() || null }).then(() => node.close());
  const node = dialog(
    `Commit the work of “${titleOf(session)}”`,
    field("Commit message", message),
    actions(button("Commit", go, "primary")),
  );
  message.focus();
}

/** @param {Summary} session */
export function merge(session) {
  const what = `${session.worktree?.branch} is merged into the branch that ${session.cwd} has checked out.`;
  confirm(`Merge “${titleOf(session)}”?`, [h("p", {}, visible(what))], "Merge", () => land(session, "merge", {}));
}
