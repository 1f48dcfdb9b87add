import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { describe, expect, it } from "vitest";
import { tempFolder } from "../support/folders.js";
import { testStore } from "../support/stores.js";

/** Runs a program against the build, with `store` open, and returns what it printed. */
async function run(options, program) {
  const source = `import { FileStore } from "blkstore";
    const store = await FileStore.open(process.argv[1], ${JSON.stringify(options)});
    ${program}`;
  const { stdout, stderr } = await promisify(execFile)(
    process.execPath,
    ["--input-type=module", "-e", source, tempFolder()],
    { timeout: 60_000 },
  );
  return stdout + stderr;
}

describe("as a guest in a process, the store", () => {
  it("lets it end though nobody closed it and every kind of timer is set", async () => {
    const program = `const stream = await store.stream("S", { maxAgeMs: 1e9, maxBlockAgeMs: 1e9, compaction: { maxLagMs: 1e9 } });
      await stream.append("s", "x", { ttlMs: 1e9 });
      await (await stream.consumer("c")).fetch();
      console.log(process.eventNames().filter((name) => String(name).startsWith("SIG")));`;
    const baseline = await promisify(execFile)(process.execPath, [
      "-e",
      "console.log(process.eventNames().filter((name) => String(name).startsWith('SIG')))",
    ]);
    expect(await run({ sync: { intervalMs: 1e9 } }, program)).toBe(baseline.stdout);
  });

  it("keeps it alive for a follower", async () => {
    const program = `const stream = await store.stream("S");
      setTimeout(() => stream.append("s", "woken"), 300).unref();
      for await (const message of stream.read({ follow: true, limit: 1 })) console.log(message.text());`;
    expect(await run({}, program)).toBe("woken\n");
  });

  it("gives the event loop turns during loops that never wait for the disk", async () => {
    const { stream } = await testStore({ sync: { intervalMs: 1e9 } });
    for (const step of [
      () => stream.append("s", "x"),
      () => stream.get(1),
      () => stream.last("s"),
      () => stream.get(1e9),
      () => stream.last("none"),
      () => stream.state(),
    ]) {
      await step();
      let [turned, steps] = [false, 0];
      setImmediate(() => {
        turned = true;
      });
      for (; !turned && steps < 100_000; steps++) await step();
      expect(steps).toBeLessThan(10_000);
    }
  });

  it("is not upset by a listener that throws", async () => {
    const onEvent = () => {
      throw new Error("the application's own");
    };
    const { stream } = await testStore({ onEvent });
    await stream.append("s", "x");
    await stream.seal();
    expect((await stream.usage()).blocks[0].sealed).toBe(true);
  });
});
