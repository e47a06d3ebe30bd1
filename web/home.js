// The overview: what needs you, what is working, what failed and what finished.

import { askCard } from "./asks.js";
import { button, h, morph } from "./dom.js";
import { sessionForm } from "./new-session.js";
import { outcomeOf } from "./outcomes.js";
import { links } from "./router.js";
import { fullRow, placeOf } from "./rows.js";
import { unsettle } from "./settling.js";
import { store } from "./store.js";
import { titleOf } from "./wording.js";

const ENDED_ROWS = 8;
const WORKING_ROWS = 30;

/** @param {AbortSignal} signal */
export function homeScreen(signal) {
  const asks = h("div", { class: "asks" });
  const needs = group("Needs you", "held", Infinity, asks);
  const working = group("Working", "running", WORKING_ROWS);
  const [failed, finished] = [group("Failed", "failed", ENDED_ROWS), group("Finished", "", ENDED_ROWS)];
  const empty = h("p", { class: "empty" }, "Nothing has run yet. A session goes on when you close this page.");
  /** @type {Map<string, {node: HTMLElement, origin: HTMLElement}>} */
  const cards = new Map();

  /** Cards are kept, so that a half-typed answer stays. */
  function drawAsks() {
    for (const [id, { node }] of cards) {
      if (store.asks.has(id)) continue;
      if (node.contains(document.activeElement)) needs.node.focus({ preventScroll: true });
      node.remove();
      cards.delete(id);
      unsettle(asks);
    }
    for (const ask of store.asks.values()) {
      const session = store.sessions.get(ask.session);
      const card = cards.get(ask.id) ?? inboxCard(ask);
      if (!cards.has(ask.id)) asks.append(card.node);
      cards.set(ask.id, card);
      const isAway = session !== undefined && store.isAway(session);
      card.node.classList.toggle("away", isAway);
      card.node.ariaLabel = `${ask.title}, in ${session ? titleOf(session) : ask.session}`;
      morph(card.origin, [
        h("a", { href: links.session(ask.session) }, session ? titleOf(session) : ask.session),
        session && h("span", { title: session.cwd }, placeOf(session), isAway && " · its host is away"),
      ]);
    }
  }

  function draw() {
    const sessions = store.newest();
    const ended = sessions.filter(({ status, last_turn }) => status === "idle" && last_turn);
    const hasFailed = (/** @type {Summary} */ session) => outcomeOf(session)[1] === "bad";
    const live = sessions.filter(({ status }) => ["running", "queued"].includes(status));
    live.sort((a, b) => b.created.localeCompare(a.created));
    drawAsks();
    needs.show(
      live.filter(({ held }) => held),
      cards.size,
    );
    working.show(live.filter(({ held }) => !held));
    failed.show(ended.filter(hasFailed));
    finished.show(ended.filter((session) => !hasFailed(session)));
    empty.hidden = sessions.some(({ last_seq }) => last_seq > 0);
  }

  store.watch(draw, signal);
  const column = h("div", { class: "column" }, h("h1", {}, "What shall we work on?"), sessionForm(true, signal), empty);
  const groups = [needs, working, failed, finished];
  column.append(
    h("div", { class: "actions tally" }, ...groups.map(({ jump }) => jump)),
    ...groups.map(({ node }) => node),
  );
  return h("div", { class: "page" }, column);
}

/** @param {OpenAsk} ask */
function inboxCard(ask) {
  const [card, origin] = [askCard(ask.session), h("p", { class: "origin" })];
  card.take({ session: ask.session, seq: 0, ts: "", kind: "approval_request", payload: ask });
  card.node.prepend(origin);
  return { node: card.node, origin };
}

/**
 * @param {string} title
 * @param {string} status What the link to all of them looks for.
 * @param {number} most
 * @param {HTMLElement} [first]
 */
function group(title, status, most, first) {
  const [heading, rows] = [h("h2"), h("ul", { class: "rows" })];
  const all = h("a", { href: links.search({ status }) }, "Show all");
  const node = h(
    "section",
    { "aria-label": title, tabindex: -1 },
    h("div", { class: "heading" }, heading, all),
    first,
    rows,
  );
  const goThere = () => {
    node.focus({ preventScroll: true });
    node.scrollIntoView();
  };
  const jump = button("", goThere, "chip");
  return {
    node,
    jump,
    /** @param {Summary[]} sessions */
    show(sessions, others = 0) {
      const count = sessions.length + others;
      // Of the sessions that have ended, only the newest are known here.
      const figure = sessions.length > most && most === ENDED_ROWS ? `${most}+` : String(count);
      for (const label of [heading, jump]) morph(label, [title, h("span", { class: "count" }, figure)]);
      jump.hidden = count === 0;
      morph(rows, sessions.slice(0, most).map(fullRow));
      [node.hidden, all.hidden] = [count === 0, sessions.length <= most];
    },
  };
}
