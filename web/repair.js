// The composers of a repair. Each shows what would be launched, and starts it only when told to.

import { get, post, startRepair } from "./api.js";
import { dialog } from "./dialogs.js";
import { actions, attempt, button, choice, exactInput, facts, field, fill, h, note, options } from "./dom.js";
import { engineHelp } from "./engines.js";
import { placeFields } from "./hosts.js";
import { panel } from "./panel.js";
import { messageOf } from "./wording.js";

/** @type {Record<string, string>} */
export const PROVIDERS = { codex: "Codex", claude: "Claude Code", opencode: "OpenCode" };
export const CAUSES = {
  build: "Fix a failed build",
  request: "Make a change on request",
  conflicts: "Resolve merge conflicts",
  ci: "Fix a failed CI run",
};
const TYPING_MS = 600;

/** @param {Profile} profile */
export const buildLine = (profile) => profile.steps.map(({ command }) => command.join(" ")).join(" && ");

/** The box for a build that was not detected. @param {string} [value] */
export function commandField(value) {
  const input = exactInput({ value, placeholder: "Such as: make test" });
  return {
    node: field("Or a command of your own", input),
    input,
    /** @param {string | undefined} profile */
    or: (profile) =>
      input.value.trim() ? { command: ["sh", "-c", input.value.trim()] } : { profile: profile || null },
  };
}

/**
 * @param {keyof typeof CAUSES} cause
 * @param {{engine?: string, profile?: string, command?: string, failure?: string}} known
 */
export function composeRepair(cause, known = {}) {
  const place = placeFields(() => attempt(load));
  const engine = h("select", {}, ...options(Object.entries(PROVIDERS)));
  const profile = h("select");
  const attempts = h("input", { type: "number", min: 1, max: 10, value: 1, required: true });
  const command = commandField(known.command);
  const [autoApprove, interactive, worktree, detached] = [1, 2, 3, 4].map(() => h("input", { type: "checkbox" }));
  const request = h("textarea", { rows: 4 });
  const run = h("input", { type: "text", inputmode: "numeric" });
  const review = h("div", { class: "review", "aria-live": "polite" });
  const start = button("Start the repair", launch, "primary");
  const settings = h(
    "div",
    {},
    cause === "request" && field("Request", request),
    cause === "ci" && field("The id of the GitHub Actions run", run),
    h("div", { class: "row" }, field("Provider", engine), field("Build", profile), field("Attempts", attempts)),
    command.node,
    h(
      "div",
      { class: "row" },
      choice(autoApprove, "Auto-approve"),
      choice(interactive, "Let the agent ask me"),
      cause !== "conflicts" && choice(worktree, "In a worktree"),
      choice(detached, "Keep it running if I close this page"),
    ),
  );
  const node = dialog(CAUSES[cause], place.node, settings, review, actions(start));
  /** Only the newest answer from the server is shown. */
  let version = 0;
  let typing = 0;
  /** The controls whose choice a repository's defaults must not replace. */
  const touched = new Set();
  /** What was ticked, for each provider, since it means something else to each. @type {Map<string, boolean>} */
  const autoApproves = new Map();
  let repository = "";

  const describe = () => ({
    ...place.read(),
    engine: engine.value,
    ...command.or(profile.value),
    attempts: attempts.valueAsNumber,
    auto_approve: autoApproves.get(engine.value),
    detached: detached.checked,
    interactive: interactive.checked,
    worktree: worktree.checked || null,
    ...{
      build: {},
      request: { request: request.value },
      conflicts: { conflicts: true },
      ci: { ci_run: run.value.trim() },
    }[cause],
  });

  function outdate() {
    clearTimeout(typing);
    start.disabled = true;
    return ++version;
  }

  async function load() {
    const asked = place.read();
    outdate();
    review.replaceChildren();
    /** @type {Repository} */
    const found = await get("repository", asked);
    if (JSON.stringify(asked) !== JSON.stringify(place.read())) return;
    const wanted = touched.has(profile) ? profile.value : known.profile;
    const names = found.profiles.map(({ name }) => name);
    fill(profile, options(names.length > 0 ? names : [["", "None"]], wanted));
    if (!touched.has(engine)) engine.value = known.engine ?? found.engine;
    await check();
  }

  async function check() {
    const own = outdate();
    if ((cause === "request" && request.value.trim() === "") || (cause === "ci" && run.value.trim() === ""))
      return void review.replaceChildren();
    /** @type {Plan | string} */
    const plan = attempts.checkValidity()
      ? await post("repair-plans", describe()).catch(messageOf)
      : "Give from 1 to 10 attempts.";
    if (own !== version) return;
    if (typeof plan === "string") return void review.replaceChildren(note(plan, "bad"));
    const { profile: build, problem } = plan;
    [repository, autoApprove.checked] = [plan.repository, plan.auto_approve];
    const shown = facts([
      ["Repository", plan.repository],
      ["Working folder", plan.folder],
      ["Build", build ? buildLine(build) : "None, so the outcome will be unverified"],
      ["Failed stage", known.failure],
      ["Provider", PROVIDERS[plan.engine]],
      ["Model", plan.model],
      ["Auto-approve", `${plan.auto_approve ? "On" : "Off"}: ${plan.auto_approve_means}`],
      ["Closing this page", detached.checked ? "Leaves it running" : "Cancels it"],
      ["Note", plan.notes.join(" ")],
    ]);
    fill(review, [shown, problem && engineHelp({ host: place.read().host, engine: plan.engine }, problem, check)]);
    start.disabled = problem !== null;
  }

  async function launch() {
    if (panel.isRunning()) throw new Error("This tab is following another repair. Let it finish, or cancel it.");
    // What the person has been shown is what they consent to.
    const id = await startRepair({ ...describe(), auto_approve: autoApprove.checked });
    place.remember();
    node.close();
    panel.show({ id, repository });
  }

  settings.addEventListener("input", ({ target }) => {
    touched.add(target);
    if (target === autoApprove) autoApproves.set(engine.value, autoApprove.checked);
    outdate();
    typing = setTimeout(check, [request, run, command.input].some((box) => box === target) ? TYPING_MS : 0);
  });
  node.classList.add("wide");
  node.addEventListener("close", outdate);
  (cause === "request" ? request : cause === "ci" ? run : engine).focus();
  attempt(load);
}
