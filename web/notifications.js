// Tells a person who looks elsewhere that an ask waits, or that a turn has failed.

import { links } from "./router.js";
import { store } from "./store.js";
import { titleOf, visible } from "./wording.js";

/** What has been told, or was there when the page opened. @type {Set<string> | undefined} */
let known;

// The page's policy lets a script's address come only from here.
const address = /** @type {any} */ (window).trustedTypes?.createPolicy("worker", {
  createScriptURL: () => "worker.js",
});
const worker = () =>
  navigator.serviceWorker
    .register(address?.createScriptURL("") ?? "worker.js")
    .then(() => navigator.serviceWorker.ready);

export const notifications = {
  areOn: () => localStorage.getItem("notify") !== null && window.Notification?.permission === "granted",

  /** @param {boolean} areWanted */
  async set(areWanted) {
    if (!areWanted) return localStorage.removeItem("notify");
    if (!navigator.serviceWorker || !window.Notification)
      throw new Error(
        "This browser gives notifications only over HTTPS or on localhost, and on iOS once the page is installed.",
      );
    if ((await Notification.requestPermission()) !== "granted")
      throw new Error("The browser refuses notifications. Allow them in its settings for this site.");
    await worker();
    localStorage.setItem("notify", "");
  },

  raise() {
    if (!store.isLoaded) return;
    const asks = [...store.asks.values()].map(({ id, session, script, title }) => [
      id,
      session,
      `Asks: ${script ?? title}`,
    ]);
    const failures = [...store.sessions.values()].flatMap(({ id, last_turn: turn }) =>
      turn && ["failed", "lost"].includes(turn.status)
        ? [[turn.id, id, `The turn ${turn.status === "lost" ? "was lost" : "failed"}.`]]
        : [],
    );
    const mayTell = known && !document.hasFocus() && notifications.areOn();
    known ??= new Set();
    for (const [tag, id, body] of [...asks, ...failures]) {
      const session = store.sessions.get(id);
      if (known.has(tag) || !session) continue;
      known.add(tag);
      // With one tag, several tabs raise one notification.
      const about = {
        tag,
        body: visible(body),
        icon: "icon.svg",
        data: new URL(links.session(id), location.href).href,
      };
      if (mayTell) worker().then((registration) => registration.showNotification(titleOf(session), about));
    }
  },
};
