// Turns Markdown into nodes. Raw HTML stays text, and an image is only ever a link.

import { fill, h } from "./dom.js";

/** Longer text is shown as it is, so that no message can stall the page. */
const LONGEST = 100_000;
const DEEPEST = 8;

const FENCE = /^ {0,3}(`{3,}(?=[^`]*$)|~{3,})/;
const HEADING = /^ {0,3}(#{1,6}) +(.*)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const BULLET = /^( {0,3})([-*+]|\d{1,9}[.)]) +/;
const DIVIDER = /^(?=.*\|)(?=.*-)[ |:-]+$/;
const INLINE = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /(?<!`)(?<ticks>`{1,4})(?<code>[^`].{0,2000}?)\k<ticks>(?!`)/,
    /(?<image>!?)\[(?<label>[^[\]]{0,500})\]\((?<target>(?:[^()\s]|\([^()\s]{0,200}\)){1,2000})(?: "[^"]{0,500}")?\)/,
    /(?<bare>https?:\/\/[^\s<>]{0,2000}[^\s<>.,:;!?"')*\]])/,
    /(?<mark>\*\*\*|\*\*|~~|\*|(?<!\w)__?)(?![\s*])(?<inner>.{1,500}?)(?<!\s)\k<mark>(?!(?<=_)\w)/,
  ]
    .map((part) => part.source)
    .join("|"),
  "gs",
);

/** @param {string} text */
export function markdown(text) {
  return text.length > LONGEST ? [h("p", { class: "plain" }, text)] : blocks(text.split(/\r?\n/), 0);
}

/**
 * @param {string[]} lines
 * @param {number} depth
 * @returns {HTMLElement[]}
 */
function blocks(lines, depth) {
  if (depth > DEEPEST) return [h("p", {}, lines.join("\n"))];
  const nodes = [];
  let at = 0;
  /** Takes the next lines for as long as they fit. @param {(line: string) => boolean} fits */
  const take = (fits) => {
    const start = at;
    while (at < lines.length && fits(lines[at])) at++;
    return lines.slice(start, at);
  };
  const isTable = () => lines[at].includes("|") && DIVIDER.test(lines[at + 1] ?? "");
  /** @param {string} line */
  const isProse = (line) =>
    line.trim() !== "" && !isTable() && ![FENCE, HEADING, RULE, QUOTE, BULLET].some((sign) => sign.test(line));

  /** @param {boolean} isOrdered */
  const listItems = (isOrdered) => {
    const items = [];
    for (let bullet; (bullet = BULLET.exec(lines[at] ?? "")) && /\d/.test(bullet[2]) === isOrdered; ) {
      const [first, indent] = [lines[at++].slice(bullet[0].length), bullet[1].length];
      const margin = new RegExp(`^ {0,${bullet[0].length}}`);
      const more = take((line) => line.trim() === "" || line.search(/\S/) > indent).map((line) =>
        line.replace(margin, ""),
      );
      const ticked = first.replace(/^\[([ xX])\] /, (_, mark) => (mark === " " ? "☐ " : "☑ "));
      items.push(fill(h("li"), blocks([ticked, ...more], depth + 1)));
    }
    return items;
  };

  while (at < lines.length) {
    const line = lines[at];
    const [fence, heading, bullet] = [FENCE, HEADING, BULLET].map((sign) => sign.exec(line));
    if (line.trim() === "") {
      at++;
    } else if (fence) {
      at++;
      const code = take((line) => !(line.trim().startsWith(fence[1]) && /^[`~]+$/.test(line.trim())));
      nodes.push(h("pre", { tabindex: 0 }, h("code", {}, code.join("\n"))));
      at++;
    } else if (heading) {
      // The page has the first two levels.
      const tag = /** @type {const} */ (["h3", "h4", "h5"])[heading[1].length - 1] ?? "h6";
      nodes.push(fill(h(tag), inline(heading[2], 0)));
      at++;
    } else if (RULE.test(line)) {
      nodes.push(h("hr"));
      at++;
    } else if (QUOTE.test(line)) {
      const quoted = take((line) => QUOTE.test(line)).map((line) => line.replace(QUOTE, ""));
      nodes.push(fill(h("blockquote"), blocks(quoted, depth + 1)));
    } else if (bullet) {
      const start = parseInt(bullet[2]);
      nodes.push(fill(isNaN(start) ? h("ul") : h("ol", { start }), listItems(!isNaN(start))));
    } else if (isTable()) {
      const [head, , ...rows] = take((line) => line.includes("|"));
      const body = fill(
        h("tbody"),
        rows.map((line) => row("td", line)),
      );
      nodes.push(h("div", { class: "table", tabindex: 0 }, h("table", {}, h("thead", {}, row("th", head)), body)));
    } else {
      nodes.push(fill(h("p"), inline(take(isProse).join("\n"), 0)));
    }
  }
  return nodes;
}

/**
 * @param {"th" | "td"} tag
 * @param {string} line
 */
function row(tag, line) {
  const cells = line
    .trim()
    .replace(/^\||(?<!\\)\|$/g, "")
    .split(/(?<!\\)\|/);
  return fill(
    h("tr"),
    cells.map((cell) => fill(h(tag), inline(cell.trim().replaceAll("\\|", "|"), 0))),
  );
}

/**
 * @param {string} text
 * @param {number} depth
 * @returns {Child[]}
 */
function inline(text, depth) {
  if (depth > DEEPEST) return [text];
  /** @type {Child[]} */
  const nodes = [];
  let at = 0;
  for (const found of text.matchAll(INLINE)) {
    const { escaped, code, image, label, target, bare, mark, inner } = found.groups ?? {};
    nodes.push(text.slice(at, found.index));
    at = found.index + found[0].length;
    if (escaped) nodes.push(escaped);
    else if (code) nodes.push(h("code", {}, code));
    else if (bare) nodes.push(link(bare, [bare]));
    else if (target)
      nodes.push(link(target, image ? [`Image: ${label || target}`] : inline(label || target, depth + 1)));
    else nodes.push(fill(h(mark === "~~" ? "del" : mark.length > 1 ? "strong" : "em"), inline(inner, depth + 1)));
  }
  return [...nodes, text.slice(at)];
}

/**
 * A link if the target is on the web or an address to write to, else only its label.
 * @param {string} target
 * @param {Child[]} label
 */
export function link(target, label) {
  const isSafe = /^(?:https?:\/\/|mailto:)/i.test(target);
  return fill(
    isSafe
      ? h("a", { href: target, title: target, target: "_blank", rel: "noopener noreferrer" })
      : h("span", { title: target }),
    label,
  );
}
