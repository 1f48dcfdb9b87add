// A stream that is searched often merges its blocks' Bloom filters, and keeps their chunks in the cache. Neither may
// change an answer.

import { readdirSync } from "node:fs";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { BloomFilters } from "../../../lib/block/index/bloom.js";
import { flip, noisy, range, seqs } from "../../support/stores.js";
import { ENCRYPTED, quietStore } from "../support.js";

const event = (n) => JSON.stringify({ id: noisy(n, 20), status: "created", currency: "EUR", total: n % 977 });
const cacheOf = async ({ store }) => (await store.stats()).cache;

/** Seals a block for each `size` of these sequences. Each message has a subject and a key of its own. */
async function appendBlocks(stream, first, last, size) {
  for (let start = first; start <= last; start += size) {
    const messages = range(start, start + size - 1).map((n) => ({ subject: `s.${n}`, key: `k${n}`, data: event(n) }));
    await stream.appendBatch(messages);
    await stream.seal();
  }
}

describe("merged filters", () => {
  async function expectOnly(stream, live, highest) {
    const found = { bySubject: [], byKey: [] };
    for (const n of range(1, highest)) {
      found.bySubject.push(...(await seqs(stream, { subjects: `s.${n}` })));
      const message = await stream.last(">", { key: `k${n}` });
      if (message) found.byKey.push(message.seq);
    }
    expect(found).toEqual({ bySubject: live, byKey: live });
  }

  it.each([undefined, 40_000])("find each message as blocks come and go, with cacheBytes %s", async (cacheBytes) => {
    const { stream } = await quietStore({ cacheBytes });
    await appendBlocks(stream, 1, 300, 10);
    await expectOnly(stream, range(1, 300), 400);

    await stream.purge({ beforeSeq: 36 });
    await stream.delete(205, { erase: true });
    await appendBlocks(stream, 301, 400, 10);
    const live = range(36, 400).filter((n) => n !== 205);
    await expectOnly(stream, live, 450);
    expect([...(await stream.subjects("s.>")).keys()].sort()).toEqual(live.map((n) => `s.${n}`).sort());
  });

  it("are made once, however many lookups are under way", async () => {
    const { stream } = await quietStore();
    await appendBlocks(stream, 1, 100, 10);
    await stream.last("absent");
    const merge = vi.spyOn(BloomFilters, "merge");
    onTestFinished(() => merge.mockRestore());
    const found = await Promise.all(range(0, 1999).map((n) => stream.last(`s.${1 + (n % 10)}`)));
    expect(found.map(({ seq }) => seq)).toEqual(range(0, 1999).map((n) => 1 + (n % 10)));
    expect(merge).toHaveBeenCalledTimes(1);
  });

  it("take less of the cache, and leave it with their last block", async () => {
    const fixture = await quietStore();
    await appendBlocks(fixture.stream, 1, 100, 10);
    await fixture.stream.last("absent");
    const alone = (await cacheOf(fixture)).bytes;
    for (const n of range(1, 300)) await fixture.stream.last(`absent.${n}`);
    expect((await cacheOf(fixture)).bytes).toBeLessThan(alone);
    await fixture.store.deleteStream("S");
    expect((await cacheOf(fixture)).bytes).toBe(0);
  });
});

describe("copies of chunks", () => {
  const COUNT = 3000;
  // These steps are longer than a chunk, so that no lookup is served by the chunk that was opened last.
  const SCATTERED = range(0, 599).map((n) => 1 + ((n * 1009) % COUNT));

  async function busyStore(options) {
    const fixture = await quietStore(options);
    await appendBlocks(fixture.stream, 1, COUNT, COUNT);
    await fixture.reopen();
    for (let pass = 0; pass < 2; pass++) await expectScattered(fixture.stream);
    return fixture;
  }

  async function expectScattered(stream, erased = undefined) {
    const found = [];
    for (const seq of SCATTERED) found.push((await stream.get(seq))?.text());
    expect(found).toEqual(SCATTERED.map((seq) => (seq === erased ? undefined : event(seq))));
  }

  it.each([
    ["a plain", {}],
    ["an encrypted", ENCRYPTED],
  ])("serve the lookups of %s block, until it is rewritten", async (_, options) => {
    const fixture = await busyStore(options);
    const before = await cacheOf(fixture);
    await expectScattered(fixture.stream);
    expect((await cacheOf(fixture)).hits - before.hits).toBeGreaterThan(0.9 * SCATTERED.length);

    await fixture.stream.delete(SCATTERED[7], { erase: true });
    await expectScattered(fixture.stream, SCATTERED[7]);
    await fixture.store.deleteStream("S");
    expect((await cacheOf(fixture)).bytes).toBe(0);
  });

  it("do not hide damage from verify", async () => {
    const fixture = await busyStore({});
    flip(fixture.blockPath(1), 40_000);
    expect((await fixture.stream.verify()).damage).toMatchObject([{ healable: true }]);
    await expectScattered(fixture.stream);
  });

  it("are not made where the cache has no room", async () => {
    const fixture = await busyStore({ cacheBytes: 60_000 });
    const { bytes, hits, misses } = await cacheOf(fixture);
    expect(bytes).toBeLessThanOrEqual(60_000);
    expect(hits).toBeLessThan(misses / 10);
  });
});

it.runIf(process.platform === "linux")("lookups in more blocks than may be open stay within the limit", async () => {
  const openFiles = () => readdirSync("/proc/self/fd").length;
  const before = openFiles();
  const fixture = await quietStore({ cacheBytes: 0 });
  await appendBlocks(fixture.stream, 1, 120, 1);
  for (let pass = 0; pass < 3; pass++)
    for (const seq of range(1, 120)) expect((await fixture.stream.last(`s.${seq}`)).text()).toBe(event(seq));
  expect(openFiles() - before).toBeLessThanOrEqual(100);
});
