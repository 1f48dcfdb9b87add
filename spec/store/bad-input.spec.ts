import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { FileStore } from "../../lib/index.js";
import { tempFolder } from "../support/folders.js";
import { alter, collect, filesIn, refusal, testStore } from "../support/stores.js";

const one = (fields) => [
  { subject: "ok.a", data: "fine" },
  { subject: "ok.a", data: "x", ...fields },
];
const CALLS = {
  INVALID_NAME: [
    ...["../x", "a/b", "a\\b", "a.b", "CON", "nul", "com1", "", "a b", "a\0", "a*", "x".repeat(256), "s", 7].map(
      (name) => (f) => f.store.stream(name),
    ),
    (f) => f.store.deleteStream(".."),
    (f) => f.stream.consumer("../c"),
  ],
  INVALID_SUBJECT: [
    ...[
      "ok.*",
      "ok.>",
      "ok.a b",
      "ok..a",
      "ok.",
      "",
      "ok.a\n",
      "ok.\ud800",
      `ok.${"x".repeat(5000)}`,
      "other",
      7,
      undefined,
    ].map((subject) => (f) => f.stream.append(subject, "x")),
    (f) => f.stream.appendBatch(one({ subject: "ok.*" })),
    (f) => collect(f.stream.read({ subjects: "a.>.b" })),
    (f) => f.stream.last(""),
    (f) => f.stream.purge({ subject: "a b" }),
    (f) => f.stream.update({ subjects: ["a..b"] }),
  ],
  INVALID_ARGUMENT: [
    ...[
      { A: "x\r\nB: y" },
      { A: "x\n" },
      { "A\n": "x" },
      { "A:": "x" },
      { "": "x" },
      { A: 1 },
      new Map([["A", "b"]]),
      Buffer.from("x"),
    ].map((headers) => (f) => f.stream.append("ok.a", "x", { headers })),
    ...[
      { ttl: 5 },
      { ttlMs: Number.NaN },
      { ttlMs: -1 },
      { id: "" },
      { key: 1 },
      { key: "\ud800" },
      { expectLastSeq: 1.5 },
    ].flatMap((options) => [(f) => f.stream.append("ok.a", "x", options), (f) => f.stream.appendBatch(one(options))]),
    ...[undefined, 5, {}, [1], new ArrayBuffer(1)].map((data) => (f) => f.stream.append("ok.a", data)),
    ...[[], undefined, [null], "text"].map((messages) => (f) => f.stream.appendBatch(messages)),
    (f) => f.stream.appendBatch(one(), { compression: "brotli" }),
    (f) => f.stream.appendBatch(one(), { producer: { id: "p", epoch: 0 } }),
    ...[Number.NaN, -1, 1.5, "1"].flatMap((seq) => [(f) => f.stream.get(seq), (f) => f.stream.delete(seq)]),
    ...[
      { form: 1 },
      { limit: -1 },
      { since: new Date(Number.NaN) },
      { reverse: true, follow: true },
      { signal: {} },
    ].map((options) => (f) => collect(f.stream.read(options))),
    ...[
      undefined,
      {},
      { erase: true },
      { subject: undefined },
      { all: false },
      { beforeSeq: 3 },
      { subjects: "ok.a" },
    ].map((options) => (f) => f.stream.purge(options)),
    (f) => f.stream.reclaim({ progress() {} }),
    ...[
      { synch: "always" },
      { sync: "never" },
      { sync: {} },
      { sync: { intervalMs: -1 } },
      { cacheBytes: Number.NaN },
      { compression: "S2" },
    ].map((options) => (f) => FileStore.open(join(f.dir, "new"), options)),
    () => FileStore.open(""),
  ],
  INVALID_CONFIG: [
    { maxMsgs: 5 },
    { maxBytes: -1 },
    { maxBytes: Number.NaN },
    { maxAgeMs: "7d" },
    { blockSize: 100 },
    { blockSize: 2 ** 27 },
    { maxMessageSize: 2 ** 27 },
    { maxDiskBytes: 1000 },
    { compression: "brotli" },
    { compressionLevel: 3 },
    { compression: "snappy", compressionLevel: 1 },
    { compaction: true },
    { compaction: { minDirtyRatio: 2 } },
    { compaction: { minLagMs: 5, maxLagMs: 4 } },
    { compaction: { minLag: 5 } },
  ].flatMap((config) => [(f) => f.stream.update(config), (f) => f.store.stream("New", config)]),
  MESSAGE_TOO_LARGE: [
    (f) => f.stream.append("ok.a", "é".repeat(51)),
    (f) => f.stream.append("ok.a", "x".repeat(100), { key: "k" }),
    (f) => f.stream.appendBatch(one({ data: "x".repeat(90), headers: { A: "b" } })),
  ],
};

describe("bad input", () => {
  it.each(Object.entries(CALLS))("gets %s, in plain text, and changes nothing", async (code, calls) => {
    const fixture = await testStore({}, { subjects: ["ok.>"], maxMessageSize: 100 });
    await fixture.stream.append("ok.a", "x".repeat(100));
    const before = filesIn(fixture.dir);
    for (const call of calls) expect((await refusal(call(fixture), code)).message).toMatch(/^\P{Cc}{20,600}$/u);
    expect(filesIn(fixture.dir)).toEqual(before);
    expect(await fixture.store.streamNames()).toEqual(["S"]);
  });

  it("is told the field that was probably meant", async () => {
    const { stream } = await testStore();
    expect((await refusal(stream.update({ max_age: 5 }), "INVALID_CONFIG")).message).toContain("maxAgeMs");
  });

  it("does not include a header named __proto__", async () => {
    const { stream } = await testStore();
    await stream.append("s", "x", { headers: JSON.parse('{"__proto__":["a","b"],"constructor":"c"}') });
    const { headers } = await stream.get(1);
    expect(Object.entries(headers)).toEqual([
      ["__proto__", ["a", "b"]],
      ["constructor", "c"],
    ]);
    expect(Object.getPrototypeOf(headers)).toBe(Object.prototype);
  });
});

describe("a folder", () => {
  it.each(["notes.txt", "store.json"])("that holds %s of someone else's is refused and left alone", async (name) => {
    const dir = tempFolder();
    writeFileSync(join(dir, name), '{"format":"theirs"}');
    const before = filesIn(dir);
    await refusal(FileStore.open(dir), "INVALID_ARGUMENT");
    await refusal(FileStore.open(join(dir, name)), "INVALID_ARGUMENT");
    expect(filesIn(dir)).toEqual(before);
  });

  it("that is a fresh file system's root is taken", async () => {
    const dir = tempFolder();
    mkdirSync(join(dir, "lost+found"));
    await (await FileStore.open(dir)).close();
    expect(existsSync(join(dir, "store.json"))).toBe(true);
  });

  it("in a newer format is refused and left alone", async () => {
    const { store, dir } = await testStore();
    await store.close();
    alter(join(dir, "store.json"), (bytes) => bytes.toString().replace('"format": 3', '"format": 4'));
    const before = filesIn(dir);
    await refusal(FileStore.open(dir), "UNSUPPORTED_FORMAT");
    expect(filesIn(dir)).toEqual(before);
  });

  it.each([{ create: false }, { readOnly: true }])("or stream that is missing is not made with %j", async (options) => {
    const fixture = await testStore();
    await refusal(FileStore.open(join(fixture.dir, "missing"), options), "NOT_FOUND");
    await fixture.reopen(undefined, options);
    await refusal(fixture.store.stream("T"), "NOT_FOUND");
    expect([existsSync(join(fixture.dir, "missing")), await fixture.store.streamNames()]).toEqual([false, ["S"]]);
  });
});

describe("every call", () => {
  const writes = ({ store, stream }) => [
    () => store.deleteStream("S"),
    () => store.rotateKey({ passphrase: "p" }),
    () => store.encrypt({ passphrase: "p" }),
    () => stream.update({ maxMessages: 1 }),
    () => stream.append("s", "x"),
    () => stream.appendBatch(one()),
    () => stream.restore([]),
    () => stream.delete(1),
    () => stream.purge({ all: true }),
    () => stream.deleteConsumer("c"),
    ...["seal", "compact", "reclaim", "recompress", "repair", "producer"].map((name) => () => stream[name]()),
  ];

  it("after a close is CLOSED", async () => {
    const fixture = await testStore();
    const { store, stream } = fixture;
    await Promise.all([store.close(), store[Symbol.asyncDispose]()]);
    const reads = [
      () => store.stream("S"),
      () => store.streamNames(),
      () => store.usage(),
      () => store.backup(tempFolder()),
      () => stream.get(1),
      () => stream.consumer("c"),
      () => collect(stream.read({ follow: true })),
      ...["flush", "last", "subjects", "state", "usage", "verify", "consumerNames"].map((name) => () => stream[name]()),
    ];
    for (const call of [...writes(fixture), ...reads]) await refusal(call(), "CLOSED");
  });

  it("that writes is READ_ONLY in a read-only store", async () => {
    const fixture = await testStore();
    await fixture.reopen(undefined, { readOnly: true });
    const before = filesIn(fixture.dir);
    for (const call of writes(fixture)) await refusal(call(), "READ_ONLY");
    await fixture.store.close();
    expect(filesIn(fixture.dir)).toEqual(before);
  });
});
