const { browse, button, say, shoot } = require("./harness.cjs");

browse(async (page) => {
  const dialog = page.getByRole("dialog");
  const menu = async (name) => {
    await button(page, "Session actions").click();
    await button(page, name).click();
  };
  await button(page, "New session").first().click();
  await dialog.getByRole("radio", { name: /^Write/ }).check();
  await dialog.getByRole("checkbox", { name: /worktree/ }).check();
  await button(dialog, "Create").click();
  await page.getByText(/turnwire\/s_/).waitFor();

  for (const [count, name] of ["kept", "'<b>dropped'"].entries()) {
    await say(page, `run: echo text > ${name}`);
    await page.getByText("All changes of this turn").nth(count).waitFor();
  }
  await menu("Show all changes");
  await dialog.getByText("added <b>dropped +1 −0").waitFor();
  await button(dialog, "Close").click();

  const rewind = async () => {
    await button(page, "Go back…").last().click();
    await shoot(page, "go-back");
    await button(dialog, "Rewind").click();
    await dialog.waitFor({ state: "detached" });
  };
  await rewind();
  await page.getByText("removed <b>dropped").waitFor();
  await menu("Undo the last rewind");
  await page.getByText("restored <b>dropped").waitFor();
  await rewind();
  await shoot(page, "rewound");

  await menu("Commit…");
  await dialog.getByLabel("Commit message").fill("From the page");
  await button(dialog, "Commit").click();
  await dialog.getByText(/is now at/).waitFor();
  await button(dialog, "Close").click();
  await menu("Merge…");
  await button(dialog, "Merge").click();
  await dialog.getByText(/^main is now at/).waitFor();
  await button(dialog, "Close").click();

  await button(page, "Go back…").first().click();
  await button(dialog, "Fork from here").click();
  await page.getByText(/^forked from session/).waitFor();
  await page.locator(".prompt", { hasText: "kept" }).waitFor();
});
