// The card of an approval or a question, and how it was settled.

import { Refusal, post } from "./api.js";
import { actions, attempt, button, choice, facts, field, fill, h } from "./dom.js";
import { link } from "./markdown.js";
import { diffView } from "./output.js";
import { settling, unsettle } from "./settling.js";
import { visible } from "./wording.js";

/** @type {Record<string, string>} */
const DECISIONS = {
  accept: "Accepted",
  accept_for_session: "Accepted for this session",
  decline: "Declined",
  cancel: "Cancelled",
};
/** @type {Record<string, string>} */
const DECIDERS = { policy: " by policy", engine: " by the engine", turn_end: ": the turn ended", crash: " by a crash" };

/**
 * @param {string} session
 * @returns {Item}
 */
export function askCard(session) {
  const [about, controls] = [h("div"), h("div")];
  const node = h("section", { class: "card ask", tabindex: -1, hidden: true }, about, controls);
  /** @type {Resolution | undefined} */
  let settled;
  /** @type {Question[]} */
  let questions = [];

  /** @param {Ask} ask */
  function show(ask) {
    /** @param {object} answer */
    const send = (answer) => {
      unsettle(document);
      return post(`sessions/${session}/approvals/${ask.id}`, answer).catch((error) => {
        // Another tab was first, and its answer is on the way here.
        if (!(error instanceof Refusal && error.code === "ask_closed")) throw error;
      });
    };
    const command = ask.script ?? ask.command;
    [node.hidden, questions] = [false, ask.questions ?? []];
    node.ariaLabel = ask.title;
    fill(about, [
      h("h3", {}, ask.type === "question" ? "The agent asks" : visible(ask.title)),
      command && h("pre", { tabindex: 0 }, visible(command)),
      ask.diff && diffView(ask.diff),
      ask.input !== undefined && h("pre", { tabindex: 0 }, visible(JSON.stringify(ask.input, null, 2))),
      ask.url && h("p", {}, link(ask.url, [visible(ask.url)])),
      facts([
        ["Files", ask.paths?.join("\n")],
        ["In", ask.cwd],
        ["Because", ask.reason],
      ]),
    ]);
    if (settled) settle(settled);
    else controls.replaceChildren(form(ask, send));
  }

  /** @param {Resolution} resolution */
  function settle(resolution) {
    const { decision, by, answers, rule, message, timed_out } = (settled = resolution);
    if (controls.contains(document.activeElement)) node.focus({ preventScroll: true });
    node.classList.add("settled");
    const matched = rule && (rule.command?.join(" ") ?? rule.path ?? rule.tool ?? rule.script ?? "");
    const decider = timed_out
      ? ": nobody answered in time"
      : matched
        ? ` by the rule for ${visible(matched)}`
        : DECIDERS[by];
    const outcome = answers
      ? "Answered"
      : (DECISIONS[decision] ?? decision) + (decider ?? "") + (message ? `: ${visible(message)}` : "");
    const asked = (/** @type {string} */ id) => questions.find((other) => other.id === id)?.question ?? id;
    const order = (/** @type {string} */ id) => questions.findIndex((other) => other.id === id);
    const given = Object.entries(answers ?? {}).sort(([a], [b]) => order(a) - order(b));
    fill(controls, [
      facts(given.map(([id, answer]) => [asked(id), [answer].flat().join(", ")])),
      h("p", { class: `outcome ${decision.startsWith("accept") ? "good" : ""}` }, outcome),
    ]);
  }

  return {
    node,
    take(event) {
      if (event.kind === "approval_request" && node.hidden) show(event.payload);
      else if (event.kind === "approval_resolved") settle(event.payload);
    },
  };
}

/**
 * @param {Ask} ask
 * @param {(answer: object) => Promise<unknown>} send
 */
function form(ask, send) {
  const questions = (ask.questions ?? []).map(question);
  const content = ["form", "host_tool"].includes(ask.type) ? h("textarea", { rows: 3, required: true }) : null;
  const isFilledIn = questions.length > 0 || content !== null;
  const options = ask.options.filter(({ id }) => !(isFilledIn && id === "accept"));
  const buttons = options.map(({ id, label }) =>
    settling(button(label, () => send({ decision: id }), id === "accept" ? "primary" : "")),
  );
  const node = h(
    "form",
    { class: "needs-host" },
    ...questions.map(({ node }) => node),
    content && field(ask.type === "form" ? "The form's values, as JSON" : "The tool's output", content),
    actions(isFilledIn && h("button", { class: "primary" }, "Answer"), ...buttons),
  );
  node.addEventListener("submit", (event) => {
    event.preventDefault();
    attempt(() => {
      if (content) return send({ content: ask.type === "form" ? formValues(content.value) : content.value });
      return send({ answers: Object.fromEntries(questions.map(({ read }) => read())) });
    });
  });
  return node;
}

/** @param {string} text */
function formValues(text) {
  try {
    return JSON.parse(text);
  } catch {
    throw new Error('Give the values as one JSON object, such as {"name": "Ada"}.');
  }
}

/** @param {Question} asked */
function question({ id, question, options, free_text, multiple }) {
  const type = multiple ? "checkbox" : "radio";
  const boxes = options.map(({ label }) => h("input", { type, name: `question ${id}`, value: label }));
  const own = h("input", { type: "text", autocomplete: "off" });
  if (!multiple) own.addEventListener("input", () => boxes.forEach((box) => (box.checked = false)));
  const node = h(
    "fieldset",
    {},
    h("legend", {}, question),
    ...options.map(({ label, description }, at) => choice(boxes[at], label, description)),
    free_text && field(options.length > 0 ? "Something else" : "Your answer", own),
  );
  const read = () => {
    const given = [...boxes.filter((box) => box.checked), own].map(({ value }) => value.trim()).filter(Boolean);
    if (given.length === 0) throw new Error(`This needs an answer: ${question}`);
    return [id, multiple ? given : given[0]];
  };
  return { node, read };
}
