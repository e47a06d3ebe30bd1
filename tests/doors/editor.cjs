// An editor made of the official ACP client. It fails on any frame that does not fit the published schema.
const assert = require("node:assert/strict");
const { spawn } = require("node:child_process");
const { once } = require("node:events");
const { Readable, Writable } = require("node:stream");
const acp = require("@agentclientprotocol/sdk");
const Ajv = require("ajv/dist/2020");

const schema = require(`${process.env.NODE_PATH}/@agentclientprotocol/sdk/schema/v1/schema.json`);
const ajv = new Ajv({ strict: false, validateFormats: false }).addSchema(schema, "acp");

function check(frame, asked) {
  const fits = (name, value) => assert(ajv.validate(name, value), `${JSON.stringify(frame)}: ${ajv.errorsText()}`);
  fits("acp", frame);
  if (frame.error) return;
  const [method, ending] = frame.method ? [frame.method, /Request$|Notification$/] : [asked.get(frame.id), /Response$/];
  const type = Object.keys(schema.$defs).find((name) => schema.$defs[name]["x-method"] === method && ending.test(name));
  fits(`acp#/$defs/${type}`, frame.params ?? frame.result);
}

/** Runs `steps` against a new `turnwire acp`. */
exports.edit = async (flags, steps) => {
  const child = spawn(process.env.TURNWIRE, ["acp", "--engine", process.env.ENGINE, ...flags], {
    stdio: ["pipe", "pipe", "inherit"],
  });
  const [exited, asked] = [once(child, "exit"), new Map()];
  const pipes = acp.ndJsonStream(Writable.toWeb(child.stdin), Readable.toWeb(child.stdout));
  const watched = (look) =>
    new TransformStream({
      transform(frame, next) {
        look(frame);
        next.enqueue(frame);
      },
    });
  const sent = watched((frame) => frame.method && asked.set(frame.id, frame.method));
  sent.readable.pipeTo(pipes.writable).catch(() => {});
  const heard = watched((frame) => {
    try {
      check(frame, asked);
    } catch (error) {
      console.error(error);
      process.exit(1);
    }
    if (frame.method === "session/update") editor.updates.push(frame.params.update);
  });
  const editor = {
    child,
    updates: [],
    cards: [],
    all: (kind) => editor.updates.filter((update) => update.sessionUpdate === kind),
    text: (kind = "agent_message_chunk") =>
      editor
        .all(kind)
        .map((update) => update.content.text)
        .join(""),
    card: () => exports.until(() => editor.cards.shift()),
  };
  const client = acp
    .client({ name: "test" })
    .onNotification("session/update", () => {})
    .onRequest("session/request_permission", ({ params, signal }) => {
      return new Promise((resolve) => {
        const choose = (wanted) => {
          const { optionId } = params.options.find((option) => [option.kind, option.name].includes(wanted));
          resolve({ outcome: { outcome: "selected", optionId } });
        };
        editor.cards.push({ ...params, signal, choose });
      });
    });
  const stream = { writable: sent.writable, readable: pipes.readable.pipeThrough(heard) };
  const result = await client.connectWith(stream, async (agent) => {
    editor.call = (method, params) => agent.request(method, params);
    editor.about = await editor.call("initialize", { protocolVersion: 1, clientCapabilities: {} });
    const place = { cwd: process.cwd(), mcpServers: [] };
    editor.open = (more) => editor.call("session/new", { ...place, ...more });
    editor.load = (sessionId) => editor.call("session/load", { ...place, sessionId });
    editor.cancel = (sessionId) => agent.notify("session/cancel", { sessionId });
    editor.say = async (sessionId, text, ...more) =>
      (await editor.call("session/prompt", { sessionId, prompt: [{ type: "text", text }, ...more] })).stopReason;
    return steps(editor);
  });
  if (editor.dies) child.kill("SIGKILL");
  child.stdin.end();
  assert.deepEqual(await exited, editor.dies ? [null, "SIGKILL"] : [0, null]);
  return result;
};

exports.until = async (look) => {
  for (let tries = 0; tries < 3000; tries++) {
    const found = await look();
    if (found) return found;
    await new Promise((resolve) => setTimeout(resolve, 20));
  }
  assert.fail(`gave up waiting for ${look}`);
};
