// The screen of one session: its heading, its transcript, what holds it up, and its composer.

import { get, isFinal, pause } from "./api.js";
import { composer } from "./composer.js";
import { actions, announce, button, fill, h, note, redrawer } from "./dom.js";
import { MENDABLE, engineHelp, holdCard } from "./engines.js";
import { removeHost } from "./host-list.js";
import { links } from "./router.js";
import { sessionHeader } from "./session-header.js";
import { unsettle } from "./settling.js";
import { store } from "./store.js";
import { RETRY_MS } from "./streams.js";
import { Transcript } from "./transcript.js";
import { messageOf } from "./wording.js";

const UNDELIVERED_SHOWN = 20;
const UNDELIVERED_CHARS = 2000;

/** @param {unknown} error */
export const cannotShow = (error) =>
  h(
    "div",
    { class: "blank" },
    h("h1", {}, "This session cannot be shown"),
    h("p", {}, messageOf(error)),
    h("a", { href: links.home }, "Go to the overview"),
  );

/**
 * @param {string} id
 * @param {AbortSignal} signal
 */
export const sessionScreen = (id, signal) => new SessionScreen(id, signal).node;

class SessionScreen {
  node = h("div", { class: "session" });
  #banner = h("div", { class: "banner" });
  #redrawBanner = redrawer(this.#banner);
  #failed = new AbortController();
  #isLoading = false;
  #wasAway = false;
  /** The turns that wait for the host. @type {string[]} */
  #undelivered = [];
  /** The texts of those that are shown. @type {Map<string, string>} */
  #undeliveredTexts = new Map();
  /** The turn whose failure has been mended since. */
  #mended = "";
  /** @type {{session: Summary, header: ReturnType<typeof sessionHeader>, composer?: Composer} | undefined} */
  #parts;
  /** @type {string} */
  #id;
  /** @type {AbortSignal} */
  #signal;
  #transcript;

  /**
   * @param {string} id
   * @param {AbortSignal} left
   */
  constructor(id, left) {
    const signal = AbortSignal.any([left, this.#failed.signal]);
    [this.#id, this.#signal] = [id, signal];
    this.#transcript = new Transcript(id, (event) => this.#hear(event));
    this.node.addEventListener(
      "dragover",
      (event) => event.dataTransfer?.types.includes("Files") && event.preventDefault(),
    );
    this.node.addEventListener("drop", (event) => {
      if (!event.dataTransfer?.files.length) return;
      event.preventDefault();
      this.#parts?.composer?.attach(event.dataTransfer.files);
    });
    // A browser allows a server only six connections, so a tab that is out of sight gives its up.
    document.addEventListener("visibilitychange", () => this.#follow(), { signal });
    signal.addEventListener("abort", () => this.#transcript.rest());
    store.watch(() => this.#draw(), signal);
    this.#load();
  }

  async #load() {
    this.#isLoading = true;
    this.#transcript.rest();
    while (this.#isLoading && !this.#signal.aborted) {
      try {
        await this.#transcript.open();
        const session = await this.#read();
        // The address may have only the start of the id.
        if (session.id !== this.#id) return location.replace(links.session(session.id));
        for (const { turn, after } of session.queue.toReversed()) await this.#transcript.showPrompt(turn, after);
        session.asks.forEach((ask) => this.#transcript.showAsk(ask));
        if (!this.#parts) this.#build(session);
        this.#isLoading = false;
      } catch (error) {
        if (isFinal(error)) return this.#fail(error);
        await pause(RETRY_MS);
      }
    }
    this.#follow();
  }

  async #read() {
    /** @type {Session} */
    const session = await get(`sessions/${this.#id}`);
    for (const turn of session.undelivered.slice(0, UNDELIVERED_SHOWN)) {
      if (this.#undeliveredTexts.has(turn)) continue;
      const { undelivered_text: text = "" } = await get(`sessions/${this.#id}/turns/${turn}`);
      this.#undeliveredTexts.set(turn, text.length > UNDELIVERED_CHARS ? `${text.slice(0, UNDELIVERED_CHARS)}…` : text);
    }
    this.#undelivered = session.undelivered;
    store.learn(session);
    store.changed();
    return session;
  }

  #follow() {
    if (document.hidden || this.#signal.aborted) this.#transcript.rest();
    else if (!this.#isLoading) this.#transcript.follow().catch((error) => this.#fail(error));
  }

  /** @param {unknown} error */
  #fail(error) {
    this.#failed.abort();
    fill(this.node, [cannotShow(error)]);
  }

  /** @param {Summary} session */
  #build(session) {
    /** @param {Schemas["Accepted"]} accepted */
    const sent = ({ undelivered }) => {
      this.#transcript.toEnd();
      if (undelivered) this.#read().catch(() => {});
    };
    const writer = session.is_repair ? undefined : composer(session, sent, () => this.#transcript.running);
    this.#parts = { session, header: sessionHeader(session), composer: writer };
    fill(this.node, [this.#parts.header.node, this.#transcript.node, this.#banner, writer?.node]);
    this.#draw();
    this.#transcript.toEnd();
    if (!matchMedia("(pointer: coarse)").matches && !document.querySelector("dialog[open]")) writer?.focus();
  }

  #draw() {
    if (!this.#parts) return;
    const session = (this.#parts.session = store.sessions.get(this.#id) ?? this.#parts.session);
    const [isAway, { held, last_turn, status }] = [store.isAway(session), session];
    if (this.#wasAway !== isAway) this.#read().catch(() => {});
    this.#wasAway = isAway;
    this.node.classList.toggle("away", isAway);
    this.node.classList.toggle("running", status === "running" && !isAway && !session.is_repair);
    this.#parts.header.update(session, this.#transcript.context);
    this.#parts.composer?.update(session);
    const failed =
      status === "idle" && last_turn?.id !== this.#mended && MENDABLE.includes(last_turn?.code ?? "") && last_turn;
    this.#redrawBanner([isAway && this.#undelivered, held, failed], () => {
      if (isAway) return this.#awayNote(session);
      if (held) return [holdCard(session, held)];
      const mended = () => {
        if (store.engineOf(session)?.installed) this.#mended = last_turn?.id ?? "";
      };
      return [
        failed && engineHelp(session, { code: failed.code ?? "", message: `${session.engine} cannot run.` }, mended),
      ];
    });
  }

  /** @param {Summary} session */
  #awayNote({ host }) {
    const { length } = this.#undelivered;
    const waiting =
      ["A prompt would wait for it.", "1 prompt waits for it."][length] ?? `${length} prompts wait for it.`;
    const texts = this.#undelivered.flatMap((turn) => this.#undeliveredTexts.get(turn) || []);
    return [
      h(
        "div",
        { class: "queue" },
        ...texts.map((text) => h("div", { class: "prompt" }, h("p", { class: "plain" }, text))),
      ),
      actions(
        note(`The host ${host} is away. ${waiting}`, "warn gap"),
        button("Remove the host…", () => removeHost(host), "quiet"),
      ),
    ];
  }

  /** @param {Row} event */
  #hear({ kind, payload }) {
    if (kind === "approval_request" && !payload.automatic) announce(`The agent asks: ${payload.title}`);
    else if (kind === "text") announce(payload.text.slice(0, 1000));
    else if (kind === "turn_result" && payload.status !== "completed") announce(`The turn ended as ${payload.status}.`);
    if (kind === "approval_resolved" || kind === "turn_result") unsettle(this.node);
    if (kind === "usage_update") store.changed();
    if (this.#transcript.isOvergrown && !this.#isLoading) this.#load();
  }
}
