// Keeps a click from landing on a button that has just taken the place of another.

/** Longer than a double click. */
const SETTLING_MS = 700;

/** @type {WeakMap<Element, number>} */
const timers = new WeakMap();

/** Has a button ignore clicks for a moment, now and at each `unsettle`. @param {HTMLElement} button */
export function settling(button) {
  button.dataset.settles = "";
  button.ariaDisabled = "true";
  clearTimeout(timers.get(button));
  timers.set(
    button,
    setTimeout(() => (button.ariaDisabled = null), SETTLING_MS),
  );
  return button;
}

/** For when such buttons have moved, or now stand for something else. @param {ParentNode} scope */
export function unsettle(scope) {
  scope.querySelectorAll("button").forEach((button) => "settles" in button.dataset && settling(button));
}
