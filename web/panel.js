// The panel of this tab's repair. Only the person opens or hides it; output never does.

import { button, fill, h } from "./dom.js";
import { Progress } from "./progress.js";
import { links } from "./router.js";
import { folderName } from "./wording.js";

const LINES = 5000;

/** @type {Progress | undefined} */
let progress;
/** Kept across a reload, which the server allows for. @type {{id: string, repository?: string, isHidden?: boolean} | null} */
let repair = JSON.parse(sessionStorage.getItem("repair") ?? "null");

const content = h("div", { class: "panel-content" });
const transcript = h("a", {}, "Transcript");
const dismiss = button("Dismiss", () => panel.show(null), "quiet");
const hide = button("Hide", () => panel.toggle(), "quiet");
const title = h("h2");
const heading = h("div", { class: "heading" }, title, transcript, h("span", { class: "gap" }), hide, dismiss);

export const panel = {
  node: h("section", { class: "panel", "aria-label": "Repair", hidden: true }, heading, content),
  /** Stands for the panel while it is hidden. */
  stub: button("", () => void panel.toggle(), "stub"),
  exists: () => repair !== null,
  isRunning: () => progress?.isOver === false,

  /** Follows this repair. With none given, it takes up the one from before a reload. */
  show(next = repair) {
    progress?.close();
    repair = next;
    progress = repair ? new Progress(repair.id, LINES, draw) : undefined;
    fill(content, [progress?.node]);
    draw();
  },

  /** @returns {void} */
  toggle() {
    if (!repair) return;
    repair.isHidden = !repair.isHidden;
    draw();
    (repair.isHidden ? panel.stub : hide).focus();
  },
};

function draw() {
  sessionStorage.setItem("repair", JSON.stringify(repair));
  panel.node.hidden = !repair || repair.isHidden === true;
  panel.stub.hidden = !repair?.isHidden;
  title.textContent = `Repair of ${folderName(repair?.repository ?? "")}`;
  title.title = repair?.repository ?? "";
  panel.stub.textContent = `Show the repair of ${folderName(repair?.repository ?? "")}: ${progress?.stage}`;
  dismiss.hidden = panel.isRunning();
  transcript.href = links.session(repair?.id ?? "");
}
