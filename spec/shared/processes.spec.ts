// Shares a store between real processes and threads, which are killed, paused or left idle.

import { once } from "node:events";
import { Worker } from "node:worker_threads";
import { expect, it, onTestFinished, vi } from "vitest";
import { tempFolder } from "../support/folders.js";
import { IS_LONG } from "../support/scale.js";
import { texts } from "../support/stores.js";
import { launch, ok, run } from "../tools/support.js";
import { killHolders } from "./kills.js";
import { openShared } from "./support.js";

const LIBRARY = new URL("../../dist/lib/index.js", import.meta.url).href;

/** A program that opens the store, and then runs `body` with `store` and `stream`. */
const program = (folder, body) => `import(${JSON.stringify(LIBRARY)}).then(async ({ FileStore }) => {
  const store = await FileStore.open(${JSON.stringify(folder)}, { shared: true });
  const stream = await store.stream("S");
  ${body}
})`;

/** Starts such a program, and waits until it has run `body`. It then lives until its input ends. */
async function started(folder, body = "") {
  const process = launch(globalThis.process.execPath, [
    "-e",
    program(folder, `${body}; process.stdin.resume(); console.log()`),
  ]);
  await once(process.child.stdout, "data");
  return process;
}

it.runIf(IS_LONG)("loses, doubles and skips nothing while the holder of four processes is killed", () =>
  killHolders(2),
);

it("makes a dead client's deliveries due at once", async () => {
  const folder = tempFolder();
  const stream = await (await openShared(folder)).stream("S");
  const consumer = await stream.consumer("c", { ackWaitMs: 3_600_000, backoffMs: [3_600_000] });
  await stream.append("a", "job");
  const { child } = await started(folder, 'await (await stream.consumer("c")).fetch()');
  expect(await consumer.fetch()).toEqual([]);
  child.kill("SIGKILL");
  expect(await consumer.fetch({ waitMs: 60_000 })).toMatchObject([{ seq: 1, deliveryCount: 2 }]);
});

it("lets an idle holder end while a client follows and fetches, and then an idle client", async () => {
  const folder = tempFolder();
  const holder = await started(folder);
  const stream = await (await openShared(folder)).stream("S");
  const follower = stream.read({ follow: true })[Symbol.asyncIterator]().next();
  const fetch = (await stream.consumer("c")).fetch({ waitMs: 3_600_000 });
  await stream.state();
  holder.child.stdin.end();
  expect(await holder.ended).toMatchObject({ status: 0, err: "" });

  const client = launch(process.execPath, ["-e", program(folder, 'await stream.append("a", "late")')]);
  expect(await client.ended).toMatchObject({ status: 0, err: "" });
  expect([(await follower).value.text(), (await fetch)[0].text()]).toEqual(["late", "late"]);
});

it.skipIf(process.platform === "win32")("leaves a paused holder in its place, and its clients waiting", async () => {
  const folder = tempFolder();
  const { child } = await started(folder);
  const stream = await (await openShared(folder)).stream("S");
  child.kill("SIGSTOP");
  const [append, settled] = [stream.append("a", "1"), vi.fn()];
  append.then(settled, settled);
  await new Promise((resolve) => setTimeout(resolve, 300));
  expect(settled).not.toHaveBeenCalled();
  child.kill("SIGCONT");
  expect(await append).toEqual({ seq: 1, duplicate: false });
});

it("takes over from a worker thread that is terminated", async () => {
  const folder = tempFolder();
  const body =
    'await stream.append("a", "thread"); require("worker_threads").parentPort.on("message", () => {}).postMessage(0)';
  const worker = new Worker(program(folder, body), { eval: true, execArgv: [] });
  onTestFinished(() => worker.terminate());
  await once(worker, "message");
  const stream = await (await openShared(folder)).stream("S");
  await Promise.all([worker.terminate(), stream.append("a", "main")]);
  expect(await texts(stream)).toEqual(["thread", "main"]);
});

it("runs the writing commands beside a shared application, whatever its options", async () => {
  const folder = tempFolder();
  const stream = await (await openShared(folder, { sync: { intervalMs: 20 }, compression: "none" })).stream("S");
  await ok(["put", folder, "S", "--subject", "a"], { input: "1\n2\n3\n" });
  await ok(["config", folder, "S", "--max-messages", "2", "--yes"]);
  await ok(["repair", folder, "--yes"]);
  expect([stream.config.maxMessages, await texts(stream)]).toEqual([2, ["2", "3"]]);
  expect(await run(["encrypt", folder, "--yes"], { env: { BLKSTORE_PASSPHRASE: "secret" } })).toMatchObject({
    status: 1,
    err: expect.stringContaining("open elsewhere too"),
  });
});
