// The official MCP client. It fails on any frame that does not fit the schemas that its makers publish with it.
const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const fs = require("node:fs");
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");
const { until } = require("./editor.cjs");

const cli = (...words) => execFileSync(process.env.TURNWIRE, words, { encoding: "utf8" });

async function connect(flags, steps) {
  const client = new Client({ name: "test", version: "1" });
  client.onerror = (error) => {
    console.error(error);
    process.exit(1);
  };
  const args = ["mcp", "--engine", process.env.ENGINE, ...flags];
  await client.connect(new StdioClientTransport({ command: process.env.TURNWIRE, args, env: process.env }));
  const call = async (name, given = {}) => {
    const result = await client.callTool({ name, arguments: given });
    if (result.isError) throw new Error(result.content[0].text);
    assert.deepEqual(JSON.parse(result.content[0].text), result.structuredContent);
    return result.structuredContent;
  };
  await steps(call, client);
  await client.close();
}

const scenes = {
  work: () =>
    connect(["--max-posture", "workspace-write"], async (call, client) => {
      assert.equal((await client.listTools()).tools.length, 7);
      const { session, answer } = await call("start_agent", { prompt: `patch: ${process.cwd()}/unmade\nsay: one` });
      assert.equal(answer, "one");
      const sent = await call("send_prompt", { session, prompt: "stream: 3 0.5", wait_seconds: 0 });
      assert.equal(sent.status, "running");
      assert.equal((await call("wait_for_turn", { session, turn: sent.turn })).answer, "0 1 2 ");
      assert.match((await call("read_transcript", { session })).text, /\none\n[^]*› stream: 3 0.5/);

      const writer = await call("start_agent", { prompt: "hello", posture: "workspace-write", worktree: true });
      await call("send_prompt", { session: writer.session, prompt: `patch: ${writer.worktree.path}/made` });
      assert.match((await call("show_diff", { session: writer.session })).diff, /^\+hello$/m);
      assert(!fs.existsSync("made") && !fs.existsSync("unmade"));
      const { sessions } = await call("list_sessions");
      assert.deepEqual(
        sessions.map((info) => info.posture),
        ["read-local", "workspace-write"],
      );
    }),

  async bounds() {
    const foreign = JSON.parse(cli("run", "--json", "hello").split("\n")[0]).session;
    fs.symlinkSync("..", "way-out");
    await connect(["--max-agents", "2", "--budget", "tool_calls=2"], async (call, client) => {
      const start = (more) => call("start_agent", { prompt: "hang", wait_seconds: 0, ...more });
      await assert.rejects(start({ posture: "workspace-write" }), /needs --max-posture workspace-write/);
      for (const cwd of ["..", "way-out", "/"]) await assert.rejects(start({ cwd }), /outside the allowed folders/);
      await assert.rejects(start({ engine: "nobody" }), /there is no engine/);
      await assert.rejects(start({ network: true }), /unknown field `network`/);
      await assert.rejects(start({ prompt: " " }), /empty/);
      await assert.rejects(client.callTool({ name: "answer" }), /no tool answer/);
      for (const tool of ["wait_for_turn", "read_transcript", "show_diff", "stop_session"]) {
        await assert.rejects(call(tool, { session: foreign }), /you have started no session/);
      }
      assert.equal(JSON.parse(cli("sessions", "--json")).length, 1);

      const spent = await start({ prompt: "run: true\n".repeat(9), wait_seconds: 1e99 });
      assert.equal(spent.code, "budget_spent");
      const tries = await Promise.allSettled([start(), start(), start()]);
      assert.deepEqual(tries.map((tried) => tried.status).sort(), ["fulfilled", "fulfilled", "rejected"]);
      const again = () => call("send_prompt", { session: spent.session, prompt: "say: room" });
      await assert.rejects(again(), /--max-agents/);
      await call("stop_session", { session: tries.find((tried) => tried.value).value.session });
      assert.equal((await again()).answer, "room");
    });
    // The one that was left at work ends with its client.
    assert(JSON.parse(cli("sessions", "--json")).every((info) => info.status === "idle"));
  },

  overrun: () =>
    connect(["--max-agents", "1", "--max-posture", "workspace-write"], async (call) => {
      const long = await call("start_agent", { prompt: `say: ${"é".repeat(40000)}the end` });
      assert.match(long.answer, /give the offset 40000/);
      assert.equal((await call("wait_for_turn", { session: long.session, offset: 40000 })).answer, "the end");

      const prompt =
        'call: spawn_agent {"message":"run: until test -e go; do sleep 0.1; done; touch late"}\nsay: parent';
      const { session } = await call("start_agent", { prompt, posture: "workspace-write" });
      await assert.rejects(call("start_agent", { prompt: "hello" }), /--max-agents/);
      fs.writeFileSync("go", "");
      await until(() => fs.existsSync("late"));

      await call("send_prompt", {
        session,
        prompt: "run: sleep 3\nfail: 429 usage_limit_reached 3600",
        wait_seconds: 0,
      });
      assert.equal((await call("send_prompt", { session, prompt: "hello", wait_seconds: 3600 })).status, "held");
      await assert.rejects(call("start_agent", { prompt: "hello" }), /--max-agents/);
    }),

  asks: () =>
    connect(["--max-posture", "ask", "--posture", "ask", "--accept-command", "touch ruled"], async (call) => {
      const prompt = "run-escalated: touch ruled\nrun-escalated: touch asked\nsay: done";
      const reply = await call("start_agent", { prompt, wait_seconds: 3600 });
      assert(fs.existsSync("ruled") && !fs.existsSync("asked"));
      cli(...reply.note.split("`")[1].replace("DECISION", "accept").split(" ").slice(1));
      assert.equal((await call("wait_for_turn", { session: reply.session })).answer, "done");
    }),
};

scenes[process.argv[2]]().then(() => console.log("played"));
