// Each engine of a host: whether it is installed and signed in, its limits, and its own conversations.

import { adopt } from "./adopt.js";
import { get } from "./api.js";
import { actions, button, field, fill, h, note, options, redrawer } from "./dom.js";
import { engineHelp } from "./engines.js";
import { allowsAsk } from "./hosts.js";
import { logInAgain } from "./login.js";
import { store } from "./store.js";
import { dotted, localTime, messageOf } from "./wording.js";

/** @param {AbortSignal} signal */
export function enginesScreen(signal) {
  const [host, cards] = [h("select"), h("div", { class: "cards" })];
  const [redrawHosts, redraw] = [redrawer(host), redrawer(cards)];

  function draw() {
    const names = store.hosts.filter(({ online }) => online).map(({ name }) => name);
    redrawHosts(names, () => options(names, host.value));
    const engines = store.host(host.value)?.engines;
    redraw(
      [host.value, engines],
      () => engines?.map((engine) => card(host.value, engine)) ?? [note("No host is online.")],
    );
  }

  host.addEventListener("change", draw);
  store.watch(draw, signal);
  return h(
    "div",
    { class: "page" },
    h("div", { class: "column" }, h("h1", {}, "Engines"), store.hosts.length > 1 && field("Host", host), cards),
  );
}

/**
 * @param {string} host
 * @param {Engine} about
 */
function card(host, { engine, installed, abilities }) {
  const [place, state] = [{ host, engine }, h("div", {}, note("Installed"))];
  const can = (/** @type {string} */ ability) =>
    installed && allowsAsk(store.host(host)) && abilities.includes(ability);

  async function showAccount() {
    /** @type {Schemas["Account"] | string} */
    const account = await get(`engines/${encodeURIComponent(engine)}/account`, { host }).catch(messageOf);
    if (typeof account === "string") return fill(state, [note(account, "bad")]);
    const { status, email, plan, method, limits, limits_error } = account;
    if (status === "logged_out") return fill(state, [engineHelp(place, { code: status, message: "" }, showAccount)]);
    if (status === "not_needed") return fill(state, [note("Its model provider needs no login.")]);
    const who = h("span", { class: "gap" }, dotted("Signed in", email, plan && `${plan} plan`, method));
    return fill(state, [
      actions(
        who,
        button("Sign in again…", () => logInAgain(place, showAccount), "quiet"),
      ),
      ...limits.map(limit),
      limits_error && note(`Its limits are not known: ${limits_error}`),
    ]);
  }

  if (!installed) fill(state, [engineHelp(place, { code: "engine_missing", message: `${engine} is not installed.` })]);
  else if (can("account")) showAccount();
  const heading = h(
    "div",
    { class: "heading" },
    h("h2", {}, engine),
    can("threads") && button("Its conversations…", () => adopt(place)),
  );
  return h("section", { class: "card", "aria-label": engine }, heading, state);
}

/** @param {Schemas["RateLimit"]} limit */
function limit({ id, used_percent, window_minutes, resets_at }) {
  const words = dotted(
    `${used_percent}% of ${window_minutes ? `the ${+(window_minutes / 60).toFixed(1)}-hour limit` : id}`,
    resets_at && `resets ${localTime(resets_at)}`,
  );
  return h("label", { class: "gauge" }, h("meter", { max: 100, high: 85, value: used_percent }), words);
}
