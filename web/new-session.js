// The dialog that makes a session.

import { freshKey, get, post } from "./api.js";
import { attempt, choice, dialog, field, fill, h } from "./dom.js";
import { engineHelp } from "./engines.js";
import { hosts, placeFields } from "./hosts.js";

/** @type {Record<string, [string, string]>} */
const POSTURES = {
  converse: ["Converse", "It only talks."],
  "read-local": ["Read", "It reads files, and changes nothing."],
  "workspace-write": ["Write", "It edits and runs inside the folder, with no network."],
  ask: ["Ask", "It works inside the folder, and asks you before anything more."],
  unrestricted: ["Unrestricted", "It does anything that you can, unasked."],
};

export function newSession() {
  // Drawing again as the folder loses the focus would swallow the click that took it.
  const place = placeFields(({ target }) => target instanceof HTMLSelectElement && showEngines());
  const [engine, help, postures, models] = [h("select"), h("div"), h("div"), h("datalist", { id: "models" })];
  const model = h("input", { type: "text", list: "models", placeholder: "The engine's default", spellcheck: "false" });
  const worktree = h("input", { type: "checkbox" });
  const create = h("button", { class: "primary" }, "Create");
  const form = h(
    "form",
    {},
    h("div", { class: "row" }, field("Engine", engine), field("Model", model)),
    help,
    place.node,
    h("fieldset", {}, h("legend", {}, "Posture"), postures),
    choice(worktree, "In a worktree of its own", "It works on its own branch, and leaves your checkout alone."),
    models,
    h("div", { class: "actions" }, create),
  );
  const engines = () => hosts.named(place.read().host)?.engines ?? [];
  const chosen = () => engines().find((other) => other.engine === engine.value);
  const posture = () => new FormData(form).get("posture");

  function showEngines() {
    const wanted = engine.value || engines().find(({ installed }) => installed)?.engine;
    fill(
      engine,
      engines().map((other) => h("option", { selected: other.engine === wanted }, other.engine)),
    );
    showEngine();
  }

  function showEngine() {
    const offered = chosen()?.postures ?? [];
    const wanted = [posture(), "read-local", offered[0]?.posture].find((name) =>
      offered.some((other) => other.posture === name),
    );
    const choices = offered.map(({ posture, note }) => {
      const [label, meaning] = POSTURES[posture] ?? [posture, ""];
      return choice(
        h("input", { type: "radio", name: "posture", value: posture, checked: posture === wanted }),
        label,
        note ?? meaning,
      );
    });
    fill(postures, choices.length > 0 ? choices : ["This server allows the engine no posture."]);
    const recheck = () => hosts.refresh().then(showEngines);
    fill(help, [
      chosen()?.installed === false &&
        engineHelp(
          place.read().host,
          engine.value,
          { code: "engine_missing", message: `${engine.value} is not installed.` },
          recheck,
        ),
    ]);
    create.disabled = !chosen()?.installed || offered.length === 0;
    models.replaceChildren();
  }

  engine.addEventListener("change", showEngine);
  model.addEventListener("focus", async () => {
    if (models.hasChildNodes() || !chosen()?.abilities.includes("models")) return;
    // These are only suggestions.
    /** @type {{models: {id: string, description: string}[]}} */
    const catalogue = await get(`engines/${engine.value}/models`, { host: place.read().host }).catch(() => ({
      models: [],
    }));
    fill(
      models,
      catalogue.models.map(({ id, description }) => h("option", { value: id }, description)),
    );
  });
  // With an id of our own, a second press makes no second session.
  const id = `s_${freshKey()}`;
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    attempt(async () => {
      await post("sessions", {
        id,
        ...place.read(),
        engine: engine.value,
        posture: posture(),
        model: model.value.trim() || null,
        worktree: worktree.checked ? {} : null,
      }).catch((error) => {
        if (error.code !== "conflict") throw error;
      });
      place.remember();
      node.close();
      location.hash = id;
    });
  });
  showEngines();
  const node = dialog("New session", form);
  engine.focus();
}
