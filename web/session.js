// The view of one session: its heading and menu, its transcript and its composer.

import { Refusal, get, pause, post, remove } from "./api.js";
import { composer } from "./composer.js";
import { announce, button, closeDialog, dialog, fill, h, messageOf } from "./dom.js";
import { engineHelp, holdCard } from "./engines.js";
import { hosts } from "./hosts.js";
import { Transcript } from "./transcript.js";
import { abilitiesOf, workActions } from "./work.js";

/** The errors that a person can mend, by the help that each gets. @type {Record<string, string>} */
const PROBLEMS = { engine_missing: "engine_missing", logged_out: "logged_out", unauthorized: "logged_out" };

/** @param {Summary} session */
export const titleOf = (session) => session.title || "New session";

/** @param {Session} session */
function awayNote({ host, undelivered: { length } }) {
  const waiting = ["A prompt would wait for it.", "1 prompt waits for it."][length] ?? `${length} prompts wait for it.`;
  return `The host ${host} is away. ${waiting}`;
}

export class SessionView {
  node = h("div", { class: "session" });
  #title = h("h1");
  #banner = h("div", { class: "banner" });
  #hold = h("div", { class: "banner" });
  #away = h("div", { class: "banner", role: "status" });
  #isClosed = false;
  #isLoading = false;
  /** @type {ReturnType<typeof composer> | undefined} */
  #composer;
  /** @type {Session | undefined} */
  #session;
  /** @type {string} */
  #id;
  #transcript;
  /** @type {() => void} */
  #onChange;

  /**
   * @param {string} id
   * @param {() => void} onChange Told when the session's status may have changed.
   */
  constructor(id, onChange) {
    [this.#id, this.#onChange] = [id, onChange];
    this.#transcript = new Transcript(id, (event) => this.#hear(event));
    this.node.addEventListener(
      "dragover",
      (event) => event.dataTransfer?.types.includes("Files") && event.preventDefault(),
    );
    this.node.addEventListener("drop", (event) => {
      if (!event.dataTransfer?.files.length) return;
      event.preventDefault();
      this.#composer?.attach(event.dataTransfer.files);
    });
    this.#load();
  }

  close() {
    this.#isClosed = true;
    this.#transcript.rest();
  }

  /** A browser allows a server only six connections, so a tab that is out of sight gives its up. */
  visibilityChanged() {
    if (document.hidden) this.#transcript.rest();
    else if (!this.#isLoading) this.#follow();
  }

  async refresh() {
    if (!this.#session || this.#isLoading) return;
    if (this.#transcript.isOvergrown) await this.#load();
    else this.#update(await get(`sessions/${this.#id}`));
  }

  async #load() {
    this.#isLoading = true;
    this.#transcript.rest();
    while (this.#isLoading && !this.#isClosed) {
      try {
        await this.#transcript.open();
        /** @type {Session} */
        const session = await get(`sessions/${this.#id}`);
        if (!this.#session) this.#build(session);
        for (const { turn, after } of session.queue.toReversed()) await this.#transcript.showPrompt(turn, after);
        session.asks.forEach((ask) => this.#transcript.showAsk(ask));
        this.#update(session);
        this.#isLoading = false;
      } catch (error) {
        if (error instanceof Refusal && error.status < 500) return this.#fail(error);
        await pause(1000);
      }
    }
    this.#follow();
  }

  #follow() {
    if (!this.#isClosed && !document.hidden) this.#transcript.follow().catch((error) => this.#fail(error));
  }

  /** @param {unknown} error */
  #fail(error) {
    this.#session = undefined;
    this.close();
    fill(this.node, [
      h("div", { class: "blank" }, h("h1", {}, "This session cannot be shown"), h("p", {}, messageOf(error))),
    ]);
  }

  /** @param {Session} session */
  #build(session) {
    const host = hosts.named(session.host);
    const sent = () => {
      this.#transcript.toEnd();
      this.#banner.replaceChildren();
      this.#onChange();
    };
    this.#composer = session.is_repair ? undefined : composer(session, host, sent);
    const about = [
      session.engine,
      session.model,
      session.posture,
      hosts.areSeveral() && session.host,
      session.cwd,
      session.worktree?.branch,
    ]
      .filter(Boolean)
      .join(" · ");
    const heading = h("header", {}, h("div", {}, this.#title, h("p", { title: about }, about)), this.#menu(session));
    fill(this.node, [heading, this.#transcript.node, this.#banner, this.#hold, this.#away, this.#composer?.node]);
    this.#transcript.toEnd();
    if (!matchMedia("(pointer: coarse)").matches && !document.querySelector("dialog[open]")) this.#composer?.focus();
  }

  /** @param {Session} session */
  #menu(session) {
    const [path, abilities] = [`sessions/${session.id}`, abilitiesOf(session)];
    const forget = async () => {
      await remove(path);
      closeDialog();
      location.hash = "";
    };
    const confirm = () =>
      dialog(
        "Forget this session?",
        h("p", {}, "It is stopped, and its transcript and checkpoints are deleted for good."),
        session.worktree && h("p", {}, "Its worktree goes too. Work that is not merged stays on its branch."),
        h("div", { class: "actions" }, button("Forget", forget, "danger")),
      );
    const menu = h(
      "div",
      { id: "menu", class: "menu", popover: true },
      abilities.includes("fork") && button("Fork", async () => (location.hash = (await post(`${path}/fork`)).id)),
      abilities.includes("compact") && button("Compact", () => post(`${path}/compact`)),
      ...workActions(session),
      !session.is_repair && button("Run the queue", () => post(`${path}/proceed`)),
      !session.is_repair && button("Stop everything", () => post(`${path}/stop`)),
      button("Forget…", confirm, "danger"),
    );
    menu.addEventListener("click", () => menu.hidePopover());
    return h(
      "div",
      {},
      h("button", { class: "quiet", popovertarget: "menu", "aria-label": "Session actions" }, "•••"),
      menu,
    );
  }

  /** @param {Session} session */
  #update(session) {
    const wasHeld = this.#session?.held;
    this.#session = session;
    this.#title.textContent = titleOf(session);
    this.#composer?.update(session);
    const away = session.host_online ? "" : awayNote(session);
    if (away !== this.#away.textContent) fill(this.#away, [away && h("p", { class: "note" }, away)]);
    if (session.held) this.#banner.replaceChildren();
    if (session.held?.message !== wasHeld?.message) fill(this.#hold, [session.held && holdCard(session, session.held)]);
  }

  /** @param {Row} event */
  #hear({ kind, payload }) {
    if (kind === "approval_request" && !payload.automatic) announce(`The agent asks: ${payload.title}`);
    else if (kind === "text") announce(payload.text.slice(0, 1000));
    else if (kind === "turn_result" && payload.status !== "completed") announce(`The turn ended as ${payload.status}.`);
    const code = kind === "error" && PROBLEMS[payload.code];
    if (code && this.#session) {
      const { host, engine } = this.#session;
      const recheck = async () => {
        await hosts.refresh();
        if (hosts.named(host)?.engines.some((other) => other.engine === engine && other.installed))
          this.#banner.replaceChildren();
      };
      // Only the next prompt can check a login.
      const help = engineHelp(host, engine, { ...payload, code }, code === "engine_missing" ? recheck : undefined);
      if (!this.#session.held) fill(this.#banner, [help]);
    }
    if (["input", "turn_start", "turn_result", "approval_request", "approval_resolved"].includes(kind))
      this.#onChange();
  }
}
