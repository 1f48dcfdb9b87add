import { describe, expect, it } from "vitest";
import { FileStore } from "../../lib/index.js";
import { ENCRYPTED, fillBlocks } from "../log/support.js";
import { Random } from "../support/random.js";
import { IS_LONG, sized } from "../support/scale.js";
import { SimulatedDisk } from "../support/simulated-disk.js";
import { delayed, openOn, stalls } from "../support/simulated-store.js";
import { collect, filesIn, fill, range, refusal, seqs, testStore, texts } from "../support/stores.js";
import { Churn, SMALL_BLOCKS } from "./churn.js";

const SEEDS = range(1, Number(process.env.BLKSTORE_SEEDS ?? sized(1, 4)));
const READ_ONLY = { readOnly: true };

/** Runs `watch` on a read-only store that stalls at random, while a writer churns. */
async function besideChurn(seed, watch) {
  const [disk, churn] = [new SimulatedDisk({ seed }), new Churn()];
  const options = seed % 3 === 0 ? ENCRYPTED : {};
  const writer = await openOn(disk, options, SMALL_BLOCKS);
  const slow = delayed(disk, stalls(new Random(-seed), [0.01, 0.1][seed % 2]));
  const open = () => openOn(slow, { ...options, ...READ_ONLY, cacheBytes: seed % 4 < 2 ? 0 : undefined });
  const reader = await open();
  await Promise.all([churn.run(writer.stream, new Random(seed), 60), watch({ ...reader, churn, open })]);
  expect(reader.events).toEqual([]);
  expect(await reader.stream.state()).toEqual(await writer.stream.state());
  expect(await reader.stream.subjects()).toEqual(await writer.stream.subjects());
  await Promise.all([reader.store.close(), writer.store.close()]);
  expect(disk.openFiles).toBe(0);
}

describe.each(SEEDS)("beside a writer that seals, rewrites, merges and drops (seed %i), a read-only store", (seed) => {
  it("gives every read all that was acknowledged, and nothing that was removed", () =>
    besideChurn(seed, async ({ stream, churn }) => {
      const readOften = async () => {
        while (!churn.done) churn.promises()(await collect(stream.read()));
      };
      const checked = async () => {
        while (!churn.done) {
          const { lastSeq } = churn;
          expect((await stream.state()).lastSeq).toBeGreaterThanOrEqual(lastSeq);
        }
      };
      await Promise.all([readOften(), readOften(), checked()]);
    }));

  it("opens at any moment and finds no damage", () =>
    besideChurn(seed, async ({ churn, open }) => {
      while (!churn.done) {
        const check = churn.promises();
        const { store, stream, events } = await open();
        check(await collect(stream.read()));
        expect([await stream.verify(), events]).toEqual([{ ok: true, damage: [] }, []]);
        await store.close();
      }
    }));

  it("follows without missing or repeating a message", () =>
    besideChurn(seed, async ({ stream, churn, clock }) => {
      const [followed, stop] = [[], new AbortController()];
      const following = (async () => {
        for await (const message of stream.read({ follow: true, signal: stop.signal })) followed.push(message);
      })().catch((error) => error);
      const tick = () => Promise.race([clock.advance(50).then(() => new Promise(setImmediate)), following]);
      while (!churn.done) await tick();
      const newest = (await stream.last()).seq;
      for (let turns = 0; turns < 20_000 && followed.at(-1)?.seq !== newest; turns++) await tick();
      stop.abort();
      expect(await following).toBe(stop.signal.reason);
      churn.removed.clear();
      churn.promises()(followed);
    }));
});

describe("a read-only store", () => {
  async function pair(pause = () => {}) {
    const disk = new SimulatedDisk();
    const writer = await openOn(disk, {}, SMALL_BLOCKS);
    await fillBlocks(writer.stream, 2, 10);
    await fill(writer.stream, 5);
    return { disk, writer, reader: await openOn(delayed(disk, pause), READ_ONLY) };
  }

  it("finds no damage though the writer seals blocks faster than it can open the stream", async () => {
    const { disk, writer } = await pair();
    let seals = 80;
    const outrun = (call, path) =>
      call === "open" && path.endsWith("/1.blk") && seals-- > 0 && fillBlocks(writer.stream, 1, 1);
    const { stream, events } = await openOn(delayed(disk, outrun), READ_ONLY);
    expect(events).toEqual([]);
    expect((await seqs(stream)).slice(0, 25)).toEqual(range(1, 25));
  });

  it.runIf(IS_LONG)("misses nothing when the active block is sealed at any point of its look", async () => {
    for (let calls = 0, sealed = true; sealed; calls++) {
      let left = -1;
      const { writer, reader } = await pair(() => left-- === 0 && writer.stream.seal());
      await fill(writer.stream, 5);
      left = calls;
      expect(await seqs(reader.stream), `sealed before call ${calls}`).toEqual(range(1, 30));
      sealed = left < 0;
    }
  });

  it("drops a write that failed and was taken back, once another is in its place", async () => {
    const { disk, writer, reader } = await pair();
    await writer.store.close();
    let fails = false;
    const seenFirst = async (call) => {
      if (call !== "sync" || !fails) return;
      fails = false;
      await seqs(reader.stream);
      throw Object.assign(new Error("simulated"), { code: "EIO" });
    };
    const { stream } = await openOn(delayed(disk, seenFirst));
    fails = true;
    await refusal(stream.append("a", "lost"), "IO");
    await stream.append("a", "kept");
    expect(await texts(reader.stream, { from: 26 })).toEqual(["kept"]);
  });

  it("sees a change of config, a deletion and a new stream of the same name", async () => {
    const { writer, reader } = await pair();
    await writer.stream.update({ maxMessages: 3 });
    expect([await seqs(reader.stream), reader.stream.config.maxMessages]).toEqual([[23, 24, 25], 3]);
    await writer.store.deleteStream("S");
    await refusal(seqs(reader.stream), "NOT_FOUND");
    await (await writer.store.stream("S")).append("a", "anew");
    await refusal(seqs(reader.stream), "NOT_FOUND");
    expect(await texts(await reader.store.stream("S"))).toEqual(["anew"]);
  });

  it("reports damage that is still there after a second look", async () => {
    const { disk, reader } = await pair();
    await (await disk.open("/store/streams/S/msgs/2.blk", "create")).close();
    expect((await refusal(seqs(reader.stream), "CORRUPT")).message).toContain("Sequences 11 to 20");
    expect(await seqs(reader.stream, { onDamage: () => {} })).toEqual([...range(1, 10), ...range(21, 25)]);
  });

  it("follows a writer on real files, and writes nothing", async () => {
    const { dir, store, stream } = await testStore({}, SMALL_BLOCKS);
    const reader = await FileStore.open(dir, READ_ONLY);
    const view = await reader.stream("S");
    const following = seqs(view, { follow: true, limit: 200 });
    for (let round = 0; round < 10; round++) await fill(stream, 20);
    expect(await following).toEqual(range(1, 200));
    await store.close();
    const before = filesIn(dir);
    await Promise.all([view.verify(), reader.usage(), view.subjects()]);
    await reader.close();
    expect([...filesIn(dir)].filter(([path, bytes]) => !before.get(path)?.equals(bytes))).toEqual([]);
  });

  it("sees each append and each change of config, though its calls overlap", async () => {
    const { dir, stream } = await testStore({}, SMALL_BLOCKS);
    const reader = await FileStore.open(dir, READ_ONLY);
    const view = await reader.stream("S");
    const appendAndGet = async (caller) => {
      for (const round of range(1, 20)) {
        const data = `${caller} ${round}`.padEnd(200);
        const { seq } = await stream.append("s", data);
        expect((await view.get(seq))?.text()).toBe(data);
      }
    };
    await Promise.all(range(1, 5).map(appendAndGet));
    for (const maxMessages of [500, 600]) {
      await stream.update({ maxMessages });
      await view.state();
      expect(view.config).toMatchObject({ maxMessages });
    }
    await reader.close();
  });

  it("lets the event loop turn while a caller polls", async () => {
    const { dir, stream } = await testStore();
    await stream.append("s", "x");
    const reader = await FileStore.open(dir, READ_ONLY);
    const view = await reader.stream("S");
    await view.get(1);
    let [calls, hasTurned] = [0, false];
    setImmediate(() => (hasTurned = true));
    for (; !hasTurned && calls < 1000; calls++) await view.get(1);
    expect(calls).toBeLessThan(20);
    await reader.close();
  });
});
