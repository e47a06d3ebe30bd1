// Starts the page: signs in, follows the feed, and shows the screen that the address names.

import { openPalette } from "./commands.js";
import { token } from "./credentials.js";
import { closeDialog } from "./dialogs.js";
import { complain, fill, h } from "./dom.js";
import { enginesScreen } from "./engines-screen.js";
import { frame } from "./frame.js";
import { homeScreen } from "./home.js";
import { notifications } from "./notifications.js";
import { panel } from "./panel.js";
import { reviewScreen } from "./review.js";
import { links, route } from "./router.js";
import { searchScreen } from "./search.js";
import { sessionScreen } from "./session.js";
import { shareToken, signInForm, takeToken } from "./sign-in.js";
import { store } from "./store.js";
import { messageOf } from "./wording.js";

/** How often “5 min. ago” is brought up to date. */
const CLOCK_MS = 30_000;

const app = document.getElementById("app") ?? document.body;
let screen = new AbortController();
/** One tab follows the feed while it is out of sight, for the title and the notifications. */
let followsWhileHidden = false;

function showScreen() {
  screen.abort();
  screen = new AbortController();
  closeDialog();
  if (!frame.node.isConnected) return;
  const [place, { signal }] = [route(), screen];
  if (place.screen === "session") frame.show(sessionScreen(place.id, signal));
  else if (place.screen === "review") frame.show(reviewScreen(place.id, place.turn, signal));
  else if (place.screen === "search") frame.show(searchScreen(place.query, signal));
  else frame.show(place.screen === "engines" ? enginesScreen(signal) : homeScreen(signal));
}

function start(problem = "") {
  store.rest();
  [store.isLoaded, store.isRefused] = [false, false];
  fill(app, [!token.get() && signInForm(problem, start)]);
  showScreen();
  if (token.get()) store.follow();
}

function storeChanged() {
  if (store.isRefused) {
    token.clear();
    start("The server refused the token.");
  } else if (token.get() && !store.isLoaded) {
    fill(app, [h("main", { class: "blank" }, h("h1", {}, "turnwire"), h("p", { role: "status" }, store.trouble))]);
  } else if (store.isLoaded && !frame.node.isConnected) {
    fill(app, [frame.node]);
    panel.show();
    showScreen();
  }
}

/** A browser allows a server only six connections, so tabs that are out of sight give theirs up. */
function visibilityChanged() {
  if (followsWhileHidden || !token.get()) return;
  if (document.hidden) store.rest();
  else store.follow();
}

addEventListener("hashchange", async () => {
  if (!location.hash.startsWith("#token=")) return showScreen();
  const problem = await takeToken().catch(messageOf);
  if (!problem || !store.isLoaded) return start(problem ?? "");
  showScreen();
  complain(`${problem} You are still signed in.`);
});
addEventListener("keydown", (event) => {
  if (!store.isLoaded || document.querySelector("dialog[open]")) return;
  if (event.key.toLowerCase() === "k" && (event.ctrlKey || event.metaKey)) openPalette();
  else if (event.code === "KeyO" && event.altKey && event.shiftKey) location.hash = links.home;
  else return;
  event.preventDefault();
});
document.addEventListener("visibilitychange", visibilityChanged);
navigator.locks?.request("feed", () => {
  followsWhileHidden = true;
  if (document.hidden && token.get()) store.follow();
  return new Promise(() => {});
});
setInterval(store.changed, CLOCK_MS);

const problem = await takeToken().catch(messageOf);
if (problem && token.get()) complain(problem);
shareToken(start);
start(problem ?? "");
store.watch(storeChanged);
store.watch(notifications.raise);
