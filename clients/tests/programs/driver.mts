// Makes the calls that a test writes to stdin, with the TypeScript client. See ../driver.py.

import { createInterface } from "node:readline";
import { Client, TurnwireError, type Feed } from "turnwire";

const [url, token, settings] = process.argv.slice(2);
const { retry_for: retryFor, silence } = JSON.parse(settings);
const client = new Client(url, token, { retryFor, silence });
const controller = new AbortController();
let feed: Feed | undefined;
let stream: AsyncIterator<unknown> | undefined;

async function call(method: string, args: unknown[], options: object): Promise<unknown> {
  if (method === "next") return (await stream?.next())?.value;
  if (method === "cursor") return feed?.cursor;
  if (method === "cancel_next") {
    setTimeout(() => controller.abort(), 100);
    return stream?.next().catch((error) => error === controller.signal.reason && "cancelled");
  }
  const name = method.replace(/_(.)/g, (_, letter) => letter.toUpperCase());
  const result = await Reflect.get(client, name).call(client, ...args, { ...options, signal: controller.signal });
  if (!result?.[Symbol.asyncIterator]) return result;
  await stream?.return?.();
  feed = result;
  stream = result[Symbol.asyncIterator]();
}

for await (const line of createInterface({ input: process.stdin })) {
  const { method, args, options } = JSON.parse(line);
  try {
    console.log(JSON.stringify({ value: (await call(method, args, options)) ?? null }));
  } catch (error) {
    if (!(error instanceof TurnwireError)) throw error;
    console.log(JSON.stringify({ error: [error.status, error.code, error.message] }));
  }
}
await stream?.return?.();
