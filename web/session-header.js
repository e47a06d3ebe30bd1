// The top of a session's screen: what it is, what it has used, and what can be done with it.

import { post, remove } from "./api.js";
import { owners } from "./credentials.js";
import { confirm } from "./dialogs.js";
import { button, h, morph } from "./dom.js";
import { links } from "./router.js";
import { openSettings } from "./settings.js";
import { store } from "./store.js";
import { budgetWords, dotted, spent, titleOf, visible } from "./wording.js";
import { abilitiesOf, commit, fork, merge, undoRewind } from "./work.js";

/** @param {Summary} first */
export function sessionHeader(first) {
  let session = first;
  const [path, abilities] = [`sessions/${session.id}`, abilitiesOf(session)];
  const [title, about, gauges] = [h("h1"), h("p"), h("p", { class: "gauges" })];
  const cancel = button("Cancel the repair", () => post(`repairs/${session.id}/cancel`), "danger");

  function forget() {
    const losses = [
      h(
        "p",
        {},
        `It works in ${visible(session.cwd)}. It is stopped, and its transcript and checkpoints are deleted for good.`,
      ),
      session.worktree && h("p", {}, "Its worktree goes too. Work that is not merged stays on its branch."),
    ];
    const here = location.hash;
    confirm(`Forget “${titleOf(session)}”?`, losses, "Forget", async () => {
      await remove(path);
      if (location.hash === here) location.hash = links.home;
    });
  }

  const isDriven = !session.is_repair;
  const menu = h(
    "div",
    { id: "menu", class: "menu", popover: true },
    isDriven && button("Settings…", () => openSettings(session.id)),
    abilities.includes("review") &&
      button("Have the changes reviewed", () => post(`${path}/prompts`, { review: "uncommitted" })),
    abilities.includes("fork") && button("Fork", () => fork(session, {})),
    abilities.includes("compact") && button("Compact", () => post(`${path}/compact`)),
    isDriven && button("Undo the last rewind", () => undoRewind(session)),
    session.worktree && button("Commit…", () => commit(session)),
    session.worktree && button("Merge…", () => merge(session)),
    isDriven && button("Stop everything", () => post(`${path}/stop`)),
    button("Forget…", forget, "danger"),
  );
  menu.addEventListener("click", () => menu.hidePopover());
  const controls = h(
    "div",
    { class: "actions needs-host" },
    cancel,
    h("a", { class: "button", href: links.review(session.id) }, "Changes"),
    h("button", { class: "quiet", popovertarget: "menu", "aria-label": "Session actions" }, "•••"),
    menu,
  );

  return {
    node: h("div", { class: "top" }, h("div", {}, title, about, gauges), controls),

    /**
     * @param {Summary} now
     * @param {Payloads["usage_update"]} [context]
     */
    update(now, context) {
      session = now;
      const { engine, model, posture, host, cwd, worktree, usage, budget = {}, status, id } = now;
      const { context_tokens: used, context_window: room } = context ?? {};
      const limits = budgetWords(budget);
      about.title = dotted(engine, model, posture, store.hosts.length > 1 && host, visible(cwd), worktree?.branch);
      morph(title, [titleOf(now)]);
      morph(about, [about.title]);
      morph(gauges, [
        spent(usage) && h("span", {}, spent(usage)),
        limits && h("span", {}, `Budget: ${limits}`),
        used !== undefined &&
          room !== undefined &&
          room > 0 &&
          h(
            "label",
            { class: "gauge" },
            h("meter", { max: room, high: room * 0.85, value: used }),
            `${Math.round((100 * used) / room)}% context`,
          ),
      ]);
      cancel.hidden = status === "idle" || !owners.of(id);
    },
  };
}
