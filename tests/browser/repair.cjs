const assert = require("node:assert/strict");
const { execSync } = require("node:child_process");
const { readFileSync, writeFileSync } = require("node:fs");
const { api, browse, button, shoot } = require("./harness.cjs");

browse(async (page) => {
  const dialog = page.getByRole("dialog");
  const panel = page.getByRole("region", { name: "Repair", exact: true });
  const lines = async (scope) => (await scope.locator(".log").textContent()).split("\n").length;
  const modelHasAnswered = () => panel.locator(".log", { hasText: "while ! test -e go" }).waitFor();
  const options = () => page.getByRole("listbox").getByRole("option").allTextContents();
  const query = page.getByRole("combobox", { name: "Command" });
  const command = async (text) => {
    await page.keyboard.press("Control+k");
    await query.fill(text);
    await query.press("Enter");
  };

  await button(page, "Run a build").click();
  await page.getByRole("radio", { name: /python3 -m unittest/ }).waitFor();
  await button(page, "Run the build").click();
  await button(page, "Fix with OpenCode…").waitFor();
  await shoot(page, "build");
  assert.equal(await lines(dialog), 400);
  await dialog.getByText(/earlier lines are left out/).waitFor();

  // A missing engine, then one that is logged out.
  await button(page, "Fix with OpenCode…").click();
  await dialog.getByText(/npm install --prefix .* opencode-ai/).waitFor();
  assert(await button(page, "Start the repair").isDisabled());
  await button(page, "Re-check").click();
  await shoot(page, "install");
  await button(page, "Run this command").click();
  await dialog.getByText("opencode auth login", { exact: true }).waitFor();
  await button(page, "Re-check").waitFor();

  await page.getByLabel("Provider").selectOption("codex");
  await dialog.getByText(/Off: it does nothing under/).waitFor();
  await page.getByLabel("Auto-approve").check();
  await dialog.getByText(/^On: /).waitFor();
  await page.getByLabel("Provider").selectOption("opencode");
  await dialog.getByText(/^Off: /).waitFor();
  assert(!(await page.getByLabel("Auto-approve").isChecked()));
  await page.getByLabel("Provider").selectOption("codex");
  await dialog.getByText(/^On: /).waitFor();
  await page.getByLabel("Auto-approve").uncheck();
  await dialog.getByText(/^test: python3/).waitFor();
  await dialog.getByText("Cancels it").waitFor();
  await dialog.getByText("scripted, from the provider scripted").waitFor();
  await shoot(page, "consent");
  const { sessions } = await api("sessions");
  assert.equal(sessions.length, 1, "the offer alone starts nothing");
  await button(page, "Start the repair").click();
  await panel.getByText("The agent is at work").waitFor();
  await panel.getByText(/\d:\d\d elapsed · no estimate yet/).waitFor();

  // The panel stays hidden through a reload, new output and the verdict.
  await command("hide panel");
  await page.reload();
  await button(page, "Show the repair of workspace: The agent is at work").waitFor();
  writeFileSync("go", "");
  await button(page, "Show the repair of workspace: Fixed").waitFor();
  assert(await panel.isHidden());
  await command("restore panel");
  await panel.locator(".diff .added", { hasText: "return a + b" }).waitFor();
  await page.waitForFunction(() => document.querySelector(".panel .log").scrollTop > 50_000);
  await shoot(page, "verdict");
  assert.equal(await lines(panel), 5000);
  assert.match(readFileSync("calc.py", "utf8"), /a \+ b/);
  await panel.getByRole("heading", { name: "Repair of workspace" }).waitFor();
  await button(panel, "Undo…").click();
  await dialog.getByText("calc.py", { exact: true }).waitFor();
  assert.match(readFileSync("calc.py", "utf8"), /a \+ b/);
  await button(dialog, "Undo").click();
  await panel.getByText(/^Restored calc.py/).waitFor();
  await page.reload();
  await panel.getByRole("heading", { name: "Undone" }).waitFor();
  await page.getByRole("region", { name: "Finished" }).getByText("Undone").waitFor();

  await command("on request");
  await page.getByRole("textbox", { name: "Request" }).fill("Make it add.");
  await page.keyboard.press("Escape");
  await page.keyboard.press("Escape");
  await button(dialog, "Stay").click();
  await page.getByLabel("Auto-approve").check();
  await dialog.getByLabel("Folder", { exact: true }).fill(".");
  await Promise.all([page.waitForResponse(/repository\?/), page.keyboard.press("Tab")]);
  await button(page, "Start the repair").click({ trial: true });
  assert(await page.getByLabel("Auto-approve").isChecked());
  await button(page, "Start the repair").click();
  await panel.getByText("The agent is at work").waitFor();
  await panel.getByText(/should finish by|taking longer/).waitFor();
  await modelHasAnswered();
  await button(panel, "Cancel").click();
  await panel.getByRole("heading", { name: "Cancelled" }).waitFor();
  await button(panel, "Dismiss").click();

  // This agent changes what the test expects.
  await command("on request");
  await page.getByRole("textbox", { name: "Request" }).fill("Make it green.");
  await button(page, "Start the repair").click();
  await panel.getByRole("heading", { name: "Fixed: only with changed checks" }).waitFor();
  await panel
    .locator(".verdict")
    .getByText(/changes to its checks: test_calc.py$/)
    .waitFor();
  await shoot(page, "caveat");
  await button(panel, "Undo…").click();
  await button(dialog, "Undo").click();
  await panel.getByText(/^Restored test_calc.py/).waitFor();
  await button(panel, "Dismiss").click();

  await command("conflicts");
  await dialog.getByText(/no unresolved merge conflict/).waitFor();
  await page.keyboard.press("Escape");
  await command("CI run");
  await page.getByLabel("The id of the GitHub Actions run").fill("not a number");
  assert.doesNotMatch(await dialog.locator(".review .bad").innerText(), /line \d+ column|invalid type|--\w/);
  await page.keyboard.press("Escape");

  await page.keyboard.press("Control+k");
  await query.fill("rslv");
  assert.deepEqual(await options(), ["Resolve merge conflicts"]);
  await page.getByLabel("Match", { exact: true }).selectOption("substring");
  assert.deepEqual(await options(), []);
  await page.getByLabel("Match", { exact: true }).selectOption("regex");
  await query.fill("^fix .* (build|run)$");
  assert.deepEqual(await options(), ["Fix a failed build", "Fix a failed CI run"]);
  await shoot(page, "palette");
  await page.getByLabel("Match case").check();
  assert.deepEqual(await options(), []);
  await query.fill("(");
  await page.getByText("not a regular expression").waitFor();
  await page.getByLabel("Match", { exact: true }).selectOption("fuzzy");
  await page.keyboard.press("Escape");

  const launchAndCancel = async () => {
    await button(page, "Start the repair").click();
    await modelHasAnswered();
    await button(panel, "Cancel").click();
    await button(panel, "Dismiss").click();
  };
  const side = (name) => `echo ${name} > disputed; git add disputed; git commit -qm ${name}`;
  execSync(`git checkout -qb other; ${side("theirs")}; git checkout -q main; ${side("ours")}; ! git merge other`);
  await command("conflicts");
  await launchAndCancel();
  await command("CI run");
  await page.getByLabel("The id of the GitHub Actions run").fill("77");
  await launchAndCancel();
});
