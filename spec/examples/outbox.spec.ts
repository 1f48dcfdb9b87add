import { expect, it, vi } from "vitest";
import { FileStore } from "../../lib/index.js";
import { runScript } from "../consumer/rig.js";
import { tempFolder } from "../support/folders.js";
import { collect } from "../support/stores.js";

it("the projection and the outbox apply each event once, though their process is killed", async () => {
  const folder = tempFolder();
  const run = () => runScript(new URL("../../docs/examples/outbox.mjs", import.meta.url), folder);
  const store = await FileStore.open(folder);
  const order = { subject: "order.placed", data: JSON.stringify({ customer: "ada", amount: 30 }) };
  await (await store.stream("ORDERS")).appendBatch(Array(1000).fill(order));
  await store.close();

  const reader = await FileStore.open(folder, { readOnly: true });
  const jobs = async () => collect((await reader.stream("OUTBOX")).read());
  for (const count of [100, 400]) {
    const { child, ended } = run();
    await vi.waitFor(async () => expect((await jobs()).length).toBeGreaterThan(count), {
      timeout: 20_000,
      interval: 5,
    });
    child.kill("SIGKILL");
    await ended;
  }
  const stdout = `ada has spent ${1003 * 30}; receipts to send: 1003\n`;
  expect(await run().ended).toMatchObject({ status: 0, stderr: "", stdout });
  expect((await jobs()).map(({ key }) => key)).toEqual(Array.from({ length: 1003 }, (_, at) => `receipt-${at + 1}`));
  await reader.close();
});
