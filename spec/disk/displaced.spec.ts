// What a writer does when its folders and files are moved, removed or replaced while it runs.

import { createHash } from "node:crypto";
import fs from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, it } from "vitest";
import { FileStore } from "../../lib/index.js";
import { tempFolder } from "../support/folders.js";
import { sample } from "../support/scale.js";
import { SimulatedDisk } from "../support/simulated-disk.js";
import { openOn } from "../support/simulated-store.js";

const STREAM = "/store/streams/S";
const KEY = { key: new Uint8Array(32) };
const outcome = (call) =>
  call.then(
    () => "resolved",
    (error) => error.code,
  );

const digests = (disk, folder = "/") =>
  [...disk.snapshot(folder)].map(([path, bytes]) => `${path} ${createHash("md5").update(bytes).digest("hex")}`);

/** A stream with a sealed block, an active block 2, and a delivery that awaits its ack. */
async function busyStream(sync) {
  const disk = new SimulatedDisk();
  const opened = await openOn(disk, { sync, encryption: KEY });
  const { stream } = opened;
  await stream.append("a", "sealed");
  await stream.seal();
  await stream.append("a", "active");
  const [delivery] = await (await stream.consumer("C")).fetch({ max: 1 });
  await opened.clock.advance(1000);
  await disk.idle();
  return { disk, delivery, ...opened };
}

const STREAM_CALLS = {
  append: ({ stream }) => stream.append("a", "late").then(() => stream.flush()),
  flush: ({ stream }) => stream.flush(),
  purge: ({ stream }) => stream.purge({ subject: "a" }),
  seal: ({ stream }) => stream.seal(),
  recompress: ({ stream }) => stream.update({ compression: "none" }).then(() => stream.recompress()),
  "a new consumer": ({ stream }) => stream.consumer("D"),
  deleteConsumer: ({ stream }) => stream.deleteConsumer("C"),
  close: ({ store }) => store.close(),
};
const STORE_CALLS = {
  ...STREAM_CALLS,
  ack: ({ delivery }) => delivery.ack(),
  "a new stream": ({ store }) => store.stream("T"),
  deleteStream: ({ store }) => store.deleteStream("S"),
  rotateKey: ({ store }) => store.rotateKey({ key: new Uint8Array(32).fill(1) }),
};

describe.each(
  sample([
    ["/store", "LOCKED", STORE_CALLS],
    [STREAM, "IO", { ...STREAM_CALLS, ack: STORE_CALLS.ack }],
    [`${STREAM}/msgs/2.blk`, "IO", STREAM_CALLS],
    [`${STREAM}/consumers/C`, "IO", { ack: ({ delivery }) => delivery.ack().catch(() => delivery.ack()) }],
  ]),
)("once %s is gone or replaced by a copy", (path, code, calls) => {
  it.each(Object.keys(calls))("%s is refused, and touches nothing", async (name) => {
    for (const [sync, leaveCopy] of [
      ["always", true],
      ["inline", false],
      [{ intervalMs: 50 }, true],
    ]) {
      const rig = await busyStream(sync);
      const putBack = rig.disk.displace(path, leaveCopy);
      // A journal that is still in its place goes on being written when only a block has gone.
      const files = () =>
        digests(rig.disk).filter((file) => !(path.endsWith(".blk") && file.includes("/consumers/C ")));
      const before = files();
      const error = await calls[name](rig).then(undefined, (refusal) => refusal);
      // A change that was made in memory first may be reported as uncertain.
      expect([code, "IO"]).toContain(error?.code);
      expect(error.message).toMatch(/moved/);
      await rig.disk.idle();
      expect(files()).toEqual(before);
      expect(rig.events.filter(({ type }) => type === "damage")).toEqual([]);
      putBack();
      const { stream } = await openOn(rig.disk.powerCut(), { encryption: KEY });
      expect([(await stream.state()).messages, (await stream.verify()).ok]).toEqual([2, true]);
    }
  });
});

it.each(["always", "inline"])("does not acknowledge a commit whose file goes during its sync (%s)", async (sync) => {
  const { disk, stream } = await busyStream(sync);
  disk.intercept = ({ call, path }) => void (call === "sync" && disk.displace(path));
  expect(await outcome(stream.append("a", "late"))).toBe("IO");
});

it("reports the loss at the next interval sync, once, and acknowledges nothing after it", async () => {
  const { disk, stream, clock, events } = await busyStream({ intervalMs: 50 });
  await stream.append("a", "written, not synced");
  await disk.idle();
  disk.displace(STREAM);
  for (let interval = 0; interval < 3; interval++) await clock.advance(50).then(() => disk.idle());
  expect(events.filter(({ type }) => type === "error")).toHaveLength(1);
  expect(await outcome(stream.append("a", "late"))).toBe("IO");
});

describe("on real files", () => {
  async function openTwo() {
    const dir = tempFolder();
    const store = await FileStore.open(dir);
    const [stream, other] = [await store.stream("S"), await store.stream("T")];
    await stream.append("a", "first");
    return { store, stream, other, block: join(dir, "streams/S/msgs/1.blk") };
  }

  it.each([
    ["removed", (block) => fs.rmSync(block)],
    ["cut short", (block) => fs.truncateSync(block, 1000)],
    ["replaced by a copy", (block) => [fs.copyFileSync(block, `${block}.new`), fs.renameSync(`${block}.new`, block)]],
    ["moved with its folder", (block) => fs.renameSync(join(block, "../.."), join(block, "../../../U"))],
  ])("refuses the very next append of a busy stream whose block is %s", async (_, change) => {
    const { store, stream, block } = await openTwo();
    // The block has to be younger than its folder before the folder's time is relied on.
    await sleep(20);
    for (let at = 0; at < 40; at++) await stream.append("a", "busy");
    change(block);
    expect([await outcome(stream.append("a", "late")), await outcome(store.close())]).toEqual(["IO", "IO"]);
  });

  it("stops one stream whose block is overwritten in place by an older copy, and no other", async () => {
    const { store, stream, other, block } = await openTwo();
    const older = fs.readFileSync(block);
    await stream.append("a", "second");
    fs.writeFileSync(block, older);
    await expect(stream.append("a", "third")).rejects.toThrow(/1\.blk.*changed/);
    expect(fs.readFileSync(block)).toEqual(older);
    expect(await other.append("a", "fine")).toMatchObject({ seq: 1 });
    expect(await outcome(store.close())).toBe("IO");
  });
});

it.each([
  ["its own file", "resolved", () => {}],
  [
    "another file of the same length",
    "IO",
    (disk) => disk.rename("/store/streams/T0/msgs/1.blk", `${STREAM}/msgs/1.blk`),
  ],
])(
  "when the pool has closed the descriptor, and the path leads to %s, an append is %s",
  async (_, expected, change) => {
    const disk = new SimulatedDisk();
    const { store, stream } = await openOn(disk);
    await stream.append("a", "x");
    for (let at = 0; at < 100; at++) await (await store.stream(`T${at}`)).append("a", "x");
    await change(disk);
    const [before, opened] = [digests(disk, STREAM), []];
    disk.intercept = ({ call, path }) => void (call === "open" && opened.push(path));
    expect(await outcome(stream.append("a", "y"))).toBe(expected);
    expect(opened).toContain(`${STREAM}/msgs/1.blk`);
    if (expected === "IO") expect(digests(disk, STREAM)).toEqual(before);
  },
);
