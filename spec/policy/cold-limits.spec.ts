// Cold blocks under strain: crowds of readers, long ids, a full budget, and damage.

import { rmSync, truncateSync } from "node:fs";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { Engine } from "../../lib/fields/engine.js";
import { readStore } from "../format/reader/store.js";
import { flip, noisy, range, refusal, seqs, testStore } from "../support/stores.js";

const cold = { afterMs: 0 };
const reading = (n) => ({ subject: `s.${n % 50}`, data: `{"n":${n},"v":${(n * n) % 997},"unit":"degrees Celsius"}` });
const sealedOf = async (stream) => (await stream.usage()).blocks.filter(({ sealed }) => sealed);

async function addBlock(stream, messages) {
  await stream.appendBatch(messages);
  await stream.seal();
  await stream.recompress();
}

describe("cold blocks", () => {
  it("are decoded a few at a time for a crowd of lookups", async () => {
    const { stream } = await testStore({ cacheBytes: 0 }, { cold });
    await addBlock(stream, range(1, 15_000).map(reading));
    const [load, engines] = [Engine.prototype.load, new Set()];
    const spy = vi.spyOn(Engine.prototype, "load").mockImplementation(function (bytes) {
      engines.add(this);
      return load.call(this, bytes);
    });
    onTestFinished(() => spy.mockRestore());
    let [done, mostInATurn] = [0, 0];
    const wanted = range(14_901, 15_000);
    const found = Promise.all(wanted.map((seq) => stream.get(seq).finally(() => done++)));
    while (done < wanted.length) {
      const before = done;
      await new Promise(setImmediate);
      mostInATurn = Math.max(mostInATurn, done - before);
    }
    expect((await found).map((message) => message.text())).toEqual(wanted.map((seq) => reading(seq).data));
    expect(mostInATurn).toBeLessThan(20);
    expect(engines.size).toBeLessThan(20);
  });

  it("count ids towards the size of a chunk", async () => {
    const { store, stream, dir } = await testStore({}, { cold });
    await addBlock(
      stream,
      range(1, 8000).map((n) => ({ subject: "s", data: "x".repeat(64), id: noisy(n, 400) })),
    );
    await store.close();
    const [{ runs }] = readStore(dir).S.blocks;
    expect(runs[0].messages.length).toBeLessThanOrEqual(1024);
  });

  it.each(["stream", "store"])("leave a full %s room to erase when they return to a weaker codec", async (owner) => {
    const config = { cold, discard: "new", blockSize: 32_768, ...(owner === "stream" && { maxDiskBytes: 400_000 }) };
    const { stream } = await testStore(owner === "store" ? { maxDiskBytes: 1_000_000 } : {}, config);
    for (let block = 0; block < 60; block++) await addBlock(stream, range(300 * block, 300 * block + 299).map(reading));
    await stream.reclaim();
    await stream.update({ cold: null, compression: "none" });
    await refusal(stream.recompress(), "STREAM_FULL");
    expect(await stream.purge({ subject: "s.7", erase: true })).toBe(360);
  });

  it("stay in fields when they are repaired with neither a footer nor a checkpoint", async () => {
    const fixture = await testStore({}, { cold });
    await addBlock(fixture.stream, range(1, 3000).map(reading));
    await fixture.stream.update({ cold: null });
    const stream = await fixture.reopen(() => {
      const last = readStore(fixture.dir).S.blocks[0].runs.at(-1);
      truncateSync(fixture.blockPath(1), last.offset + last.length);
      rmSync(fixture.streamPath("checkpoint"));
    });
    await stream.repair();
    expect(await sealedOf(stream)).toMatchObject([{ codecs: ["fields"] }]);
    expect(await seqs(stream)).toEqual(range(1, 3000));
  });

  it("come to include a damaged block that was passed over, once it is repaired", async () => {
    const fixture = await testStore({}, { compression: "gzip" });
    const long = (n) => ({ subject: "s", data: noisy(n, 1000) });
    await addBlock(fixture.stream, range(1, 200).map(long));
    await addBlock(fixture.stream, range(201, 400).map(long));
    const stream = await fixture.reopen(() => flip(fixture.blockPath(1), 4096, 8192));
    await stream.verify();
    await stream.update({ cold });
    const areCold = async () => (await sealedOf(stream)).map((block) => block.cold);
    await expect.poll(areCold, { timeout: 20_000 }).toEqual([false, true]);
    await stream.repair();
    await expect.poll(areCold, { timeout: 20_000 }).not.toContain(false);
  });
});
