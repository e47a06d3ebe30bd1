// Builds the page's nodes. Text only ever becomes text nodes: nothing here parses HTML.

import { messageOf, visible } from "./wording.js";

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | number | boolean | null | undefined>} attributes
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function h(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value === true) node.setAttribute(name, "");
    else if (value !== false && value !== null && value !== undefined) node.setAttribute(name, String(value));
  }
  return fill(node, children);
}

/**
 * @template {Element} Parent
 * @param {Parent} parent
 * @param {Child[]} children
 */
export function fill(parent, children) {
  parent.replaceChildren();
  for (const child of children) if (child) parent.append(child);
  return parent;
}

/**
 * A button that takes no second press while its action runs, and shows that action's failure.
 * @param {string} label
 * @param {() => unknown} action
 */
export function button(label, action, className = "") {
  const node = h("button", { type: "button", class: className }, label);
  node.addEventListener("click", async () => {
    // `disabled` would drop the keyboard's focus.
    if (node.ariaBusy || node.ariaDisabled) return;
    node.ariaBusy = "true";
    await attempt(action);
    node.ariaBusy = null;
  });
  return node;
}

/** @param {() => unknown} action */
export async function attempt(action) {
  try {
    await action();
  } catch (error) {
    complain(messageOf(error));
  }
}

let toastTimer = 0;

/** Shows a failure in the open dialog, else over the page. @param {string} message */
export function complain(message) {
  const place = document.querySelector("dialog[open] .complaint");
  if (place) place.textContent = message;
  else toast(h("span", { class: "bad" }, message));
}

/** @param {Child[]} content */
export function toast(...content) {
  const place = document.getElementById("toast");
  if (place) fill(place, content);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => place?.replaceChildren(), 8000);
}

/** Tells a screen reader. @param {string} message */
export function announce(message) {
  document.getElementById("spoken")?.replaceChildren(message);
}

/**
 * @param {string} label
 * @param {HTMLElement} control
 */
export function field(label, control) {
  control.ariaLabel = label;
  return h("label", { class: "field" }, h("span", {}, label), control);
}

/**
 * A radio button or a checkbox, with its label.
 * @param {HTMLInputElement} input
 * @param {string} label
 * @param {string | null} [meaning]
 */
export function choice(input, label, meaning) {
  return h("label", { class: "choice" }, input, h("span", {}, label, meaning && h("small", {}, meaning)));
}

/** @param {[string, string | undefined][]} pairs */
export function facts(pairs) {
  const rows = pairs.flatMap(([name, fact]) => (fact ? [h("dt", {}, name), h("dd", {}, visible(fact))] : []));
  return h("dl", { class: "facts" }, ...rows);
}

/** @param {Child[]} buttons */
export const actions = (...buttons) => h("div", { class: "actions" }, ...buttons);

/** @type {(text: string, tone?: string) => HTMLElement} */
export const note = (text, tone = "") => h("p", { class: `note ${tone}` }, text);

/**
 * @param {(string | [string, string])[]} choices Each is a value, with its label if that differs.
 * @param {string | null} [chosen]
 */
export const options = (choices, chosen) =>
  choices.map((choice) => {
    const [value, label] = typeof choice === "string" ? [choice, choice] : choice;
    return h("option", { value, selected: value === chosen }, label);
  });

/** A box for a name, a path or a command, which the browser must not correct. @param {Parameters<typeof h>[1]} attributes */
export const exactInput = (attributes) =>
  h("input", { type: "text", spellcheck: "false", autocapitalize: "off", ...attributes });

/** Runs `work` at the next frame, once however often it is asked for. @param {() => void} work */
export function eachFrame(work) {
  let isDue = false;
  return () => {
    if (isDue) return;
    isDue = true;
    requestAnimationFrame(() => {
      isDue = false;
      work();
    });
  };
}

/**
 * Makes `parent` look as if it had these children, and keeps the nodes that it can. So a selection, the focus and
 * a sideways scroll last. Listeners are not carried over.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function morph(parent, children) {
  const wanted = children.flatMap((child) => (!child ? [] : typeof child === "string" ? new Text(child) : child));
  const present = [...parent.childNodes];
  wanted.forEach((node, at) => {
    const old = present[at];
    if (!old) parent.append(node);
    else if (old.isEqualNode(node)) return;
    else if (old instanceof Text && node instanceof Text && node.data.startsWith(old.data))
      old.appendData(node.data.slice(old.length));
    else if (old instanceof Element && old.cloneNode().isEqualNode(node.cloneNode())) morph(old, [...node.childNodes]);
    else old.replaceWith(node);
  });
  present.slice(wanted.length).forEach((old) => old.remove());
}

/**
 * Gives a function that fills `parent` only when its key differs from the last one.
 * @param {Element} parent
 * @returns {(key: unknown, make: () => Child[]) => void}
 */
export function redrawer(parent) {
  /** @type {string | undefined} */
  let drawn;
  return (key, make) => {
    if (drawn === JSON.stringify([key])) return;
    drawn = JSON.stringify([key]);
    fill(parent, make());
  };
}
