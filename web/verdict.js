// A repair's outcome: its verdict, its findings, and undo.

import { get, needsForce, post } from "./api.js";
import { confirm } from "./dialogs.js";
import { button, fill, h } from "./dom.js";
import { links } from "./router.js";
import { store } from "./store.js";
import { counted, messageOf, visible, worded } from "./wording.js";
import { fileList } from "./work.js";

/** @type {Record<string, [string, string, string]>} */
const VERDICTS = {
  already_passing: ["good", "The build passes", "No agent was started."],
  fixed: ["good", "Fixed", "The build failed before, and passes now. Read the diff: that is all this proves."],
  checks_weakened: ["warn", "Checks weakened", "The build passes, but it checks less than it did."],
  flaky: ["warn", "Flaky", "The build failed, and then passed with no file changed."],
  unverified: ["warn", "Unverified", "No local check shows whether this worked."],
  still_failing: ["bad", "The build fails", ""],
  cancelled: ["", "Cancelled", "It was stopped on request, and nothing was verified."],
};

/** What a finding that stands in the headline is called there. @type {Record<string, string>} */
const CAVEATS = {
  needs_changed_checks: "only with changed checks",
  changed_checks_untried: "its changed checks are untried",
  agent_failed: "the agent failed",
  markers_left: "conflicts remain",
  crashed: "the repair died",
};

/** @type {(verdict: string, caveat?: string) => string} */
export function verdictTone(verdict, caveat) {
  const tone = VERDICTS[verdict]?.[0] ?? "";
  return caveat && tone === "good" ? "warn" : tone;
}

/** @type {(verdict: string, caveat?: string) => string} */
export function verdictName(verdict, caveat) {
  const name = VERDICTS[verdict]?.[1] ?? verdict;
  if (!caveat) return name;
  const words = CAVEATS[caveat] ?? caveat.replaceAll("_", " ");
  return `${verdict === "still_failing" ? "Not repaired" : name}: ${words}`;
}

/**
 * @param {RepairResult} result
 * @param {(name: string) => void} [onName] Told when an undo changes what the outcome is called.
 */
export function verdictCard(result, onName) {
  const { repair, verdict, changed, findings } = result;
  const caveat = findings.find(({ headline }) => headline);
  const abandoned = findings.find(({ code }) => code === "abandoned");
  const [heading, meaning, undoing] = [h("h3"), h("p"), h("div", { class: "actions needs-host", role: "status" })];

  /** @param {boolean} isUndone */
  function show(isUndone, told = "") {
    const name = verdictName(verdict, caveat?.code);
    const why = abandoned
      ? `It was stopped because ${abandoned.message}.`
      : caveat
        ? visible(worded(caveat.message))
        : VERDICTS[verdict]?.[2];
    heading.textContent = isUndone ? "Undone" : name;
    heading.className = isUndone ? "" : verdictTone(verdict, caveat?.code);
    fill(meaning, [isUndone ? `The agent's changes were taken back. The outcome had been: ${name}.` : why]);
    const review = h("a", { href: links.review(repair) }, `${counted(changed.length, "file")} changed`);
    if (changed.length > 0)
      fill(
        undoing,
        isUndone ? [told, button("Take the undo back", redo)] : [button("Undo…", () => ask(false)), review],
      );
    onName?.(heading.textContent);
  }

  /** @param {boolean} force */
  async function ask(force, why = "") {
    const { cwd } = store.sessions.get(repair) ?? (await get(`sessions/${repair}`));
    const what = [
      why && h("p", { class: "warn" }, why),
      h("p", {}, "These files go back to how they were before the agent:"),
      fileList(changed),
    ];
    confirm(`Undo the repair in ${visible(cwd)}?`, what, force ? "Force the undo" : "Undo", () => undo(force));
  }

  /** @param {boolean} force */
  async function undo(force) {
    try {
      /** @type {Schemas["Restored"]} */
      const { restored, removed = [], kept = [] } = await post(`repairs/${repair}/undo`, { force });
      const lists = { Restored: restored.filter((path) => !removed.includes(path)), Removed: removed, Kept: kept };
      const told = Object.entries(lists).flatMap(([deed, paths]) => (paths[0] ? `${deed} ${paths.join(", ")}.` : []));
      show(true, visible(told.join(" ")) || "There was nothing to restore.");
    } catch (error) {
      if (force || !needsForce(error)) throw error;
      await ask(true, visible(messageOf(error)));
    }
  }

  async function redo() {
    await post(`sessions/${repair}/rewind`, { undo: true });
    show(false);
  }

  show(false);
  const node = h("section", { class: "card verdict" }, heading, meaning);
  if (changed.length > 0) {
    // Another card, tab or terminal may undo it too.
    const gone = new AbortController();
    let seen = -1;
    store.watch(() => {
      if (seen >= 0 && !node.isConnected) return gone.abort();
      const seq = store.sessions.get(repair)?.last_seq ?? 0;
      if (seq === seen) return;
      seen = seq;
      get(`repairs/${repair}`).then(
        ({ undone }) => undone !== (heading.textContent === "Undone") && show(undone),
        () => {},
      );
    }, gone.signal);
  }
  const notes = findings
    .filter((finding) => finding !== caveat && finding !== abandoned)
    .map(({ path, message, weakens }) =>
      h("li", { class: weakens && "warn" }, visible(worded(path ? `${path}: ${message}` : message))),
    );
  return fill(node, [heading, meaning, notes.length > 0 && fill(h("ul"), notes), undoing]);
}
