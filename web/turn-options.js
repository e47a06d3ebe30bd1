// The composer's choices for a turn: the model, the effort, and plan mode.

import { modelField, modelsOf, suggestingField } from "./choices.js";
import { button, h } from "./dom.js";
import { dotted } from "./wording.js";
import { abilitiesOf } from "./work.js";

const USUAL_EFFORTS = ["low", "medium", "high"];

/**
 * @param {Summary} session
 * @param {() => void} onChange
 */
export function turnOptions(session, onChange) {
  const [abilities, saved] = [abilitiesOf(session), `options ${session.id}`];
  const model = modelField("The session's own", () => session);
  const effort = suggestingField("Effort", "The model's own", async () => {
    const [models, wanted] = [await modelsOf(session), model.read() ?? session.model];
    return models.find(({ id, is_default }) => (wanted ? id === wanted : is_default))?.efforts ?? USUAL_EFFORTS;
  });
  const node = h("div", { class: "row", hidden: true }, model.node, effort.node);
  const opener = button("", () => (opener.ariaExpanded = String(!node.toggleAttribute("hidden"))), "quiet");
  const plan = button("Plan", () => setPlan(plan.ariaPressed !== "true"), "quiet");
  const read = () => ({ model: model.read(), effort: effort.read(), plan: plan.ariaPressed === "true" || null });
  const label = () =>
    (opener.textContent = dotted(model.read(), effort.read() && `${effort.read()} effort`) || "Model");

  function changed() {
    sessionStorage.setItem(saved, JSON.stringify(read()));
    label();
    onChange();
  }

  /** @param {boolean} isOn */
  function setPlan(isOn) {
    plan.ariaPressed = String(isOn);
    changed();
  }

  const kept = JSON.parse(sessionStorage.getItem(saved) ?? "{}");
  [model.input.value, effort.input.value, plan.ariaPressed] = [
    kept.model ?? "",
    kept.effort ?? "",
    String(!!kept.plan),
  ];
  [opener.ariaExpanded, plan.title] = ["false", "The next message gets a plan, and nothing is edited"];
  label();
  node.addEventListener("input", changed);
  return {
    node,
    buttons: [abilities.includes("turn_options") && opener, abilities.includes("plan") && plan],
    read,
    sent: () => setPlan(false),
  };
}
