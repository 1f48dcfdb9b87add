// Random histories: what an application does to a store, and what goes wrong meanwhile.

import fc from "fast-check";
import type { ColdConfig, StreamConfig } from "../../lib/api/config.js";
import type { Platform } from "../support/simulated-platforms.js";

export const SUBJECTS = ["a.1", "a.2", "b.1", "b.2"];
export const STREAM_NAMES = ["S", "T"] as const;
export const CIPHERS = ["aes-256-gcm", "chacha20-poly1305"] as const;
export const SYNC_MODES = ["always", "inline", "interval"] as const;
const CODECS = ["s2", "snappy", "lz4", "zstd", "gzip", "fields"] as const;
const YEAR_MS = 365 * 86_400_000;

type ValueOf<A> = A extends fc.Arbitrary<infer T> ? T : never;

const one = fc.constantFrom;
const record = <T>(fields: { [K in keyof T]: fc.Arbitrary<T[K]> }) => fc.record(fields, { noNullPrototype: true });
/** Present once in `odds` times. */
const rarely = <T>(odds: number, value: fc.Arbitrary<T>) =>
  fc.oneof({ withCrossShrink: true }, { weight: odds - 1, arbitrary: one(undefined) }, { weight: 1, arbitrary: value });
const flag = (odds: number) => rarely(odds, one(true as const));
const weighted = <A extends fc.Arbitrary<unknown>>(...choices: [number, A][]) =>
  fc.oneof(...choices.map(([weight, arbitrary]) => ({ weight, arbitrary }))) as fc.Arbitrary<ValueOf<A>>;

const subject = one(...SUBJECTS);
const key = one("k1", "k2", "k3");
const stream = one("S", "S", "S", "T");
const anyOpener = one("writer", "client", "reader");
// The accent is for the file systems that respell it.
const consumer = one("A", "Bücher");

const message = record({
  subject,
  /** Null is a tombstone. */
  size: one(40, 200, 200, 700, 700, 1500, 1500, 5000, 0, null),
  key: rarely(2, key),
  ttlMs: rarely(12, one(1000, 60_000)),
  delayMs: rarely(6, one(500, 3000, 100_000)),
  rollup: flag(25),
  /** Its payload is one that the fields codec splits. */
  isRecord: flag(3),
});

const append = record({
  messages: weighted([3, fc.array(message, { minLength: 1, maxLength: 1 })], [2, fc.array(message, { minLength: 2 })]),
  id: rarely(5, fc.nat(5)),
  /** How far the expectation is from what the application believes. */
  expectLastSeq: rarely(10, one(0, 0, 1)),
  expectLastSubjectSeq: rarely(12, one(0, 0, 1)),
  producer: rarely(5, one("next", "next", "next", "retry", "gap", "newEpoch", "oldEpoch")),
  compression: rarely(8, one(...CODECS)),
});

const limit = <T>(odds: number, ...values: T[]) => rarely(odds, one<(T | null)[]>(...values, null));
const config = record({
  blockSize: rarely(5, one(4096, 6000, 8192)),
  cold: limit<ColdConfig>(10, { afterMs: 1000, compression: "s2", compressionLevel: 2 }, { afterMs: 1000 }),
  compression: limit(4, ...CODECS, "none" as const, "producer" as const),
  maxMessages: limit(6, 3, 10, 30),
  maxBytes: limit(8, 6000, 20_000),
  maxDiskBytes: limit(16, 65_536, 100_000),
  maxAgeMs: limit(10, 5000, 200_000),
  maxMessagesPerSubject: limit(8, 1, 4),
  maxBlockAgeMs: limit(10, 2000),
  discard: limit(10, "old" as const, "new" as const),
  compaction: limit(3, {}, { minDirtyRatio: 0.01, tombstoneRetentionMs: 1000 }, { minLagMs: 500, maxLagMs: 3000 }),
}) satisfies fc.Arbitrary<StreamConfig>;

const purge = record({
  subject: rarely(2, one("a.*", ...SUBJECTS)),
  key: rarely(5, key),
  keep: rarely(3, fc.integer({ min: 1, max: 5 })),
  /** Counted back from the end of the stream. */
  before: rarely(2, fc.nat(12)),
  erase: flag(4),
});

const bucketChange = record({
  key: one("k1", "k2", "k.*"),
  /** Null deletes the key. */
  size: one(20, 700, 1500, null),
  ttlMs: rarely(3, one(100, 5000)),
});

const crash = record({
  how: one("powerCut", "kill"),
  /** Disk calls from now. */
  after: weighted([2, fc.nat(8)], [2, fc.nat(50)]),
});

const step = <const T extends string, F>(type: T, fields: { [K in keyof F]: fc.Arbitrary<F[K]> }) =>
  record({ type: one(type), ...fields } as object) as fc.Arbitrary<{ type: T } & F>;

const anyStep = weighted(
  /** Made in one tick, and none waits for another. */
  [
    30,
    step("append", {
      stream,
      appends: fc.array(append, { minLength: 1, maxLength: 5 }),
      deleting: rarely(8, fc.nat(12)),
    }),
  ],
  [4, step("delete", { stream, back: fc.nat(20), erase: flag(3) })],
  [3, step("purge", { stream, purge })],
  [3, step("update", { stream, config })],
  [8, step("upkeep", { stream, job: one("seal", "compact", "reclaim", "recompress"), unawaited: flag(2) })],
  [2, step("flush", { stream })],
  [4, step("check", { inEveryRole: one(true, true, false) })],
  [2, step("switchRole", {})],
  [
    5,
    step("backup", {
      by: anyOpener,
      incremental: flag(2),
      /** Its folder is on a slow disk. */
      slow: flag(3),
      /** The turns that it gets before the next step. It runs beside as many steps as it takes. */
      headStart: weighted([3, fc.nat(150)], [1, one(10_000)]),
    }),
  ],
  [
    4,
    step("archive", {
      by: anyOpener,
      /** The folder is on the store's own disk, and shares its faults. */
      to: one("bucket", "bucket", "folder"),
      /** It follows until a later step needs it to stop. */
      follow: flag(3),
      keepMs: one(undefined, undefined, 0, 5000),
      /** The chance that a request to the bucket fails, before or after it takes effect. */
      failureRate: one(0, 0, 0.03, 0.2),
      headStart: weighted([3, fc.nat(300)], [1, one(10_000)]),
    }),
  ],
  [1, step("deleteStream", { stream })],
  [
    7,
    step("consume", {
      stream,
      consumer,
      replies: fc.array(one("ack", "ack", "ack", "nak", "nak", "term", "release", "none"), { minLength: 1 }),
      /** The fetch is aborted after so many turns. */
      abortAfter: rarely(5, fc.nat(30)),
      /** The store is closed straight after an abort, as in a rolling restart. */
      thenCloses: flag(2),
    }),
  ],
  [2, step("redrive", { letters: one(1, 3), limit: rarely(3, one(1)) })],
  [
    8,
    step("bucket", { changes: fc.array(bucketChange, { minLength: 1, maxLength: 3 }), erase: flag(8), flush: flag(3) }),
  ],
  [2, step("pause", { stream, consumer, paused: one(true, true, false) })],
  [3, step("retry", { stream, consumer, picks: fc.array(fc.nat(20), { maxLength: 3 }), listsReadOnly: flag(2) })],
  [4, step("schedule", { change: one("set", "set", "remove", undefined, undefined), purges: flag(4) })],
  [1, step("drain", { stream, consumer })],
  [1, step("deleteConsumer", { stream, consumer })],
  [1, step("changeKey", { cipher: one(...CIPHERS) })],
  [4, step("wait", { ms: one(1, 100, 1000, 6000, 130_000) })],
  [3, step("jump", { ms: one(-300, -10_000, 10_000, -86_400_000, YEAR_MS, -YEAR_MS) })],
  [2, step("faults", { rate: one(0.01, 0.05, 0.3) })],
  [1, step("fillDisk", { freePages: fc.nat(6) })],
  [
    1,
    step("fillAndEmpty", {
      stream,
      /** Without it, only the store's budget is filled. */
      disk: weighted([3, record({ freePages: fc.nat(20) })], [1, one(undefined)]),
      size: one(700, 5000),
      reopens: flag(3),
      archivedBy: rarely(2, anyOpener),
      ways: fc.shuffledSubarray(["workOff", "delete", "deleteKey", "purge"], { minLength: 1 }),
    }),
  ],
  [1, step("reopen", {})],
  [1, step("handOver", {})],
  [
    2,
    step("displace", {
      stream,
      what: one("store", "stream", "block"),
      leaveCopy: fc.boolean(),
      appends: fc.array(append, { maxLength: 3 }),
    }),
  ],
  [20, step("crash", { crash, inRecovery: fc.array(crash, { maxLength: 3 }), faultyRecovery: flag(8) })],
);

const shortLived = record({ subject, size: one(40, 200), ttlMs: rarely(3, one(1000, 15_000, 25_000)) });
const appendOf = (each: fc.Arbitrary<object>, minLength: number) =>
  step("append", { stream: one("S"), appends: fc.tuple(record({ messages: fc.array(each, { minLength }) })) });
const exactly = (fields: object) => fc.constant({ stream: "S", ...fields });
const look = exactly({ type: "check", inEveryRole: true });
const seal = exactly({ type: "upkeep", job: "seal" });
const jobs = appendOf(record({ subject: one("a.1"), size: one(40, 700) }), 6);
const slowBackup = step("backup", { by: anyOpener, incremental: flag(2), slow: flag(2), headStart: fc.nat(60) });
const wholeBackup = step("backup", { by: one("reader"), incremental: one(true), headStart: one(10_000) });

/** Runs of steps that chance would seldom put in a row. */
const anyRun = fc.oneof(
  // Messages expire in a view that has not noticed the merging of their blocks.
  fc.tuple(
    ...[1, 2].flatMap(() => [appendOf(shortLived, 3), seal, look]),
    exactly({ type: "upkeep", job: "reclaim" }),
    ...[1, 2].flatMap(() => [exactly({ type: "jump", ms: 10_000 }), look]),
  ),
  // Jobs leave for the dead letters while they are being copied.
  fc.tuple(jobs, slowBackup, exactly({ type: "consume", consumer: "A", replies: Array(6).fill("term") })),
  // Jobs fail or are put off, and are retried while their consumer may be paused.
  fc.tuple(
    appendOf(record({ subject: one("a.1"), size: one(40), delayMs: rarely(2, one(100_000)) }), 4),
    exactly({ type: "consume", consumer: "A", replies: ["nak", "release", "nak"] }),
    step("pause", { stream: one("S"), consumer: one("A"), paused: fc.boolean() }),
    exactly({ type: "retry", consumer: "A", picks: [0, 1, 2, 3] }),
    step("crash", { crash, inRecovery: one([]) }),
    exactly({ type: "drain", consumer: "A" }),
  ),
  // A backup is brought up to date after an erase.
  fc.tuple(
    exactly({ type: "update", config: { compression: "none" } }),
    jobs,
    seal,
    wholeBackup,
    exactly({ type: "delete", back: 1, erase: true }),
    wholeBackup,
  ),
  // A stream is made, and another grows, while the store is being copied.
  fc.tuple(exactly({ type: "deleteStream", stream: "T" }), slowBackup, exactly({ type: "flush", stream: "T" }), jobs),
  // A limit is lowered while the stream is being copied.
  fc.tuple(jobs, slowBackup, exactly({ type: "update", config: { maxMessagesPerSubject: 1 } }), look),
) as fc.Arbitrary<ValueOf<typeof anyStep>[]>;

const streamSetup = record({
  retention: one("limits", "limits", "limits", "workqueue", "interest"),
  config,
  ordered: flag(2),
  maxDeliver: one(undefined, 1, 2, 3),
  /** The consumer "A" has no dead-letter stream. */
  keepsExhausted: flag(3),
});

export const histories = record({
  /** For every choice of the disk, the clock and the application. */
  seed: fc.noShrink(fc.noBias(fc.nat())),
  /** Present if the store is shared: the opener that makes the first calls. */
  role: one(undefined, undefined, "holder", "client"),
  syncMode: one(...SYNC_MODES),
  /** No history is long enough to earn a zeroed tail at the usual rate. */
  busyCommits: one(1, 1, 3, undefined),
  canWriteThrough: one(true, true, false),
  cipher: one(undefined, undefined, ...CIPHERS),
  /** The store's budget: room for three streams and a few blocks, so that most histories fill it. */
  maxDiskBytes: rarely(6, one(360_000, 420_000)),
  cacheBytes: one(undefined, 65_536),
  /** So small that compaction takes a pass for every few keys. */
  keyMapBytes: one(undefined, 200),
  streams: record({ S: streamSetup, T: streamSetup }),
  steps: fc
    .array(weighted([40, fc.tuple(anyStep)], [1, anyRun]), { maxLength: 60, size: "max" })
    .map((runs) => runs.flat()),
});

export type History = ValueOf<typeof histories> & { platform?: Platform };
export type Step = History["steps"][number];
export type StepOf<T> = Extract<Step, { type: T }>;
export type AppendPlan = ValueOf<typeof append>;
export type Crash = ValueOf<typeof crash>;
export type StreamName = ValueOf<typeof stream>;
