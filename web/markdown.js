// Shows Markdown, which the server parses. Raw HTML stays text, and an image is only ever a link.

import { pause, post } from "./api.js";
import { fill, h, morph } from "./dom.js";

/** Longer text is shown as it is, so that no message can stall the page. */
const LONGEST = 100_000;
const DEEPEST = 40;
const REMEMBERED = 2000;
/** Between two parsings of text that is still being written. */
const PACE_MS = 100;
/** A closing bracket belongs to the address if it has the opening one. */
const ADDRESS = /(https?:\/\/(?:[^\s<>()]|\([^\s<>()]*\))*(?:[^\s<>().,:;!?"'*\]]|\([^\s<>()]*\)))/;

/** @type {Map<string, Token[]>} */
const parsed = new Map();
/** The text that each node waits to show. @type {Map<Element, string>} */
const waiting = new Map();
let isParsing = false;

/** @type {(texts: string[]) => Promise<(Token[] | undefined)[]>} */
const parse = (texts) =>
  post(
    "../page/markdown",
    texts.map((text) => text.toWellFormed()),
  ).catch(() => []);

/** Parses texts ahead, so that they take their final height at once. @param {string[]} texts */
export async function prepare(texts) {
  if (parsed.size > REMEMBERED) parsed.clear();
  const unknown = texts.filter((text) => text.length <= LONGEST && !parsed.has(text));
  if (unknown.length > 0) (await parse(unknown)).forEach((tokens, at) => tokens && parsed.set(unknown[at], tokens));
}

/**
 * Until the text is parsed, the node has its earlier content, or else the bare text.
 * @template {Element} Parent
 * @param {Parent} node
 * @param {string} text
 */
export function showMarkdown(node, text) {
  const tokens = parsed.get(text);
  const mustWait = !tokens && text.length <= LONGEST;
  if (!mustWait || !node.hasChildNodes()) draw(node, text, tokens);
  if (mustWait) waiting.set(node, text);
  else waiting.delete(node);
  if (mustWait && !isParsing) parseWaiting();
  return node;
}

async function parseWaiting() {
  isParsing = true;
  while (waiting.size > 0) {
    const batch = [...waiting];
    const all = await parse(batch.map(([, text]) => text));
    batch.forEach(([node, text], at) => {
      if (waiting.has(node)) draw(node, text, all[at]);
      if (waiting.get(node) === text) waiting.delete(node);
    });
    await pause(PACE_MS);
  }
  isParsing = false;
}

/** @type {(node: Element, text: string, tokens?: Token[]) => void} */
const draw = (node, text, tokens) => morph(node, (tokens && build(tokens)) ?? [h("p", {}, text)]);

/** Nothing if it is nested too deeply. @param {Token[]} tokens */
function build(tokens) {
  /** @type {{tag: string, value: string, children: Child[]}[]} */
  const open = [{ tag: "", value: "", children: [] }];
  for (const token of tokens) {
    const { tag, value, children } = open[open.length - 1];
    if (token === "close") {
      open.pop();
      open[open.length - 1].children.push(element(tag, value, children));
    } else if ("open" in token) {
      if (open.push({ tag: token.open[0], value: token.open[1] ?? "", children: [] }) > DEEPEST) return undefined;
    } else if (open.some(({ tag }) => ["a", "img", "code", "pre"].includes(tag))) {
      children.push(token.text);
    } else {
      token.text.split(ADDRESS).forEach((part, at) => children.push(at % 2 ? link(part, [part]) : part));
    }
  }
  return open[0].children;
}

/** @type {(tag: string, value: string, children: Child[]) => HTMLElement} */
function element(tag, value, children) {
  if (tag === "a") return link(value, children.length > 0 ? children : [value]);
  if (tag === "img") return link(value, ["Image: ", ...(children.length > 0 ? children : [value])]);
  if (tag === "pre") return h("pre", { tabindex: 0 }, h("code", {}, children.join("").replace(/\n$/, "")));
  if (tag === "table") return h("div", { class: "table", tabindex: 0 }, fill(h("table"), children));
  return fill(h(/** @type {"p"} */ (tag), { start: tag === "ol" && value }), children);
}

/**
 * A link if the target is on the web or an address to write to. Any other target, such as a file, is shown as text.
 * @param {string} target
 * @param {Child[]} label
 */
export function link(target, label) {
  if (/^(?:https?:\/\/|mailto:)/i.test(target))
    return fill(h("a", { href: target, title: target, target: "_blank", rel: "noopener noreferrer" }), label);
  const node = fill(h("span"), label);
  if (node.textContent !== target) node.append(" ", h("code", {}, target));
  return node;
}
