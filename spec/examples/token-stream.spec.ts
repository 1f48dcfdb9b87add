// Reads the token stream example as a browser's EventSource would.

import { once } from "node:events";
import { expect, it } from "vitest";
import { runScript } from "../consumer/rig.js";
import { tempFolder } from "../support/folders.js";

async function start(folder: string) {
  const server = runScript(new URL("../../docs/examples/token-stream.mjs", import.meta.url), folder, "0");
  await Promise.race([once(server.child.stdout, "data"), server.ended]);
  const ask = (path: string, options?: RequestInit) => fetch(server.output.stdout.trim() + path, options);
  return { ...server, ask, create: async () => (await ask("/", { method: "POST" })).text() };
}

const after = (id: string) => ({ headers: { "Last-Event-ID": id } });
const eventsIn = (text: string) =>
  [...text.matchAll(/id: (\d+)\nevent: (\w+)\ndata: (.*)\n\n/g)].map(([, id, type, data]) => ({
    id,
    type,
    token: JSON.parse(data),
  }));

it("the token stream resumes after a lost connection and a restart, ends, and can be deleted", async () => {
  const folder = tempFolder();
  const first = await start(folder);
  const path = await first.create();
  let text = "";
  for await (const bytes of (await first.ask(path)).body) {
    text += Buffer.from(bytes);
    if (eventsIn(text).length >= 2) break;
  }
  const events = eventsIn(text).slice(0, 2);
  events.push(...eventsIn(await (await first.ask(path, after(events[1].id))).text()));
  expect(events.map(({ token }) => token).join("")).toBe("Four lines\nof text");
  expect(events.at(-1).type).toBe("end");
  first.child.kill("SIGKILL");
  expect((await first.ended).stderr).toBe("");

  const { ask, create, output } = await start(folder);
  expect(eventsIn(await (await ask(path, after(events[2].id))).text())).toEqual(events.slice(3));
  const refused = await Promise.all([ask(path, after(events.at(-1).id)), ask(path, after("x")), ask("/*")]);
  expect(refused.map(({ status }) => status)).toEqual([204, 400, 404]);

  const unfinished = await create();
  const listener = await ask(unfinished);
  await ask(unfinished, { method: "DELETE" });
  expect(eventsIn(await listener.text()).at(-1).type).toMatch(/deleted|end/);
  // By the end of a later answer, the deleted one would have had more tokens.
  await (await ask(await create())).text();
  expect(eventsIn(await (await ask(unfinished)).text())).toMatchObject([{ type: "deleted" }]);
  expect(output.stderr).toBe("");
});
