// The way to every screen, with the newest sessions and a hub's hosts.

import { runBuild } from "./build.js";
import { openPalette } from "./commands.js";
import { actions, button, h, morph } from "./dom.js";
import { hostList } from "./host-list.js";
import { allowsAsk } from "./hosts.js";
import { newSession } from "./new-session.js";
import { openPreferences } from "./preferences.js";
import { links, route } from "./router.js";
import { shortRow } from "./rows.js";
import { store } from "./store.js";

const SHOWN = 30;

const [screens, sessions] = [h("ul"), h("ul")];
const [build, commands] = [button("Run a build", runBuild), button("Commands", openPalette, "quiet")];
commands.append(h("kbd", {}, "Ctrl K"));

export const sidebar = {
  node: h(
    "aside",
    {},
    h("a", { class: "brand", href: links.home }, h("img", { src: "icon.svg", alt: "" }), "turnwire"),
    actions(button("New session", newSession, "primary"), build),
    h("nav", { "aria-label": "Sessions" }, screens, hostList.node, h("h2", {}, "Recent"), sessions),
    h("footer", {}, commands, button("Preferences", openPreferences, "quiet")),
  ),

  draw() {
    const [place, count] = [route(), store.asks.size];
    /** @type {(screen: string, href: string, ...label: Child[]) => HTMLElement} */
    const entry = (screen, href, ...label) =>
      h("li", {}, h("a", { href, "aria-current": place.screen === screen && "page" }, ...label));
    const name = (/** @type {string} */ text) => h("span", { class: "name" }, text);
    const badge = h("span", { class: "badge" }, String(count), h("span", { class: "unseen" }, " waiting"));
    morph(screens, [
      entry("home", links.home, name("Overview"), count > 0 && badge),
      entry("search", links.search({}), name("All sessions")),
      entry("engines", links.engines, name("Engines")),
    ]);
    // By age, so that rows stay where they are while their sessions work.
    const shown = store
      .newest()
      .slice(0, SHOWN)
      .sort((a, b) => b.created.localeCompare(a.created));
    const rows = shown.map((session) => shortRow(session, "id" in place && place.id === session.id));
    morph(sessions, rows.length > 0 ? rows : [h("li", { class: "note" }, "None yet")]);
    build.hidden = !store.hosts.some(allowsAsk);
    hostList.draw();
  },
};
