// What surrounds every screen: the sidebar, the bar of a phone, the warning and the repair panel.

import { button, fill, h, morph } from "./dom.js";
import { panel } from "./panel.js";
import { links, route } from "./router.js";
import { sidebar } from "./sidebar.js";
import { store } from "./store.js";
import { titleOf } from "./wording.js";

const stage = h("div", { class: "stage-area" });
const warning = h("p", { class: "offline", role: "status" });
const waiting = h("a", { class: "waiting", href: links.home });
const drawer = button("☰ Menu", () => setDrawer(!frame.node.classList.contains("drawer")), "quiet");

export const frame = {
  node: h(
    "div",
    { class: "frame" },
    h("header", { class: "bar" }, drawer, waiting),
    sidebar.node,
    h("main", {}, warning, stage, panel.node, panel.stub),
  ),

  /** @param {HTMLElement} screen */
  show(screen) {
    fill(stage, [screen]);
    setDrawer(false);
    draw();
  },
};

/** @param {boolean} isOpen */
function setDrawer(isOpen) {
  drawer.ariaExpanded = String(frame.node.classList.toggle("drawer", isOpen));
}

function draw() {
  const [place, count] = [route(), store.asks.size];
  const session = "id" in place && store.sessions.get(place.id);
  document.title = `${count > 0 ? `(${count}) ` : ""}${session ? `${titleOf(session)} · ` : ""}turnwire`;
  waiting.hidden = count === 0;
  morph(waiting, [`${count} ${count === 1 ? "needs" : "need"} you`]);
  morph(warning, [store.trouble]);
  frame.node.classList.toggle("stale", store.trouble !== "");
  sidebar.draw();
}

sidebar.node.addEventListener(
  "click",
  ({ target }) => target instanceof Element && target.closest("a, .actions") && setDrawer(false),
);
stage.addEventListener("pointerdown", () => setDrawer(false));
addEventListener("keydown", ({ key }) => key === "Escape" && setDrawer(false));
store.watch(draw);
