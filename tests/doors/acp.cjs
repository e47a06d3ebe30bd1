const assert = require("node:assert/strict");
const { execFileSync, spawn } = require("node:child_process");
const { once } = require("node:events");
const fs = require("node:fs");
const { edit, until } = require("./editor.cjs");

const cli = (...words) => execFileSync(process.env.TURNWIRE, words, { encoding: "utf8" });
const openAsk = (session) => /turnwire answer \S+ (\S+)/.exec(cli("log", session))[1];

const scenes = {
  work: () =>
    edit([], async (editor) => {
      const { sessionId, modes } = await editor.open();
      assert.equal(modes.currentModeId, "ask");
      assert(!modes.availableModes.some((mode) => mode.id === "unrestricted"));

      const image = { type: "image", mimeType: "image/png", data: fs.readFileSync(process.env.IMAGE, "base64") };
      assert.equal(await editor.say(sessionId, "stream: 5 0.2", image), "end_turn");
      assert.equal(editor.text(), "0 1 2 3 4 ");
      assert(editor.all("agent_message_chunk").length > 1 && editor.all("user_message_chunk").length === 0);

      let turn = editor.say(sessionId, "run-escalated: touch ran; echo '```'\nrun-escalated: touch refused\nsay: over");
      const card = await editor.card();
      assert.equal(card.toolCall.title, "touch ran; echo '```'");
      card.choose("allow_once");
      (await editor.card()).choose("reject_once");
      assert.equal(await turn, "end_turn");
      assert(fs.existsSync("ran") && !fs.existsSync("refused"));
      assert.deepEqual(
        editor
          .all("tool_call")
          .map((call) => call.kind)
          .slice(0, 1),
        ["execute"],
      );
      assert.equal(editor.all("tool_call_update").at(-1).status, "failed");

      turn = editor.say(sessionId, "stream: 9000 0.1");
      const before = editor.updates.length;
      await until(() => editor.updates.length > before);
      await assert.rejects(editor.call("session/set_mode", { sessionId, modeId: "read-local" }), /between turns/);
      await editor.cancel(sessionId);
      assert.equal(await turn, "cancelled");

      await assert.rejects(editor.call("session/set_mode", { sessionId, modeId: "unrestricted" }), /--max-posture/);
      await editor.call("session/set_mode", { sessionId, modeId: "workspace-write" });
      await editor.say(sessionId, `patch: ${process.cwd()}/made`);
      const diff = editor.all("tool_call").findLast((call) => call.kind === "edit").content[0];
      assert.deepEqual(diff, { type: "diff", path: `${process.cwd()}/made`, oldText: null, newText: "hello\n" });
      await editor.call("session/set_mode", { sessionId, modeId: "read-local" });
      await editor.say(sessionId, `patch: ${process.cwd()}/unmade`);
      assert(fs.existsSync("made") && !fs.existsSync("unmade"));
    }),

  async return() {
    const script = "run-escalated: echo once >> count\nsay: done";
    for (const flags of [["--keep", "5m"], []]) {
      const id = await edit(flags, async (editor) => {
        const { sessionId } = await editor.open();
        await editor.say(sessionId, "say: first");
        editor.say(sessionId, script).catch(() => {});
        await editor.card();
        editor.dies = true;
        return sessionId;
      });
      await edit(flags, async (editor) => {
        const { sessions } = await editor.call("session/list", { cwd: process.cwd() });
        assert.deepEqual([sessions[0].sessionId, sessions[0].title], [id, "say: first"]);
        await editor.load(id);
        assert.equal(editor.text("user_message_chunk"), `say: first${script}`);
        assert(editor.all("tool_call").length > 0);
        if (flags.length > 0) {
          (await editor.card()).choose("allow_once");
          await until(() => editor.text() === "firstdone");
        } else {
          assert.match(editor.text(), /^first\s+\(turn lost/);
        }
        assert.equal(await editor.say(id, "say: again"), "end_turn");
        assert.equal(fs.readFileSync("count", "utf8"), "once\n");
      });
    }
  },

  elsewhere: () =>
    edit([], async (editor) => {
      const { sessionId } = await editor.open();
      const turn = editor.say(sessionId, "plan\nrun-escalated: touch ran\nrun-escalated: touch refused\nsay: done");
      const [first, headers] = [await editor.card(), { authorization: `Bearer ${process.env.TURNWIRE_TOKEN}` }];
      const answered = await fetch(`${process.env.URL}/v1/sessions/${sessionId}/approvals/${openAsk(sessionId)}`, {
        method: "POST",
        headers: { ...headers, "content-type": "application/json" },
        body: '{"decision": "accept"}',
      });
      assert.equal(answered.status, 200);
      await until(() => first.signal.aborted);
      first.choose("reject_once");
      const second = await editor.card();
      cli("answer", sessionId, openAsk(sessionId), "decline");
      await until(() => second.signal.aborted);
      assert.equal(await turn, "end_turn");
      assert(fs.existsSync("ran") && !fs.existsSync("refused"));
      assert.deepEqual(
        editor.all("plan")[0].entries.map((entry) => entry.status),
        ["completed", "in_progress"],
      );
      assert(editor.all("usage_update").at(-1).size > 1000);

      cli("run", "--resume", sessionId, "say: from a terminal");
      await until(() => editor.text().endsWith("from a terminal"));
      assert.equal(editor.text("user_message_chunk"), "say: from a terminal");
    }),

  extras: () =>
    edit(["--budget", "tool_calls=3", "-c", "features.default_mode_request_user_input=true"], async (editor) => {
      const server = { name: "the kit", env: [], ...JSON.parse(process.env.SERVER) };
      const { sessionId } = await editor.open({ mcpServers: [server] });
      const offer = await until(() => editor.all("available_commands_update")[0]);
      assert.deepEqual(
        offer.availableCommands.slice(0, 4).map((command) => command.name),
        ["plan", "review", "compact", "greet"],
      );
      const link = { type: "resource_link", name: "a", uri: "file:///my%20file" };
      const resource = { type: "resource", resource: { uri: "file:///unsaved", text: "unsaved words" } };
      await editor.say(sessionId, "/greet look at", link, resource);

      let turn = editor.say(sessionId, "mcp: the_kit.touch\nask");
      for (const choice of ["allow_once", "blue", "alpha"]) (await editor.card()).choose(choice);
      await turn;
      // Codex gives the model its answers in any order.
      assert.deepEqual(JSON.parse(editor.text().split("result: ").at(-1)).answers, {
        colour: { answers: ["blue"] },
        name: { answers: ["alpha"] },
      });
      assert.equal(await editor.say(sessionId, "run: true\n".repeat(9)), "max_turn_requests");
      await assert.rejects(editor.say(sessionId, "fail: 400"), /turn failed/);

      await assert.rejects(editor.say(sessionId, ""), { code: -32602 });
      await assert.rejects(editor.load("s_nobody"), { code: -32002 });
      await assert.rejects(editor.open({ cwd: "/nowhere" }), /cannot work in/);
      await assert.rejects(editor.call("session/delete", { sessionId }), { code: -32601 });
      turn = editor.say(sessionId, "hang");
      await editor.call("session/close", { sessionId });
      assert.equal(await turn, "cancelled");
    }),

  async shared() {
    const listed = () => JSON.parse(cli("sessions", "--json"));
    await edit(["--worktree", "--session-budget", "tool_calls=1"], async (editor) => {
      const unused = await editor.open();
      const checkout = listed()[0].worktree.path;
      await editor.call("session/close", { sessionId: unused.sessionId });
      assert(listed().length === 0 && !fs.existsSync(checkout));

      const { sessionId } = await editor.open();
      assert.equal(await editor.say(sessionId, "run: true\n".repeat(9)), "max_turn_requests");
      await assert.rejects(editor.say(sessionId, "say: more"), /was not sent.*budget/);
      assert.equal(listed()[0].queued, 0);
    });
    await edit(["--posture", "read-local"], async (editor) => {
      const server = { name: "kit", env: [], ...JSON.parse(process.env.SERVER) };
      const { sessionId } = await editor.open({ mcpServers: [server] });
      await editor.load(sessionId);
      cli("run", "--resume", sessionId, "--posture", "ask", "say: wider");
      await assert.rejects(editor.say(sessionId, `patch: ${process.cwd()}/unmade`), /widened to ask/);
      assert(editor.all("current_mode_update")[0].currentModeId === "ask" && !fs.existsSync("unmade"));

      const other = spawn(process.env.TURNWIRE, ["run", "--resume", sessionId, "stream: 20 0.1"], { stdio: "ignore" });
      const exited = once(other, "exit");
      await until(() => editor.text().includes("0 1 "));
      await editor.call("session/close", { sessionId });
      assert.deepEqual(await exited, [0, null]);
    });
    await edit(["--keep", "1m"], async (editor) => {
      const { sessionId } = await editor.open();
      await editor.say(
        sessionId,
        'call: spawn_agent {"message":"run: until test -e go; do sleep 0.1; done; touch late"}\nsay: parent',
      );
      await assert.rejects(editor.call("session/set_mode", { sessionId, modeId: "read-local" }), /sub-agents/);
    });
    fs.writeFileSync("go", "");
    await until(() => fs.existsSync("late"));
    cli("stop", listed()[0].id);
  },

  many: () =>
    edit([], async (editor) => {
      for (let count = 0; count < 103; count++) await editor.say((await editor.open()).sessionId, "deltas 1");
      const first = await editor.call("session/list", {});
      const second = await editor.call("session/list", { cursor: first.nextCursor });
      assert.equal(new Set([...first.sessions, ...second.sessions].map((info) => info.sessionId)).size, 103);

      const { sessionId } = await editor.open();
      for (const show of [() => editor.say(sessionId, "deltas 100000"), () => editor.load(sessionId)]) {
        editor.updates.length = 0;
        await show();
        assert(editor.text() === "word ".repeat(100000));
      }
    }),
};

scenes[process.argv[2]]().then(() => console.log("played"));
