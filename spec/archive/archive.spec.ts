import { randomBytes } from "node:crypto";
import { cpSync, existsSync, mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it, onTestFinished } from "vitest";
import { archive, restore, snapshots } from "../../lib/archive/index.js";
import { FileStore } from "../../lib/index.js";
import { tempFolder } from "../support/folders.js";
import { MemoryBucket } from "../support/memory-bucket.js";
import { sample, sized } from "../support/scale.js";
import { SimulatedDisk } from "../support/simulated-disk.js";
import { filesIn, fill, flip, range, refusal, testStore, texts } from "../support/stores.js";
import { freshPath, withStore } from "../tools/support.js";
import { DAY, follow, HOUR, KEY, NEXT_KEY, outage, restored, restoredTexts, SMALL_BLOCKS, until } from "./support.js";

describe("a restore", () => {
  it("gives streams, buckets, consumers and settings as they were at any snapshot", async () => {
    const [fixture, place] = [await testStore({}, { ...SMALL_BLOCKS, maxMessages: 1000 }), freshPath()];
    const { store, stream } = fixture;
    await fill(stream, 300);
    await (await store.bucket("B")).put("k", "v");
    for (const delivery of await (await stream.consumer("C", {})).fetch({ max: 5 })) await delivery.ack();
    const [before, time] = [await texts(stream), fixture.now];
    expect((await archive(store, place)).snapshots).toBe(1);
    fixture.now += 1000;
    await stream.purge({ all: true });
    await archive(store, place);

    const listed = await snapshots(place);
    expect(listed.map((each) => each.time)).toEqual([time, time + 1000]);
    expect(await restoredTexts(place)).toEqual([]);
    const [dir, progress] = [freshPath(), []];
    const onProgress = (done, total) => progress.push(done / total);
    expect(await restore(place, dir, { at: new Date(time + 999), onProgress })).toEqual(listed[0]);
    expect([progress[0], progress.at(-1)]).toEqual([0, 1]);
    expect(Buffer.concat([...filesIn(dir).values()]).length).toBe(listed[0].bytes);
    await withStore(dir, async (copy) => {
      const again = await copy.stream("S");
      expect([await texts(again), again.config.maxMessages]).toEqual([before, 1000]);
      expect((await (await copy.bucket("B")).get("k")).text()).toBe("v");
      expect((await (await again.consumer("C")).fetch({ max: 1 }))[0].seq).toBe(6);
    });
    const early = await refusal(restore(place, freshPath(), { at: time - 1, ifMissing: true }), "NOT_FOUND");
    expect(early.message).toContain("Its first is of 2026-01-01T00:00:00.000Z");
  });

  it.each([undefined, KEY])("reuses no sequence, and goes on archiving to the same place", async (encryption) => {
    const [fixture, place] = [await testStore({ encryption }, SMALL_BLOCKS), freshPath()];
    const { store, stream, now: at } = fixture;
    await stream.append("a", "kept");
    await archive(store, place);
    const next = (dir) =>
      withStore(dir, async (copy) => (await (await copy.stream("S")).append("a", "new")).seq, { encryption });
    expect(await next(await restored(place))).toBe(2);
    for (const change of [() => fill(stream, 200), () => store.deleteStream("S"), () => {}]) {
      fixture.now += 1000;
      await change();
      await archive(store, place);
    }
    const dir = await restored(place, { at });
    expect(await next(dir)).toBe(202);
    await withStore(dir, (copy) => archive(copy, place), { encryption, now: () => fixture.now + 1000 });
    expect(await restoredTexts(place, {}, { encryption })).toEqual(["kept", "new"]);
    expect(await next(await restored(place, { at }))).toBe(203);
  });

  it("with ifMissing leaves a store alone, and an empty archive too", async () => {
    const [{ store, dir }, place, empty] = [await testStore(), freshPath(), freshPath()];
    expect(await restore(place, empty, { ifMissing: true })).toBeUndefined();
    expect(existsSync(empty)).toBe(false);
    await refusal(restore(place, empty), "NOT_FOUND");
    await archive(store, place);
    expect(await restore(place, dir, { ifMissing: true })).toBeUndefined();
    await refusal(restore(place, dir), "INVALID_ARGUMENT");
    mkdirSync(join(empty, "lost+found"), { recursive: true });
    writeFileSync(join(empty, "notes.txt"), "");
    await refusal(restore(place, empty, { ifMissing: true }), "INVALID_ARGUMENT");
  });

  it("does not open if it is cut short, and can be run again", async () => {
    const [{ store, stream }, place, dir] = [await testStore({}, SMALL_BLOCKS), freshPath(), freshPath()];
    await fill(stream, 300);
    await archive(store, place);
    const stop = new AbortController();
    const onProgress = (done) => done > 0 && stop.abort(new Error("stopped"));
    await expect(restore(place, dir, { signal: stop.signal, onProgress })).rejects.toThrow("stopped");
    expect((await refusal(FileStore.open(dir), "CORRUPT")).message).toContain("Run the restore again");
    expect(await restore(place, dir, { ifMissing: true })).toBeDefined();
    expect(await withStore(dir, async (copy) => texts(await copy.stream("S")))).toEqual(await texts(stream));
  });

  it("leaves nothing, a folder that does not open or the whole store, at whichever call the power is cut", async () => {
    const [{ store, stream }, bucket] = [await testStore({}, SMALL_BLOCKS), new MemoryBucket()];
    await fill(stream, 120);
    await archive(store, bucket.location());
    const [expected, outcomes] = [await texts(stream), new Set()];
    const read = async (disk) => {
      const copy = await FileStore.open("/store", { create: false, onEvent: () => {} }, { disk });
      return texts(await copy.stream("S")).finally(() => copy.close());
    };
    for (let calls = 0, isDone = false; !isDone; calls += sized(5, 1)) {
      const doomed = new SimulatedDisk({ seed: calls });
      isDone = Boolean(await Promise.race([doomed.haltAfter(calls), restore(bucket.location(), "/store", {}, doomed)]));
      const disk = doomed.powerCut();
      const hasStreams = [...disk.snapshot().keys()].some((path) => path.includes("streams"));
      const outcome = await read(disk.image()).catch(({ code }) => code);
      expect([expected, ...(isDone ? [] : ["CORRUPT"]), ...(hasStreams ? [] : ["NOT_FOUND"])]).toContainEqual(outcome);
      outcomes.add(String(outcome));
      await restore(bucket.location(), "/store", { ifMissing: true }, disk);
      expect(await read(disk)).toEqual(expected);
    }
    expect(outcomes.size).toBe(3);
  });

  it("names any object that is missing or damaged, and the newest snapshot that is whole", async () => {
    const [fixture, bucket] = [await testStore({}, { compression: "none" }), new MemoryBucket()];
    await fixture.stream.append("a", "first");
    await archive(fixture.store, bucket.location());
    const first = bucket.names("data");
    for (const size of [100_000, 100]) {
      fixture.now += 1000;
      await fixture.stream.append("a", randomBytes(size));
      await archive(fixture.store, bucket.location());
    }
    const [second, large, third] = bucket.names("data").slice(first.length);
    const wayOuts = [
      [first[0], "No snapshot"],
      [first[1], "No snapshot"],
      [large, "00:00:00.000Z"],
      [third, "00:00:01.000Z"],
    ];
    for (const [name, wayOut] of wayOuts) {
      for (const fault of ["missing", "damaged"]) {
        const [copy, bytes] = [bucket.copy(), Buffer.from(bucket.objects.get(name))];
        bytes[20] ^= 1;
        fault === "missing" ? copy.objects.delete(name) : copy.objects.set(name, bytes);
        const { message } = await refusal(restored(copy.location()), "CORRUPT");
        expect(message).toContain(`"${name}" is ${fault}`);
        expect(message).toContain(wayOut);
      }
    }
    // The next archive uploads again what has gone.
    for (const name of [second, large]) bucket.objects.delete(name);
    await archive(fixture.store, bucket.location());
    expect(await restoredTexts(bucket.location())).toHaveLength(3);
  });
});

describe("following", () => {
  it("makes three requests for a small append, none when idle, and a last snapshot at the end", async () => {
    const [{ store, stream }, bucket] = [await testStore({}, SMALL_BLOCKS), new MemoryBucket()];
    await fill(stream, sized(400, 2000));
    await stream.seal();
    const following = follow(store, bucket.location());
    await following.next();
    await following.next(() => stream.append("a", "first"));
    const bytes = bucket.bytes.length;
    bucket.requests = [];
    await following.next(() => stream.append("a", "small"));
    await new Promise((resolve) => setTimeout(resolve, 100));
    expect(bucket.requests).toHaveLength(3);
    expect(bucket.bytes.length - bytes).toBeLessThan(1024);
    await stream.append("a", "last");
    expect(await following.stop()).toEqual({ snapshots: 4, uploadedBytes: bucket.bytes.length });
    expect(await restoredTexts(bucket.location())).toEqual(await texts(stream));
  });

  it("keeps a snapshot from before a purge that ends a long idleness", async () => {
    const [fixture, bucket] = [await testStore(), new MemoryBucket()];
    await fixture.stream.append("a", "precious");
    const following = follow(fixture.store, bucket.location());
    await following.next();
    for (const days of [20, 20]) await following.next(() => (fixture.now += days * DAY));
    const at = fixture.now++;
    await fixture.stream.purge({ all: true });
    await following.stop();
    expect(await restoredTexts(bucket.location())).toEqual([]);
    expect(await restoredTexts(bucket.location(), { at })).toEqual(["precious"]);
  });

  it("merges short pieces, so that a restore needs few requests", async () => {
    const [{ store, stream }, bucket] = [await testStore(), new MemoryBucket()];
    const following = follow(store, bucket.location(), { intervalMs: 1 });
    for (const count of range(1, 120)) await following.next(() => stream.append("a", `${count}`));
    await following.stop();
    bucket.requests = [];
    expect(await restoredTexts(bucket.location())).toHaveLength(120);
    expect(bucket.requests.length).toBeLessThan(30);
  });

  it("reports an outage, takes appends meanwhile, and catches up", async () => {
    const [fixture, bucket] = [await testStore({}, SMALL_BLOCKS), new MemoryBucket()];
    let isDown = true;
    const following = follow(fixture.store, bucket.location({ before: () => isDown && outage() }));
    for (const failures of [2, 4]) {
      isDown = true;
      await fill(fixture.stream, 200);
      await until(() => expect(fixture.eventsOf("error").length).toBeGreaterThan(failures));
      await following.next(() => (isDown = false));
      expect(await restoredTexts(bucket.location())).toEqual(await texts(fixture.stream));
    }
    expect(fixture.eventsOf("error")[0].error.message).toMatch(/s3:\/\/bucket.*ECONNREFUSED/);
  });

  it("takes appends while a request hangs, and starts no other", async () => {
    const [{ store, stream }, bucket] = [await testStore({}, SMALL_BLOCKS), new MemoryBucket()];
    let [gate, open] = [undefined, () => {}];
    const following = follow(store, bucket.location({ before: () => gate }));
    await following.next();
    gate = new Promise((resolve) => (open = resolve));
    bucket.requests = [];
    await stream.append("a", "first");
    await until(() => expect(bucket.requests).toHaveLength(1));
    await fill(stream, 500);
    await stream.purge({ keep: 100, erase: true });
    expect(bucket.requests).toHaveLength(1);
    open();
    await following.stop();
    expect(await restoredTexts(bucket.location())).toEqual(await texts(stream));
  });

  it("uploads everything again if the archive is emptied, and at a sweep whatever it has lost", async () => {
    const [fixture, bucket] = [await testStore({ encryption: KEY }, SMALL_BLOCKS), new MemoryBucket()];
    const { store, stream } = fixture;
    const isWhole = async () =>
      expect(await restoredTexts(bucket.location(), {}, { encryption: KEY })).toEqual(await texts(stream));
    await fill(stream, 200);
    await stream.seal();
    const following = follow(store, bucket.location());
    await following.next();
    bucket.objects.clear();
    await following.next(() => stream.append("a", "after it was emptied"));
    await isWhole();
    bucket.objects.delete(bucket.names("data").findLast((name) => name.includes(".")));
    fixture.now += 31 * DAY;
    await following.next(() => stream.append("a", "after a loss"));
    await following.stop();
    await isWhole();
  });

  it("ends with CLOSED when the store closes", async () => {
    const { store } = await testStore();
    const following = follow(store, freshPath(), { intervalMs: HOUR });
    await following.next();
    await Promise.all([refusal(following.ended, "CLOSED"), store.close()]);
  });

  it("has one opener of a shared store work, and another take over", async () => {
    const [dir, place] = [freshPath(), freshPath()];
    const stores = [await FileStore.open(dir, { shared: true }), await FileStore.open(dir, { shared: true })];
    onTestFinished(() => Promise.all(stores.map((store) => store.close())));
    const stream = await stores[0].stream("S");
    const first = follow(stores[1], place);
    await first.next();
    const second = follow(stores[0], place);
    for (const text of ["1", "2", "3"]) await first.next(() => stream.append("a", text));
    expect(second.taken).toEqual([]);
    await second.next(() => first.stop());
    await second.next(() => stream.append("a", "4"));
    expect(await restoredTexts(place)).toEqual(["1", "2", "3", "4"]);
  });
});

describe("expiry", () => {
  it("keeps every snapshot for an hour, one an hour after that, and always the newest", async () => {
    const [fixture, place] = [await testStore(), freshPath()];
    const start = fixture.now;
    const minutesKept = async (minute, options = {}) => {
      fixture.now = start + minute * 60_000;
      await fixture.stream.append("a", `${minute}`);
      await archive(fixture.store, place, options);
      return (await snapshots(place)).map(({ time }) => (time - start) / 60_000);
    };
    for (const minute of [0, 20, 40, 70, 80, 130, 140]) await minutesKept(minute);
    expect(await minutesKept(150)).toEqual([0, 40, 80, 130, 140, 150]);
    expect(await restoredTexts(place, { at: start + HOUR })).toEqual(["0", "20", "40"]);
    expect(await minutesKept(30 * 24 * 60 + 145)).toEqual([150, 43_345]);
    expect(await minutesKept(43_346, { keepMs: 0 })).toEqual([43_346]);
    expect(await restoredTexts(place)).toHaveLength(10);
  });

  it("frees orphans and erased messages, and nothing of anyone else's", async () => {
    const [fixture, bucket] = [await testStore({}, { compression: "none" }), new MemoryBucket()];
    const { store, stream } = fixture;
    const other = await store.stream("T");
    await archive(store, bucket.location());
    const secret = randomBytes(20_000);
    await Promise.all([stream.append("a", secret), other.append("a", "stays")]);
    await archive(store, bucket.location());
    await stream.append("a", randomBytes(200_000));
    await refusal(
      archive(store, bucket.location({ before: (request) => /^Put snap/.test(request) && outage() })),
      "IO",
    );
    expect(bucket.bytes.includes(secret.subarray(5000, 5100))).toBe(true);
    await stream.purge({ all: true, erase: true });
    bucket.objects.set("data/notes.txt", Buffer.from("mine"));
    fixture.now += 31 * DAY;
    await archive(store, bucket.location());
    expect(bucket.bytes.length).toBeLessThan(5000);
    expect(bucket.objects.has("data/notes.txt")).toBe(true);
    expect(await withStore(await restored(bucket.location()), async (copy) => texts(await copy.stream("T")))).toEqual([
      "stays",
    ]);
  });

  it.each(sample(["after", "before"]))(
    "leaves every snapshot whole if any request fails %s it takes effect",
    async (when) => {
      const [fixture, bucket] = [await testStore({ encryption: KEY }, SMALL_BLOCKS), new MemoryBucket()];
      const expected = new Map();
      for (const round of [0, 1, 2]) {
        fixture.now += DAY;
        await fixture.stream.purge({ keep: 20 });
        await fill(fixture.stream, 100);
        await fixture.stream.seal();
        expected.set(fixture.now, await texts(fixture.stream));
        if (round < 2) await archive(fixture.store, bucket.location());
      }
      await fixture.store.rotateKey(NEXT_KEY);
      for (let allowed = 0, isDone = false; !isDone; allowed += sized(4, 1)) {
        const copy = bucket.copy();
        const failing = copy.location({ [when]: () => copy.requests.length > allowed && outage() });
        isDone = await archive(fixture.store, failing, { keepMs: DAY }).then(Boolean, () => false);
        for (const { time } of await snapshots(copy.location())) {
          const read = (encryption) => restoredTexts(copy.location(), { at: time }, { encryption });
          expect(await read(NEXT_KEY).catch(() => time < fixture.now && read(KEY))).toEqual(expected.get(time));
        }
        await archive(fixture.store, copy.location(), { keepMs: DAY });
        expect(copy.names("keys")).toHaveLength(2);
        expect(copy.names("sweeps")).toHaveLength(1);
      }
    },
  );
});

describe("two live copies of one store", () => {
  it("never damage the archive, whichever request of one the other's sweep comes before", async () => {
    const [fixture, bucket] = [await testStore({}, SMALL_BLOCKS), new MemoryBucket()];
    await fill(fixture.stream, 150);
    await archive(fixture.store, bucket.location());
    const rival = await FileStore.open(await restored(bucket.location()), { now: () => fixture.now + 1000 });
    onTestFinished(() => rival.close());
    await rival.deleteStream("S");
    await (await rival.stream("S")).append("a", "rival");
    await fill(fixture.stream, 100);
    const either = [["rival"], await texts(fixture.stream)];
    for (const [paused, other] of [
      [fixture.store, rival],
      [rival, fixture.store],
    ]) {
      for (let at = 0, wasReached = true; wasReached; at++) {
        const copy = bucket.copy();
        let count = 0;
        const before = () => count++ === at && archive(other, copy.location(), { keepMs: 0 });
        await archive(paused, copy.location({ before }), { keepMs: 0 });
        wasReached = count > at;
        for (const name of copy.names("snapshots").reverse()) {
          expect(either).toContainEqual(await restoredTexts(copy.location()));
          copy.objects.delete(name);
        }
      }
    }
  });

  it("leave a restore to skip the sequences of both, even once one's snapshots have expired", async () => {
    const [fixture, place] = [await testStore(), freshPath()];
    const following = follow(fixture.store, place, { keepMs: HOUR });
    await following.next();
    const ahead = async (copy) => {
      await fill(await copy.stream("S"), 50);
      await archive(copy, place);
    };
    await withStore(await restored(place), ahead, { now: () => fixture.now + 1 });
    const lastSeq = async () =>
      withStore(await restored(place), async (copy) => (await (await copy.stream("S")).state()).lastSeq);
    for (const _ of range(1, 3)) {
      fixture.now += DAY;
      await following.next(() => fixture.stream.append("a", "behind"));
      await until(async () => expect(await lastSeq()).toBe(50));
    }
    await following.stop();
    expect([(await snapshots(place)).every(({ time }) => time === fixture.now), await lastSeq()]).toEqual([true, 50]);
  });
});

describe("an encrypted store", () => {
  it("opens at every snapshot with the present secret alone", async () => {
    const [fixture, place] = [await testStore({ encryption: KEY }, { subjects: ["hidden.>"] }), freshPath()];
    const at = fixture.now;
    await fixture.stream.append("hidden.subject", "hidden payload");
    await archive(fixture.store, place);
    fixture.now += 1000;
    await fixture.store.rotateKey(NEXT_KEY);
    await archive(fixture.store, place);
    expect(Buffer.concat([...filesIn(place).values()]).includes("hidden")).toBe(false);
    const keys = readdirSync(join(place, "keys"));
    expect(keys).toHaveLength(2);
    flip(join(place, "keys", keys[0]), 30);
    expect(await restoredTexts(place, { at }, { encryption: NEXT_KEY })).toEqual(["hidden payload"]);
    await refusal(restoredTexts(place, { at }, { encryption: KEY }), "WRONG_KEY");
  });

  it("has its plain snapshots go after encrypt, and a plain copy refused", async () => {
    const [fixture, bucket] = [await testStore(), new MemoryBucket()];
    await fixture.stream.append("a", "in clear");
    const following = follow(fixture.store, bucket.location());
    await following.next();
    const [plain, copy] = [[...bucket.objects.keys()], await restored(bucket.location())];
    await fixture.store.encrypt(KEY);
    await until(() => expect(plain.filter((name) => bucket.objects.has(name))).toEqual([]));
    await following.stop();
    expect(await restoredTexts(bucket.location(), {}, { encryption: KEY })).toEqual(["in clear"]);
    await withStore(copy, (store) => refusal(archive(store, bucket.location()), "INVALID_ARGUMENT"));
  });
});

it("refuses another store's archive, and bad arguments", async () => {
  const [{ store, dir }, other, place] = [await testStore(), await testStore(), freshPath()];
  await archive(store, place);
  const before = filesIn(place);
  for (const options of [{}, { follow: true }])
    expect((await refusal(archive(other.store, place, options), "INVALID_ARGUMENT")).message).toContain(
      "another store",
    );
  expect(filesIn(place)).toEqual(before);
  for (const to of [
    join(dir, "archive"),
    dir,
    "",
    "s3://",
    "gs://bucket",
    "me@host:path",
    { url: "s3://bucket" },
    undefined,
  ])
    await refusal(archive(store, to), "INVALID_ARGUMENT");
  await refusal(archive(store, place, { keep: 1 }), "INVALID_ARGUMENT");
  await refusal(archive({}, place), "INVALID_ARGUMENT");
  expect((await refusal(store.backup("s3://bucket"), "INVALID_ARGUMENT")).message).toContain("blkstore/archive");
});

it("reports a damaged block, and uploads it again once it is mended", async () => {
  const [fixture, place] = [await testStore({}, { compression: "none" }), freshPath()];
  await fill(fixture.stream, 200, { length: 2000 });
  await fixture.stream.seal();
  await fixture.reopen(() => flip(fixture.blockPath(1), 5000));
  await archive(fixture.store, place);
  expect(fixture.eventsOf("damage")).toHaveLength(1);
  await fixture.stream.repair();
  await archive(fixture.store, place);
  expect(await restoredTexts(place)).toHaveLength(200);
});

it("archives a store in memory to a real folder", async () => {
  const [store, place] = [await FileStore.memory(), freshPath()];
  onTestFinished(() => store.close());
  await (await store.stream("S")).append("a", "text");
  await archive(store, place);
  expect(await restoredTexts(place)).toEqual(["text"]);
});

it("archives a store of format 1 before and after its upgrade", async () => {
  const [dir, place] = [tempFolder(), freshPath()];
  cpSync("data-samples/format-1/s2", dir, { recursive: true });
  await withStore(dir, (store) => archive(store, place), { readOnly: true, now: () => 1000 });
  await withStore(dir, (store) => archive(store, place), { now: () => 2000 });
  await withStore(await restored(place, { at: 1000 }), (store) => archive(store, place), { now: () => 3000 });
  expect(await snapshots(place)).toHaveLength(3);
});
