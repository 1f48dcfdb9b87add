// The archive when something else goes wrong at the same time.

import { randomBytes } from "node:crypto";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it, onTestFinished } from "vitest";
import { archive, restore, snapshots } from "../../lib/archive/index.js";
import { openTarget } from "../../lib/archive/location.js";
import { encodeManifest, Manifests } from "../../lib/archive/manifest.js";
import { nodeDisk } from "../../lib/disk/node-disk.js";
import { FileStore } from "../../lib/index.js";
import { tempFolder } from "../support/folders.js";
import { MemoryBucket } from "../support/memory-bucket.js";
import { SimulatedDisk } from "../support/simulated-disk.js";
import { range, refusal, testStore, texts } from "../support/stores.js";
import { freshPath, withStore } from "../tools/support.js";
import { DAY, follow, HOUR, KEY, outage, restored, restoredTexts, SMALL_BLOCKS, until } from "./support.js";

const failing = (name, httpStatusCode) =>
  Promise.reject(Object.assign(new Error(name), { name, $metadata: { httpStatusCode } }));

async function opened(dir, options = {}, dependencies = {}) {
  const store = await FileStore.open(dir, options, dependencies);
  onTestFinished(() => store.close().catch(() => {}));
  return store;
}

describe("a stream that cannot be read", () => {
  async function twoStreams() {
    const [disk, bucket, clock, errors] = [new SimulatedDisk(), new MemoryBucket(), { now: 1000 }, []];
    const onEvent = ({ error }) => error && errors.push(error.message);
    const store = await opened("/store", { now: () => clock.now, onEvent }, { disk });
    const [stream, bad] = [await store.stream("S"), await store.stream("BAD", SMALL_BLOCKS)];
    await bad.append("a", "archived");
    const fail = (isFailing) => (disk.intercept = (each) => (isFailing(each) ? "EIO" : undefined));
    const badTexts = async () =>
      withStore(await restored(bucket.location()), async (copy) => texts(await copy.stream("BAD")));
    return { store, stream, bad, bucket, clock, errors, fail, badTexts };
  }
  const listing = ({ call, path }) => call === "list" && path.includes("BAD");

  it("is reported and stops new snapshots, keeps the last past expiry, and is caught up with", async () => {
    const { store, stream, bad, bucket, clock, errors, fail, badTexts } = await twoStreams();
    const following = follow(store, bucket.location(), { keepMs: 0 });
    await following.next();
    fail(listing);
    await until(() => expect(errors).not.toEqual([]));
    clock.now += 1000;
    await Promise.all([bad.append("a", "later"), stream.append("a", "later")]);
    errors.length = 0;
    await until(() => expect(errors.length).toBeGreaterThan(1));
    expect(errors.at(-1)).toContain('until the stream "BAD" can be read');
    expect([await restoredTexts(bucket.location()), await badTexts()]).toEqual([[], ["archived"]]);
    fail(() => false);
    await following.stop();
    expect([await restoredTexts(bucket.location()), await badTexts()]).toEqual([["later"], ["archived", "later"]]);
  });

  it("makes a single call reject, and lists no snapshot that lacks it", async () => {
    const { store, bucket, fail } = await twoStreams();
    fail(listing);
    expect((await refusal(archive(store, bucket.location()), "IO")).message).toContain('"BAD"');
    expect(await snapshots(bucket.location())).toEqual([]);
  });
});

describe("a full target", () => {
  it("is swept to make room, as no snapshot can be added first", async () => {
    const [fixture, bucket] = [await testStore(), new MemoryBucket()];
    const isFull = (request) => request.startsWith("Put data") && bucket.bytes.length > 300_000;
    const place = bucket.location({ before: (request) => isFull(request) && failing("StorageFull", 507) });
    const replace = async () => {
      fixture.now += 1000;
      await fixture.stream.purge({ all: true, erase: true });
      await fixture.stream.append("a", randomBytes(120_000));
    };
    for (const _ of range(1, 2)) await replace().then(() => archive(fixture.store, place));
    await replace();
    expect((await refusal(archive(fixture.store, place), "DISK_FULL")).message).toContain('no room in "s3://bucket"');
    expect(await snapshots(place)).toHaveLength(2);
    fixture.now += 31 * DAY;
    await archive(fixture.store, place);
    expect(await restoredTexts(place)).toEqual(await texts(fixture.stream));
  });

  it("is swept if it is a folder too", async () => {
    const [disk, clock] = [new SimulatedDisk(), { now: 1000 }];
    const store = await opened("/store", { now: () => clock.now }, { disk });
    const stream = await store.stream("S");
    for (const round of range(1, 3)) {
      clock.now += 1000;
      await stream.purge({ all: true, erase: true });
      await stream.append("a", randomBytes(200_000));
      if (round < 3) await archive(store, "/archive");
    }
    disk.capacity = disk.usedBytes + 50_000;
    await refusal(archive(store, "/archive"), "DISK_FULL");
    await archive(store, "/archive", { keepMs: 0 });
    expect(await snapshots("/archive", disk)).toEqual([expect.objectContaining({ time: clock.now })]);
  });
});

describe("a restore", () => {
  it("reaches a snapshot from before the clock went back", async () => {
    const [fixture, place] = [await testStore(), freshPath()];
    const at = fixture.now;
    await fixture.stream.append("a", "wanted");
    await archive(fixture.store, place);
    fixture.now -= HOUR;
    await fixture.stream.purge({ all: true });
    await archive(fixture.store, place);
    expect([await restoredTexts(place, { at }), await restoredTexts(place)]).toEqual([["wanted"], []]);
  });

  it("chooses again if its snapshot expires, whichever request that comes before", async () => {
    const [fixture, bucket] = [await testStore(), new MemoryBucket()];
    await fixture.stream.append("a", "old");
    await archive(fixture.store, bucket.location());
    await fixture.stream.purge({ all: true, erase: true });
    await fixture.stream.append("a", "new");
    for (let at = 0, wasReached = true; wasReached; at++) {
      let [copy, count] = [bucket.copy(), 0];
      const before = () => count++ === at && archive(fixture.store, copy.location(), { keepMs: 0 });
      expect([["old"], ["new"]]).toContainEqual(await restoredTexts(copy.location({ before })));
      wasReached = count > at;
    }
  });

  it("skips the sequences of a snapshot whose commit seemed to fail", async () => {
    const [fixture, bucket] = [await testStore(), new MemoryBucket()];
    let isArmed = false;
    const after = async (request) => {
      if (!isArmed || !request.startsWith("Put snapshots")) return;
      isArmed = false;
      await fixture.store.deleteStream("S");
      await outage();
    };
    const [at, following] = [fixture.now, follow(fixture.store, bucket.location({ after }))];
    await following.next();
    fixture.now += 1000;
    isArmed = true;
    await following.next(() => fixture.stream.appendBatch(range(1, 7).map(() => ({ subject: "a", data: "b" }))));
    await following.stop();
    const append = async (copy) => (await (await copy.stream("S")).append("a", "new")).seq;
    expect(await withStore(await restored(bucket.location(), { at }), append)).toBe(8);
  });

  it("to an earlier time leaves consumers, buckets, producers and schedules working across the gap", async () => {
    const [fixture, place] = [await testStore(), freshPath()];
    const send = async (store, text) => {
      const producer = await (await store.stream("S")).producer({ id: "p" });
      await producer.send("a", text);
      await producer.close();
      return (await store.bucket("B")).put("k", text);
    };
    await fixture.stream.consumer("C", {});
    await fixture.stream.schedule("yearly", { cron: "0 0 1 6 *", subject: "tick" });
    const at = fixture.now;
    let revision = 0;
    for (const text of ["kept", "undone"]) {
      revision = await send(fixture.store, text);
      await archive(fixture.store, place);
      fixture.now += 1000;
    }
    const copy = await opened(await restored(place, { at }), { now: () => fixture.now });
    expect((await (await copy.bucket("B")).get("k")).text()).toBe("kept");
    expect(await send(copy, "new")).toBeGreaterThan(revision);
    const stream = await copy.stream("S");
    expect((await (await stream.consumer("C")).fetch({ max: 5 })).map(({ seq }) => seq)).toEqual([1, 3]);
    expect((await stream.schedules()).map(({ name }) => name)).toEqual(["yearly"]);
  });

  it.each(["path", "object", "base"])("refuses a manifest whose %s leads elsewhere", async (member) => {
    const [{ store }, bucket, parent] = [await testStore(), new MemoryBucket(), tempFolder()];
    await archive(store, bucket.location());
    const [name] = bucket.names("data");
    const manifest = await new Manifests(await openTarget(bucket.location(), nodeDisk)).read(name);
    const [file] = manifest.files.values();
    if (member === "path") manifest.files.set("../../outside", file);
    if (member === "object") file.pieces[0].object = "../outside";
    if (member === "base") manifest.base = { name: "../outside", files: new Map(), reached: new Map() };
    bucket.objects.set(name, await encodeManifest(manifest, []));
    const { message } = await refusal(restore(bucket.location(), join(parent, "store")), "CORRUPT");
    expect(message).toContain(`"${name}" is damaged`);
    expect([existsSync(join(parent, "outside")), bucket.requests.join().includes("outside")]).toEqual([false, false]);
  });
});

describe("the openers of a shared store", () => {
  async function twoOpeners() {
    const dir = freshPath();
    return [await opened(dir, { shared: true }), await opened(dir, { shared: true })];
  }

  it("each have their last appends archived, even one that stands by", async () => {
    const [[worker, other], place] = [await twoOpeners(), freshPath()];
    await follow(worker, place, { intervalMs: HOUR }).next();
    const standby = follow(other, place);
    await (await other.stream("S")).append("a", "last");
    await standby.stop();
    expect(await restoredTexts(place)).toEqual(["last"]);
  });

  it("hear of wrong credentials while standing by", async () => {
    const [[worker, other], bucket] = [await twoOpeners(), new MemoryBucket()];
    await follow(worker, bucket.location()).next();
    await refusal(
      follow(other, bucket.location({ before: () => failing("AccessDenied", 403) })).ended,
      "INVALID_CONFIG",
    );
  });

  it("follow to buckets of one name on two servers", async () => {
    for (const [at, store] of (await twoOpeners()).entries()) {
      const [bucket, endpoint] = [new MemoryBucket(), async () => ({ hostname: "127.0.0.1", port: 9000 + at })];
      const { url, client } = bucket.location();
      await follow(store, { url, client: { ...client, config: { endpoint } } }).next();
      expect(bucket.names("snapshots")).toHaveLength(1);
    }
  });
});

describe("encrypt", () => {
  it.each([
    ["after", "Put data"],
    ["before", "Put snapshots"],
  ])("leaves nothing of a plain upload that failed %s %s", async (when, last) => {
    const [{ store, stream }, bucket] = [await testStore(), new MemoryBucket()];
    await stream.append("a", "in clear");
    await refusal(archive(store, bucket.location({ [when]: (request) => request.startsWith(last) && outage() })), "IO");
    const plain = bucket.names("data");
    await store.encrypt(KEY);
    await archive(store, bucket.location());
    expect([plain.length > 0, plain.filter((name) => bucket.objects.has(name))]).toEqual([true, []]);
  });

  it("has a reader that lacks the secret say so, and add nothing", async () => {
    const [{ store, stream, dir }, place] = [await testStore(), freshPath()];
    await stream.append("a", "text");
    const reader = await opened(dir, { readOnly: true });
    await store.encrypt(KEY);
    await refusal(archive(reader, place), "KEY_REQUIRED");
    expect(await snapshots(place)).toEqual([]);
  });
});

it("stops building on a damaged manifest at the next sweep", async () => {
  const [fixture, bucket] = [await testStore(), new MemoryBucket()];
  const following = follow(fixture.store, bucket.location());
  await following.next();
  bucket.objects.set(bucket.names("data")[0], Buffer.from("damaged"));
  fixture.now += 31 * DAY;
  await following.next(() => fixture.stream.append("a", "text"));
  await following.stop();
  expect(await restoredTexts(bucket.location())).toEqual(["text"]);
});

it("rejects at the start of following if the credentials may only read", async () => {
  const [{ store }, bucket] = [await testStore(), new MemoryBucket()];
  const before = (request) => request.startsWith("Put") && failing("AccessDenied", 403);
  await refusal(follow(store, bucket.location({ before })).ended, "INVALID_CONFIG");
});

it("refuses a folder whose objects would land among the store's files", async () => {
  const parent = tempFolder();
  await refusal(archive(await opened(join(parent, "data")), parent), "INVALID_ARGUMENT");
  expect((await archive(await opened(join(parent, "store")), join(parent, "store-archive"))).snapshots).toBe(1);
});
