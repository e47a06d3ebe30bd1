// Never run. It compiles only if the package's types catch each mistake.

import type { Client } from "turnwire";

export async function mistakes(client: Client): Promise<void> {
  // @ts-expect-error There is no such posture.
  await client.createSession({ cwd: ".", posture: "anything" });
  // @ts-expect-error There is no such status.
  await client.listSessions({ status: "asleep" });
  // @ts-expect-error It needs a folder.
  await client.getRepository({});
  for await (const entry of await client.feed()) {
    // @ts-expect-error Only another kind has this key.
    if (entry.kind === "input") console.log(entry.payload.status);
  }
}
