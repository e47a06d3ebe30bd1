// Completes `@files` and `$skills` in the composer.

import { get } from "./api.js";
import { fill, h } from "./dom.js";
import { visible } from "./wording.js";
import { abilitiesOf } from "./work.js";

const SHOWN = 8;
const LAST_WORD = /(?<=^|\s)([@$])(\S*)$/;

/**
 * @param {Summary} session
 * @param {HTMLTextAreaElement} box
 */
export function completion(session, box) {
  const path = `sessions/${session.id}`;
  const node = h("ul", {
    id: "completions",
    class: "completions",
    role: "listbox",
    "aria-label": "Completions",
    hidden: true,
  });
  /** @type {Schemas["Skill"][] | undefined} */
  let knownSkills;
  /** @type {{word: string, hint?: string}[]} */
  let offers = [];
  let active = 0;
  /** What had been typed when the offers were found. */
  let offeredFor = "";
  const typed = () => LAST_WORD.exec(box.value.slice(Math.max(0, box.selectionStart - 500), box.selectionStart));

  /** @returns {Promise<Schemas["Skill"][]>} */
  async function skills() {
    if (!abilitiesOf(session).includes("skills")) return [];
    return (knownSkills ??= (await get(`${path}/skills`).catch(() => ({}))).skills) ?? [];
  }

  /** @type {(mark: string, part: string) => Promise<typeof offers>} */
  async function find(mark, part) {
    if (mark === "$")
      return (await skills())
        .filter(({ name }) => name.startsWith(part))
        .map(({ name, description }) => ({ word: `$${name}`, hint: description }));
    /** @type {Schemas["Files"]} */
    const { files } = await get(`${path}/files`, { q: part, limit: SHOWN }).catch(() => ({ files: [] }));
    return files.map((file) => ({ word: /\s/.test(file) ? `@${JSON.stringify(file)}` : `@${file}` }));
  }

  /** @param {typeof offers} found */
  function show(found, at = 0) {
    [offers, active] = [found.slice(0, SHOWN), at];
    const rows = offers.map(({ word, hint }, at) => {
      const row = h(
        "li",
        { id: `completion-${at}`, role: "option", "aria-selected": String(at === active) },
        visible(word),
        hint && h("small", {}, hint),
      );
      // The box keeps the focus.
      row.addEventListener("pointerdown", (event) => event.preventDefault());
      row.addEventListener("click", () => take(word));
      return row;
    });
    fill(node, rows).hidden = rows.length === 0;
    box.setAttribute("aria-activedescendant", rows[active]?.id ?? "");
  }

  /** @param {string} word */
  function take(word) {
    if (offeredFor !== typed()?.[0]) return;
    box.setRangeText(`${word} `, box.selectionStart - (typed()?.[0].length ?? 0), box.selectionStart, "end");
    box.dispatchEvent(new Event("input"));
  }

  box.setAttribute("aria-controls", node.id);
  box.addEventListener("blur", () => show([]));
  box.addEventListener("input", async () => {
    const [word, mark, part] = typed() ?? [];
    const found = mark && part !== undefined ? await find(mark, part) : [];
    if (word !== typed()?.[0]) return;
    offeredFor = word ?? "";
    show(found.filter((offer) => offer.word !== word));
  });
  box.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (offers.length === 0 || event.isComposing || event.shiftKey || !typed()) return;
    if (step) show(offers, (active + step + offers.length) % offers.length);
    else if (["Tab", "Enter"].includes(event.key)) take(offers[active].word);
    else if (event.key === "Escape") show([]);
    else return;
    event.preventDefault();
  });

  return {
    node,
    /** Those that a text names. Any other `$word` is only text. @param {string} text */
    async skillsIn(text) {
      const named = [...text.matchAll(/(?<=^|\s)\$(\S*[\p{L}\p{N}])/gu)].map(([, name]) => name);
      show([]);
      return named.length > 0 ? (await skills()).map(({ name }) => name).filter((name) => named.includes(name)) : [];
    },
  };
}
