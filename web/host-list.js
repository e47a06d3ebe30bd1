// A hub's hosts, and how each stands.

import { remove } from "./api.js";
import { confirm } from "./dialogs.js";
import { button, h, redrawer } from "./dom.js";
import { store } from "./store.js";
import { dotted } from "./wording.js";

const FEW = 5;

const [count, list] = [h("summary"), h("ul", { class: "hosts" })];
const redraw = redrawer(list);

export const hostList = {
  node: h("details", { hidden: true }, count, list),

  draw() {
    const { hosts, trouble } = store;
    if (hostList.node.hidden) hostList.node.open = hosts.length <= FEW;
    hostList.node.hidden = !store.isLoaded || !store.isOfHub();
    const online = `${hosts.filter((host) => host.online).length} of ${hosts.length} online`;
    count.textContent = `Hosts: ${trouble ? "not known" : online}`;
    redraw([hosts, trouble], () =>
      trouble ? [] : hosts.length > 0 ? hosts.map(row) : [h("li", { class: "note" }, "Start one with turnwire host")],
    );
  },
};

/** @param {string} name */
export function removeHost(name) {
  const loss =
    "Its sessions and their waiting prompts are purged from the hub. The host's own store keeps what it has.";
  confirm(`Remove the host ${name}?`, [h("p", {}, loss)], "Remove", async () => {
    await remove(`hosts/${encodeURIComponent(name)}`);
    store.follow();
  });
}

/** @param {Host} host */
function row({ name, online, draining, working, capacity, labels }) {
  const state = !online ? "Away" : draining ? "Draining" : `${working} of ${capacity} at work`;
  const about = dotted(state, ...Object.entries(labels ?? {}).map((pair) => pair.join("=")));
  return h(
    "li",
    {},
    h("span", { class: `dot ${!online ? "bad" : draining ? "warn" : "good"}` }),
    h("span", { class: "name" }, name, h("small", {}, about)),
    !online && button("Remove…", () => removeHost(name), "quiet"),
  );
}
