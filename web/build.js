// The dialog that runs a detected build, with no agent, and offers a repair if it fails.

import { get, startRepair } from "./api.js";
import { dialog } from "./dialogs.js";
import { actions, attempt, button, choice, fill, h } from "./dom.js";
import { placeFields } from "./hosts.js";
import { Progress } from "./progress.js";
import { PROVIDERS, buildLine, commandField, composeRepair } from "./repair.js";

const LINES = 400;

export function runBuild() {
  const place = placeFields(() => attempt(detect));
  const [profiles, result] = [h("div"), h("div")];
  const command = commandField();
  const offer = actions();
  const run = button("Run the build", start, "primary");
  const setup = h("fieldset", {}, place.node, profiles, command.node, actions(run));
  const node = dialog("Run a build", setup, result, offer);
  /** @type {Progress | undefined} */
  let progress;
  let detections = 0;

  async function detect() {
    const own = ++detections;
    run.disabled = true;
    [profiles, offer].forEach((part) => part.replaceChildren());
    /** @type {Repository} */
    const repository = await get("repository", place.read());
    if (own !== detections) return;
    const choices = repository.profiles.map((profile, at) =>
      choice(
        h("input", { type: "radio", name: "profile", value: profile.name, checked: at === 0 }),
        profile.name,
        buildLine(profile),
      ),
    );
    fill(profiles, choices.length > 0 ? choices : [h("p", {}, "No build was detected in this folder.")]);
    run.disabled = false;
  }

  async function start() {
    const profile = [...profiles.querySelectorAll("input")].find((input) => input.checked)?.value;
    if (!profile && !command.input.value.trim()) throw new Error("Type the command that builds or tests this folder.");
    const repair = await startRepair({ ...place.read(), ...command.or(profile), check_only: true });
    place.remember();
    const changed = () => {
      setup.disabled = !progress?.isOver;
      node.dataset.loss = setup.disabled ? "Closing cancels the build." : "";
      const fixWith = (/** @type {string} */ engine) =>
        button(`Fix with ${PROVIDERS[engine]}…`, () =>
          composeRepair("build", { engine, profile, command: command.input.value, failure: progress?.failure }),
        );
      fill(
        offer,
        progress?.isOver && progress.result?.verdict === "still_failing" ? Object.keys(PROVIDERS).map(fixWith) : [],
      );
      offer.querySelector("button")?.focus();
    };
    progress = new Progress(repair, LINES, changed);
    result.replaceChildren(progress.node);
    changed();
    if (!node.open) abandon();
  }

  function abandon() {
    if (progress?.isOver === false) attempt(() => progress?.cancel());
    progress?.close();
  }

  node.classList.add("wide");
  node.addEventListener("close", abandon);
  attempt(detect).then(() => run.focus());
}
