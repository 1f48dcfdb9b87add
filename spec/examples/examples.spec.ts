import { expect, it } from "vitest";
import { runScript } from "../consumer/rig.js";
import { tempFolder } from "../support/folders.js";
import { IS_LONG } from "../support/scale.js";

async function run(example: string, folder: string) {
  const result = await runScript(new URL(`../../docs/examples/${example}.mjs`, import.meta.url), folder).ended;
  expect(result).toMatchObject({ status: 0, stderr: "" });
  return result.stdout.trimEnd().split("\n");
}

it("the bank never overdraws, and its projection resumes", async () => {
  const folder = tempFolder();
  for (const [position, bob] of [
    [0, 90],
    [7, 180],
  ]) {
    expect(await run("bank", folder)).toEqual([
      `The projection resumes after event ${position}`,
      "3 transfers made, 2 refused",
      "ada: 0",
      `bob@example.com: ${bob}`,
    ]);
  }
});

it("the job queue retries, and gives up with the reason", async () => {
  expect((await run("job-queue", tempFolder())).sort()).toEqual([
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

it.runIf(IS_LONG)("the sensor gateway stays within its budget, and uploads all that it kept", async () => {
  const lines = await run("sensor-gateway", tempFolder());
  const [[taken, kept], [, used, budget], [, round], [uploaded, left], [alarms]] = lines.map((line) =>
    (line.match(/\d+/g) ?? []).map(Number),
  );
  expect(kept).toBeLessThan(taken);
  expect(kept).toBeGreaterThan(5000);
  expect(used).toBeLessThanOrEqual(budget);
  expect({ round, uploaded, left, alarms }).toEqual({ round: 999, uploaded: kept, left: 0, alarms: 1 });
});
