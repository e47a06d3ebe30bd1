// Codex has a conversation of its own and a skill, and is logged out.

const assert = require("node:assert/strict");
const { writeFileSync } = require("node:fs");
const { api, browse, button, cue, menu, open, say, shoot, shootAll, speech } = require("./harness.cjs");

browse(async (page) => {
  const [dialog, codex] = [page.getByRole("dialog"), page.getByRole("region", { name: "codex" })];
  const [box, idle] = [page.getByRole("textbox", { name: "Message" }), () => button(page, "Send").waitFor()];
  await open(page, "Engines");
  await button(codex, "Sign in…").click();
  await dialog.getByText("ABCD-12345").waitFor();
  await shoot(page, "login");
  await cue("approve the login");
  while ((await api("engines/codex/login")).status === "waiting") await page.waitForTimeout(100);
  await page.evaluate(() => dispatchEvent(new Event("focus")));
  await codex.getByText(/dummy@example.invalid · plus plan/).waitFor();
  await codex.getByText(/1% of the 5-hour limit/).waitFor();
  await shootAll(page, "engines");

  await button(codex, "Its conversations…").click();
  await dialog.getByRole("button", { name: /from its own terminal/ }).waitFor();
  await shoot(page, "adopt");
  await dialog.getByRole("button", { name: /from its own terminal/ }).click();
  await speech(page, "from its own terminal").waitFor();

  await menu(page, "Settings…");
  await dialog.getByLabel("Title").fill("Adopted");
  await dialog.getByLabel("Posture").selectOption("Ask");
  await dialog.getByLabel("Tokens").fill("90000");
  await button(dialog, "Add a rule").click();
  await dialog.getByLabel("Pattern").fill("touch  ../ruled");
  await shootAll(page, "settings");
  await page.keyboard.press("Escape");
  await button(dialog, "Stay").click();
  await button(dialog, "Save").click();
  await page.getByRole("heading", { name: "Adopted", level: 1 }).waitFor();
  await say(page, "run-escalated: touch ../ruled\nsay: ruled");
  await page.getByText("Accepted by the rule for touch ../ruled").waitFor();
  await page.getByText("Budget: 90K tokens").waitFor();
  await page.getByText(/\d+% context/).waitFor();
  await idle();
  await menu(page, "Settings…");
  await dialog.getByLabel("Posture").selectOption("Write");
  await button(dialog, "Save").click();
  await page.locator(".top", { hasText: "workspace-write" }).waitFor();

  await button(page, "Model").click();
  await page.getByLabel("Effort").fill("high");
  await button(page, "Plan").click();
  await box.pressSequentially("$gre");
  await page.getByRole("option", { name: /About greet/ }).click();
  await box.pressSequentially("@drft");
  await page.getByRole("option", { name: "@draft.txt" }).waitFor();
  await shoot(page, "composer");
  await box.press("Enter");
  assert.equal(await box.inputValue(), "$greet @draft.txt ");
  await say(page, "$greet @draft.txt \npatch: unmade\nlines: <proposed_plan>|Wait.|</proposed_plan>");
  await page.getByText("That is a plan").waitFor();
  assert.equal(await button(page, "Plan").getAttribute("aria-pressed"), "false");
  await idle();

  await menu(page, "Have the changes reviewed");
  await page.locator(".findings", { hasText: "src/a.txt:2-3" }).waitFor();
  await idle();

  await say(page, "run: until test -e go; do sleep 0.1; done\nfail: 429 usage_limit_reached 3600");
  await say(page, "say: later");
  writeFileSync("go", "");
  await button(page, "Run the queue").waitFor();
  await shoot(page, "quota");
  assert.doesNotMatch(await page.locator("main").innerText(), /\d\dT\d\d:/);
  await button(page, "Run the queue").click();
  await speech(page, /^later$/).waitFor();
});
