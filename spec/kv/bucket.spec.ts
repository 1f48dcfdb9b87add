// Checks what buckets promise: conditions, expiry, limits, erasure, watching, and the errors for bad input.

import { describe, expect, it } from "vitest";
import { FileStore } from "../../lib/index.js";
import { DAY, Rig } from "../policy/rig.js";
import { collect, noisy, range, refusal, testStore } from "../support/stores.js";

async function open(config = undefined, options = undefined) {
  const rig = await Rig.open(undefined, options);
  return { rig, bucket: await rig.store.bucket("b", config), stream: await rig.store.stream("KV_b") };
}

const describeEntry = (entry) => `${entry.key}=${entry.deleted ? "deleted" : entry.text()}`;
const described = async (entries) => (await collect(await entries)).map(describeEntry);

/** Runs a watch in the background. `heard` has "caught up" at that point, and at the end the code of any error. */
function watching(bucket, options = {}) {
  const heard = [];
  const ended = (async () => {
    for await (const entry of bucket.watch({ ...options, onCaughtUp: () => heard.push("caught up") }))
      heard.push(describeEntry(entry));
  })().catch((error) => heard.push(error.code ?? error));
  return { heard, ended };
}

it("lets no later write overtake the creation of a key that was deleted", async () => {
  const { rig, bucket } = await open({ history: 5 });
  const other = await rig.store.bucket("b");
  await bucket.delete("k");
  await Promise.all([bucket.put("k", "1", { ifRevision: 0 }), other.put("k", "2"), bucket.delete("k")]);
  expect(await described(bucket.history("k"))).toEqual(["k=deleted", "k=1", "k=2", "k=deleted"]);
});

describe("keys", () => {
  it("lie where NATS has them, and the rest are escaped into keys that NATS accepts", async () => {
    const { bucket, stream } = await open();
    const plain = ["a", "a.b/c-d_e", "x=40y", "YQ==", "=", "=a", "=a=2Eb"];
    const odd = ["*", ">", "a.*", ".", "a..b", ".a", "a b", "ann@example.com", "ü", "\ud800", "==", "==2A", "=a=20b"];
    for (const key of [...plain, ...odd]) await bucket.put(key, JSON.stringify(key));
    expect(await collect(bucket.keys())).toEqual([...plain, ...odd]);
    for (const key of [...plain, ...odd]) expect((await bucket.get(key)).json()).toBe(key);
    const stored = [...(await collect(stream.read()))].map(({ subject }) => subject.replace("$KV.b.", ""));
    expect(stored.slice(0, plain.length)).toEqual(plain);
    for (const key of stored) expect(key).toMatch(/^[-/=\w]+(\.[-/=\w]+)*$/);
    expect(await collect(bucket.keys("a.*"))).toEqual(["a.b/c-d_e", "a.*"]);
    expect(await collect(bucket.keys("ann@example.>"))).toEqual(["ann@example.com"]);
  });
});

describe("ifRevision", () => {
  it("lets exactly one of several creators win, over a deletion too", async () => {
    const { bucket } = await open();
    for (const revision of [1, 3]) {
      const outcomes = await Promise.allSettled(
        range(1, 5).map((id) => bucket.put("lock", `${id}`, { ifRevision: 0 })),
      );
      expect(outcomes.map(({ value, reason }) => value ?? `${reason.code} ${reason.actualSeq}`)).toEqual([
        revision,
        ...Array(4).fill(`WRONG_LAST_SEQ ${revision}`),
      ]);
      await bucket.delete("lock", { ifRevision: revision });
    }
  });

  it("stores the bytes as they were at the call, though it has to try again", async () => {
    const { bucket } = await open();
    await bucket.delete("k");
    const bytes = Buffer.from("before");
    const putting = bucket.put("k", bytes, { ifRevision: 0 });
    bytes.fill("!");
    await putting;
    expect((await bucket.get("k")).text()).toBe("before");
  });
});

describe("expiry", () => {
  it("brings no older value back, even before the sweep, and is heard as a deletion", async () => {
    const { rig, bucket } = await open({ history: 5 });
    await bucket.put("k", "old");
    await bucket.put("k", "new", { ttlMs: 1000 });
    expect(await described(bucket.history("k"))).toEqual(["k=old", "k=new"]);
    const { heard } = watching(bucket);
    await rig.wait(200);
    rig.clock.jump(800);
    expect(await bucket.get("k")).toBeUndefined();
    await rig.wait();
    expect(heard).toEqual(["k=new", "caught up", "k=deleted"]);
    expect(await described(bucket.history("k"))).toEqual(["k=deleted"]);
  });

  it("brings no older value back in a read-only store", async () => {
    const fixture = await testStore();
    const bucket = await fixture.store.bucket("b", { history: 5 });
    await bucket.put("k", "old");
    await bucket.put("k", "new", { ttlMs: 1000 });
    await fixture.reopen(() => {}, { readOnly: true });
    const viewer = await fixture.store.bucket("b", { history: 5 });
    expect((await viewer.get("k")).text()).toBe("new");
    fixture.now += 1000;
    expect(await viewer.get("k")).toBeUndefined();
    expect(await collect(viewer.keys())).toEqual([]);
    await refusal(viewer.put("k", "x"), "READ_ONLY");
    await refusal(fixture.store.bucket("missing"), "NOT_FOUND");
  });

  it("leaves a key alone when only an older value expires", async () => {
    const { rig, bucket } = await open({ history: 5, ttlMs: 10_000 });
    await bucket.put("k", "old");
    await rig.wait(6000);
    await bucket.put("k", "new");
    await rig.wait(6000);
    expect(await described(bucket.history("k"))).toEqual(["k=new"]);
    const { heard } = watching(bucket, { from: 1 });
    await rig.wait(6000);
    expect(heard).toEqual(["k=new", "caught up", "k=deleted"]);
  });

  it("drops a deletion after a day, with the history behind it, and tells a watch from before then", async () => {
    const { rig, bucket, stream } = await open({ history: 5 });
    await bucket.put("gone", "x");
    await bucket.put("brief", "x", { ttlMs: 500 });
    await bucket.delete("gone");
    await rig.wait(DAY - 1);
    const inTime = watching(bucket, { from: 3 });
    await rig.disk.idle();
    await rig.wait(DAY / 2);
    expect(inTime.heard).toEqual(["gone=deleted", "brief=deleted", "caught up"]);
    expect(await stream.state()).toMatchObject({ messages: 0, lastSeq: 4 });
    await rig.reopen();
    const reopened = await rig.store.bucket("b");
    const [late, current, afresh] = [{ from: 4 }, { from: 5 }, {}].map((options) => watching(reopened, options));
    await rig.wait();
    expect([late.heard, current.heard, afresh.heard]).toEqual([["GAP"], ["caught up"], ["caught up"]]);
  });

  it("marks every key of many that expire while the store is shut", async () => {
    const { rig, bucket, stream } = await open();
    await stream.update({ blockSize: 4096 });
    await bucket.batch(range(1, 1500).map((id) => ({ key: `k${id}`, value: "x", ttlMs: 1000 })));
    await rig.crash({ downMs: 5000 });
    await rig.store.bucket("b");
    await rig.crash();
    const { heard } = watching(await rig.store.bucket("b"), { from: 1501 });
    await rig.wait();
    expect(heard).toEqual([...range(1, 1500).map((id) => `k${id}=deleted`), "caught up"]);
    expect(rig.eventsOf("error")).toEqual([]);
  });

  it("ends a running watch with GAP if the disk budget has no room for the markers", async () => {
    const { rig, bucket, stream } = await open({}, { compression: "none" });
    await stream.update({ maxDiskBytes: 128 * 1024 });
    for (const hundred of range(0, 9))
      await bucket.batch(range(1, 100).map((id) => ({ key: `${hundred}.${id}`, value: "", ttlMs: 1000 })));
    const { heard, ended } = watching(bucket, { filter: "9.100" });
    await rig.wait(3000);
    await ended;
    expect(heard).toEqual(["9.100=", "caught up", "GAP"]);
    expect(await collect(bucket.keys())).toEqual([]);
  });

  it("takes no sequence that a restore under way needs", async () => {
    const { rig, bucket, stream } = await open();
    const message = (seq) => ({ seq, subject: `$KV.b.k${seq}`, data: "x", timestamp: rig.clock.now(), ttlMs: 500 });
    for (const seq of [1, 2, 3]) {
      await stream.restore([message(seq)]);
      await rig.wait(1000);
    }
    expect(await collect(bucket.keys())).toEqual([]);
    const { heard } = watching(bucket, { from: 4 });
    await rig.wait(12_000);
    expect(heard).toEqual(["caught up", "k1=deleted", "k2=deleted", "k3=deleted"]);
  });
});

it.each([1, 3])(
  "a full bucket with a history of %i refuses, evicts nothing, and lets keys be deleted",
  async (history) => {
    const { bucket } = await open({ history, maxBytes: 400 });
    const keys = range(0, 9).map((id) => `k${id}`);
    for (const key of keys) await bucket.put(key, "xx");
    expect((await refusal(bucket.put("more", "x"), "STREAM_FULL")).message).toContain('bucket "b" is full');
    await refusal(
      bucket.batch([
        { key: "k0", value: null },
        { key: "more", value: "x" },
      ]),
      "STREAM_FULL",
    );
    await refusal(bucket.delete("absent"), "STREAM_FULL");
    expect(await collect(bucket.keys())).toEqual(keys);
    await bucket.delete("k0");
    expect(await collect(bucket.keys())).toEqual(keys.slice(1));
  },
);

it("erase leaves no value in any file, overwritten ones included, and a watch resumes over it", async () => {
  const { rig, bucket, stream } = await open({ history: 2 }, { compression: "none" });
  for (const round of range(1, 4)) {
    await bucket.put("ann@example.com", `secret ${round}`);
    await bucket.put("other", noisy(round));
    if (round % 2) await stream.seal();
  }
  expect(rig.filesHolding("secret")).not.toEqual([]);
  await refusal(bucket.delete("ann@example.com", { erase: true, ifRevision: 1 }), "WRONG_LAST_SEQ");
  await bucket.delete("ann@example.com", { erase: true });
  expect(rig.filesHolding("secret")).toEqual([]);
  const { heard } = watching(bucket, { from: 1, filter: "ann@example.com" });
  await rig.wait();
  expect(heard).toEqual(["ann@example.com=deleted", "caught up"]);
});

describe("watch", () => {
  it("has caught up only once it has given a key that was overwritten before its turn", async () => {
    const { bucket } = await open();
    await bucket.batch(["a", "b", "c"].map((key) => ({ key, value: "1" })));
    const heard = [];
    for await (const entry of bucket.watch({ onCaughtUp: () => heard.push("caught up") })) {
      heard.push(describeEntry(entry));
      if (entry.revision === 1) for (const key of ["a", "b", "d"]) await bucket.put(key, "2");
      if (entry.key === "d") break;
    }
    expect(heard).toEqual(["a=1", "c=1", "a=2", "b=2", "caught up", "d=2"]);
  });

  it("ends with its signal's reason, at a return while it waits, and quietly at a close", async () => {
    const { rig, bucket } = await open();
    const stop = new AbortController();
    const [aborted, closed] = [watching(bucket, { signal: stop.signal }), watching(bucket)];
    const iterator = bucket.watch()[Symbol.asyncIterator]();
    const waiting = iterator.next();
    await rig.wait();
    await iterator.return();
    expect((await waiting).done).toBe(true);
    stop.abort("enough");
    await aborted.ended;
    await rig.store.close();
    await closed.ended;
    expect([aborted.heard, closed.heard]).toEqual([["caught up", "enough"], ["caught up"]]);
  });

  it("follows a writer from a read-only store", async () => {
    const fixture = await testStore();
    const bucket = await fixture.store.bucket("b");
    await bucket.put("k", "1");
    const viewer = await FileStore.open(fixture.dir, { readOnly: true, now: () => fixture.now });
    const heard = [];
    const onCaughtUp = () => setTimeout(() => bucket.delete("k"), 20);
    for await (const entry of (await viewer.bucket("b")).watch({ onCaughtUp }))
      if (heard.push(describeEntry(entry)) === 2) break;
    await viewer.close();
    expect(heard).toEqual(["k=1", "k=deleted"]);
  });
});

describe("opening", () => {
  it("keeps the settings that are left out, and lowering history trims it", async () => {
    const { rig, bucket, stream } = await open({ history: 3, ttlMs: DAY, maxBytes: 1e6 });
    for (const value of "1234") await bucket.put("k", value);
    await rig.store.bucket("b");
    expect(await described(bucket.history("k"))).toEqual(["k=2", "k=3", "k=4"]);
    await rig.store.bucket("b", { history: 1, ttlMs: null });
    expect(await described(bucket.history("k"))).toEqual(["k=4"]);
    const limits = { maxBytes: 1e6, maxMessagesPerSubject: 1, discard: "new" };
    expect(stream.config).toEqual({ subjects: ["$KV.b.>"], expiryMarkerTtlMs: DAY, ...limits });
  });

  it("takes over a stream that NATS laid out, whose markers are no tombstones", async () => {
    const { store } = await Rig.open();
    const stream = await store.stream("KV_n", { subjects: ["$KV.n.>"], maxMessagesPerSubject: 2 });
    await stream.append("$KV.n.empty", "");
    await stream.append("$KV.n.a", "", { headers: { "KV-Operation": "DEL" } });
    await stream.append("$KV.n.b", "", { headers: { "Nats-Marker-Reason": "MaxAge" } });
    const bucket = await store.bucket("n");
    expect(await described(bucket.entries())).toEqual(["empty="]);
    expect(await bucket.put("a", "x", { ifRevision: 0 })).toBe(4);
    expect(stream.config).toMatchObject({ discard: "new", expiryMarkerTtlMs: DAY, maxMessagesPerSubject: 2 });
  });
});

it("refuses bad input, and changes nothing", async () => {
  const { rig, bucket, stream } = await open();
  const other = await rig.store.stream("KV_other");
  expect((await refusal(rig.store.bucket("other", { history: 1 }), "INVALID_CONFIG")).message).toContain(
    "not a bucket",
  );
  expect(other.config).toEqual({});
  for (const name of ["", "a.b", "ü", 7, "B"]) await refusal(rig.store.bucket(name), "INVALID_NAME");
  for (const config of [{ history: 0 }, { ttl: 5 }, { maxBytes: -1 }])
    await refusal(rig.store.bucket("b", config), "INVALID_CONFIG");
  await refusal(stream.update({ compaction: {} }), "INVALID_CONFIG");
  await refusal(collect(bucket.keys(">.a")), "INVALID_SUBJECT");
  const calls = [
    ...["", 7, undefined, "x".repeat(5000), "@".repeat(2000)].flatMap((key) => [bucket.get(key), bucket.put(key, "x")]),
    ...[null, undefined, 7, {}].map((value) => bucket.put("k", value)),
    ...[{ ifRevision: -1 }, { ttlMs: 0 }, { ttl: 5 }].map((options) => bucket.put("k", "x", options)),
    ...[[], "k", [null], [{ key: "k" }], [{ key: "k", value: null, ttlMs: 1 }]].map((changes) => bucket.batch(changes)),
    bucket.batch([
      { key: "k", value: "x" },
      { key: "", value: "x" },
    ]),
    collect(bucket.watch({ from: -1 })),
    collect(bucket.entries("")),
  ];
  await Promise.all(calls.map((call) => refusal(call, "INVALID_ARGUMENT")));
  expect((await stream.state()).lastSeq).toBe(0);
});
