// The fields for a posture and a model, which a new session and the settings of one share.

import { get } from "./api.js";
import { exactInput, field, fill, h, options } from "./dom.js";
import { store } from "./store.js";

/** @type {Record<string, [string, string]>} */
const POSTURES = {
  converse: ["Converse", "It only talks."],
  "read-local": ["Read", "It reads files, and changes nothing."],
  "workspace-write": ["Write", "It edits and runs inside the folder, with no network."],
  ask: ["Ask", "It works inside the folder, and asks you before anything more."],
  unrestricted: ["Unrestricted", "It does anything that you can, unasked."],
};

let lists = 0;

/** @param {string} first The posture that it begins with, if that is offered. */
export function postureField(first) {
  const [select, meaning] = [h("select"), h("small")];
  /** @type {Schemas["PostureInfo"][]} */
  let offered = [];
  const explain = () => {
    const chosen = offered.find(({ posture }) => posture === select.value);
    meaning.textContent = chosen?.note ?? POSTURES[select.value]?.[1] ?? "";
  };
  select.addEventListener("change", explain);
  return {
    node: field("Posture", select),
    meaning,
    read: () => select.value,
    /** @param {Engine | undefined} engine */
    offer(engine) {
      offered = engine?.postures ?? [];
      fill(
        select,
        options(
          offered.map(({ posture }) => [posture, POSTURES[posture]?.[0] ?? posture]),
          select.value || first,
        ),
      );
      explain();
    },
  };
}

/**
 * The engine's catalogue, or nothing if it has none. It is only for suggestions.
 * @param {{host: string, engine: string}} place
 * @returns {Promise<Schemas["Model"][]>}
 */
export async function modelsOf(place) {
  if (!store.engineOf(place)?.abilities.includes("models")) return [];
  const path = `engines/${encodeURIComponent(place.engine)}/models`;
  return (await get(path, { host: place.host }).catch(() => ({ models: [] }))).models;
}

/**
 * A text box whose suggestions are fetched when it gets the focus.
 * @param {string} label
 * @param {string} placeholder
 * @param {() => Promise<string[]>} suggest
 */
export function suggestingField(label, placeholder, suggest) {
  const list = h("datalist", { id: `suggestions-${++lists}` });
  const input = exactInput({ list: list.id, placeholder });
  input.addEventListener("focus", async () =>
    fill(
      list,
      (await suggest()).map((value) => h("option", { value })),
    ),
  );
  const node = field(label, input);
  node.append(list);
  return { node, input, read: () => input.value.trim() || null };
}

/** @type {(placeholder: string, place: () => {host: string, engine: string}) => ReturnType<typeof suggestingField>} */
export const modelField = (placeholder, place) =>
  suggestingField("Model", placeholder, async () => (await modelsOf(place())).map(({ id }) => id));
