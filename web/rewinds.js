// Marks the turns of a transcript that the agent no longer remembers.

/** The events of a transcript that say so, each with the node that shows it. They may come in any order. */
export class Rewinds {
  /** The rewinds of memory, and their undoing. @type {Map<Element, Payloads["rewound"]>} */
  #cards = new Map();
  /** The prompts of the turns whose start is loaded. @type {Map<Element, string | undefined>} */
  #starts = new Map();
  #isOutdated = false;

  /**
   * @param {Row} event
   * @param {Element} node
   * @param {boolean} isOlder
   */
  take(event, node, isOlder) {
    if (event.kind === "rewound" && event.payload.memory) this.#cards.set(node, event.payload);
    if (event.kind === "input" || event.kind === "turn_start") this.#starts.set(node, event.turn);
    this.#isOutdated ||= this.#cards.size > 0 && (isOlder || event.kind === "rewound");
  }

  /** It goes backwards, because a rewind may reach further back than what is loaded. @param {Element} flow */
  mark(flow) {
    if (!this.#isOutdated) return;
    this.#isOutdated = false;
    /** @type {string[]} */
    const undone = [];
    const unreached = new Set();
    for (let node = flow.lastElementChild; node; node = node.previousElementSibling) {
      const rewind = this.#cards.get(node);
      node.classList.toggle("rewound", !rewind && unreached.size > 0);
      if (rewind?.undone) undone.push(rewind.to);
      else if (rewind && undone.at(-1) === rewind.to) undone.pop();
      else if (rewind) unreached.add(rewind.to);
      unreached.delete(this.#starts.get(node));
    }
  }
}
