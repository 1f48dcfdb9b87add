import { expect, it } from "vitest";
import { DAY, KiB, put, Rig } from "../policy/rig.js";
import { noisy, range } from "../support/stores.js";

const HOUR = DAY / 24;
const plain = { compression: "none" };
const tails = (rig) => [...rig.disk.snapshot().keys()].filter((path) => path.includes("/trimmed/"));

/** One short-lived message among many that stay, so that nothing but the scrub would rewrite its block. */
async function hide(stream, text, options) {
  await stream.append("a", text, options);
  await stream.appendBatch(range(1, 20).map((at) => ({ subject: "b", data: noisy(at, 200) })));
}

async function waitHours(rig, hours) {
  for (let hour = 0; hour < hours; hour++) await rig.wait(HOUR);
  await rig.wait();
}

it("takes expired and deleted messages and lapsed ids off the disk within a day", async () => {
  const rig = await Rig.open(plain);
  await hide(rig.stream, "SECRET sealed", { ttlMs: HOUR, id: "SECRET id" });
  await rig.stream.seal();
  await rig.stream.appendBatch([{ subject: "b", data: "x" }], { id: "SECRET batch" });
  await rig.stream.seal();
  await hide(rig.stream, "SECRET active", { id: "SECRET other id" });
  await rig.stream.delete(23);
  await waitHours(rig, 23);
  expect(rig.filesHolding("SECRET")).not.toEqual([]);
  await waitHours(rig, 1);
  expect(rig.filesHolding("SECRET")).toEqual([]);
  expect(await rig.live()).toHaveLength(41);
  expect(rig.eventsOf("error")).toEqual([]);
});

it("visits a stream that nobody opens when it has something due, and closes it again", async () => {
  const rig = await Rig.open();
  await hide(await rig.store.stream("U", plain), "SECRET", { ttlMs: 3.5 * DAY });
  await rig.reopen();
  await waitHours(rig, 24);
  const { operations } = rig.disk;
  await waitHours(rig, 48);
  expect(rig.disk.operations).toBe(operations);
  await waitHours(rig, 24);
  expect(rig.filesHolding("SECRET")).toEqual([]);
  expect(Object.keys((await rig.store.stats()).streams)).toEqual(["S"]);
  expect(await (await rig.store.stream("U")).state()).toMatchObject({ messages: 20 });
});

it("scrubs soon after an opening that is overdue, and not during it", async () => {
  const rig = await Rig.open();
  await hide(await rig.store.stream("U", plain), "SECRET", { ttlMs: HOUR });
  await rig.crash({ downMs: 400 * DAY });
  expect(rig.filesHolding("SECRET")).toHaveLength(1);
  await rig.wait();
  expect(rig.filesHolding("SECRET")).toEqual([]);
});

it("rewrites a block once a day, however often its messages expire and the store restarts", async () => {
  const rig = await Rig.open({ ...plain, blockSize: 64 * KiB });
  const ttlOf = (at) => (at <= 72 ? at * HOUR - 5000 : undefined);
  await rig.stream.appendBatch(range(1, 400).map((at) => ({ subject: "a", data: noisy(at, 100), ttlMs: ttlOf(at) })));
  await rig.stream.seal();
  const sizes = new Set();
  for (let hour = 0; hour < 73; hour++) {
    await rig.reopen();
    await rig.wait(HOUR);
    sizes.add(rig.blockSizes[0]);
  }
  expect(sizes.size).toBe(4);
});

it("keeps a tail that an overdue opening has trimmed until the next scrub", async () => {
  const rig = await Rig.open();
  await put(rig.stream, "a");
  await rig.store.close();
  const file = await rig.disk.open("/store/streams/S/msgs/1.blk", "write");
  await file.write(Buffer.from("a torn write"), rig.blockSizes[0]);
  await rig.crash({ how: "kill", downMs: 3 * DAY });
  await waitHours(rig, 23);
  expect(tails(rig)).toHaveLength(1);
  await waitHours(rig, 1);
  expect(tails(rig)).toEqual([]);
});

it.each(["open", "delete", "close", "powerCut"])("lets a borrowed stream meet %s at any step", async (what) => {
  for (let step = 1, isMet = true; isMet; step += 2) {
    const rig = await Rig.open(undefined, { seed: step });
    await hide(await rig.store.stream("U", plain), "SECRET", { ttlMs: HOUR });
    await rig.crash({ downMs: 2 * DAY });
    await rig.wait(800);
    const acts = {
      open: () => rig.store.stream("U"),
      delete: () => rig.store.deleteStream("U"),
      close: () => rig.store.close(),
    };
    let [calls, acted] = [0, undefined];
    if (what === "powerCut") void rig.disk.haltAfter(step).then(() => (acted = true));
    else {
      rig.disk.intercept = () => {
        if (++calls === step) acted = Promise.resolve().then(acts[what]);
      };
    }
    await rig.wait(400);
    isMet = acted !== undefined;
    const outcome = await acted;
    if (what === "open") await outcome?.get(2);
    if (what === "close" && isMet) expect(rig.disk.openFiles).toBe(0);
    expect(rig.eventsOf("error"), `step ${step}`).toEqual([]);
    await rig.crash();
    await rig.wait();
    expect(rig.filesHolding("SECRET"), `step ${step}`).toEqual([]);
    if (what !== "delete") expect(await (await rig.store.stream("U")).state()).toMatchObject({ messages: 20 });
  }
});
