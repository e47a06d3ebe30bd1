// The dialog that changes a session's title, posture, model, budget and rules.

import { get, patch, post } from "./api.js";
import { modelField, postureField } from "./choices.js";
import { dialog } from "./dialogs.js";
import { actions, button, field, h } from "./dom.js";
import { rulesEditor } from "./rules.js";
import { store } from "./store.js";
import { titleOf } from "./wording.js";

const LIMITS = /** @type {const} */ ([
  ["tokens", "Tokens"],
  ["tool_calls", "Tool calls"],
  ["seconds", "Seconds"],
  ["usd", "Dollars"],
]);

/** @param {string} id */
export async function openSettings(id) {
  const [path, here] = [`sessions/${id}`, location.hash];
  /** @type {Session} */
  const session = await get(path);
  if (location.hash !== here) return;
  const title = h("input", { type: "text", value: session.title });
  const [posture, model] = [postureField(session.posture), modelField("The engine's default", () => session)];
  const limits = LIMITS.map(([name]) =>
    h("input", {
      type: "number",
      min: 0,
      step: ["usd", "seconds"].includes(name) && "any",
      value: session.budget?.[name],
      placeholder: "No limit",
    }),
  );
  const rules = rulesEditor(session.rules ?? []);
  model.input.value = session.model ?? "";
  posture.offer(store.engineOf(session));

  const read = () => ({
    title: title.value.trim() || undefined,
    posture: posture.read(),
    model: model.read() ?? undefined,
    budget: Object.fromEntries(
      LIMITS.flatMap(([name], at) => (limits[at].value ? [[name, limits[at].valueAsNumber]] : [])),
    ),
    rules: rules.read(),
  });
  /** @type {Record<string, unknown>} */
  const before = read();

  /** Only what was changed is sent, so that a change made elsewhere meanwhile stays. */
  async function save() {
    if (!limits.every((limit) => limit.reportValidity())) return;
    if (session.model && !model.read())
      throw new Error("A session that has a model needs one. Type the name of the engine's default.");
    const change = Object.fromEntries(
      Object.entries(read()).filter(([key, value]) => JSON.stringify(value) !== JSON.stringify(before[key])),
    );
    if (change.posture || change.model) {
      if ((await get(path)).status !== "idle")
        throw new Error("The posture and the model change only between turns. Wait for this one, or stop it.");
      await post(`${path}/stop`);
    }
    await patch(path, change);
    node.close();
  }

  const node = dialog(
    `Settings of “${titleOf(session)}”`,
    field("Title", title),
    h("div", { class: "row" }, posture.node, model.node),
    posture.meaning,
    h(
      "small",
      {},
      "A new posture or model starts the engine again, which ends its background commands and sub-agents.",
    ),
    h(
      "fieldset",
      {},
      h("legend", {}, "Budget, for all turns together"),
      h("div", { class: "row" }, ...LIMITS.map(([, label], at) => field(label, limits[at]))),
    ),
    rules.node,
    actions(button("Save", save, "primary")),
  );
  node.addEventListener("input", () => (node.dataset.loss = "Closing discards your changes."));
  node.classList.add("wide");
}
