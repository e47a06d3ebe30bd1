// A transcript that opens at its end, follows what is new, and pages backwards.

import { follow, get } from "./api.js";
import { attempt, button, eachFrame, h, watchPin } from "./dom.js";
import { itemOf, prompt, promptKey, speechKey } from "./items.js";

const PAGE = 200;
/** With this many items, a transcript that is read at its end lets the older ones go. */
const MOST_ITEMS = 3000;

export class Transcript {
  /** @type {Map<string, Item>} */
  #items = new Map();
  /** @type {Set<Item>} */
  #undrawn = new Set();
  /** The messages that a retry has superseded. @type {Set<string>} */
  #replaced = new Set();
  #flow = h("div", { class: "flow" });
  /** Prompts that wait for their turn. */
  #queue = h("div", { class: "flow queue" });
  #earlier = button("Show earlier", () => this.#pageBack(), "quiet earlier");
  #latest = button("Jump to the end", () => this.toEnd(), "latest");
  #scroller = h(
    "div",
    { class: "transcript", role: "region", "aria-label": "Transcript", tabindex: 0 },
    this.#earlier,
    this.#flow,
    this.#queue,
  );
  #drawSoon = eachFrame(() => this.#draw());
  #following = new AbortController();
  #range = { first: 0, last: 0 };
  #isPinned = true;
  #isPaging = false;
  /** @type {string} */
  #session;
  /** @type {(event: Row) => void} */
  #onEvent;
  node = h("div", { class: "stack" }, this.#scroller, this.#latest);

  /**
   * @param {string} session
   * @param {(event: Row) => void} onEvent Told of each new event.
   */
  constructor(session, onEvent) {
    [this.#session, this.#onEvent] = [session, onEvent];
    this.#earlier.hidden = this.#latest.hidden = true;
    watchPin(
      this.#scroller,
      () => this.#isPinned,
      (isPinned) => {
        this.#latest.hidden = this.#isPinned = isPinned;
        if (this.#scroller.scrollTop < 300 && !isPinned) attempt(() => this.#pageBack());
      },
    );
    new ResizeObserver(this.#drawSoon).observe(this.#scroller);
  }

  /** Shows the end of the transcript. */
  async open() {
    const events = await this.#page("end");
    // The message that is being written should not lack its start.
    for (let top; (top = events[0])?.kind === "text_delta" && top.payload.offset > 0; ) {
      const more = await this.#page(top.seq, 1000);
      if (more.length === 0) break;
      events.unshift(...more);
    }
    this.#items.clear();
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
    const path = `sessions/${this.#session}`;
    after ??= Number((await get(`${path}/turns/${turn}`)).after);
    const [input] = (await get(`${path}/events`, { after, limit: 1 })).events;
    if (input?.kind !== "input") return;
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
    return this.#isPinned && this.#items.size > MOST_ITEMS;
  }

  toEnd() {
    this.#latest.hidden = this.#isPinned = true;
    this.#scroller.scrollTop = this.#scroller.scrollHeight;
  }

  /**
   * @param {number | "end"} before
   * @returns {Promise<Row[]>}
   */
  async #page(before, limit = PAGE) {
    return (await get(`sessions/${this.#session}/events`, { before, limit })).events;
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
   * An item stands where its first event does. A prompt stands where its turn begins, or ends if
   * it never began.
   * @param {Row} event
   * @param {boolean} isOlder
   */
  #take(event, isOlder) {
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
    if (event.kind === "input") {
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
    this.#undrawn.forEach((item) => item.draw?.());
    this.#undrawn.clear();
    if (this.#isPinned) this.toEnd();
  }
}
