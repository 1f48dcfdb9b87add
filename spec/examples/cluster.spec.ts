// Runs the examples on a real server, changing only what a user would have to.

import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { promisify } from "node:util";
import { describe, expect, it } from "vitest";
import { NEEDS_SERVERS, PEERS } from "../nats/support/servers.js";
import { ownServer } from "../nats/support/stores.js";

const ROOT = new URL("../../", import.meta.url);

async function run(example, server, ...changes) {
  let program = readFileSync(new URL(`docs/examples/${example}.mjs`, ROOT), "utf8");
  const connect = `(await import("blkstore/nats")).NatsStore.connect({ servers: "${server.url}", requestTimeoutMs: 30000 });`;
  for (const [before, after] of [[/FileStore\.open\(.*/, connect], ...changes]) {
    expect(program).toMatch(before);
    program = program.replace(before, after);
  }
  const { stdout, stderr } = await promisify(execFile)(process.execPath, ["--input-type=module", "-e", program], {
    cwd: ROOT,
    timeout: 100_000,
  });
  expect(stderr).toBe("");
  return stdout.trimEnd().split("\n");
}

describe.skipIf(!PEERS)(`on JetStream${NEEDS_SERVERS}`, () => {
  it("the bank needs one line changed", async () => {
    expect(await run("bank", await ownServer("newest"))).toEqual([
      "The projection resumes after event 0",
      "3 transfers made, 2 refused",
      "ada: 0",
      "bob@example.com: 90",
    ]);
  });

  it("the job queue needs one line changed", async () => {
    expect((await run("job-queue", await ownServer("newest"))).sort()).toEqual([
      "attempt 1 failed: connection refused",
      "attempt 1 failed: try again later",
      "attempt 2 failed: connection refused",
      "attempt 3 failed: connection refused",
      "gave up on cy@down.example: connection refused",
      "gave up on nobody: not an address",
      "sent to ada@ok.example at attempt 1",
      "sent to bob@flaky.example at attempt 2",
    ]);
  });

  it("the sensor gateway needs a limit in place of what concerns its own disk", async () => {
    const lines = await run(
      "sensor-gateway",
      await ownServer("newest"),
      [/blockSize: .*\n.*cold: .*/, "maxBytes: BUDGET / 4,"],
      [/.*store\.usage\(\).*/, ""],
      [/.*diskBytes.*/, ""],
      // Fewer readings keep the test quick.
      ["[50, 1000]", "[50, 100]"],
    );
    const [[taken, kept], [, round], [uploaded, left], [alarms]] = lines.map((line) =>
      (line.match(/\d+/g) ?? []).map(Number),
    );
    expect(kept).toBeLessThan(taken);
    expect(kept).toBeGreaterThan(500);
    expect({ round, uploaded, left, alarms }).toEqual({ round: 99, uploaded: kept, left: 0, alarms: 1 });
  });
});
