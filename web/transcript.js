// A transcript that opens at its end, follows what is new, and pages backwards.

import { get, inputOf } from "./api.js";
import { attempt, button, eachFrame, fill, h, note } from "./dom.js";
import { itemOf, prompt, promptKey, speechKey } from "./items.js";
import { prepare } from "./markdown.js";
import { Rewinds } from "./rewinds.js";
import { pin } from "./scrolling.js";
import { follow } from "./streams.js";
import { toolCard, toolKey } from "./tool-card.js";

const PAGE = 200;
/** With this many items, a transcript that is read at its end lets the older ones go. */
const MOST_ITEMS = 3000;
/** How many long pages are read to find the start of what is still being written. */
const MOST_PAGES = 50;

export class Transcript {
  /** @type {Map<string, Item>} */
  #items = new Map();
  /** @type {Set<Item>} */
  #undrawn = new Set();
  /** The messages that a retry has superseded. @type {Set<string>} */
  #replaced = new Set();
  /** The call that each ask holds up. @type {Map<string, Item>} */
  #askedCalls = new Map();
  #rewinds = new Rewinds();
  #flow = h("div", { class: "flow" });
  /** Prompts that wait for their turn. */
  #queue = h("div", { class: "flow queue" });
  #earlier = button("Show earlier", () => this.#pageBack(), "quiet earlier");
  #latest = button("Jump to the end", () => this.toEnd(), "latest");
  #scroller = h(
    "div",
    { class: "transcript", role: "region", "aria-label": "Transcript", tabindex: 0 },
    h("h2", { class: "unseen" }, "Transcript"),
    this.#earlier,
    this.#flow,
    h("p", { class: "flow note busy awaiting" }, "Waiting for the model…"),
    this.#queue,
  );
  #drawSoon = eachFrame(() => this.#draw());
  #following = new AbortController();
  #range = { first: 0, last: 0 };
  #pin = pin(this.#scroller, () => {
    this.#latest.hidden = this.#pin.isOn;
    if (this.#scroller.scrollTop < 300 && !this.#pin.isOn) attempt(() => this.#pageBack());
  });
  #isPaging = false;
  /** @type {string} */
  #session;
  /** @type {(event: Row) => void} */
  #onEvent;
  /** The turn that was seen to start, and not to end. @type {string | undefined} */
  running;
  /** The newest event that says how full the context is. @type {Payloads["usage_update"] | undefined} */
  context;
  node = h("div", { class: "stack" }, this.#scroller, this.#latest);

  /**
   * @param {string} session
   * @param {(event: Row) => void} onEvent Told of each new event.
   */
  constructor(session, onEvent) {
    [this.#session, this.#onEvent] = [session, onEvent];
    this.#earlier.hidden = this.#latest.hidden = true;
    const sizes = new ResizeObserver(() => this.#pin.keep());
    [this.#scroller, ...this.#scroller.children].forEach((part) => sizes.observe(part));
  }

  /** Shows the end of the transcript. */
  async open() {
    const events = await this.#page("end");
    for (let count = 0; count < MOST_PAGES && lacksAStart(events); count++) {
      const more = await this.#page(events[0].seq, 1000);
      if (more.length === 0) break;
      events.unshift(...more);
    }
    this.running = undefined;
    this.#rewinds = new Rewinds();
    [this.#items, this.#askedCalls].forEach((known) => known.clear());
    [this.#flow, this.#queue].forEach((part) => part.replaceChildren());
    events.forEach((event) => this.#take(event, false));
    this.#range = { first: events[0]?.seq ?? 0, last: events.at(-1)?.seq ?? 0 };
    this.#earlier.hidden = this.#range.first <= 1;
    this.#draw();
    await this.#showPromptsOf(events);
  }

  /** Shows an open ask that may be older than what is loaded. @param {Ask} payload */
  showAsk(payload) {
    if (this.#items.has(`ask ${payload.id}`)) return;
    this.#take({ session: this.#session, seq: 0, ts: "", kind: "approval_request", payload }, false);
    this.#drawSoon();
  }

  /**
   * Shows a prompt that may be older than what is loaded.
   * @param {string} turn
   * @param {number} [after] The cursor before its `input`.
   */
  async showPrompt(turn, after) {
    if (this.#items.get(promptKey({ turn }))?.node.hidden === false) return;
    const input = await inputOf(this.#session, turn, after);
    if (!input) return;
    this.#take(input, true);
    this.#drawSoon();
  }

  /** Follows until `rest`. It fails if the session is gone. */
  follow() {
    this.rest();
    this.#following = new AbortController();
    /** @param {Row} event */
    const onEvent = (event) => {
      this.#range.last = event.seq;
      this.#take(event, false);
      this.#drawSoon();
      this.#onEvent(event);
    };
    return follow(this.#session, { after: this.#range.last, signal: this.#following.signal, onEvent });
  }

  rest() {
    this.#following.abort();
  }

  get isOvergrown() {
    return this.#pin.isOn && this.#items.size > MOST_ITEMS;
  }

  toEnd() {
    this.#latest.hidden = true;
    this.#pin.toEnd();
  }

  /**
   * @param {number | "end"} before
   * @returns {Promise<Row[]>}
   */
  async #page(before, limit = PAGE) {
    /** @type {Row[]} */
    const events = (await get(`sessions/${this.#session}/events`, { before, limit })).events;
    await prepare(
      events.flatMap(({ kind, payload }) => (kind === "text" && typeof payload.text === "string" ? payload.text : [])),
    );
    return events;
  }

  async #pageBack() {
    if (this.#isPaging || this.#earlier.hidden) return;
    this.#isPaging = true;
    const range = this.#range;
    const events = await this.#page(range.first).finally(() => (this.#isPaging = false));
    if (range !== this.#range) return;
    const fromEnd = this.#scroller.scrollHeight - this.#scroller.scrollTop;
    events.toReversed().forEach((event) => this.#take(event, true));
    range.first = events[0]?.seq ?? 0;
    this.#earlier.hidden = range.first <= 1;
    this.#draw();
    this.#scroller.scrollTop = this.#scroller.scrollHeight - fromEnd;
    await this.#showPromptsOf(events);
  }

  /** A turn may begin long after its prompt was queued. @param {Row[]} events */
  #showPromptsOf(events) {
    const starts = events.filter(({ kind, payload }) => kind === "turn_start" && payload.origin === "prompt");
    return Promise.all(starts.map(({ turn = "" }) => this.showPrompt(turn)));
  }

  /**
   * @param {Row} event
   * @param {boolean} isOlder
   */
  #take(event, isOlder) {
    try {
      this.#place(event, isOlder);
      if (!isOlder) this.#track(event);
    } catch (error) {
      this.#flow[isOlder ? "prepend" : "append"](unreadable(`Event ${event.seq}, of the kind ${event.kind},`, error));
    }
  }

  /** @param {Row} event */
  #track(event) {
    const { kind, payload, turn, agent } = event;
    if (kind === "turn_start") this.running = turn;
    if (kind === "turn_result" && turn === this.running) this.running = undefined;
    if (kind === "usage_update" && payload.context_tokens && !agent) this.context = payload;
    if (kind === "rewound" && payload.memory) this.context = undefined;
    if (kind === "approval_request" && payload.tool_call && !this.#askedCalls.has(payload.id))
      this.#askedCalls.set(payload.id, this.#item(toolKey(event, payload.tool_call), toolCard));
    const call = (kind === "approval_request" || kind === "approval_resolved") && this.#askedCalls.get(payload.id);
    if (!call) return;
    call.take(event);
    this.#undrawn.add(call);
  }

  /**
   * An item stands where its first event does. A prompt stands where its turn begins, or ends if
   * it never began.
   * @param {Row} event
   * @param {boolean} isOlder
   */
  #place(event, isOlder) {
    const side = isOlder ? "prepend" : "append";
    const placeEndedPrompt = () => {
      const { node } = this.#item(promptKey(event), prompt);
      if (event.kind === "turn_result" && node.parentNode !== this.#flow) this.#flow[side](node);
    };
    if (event.kind === "turn_result" && !isOlder) placeEndedPrompt();
    const [key, make] = itemOf(event);
    const item = this.#item(key, make);
    item.take(event);
    this.#undrawn.add(item);
    item.node.classList.toggle("delegated", event.agent !== undefined);
    const movesDown = ["turn_start", "diff", "usage", "usage_update"].includes(event.kind);
    if (event.kind === "input" || (event.kind === "notice" && key === promptKey(event))) {
      if (!item.node.parentNode) this.#queue[side](item.node);
    } else if (!item.node.parentNode || event.kind === "turn_start" || isOlder !== movesDown) {
      this.#flow[side](item.node);
    }
    if (event.kind === "turn_result" && isOlder) placeEndedPrompt();
    if (event.kind === "text" && event.payload.replaces) {
      const earlier = speechKey(event, event.payload.replaces);
      this.#replaced.add(earlier);
      this.#items.get(earlier)?.node.setAttribute("hidden", "");
    }
    if (this.#replaced.has(key)) item.node.hidden = true;
    this.#rewinds.take(event, item.node, isOlder);
  }

  /**
   * @param {string} key
   * @param {() => Item} make
   */
  #item(key, make) {
    const item = this.#items.get(key) ?? make();
    this.#items.set(key, item);
    return item;
  }

  #draw() {
    for (const item of this.#undrawn) {
      try {
        item.draw?.();
      } catch (error) {
        fill(item.node, [unreadable("This", error)]);
      }
    }
    this.#undrawn.clear();
    this.#rewinds.mark(this.#flow);
    this.#pin.keep();
  }
}

/** @type {(what: string, error: unknown) => HTMLElement} */
const unreadable = (what, error) => note(`${what} is unreadable here (${error}). “turnwire log” has it.`, "warn");

/** Whether a message or a command that is being written began before these events. @param {Row[]} events */
function lacksAStart(events) {
  const begun = new Set();
  return events.some(({ kind, payload }) => {
    if (kind === "tool_call" || (kind === "text_delta" && payload.offset === 0)) begun.add(payload.id);
    return (kind === "text_delta" || kind === "tool_delta") && !begun.has(payload.id);
  });
}
