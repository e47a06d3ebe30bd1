// Marks the turns of a transcript that the agent no longer remembers.

import { promptKey } from "./items.js";

/**
 * It goes from the end backwards, because a rewind may reach further back than what is loaded.
 * @param {Element} flow
 * @param {Map<Element, Payloads["rewound"]>} rewinds The cards of the rewinds of memory, and of their undoing.
 * @param {Map<string, Item>} items
 */
export function markRewound(flow, rewinds, items) {
  const [undone, unreached] = [new Set(), new Set()];
  for (let node = flow.lastElementChild; node; node = node.previousElementSibling) {
    const rewind = rewinds.get(node);
    node.classList.toggle("rewound", !rewind && unreached.size > 0);
    if (rewind?.undone) undone.add(rewind.to);
    else if (rewind && !undone.delete(rewind.to)) unreached.add(rewind.to);
    for (const turn of unreached) if (items.get(promptKey({ turn }))?.node === node) unreached.delete(turn);
  }
}
