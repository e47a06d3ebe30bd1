// Works on each ticket, a text file, in a worktree, and commits it to ticket/NAME.
//
// TURNWIRE_TOKEN=... npx tsx ticket-bot.mts http://127.0.0.1:4747 ~/project tickets/*

import { readFileSync } from "node:fs";
import { parse } from "node:path";
import { createInterface } from "node:readline";
import { Client, TurnwireError, type Ask } from "turnwire";

const [url, cwd, ...files] = process.argv.slice(2);
const client = new Client(url, process.env.TURNWIRE_TOKEN ?? "");
const typed = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
const run = crypto.randomUUID();
const tickets: Record<string, { name: string; text: string }> = {};

// Quoted, so that an agent's text cannot command the terminal. JSON alone leaves some controls in.
const escape = (unit: string) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
const quote = (value: unknown) => JSON.stringify(value).replace(/[^ -~]/g, escape);
const prompt = (id: string) => client.sendPrompt(id, { text: tickets[id].text, budget: { tool_calls: 25 } });

async function askPerson(session: string, ask: Ask) {
  const offered = ask.options.some((option) => option.id === "accept");
  if (offered) console.log(`${tickets[session].name}: allow ${quote(ask.command ?? ask.title)}? [y/N]`);
  const decision = offered && (await typed.next()).value === "y" ? "accept" : "decline";
  try {
    await client.retry(() => client.answerAsk(session, ask.id, { decision }));
  } catch (error) {
    // Its turn may have ended while the person thought.
    if (!(error instanceof TurnwireError && error.code === "ask_closed")) throw error;
  }
}

const feed = await client.feed({ kinds: ["approval_request", "turn_result"], meta: [`run=${run}`] });
for (const file of files) {
  const { name } = parse(file);
  const rules = [{ decision: "accept" as const, command: ["npm", "test"] }];
  const session = await client
    .createSession({ cwd, posture: "ask", worktree: { branch: `ticket/${name}` }, rules, meta: { run } })
    .catch((error: Error) => console.log(`${name}: ${quote({ error: error.message })}`)); // Its branch may exist already.
  if (!session) continue;
  tickets[session.id] = { name, text: readFileSync(file, "utf8") };
  await prompt(session.id);
}

let unfinished = Object.keys(tickets).length;
for await (const { kind, session, payload } of unfinished ? feed : []) {
  if (kind === "approval_request" && !payload.automatic) await askPerson(session, payload);
  if (kind !== "turn_result") continue;
  if (payload.status === "lost" || payload.code === "shut_down") {
    await prompt(session); // A restart of the server ended the turn.
    continue;
  }
  if (payload.status === "completed") {
    // A hook may refuse the commit.
    await client.retry(() => client.commitSession(session)).catch((error: Error) => (payload.error = error.message));
  }
  console.log(`${tickets[session].name}: ${quote(payload)}`);
  if (--unfinished === 0) break;
}
process.stdin.destroy();
