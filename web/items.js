// What each event of a transcript looks like, and which events belong together.

import { post } from "./api.js";
import { askCard } from "./asks.js";
import { button, fill, h, isAtEnd, visible } from "./dom.js";
import { markdown } from "./markdown.js";
import { deltaText, diffView, plain } from "./output.js";
import { verdictCard } from "./verdict.js";
import { changesView, goBack, rewoundView } from "./work.js";

/** The most characters that are kept of a command that is still running. */
const LIVE_OUTPUT = 200_000;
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
      return [`tool ${scope} ${event.payload.id}`, tool];
    case "approval_request":
    case "approval_resolved":
      return [`ask ${event.payload.id}`, () => askCard(event.session)];
    case "plan":
    case "diff":
      return [`${event.kind} ${scope}`, newest];
    case "usage":
    case "usage_update":
      return [`usage ${scope}`, newest];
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
  return {
    node,
    take(event) {
      if (event.kind !== "input") return;
      const { text, attachments } = event.payload;
      const withdraw = button(
        "Withdraw",
        () => post(`sessions/${event.session}/turns/${event.turn}/interrupt`),
        "quiet",
      );
      node.hidden = false;
      fill(node, [
        h("span", { class: "unseen" }, "You: "),
        text && h("p", { class: "plain" }, text),
        ...attachments.map(({ name }) => h("span", { class: "chip" }, name)),
        h("footer", {}, "Queued", withdraw),
        button("Go back…", () => goBack(event.session, event.turn ?? ""), "quiet back"),
      ]);
    },
  };
}

/** Joins deltas that come after those so far, or before them. */
function deltas() {
  let [text, first] = ["", Infinity];
  return {
    /**
     * @param {number} seq
     * @param {string} more
     */
    add(seq, more, limit = Infinity) {
      text = (seq < first ? more + text : text + more).slice(-limit);
      first = Math.min(first, seq);
    },
    text: () => text,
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
      fill(node, [...markdown(whole?.text ?? heard.text()), whole?.partial && h("p", { class: "note" }, "Cut short")]);
    },
  };
}

/** @returns {Item} */
function tool() {
  const [title, state, given, output] = [h("code"), h("span"), h("div"), h("pre", { tabindex: 0 })];
  const node = h("details", { class: "tool" }, h("summary", {}, title, state), given, output);
  const heard = deltas();
  /** @type {Payloads["tool_result"] | undefined} */
  let result;
  return {
    node,
    take(event) {
      if (event.kind === "tool_result") result = event.payload;
      else if (event.kind === "tool_delta" && !result) heard.add(event.seq, deltaText(event.payload), LIVE_OUTPUT);
      else if (event.kind === "tool_call") {
        const { tool } = event.payload;
        const input = /** @type {ToolInput} */ (event.payload.input);
        title.textContent = title.title = visible(
          tool === "command" ? `$ ${input?.command ?? event.payload.title}` : event.payload.title,
        );
        node.open = ["command", "file_change"].includes(tool);
        if (typeof input?.diff === "string") given.append(diffView(input.diff));
        else if (!node.open && Object.keys(input ?? {}).length > 0)
          given.append(h("pre", { tabindex: 0 }, JSON.stringify(input, null, 2)));
      }
    },
    draw() {
      const follows = !result && isAtEnd(output);
      title.textContent ||= "An earlier call";
      state.textContent = !result ? "running" : result.exit_code ? `exit code ${result.exit_code}` : result.status;
      state.className = `state ${!result ? "busy" : result.status === "failed" ? "bad" : ""}`;
      output.textContent = plain(result?.output ?? heard.text()).trimEnd();
      if (follows) output.scrollTop = output.scrollHeight;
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

/**
 * @param {string} text
 * @param {string} [tone]
 */
const note = (text, tone = "") => h("p", { class: `note ${tone}` }, text);

/**
 * @param {Row} event
 * @returns {Child}
 */
function single({ kind, payload }) {
  switch (kind) {
    case "thought":
      return h(
        "details",
        { class: "thought" },
        h("summary", {}, "Thought"),
        fill(h("div", { class: "speech" }), markdown(payload.text)),
      );
    case "plan": {
      const steps = payload.steps.map(({ step, status }) =>
        h("li", { class: status }, step, h("span", { class: "unseen" }, `, ${status.replace("_", " ")}`)),
      );
      return h("section", { class: "card plan" }, h("h3", {}, "Plan"), fill(h("ol"), steps));
    }
    case "diff":
      return (
        payload.diff &&
        h("details", { class: "tool" }, h("summary", {}, "All changes of this turn"), changesView(payload))
      );
    case "rewound":
      return rewoundView(payload);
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
      return note(parts.filter(Boolean).join(" · "), "usage");
    }
    case "lifecycle":
      if (payload.phase === "stopped")
        return !payload.expected && note(`The engine stopped: ${payload.reason?.replace("_", " ")}`, "warn");
      return note(
        `${payload.engine} ${payload.version} ${payload.resumed ? "resumed" : "started"}. ${payload.posture_note ?? ""}`,
      );
    case "notice":
      return note(payload.message);
    case "error":
      return note(payload.message, "bad");
    case "request_refused":
      return note(`A request was refused: ${payload.reason}`, "warn");
    case "turn_result":
      return (
        payload.status !== "completed" &&
        note(
          [ENDINGS[payload.status] ?? payload.status, payload.error].filter(Boolean).join(": ") +
            (payload.resets_at ? ` It resets at ${new Date(payload.resets_at).toLocaleString()}.` : ""),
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
