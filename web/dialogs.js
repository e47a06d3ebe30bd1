// Modal dialogs. One is open at a time, and it closes when the screen changes.

import { actions, button, fill, h } from "./dom.js";

/**
 * Opens a dialog in place of any other. Esc and ✕ ask first if that would lose a typed text, or if its
 * `data-loss` names another loss.
 * @param {string} title
 * @param {Child[]} content
 */
export function dialog(title, ...content) {
  closeDialog();
  const [complaint, doubt] = [h("p", { class: "complaint", role: "alert" }), h("div", { role: "alert" })];
  const leave = () => {
    const isTyped = [...node.querySelectorAll("textarea")].some((box) => box.value.trim() !== box.defaultValue);
    const loss = node.dataset.loss || (isTyped && "Closing discards what you typed.");
    if (!loss) return node.close();
    const stay = button("Stay", () => doubt.replaceChildren(), "primary");
    const close = button("Close anyway", () => node.close(), "danger");
    fill(doubt, [h("div", { class: "card doubt" }, h("p", {}, loss), actions(stay, close))]);
    stay.focus();
  };
  const close = button("✕", leave, "quiet");
  close.ariaLabel = "Close";
  const heading = h("div", { class: "heading" }, h("h2", {}, title), close);
  const node = h("dialog", { "aria-label": title }, heading, doubt, ...content, complaint);
  // A browser lets a page refuse the dialog's own `cancel` only once.
  const onKey = (/** @type {KeyboardEvent} */ event) => {
    if (event.key !== "Escape" || !node.open) return;
    event.preventDefault();
    leave();
  };
  addEventListener("keydown", onKey);
  node.addEventListener("close", () => {
    removeEventListener("keydown", onKey);
    node.remove();
  });
  node.addEventListener("input", () => complaint.replaceChildren());
  document.body.append(node);
  node.showModal();
  return node;
}

/**
 * Asks before an action that cannot be taken lightly.
 * @param {string} title
 * @param {Child[]} content
 * @param {string} verb
 * @param {() => Promise<unknown>} action
 */
export function confirm(title, content, verb, action) {
  const node = dialog(title, ...content, actions(button(verb, () => action().then(() => node.close()), "danger")));
}

export const closeDialog = () => document.querySelectorAll("dialog").forEach((node) => node.close());
