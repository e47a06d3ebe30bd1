// Where a prompt is written: its text, its attachments, and how it is sent.

import { freshKey, post } from "./api.js";
import { encode } from "./attachments.js";
import { completion } from "./completion.js";
import { attempt, button, fill, h } from "./dom.js";
import { settling } from "./settling.js";
import { store } from "./store.js";
import { turnOptions } from "./turn-options.js";

/** Each session's unsent attachments, which are too large for the browser's storage. @type {Map<string, Upload[]>} */
const unsent = new Map();
/** A screen that opens again meanwhile gets the same composer, which alone will hear the reply. @type {Map<string, Composer>} */
const stillSending = new Map();

/**
 * @param {HTMLTextAreaElement} box
 * @param {(event: KeyboardEvent) => void} send
 */
export function sendsOnEnter(box, send) {
  box.addEventListener("keydown", (event) => {
    // On a phone, Enter is the only way to a new line.
    if (
      event.key !== "Enter" ||
      event.shiftKey ||
      event.isComposing ||
      event.defaultPrevented ||
      matchMedia("(pointer: coarse)").matches
    )
      return;
    event.preventDefault();
    send(event);
  });
}

/**
 * @param {Summary} session
 * @param {(accepted: Schemas["Accepted"]) => void} onSent
 * @param {() => string | undefined} running The turn that the screen shows as running.
 * @returns {Composer}
 */
export function composer(session, onSent, running) {
  const earlier = stillSending.get(session.id);
  earlier?.tell(onSent, running);
  return earlier ?? newComposer(session, onSent, running);
}

/** @type {(...given: Parameters<typeof composer>) => Composer} */
function newComposer(session, onSent, running) {
  const [host, engine] = [store.host(session.host), store.engineOf(session)];
  const path = `sessions/${session.id}`;
  const saved = `draft ${session.id}`;
  const { text: draft = "", files = [], ...kept } = JSON.parse(sessionStorage.getItem(saved) ?? "{}");
  /** It stays until the draft changes, so a second try cannot send it twice. */
  let key = kept.key ?? freshKey();
  let attachments = unsent.get(session.id) ?? [];
  /** What has left the box, and the server may not have yet. */
  let inFlight = "";
  /** One send at a time, in order. */
  let sending = Promise.resolve();

  const text = h("textarea", { rows: 1, "aria-label": "Message", placeholder: `Message ${session.engine}` }, draft);
  const chips = h("div", { class: "chips" });
  const picker = h("input", { type: "file", multiple: true, hidden: true });
  const [choices, completer] = [turnOptions(session, changed), completion(session, text)];
  const stop = settling(button("Stop", interrupt, "danger"));
  const steer = button("Steer", () => send("steer"));
  const submit = button("Send", () => send("queue"), "primary");
  steer.title = "Join the running turn (Ctrl+Enter)";
  const actions = h(
    "div",
    { class: "actions" },
    button("Attach", () => picker.click(), "quiet"),
    ...choices.buttons,
    h("div", { class: "actions sending" }, stop, steer, submit),
  );
  const node = h("div", { class: "composer" }, completer.node, chips, text, choices.node, actions, picker);

  function interrupt() {
    settling(stop);
    return post(running() ? `${path}/turns/${running()}/interrupt` : `${path}/interrupt`);
  }

  function changed() {
    key = freshKey();
    save();
  }

  function save() {
    unsent.set(session.id, attachments);
    try {
      const files = attachments.map(({ name }) => name);
      sessionStorage.setItem(saved, JSON.stringify({ text: inFlight + text.value, key, files }));
    } catch {
      // Too long for the browser to keep, and an older draft must not come back in its place.
      sessionStorage.removeItem(saved);
    }
    fill(chips, attachments.map(chip));
  }

  /** @param {Upload} attachment */
  function chip(attachment) {
    const detach = () => {
      attachments = attachments.filter((other) => other !== attachment);
      changed();
      text.focus();
    };
    const node = button(`${attachment.name} ✕`, detach, "chip");
    node.ariaLabel = `Remove ${attachment.name}`;
    return node;
  }

  /** The draft is kept until the server has it. @param {string} mode */
  function send(mode) {
    const sendNow = async () => {
      const prompt = { text: text.value, attachments, key, mode, ...(mode === "queue" && choices.read()) };
      if (prompt.text.trim() === "" && attachments.length === 0) return;
      [inFlight, text.value] = [prompt.text, ""];
      stillSending.set(session.id, self);
      try {
        const skills = await completer.skillsIn(prompt.text);
        onSent(await post(`${path}/prompts`, { ...prompt, ...(skills.length > 0 && { skills }) }));
      } catch (error) {
        text.value = inFlight + text.value;
        throw error;
      } finally {
        inFlight = "";
        stillSending.delete(session.id);
      }
      attachments = attachments.filter((attachment) => !prompt.attachments.includes(attachment));
      if (mode === "queue") choices.sent();
      changed();
    };
    text.focus();
    return (sending = sending.then(() => attempt(sendNow)));
  }

  /** @param {Iterable<File>} files */
  function attach(files) {
    for (const file of files) {
      const add = async () => {
        const data = await encode(file, engine, host?.attachment_bytes ?? Infinity);
        attachments = [...attachments, { name: file.name, data }];
        changed();
      };
      sending = sending.then(() => attempt(add));
    }
  }

  text.addEventListener("input", changed);
  sendsOnEnter(text, (event) => send((event.ctrlKey || event.metaKey) && !steer.hidden ? "steer" : "queue"));
  text.addEventListener("paste", (event) => {
    const pasted = event.clipboardData;
    // A spreadsheet puts a picture of its cells beside their text.
    if (!pasted?.files.length || (pasted.types.includes("text/plain") && pasted.types.includes("text/html"))) return;
    event.preventDefault();
    attach(pasted.files);
  });
  picker.addEventListener("change", () => {
    attach([...(picker.files ?? [])]);
    picker.value = "";
  });

  /** @param {Summary} session */
  function update({ status, held }) {
    stop.hidden = store.isAway(session) || status === "idle" || (status === "queued" && held !== null);
    steer.hidden = stop.hidden || !engine?.abilities.includes("steer");
    submit.textContent = status === "idle" ? "Send" : "Queue";
  }

  fill(chips, attachments.map(chip));
  if (files.length > attachments.length)
    chips.append(h("span", { class: "note bad" }, `The reload dropped ${files.join(", ")}. Attach again.`));
  /** @type {Composer} */
  const self = {
    node,
    attach,
    update,
    focus: () => text.focus(),
    tell: (...hooks) => void ([onSent, running] = hooks),
  };
  return self;
}
