// Checks that what a consumer or a read holds at once is bounded by all of each message, and not by its payload alone.

import { expect, it, onTestFinished, vi } from "vitest";
import { Columns } from "../../lib/block/columns/reader.js";
import { pair } from "../shared/support.js";
import { range } from "../support/stores.js";
import { Rig, seqs } from "./rig.js";

const LARGE = "x".repeat(2 ** 20);

it.each(["key", "headers"])("a loop or a read holds few messages that are large in their %s", async (part) => {
  const { stream } = await Rig.open();
  for (const n of range(1, 12)) await stream.append("a", "", { [part]: part === "key" ? n + LARGE : { h: n + LARGE } });
  const built = vi.spyOn(Columns.prototype, "messageAt");
  onTestFinished(() => built.mockRestore());
  for (const messages of [(await stream.consumer("c")).consume(), stream.read()]) {
    built.mockClear();
    for await (const _ of messages) break;
    expect([1, 2, 3, 4]).toContain(built.mock.calls.length);
  }
});

it("a fetch ends at 64 MiB, and leaves the rest for the next", async () => {
  const stream = await (await pair()).client.stream("S");
  for (const _ of range(1, 6)) await stream.append("a", "", { headers: { h: LARGE.repeat(7) } });
  const consumer = await stream.consumer("c", { ack: "none" });
  expect([seqs(await consumer.fetch({ lingerMs: 60_000 })), seqs(await consumer.fetch())]).toEqual([range(1, 5), [6]]);
});

it("an ordered consumer tells long keys apart, though it does not keep them", async () => {
  const { stream } = await Rig.open();
  const [one, other] = ["1", "2"].map((end) => LARGE.slice(0, 2000) + end);
  await stream.appendBatch(range(1, 2100).map((n) => ({ subject: "a", data: "", key: n % 2 ? one : other })));
  const consumer = await stream.consumer("c", { ordered: true });
  await consumer.fetch({ max: 1 });
  const taken = [];
  for (let jobs = await consumer.fetch(); jobs.length > 0; jobs = await consumer.fetch()) {
    taken.push(...seqs(jobs));
    await jobs[0].ack();
  }
  expect(taken).toEqual(range(1, 1050).map((n) => 2 * n));
});
