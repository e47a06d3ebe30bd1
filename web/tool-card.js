// A tool call with its input, its output and how it stands.

import { deltas } from "./deltas.js";
import { h, morph } from "./dom.js";
import { deltaText, diffView, plain } from "./output.js";
import { pin } from "./scrolling.js";
import { visible } from "./wording.js";

/** The most characters that are kept of a command that is still running. */
const LIVE_OUTPUT = 200_000;
/** Engines run each command in the system's shell. Any other may be the agent's own, and is shown. */
const IN_A_SHELL =
  /^(?:\/usr|\/usr\/local|\/opt\/homebrew)?\/bin\/(?:ba|z|da)?sh -l?c (?:'([^']*)'|"([^"\\]*)"|([\w./-]+))$/;

/** @type {(event: Row, id: string) => string} */
export const toolKey = ({ turn, agent }, id) => `tool ${turn} ${agent} ${id}`;

/** It also takes the events of an ask that holds it up. @returns {Item} */
export function toolCard() {
  const [title, state, given, output] = [h("code"), h("span"), h("div"), h("pre", { tabindex: 0 })];
  const node = h("details", { class: "tool" }, h("summary", {}, title, state), given, output);
  const [heard, end] = [deltas(), pin(output)];
  /** @type {Payloads["tool_result"] | undefined} */
  let result;
  let isAsking = false;
  return {
    node,
    take(event) {
      if (event.kind === "tool_result") result = event.payload;
      else if (event.kind === "tool_delta" && !result) heard.add(event.seq, deltaText(event.payload), LIVE_OUTPUT);
      else if (event.kind.startsWith("approval_")) isAsking = event.kind === "approval_request";
      else if (event.kind === "tool_call") {
        const { tool } = event.payload;
        const input = /** @type {ToolInput} */ (event.payload.input);
        const command = `$ ${`${input?.command ?? event.payload.title}`.replace(IN_A_SHELL, "$1$2$3")}`;
        title.textContent = title.title = visible(tool === "command" ? command : event.payload.title);
        node.open = ["command", "file_change"].includes(tool);
        if (typeof input?.diff === "string") given.append(diffView(input.diff));
        else if (!node.open && Object.keys(input ?? {}).length > 0)
          given.append(h("pre", { tabindex: 0 }, JSON.stringify(input, null, 2)));
      }
    },
    draw() {
      const [word, tone] = !result
        ? isAsking
          ? ["waits for approval", "warn"]
          : ["running", "busy"]
        : [result.exit_code ? `exit code ${result.exit_code}` : result.status, result.status === "failed" ? "bad" : ""];
      title.textContent ||= "An earlier call";
      [state.textContent, state.className] = [word, `state ${tone}`];
      morph(output, [plain(result?.output ?? heard.text()).trimEnd()]);
      if (!result) end.keep();
    },
  };
}
