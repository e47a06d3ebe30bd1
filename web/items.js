// What each event of a transcript looks like, and which events belong together.

import { post } from "./api.js";
import { askCard } from "./asks.js";
import { deltas } from "./deltas.js";
import { button, fill, h, note } from "./dom.js";
import { showMarkdown } from "./markdown.js";
import { links } from "./router.js";
import { settling, unsettle } from "./settling.js";
import { toolCard, toolKey } from "./tool-card.js";
import { verdictCard } from "./verdict.js";
import { changeCount, dotted, localTime, visible, worded } from "./wording.js";
import { fileList, goBack, rewoundView } from "./work.js";

/** A longer prompt may get a scroll bar, which the keyboard must reach. */
const MAY_SCROLL_CHARS = 100;
/** @type {Record<string, string>} */
export const STAGES = {
  reproduce: "Running the build",
  agent: "The agent is at work",
  verify: "Running the build again",
};
/** @type {Record<string, string>} */
const ENDINGS = {
  failed: "The turn failed",
  interrupted: "Interrupted",
  cancelled: "Cancelled before it was sent",
  merged: "Steered into the running turn",
  lost: "A crash hid how this turn ended",
};

/** @param {Payloads["repair_stage"]} stage */
export const stageName = ({ stage, attempt }) =>
  `${STAGES[stage] ?? stage}${attempt > 1 ? `, attempt ${attempt}` : ""}`;

/**
 * The key of the item that an event is part of, and how to make that item.
 * @param {Row} event
 * @returns {[string, () => Item]}
 */
export function itemOf(event) {
  const scope = `${event.turn} ${event.agent}`;
  switch (event.kind) {
    case "input":
    case "turn_start":
      return [promptKey(event), prompt];
    case "text_delta":
    case "text":
      return [speechKey(event, event.payload.id), speech];
    case "tool_call":
    case "tool_delta":
    case "tool_result":
      return [toolKey(event, event.payload.id), toolCard];
    case "approval_request":
    case "approval_resolved":
      return [`ask ${event.payload.id}`, () => askCard(event.session)];
    case "plan":
    case "diff":
      return [`${event.kind} ${scope}`, newest];
    case "usage":
    case "usage_update":
      return [`usage ${scope}`, newest];
    case "notice":
      return event.payload.code === "attachment_dropped" && event.turn
        ? [promptKey(event), prompt]
        : [`event ${event.seq}`, newest];
    // A result repeats the error that ended its turn.
    case "error":
      return [`failure ${scope} ${event.turn ? event.payload.message : event.seq}`, newest];
    case "turn_result":
      return [`failure ${scope} ${event.payload.error}`, newest];
    default:
      return [`event ${event.seq}`, newest];
  }
}

/** @param {{turn?: string}} event */
export const promptKey = (event) => `prompt ${event.turn}`;

/**
 * @param {Row} event
 * @param {string} id
 */
export const speechKey = (event, id) => `speech ${event.turn} ${event.agent} ${id}`;

/** @returns {Item} */
export function prompt() {
  const node = h("div", { class: "prompt", hidden: true });
  const warnings = h("div");
  return {
    node,
    take(event) {
      if (event.kind === "notice") warnings.append(note(worded(event.payload.message), "warn"));
      if (event.kind !== "input") return;
      const { text, attachments, skills = [], review } = event.payload;
      const cancel = () => {
        unsettle(document);
        return post(`sessions/${event.session}/turns/${event.turn}/interrupt`);
      };
      const withdraw = settling(button("Withdraw", cancel, "quiet needs-host"));
      node.hidden = false;
      fill(node, [
        h("span", { class: "unseen" }, "You: "),
        text && h("p", { class: "plain", tabindex: text.length > MAY_SCROLL_CHARS && 0 }, text),
        ...attachments.map(({ name }) => h("span", { class: "chip" }, name)),
        ...skills.map((name) => h("span", { class: "chip" }, `Skill: ${name}`)),
        review && h("span", { class: "chip" }, "Review"),
        warnings,
        h("div", { class: "queued" }, "Queued", withdraw),
        button("Go back…", () => goBack(event.session, event.turn ?? ""), "quiet back needs-host"),
      ]);
    },
  };
}

/** @returns {Item} */
function speech() {
  const [node, heard] = [h("div", { class: "speech" }), deltas()];
  /** @type {Speech | undefined} */
  let whole;
  return {
    node,
    take(event) {
      if (event.kind === "text") whole = event.payload;
      else if (event.kind === "text_delta" && !whole) heard.add(event.seq, event.payload.text);
    },
    draw() {
      node.classList.toggle("live", !whole);
      node.classList.toggle("commentary", whole?.phase === "commentary");
      node.classList.toggle("partial", whole?.partial === true);
      showMarkdown(node, whole?.text ?? heard.text());
    },
  };
}

/** An item that shows only the newest of its events. @returns {Item} */
function newest() {
  const node = h("div");
  let seq = 0;
  return {
    node,
    take(event) {
      if (event.seq < seq) return;
      seq = event.seq;
      const wasOpen = node.querySelector("details")?.open;
      fill(node, [single(event)]);
      if (wasOpen) node.querySelector("details")?.setAttribute("open", "");
    },
  };
}

/** @param {string} text */
const prose = (text) => showMarkdown(h("div", { class: "speech" }), text);

/** @param {Payloads["review"]} review */
function reviewCard({ findings }) {
  const finding = (/** @type {Schemas["ReviewFinding"]} */ { priority, title, file, start_line, end_line }) =>
    h(
      "li",
      {},
      h("span", { class: `chip ${priority < 2 ? "bad" : ""}` }, `P${priority}`),
      visible(title),
      h("small", {}, `${visible(file)}:${start_line}${end_line > start_line ? `-${end_line}` : ""}`),
    );
  return h(
    "section",
    { class: "card findings" },
    h("h3", {}, findings.length > 0 ? "Findings" : "No findings"),
    fill(h("ul"), findings.map(finding)),
  );
}

/**
 * @param {Payloads["diff"]} changes
 * @param {string} link
 */
function changesCard({ files = [] }, link) {
  const lines = files.map(({ status, path, note }) => `${status} ${path}${note ? ` (${note})` : ""}`);
  const heading = h(
    "div",
    { class: "heading" },
    h("h3", {}, changeCount(files)),
    h("a", { href: link, class: "needs-host" }, "Review this turn"),
  );
  return files.length > 0 && h("section", { class: "card" }, heading, fileList(lines, 8));
}

/**
 * @param {Row} event
 * @returns {Child}
 */
function single({ kind, payload, session, turn }) {
  switch (kind) {
    case "thought":
      return h("details", { class: "thought" }, h("summary", {}, "Thought"), prose(payload.text));
    case "plan": {
      const steps = payload.steps.map(({ step, status }) =>
        h("li", { class: status }, step, h("span", { class: "unseen" }, `, ${status.replace("_", " ")}`)),
      );
      return h("section", { class: "card plan" }, h("h3", {}, "Plan"), fill(h("ol"), steps));
    }
    case "diff":
      return changesCard(payload, links.review(session, turn));
    case "review":
      return reviewCard(payload);
    case "proposed_plan":
      return note("That is a plan, and nothing was edited. Your next message can have it carried out.");
    case "rewound":
      return rewoundView(session, payload);
    case "usage":
    case "usage_update": {
      const { input_tokens, output_tokens, total_tokens, cost_usd, partial } = payload;
      const parts = [
        input_tokens + output_tokens > 0
          ? `${input_tokens.toLocaleString()} tokens in · ${output_tokens.toLocaleString()} out`
          : `${total_tokens.toLocaleString()} tokens`,
        cost_usd !== undefined && `$${cost_usd.toFixed(4)}`,
        partial && "partial",
      ];
      return note(dotted(...parts), "usage");
    }
    case "lifecycle":
      if (payload.phase === "stopped")
        return !payload.expected && note(`The engine stopped: ${payload.reason?.replace("_", " ")}`, "warn");
      return note(
        `${payload.engine} ${payload.version} ${payload.resumed ? "resumed" : "started"}. ${payload.posture_note ?? ""}`,
      );
    case "notice":
      return note(worded(payload.message));
    case "error":
      return note(worded(payload.message), "bad");
    case "request_refused":
      return note(`A request was refused: ${payload.reason}`, "warn");
    case "turn_result":
      return (
        payload.status !== "completed" &&
        note(
          [ENDINGS[payload.status] ?? payload.status, worded(payload.error ?? "")].filter(Boolean).join(": ") +
            (payload.resets_at && !payload.error?.includes(payload.resets_at)
              ? ` It resets at ${localTime(payload.resets_at)}.`
              : ""),
          payload.error && "bad",
        )
      );
    case "repair_stage":
      return h("h3", { class: "stage" }, stageName(payload));
    case "repair_result":
      return verdictCard(payload);
    default:
      return null;
  }
}
