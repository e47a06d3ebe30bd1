// Where a prompt is written: its text, its attachments, and how it is sent.

import { freshKey, post } from "./api.js";
import { attempt, button, fill, h } from "./dom.js";

/** Browsers' other names for what engines carry. @type {Record<string, string>} */
const ALIASES = { "audio/x-wav": "audio/wav", "audio/x-m4a": "audio/mp4", "audio/mp3": "audio/mpeg" };

/** Each session's unsent attachments, which are too large for the browser's storage. @type {Map<string, {name: string, data: string}[]>} */
const unsent = new Map();

/**
 * @param {Summary} session
 * @param {Host | undefined} host
 * @param {() => void} onSent
 */
export function composer(session, host, onSent) {
  const engine = host?.engines.find(({ engine }) => engine === session.engine);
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
  const stop = button("Stop", () => post(`${path}/interrupt`), "danger");
  const steer = button("Steer", () => send("steer"));
  const submit = button("Send", () => send("queue"), "primary");
  steer.title = "Join the running turn (Ctrl+Enter)";
  const actions = h(
    "div",
    { class: "actions" },
    button("Attach", () => picker.click(), "quiet"),
    h("span", { class: "gap" }),
    stop,
    steer,
    submit,
  );
  const node = h("div", { class: "composer" }, chips, text, actions, picker);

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

  /** @param {{name: string, data: string}} attachment */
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
      const prompt = { text: text.value, attachments, key, mode };
      if (prompt.text.trim() === "" && attachments.length === 0) return;
      [inFlight, text.value] = [prompt.text, ""];
      try {
        await post(`${path}/prompts`, prompt);
      } catch (error) {
        text.value = inFlight + text.value;
        throw error;
      } finally {
        inFlight = "";
      }
      attachments = attachments.filter((attachment) => !prompt.attachments.includes(attachment));
      changed();
      onSent();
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
  text.addEventListener("keydown", (event) => {
    // On a phone, Enter is the only way to a new line.
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || matchMedia("(pointer: coarse)").matches) return;
    event.preventDefault();
    send((event.ctrlKey || event.metaKey) && !steer.hidden ? "steer" : "queue");
  });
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
    stop.hidden = status === "idle" || (status === "queued" && held !== null);
    steer.hidden = stop.hidden || !engine?.abilities.includes("steer");
    submit.textContent = status === "idle" ? "Send" : "Queue";
  }

  fill(chips, attachments.map(chip));
  if (files.length > attachments.length)
    chips.append(h("span", { class: "note bad" }, `The reload dropped ${files.join(", ")}. Attach again.`));
  return { node, attach, update, focus: () => text.focus() };
}

/**
 * A file as base64, unless the engine could not take it.
 * @param {File} file
 * @param {Engine | undefined} engine
 * @param {number} limit
 * @returns {Promise<string>}
 */
async function encode(file, engine, limit) {
  if (file.size > limit) throw new Error(`${file.name} is larger than ${(limit / 2 ** 20).toLocaleString()} MiB.`);
  const start = new Uint8Array(await file.slice(0, 4096).arrayBuffer());
  const isText = file.type !== "application/pdf" && (!start.includes(0) || start[0] + start[1] === 0xff + 0xfe);
  if (engine && !isText && !engine.media.includes(ALIASES[file.type] ?? file.type)) {
    const kinds = ["text", ...engine.media.map((type) => type.split("/")[1].toUpperCase())];
    throw new Error(`${engine.engine} cannot take ${file.name}. It takes ${kinds.join(", ")}.`);
  }
  const reader = new FileReader();
  reader.readAsDataURL(file);
  await new Promise((resolve) => reader.addEventListener("loadend", resolve));
  if (typeof reader.result !== "string") throw new Error(`${file.name} cannot be read.`);
  return reader.result.split(",")[1] ?? "";
}
