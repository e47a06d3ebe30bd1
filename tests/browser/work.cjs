const assert = require("node:assert/strict");
const { api, browse, button, menu, say, shoot, shootAll } = require("./harness.cjs");

browse(async (page) => {
  const dialog = page.getByRole("dialog");
  const turns = page.getByRole("link", { name: "Review this turn" });
  await button(page, "New session").click();
  await dialog.getByLabel("Posture").selectOption("Write");
  await dialog.getByRole("checkbox", { name: /worktree/ }).check();
  await button(dialog, "Create").click();
  await page.getByText(/turnwire\/s_/).waitFor();

  const edits = [
    "printf 'one\\n-- two\\nreturn a - b\\n' > kept",
    "printf 'one\\n-- 2\\nreturn a + b\\n' > kept; echo text > '<b>drop é\"d'; seq 4000 > long",
  ];
  for (const [count, edit] of edits.entries()) {
    await say(page, `run: ${edit}`);
    await turns.nth(count).waitFor();
    await button(page, "Send").waitFor();
  }
  await turns.last().click();
  const file = (name) => page.locator(".file-diff", { has: page.locator("summary", { hasText: name }) });
  await file('<b>drop é"d').locator(".line.added", { hasText: "text" }).waitFor();
  assert.deepEqual(await file("kept").locator("mark").allTextContents(), ["two", "-", "2", "+"]);
  assert.equal(await file("long").locator(".line").count(), 0);
  await button(file("kept"), "Comment on line 3").click();
  await page.getByRole("textbox", { name: "Your comment on kept:3" }).fill("Why a plus?");
  await shootAll(page, "review");
  await page.reload();
  assert.equal(await page.getByRole("textbox").inputValue(), "Why a plus?");
  await page.getByRole("navigation", { name: "Files" }).getByRole("button", { name: /^long/ }).click();
  await button(page, "Show more lines").click();
  await button(file("long"), "Comment on line 1500").waitFor();
  await button(page, "Send 1 comment").click();
  await page.locator(".flow:not(.queue) > .prompt", { hasText: "Why a plus?" }).waitFor();
  await button(page, "Send").waitFor();

  const rewind = async () => {
    await turns.last().click();
    await button(page, "Rewind…").click();
    await shoot(page, "go-back");
    await button(dialog, "Rewind").click();
    await dialog.waitFor({ state: "detached" });
  };
  await rewind();
  await page.locator(".card", { hasText: /Rewound.*From “/ }).waitFor();
  await page.getByText("removed <b>drop").waitFor();
  const rewound = page.locator(".prompt.rewound");
  for (const again of [() => page.reload(), () => shoot(page, "forgotten")]) {
    await rewound.filter({ hasText: "Why a plus?" }).waitFor();
    assert.deepEqual([await rewound.count(), await page.locator(".prompt").count()], [2, 3]);
    await again();
  }
  await menu(page, "Undo the last rewind");
  await page.getByText("restored <b>drop").waitFor();
  assert.equal(await page.locator(".rewound").count(), 0);
  await page.getByRole("link", { name: "Changes", exact: true }).click();
  await button(file("kept"), "Comment on line 2").click();
  await page.getByRole("textbox").fill("Why 2?");
  await api(`sessions/${/#([\w-]+)/.exec(page.url())[1]}/rewind`, { turn: 2, files_only: true });
  await page.getByRole("button", { name: /^This may have changed/ }).click();
  await page.getByRole("textbox", { name: /a line that has changed since/ }).waitFor();
  await button(page, "Discard").click();
  assert(await page.getByRole("button", { name: /^Send/ }).isHidden());
  await page.goBack();
  await page.getByText("removed <b>drop").nth(1).waitFor();
  await shoot(page, "rewound");
  const undo = (count) => page.locator(".card", { hasText: /^Undid/ }).nth(count);
  const change = (body) => api(`sessions/${/#([\w-]+)/.exec(page.url())[1]}/rewind`, body);
  await change({ turn: 1, memory_only: true });
  await change({ turn: 1 });
  await rewound.nth(2).waitFor();
  for (const count of [1, 2]) {
    await change({ undo: true });
    await undo(count).waitFor();
    assert.equal(await rewound.count(), count === 1 ? 3 : 0);
  }

  await page.getByRole("link", { name: "Changes", exact: true }).click();
  await page.getByText("The whole session · 1 file +3 −0").waitFor();
  await button(page, "Commit…").click();
  await dialog.getByLabel("Commit message").fill("From the page");
  await button(dialog, "Commit").click();
  await page.getByText(/is now at/).waitFor();
  await button(page, "Merge…").click();
  await button(dialog, "Merge").click();
  await page.getByText(/^main is now at/).waitFor();

  await page.goBack();
  await button(page, "Go back…").first().click();
  await button(dialog, "Fork from here").click();
  await page.getByText(/^forked from session/).waitFor();
  await page.locator(".prompt", { hasText: "kept" }).waitFor();
});
