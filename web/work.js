// A session's work on its files: showing it, taking it back, forking from it and landing it.

import { Refusal, get, post } from "./api.js";
import { button, choice, closeDialog, dialog, field, fill, h, visible } from "./dom.js";
import { hosts } from "./hosts.js";
import { diffView } from "./output.js";

const LISTED_FILES = 200;

/** @param {Session} session */
export const abilitiesOf = (session) =>
  session.is_repair
    ? []
    : (hosts.named(session.host)?.engines.find(({ engine }) => engine === session.engine)?.abilities ?? []);

/** @param {string[]} lines */
function fileList(lines) {
  const more = lines.length > LISTED_FILES && h("li", {}, `and ${lines.length - LISTED_FILES} more`);
  const shown = lines.slice(0, LISTED_FILES).map((line) => h("li", {}, visible(line)));
  return lines.length > 0 && fill(h("ul", { class: "files" }), [...shown, more]);
}

/** @param {Payloads["diff"]} changes */
export function changesView({ diff, files }) {
  const lines = (files ?? []).map(({ status, path, old_path, added, removed, note }) =>
    [status, old_path && `${old_path} →`, path, added + removed > 0 && `+${added} −${removed}`, note && `(${note})`]
      .filter(Boolean)
      .join(" "),
  );
  return h("div", {}, fileList(lines), diffView(diff));
}

/** @param {Payloads["rewound"]} rewound */
export function rewoundView({ files, memory, undone, restored, removed, kept }) {
  const what = [files && "the files", memory && "the agent's memory"].filter(Boolean).join(" and ");
  const lines = Object.entries({ restored, removed, kept }).flatMap(([deed, paths]) =>
    (paths ?? []).map((path) => `${deed} ${path}`),
  );
  const heading = undone ? `Undid the rewind of ${what}` : `Rewound ${what}`;
  return h("section", { class: "card" }, h("h3", {}, heading), fileList(lines));
}

/**
 * The dialog that goes back to one turn, or forks from it.
 * @param {string} id
 * @param {string} turn
 */
export async function goBack(id, turn) {
  const path = `sessions/${id}`;
  const canForget = abilitiesOf(await get(path)).includes("rewind");
  const [files, memory] = [true, canForget].map((is) => h("input", { type: "checkbox", checked: is, disabled: !is }));
  const worktree = h("input", { type: "checkbox" });
  const refusal = h("div", { class: "actions", role: "status" });

  /** @param {boolean} force */
  async function rewind(force) {
    if (!files.checked && !memory.checked) throw new Error("Choose the files, the memory or both.");
    try {
      await post(`${path}/rewind`, { turn, force, files_only: !memory.checked, memory_only: !files.checked });
      closeDialog();
    } catch (error) {
      if (!(error instanceof Refusal && error.message.includes("--force"))) throw error;
      fill(refusal, [visible(error.message), button("Force the rewind", () => rewind(true), "danger")]);
    }
  }

  async function fork() {
    location.hash = (await post(`${path}/fork`, { at: turn, worktree: worktree.checked })).id;
    closeDialog();
  }

  dialog(
    "Go back",
    h("p", {}, "A rewind takes back this turn and all after it. The transcript stays."),
    choice(files, "The files"),
    choice(memory, "The agent's memory", canForget ? null : "This engine cannot forget, so it is told instead."),
    h(
      "div",
      { class: "actions" },
      button("Rewind", () => rewind(false), "primary"),
    ),
    refusal,
    canForget && h("p", {}, "A fork is a new session that goes on from the end of this turn."),
    canForget && choice(worktree, "In a worktree of its own", "It gets the files as this turn left them."),
    canForget && h("div", { class: "actions" }, button("Fork from here", fork)),
  );
}

/** The entries of a session's menu. @param {Session} session */
export function workActions({ id, worktree }) {
  const path = `sessions/${id}`;

  async function showChanges() {
    const changes = await get(`${path}/diff`);
    const content = changes.files?.length > 0 ? changesView(changes) : h("p", {}, "No file was changed.");
    dialog("All changes", content).classList.add("wide");
  }

  /**
   * @param {"commit" | "merge"} verb
   * @param {object} body
   */
  async function land(verb, body) {
    /** @type {Schemas["Landing"]} */
    const { commit, branch, files } = await post(`${path}/${verb}`, body);
    const outcome = commit ? `${branch} is now at ${commit.slice(0, 10)}.` : `There is nothing to ${verb}.`;
    dialog(verb === "commit" ? "Commit" : "Merge", h("p", {}, visible(outcome)), fileList(files));
  }

  function commit() {
    const message = h("textarea", { rows: 3, placeholder: "The session's title" });
    const go = button("Commit", () => land("commit", { message: message.value.trim() || null }), "primary");
    dialog("Commit the work", field("Commit message", message), h("div", { class: "actions" }, go));
    message.focus();
  }

  function merge() {
    const go = button("Merge", () => land("merge", {}), "primary");
    const what = `${worktree?.branch} is merged into the branch that the project has checked out.`;
    dialog("Merge the branch?", h("p", {}, visible(what)), h("div", { class: "actions" }, go));
  }

  return [
    button("Show all changes", showChanges),
    button("Undo the last rewind", () => post(`${path}/rewind`, { undo: true })),
    worktree && button("Commit…", commit),
    worktree && button("Merge…", merge),
  ];
}
