// The command palette.

import { pause } from "./api.js";
import { dialog } from "./dialogs.js";
import { attempt, choice, field, fill, h, options } from "./dom.js";

const MODES = ["fuzzy", "substring", "regex"];
const SHOWN = 50;
const TYPING_MS = 200;

/**
 * Rates a name: lower is better, and `null` is no match. It throws for a bad regular expression.
 * @param {string} query
 * @param {string} mode
 * @param {boolean} mindsCase
 * @returns {(name: string) => number | null}
 */
function rater(query, mode, mindsCase) {
  const fold = (/** @type {string} */ text) => (mindsCase ? text : text.toLowerCase());
  if (mode === "regex") {
    const pattern = new RegExp(query, mindsCase ? "" : "i");
    return (name) => pattern.exec(name)?.index ?? null;
  }
  const wanted = fold(query.trim());
  return (name) => {
    const text = fold(name);
    if (text.includes(wanted)) return text.indexOf(wanted);
    if (mode === "substring") return null;
    let at = 0;
    for (const letter of wanted.replaceAll(" ", "")) {
      at = text.indexOf(letter, at) + 1;
      if (at === 0) return null;
    }
    return 1000 + at;
  };
}

/**
 * @param {Command[]} commands
 * @param {(words: string) => Promise<Command[]>} findMore Those that only the server knows.
 */
export function palette(commands, findMore) {
  const saved = JSON.parse(localStorage.getItem("palette") ?? "{}");
  const query = h("input", {
    type: "text",
    role: "combobox",
    "aria-label": "Command",
    "aria-controls": "commands",
    "aria-expanded": "true",
    autocomplete: "off",
    spellcheck: "false",
    placeholder: "Type a command or a session",
  });
  const mode = h("select", {}, ...options(MODES, saved.mode));
  const mindsCase = h("input", { type: "checkbox", checked: saved.mindsCase === true });
  const list = h("ul", { id: "commands", role: "listbox", "aria-label": "Commands" });
  const remark = h("p", { class: "note", role: "status" });
  const node = dialog(
    "Commands",
    query,
    list,
    remark,
    h("div", { class: "row" }, field("Match", mode), choice(mindsCase, "Match case")),
  );
  /** @type {Command[]} */
  let found = [];
  let active = 0;
  /** @type {Command[]} */
  let more = [];

  function search() {
    localStorage.setItem("palette", JSON.stringify({ mode: mode.value, mindsCase: mindsCase.checked }));
    try {
      const rate = rater(query.value, mode.value, mindsCase.checked);
      const rated = commands.map((command) => ({ command, rating: rate(command.name) ?? Infinity }));
      found = rated
        .filter(({ rating }) => rating < Infinity)
        .sort((a, b) => a.rating - b.rating)
        .slice(0, SHOWN)
        .map(({ command }) => command)
        .concat(more);
      remark.textContent = found.length > 0 ? "" : "Nothing matches.";
    } catch {
      [found, remark.textContent] = [[], "This is not a regular expression yet."];
    }
    fill(
      list,
      found.map((command, at) => {
        const option = h(
          "li",
          { id: `command-${at}`, role: "option" },
          h("span", {}, command.name),
          command.hint && h("small", {}, command.hint),
        );
        option.addEventListener("click", () => run(command));
        return option;
      }),
    );
    activate(0);
  }

  /** @param {number} at */
  function activate(at) {
    active = at;
    [...list.children].forEach((option, other) => (option.ariaSelected = String(other === at)));
    query.setAttribute("aria-activedescendant", list.children[at]?.id ?? "");
    list.children[at]?.scrollIntoView({ block: "nearest" });
  }

  /** @param {Command} command */
  function run(command) {
    node.close();
    attempt(command.run);
  }

  node.classList.add("palette");
  node.addEventListener("input", async () => {
    const words = query.value;
    more = [];
    search();
    await pause(TYPING_MS);
    if (words !== query.value || !words.trim() || mode.value === "regex") return;
    const later = await findMore(words).catch(() => []);
    if (words !== query.value || later.length === 0) return;
    const chosen = active;
    more = later;
    search();
    activate(chosen);
  });
  query.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (found.length === 0 || event.isComposing || !(step || event.key === "Enter")) return;
    event.preventDefault();
    if (step) activate((active + step + found.length) % found.length);
    else run(found[active]);
  });
  search();
  query.focus();
}
