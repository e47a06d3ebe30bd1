// Starts the page: gets the token, lays the parts out, and keeps them current.

import { Refusal, pause, token } from "./api.js";
import { runBuild } from "./build.js";
import { button, field, fill, h } from "./dom.js";
import { hosts, takesRepairs } from "./hosts.js";
import { newSession } from "./new-session.js";
import { palette } from "./palette.js";
import { panel } from "./panel.js";
import { CAUSES, composeRepair } from "./repair.js";
import { SessionView, titleOf } from "./session.js";
import { sidebar } from "./sidebar.js";

const POLL_MS = 2000;
const HIDDEN_POLL_MS = 15_000;
const THEMES = ["auto", "light", "dark"];

const app = document.getElementById("app") ?? document.body;
const stage = h("div", { class: "stage-area" });
const offline = h("p", { class: "offline", role: "status" });
const theme = button(
  "",
  () => setTheme(THEMES[(THEMES.indexOf(localStorage.getItem("theme") ?? "auto") + 1) % THEMES.length]),
  "quiet",
);
const drawer = button("☰ Sessions", () => setDrawer(!app.classList.contains("drawer")), "quiet");
/** @type {SessionView | undefined} */
let view;
let isSignedIn = false;
/** Ends the wait before the next refresh. */
let wake = () => {};

/** @param {string} name */
function setTheme(name) {
  localStorage.setItem("theme", name);
  document.documentElement.dataset.theme = name;
  theme.textContent = `Theme: ${name}`;
}

/** @param {boolean} isOpen */
function setDrawer(isOpen) {
  drawer.ariaExpanded = String(app.classList.toggle("drawer", isOpen));
}

const mayRepair = () => hosts.all().some(takesRepairs);

function openPalette() {
  const causes = /** @type {(keyof typeof CAUSES)[]} */ (Object.keys(CAUSES));
  const repairs = [
    { name: "Run a build", run: runBuild },
    ...causes.map((cause) => ({ name: CAUSES[cause], run: () => composeRepair(cause) })),
  ];
  palette([
    { name: "New session", run: newSession },
    ...(mayRepair() ? repairs : []),
    ...(panel.exists()
      ? [{ name: `${panel.node.hidden ? "Restore" : "Hide"} the repair panel`, run: panel.toggle }]
      : []),
    ...THEMES.map((name) => ({ name: `Theme: ${name}`, run: () => setTheme(name) })),
    ...sidebar
      .sessions()
      .map((session) => ({ name: titleOf(session), hint: "Session", run: () => void (location.hash = session.id) })),
  ]);
}

function layOut() {
  const commands = button("Commands", openPalette, "quiet");
  commands.append(h("kbd", {}, "Ctrl K"));
  const brand = h("a", { class: "brand", href: "#" }, h("img", { src: "icon.svg", alt: "" }), "turnwire");
  const actions = h(
    "div",
    { class: "actions" },
    button("New session", newSession, "primary"),
    mayRepair() && button("Run a build", runBuild),
  );
  const aside = h("aside", {}, brand, actions, sidebar.node, h("footer", {}, commands, theme));
  aside.addEventListener(
    "click",
    ({ target }) => target instanceof Element && target.closest("a, .actions") && setDrawer(false),
  );
  fill(app, [h("header", { class: "bar" }, drawer), aside, h("main", {}, offline, stage, panel.node, panel.stub)]);
  panel.show();
  route();
}

function route() {
  const id = /^#([\w-]+)$/.exec(location.hash)?.[1];
  view?.close();
  view = id ? new SessionView(id, () => wake()) : undefined;
  const welcome = h(
    "div",
    { class: "blank" },
    h("h1", {}, "What shall we work on?"),
    h("p", {}, "Pick a session, or start one. It keeps running when you close this page."),
    button("Start a session", newSession, "primary"),
  );
  fill(stage, [view?.node ?? welcome]);
  setDrawer(false);
  sidebar.draw();
  wake();
}

/** @param {string} reason */
function askForToken(reason) {
  view?.close();
  const shown = app.querySelector(".sign-in p");
  if (shown) return shown.replaceChildren(reason);
  const given = h("input", { type: "password", required: true, autocomplete: "off", pattern: " *[!-~]+ *" });
  const form = h(
    "form",
    { class: "blank sign-in" },
    h("h1", {}, "turnwire"),
    h("p", {}, reason),
    field("Token", given),
    h("button", { class: "primary" }, "Continue"),
  );
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    token.set(given.value.trim());
    wake();
  });
  fill(app, [form]);
}

/** Takes the token out of the address, so that it is neither shown nor bookmarked. */
function takeToken() {
  const given = new URLSearchParams(location.hash.slice(1)).get("token");
  if (given === null) return;
  token.set(given);
  history.replaceState(null, "", location.pathname);
}

async function refresh() {
  try {
    if (!token.get()) return askForToken("Open the link that the server printed, or enter its token.");
    await hosts.refresh();
    if (!isSignedIn) layOut();
    isSignedIn = true;
    // The view reports its own failures.
    await Promise.all([sidebar.refresh(), view?.refresh().catch(() => {})]);
    offline.replaceChildren();
  } catch (error) {
    if (error instanceof Refusal && error.status === 401) {
      isSignedIn = false;
      askForToken("The server refused the token. Open the link that it printed, or enter its token.");
    } else {
      offline.textContent = error instanceof Refusal ? error.message : "The server cannot be reached. Trying again…";
      if (!isSignedIn) fill(app, [offline]);
    }
  }
}

// A new tab gets the token from one that has it.
const tabs = new BroadcastChannel("token");
tabs.addEventListener("message", ({ data }) => {
  if (data === null && isSignedIn) tabs.postMessage(token.get());
  if (data === null || token.get()) return;
  token.set(data);
  wake();
});
addEventListener("hashchange", () => {
  takeToken();
  if (isSignedIn) route();
  wake();
});
addEventListener("keydown", (event) => {
  if (event.key === "Escape") setDrawer(false);
  if (!isSignedIn || event.key.toLowerCase() !== "k" || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  if (!document.querySelector("dialog[open]")) openPalette();
});
document.addEventListener("visibilitychange", () => {
  view?.visibilityChanged();
  wake();
});

setTheme(localStorage.getItem("theme") ?? "auto");
takeToken();
if (!token.get()) tabs.postMessage(null);
for (;;) {
  const woken = new Promise((resolve) => (wake = () => resolve(null)));
  await refresh();
  // However many events ask for one, refreshes stay this far apart.
  await Promise.all([pause(100), Promise.race([woken, pause(document.hidden ? HIDDEN_POLL_MS : POLL_MS)])]);
}
