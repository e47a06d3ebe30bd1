// A reviewer's comments on lines, which go to the agent together as one prompt.

import { freshKey, post } from "./api.js";
import { button, h, note } from "./dom.js";
import { ifStillHere, links } from "./router.js";
import { counted, visible } from "./wording.js";

const QUOTED_CHARS = 300;

/**
 * They last until they are sent, or the tab closes.
 * @param {string} session
 * @param {string} scope Line numbers mean something only in the diff that they were read in.
 */
export function comments(session, scope) {
  const saved = `comments ${session} ${scope}`;
  /** @type {{key: string, texts: Record<string, string>}} */
  const draft = JSON.parse(sessionStorage.getItem(saved) ?? '{"texts": {}}');
  const written = () => Object.entries(draft.texts).filter(([, text]) => text.trim());
  const send = button("", submit, "primary");

  /** A path and a line of code are quoted, so that they stay text in the prompt. @type {(path: string, line: PatchLine) => string} */
  const placeOf = (path, line) =>
    `${JSON.stringify(path)}, ${line.new ? `line ${line.new}` : `removed line ${line.old}`}: ${JSON.stringify(line.text.slice(0, QUOTED_CHARS))}`;

  function draw() {
    send.hidden = written().length === 0;
    send.textContent = `Send ${counted(written().length, "comment")}`;
  }

  /** @type {(place: string, text: string) => void} */
  function change(place, text) {
    [draft.texts[place], draft.key] = [text, freshKey()];
    sessionStorage.setItem(saved, JSON.stringify(draft));
    draw();
  }

  async function submit() {
    const [go, parts] = [ifStillHere(), written().map(([place, text]) => `${place}\n${text.trim()}`)];
    await post(`sessions/${session}/prompts`, {
      text: ["My comments on your changes:", ...parts].join("\n\n"),
      key: draft.key,
    });
    sessionStorage.removeItem(saved);
    go(links.session(session));
  }

  /** @type {(place: string, label: string) => HTMLElement} */
  function box(place, label) {
    const text = h(
      "textarea",
      { rows: 2, "aria-label": label, placeholder: "Tell the agent about this line" },
      draft.texts[place],
    );
    const discard = () => {
      change(place, "");
      node.previousElementSibling?.querySelector("button")?.focus();
      node.remove();
    };
    const node = h("div", { class: "comment" }, text, button("Discard", discard, "quiet"));
    text.addEventListener("input", () => change(place, text.value));
    return node;
  }

  draw();
  return {
    send,
    /** @type {(path: string, line: PatchLine) => HTMLElement} */
    box: (path, line) => box(placeOf(path, line), `Your comment on ${visible(path)}:${line.new ?? line.old}`),
    /** Those whose lines are no longer in the diff as they were. @param {Map<string, PatchLine[]>} patches */
    outdated(patches) {
      const lost = new Set(written().map(([place]) => place));
      if (lost.size > 0) patches.forEach((lines, path) => lines.forEach((line) => lost.delete(placeOf(path, line))));
      return [...lost].map((place) => {
        const label = `Your comment on a line that has changed since: ${visible(place)}`;
        const node = box(place, label);
        node.prepend(note(label, "warn"));
        return node;
      });
    },
    /** @type {(path: string, line: PatchLine) => boolean} */
    has: (path, line) => !send.hidden && Boolean(draft.texts[placeOf(path, line)]),
  };
}
