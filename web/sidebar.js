// The list of sessions, with those that wait for an answer on top.

import { get } from "./api.js";
import { button, fill, h } from "./dom.js";
import { hosts } from "./hosts.js";
import { titleOf } from "./session.js";

const PAGE = 50;
const STATUSES = { idle: "Idle", queued: "Queued", running: "Running", waiting: "Waiting for you" };

let pages = 1;
let drawn = "";
/** @type {Summary[]} */
let sessions = [];
/** @type {(Ask & {session: string, host: string})[]} */
let asks = [];

const [inbox, list, machines] = [h("div"), h("ul"), h("div")];
const older = button("Show older", () => sidebar.refresh(pages + 1), "quiet");

export const sidebar = {
  node: h("nav", { "aria-label": "Sessions" }, inbox, machines, h("h2", {}, "Sessions"), list, older),
  sessions: () => sessions,

  async refresh(wanted = pages) {
    /** @type {Summary[]} */
    const found = [];
    let next;
    pages = wanted;
    for (let count = 0; count < wanted && next !== null; count++) {
      /** @type {{sessions: Summary[], next: string | null}} */
      const page = await get("sessions", next ? { limit: PAGE, after: next } : { limit: PAGE });
      found.push(...page.sessions);
      next = page.next;
    }
    [sessions, asks] = [found, (await get("approvals", { limit: PAGE })).approvals];
    older.hidden = next === null;
    sidebar.draw();
  },

  draw() {
    const shown = sessions.find(({ id }) => location.hash === `#${id}`);
    document.title = `${asks.length > 0 ? `(${asks.length}) ` : ""}${shown ? `${titleOf(shown)} · ` : ""}turnwire`;
    const rows = sessions.map(row);
    const waiting = asks.map(({ id, session, host, title, command }) => {
      const name = h("span", { class: "name" }, command ?? title, hosts.areOfHub() && h("small", {}, host));
      return h("li", {}, h("a", { href: `#${session}`, id: `ask-${id}` }, name));
    });
    drawHosts();
    // Drawing the same again would only take a click or a screen reader's place away.
    const state = JSON.stringify([
      location.hash,
      asks.map(({ id }) => id),
      sessions.map(({ id }) => id),
      rows.map((row) => row.textContent),
    ]);
    if (state === drawn) return;
    drawn = state;
    const focused = sidebar.node.contains(document.activeElement) ? document.activeElement?.id : undefined;
    fill(inbox, waiting.length > 0 ? [h("h2", {}, "Waiting for you"), h("ul", { class: "inbox" }, ...waiting)] : []);
    fill(list, rows.length > 0 ? rows : [h("li", { class: "note" }, "None yet")]);
    if (focused) document.getElementById(focused)?.focus();
  },
};
older.hidden = true;

const hostList = h("ul", { class: "hosts" });
const hostCount = h("summary");

function drawHosts() {
  if (!hosts.areOfHub()) return;
  const all = hosts.all();
  if (!machines.hasChildNodes()) machines.append(h("details", { open: all.length <= 5 }, hostCount, hostList));
  const rows = all.map(({ name, online, draining, working, capacity, labels }) => {
    const state = !online ? "Away" : draining ? "Draining" : `${working} of ${capacity} at work`;
    const about = [state, ...Object.entries(labels ?? {}).map((pair) => pair.join("="))].join(" · ");
    const dot = h("span", { class: `dot ${!online ? "away" : draining ? "queued" : "online"}` });
    return h("li", {}, dot, h("span", { class: "name" }, name, h("small", {}, about)));
  });
  if (rows.length > 0 && hostList.textContent === rows.map((row) => row.textContent).join("")) return;
  hostCount.textContent = `Hosts: ${all.filter((host) => host.online).length} of ${all.length} online`;
  fill(hostList, rows.length > 0 ? rows : [h("li", { class: "note" }, "Start one with turnwire host")]);
}

/** @param {Summary} session */
function row(session) {
  const { id, status, open_asks, cwd, host, host_online } = session;
  const about = [
    !host_online ? "Its host is away" : session.held ? "Held" : STATUSES[status],
    session.is_repair ? "repair" : session.engine,
    hosts.areSeveral() && host,
    cwd.split(/[\\/]/).findLast(Boolean),
  ];
  const link = h(
    "a",
    { href: `#${id}`, id: `session-${id}`, "aria-current": location.hash === `#${id}` && "page" },
    h("span", { class: `dot ${status}` }),
    h("span", { class: "name" }, titleOf(session), h("small", {}, about.filter(Boolean).join(" · "))),
    open_asks > 0 && h("span", { class: "badge" }, String(open_asks), h("span", { class: "unseen" }, " open")),
  );
  return h("li", {}, link);
}
