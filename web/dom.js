// Builds the page's nodes. Text only ever becomes text nodes: nothing here parses HTML.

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
    if (node.ariaBusy) return;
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

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

let toastTimer = 0;

/** Shows a message in the open dialog, else over the page. @param {string} message */
export function complain(message) {
  const place = document.querySelector("dialog[open] .complaint") ?? document.getElementById("toast");
  if (!place) return;
  place.textContent = message;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => document.getElementById("toast")?.replaceChildren(), 8000);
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

/**
 * Opens a modal dialog in place of any other. It leaves the page when it closes.
 * @param {string} title
 * @param {Child[]} content
 */
export function dialog(title, ...content) {
  closeDialog();
  const close = button("✕", () => node.close(), "quiet");
  close.ariaLabel = "Close";
  const complaint = h("p", { class: "complaint", role: "alert" });
  const node = h("dialog", { "aria-label": title }, h("header", {}, h("h2", {}, title), close), ...content, complaint);
  node.addEventListener("close", () => node.remove());
  node.addEventListener("input", () => complaint.replaceChildren());
  document.body.append(node);
  node.showModal();
  return node;
}

/**
 * Shows the characters that would hide or reorder what a person is asked to approve.
 * @param {string} text
 */
export function visible(text) {
  return text.replace(
    /[^\P{C}\n\t\u200d]/gu,
    (sign) => `⟨U+${sign.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}⟩`,
  );
}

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

/** @param {HTMLElement} scroller */
export const isAtEnd = (scroller) => scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 48;

/**
 * Tells at each scroll whether the reader keeps to the end.
 * @param {HTMLElement} scroller
 * @param {() => boolean} wasPinned
 * @param {(isPinned: boolean) => void} onScroll
 */
export function watchPin(scroller, wasPinned, onScroll) {
  let lastTop = 0;
  scroller.addEventListener("scroll", () => {
    // Content that grows moves the end away too, and that is not the reader leaving it.
    const isPinned = isAtEnd(scroller) || (wasPinned() && scroller.scrollTop >= lastTop);
    lastTop = scroller.scrollTop;
    onScroll(isPinned);
  });
}

export const closeDialog = () => document.querySelectorAll("dialog").forEach((node) => node.close());
