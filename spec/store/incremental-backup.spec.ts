import { readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { FileStore } from "../../lib/index.js";
import { ENCRYPTED, fillBlocks, quietStore } from "../log/support.js";
import { tempFolder } from "../support/folders.js";
import { IS_LONG, sample } from "../support/scale.js";
import { SimulatedClock } from "../support/simulated-clock.js";
import { SimulatedDisk } from "../support/simulated-disk.js";
import { openOn } from "../support/simulated-store.js";
import { filesHolding, filesIn, fill, range, refusal, seqs } from "../support/stores.js";
import { SMALL_BLOCKS } from "./churn.js";

const incremental = { incremental: true };

/** Everything that a store shows, after it has been checked for damage. */
async function contents(disk, dir, options = {}) {
  const store = await FileStore.open(dir, { create: false, ...options }, { disk, clock: new SimulatedClock() });
  const found = {};
  for (const name of await store.streamNames()) {
    const stream = await store.stream(name);
    expect(await stream.verify()).toEqual({ ok: true, damage: [] });
    found[name] = { seqs: await seqs(stream), config: stream.config, consumers: await stream.consumerNames() };
  }
  await store.close();
  return found;
}

/** A store that has changed in every way since its backup in /copy. */
async function changedSinceBackup(seed) {
  const disk = new SimulatedDisk({ seed });
  const { store, stream } = await openOn(disk, {}, SMALL_BLOCKS);
  await fillBlocks(stream, 3, 5);
  await stream.consumer("old");
  await fill(await store.stream("GONE"), 2);
  await store.backup("/copy", incremental);
  const earlier = await contents(disk, "/copy", { readOnly: true });
  await stream.purge({ beforeSeq: 8, erase: true });
  await fill(stream, 3);
  await stream.update({ maxMessages: 500 });
  await stream.deleteConsumer("old");
  await stream.consumer("new");
  await store.deleteStream("GONE");
  await fill(await store.stream("NEW"), 2);
  await disk.idle();
  return { disk, store, earlier, later: await contents(disk, "/store", { readOnly: true }) };
}

describe("an incremental backup", () => {
  it("writes only the files that changed", async () => {
    const disk = new SimulatedDisk();
    const { store, stream } = await openOn(disk, ENCRYPTED, SMALL_BLOCKS);
    await fillBlocks(stream, 5, 10);
    await (await store.stream("QUIET")).consumer("c");
    await store.backup("/copy");
    await fill(stream, 3);
    const created = [];
    disk.intercept = ({ call, path }) =>
      void (call === "create" && created.push(path.split("/").slice(2, -1).join("/")));
    await store.backup("/copy", incremental);
    expect(created.filter(Boolean).sort()).toEqual(["streams/S/msgs"]);
    expect((await contents(disk, "/copy", ENCRYPTED)).S.seqs).toEqual(range(1, 53));
  });

  it("takes erased messages, deleted streams and an old secret out of the copy", async () => {
    const { store, stream } = await quietStore({}, { compression: "none" });
    await stream.append("a", "first secret");
    await fillBlocks(stream, 2, 10);
    await (await store.stream("GONE")).append("a", "second secret");
    const target = tempFolder();
    await store.backup(target, incremental);
    expect(filesHolding(target, " secret")).toHaveLength(2);
    await stream.delete(1, { erase: true });
    await store.deleteStream("GONE");
    await store.backup(target, incremental);
    expect(filesHolding(target, " secret")).toEqual([]);

    await store.encrypt({ key: Buffer.alloc(32, 1) });
    await store.rotateKey({ key: Buffer.alloc(32, 2) });
    await store.backup(target, incremental);
    expect(filesHolding(target, "s.1")).toEqual([]);
    expect((await contents(undefined, target, { encryption: { key: Buffer.alloc(32, 2) } })).S.seqs).toEqual(
      range(2, 21),
    );
  });

  it.runIf(IS_LONG)(
    "leaves the earlier backup or the new one after a crash at any step, and then goes on",
    async () => {
      const stride = process.env.BLKSTORE_SEEDS ? 1 : 7;
      const outcomes = new Set();
      for (let calls = 0, finished = false; !finished; calls += stride) {
        const { disk, store, earlier, later } = await changedSinceBackup(calls);
        finished = await Promise.race([disk.haltAfter(calls), store.backup("/copy", incremental).then(() => true)]);
        const after = calls % 4 === 3 ? disk.kill() : disk.powerCut();
        const before = after.snapshot("/copy");
        const seen = await contents(after, "/copy", { readOnly: true });
        expect(after.snapshot("/copy")).toEqual(before);
        expect(finished ? [later] : [earlier, later], `after ${calls} calls`).toContainEqual(seen);
        outcomes.add(`${"NEW" in seen} ${before.has("/copy/backup.json.next")}`);
        if (calls % 2 === 0) expect(await contents(after, "/copy")).toEqual(seen);

        const again = await openOn(after);
        await again.store.backup("/copy", incremental);
        const last = after.powerCut();
        expect(await contents(last, "/copy", { readOnly: true })).toEqual(later);
        expect([...last.snapshot("/copy").keys()].filter((path) => /\.(new|next)|GONE|old/.test(path))).toEqual([]);
      }
      expect([...outcomes].sort()).toEqual(["false false", "true false", "true true"]);
    },
    120_000,
  );

  it("that fails leaves the earlier backup as it was", async () => {
    const { disk, store } = await changedSinceBackup(1);
    const before = disk.snapshot("/copy");
    disk.intercept = ({ call, path }) => (call === "write" && path.includes("backup.json") ? "ENOSPC" : undefined);
    await refusal(store.backup("/copy", incremental), "DISK_FULL");
    const after = disk.snapshot("/copy");
    after.delete("/copy/LOCK");
    expect(after).toEqual(before);
  });

  it("starts again in a folder where the first backup was cut short", async () => {
    const disk = new SimulatedDisk();
    const { store, stream } = await openOn(disk, {}, SMALL_BLOCKS);
    await fillBlocks(stream, 3, 10);
    await new Promise((halfway) =>
      store.backup("/copy", { onProgress: (done) => done === 2 && disk.haltAfter(0).then(halfway) }),
    );
    const after = disk.kill();
    await (await openOn(after)).store.backup("/copy", incremental);
    expect((await contents(after, "/copy")).S.seqs).toEqual(range(1, 30));
  });

  it.each(
    sample(
      [
        ["an append", (stream) => stream.append("a", "x")],
        ["a removal", (stream) => stream.delete(1)],
        ["a config", (stream) => stream.update({ maxMessages: 1000 })],
        ["a consumer", (stream) => stream.consumer("c")],
        ["a stream", (_, store) => store.stream("T")],
        ["a deleted stream", (_, store) => store.deleteStream("S")],
      ],
      [0, 1],
    ),
  )("refuses a copy that has been given %s", async (_, write) => {
    const disk = new SimulatedDisk();
    const { store, stream } = await openOn(disk);
    await fill(stream, 5);
    await store.backup("/copy");
    const copy = await openOn(disk, {}, undefined, "/copy");
    await write(copy.stream, copy.store);
    await refusal(store.backup("/copy", incremental), "LOCKED");
    await copy.store.close();
    const before = disk.snapshot("/copy");
    expect((await refusal(store.backup("/copy", incremental), "INVALID_ARGUMENT")).message).toMatch(
      /has been written to/,
    );
    expect(disk.snapshot("/copy")).toEqual(before);
  });

  it("refuses another store, another store's backup and a folder of other files", async () => {
    const [ours, theirs] = [await quietStore(), await quietStore()];
    const [backup, papers] = [tempFolder(), tempFolder()];
    await theirs.store.backup(backup);
    await theirs.store.close();
    writeFileSync(join(papers, "letter.txt"), "Dear Sir");
    const before = filesIn(join(backup, "streams"));
    for (const [target, words] of [
      [theirs.dir, /not an earlier backup/],
      [backup, /backup of another store/],
      [papers, /no earlier backup/],
    ])
      expect((await refusal(ours.store.backup(target, incremental), "INVALID_ARGUMENT")).message).toMatch(words);
    expect([filesIn(join(backup, "streams")), readdirSync(papers)]).toEqual([before, ["letter.txt"]]);
  });

  it("keeps the earlier copy of a stream that has since been damaged, and says so", async () => {
    const fixture = await quietStore();
    await fillBlocks(fixture.stream, 3, 10);
    const target = tempFolder();
    await fixture.store.backup(target);
    await fixture.reopen(() => {
      for (const name of ["meta.json", "meta.json.copy"]) writeFileSync(fixture.streamPath(name), "");
    });
    await fill(await fixture.store.stream("T"), 2);
    expect((await refusal(fixture.store.backup(target, incremental), "CORRUPT")).message).toMatch(/"S" was left out/);
    const { S, T } = await contents(undefined, target);
    expect([S.seqs, T.seqs]).toEqual([range(1, 30), [1, 2]]);
  });
});
