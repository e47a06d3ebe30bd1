const assert = require("node:assert/strict");
const { browse, button, cue, shootAll } = require("./harness.cjs");

const { URL, TURNWIRE_TOKEN } = process.env;

browse(async (page, context) => {
  await button(page, "New session").waitFor();
  for (const mistyped of ["wrong", "tök€n"]) {
    await page.goto(`${URL}/#token=${mistyped}`);
    await page.getByText("You are still signed in.").waitFor();
    await page.reload();
    await button(page, "New session").waitFor();
  }
  const { errors, manifest } = await (await context.newCDPSession(page)).send("Page.getAppManifest");
  assert.deepEqual([errors, manifest.display], [[], "kStandalone"]);

  const strangers = await context.browser().newContext();
  let stranger = await strangers.newPage();
  await stranger.goto(`${URL}/#token=tök€n`);
  await stranger.getByText("The server refused the token").waitFor();
  await stranger.getByText(/TURNWIRE_TOKEN, or else in the file “token”/).waitFor();
  await shootAll(stranger, "sign-in");
  await stranger.getByLabel("Link or token").fill(` ${URL}/#token=${encodeURIComponent(TURNWIRE_TOKEN)} `);
  await stranger.getByLabel("Stay signed in").check();
  await button(stranger, "Continue").click();
  await button(stranger, "New session").waitFor();
  await stranger.close();
  stranger = await strangers.newPage();
  await stranger.goto(URL);
  await button(stranger, "Preferences").click();
  await button(stranger, "Sign out").click();
  await stranger.getByLabel("Link or token").waitFor();
  assert.equal(await stranger.evaluate(() => localStorage.getItem("token")), null);

  await page.getByRole("textbox", { name: "First message" }).fill("wait");
  await button(page, "Start").click();
  await page
    .getByRole("navigation")
    .getByText(/^Running/)
    .waitFor();
  await cue("suspend the server");
  await page.getByText(/does not answer/).waitFor();
  await page
    .getByRole("navigation")
    .getByText(/^Not known/)
    .waitFor();
  await cue("resume the server");
  await page
    .getByRole("navigation")
    .getByText(/^Running/)
    .waitFor();
});
