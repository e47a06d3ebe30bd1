// The screen that reviews the changes of a turn or of a whole session.

import { get } from "./api.js";
import { comments } from "./comments.js";
import { actions, button, fill, h, note } from "./dom.js";
import { fileDiff, lineCounts } from "./file-diff.js";
import { parsePatch } from "./patch.js";
import { links } from "./router.js";
import { cannotShow } from "./session.js";
import { store } from "./store.js";
import { changeCount, dotted, messageOf, titleOf, visible } from "./wording.js";
import { abilitiesOf, commit, fork, goBack, merge } from "./work.js";

/** Files open by themselves up to this many lines in all. */
const OPEN_LINES = 3000;
const LISTED_FILES = 1000;

/**
 * @param {string} id
 * @param {string | undefined} turn
 * @param {AbortSignal} signal
 */
export function reviewScreen(id, turn, signal) {
  const node = h("div", { class: "session" }, h("div", { class: "blank" }, note("Reading the changes…", "busy")));
  const stale = button("This may have changed. Show it as it is now", load, "stale-note");
  /** @type {Summary | undefined} */
  let shown;

  async function load() {
    try {
      /** @type {Summary} */
      const session = await get(`sessions/${id}`);
      store.learn(session);
      const changes = await get(`sessions/${id}/diff`, { turn }).catch(messageOf);
      [shown, stale.hidden] = [session, true];
      fill(node, parts(session, turn, changes, stale));
    } catch (error) {
      fill(node, [cannotShow(error)]);
    }
  }

  // What is being read is not replaced unasked.
  store.watch(() => {
    const last = store.sessions.get(id)?.last_turn?.id;
    if (store.forgotten.has(id)) fill(node, [cannotShow("It has been forgotten.")]);
    if (!shown) return;
    const hasWorked = last && last !== shown.last_turn?.id && (!turn || turn === last);
    if (hasWorked || (store.rewinds.get(id) ?? 0) > shown.last_seq) stale.hidden = false;
  }, signal);
  load();
  return node;
}

/**
 * @param {Summary} session
 * @param {string | undefined} turn
 * @param {Schemas["Diff"] | string} changes Or why there are none.
 * @param {HTMLElement} stale
 */
function parts(session, turn, changes, stale) {
  const { id, is_repair, worktree } = session;
  const { diff, files = [] } = typeof changes === "string" ? { diff: "" } : changes;
  const remarks = is_repair ? undefined : comments(id, turn ?? "");
  const about = dotted(
    turn ? "One turn" : "The whole session",
    files.length > 0 && changeCount(files),
    visible(worktree?.branch ?? session.cwd),
  );
  const top = h(
    "div",
    { class: "top wraps" },
    h("div", {}, h("h1", {}, h("a", { href: links.session(id) }, `← ${titleOf(session)}`)), h("p", {}, about)),
    actions(
      turn && h("a", { class: "button", href: links.review(id) }, "Whole session"),
      !is_repair && files.length > 0 && button("Rewind…", () => goBack(id, turn ?? 1)),
      abilitiesOf(session).includes(turn ? "rewind" : "fork") && button("Fork", () => fork(session, { at: turn })),
      worktree && button("Commit…", () => commit(session)),
      worktree && button("Merge…", () => merge(session)),
      remarks?.send,
    ),
  );
  const patches = parsePatch(diff);
  const outdated = h("div", { class: "outdated" }, ...(remarks?.outdated(patches) ?? []));
  if (files.length === 0)
    return [
      top,
      stale,
      outdated,
      h("div", { class: "blank" }, h("p", {}, typeof changes === "string" ? changes : "No file was changed.")),
    ];

  const [list, diffs] = [h("ul"), h("div", { class: "diffs", role: "region", "aria-label": "Changes", tabindex: 0 })];
  if (remarks) diffs.append(note("Press a line's number to tell the agent about that line."));
  let room = OPEN_LINES;
  for (const file of files.slice(0, LISTED_FILES)) {
    const lines = patches.get(file.path) ?? [];
    const view = fileDiff(file, lines, remarks);
    if (lines.length <= room) view.open();
    room -= view.node.open ? lines.length + 1 : 0;
    const jump = () => {
      view.open();
      view.node.scrollIntoView();
    };
    const entry = button("", jump, "quiet");
    entry.title = visible(`${file.status} ${file.path}`);
    const [, folder, name] = /^(.*?)\/?([^/]*)$/s.exec(visible(file.path)) ?? [];
    fill(entry, [h("span", { class: "name" }, name, folder && h("small", {}, folder)), lineCounts(file)]);
    list.append(h("li", {}, entry));
    diffs.append(view.node);
  }
  if (files.length > LISTED_FILES)
    diffs.append(note(`${files.length - LISTED_FILES} more files are not shown. “turnwire diff ${id}” has all.`));
  return [top, stale, outdated, h("div", { class: "review-pane" }, h("nav", { "aria-label": "Files" }, list), diffs)];
}
