// One file of a review: its lines with their numbers, and their changed words marked.

import { button, fill, h, note } from "./dom.js";
import { changedWords } from "./patch.js";
import { visible } from "./wording.js";

/** Drawn at a time. */
const LINES = 1000;
const SIGNS = { added: "+", removed: "−", same: " ", hunk: "" };

/** @param {Schemas["FileDiff"]} file */
export const lineCounts = ({ added, removed }) =>
  h(
    "span",
    { class: "counts" },
    h("span", { class: "good" }, `+${added}`),
    " ",
    h("span", { class: "bad" }, `−${removed}`),
  );

/**
 * Its lines are drawn when it is first opened.
 * @param {Schemas["FileDiff"]} file
 * @param {PatchLine[]} lines
 * @param {ReturnType<typeof import("./comments.js").comments>} [comments]
 */
export function fileDiff(file, lines, comments) {
  const name = visible(file.old_path ? `${file.old_path} → ${file.path}` : file.path);
  const [body, more] = [h("div", { class: "lines" }), button("Show more lines", drawMore, "quiet")];
  const summary = h("summary", {}, h("code", {}, name), h("span", { class: "state" }, file.status), lineCounts(file));
  const remark =
    file.note ??
    (lines.length === 0 &&
      (file.added + file.removed > 0 ? "Its patch is too long to show here." : "No line has changed."));
  const node = h("details", { class: "file-diff" }, summary, remark && note(remark), body, more);
  /** @type {Map<PatchLine, PatchLine[]> | undefined} */
  let pairs;
  let drawn = 0;

  function drawMore() {
    pairs ??= pairsOf(lines);
    body.append(...lines.slice(drawn, (drawn += LINES)).flatMap(row));
    more.hidden = drawn >= lines.length;
  }

  /** @param {PatchLine} line */
  function row(line) {
    const show = (/** @type {string} */ text) => visible(text.replace(/\r$/, ""));
    const [old, now] = pairs?.get(line) ?? [];
    const runs = (old && changedWords(old.text, now.text)?.[line === old ? 0 : 1]) || [line.text];
    const text = fill(
      h("code"),
      runs.map((run, at) => (at % 2 ? h("mark", {}, show(run) || "⟨CR⟩") : show(run))),
    );
    if (line.kind === "hunk") return h("div", { class: "line hunk" }, text);
    const comment = () => {
      if (comments && !node.nextElementSibling?.matches(".comment")) node.after(comments.box(file.path, line));
      node.nextElementSibling?.querySelector("textarea")?.focus();
    };
    const numbers = comments ? button("", comment, "numbers") : h("span", { class: "numbers" });
    fill(
      numbers,
      [line.old, line.new].map((number) => h("span", {}, `${number ?? ""}`)),
    );
    if (comments) {
      numbers.ariaLabel = `Comment on ${line.new ? `line ${line.new}` : `old line ${line.old}`}`;
      // The keyboard stops at changed lines only.
      numbers.tabIndex = line.kind === "same" ? -1 : 0;
    }
    const node = h(
      "div",
      { class: `line ${line.kind}` },
      numbers,
      h("span", { class: "sign" }, SIGNS[line.kind]),
      text,
    );
    return comments?.has(file.path, line) ? [node, comments.box(file.path, line)] : node;
  }

  const open = () => {
    node.open = true;
    if (drawn === 0) drawMore();
  };
  node.addEventListener("toggle", () => node.open && open());
  return { node, open };
}

/** Sets each removed line beside the added one that takes its place. @param {PatchLine[]} lines */
function pairsOf(lines) {
  const pairs = new Map();
  /** @type {PatchLine[]} */
  let removed = [];
  let taken = 0;
  for (const line of lines) {
    if (
      line.kind === "same" ||
      (line.text.startsWith("@@") && line.kind === "hunk") ||
      (line.kind === "removed" && taken > 0)
    )
      [removed, taken] = [[], 0];
    if (line.kind === "removed") removed.push(line);
    const old = line.kind === "added" && removed[taken++];
    if (old) [old, line].forEach((each) => pairs.set(each, [old, line]));
  }
  return pairs;
}
