const assert = require("node:assert/strict");
const { writeFileSync } = require("node:fs");
const { api, browse, button, menu, open, say, speech } = require("./harness.cjs");

browse(async (page) => {
  const transcript = page.getByRole("region", { name: "Transcript" });
  const idle = () => button(page, "Send").waitFor();
  await api("sessions", { id: "main", cwd: ".", posture: "ask", title: "Main" });
  await api("sessions", { id: "other", cwd: ".", title: "Other" });
  await open(page, /^Main/);

  await say(page, "run: until test -e ../enough; do echo tick; sleep 0.02; done\nhang");
  const deltas = async () =>
    (await api("sessions/main/events?limit=1000")).events.filter(({ kind }) => kind === "tool_delta").length;
  while ((await deltas()) < 220) await page.waitForTimeout(200);
  await page.reload();
  await page.locator(".prompt", { hasText: "until test" }).waitFor();
  await page.locator(".tool", { hasText: "$ until test" }).locator("pre", { hasText: "tick" }).waitFor();
  assert.equal(await page.getByText("An earlier call").count(), 0);
  writeFileSync("../enough", "");
  await button(page, "Stop").click();
  await idle();

  // While text streams, a small scroll and a selection both stay.
  await say(page, `lines: ${"line|".repeat(60)}`);
  await idle();
  await say(page, "stream: 9000 0.05");
  await speech(page, " 19 20 ").waitFor();
  await transcript.hover();
  await page.mouse.wheel(0, -12);
  await button(page, "Jump to the end").waitFor();
  const top = () => transcript.evaluate((node) => node.scrollTop);
  const count = async () => (await speech(page, "0 1 2 3").textContent()).split(" ").length;
  await page.waitForTimeout(300);
  await speech(page, "0 1 2 3")
    .locator("p")
    .evaluate((node) => getSelection().setBaseAndExtent(node.firstChild, 0, node.firstChild, 3));
  const [before, words] = [await top(), await count()];
  await speech(page, ` ${words + 40} `).waitFor();
  assert.deepEqual([await top(), await page.evaluate(() => String(getSelection()))], [before, "0 1"]);
  await button(page, "Stop").click();
  await idle();

  // Code that grows stays scrolled sideways.
  const scrolled = await page.evaluate(async () => {
    const { prepare, showMarkdown } = await import("./markdown.js");
    const texts = ["", "\nmore"].map((end) => `\`\`\`\n${"wide".repeat(200)}${end}`);
    await prepare(texts);
    const node = document.querySelector(".speech");
    showMarkdown(node, texts[0]).querySelector("pre").scrollLeft = 100;
    const { scrollLeft, textContent } = showMarkdown(node, texts[1]).querySelector("pre");
    return [scrollLeft, textContent.includes("more")];
  });
  assert.deepEqual(scrolled, [100, true]);

  // Only the last try of an answer shows.
  await say(page, "say: half an answer\ncut");
  await page.locator(".transcript .note.bad").waitFor();
  assert.equal(await page.locator(".speech:visible", { hasText: "half an answer" }).count(), 1);
  await idle();

  await say(page, "run-escalated: echo \u202eabc");
  await page.locator(".ask pre", { hasText: "⟨U+202E⟩abc" }).waitFor();
  await button(page, "Stop").click();
  await idle();

  await page.evaluate(async () => {
    const card = (await import("./asks.js")).askCard("main");
    card.take({ kind: "approval_request", payload: { id: "a", type: "form", title: "A form", options: [] } });
    document.querySelector(".flow").append(card.node);
  });
  await page.getByLabel("The form's values").fill("name: Ada");
  await button(page, "Answer").click();
  await page.locator("#toast", { hasText: "Give the values as one JSON object" }).waitFor();

  // A slow fork does not take the page, or half a prompt, with it.
  let release;
  await page.route("**/fork", (route) => (release = () => route.continue()), { times: 1 });
  await menu(page, "Fork");
  await page.getByText("Forking “Main”…").waitFor();
  await open(page, /^Other/);
  await page.getByRole("heading", { name: "Other" }).waitFor();
  await page.getByRole("textbox", { name: "Message" }).fill("half a prompt");
  await release();
  await page.getByRole("link", { name: "The fork of “Main” is ready." }).waitFor();
  assert(page.url().endsWith("#other"));

  await say(page, "say: one");
  await speech(page, "one").waitFor();
  await idle();
  await page.route(/before=end&limit=200/, async (route) => {
    const json = await (await route.fetch()).json();
    const { turn } = json.events.find(({ kind }) => kind === "input");
    const like = (kind, payload) => ({ ...json.events.at(-1), turn, kind, payload });
    json.events.push(
      like("plan", { steps: 7 }),
      like("notice", { code: "attachment_dropped", message: "a.png was left out" }),
    );
    json.events.push(like("notice", { code: "other", message: "resets at 2030-06-15T10:00:00Z" }));
    await route.fulfill({ json });
  });
  await page.reload();
  await page.getByText(/of the kind plan, is unreadable here/).waitFor();
  await page.locator(".prompt .warn", { hasText: "a.png was left out" }).waitFor();
  await page.getByText(/^resets at Jun 15, 2030/).waitFor();
});
