// Follows a repair that this tab owns: its stage, its clock, its newest lines and its outcome.

import { post } from "./api.js";
import { askCard } from "./asks.js";
import { actions, announce, button, eachFrame, h, morph, note } from "./dom.js";
import { STAGES, stageName } from "./items.js";
import { deltaText, diffView, plain } from "./output.js";
import { pin } from "./scrolling.js";
import { follow } from "./streams.js";
import { verdictCard } from "./verdict.js";
import { messageOf, worded } from "./wording.js";

const LONGEST_LINE = 16_000;

/** @param {number} milliseconds */
function clock(milliseconds) {
  const seconds = Math.max(0, Math.round(milliseconds / 1000));
  return `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`;
}

export class Progress {
  isOver = false;
  /** @type {RepairResult | undefined} */
  result;
  /** The stage and command that failed last. */
  failure = "";
  stage = "Starting";
  #times = { began: Date.now(), due: 0, ended: 0 };
  /** The last one is the line that is still being written. */
  #lines = [""];
  /** The calls that are running, and whether their output has been shown. @type {Map<string, {name: string, isStreamed: boolean}>} */
  #calls = new Map();
  /** @type {Map<string, Item>} */
  #asks = new Map();
  #diff = "";
  #linesLeftOut = 0;
  #cut = note("");
  #following = new AbortController();
  #timer = setInterval(() => this.#drawStatus(), 1000);
  #drawSoon = eachFrame(() => this.#drawLog());
  #status = h("p", { class: "status" });
  #log = h("pre", { class: "log", tabindex: 0, role: "region", "aria-label": "Output" });
  #pin = pin(this.#log);
  #outcome = h("div", { class: "outcome-area" });
  #cancel = button("Cancel", () => this.cancel(), "danger");
  /** @type {string} */
  #repair;
  /** @type {number} */
  #capacity;
  /** @type {() => void} */
  #onChange;
  node = h(
    "div",
    { class: "progress" },
    actions(this.#status, this.#cancel),
    this.#cut,
    h("div", { class: "parts" }, this.#log, this.#outcome),
  );

  /**
   * @param {string} repair
   * @param {number} capacity How many lines to keep.
   * @param {() => void} onChange Told when the stage changes, and at the end.
   */
  constructor(repair, capacity, onChange) {
    [this.#repair, this.#capacity, this.#onChange] = [repair, capacity, onChange];
    const onEvent = (/** @type {Row} */ event) => {
      try {
        this.#take(event);
      } catch {
        this.#say(`[event ${event.seq}, of the kind ${event.kind}, is unreadable here]`);
      }
    };
    const options = { after: 0, signal: this.#following.signal, onEvent };
    follow(repair, options).catch((error) => this.#end(Date.now(), messageOf(error)));
    // A log that was hidden could not be scrolled.
    new ResizeObserver(this.#drawSoon).observe(this.#log);
    this.#drawStatus();
  }

  cancel() {
    return post(`repairs/${this.#repair}/cancel`);
  }

  close() {
    this.#following.abort();
    clearInterval(this.#timer);
  }

  /** @param {Row} event */
  #take(event) {
    const [{ kind, payload }, time] = [event, Date.parse(event.ts)];
    if (kind === "input") {
      this.#times.began = time;
    } else if (kind === "repair_stage") {
      this.#times.due = payload.estimate_ms ? time + payload.estimate_ms : 0;
      this.#setStage(stageName(payload));
    } else if (kind === "tool_call") {
      const stage = /** @type {ToolInput} */ (payload.input)?.stage;
      this.#calls.set(payload.id, {
        name: stage ? `${stage}: ${payload.title}` : "",
        isStreamed: false,
      });
      this.#say(`${payload.tool === "command" ? "$" : "›"} ${payload.title}`);
    } else if (kind === "tool_delta") {
      const call = this.#calls.get(payload.id);
      if (call) call.isStreamed = true;
      this.#write(deltaText(payload));
    } else if (kind === "tool_result") {
      const call = this.#calls.get(payload.id);
      this.#calls.delete(payload.id);
      if (!call?.isStreamed) this.#write(payload.output);
      if (payload.exit_code) this.#say(`[exit code ${payload.exit_code}]`);
      if (call?.name && payload.status === "failed") this.failure = call.name;
    } else if (kind === "text") {
      this.#say(payload.text);
    } else if (kind === "error" || (kind === "notice" && payload.code !== "repair_launch")) {
      this.#say(worded(payload.message));
    } else if (kind === "approval_request") {
      const card = askCard(event.session);
      card.take(event);
      this.#asks.set(payload.id, card);
      this.#outcome.append(card.node);
      this.#setStage("The agent waits for your answer");
    } else if (kind === "approval_resolved") {
      this.#asks.get(payload.id)?.node.remove();
      this.#asks.delete(payload.id);
      if (this.#asks.size === 0) this.#setStage(STAGES.agent);
    } else if (kind === "diff") {
      this.#diff = payload.diff;
    } else if (kind === "repair_result") {
      this.result = payload;
    } else if (kind === "turn_result") {
      this.#end(time, payload.error);
    }
  }

  /**
   * @param {number} time
   * @param {string} [error]
   */
  #end(time, error) {
    this.close();
    [this.isOver, this.#cancel.hidden, this.#times.ended] = [true, true, time];
    const isTold = this.result?.findings.some(({ headline }) => headline);
    if (error && !isTold) this.#outcome.append(note(worded(error), "bad"));
    if (this.result) this.#outcome.append(verdictCard(this.result, (name) => this.#setStage(name)));
    else this.#setStage(error ? "Failed" : "Cancelled");
    if (this.#diff) this.#outcome.append(diffView(this.#diff));
  }

  /** @param {string} stage */
  #setStage(stage) {
    this.stage = stage;
    announce(stage);
    this.#drawStatus();
    this.#onChange();
  }

  /** Writes on a line of its own. @param {string} text */
  #say(text) {
    this.#write(`${this.#lines.at(-1) ? "\n" : ""}${text}\n`);
  }

  /** @param {string} text */
  #write(text) {
    const last = this.#lines.pop();
    const all = this.#lines.concat(`${last}${text}`.split("\n"));
    const shorten = (/** @type {string} */ line) =>
      line.length > LONGEST_LINE ? `${line.slice(0, LONGEST_LINE)}…` : line;
    this.#lines = all.slice(-this.#capacity - 1).map(shorten);
    this.#linesLeftOut += all.length - this.#lines.length;
    this.#drawSoon();
  }

  #drawLog() {
    const lines = this.#lines.at(-1) ? this.#lines : this.#lines.slice(0, -1);
    morph(this.#log, [plain(lines.join("\n"))]);
    if (this.#linesLeftOut > 0)
      this.#cut.textContent = `${this.#linesLeftOut.toLocaleString()} earlier lines are left out here. The transcript has more.`;
    this.#pin.keep();
  }

  #drawStatus() {
    const [{ began, due, ended }, now] = [this.#times, Date.now()];
    const finish = new Date(due).toLocaleTimeString();
    const outlook = !due
      ? "no estimate yet"
      : due > now
        ? `should finish by ${finish}`
        : "taking longer than earlier runs";
    const timing = ended ? `took ${clock(ended - began)}` : `${clock(now - began)} elapsed · ${outlook}`;
    this.#status.replaceChildren(h("strong", { class: !ended && "busy" }, this.stage), ` · ${timing}`);
  }
}
