// Opens the page of the server under test, and fails on any error or foreign request in it.

const assert = require("node:assert/strict");
const { once } = require("node:events");
const axe = require("axe-core");
const { chromium, firefox } = require("playwright-core");

const { URL, TURNWIRE_TOKEN, CHROMIUM, FIREFOX, SCREENSHOTS } = process.env;
const origins = [URL];

exports.button = (scope, name) => scope.getByRole("button", { name, exact: true });
exports.speech = (page, text) => page.locator(".speech", { hasText: text }).last();

/** Takes a screenshot, and fails on whatever axe-core finds. */
exports.shoot = async (page, name) => {
  await page.screenshot({ path: `${SCREENSHOTS}/${name}.png`, animations: "disabled" });
  await page.evaluate(axe.source);
  const { violations } = await page.evaluate(() => window.axe.run({ resultTypes: ["violations"] }));
  const found = violations.map(({ id, nodes }) => `${id}: ${nodes[0].html.slice(0, 200)} ${nodes[0].failureSummary}`);
  assert.deepEqual(found, [], name);
};

/** The same in the dark, and on a phone, where nothing may be wider than the screen. */
exports.shootAll = async (page, name) => {
  const size = page.viewportSize();
  await exports.shoot(page, name);
  await page.emulateMedia({ colorScheme: "dark" });
  await exports.shoot(page, `${name}-dark`);
  await page.emulateMedia({ colorScheme: "light" });
  await page.setViewportSize({ width: 375, height: 720 });
  await exports.shoot(page, `${name}-phone`);
  const tooWide = (nodes) => nodes.filter((node) => node.scrollWidth > innerWidth).map((node) => node.className);
  assert.deepEqual(await page.locator("html, .page, .transcript, .diffs, dialog").evaluateAll(tooWide), [], name);
  await page.setViewportSize(size);
};

exports.say = async (page, text) => {
  const box = page.getByRole("textbox", { name: "Message", exact: true });
  await box.fill(text);
  await Promise.all([page.waitForResponse(/prompts$/), box.press("Enter")]);
};

exports.menu = async (page, name) => {
  await exports.button(page, "Session actions").click();
  await exports.button(page, name).click();
};

exports.open = (page, title) => page.getByRole("navigation").getByRole("link", { name: title }).click();

/** A request of another client's. */
exports.api = async (path, body) => {
  const headers = { authorization: `Bearer ${TURNWIRE_TOKEN}` };
  const reply = await fetch(`${origins.at(-1)}/v1/${path}`, {
    headers,
    ...(body && { method: "POST", body: JSON.stringify(body) }),
  });
  assert(reply.ok, `${path}: ${reply.status} ${await reply.clone().text()}`);
  return reply.json();
};

/** Has the test do something to the world. If that starts a new server, it gives the link to it. */
exports.cue = async (name) => {
  console.log(name);
  const origin = String(await once(process.stdin.resume(), "data")).trim();
  process.stdin.pause();
  if (origin) origins.push(origin);
  return `${origin}/#token=${encodeURIComponent(TURNWIRE_TOKEN)}`;
};

/** Neither browser can look a name up. */
const launch = () =>
  FIREFOX
    ? firefox.launch({
        channel: "moz-firefox",
        executablePath: FIREFOX,
        firefoxUserPrefs: { "network.dns.disabled": true, "network.proxy.type": 0 },
      })
    : chromium.launch({
        executablePath: CHROMIUM,
        args: [
          "--disable-gpu",
          "--disable-quic",
          "--no-proxy-server",
          "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ],
      });

exports.browse = async (steps) => {
  const browser = await launch();
  const context = await browser.newContext({ viewport: { width: 1180, height: 800 } });
  const faults = [];
  context.setDefaultTimeout(60_000);
  context.on("weberror", (fault) => faults.push(fault.error().stack));
  context.on("dialog", (dialog) => faults.push(`a script ran: ${dialog.message()}`));
  context.on("console", (line) => /Content.Security|Trusted/.test(line.text()) && faults.push(line.text()));
  context.on("request", (request) => {
    const url = request.url();
    if (!origins.some((origin) => url.startsWith(origin)) || url.split("#")[0].includes("token"))
      faults.push(`requested ${url}`);
  });
  const page = await context.newPage();
  try {
    await page.goto(`${URL}/#token=${encodeURIComponent(TURNWIRE_TOKEN)}`);
    await steps(page, context);
    assert.deepEqual(faults, []);
  } catch (error) {
    console.error(error, faults);
    process.exitCode = 1;
    await page.screenshot({ path: `${SCREENSHOTS}/failure-${require("node:path").parse(process.argv[1]).name}.png` });
  } finally {
    await browser.close();
    process.stdin.destroy();
  }
};
