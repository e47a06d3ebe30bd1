const assert = require("node:assert/strict");
const { browse, button, open, say, shoot } = require("./harness.cjs");

const MARKDOWN = `Some *light*, **bold \`code\`**, snake_case_name, 2 * 3 * 4 and https://example.test/a_(b).
See src/**/*.rs and tests/**/*.py, and [main.rs](/path/main.rs:42).

    if __name__:

## Steps
1. One
   - inner
2. Two

| a | b |
|---|---|
| \`x\` | <i>y</i> |

> Quoted

\`\`\`html
<b>kept</b>
\`\`\``;

browse(async (page) => {
  const pages = [];
  page.on("request", (request) => /before=.*limit=\d{3}/.test(request.url()) && pages.push(request.url()));
  await open(page, /items 25000/);
  await page.getByText("done", { exact: true }).waitFor();
  const transcript = page.getByRole("region", { name: "Transcript" });
  assert(await transcript.evaluate((node) => node.scrollHeight - node.scrollTop - node.clientHeight < 2));
  assert.equal(pages.length, 1);

  // Paging backwards leaves what is being read where it is, and splits no call from its result.
  const calls = () => page.locator(".tool").count();
  const before = await calls();
  const anchor = await page.locator(".tool").nth(3).elementHandle();
  const top = await anchor.evaluate((node) => {
    node.closest(".transcript").scrollTop = 0;
    return node.getBoundingClientRect().top;
  });
  await page.waitForFunction((before) => document.querySelectorAll(".tool").length > before, before);
  assert(Math.abs((await anchor.evaluate((node) => node.getBoundingClientRect().top)) - top) < 2);
  assert.equal(await calls(), before + 100);
  assert.equal(await page.locator(".tool .busy").count(), 0);
  await button(page, "Jump to the end").click();

  // A transcript that keeps growing lets its start go.
  await say(page, "items 4000");
  await page.getByText("items 4000", { exact: true }).waitFor({ state: "detached" });
  await page.waitForFunction(() => document.querySelectorAll(".tool").length < 3000);
  await button(page, "Send").waitFor();

  // A queued prompt shows, and keeps its order, however many events have come since.
  await say(page, "wait");
  for (const text of ["items 150", "wait 2", "first", "second"]) await say(page, text);
  await button(page, "Stop").click();
  await page.locator(".flow:not(.queue) > .prompt", { hasText: "wait 2" }).waitFor();
  await page.reload();
  await page.locator(".queue .prompt", { hasText: "first" }).waitFor();
  assert.deepEqual(await page.locator(".prompt .plain").allTextContents(), ["wait 2", "first", "second"]);
  await button(page, "Stop").click();
  await page.locator(".speech", { hasText: "second" }).waitFor();

  // What is typed during a slow send stays, and a send that fails gives its text back.
  const box = page.getByRole("textbox", { name: "Message" });
  await page.route("**/prompts", (route) => box.fill("yesterday").then(() => route.continue()), { times: 1 });
  await say(page, "yes");
  await page.locator(".speech", { hasText: "yes" }).waitFor();
  await page.route("**/prompts", (route) => route.abort(), { times: 1 });
  await box.press("Enter");
  await page.locator("#toast", { hasText: "cannot be reached" }).waitFor();
  assert.equal(await box.inputValue(), "yesterday");

  // The stand-in says back what it is told.
  await say(page, MARKDOWN);
  const answer = page.locator(".speech", { hasText: "Quoted" });
  await answer.locator("pre", { hasText: "</b>" }).waitFor();
  assert.match(await answer.innerText(), /src\/\*\*\/\*.rs and tests\/\*\*\/\*.py, and main.rs \/path\/main.rs:42/);
  const texts = (selector) => answer.locator(selector).allTextContents();
  for (const [selector, expected] of Object.entries({
    em: ["light"],
    "strong code": ["code"],
    "a[rel*=noreferrer]": ["https://example.test/a_(b)"],
    h3: ["Steps"],
    "ol > li > ul > li": ["inner"],
    td: ["a", "b", "x", "<i>y</i>"],
    blockquote: ["Quoted"],
    strong: ["bold code"],
    pre: ["if __name__:", "<b>kept</b>"],
    "b, i": [],
  })) {
    assert.deepEqual(await texts(selector), expected, selector);
  }
  const odd = ["*", "**a ", "[", "[a](", "`", "> ", "- ", "1. \n", "|-|\n", "_a ", " ", "```\n", "# ", "-  -"];
  await page.evaluate(async (pieces) => {
    const { prepare, showMarkdown } = await import("./markdown.js");
    const texts = pieces.flatMap((first) => pieces.map((second) => (first + second).repeat(300)));
    await prepare(texts);
    for (const text of texts) showMarkdown(document.createElement("div"), text);
  }, odd);

  await page.setViewportSize({ width: 375, height: 720 });
  await say(page, "approvals 1");
  await button(page, "Accept").waitFor();
  await shoot(page, "phone");
  const fits = () =>
    page.evaluate(() =>
      [document.documentElement, document.querySelector(".transcript")].every((node) => node.scrollWidth <= innerWidth),
    );
  assert(await fits());
  await button(page, "☰ Menu").click();
  await page.keyboard.press("Escape");
  assert.equal(await button(page, "☰ Menu").getAttribute("aria-expanded"), "false");
  await button(page, "☰ Menu").click();
  await button(page, "Preferences").click();
  await page.getByLabel("Theme").selectOption("dark");
  await shoot(page, "preferences");
  await button(page, "Close").click();
  await shoot(page, "phone-list");
  assert.equal(await page.evaluate(() => getComputedStyle(document.documentElement).colorScheme), "dark");
  await open(page, /items 25000/);
  await button(page, "Accept").click({ trial: true });
  await button(page, "Accept").press("Enter");
  await page.getByText("Accepted", { exact: true }).waitFor();

  await button(page, "Session actions").click();
  await button(page, "Forget…").click();
  await button(page, "Forget").click();
  await page.getByText("What shall we work on?").waitFor();
});
