// What the palette offers.

import { get } from "./api.js";
import { runBuild } from "./build.js";
import { allowsAsk } from "./hosts.js";
import { newSession } from "./new-session.js";
import { palette } from "./palette.js";
import { panel } from "./panel.js";
import { THEMES, openPreferences, setTheme } from "./preferences.js";
import { CAUSES, composeRepair } from "./repair.js";
import { links } from "./router.js";
import { store } from "./store.js";
import { titleOf } from "./wording.js";

/** @type {(name: string, link: string, hint?: string) => Command} */
const going = (name, link, hint) => ({ name, hint, run: () => void (location.hash = link) });

/** @param {Summary} session */
const opening = (session) => going(titleOf(session), links.session(session.id), "Session");

export function openPalette() {
  const causes = /** @type {(keyof typeof CAUSES)[]} */ (Object.keys(CAUSES));
  const repairs = [
    { name: "Run a build", run: runBuild },
    ...causes.map((cause) => ({ name: CAUSES[cause], run: () => composeRepair(cause) })),
  ];
  const commands = [
    { name: "New session", run: newSession },
    going("Overview", links.home, "Alt Shift O"),
    going("Engines", links.engines),
    ...(store.hosts.some(allowsAsk) ? repairs : []),
    ...(panel.exists()
      ? [{ name: `${panel.node.hidden ? "Restore" : "Hide"} the repair panel`, run: panel.toggle }]
      : []),
    { name: "Preferences", run: openPreferences },
    ...THEMES.map((name) => ({ name: `Theme: ${name}`, run: () => setTheme(name) })),
  ];
  const known = store.newest();
  palette([...commands, ...known.map(opening)], async (q) => {
    /** @type {Schemas["Sessions"]} */
    const { sessions } = await get("sessions", { q, limit: 20 });
    return sessions.filter(({ id }) => !known.some((other) => other.id === id)).map(opening);
  });
}
