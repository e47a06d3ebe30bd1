// Joins the deltas of one message or command.

/** Each may come after those so far, or before them. */
export function deltas() {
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
