// Holds a bucket against a Map through random calls, expiry and restarts, and a watcher's copy against the bucket.

import fc from "fast-check";
import { expect, it } from "vitest";
import { DAY, Rig, SYNC_MODES } from "../policy/rig.js";
import { Random } from "../support/random.js";
import { sized } from "../support/scale.js";
import { collect, range } from "../support/stores.js";

const KEYS = ["a", "a.b", "a.*", "b.b", "x y", "="];
const change = fc.record({
  key: fc.constantFrom(...KEYS),
  value: fc.option(
    fc.string({ maxLength: 3 }).map((text) => text.repeat(100)),
    { freq: 4 },
  ),
  ttlMs: fc.constantFrom(undefined, undefined, 100, 3000),
  condition: fc.constantFrom(undefined, undefined, "absent", "current", "stale"),
});
const step = fc.oneof(
  { weight: 6, arbitrary: fc.record({ changes: fc.array(change, { minLength: 1, maxLength: 1 }) }) },
  { weight: 2, arbitrary: fc.record({ changes: fc.array(change, { minLength: 2, maxLength: 4 }) }) },
  { weight: 2, arbitrary: fc.record({ jumpMs: fc.constantFrom(99, 100, 3000, DAY) }) },
  fc.record({ erase: fc.constantFrom(...KEYS) }),
  fc.record({ upkeep: fc.constantFrom("reopen", "crash", "reclaim") }),
);

async function agreesWithMap(sync, history, ttlMs, steps) {
  const rig = await Rig.open(undefined, { sync });
  let bucket = await rig.store.bucket("b", { history, ttlMs });
  await rig.store.stream("KV_b", { blockSize: 4096 });
  /** Only the keys that have a value, in order of revision. */
  const map = new Map();
  for (const { changes = [], jumpMs, erase, upkeep } of steps) {
    const given = changes.map(({ key, value, ttlMs: own, condition }) => ({
      key,
      value,
      ttlMs: value === null ? undefined : own,
      ...{
        absent: { ifRevision: 0 },
        current: { ifRevision: map.get(key)?.revision ?? 0 },
        stale: { ifRevision: 1e6 },
      }[condition],
    }));
    if (given.length > 0) {
      const holds = given.every(
        ({ key, ifRevision }) => ifRevision === undefined || ifRevision === (map.get(key)?.revision ?? 0),
      );
      const [{ key, value, ttlMs: own, ...condition }] = given;
      const single = () =>
        value === null ? bucket.delete(key, condition) : bucket.put(key, value, { ...condition, ttlMs: own });
      const outcome = await (given.length > 1 ? bucket.batch(given) : single()).catch((error) => error.code);
      expect(typeof outcome === "string" ? outcome : "stored").toBe(holds ? "stored" : "WRONG_LAST_SEQ");
      for (const [at, each] of holds ? given.entries() : []) {
        const expiresAt = rig.clock.now() + Math.min(each.ttlMs ?? Infinity, ttlMs ?? Infinity);
        map.delete(each.key);
        if (each.value !== null)
          map.set(each.key, { value: each.value, revision: outcome - given.length + at + 1, expiresAt });
      }
    }
    if (erase) await bucket.delete(erase, { erase: true });
    map.delete(erase);
    if (jumpMs) rig.clock.jump(jumpMs);
    if (upkeep) {
      await (await rig.store.stream("KV_b"))[upkeep === "reclaim" ? "reclaim" : "flush"]();
      await rig[upkeep]?.();
      bucket = await rig.store.bucket("b");
    }
    for (const [key, { expiresAt }] of map) if (expiresAt <= rig.clock.now()) map.delete(key);

    const plain = (entry) => entry && [entry.key, entry.text(), entry.revision];
    const wanted = [...map].map(([key, { value, revision }]) => [key, value, revision]);
    for (const key of KEYS) expect(plain(await bucket.get(key))).toEqual(wanted.find(([each]) => each === key));
    expect((await collect(bucket.entries())).map(plain)).toEqual(wanted);
    expect(await collect(bucket.keys("a.*"))).toEqual([...map.keys()].filter((key) => key.startsWith("a.")));
    for (const each of wanted) {
      const kept = await bucket.history(each[0]);
      expect(kept.length).toBeLessThanOrEqual(history);
      expect(plain(kept.at(-1))).toEqual(each);
    }
  }
  await rig.store.close();
  expect(rig.eventsOf("error")).toEqual([]);
}

it.each(SYNC_MODES)("a bucket agrees with a Map, with %s sync", async (_, sync) => {
  const settings = [fc.constantFrom(1, 3), fc.constantFrom(null, 5000)];
  const steps = fc.array(step, { minLength: 10, maxLength: 40 });
  const property = fc.asyncProperty(...settings, steps, (...given) => agreesWithMap(sync, ...given));
  await fc.assert(property, { seed: Number(process.env.SEED ?? 1), numRuns: sized(4, 25) });
});

it.each(range(1, sized(1, 4)))(
  "watches and listings miss and repeat nothing while keys are overwritten (seed %i)",
  async (seed) => {
    const random = new Random(seed);
    const rig = await Rig.open(undefined, { seed });
    const bucket = await rig.store.bucket("b", { history: 1 + (seed % 2) });
    await rig.store.stream("KV_b", { blockSize: 8192 });
    const keys = range(1, 200).map((id) => `k${id}`);
    await bucket.batch(keys.map((key) => ({ key, value: "first" })));
    const dawdle = async () => {
      while (random.chance(0.3)) await rig.clock.nextTurn();
    };
    const watch = async () => {
      const copy = new Map();
      let [last, sizeWhenCaughtUp] = [0, 0];
      const onCaughtUp = () => {
        sizeWhenCaughtUp = copy.size;
      };
      for await (const { key, revision } of bucket.watch({ onCaughtUp })) {
        expect(revision).toBeGreaterThan(last);
        last = revision;
        if (key === "end") break;
        copy.set(key, revision);
        await dawdle();
      }
      expect(sizeWhenCaughtUp).toBe(keys.length);
      expect(copy).toEqual(
        new Map((await collect(bucket.entries())).slice(0, -1).map((each) => [each.key, each.revision])),
      );
    };
    const list = async () => {
      const listed = [];
      for await (const key of bucket.keys()) {
        listed.push(key);
        await dawdle();
      }
      expect(listed.filter((key) => key !== "end").sort()).toEqual(keys.toSorted());
    };
    const readers = [];
    for (const round of range(0, 59)) {
      if (round % 20 === 0) readers.push(watch(), list());
      await Promise.all(range(1, 8).map(() => bucket.put(random.pick(keys), "later")));
    }
    await bucket.put("end", "");
    await Promise.all(readers);
  },
);
