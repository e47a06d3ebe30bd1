// What a person chooses for this browser: the theme, notifications, and staying signed in.

import { token } from "./credentials.js";
import { dialog } from "./dialogs.js";
import { actions, attempt, button, choice, field, h, options } from "./dom.js";
import { notifications } from "./notifications.js";
import { signOut } from "./sign-in.js";

export const THEMES = ["auto", "light", "dark"];

/** @param {string} name */
export function setTheme(name) {
  localStorage.setItem("theme", name);
  document.documentElement.dataset.theme = name;
}
setTheme(localStorage.getItem("theme") ?? "auto");

export function openPreferences() {
  const theme = h("select", {}, ...options(THEMES, localStorage.getItem("theme")));
  const [notifies, stays] = [notifications.areOn(), token.isKept()].map((checked) =>
    h("input", { type: "checkbox", checked }),
  );
  theme.addEventListener("change", () => setTheme(theme.value));
  stays.addEventListener("change", () => token.set(token.get() ?? "", stays.checked));
  notifies.addEventListener("change", async () => {
    await attempt(() => notifications.set(notifies.checked));
    notifies.checked = notifications.areOn();
  });
  dialog(
    "Preferences",
    field("Theme", theme),
    choice(notifies, "Notify me", "When an ask waits or a turn fails, for as long as this page is open."),
    choice(stays, "Stay signed in", "The token is kept after the browser closes. Only on a device of your own."),
    actions(button("Sign out", signOut)),
  );
}
