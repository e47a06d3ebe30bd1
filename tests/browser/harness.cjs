// Opens the page of the server under test, and fails on any error or foreign request in it.

const assert = require("node:assert/strict");
const { chromium } = require("playwright-core");

const { URL, TURNWIRE_TOKEN, CHROMIUM, SCREENSHOTS } = process.env;

exports.button = (scope, name) => scope.getByRole("button", { name, exact: true });
exports.shoot = (page, name) => page.screenshot({ path: `${SCREENSHOTS}/${name}.png`, animations: "disabled" });

exports.say = async (page, text) => {
  const box = page.getByRole("textbox", { name: "Message" });
  await box.fill(text);
  await Promise.all([page.waitForResponse(/prompts$/), box.press("Enter")]);
};

exports.browse = async (steps) => {
  const args = [
    "--disable-gpu",
    "--disable-quic",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
  ];
  const browser = await chromium.launch({ executablePath: CHROMIUM, args });
  const context = await browser.newContext({ viewport: { width: 1180, height: 800 } });
  const faults = [];
  context.setDefaultTimeout(60_000);
  context.on("weberror", (fault) => faults.push(fault.error().stack));
  context.on("dialog", (dialog) => faults.push(`a script ran: ${dialog.message()}`));
  context.on("console", (line) => /Content Security|Trusted/.test(line.text()) && faults.push(line.text()));
  context.on("request", (request) => {
    const url = request.url();
    if (!url.startsWith(URL) || url.split("#")[0].includes("token")) faults.push(`requested ${url}`);
  });
  const page = await context.newPage();
  try {
    await page.goto(`${URL}/#token=${encodeURIComponent(TURNWIRE_TOKEN)}`);
    await steps(page, context);
    assert.deepEqual(faults, []);
  } catch (error) {
    console.error(error, faults);
    await exports.shoot(page, "failure");
    process.exitCode = 1;
  } finally {
    await browser.close();
  }
};
