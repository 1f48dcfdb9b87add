// Scrapes the Prometheus example as a server would.

import { once } from "node:events";
import { expect, it } from "vitest";
import { FileStore } from "../../lib/index.js";
import { runScript } from "../consumer/rig.js";
import { tempFolder } from "../support/folders.js";

const LABEL = String.raw`\w+="(?:[^"\\\n]|\\["\\n])*"`;
const LINE = new RegExp(String.raw`^(# (HELP|TYPE) \w+ .+|\w+(\{${LABEL}(,${LABEL})*\})? \d+)$`);

it("the Prometheus example serves the counters, and keeps names inside their labels", async () => {
  const folder = tempFolder();
  const store = await FileStore.open(folder);
  await store.stream("Zürich}{a=1,#$&");
  await store.close();
  const { child, output, ended } = runScript(
    new URL("../../docs/examples/prometheus.mjs", import.meta.url),
    folder,
    "0",
  );
  await Promise.race([once(child.stdout, "data"), ended]);
  expect(output.stderr).toBe("");
  const response = await fetch(output.stdout.trim());
  const lines = (await response.text()).trimEnd().split("\n");
  expect(response.headers.get("content-type")).toContain("version=0.0.4");
  for (const line of lines) expect(line).toMatch(LINE);
  expect(lines).toEqual(
    expect.arrayContaining([
      'blkstore_messages_appended_total{stream="ORDERS"} 3',
      'blkstore_duplicates_total{stream="ORDERS"} 1',
      'blkstore_messages_evicted_total{stream="ORDERS"} 1',
      'blkstore_acks_total{stream="ORDERS",consumer="billing"} 2',
      'blkstore_messages_appended_total{stream="Zürich}{a=1,#$&"} 0',
      "# TYPE blkstore_cache_bytes gauge",
    ]),
  );
  child.kill("SIGTERM");
  await ended;
});
