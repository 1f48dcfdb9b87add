// Checks that every role gives the same answers: beside rewrites and expiry, in a watch, and past the stream's end.

import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, it, onTestFinished } from "vitest";
import { type Bucket, FileStore, type Stream } from "../../lib/index.js";
import { quietStore } from "../log/support.js";
import { Random } from "../support/random.js";
import { sized } from "../support/scale.js";
import { collect, fill, noisy, range, refusal, seqs, testStore } from "../support/stores.js";

const LOOKS: Record<string, (stream: Stream, n: number) => Promise<unknown>> = {
  state: (stream) => stream.state(),
  subjects: (stream) => stream.subjects(),
  read: (stream) => seqs(stream),
  reverse: (stream, n) => seqs(stream, { reverse: true, subjects: `s.${n % 5}` }),
  newest: (stream) => seqs(stream, { lastPerSubject: true }),
  get: async (stream, n) => (await stream.get(1 + n))?.text(),
  last: async (stream, n) => (await stream.last(`s.${n % 5}`))?.seq,
  key: (stream, n) => seqs(stream, { key: `k${n % 7}` }),
  consumer: async (stream) => (await stream.consumer("all")).state(),
  filtered: async (stream) => (await stream.consumer("some")).state(),
};

it.each(range(1, Number(process.env.BLKSTORE_SEEDS ?? sized(3, 40))))(
  "a read-only store answers as the writer then does, while messages expire in rewritten blocks (seed %i)",
  async (seed) => {
    const random = new Random(seed);
    const options = { cacheBytes: seed % 2 ? 0 : undefined };
    const fixture = await quietStore(options, { blockSize: 4096, maxAgeMs: seed % 3 ? 0 : 9000 });
    const { stream } = fixture;
    await stream.consumer("all");
    await stream.consumer("some", { subjects: ["s.1", "s.2"] });
    const events: unknown[] = [];
    const hooks = { now: () => fixture.now, onEvent: (event: unknown) => events.push(event) };
    const reader = await FileStore.open(fixture.dir, { ...options, ...hooks, readOnly: true });
    onTestFinished(() => reader.close());
    const view = await reader.stream("S");
    const message = (n: number) => ({
      subject: `s.${random.below(5)}`,
      key: `k${random.below(7)}`,
      data: noisy(n),
      ttlMs: random.chance(0.3) ? 1000 * (1 + random.below(6)) : undefined,
    });
    for (let step = 0; step < 60; step++) {
      const { lastSeq } = await stream.state();
      if (random.chance(0.6)) await stream.appendBatch(range(0, random.below(8)).map(message));
      if (random.chance(0.2)) await stream.delete(1 + random.below(lastSeq + 1));
      if (random.chance(0.4)) await stream.seal();
      if (random.chance(0.5)) await view.state();
      if (random.chance(0.4)) await stream.reclaim();
      if (random.chance(0.5)) fixture.now += 1000;
      const [name, look] = Object.entries(LOOKS)[random.below(Object.keys(LOOKS).length)];
      const n = random.below(lastSeq + 1);
      expect(await look(view, n), `${name} at step ${step}`).toEqual(await look(stream, n));
    }
    expect(events).toEqual([]);
  },
);

it.each(range(1, Number(process.env.BLKSTORE_SEEDS ?? sized(2, 20))))("so does its bucket (seed %i)", async (seed) => {
  const [random, fixture] = [new Random(seed), await quietStore({ cacheBytes: 0 })];
  const bucket = await fixture.store.bucket("b", { history: 1 + (seed % 3), ttlMs: 8000 });
  const stream = await fixture.store.stream("KV_b");
  const reader = await FileStore.open(fixture.dir, { now: () => fixture.now, cacheBytes: 0, readOnly: true });
  onTestFinished(() => reader.close());
  const view = await reader.bucket("b");
  const looks = [
    async (of: Bucket, key: string) => (await of.get(key))?.revision,
    async (of: Bucket) => (await collect(await of.keys())).sort(),
  ];
  for (let step = 0; step < 60; step++) {
    const [key, look] = [`k${random.below(6)}`, looks[random.below(looks.length)]];
    if (random.chance(0.7)) await bucket.put(key, noisy(step), { ttlMs: random.chance(0.3) ? 2000 : undefined });
    else if (random.chance(0.3)) await bucket.delete(key);
    if (random.chance(0.4)) await stream.seal();
    if (random.chance(0.5)) await view.get(key);
    if (random.chance(0.4)) await stream.reclaim();
    if (random.chance(0.5)) fixture.now += 1000;
    const asked = `k${random.below(6)}`;
    expect(await look(view, asked), `at step ${step}`).toEqual(await look(bucket, asked));
  }
});

describe.each([
  ["the holder", undefined],
  ["a client", { shared: true }],
  ["a read-only store", { readOnly: true }],
])("in %s", (_, options) => {
  async function open() {
    const { store: holder, stream, dir } = await testStore({ shared: true, now: Date.now });
    const store = options ? await FileStore.open(dir, options) : holder;
    onTestFinished(() => store.close());
    const bucket = await holder.bucket("b");
    return { stream, bucket, view: await store.stream("S"), watched: await store.bucket("b") };
  }

  it("a read or a watch that starts beyond the end gets GAP, but not one that starts at it", async () => {
    const { stream, bucket, view, watched } = await open();
    await fill(stream, 3);
    await bucket.put("k", "v");
    for (const more of [{}, { follow: true }, { follow: true, lastPerSubject: true }])
      await refusal(seqs(view, { from: 5, onGap: "throw", ...more }), "GAP");
    expect([await seqs(view, { from: 4, onGap: "throw" }), await seqs(view, { from: 5 })]).toEqual([[], []]);
    expect(await seqs(view, { from: 9, reverse: true, onGap: "throw" })).toEqual([3, 2, 1]);
    const error = await refusal(collect(watched.watch({ from: 3, onCaughtUp: () => expect.unreachable() })), "GAP");
    expect(error.message).toContain("restore");
  });

  it("a resumed watch has caught up only once it has given the keys that were overwritten before their turn", async () => {
    const { bucket, watched } = await open();
    const put = (first: number) =>
      bucket.batch(range(first, 999).map((n) => ({ key: `k${n}`, value: noisy(n, 2000) })));
    await put(0);
    const [seen, stop] = [new Set(), new AbortController()];
    const watching = async () => {
      for await (const { key } of watched.watch({
        from: 1,
        signal: stop.signal,
        onCaughtUp: () => stop.abort(seen.size),
      }))
        if (seen.add(key).size === 1) await put(990).then(() => sleep(20));
    };
    expect(await watching().catch((reason) => reason)).toBe(1000);
  });
});
