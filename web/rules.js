// Edits the rules that answer a session's asks.

import { button, exactInput, field, h, options } from "./dom.js";

/** @type {[string, string][]} */
const KINDS = [
  ["command", "Commands that begin with"],
  ["script", "Exactly this script"],
  ["path", "Edits of paths like"],
  ["tool", "The tool"],
];

/** @param {Schemas["Rule"][]} rules */
export function rulesEditor(rules) {
  const list = h("div");
  /** @type {Set<() => object[]>} */
  const readers = new Set();

  /** @param {Schemas["Rule"]} rule */
  function add(rule) {
    const decision = h(
      "select",
      {},
      ...options(
        [
          ["accept", "Accept"],
          ["decline", "Decline"],
        ],
        rule.decision,
      ),
    );
    const kind = h("select", {}, ...options(KINDS, KINDS.find(([key]) => key in rule)?.[0]));
    const value = rule.command?.join(" ") ?? rule.script ?? rule.path ?? rule.tool;
    const text = exactInput({ value });
    const [firstKind, firstText] = [kind.value, text.value];
    const read = () => {
      const answer = { decision: decision.value, message: decision.value === "decline" ? rule.message : undefined };
      // A word with a space in it, or a script of several lines, would not come back from the box as it was.
      if (value && kind.value === firstKind && text.value === firstText) return [{ ...rule, ...answer }];
      const given = text.value.trim();
      return given ? [{ ...answer, [kind.value]: kind.value === "command" ? given.split(/\s+/) : given }] : [];
    };
    const drop = () => {
      readers.delete(read);
      row.remove();
      more.focus();
    };
    const row = h(
      "div",
      { class: "row rule" },
      field("Decision", decision),
      field("For", kind),
      field("Pattern", text),
      button("Remove", drop, "quiet"),
    );
    readers.add(read);
    list.append(row);
    return text;
  }

  const more = button("Add a rule", () => add({ decision: "accept" }).focus());
  rules.forEach(add);
  return {
    node: h("fieldset", {}, h("legend", {}, "Rules, which answer asks for you"), list, more),
    read: () => [...readers].flatMap((read) => read()),
  };
}
