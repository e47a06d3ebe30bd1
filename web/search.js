// All sessions. The server searches and filters them.

import { get, pause } from "./api.js";
import { attempt, button, field, h, morph, options } from "./dom.js";
import { links } from "./router.js";
import { fullRow } from "./rows.js";
import { store } from "./store.js";

const PAGE = 30;
const TYPING_MS = 250;
const STATUSES = ["waiting", "running", "queued", "held", "completed", "failed", "lost", "interrupted"];

/** @type {(values: string[], chosen: string | null) => HTMLSelectElement} */
const filter = (values, chosen) => h("select", {}, ...options([["", "Any"], ...values], chosen));

/**
 * @param {URLSearchParams} given
 * @param {AbortSignal} signal
 */
export function searchScreen(given, signal) {
  const q = h("input", {
    type: "search",
    value: given.get("q"),
    placeholder: "Words in a title, prompt, answer or command",
  });
  const status = filter(STATUSES, given.get("status"));
  const host = filter(
    store.hosts.map(({ name }) => name),
    given.get("host"),
  );
  const filters = h(
    "search",
    { class: "row" },
    field("Search", q),
    field("Status", status),
    store.hosts.length > 1 && field("Host", host),
  );
  const [rows, remark] = [h("ul", { class: "rows" }), h("p", { class: "note", role: "status" })];
  const more = button("Show more", () => load(next));
  /** @type {Summary[]} */
  let found = [];
  /** @type {string | null} */
  let next = null;
  let version = 0;
  const query = () => ({ q: q.value.trim(), status: status.value, host: host.value });

  /** @param {string | null} after */
  async function load(after) {
    const own = version;
    /** @type {Schemas["Sessions"]} */
    const page = await get("sessions", { ...query(), order: "updated", limit: PAGE, after });
    if (own !== version) return;
    [found, next] = [[...(after ? found : []), ...page.sessions], page.next];
    more.hidden = next === null;
    remark.textContent = page.unsearched?.length
      ? `These hosts could not be searched: ${page.unsearched.join(", ")}.`
      : found.length > 0
        ? ""
        : "Nothing matches.";
    draw();
  }

  function draw() {
    const current = (/** @type {Summary} */ session) => {
      const known = store.sessions.get(session.id);
      return known && known.updated >= session.updated ? { ...known, hit: session.hit } : session;
    };
    morph(
      rows,
      found
        .filter(({ id }) => !store.forgotten.has(id))
        .map(current)
        .map(fullRow),
    );
  }

  filters.addEventListener("input", async () => {
    const own = ++version;
    more.hidden = true;
    await pause(TYPING_MS);
    if (own !== version || signal.aborted) return;
    history.replaceState(null, "", links.search(query()));
    attempt(() => load(null));
  });
  more.hidden = true;
  store.watch(draw, signal);
  attempt(() => load(null));
  return h(
    "div",
    { class: "page" },
    h("div", { class: "column" }, h("h1", {}, "All sessions"), filters, remark, rows, more),
  );
}
