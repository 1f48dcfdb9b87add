import { existsSync, mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { FileStore } from "../../lib/index.js";
import { covered, ENCRYPTED, fillBlocks, quietStore } from "../log/support.js";
import { tempFolder } from "../support/folders.js";
import { Random } from "../support/random.js";
import { IS_LONG, sized } from "../support/scale.js";
import { SimulatedDisk } from "../support/simulated-disk.js";
import { delayed, openOn, stalls } from "../support/simulated-store.js";
import { collect, filesHolding, fill, range, refusal, seqs } from "../support/stores.js";
import { Churn, SMALL_BLOCKS } from "./churn.js";

const SEEDS = range(1, Number(process.env.BLKSTORE_SEEDS ?? sized(1, 4)));

async function small(options = {}) {
  const disk = new SimulatedDisk();
  const opened = await openOn(disk, options, SMALL_BLOCKS);
  await fillBlocks(opened.stream, 2, 10);
  await fill(opened.stream, 5);
  return { disk, ...opened };
}

describe.each(["the writer", "a read-only store"])("a backup from %s during writes", (source) => {
  it.each(SEEDS)("holds all that was acknowledged, and opens sound after a power cut (seed %i)", async (seed) => {
    const [disk, churn, checks] = [new SimulatedDisk({ seed }), new Churn(), []];
    const options = seed % 2 === 0 ? ENCRYPTED : {};
    const writer = await openOn(disk, { ...options, sync: seed % 4 < 2 ? "always" : { intervalMs: 50 } }, SMALL_BLOCKS);
    const slow = delayed(disk, stalls(new Random(-seed), 0.02));
    const { store } = source === "the writer" ? writer : await openOn(slow, { ...options, readOnly: true });
    const writing = churn.run(writer.stream, new Random(seed), 50);
    while (!churn.done) {
      checks.push(churn.promises());
      await store.backup(`/copy-${checks.length - 1}`);
    }
    await writing;

    const after = disk.powerCut();
    for (const [at, check] of checks.entries()) {
      if (at % 2 === 1) await after.unlink(`/copy-${at}/streams/S/checkpoint`);
      const copy = await openOn(after, { ...options, create: false }, undefined, `/copy-${at}`);
      const [messages, state] = [await collect(copy.stream.read()), await copy.stream.state()];
      check(messages);
      expect([state.messages, state.lastSeq % 5]).toEqual([messages.length, 0]);
      expect(await copy.stream.verify()).toEqual({ ok: true, damage: [] });
      expect(copy.events.filter(({ type }) => type !== "sealed")).toEqual([]);
      await copy.store.close();
    }
  });
});

describe("a backup", () => {
  it("keeps config, ids, producers and consumers, and stays encrypted", async () => {
    const { store, stream } = await quietStore(ENCRYPTED, { maxMessages: 99, compression: "none" });
    await stream.append("a", "a secret", { id: "x" });
    await (await stream.producer({ id: "p" })).send("a", "second", { cursor: "here" });
    await (await (await stream.consumer("c")).fetch({ max: 1 }))[0].ack();
    const target = join(tempFolder(), "new", "copy");
    await store.backup(target);

    expect(filesHolding(target, "a secret")).toEqual([]);
    await refusal(FileStore.open(target), "KEY_REQUIRED");
    const copy = await openOn(undefined, ENCRYPTED, undefined, target);
    expect([copy.stream.id, copy.stream.config]).toEqual([stream.id, stream.config]);
    expect(await copy.stream.append("a", "again", { id: "x" })).toEqual({ seq: 1, duplicate: true });
    expect((await copy.stream.producer({ id: "p" })).cursor).toBe("here");
    expect((await (await copy.stream.consumer("c")).fetch()).map(({ seq }) => seq)).toEqual([2]);
    await copy.store.close();
  });

  it("does not hold up appends, however long it takes", async () => {
    const disk = new SimulatedDisk();
    let rounds = 1;
    const appendMuch = async (call, path) => {
      if (call !== "write" || !/^\/copy.*blk$/.test(path) || rounds-- <= 0) return;
      await fill(stream, 300);
      await stream.purge({ beforeSeq: 200 });
    };
    const { store, stream } = await openOn(delayed(disk, appendMuch), {}, SMALL_BLOCKS);
    await fillBlocks(stream, 2, 10);
    await store.backup("/copy");
    expect(await seqs((await openOn(disk, {}, undefined, "/copy")).stream)).toEqual(range(1, 20));
    expect(await seqs(stream)).toEqual(range(200, 320));
  });

  it("does not hold up a full stream, and copies the messages that it evicts meanwhile", async () => {
    const disk = new SimulatedDisk();
    let rounds = 1;
    const appendMuch = async (call, path) => {
      if (call === "write" && /^\/copy.*blk$/.test(path) && rounds-- > 0) await fill(stream, 3000);
    };
    const { store, stream } = await openOn(delayed(disk, appendMuch), {}, { maxDiskBytes: 128 * 1024 });
    await fill(stream, 1500);
    const [before, peak] = [await seqs(stream), disk.watchPeak("/store/streams/S")];
    await store.backup("/copy");
    expect((await stream.state()).firstSeq).toBeGreaterThan(1500);
    expect(peak()).toBeLessThanOrEqual(128 * 1024);
    const copy = await openOn(disk, { readOnly: true }, undefined, "/copy");
    expect([await seqs(copy.stream), (await copy.stream.verify()).ok]).toEqual([before, true]);
  });

  it("of a stream that has lost its config does not verify as sound", async () => {
    const fixture = await quietStore({}, { maxMessages: 10 });
    await fixture.reopen(() => {
      for (const name of ["meta.json", "meta.json.copy"]) writeFileSync(fixture.streamPath(name), "");
    });
    const target = tempFolder();
    await fixture.store.backup(target);
    const copy = await openOn(undefined, {}, undefined, target);
    expect((await copy.stream.verify()).damage).toMatchObject([{ reason: expect.stringMatching(/config is lost/) }]);
    await copy.store.close();
  });

  it.each(["the writer", "a read-only store"])(
    "from %s keeps a stream that is deleted after its instant",
    async (source) => {
      const disk = new SimulatedDisk();
      let deletion = null;
      const deleteOnce = (call, path) => {
        if (call === "makeFolder" && path === "/copy") deletion ??= writer.store.deleteStream("GONE");
        return path === "/copy" && deletion;
      };
      const slow = delayed(disk, deleteOnce);
      const writer = await openOn(slow);
      await fill(writer.stream, 5);
      await fill(await writer.store.stream("GONE"), 5);
      await (source === "the writer" ? writer : await openOn(slow, { readOnly: true })).store.backup("/copy");
      const copy = await openOn(disk, {}, undefined, "/copy");
      expect([await copy.store.streamNames(), await seqs(copy.stream)]).toEqual([["GONE", "S"], range(1, 5)]);
      expect(await seqs(await copy.store.stream("GONE"))).toEqual(range(1, 5));
    },
  );

  it.runIf(IS_LONG)("cut short by a power cut at any point is whole, or does not open as a store", async () => {
    for (let calls = 0, finished = false; !finished; calls++) {
      const { disk, store } = await small();
      finished = await Promise.race([disk.haltAfter(calls), store.backup("/copy").then(() => true)]);
      const copy = await openOn(disk.powerCut(), { create: false }, undefined, "/copy").catch((error) => error);
      if (copy.stream || finished) expect(await seqs(copy.stream)).toEqual(range(1, 25));
      else expect(["NOT_FOUND", "INVALID_ARGUMENT"], `after ${calls} calls`).toContain(copy.code);
    }
  });

  it("that fails or is aborted leaves nothing behind, and the store at work", async () => {
    const { disk, store, stream } = await small();
    disk.intercept = ({ call, path }) => (call === "write" && path.endsWith("/1.blk") ? "ENOSPC" : undefined);
    await refusal(store.backup("/copy"), "DISK_FULL");
    disk.intercept = undefined;
    const stop = new AbortController();
    const job = { signal: stop.signal, onProgress: () => stop.abort("enough") };
    await expect(store.backup("/copy", job)).rejects.toBe("enough");
    expect(await disk.list("/")).toEqual(["store"]);
    await fillBlocks(stream, 1, 5);
    const [interrupted] = await Promise.allSettled([store.backup("/copy"), store.close()]);
    expect([interrupted.reason?.code, await disk.list("/"), disk.openFiles]).toEqual(["CLOSED", ["store"], 0]);
  });

  it("carries damage over as it is, and says so", async () => {
    const fixture = await quietStore();
    await fillBlocks(fixture.stream, 3, 10);
    await fixture.reopen(() => writeFileSync(fixture.blockPath(2), ""));
    const target = tempFolder();
    await fixture.store.backup(target);
    expect(covered(fixture.eventsOf("damage").map(({ damage }) => damage))).toEqual(range(11, 20));
    const copy = await openOn(undefined, {}, undefined, target);
    expect(covered((await copy.stream.verify()).damage)).toEqual(range(11, 20));
    await copy.store.close();
  });

  it("refuses a target that is in use or inside the store, and leaves it alone", async () => {
    const { dir, store } = await quietStore();
    const target = tempFolder();
    mkdirSync(join(target, "streams"));
    for (const path of [target, dir, join(dir, "copy")]) await refusal(store.backup(path), "INVALID_ARGUMENT");
    expect([readdirSync(target), existsSync(join(dir, "copy"))]).toEqual([["streams"], false]);
  });
});
