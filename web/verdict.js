// A repair's outcome: its verdict, its findings, and undo.

import { Refusal, get, post } from "./api.js";
import { button, fill, h, visible } from "./dom.js";

/** @type {Record<string, [string, string, string]>} */
const VERDICTS = {
  already_passing: ["good", "The build passes", "No agent was started."],
  fixed: ["good", "Fixed", "The build failed before, and passes now. Read the diff: that is all this proves."],
  checks_weakened: ["warn", "Checks weakened", "The build passes, but it checks less than it did."],
  flaky: ["warn", "Flaky", "The build failed, and then passed with no file changed."],
  unverified: ["warn", "Unverified", "No local check shows whether this worked."],
  still_failing: ["bad", "The build fails", ""],
  cancelled: ["", "Cancelled", ""],
};

/** What a finding that stands in the headline is called there. @type {Record<string, string>} */
const CAVEATS = {
  needs_changed_checks: "only with changed checks",
  changed_checks_untried: "its changed checks are untried",
  agent_failed: "the agent failed",
  markers_left: "conflicts remain",
  crashed: "the repair died",
};

/** @param {Pick<RepairResult, "verdict" | "findings">} result */
export function verdictName({ verdict, findings }) {
  const caveat = findings.find((finding) => finding.headline)?.code;
  const name = VERDICTS[verdict]?.[1] ?? verdict;
  if (!caveat) return name;
  const words = CAVEATS[caveat] ?? caveat.replaceAll("_", " ");
  return `${verdict === "still_failing" ? "Not repaired" : name}: ${words}`;
}

/** @param {RepairResult} result */
export function verdictCard({ repair, verdict, changed, findings }) {
  const caveat = findings.find((finding) => finding.headline);
  const [usualTone, , usualMeaning] = VERDICTS[verdict] ?? ["", "", ""];
  const tone = caveat && usualTone === "good" ? "warn" : usualTone;
  const meaning = caveat ? visible(caveat.message) : usualMeaning;
  const undoing = h("div", { class: "actions", role: "status" });

  /** @param {boolean} force */
  async function undo(force) {
    try {
      /** @type {Schemas["Restored"]} */
      const { restored, removed = [], kept = [] } = await post(`repairs/${repair}/undo`, { force });
      const lists = { Restored: restored.filter((path) => !removed.includes(path)), Removed: removed, Kept: kept };
      const told = Object.entries(lists).flatMap(([deed, paths]) => (paths[0] ? `${deed} ${paths.join(", ")}.` : []));
      fill(undoing, [
        visible(told.join(" ")) || "There is nothing to restore.",
        restored.length > 0 && button("Take the undo back", redo),
      ]);
    } catch (error) {
      if (!(error instanceof Refusal && error.message.includes("force the undo"))) throw error;
      undoing.replaceChildren(
        visible(error.message),
        button("Force the undo", () => undo(true), "danger"),
      );
    }
  }

  async function redo() {
    await post(`sessions/${repair}/rewind`, { undo: true });
    offer();
  }

  const count = `${changed.length} ${changed.length === 1 ? "file" : "files"} changed`;
  const offer = (undone = false) =>
    fill(undoing, undone ? [`${count}, and that was undone.`] : [button("Undo", () => undo(false)), count]);
  if (changed.length > 0)
    get(`repairs/${repair}`).then(
      ({ undone }) => offer(undone),
      () => offer(),
    );
  const notes = findings
    .filter((finding) => finding !== caveat)
    .map(({ path, message, weakens }) =>
      h("li", { class: weakens && "warn" }, visible(path ? `${path}: ${message}` : message)),
    );
  return h(
    "section",
    { class: "card verdict" },
    h("h3", { class: tone }, verdictName({ verdict, findings })),
    meaning && h("p", {}, meaning),
    notes.length > 0 && fill(h("ul"), notes),
    undoing,
  );
}
