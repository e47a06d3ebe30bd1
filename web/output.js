// Shows what programs produce: a command's output, and diffs.

import { fill, h } from "./dom.js";
import { visible } from "./wording.js";

const COLOURED_LINES = 5000;
// eslint-disable-next-line no-control-regex -- escape sequences are the very thing to match
const ESCAPES = /\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))/g;

/** Output without its colours, and with only the last drawing of each line. @param {string} text */
export function plain(text) {
  const lines = text.replace(ESCAPES, "").split("\n");
  return lines.map((line) => line.split("\r").findLast(Boolean) ?? "").join("\n");
}

/** @param {Delta} delta */
export const deltaText = ({ text, skipped }) =>
  skipped ? `\n[${skipped.toLocaleString()} bytes left out]\n${text}` : text;

/** @param {string} diff */
export function diffView(diff) {
  const lines = visible(diff.replaceAll("\r\n", "\n").replace(/\n$/, "")).split("\n");
  const coloured = lines
    .slice(0, COLOURED_LINES)
    .map((line, at) => h("span", { class: kindOf(lines, at) }, `${line}\n`));
  return h(
    "pre",
    { class: "diff", tabindex: 0 },
    fill(h("code"), [...coloured, lines.slice(COLOURED_LINES).join("\n")]),
  );
}

/**
 * @param {string[]} lines
 * @param {number} at
 */
function kindOf(lines, at) {
  /** Alone, `--- x` may be the removal of `-- x`. @param {number} first */
  const isHeader = (first) => lines[first]?.startsWith("--- ") && lines[first + 1]?.startsWith("+++ ");
  if (isHeader(at) || isHeader(at - 1) || /^(?:diff|index) /.test(lines[at])) return "file";
  return { "+": "added", "-": "removed", "@": "hunk" }[lines[at].charAt(0)];
}
