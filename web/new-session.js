// The form that makes a session: on the overview with its first prompt, or in a dialog without.

import { Refusal, freshKey, post } from "./api.js";
import { modelField, postureField } from "./choices.js";
import { sendsOnEnter } from "./composer.js";
import { dialog } from "./dialogs.js";
import { actions, button, choice, field, h, options, redrawer, toast } from "./dom.js";
import { engineHelp } from "./engines.js";
import { placeFields } from "./hosts.js";
import { ifStillHere, links } from "./router.js";
import { store } from "./store.js";

export function newSession() {
  const closed = new AbortController();
  const node = dialog("New session", sessionForm(false, closed.signal));
  node.addEventListener("close", () => closed.abort());
  node.querySelector("select")?.focus();
}

/**
 * @param {boolean} hasPrompt
 * @param {AbortSignal} signal
 */
export function sessionForm(hasPrompt, signal) {
  const place = placeFields(() => update());
  const [engine, help, worktree] = [h("select"), h("div"), h("input", { type: "checkbox" })];
  const chosen = () => ({ host: place.read().host, engine: engine.value });
  const [posture, model] = [postureField("read-local"), modelField("The engine's default", chosen)];
  const text = h("textarea", { rows: 2, "aria-label": "First message", placeholder: "Describe a task" });
  const create = button(hasPrompt ? "Start" : "Create", submitLocked, "primary");
  const [redrawEngines, redrawHelp] = [redrawer(engine), redrawer(help)];
  const basics = h("div", { class: "row" }, field("Engine", engine), posture.node);
  const rest = [
    model.node,
    choice(worktree, "In a worktree of its own", "It works on its own branch, and leaves your checkout alone."),
  ];
  /** A second try with the same settings makes no second session, and one with others never gets the first. */
  let tried = { settings: "", id: "" };

  function update() {
    place.update();
    const engines = store.host(place.read().host)?.engines ?? [];
    const wanted = engine.value || engines.find(({ installed }) => installed)?.engine;
    redrawEngines(engines, () =>
      options(
        engines.map(({ engine }) => engine),
        wanted,
      ),
    );
    const found = store.engineOf(chosen());
    redrawHelp(found, () => {
      posture.offer(found);
      const missing = { code: "engine_missing", message: `${engine.value} is not installed.` };
      return [
        found?.installed === false && engineHelp(chosen(), missing),
        found?.postures.length === 0 && "This server allows the engine no posture.",
      ];
    });
    basics.hidden = !found;
    create.disabled = !found?.installed || found.postures.length === 0;
  }

  /** Words that were typed meanwhile would be lost. */
  function submitLocked() {
    text.readOnly = true;
    return submit().finally(() => (text.readOnly = false));
  }

  async function submit() {
    if (hasPrompt && !text.value.trim()) return text.focus();
    const go = ifStillHere();
    const spec = {
      ...place.read(),
      ...chosen(),
      posture: posture.read(),
      model: model.read(),
      worktree: worktree.checked ? {} : null,
    };
    const [prompt, settings] = [text.value, JSON.stringify([spec, text.value])];
    const isRetry = tried.settings === settings;
    if (!isRetry) tried = { settings, id: `s_${freshKey()}` };
    const { id } = tried;
    await post("sessions", { id, ...spec }).catch((error) => {
      if (!(isRetry && error instanceof Refusal && error.code === "conflict" && error.message.includes(id)))
        throw error;
    });
    if (hasPrompt) await post(`sessions/${id}/prompts`, { text: prompt, key: "first" });
    if (hasPrompt) sessionStorage.removeItem("first message");
    place.remember();
    if (!go(links.session(id))) toast(h("a", { href: links.session(id) }, "Your new session is ready."));
  }

  engine.addEventListener("change", () => {
    model.input.value = "";
    update();
  });
  store.watch(update, signal);
  if (!hasPrompt) return h("div", {}, basics, posture.meaning, help, place.node, ...rest, actions(create));

  text.value = sessionStorage.getItem("first message") ?? "";
  text.addEventListener("input", () => sessionStorage.setItem("first message", text.value));
  sendsOnEnter(text, () => create.click());
  const more = h("details", {}, h("summary", {}, "More"), ...rest);
  return h(
    "div",
    { class: "starter" },
    text,
    h("div", { class: "row" }, place.node, basics, create),
    posture.meaning,
    help,
    more,
  );
}
