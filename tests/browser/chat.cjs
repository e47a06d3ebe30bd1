const assert = require("node:assert/strict");
const { readFileSync } = require("node:fs");
const { browse, button, say, shoot, shootAll } = require("./harness.cjs");

browse(async (page, context) => {
  const speech = (text) => page.locator(".speech", { hasText: text }).last();
  const idle = () => button(page, "Send").waitFor();

  await button(page, "New session").click();
  assert(!page.url().includes("token"));
  const dialog = page.getByRole("dialog");
  await dialog.getByLabel("Folder", { exact: true }).fill("~/../workspace");
  await dialog.getByLabel("Posture").selectOption("Ask");
  await dialog.getByText(/asks you before anything more/).waitFor();
  assert.equal(await dialog.getByRole("option", { name: "Unrestricted" }).count(), 0);
  await dialog.getByLabel("Model", { exact: true }).fill("chosen");
  await shoot(page, "new-session");
  await button(page, "Create").click();

  // An approval shows, and settles, in every tab.
  await say(page, "Why do the tests fail? Mend it and commit.");
  await button(page, "Accept").waitFor();
  await page.locator("nav .badge", { hasText: "1" }).waitFor();
  await page.getByText("waits for approval").waitFor();
  assert.equal(await speech("That is mended").locator("strong").textContent(), "subtracted");
  assert.match(await page.locator(".tool pre").first().textContent(), /FAILED/);
  assert.equal(await page.locator(".plan li").count(), 2);
  await shootAll(page, "chat");
  const other = await context.newPage();
  await other.goto(page.url());
  await button(other, "Accept").click();
  await page.getByText("Accepted", { exact: true }).waitFor();
  await speech("Committed.").waitFor();
  await page.getByText(/^\d+ tokens in · \d+ out$/).waitFor();
  await page.locator("nav .badge").waitFor({ state: "detached" });
  await other.close();

  await say(page, "think\npatch: notes.txt\nask");
  await page.getByRole("radio", { name: /^green/ }).check();
  await page.locator(".ask fieldset").last().getByRole("textbox").fill("Ada");
  await shoot(page, "questions");
  await button(page, "Answer").click();
  await page.getByText("Answered", { exact: true }).waitFor();
  assert.match(await page.locator(".ask").last().innerText(), /colour\?\s+green\s.*called\?\s+Ada/is);
  await page.locator(".diff .added", { hasText: "+hello" }).first().waitFor();
  await idle();
  assert.equal(await page.locator(".thought[open]").count(), 0);
  assert.equal(await page.locator(".thought").count(), 1);

  // Neither a reload nor a lost connection costs a word, a queued prompt or a draft.
  await say(page, "stream: 150 0.06");
  await speech("0 1 2 3").waitFor();
  await say(page, "say: queued");
  await page.getByRole("textbox", { name: "Message" }).fill("a draft");
  await page.reload();
  await page.locator(".queue .prompt", { hasText: "say: queued" }).waitFor();
  assert.match(await page.locator(".speech.live").textContent(), /^0 1 2 3 /);
  assert.equal(await page.getByRole("textbox", { name: "Message" }).inputValue(), "a draft");
  await context.setOffline(true);
  await page.evaluate(() => window.stop());
  await page.getByText("The server cannot be reached").waitFor();
  await context.setOffline(false);
  await speech(/^queued$/).waitFor();
  await speech("148 149").waitFor();
  const counted = await page.locator(".speech", { hasText: "0 1 2 3" }).textContent();
  assert.equal(counted.trim(), [...Array(150).keys()].join(" "));
  const order = await page.locator(".flow > :is(.prompt, .speech)").allTextContents();
  assert.deepEqual(
    order.slice(-4).map((text) => text.slice(0, 11)),
    ["You: stream", "0 1 2 3 4 5", "You: say: q", "queued"],
  );

  const markup = "<img src=x onerror=alert(1)><script>alert(2)</script>";
  await say(page, `say: ${markup} [click](javascript:alert(3)) ![pixel](https://example.test/a.png)`);
  await speech("Image: pixel").waitFor();
  assert.equal(await speech("pixel").textContent(), `${markup} click javascript:alert(3) Image: pixel`);
  assert.equal(await page.locator(".transcript :is(img, script, [href^=javascript])").count(), 0);
  await idle();

  await say(page, "run-escalated: true");
  await button(page, "Decline").or(button(page, "Cancel the turn")).first().waitFor();
  await page.getByRole("textbox", { name: "Message" }).fill("say: steered");
  await button(page, "Steer").click();
  await page.locator(".queue .prompt").or(page.getByText("Steered into the running turn")).first().waitFor();
  await button(page, "Accept").click();
  await speech(/^steered$/).waitFor();
  await page.getByText("Steered into the running turn").waitFor();
  await idle();

  await say(page, "hang");
  await page.locator(".flow:not(.queue) > .prompt", { hasText: "hang" }).waitFor();
  await page.getByText("Waiting for the model…").waitFor();
  await button(page, "Stop").click();
  await page.getByText("Interrupted", { exact: true }).waitFor();
  await idle();

  await say(page, "run-escalated: true\nfail: 401");
  await say(page, "say: held");
  await button(page, "Accept").click();
  await page.locator("nav", { hasText: "Held" }).waitFor();
  await page.reload();
  await page.getByText("codex login", { exact: true }).waitFor();
  assert(await button(page, "Stop").isHidden());
  await button(page.locator(".banner"), "Run the queue").click();
  await speech(/^held$/).waitFor();
  await page.getByText("codex login", { exact: true }).waitFor({ state: "detached" });
  assert.equal(await page.locator(".transcript .note.bad").count(), 1);
  await say(page, "fail: 401");
  await page.getByText("codex login", { exact: true }).waitFor();
  await idle();
  await page.reload();
  await page.getByText("codex login", { exact: true }).waitFor();
  assert.match(await page.title(), /^Why do the tests fail/);

  const give = (how, name, type, bytes) =>
    page.getByRole("textbox", { name: "Message" }).evaluate(
      (box, [how, name, type, bytes]) => {
        const data = new DataTransfer();
        data.items.add(new File([new Uint8Array(bytes)], name, { type }));
        const options = { bubbles: true, clipboardData: data, dataTransfer: data };
        box.dispatchEvent(how === "paste" ? new ClipboardEvent(how, options) : new DragEvent(how, options));
      },
      [how, name, type, [...bytes]],
    );
  await give("paste", "green", "", readFileSync(`${__dirname}/../../fixtures/green.png`));
  await give("drop", "words.txt", "text/plain", Buffer.from("dropped words"));
  await give("drop", "paper.pdf", "application/pdf", Buffer.from("%PDF-1.4"));
  await page.getByText("codex cannot take paper.pdf").waitFor();
  await page.getByRole("link", { name: "turnwire" }).click();
  await page.getByText("What shall we work on?").waitFor();
  await page.goBack();
  await say(page, "say: seen");
  await speech(/^seen$/).waitFor();
  assert.deepEqual(await page.locator(".prompt .chip").allTextContents(), ["green", "words.txt"]);
});
