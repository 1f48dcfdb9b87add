// Kafka's compaction: when a pass is due, and which messages it removes.

import type { CompactionConfig } from "../api/config.js";
import type { Entry } from "../block/columns/row.js";
import type { CompactionRecord } from "../block/control-record.js";
import type { CatalogView } from "../log/views.js";
import type { Transaction } from "../log/write/transaction.js";
import { detached } from "../util/detached.js";
import { HeapAccount, type HeapPool } from "../util/memory-limit.js";
import { lastArrivals } from "./arrival.js";

export const KEY_MAP_BYTES = 48 * 1024 * 1024;
const BYTES_A_KEY = 80;
const MAX_HORIZONS = 256;
// Writers are never slowed for less dirty data than this many blocks, or than this many bytes.
const FREE_DIRTY_BLOCKS = 4;
const FREE_DIRTY_BYTES = 1024 * 1024;

const KEY_MAPS: HeapPool = { bytes: 0 };

/** When a log is to be compacted, by Kafka's rules and defaults. */
export class Compaction {
  readonly minLagMs: number;
  readonly maxLagMs: number;
  readonly tombstoneRetentionMs: number;
  readonly #minDirtyRatio: number;

  constructor(config: CompactionConfig) {
    this.minLagMs = config.minLagMs ?? 0;
    this.maxLagMs = config.maxLagMs ?? Number.POSITIVE_INFINITY;
    this.tombstoneRetentionMs = config.tombstoneRetentionMs ?? 86_400_000;
    this.#minDirtyRatio = config.minDirtyRatio ?? 0.5;
  }

  /** With no lag, even an arrival ahead of the clock is old enough. */
  oldEnoughAt(time: number): number {
    return this.minLagMs === 0 ? 0 : time + this.minLagMs;
  }

  /** When enough of the closed blocks will be both dirty and old enough, if nothing else changes. */
  dirtyEnoughAt(catalog: CatalogView, cleanSeq: number): number {
    const { cleanBytes, blocks } = dirtyPartOf(catalog, cleanSeq);
    let dirty = 0;
    for (const { bytes, lastArrival } of blocks) {
      dirty += bytes;
      if (dirty > this.#minDirtyRatio * (cleanBytes + dirty)) return this.oldEnoughAt(lastArrival);
    }
    return Number.POSITIVE_INFINITY;
  }

  /** The dirty bytes that are old enough, as a multiple of twice what makes a pass due. Above 1, compaction is behind. */
  overrun(catalog: CatalogView, cleanSeq: number, blockSize: number, now: number): number {
    const ratio = this.#minDirtyRatio;
    if (ratio === 1) return 0;
    const { cleanBytes, blocks } = dirtyPartOf(catalog, cleanSeq);
    const dirty = blocks.reduce((sum, each) => sum + (this.oldEnoughAt(each.lastArrival) <= now ? each.bytes : 0), 0);
    return dirty / Math.max((2 * cleanBytes * ratio) / (1 - ratio), FREE_DIRTY_BLOCKS * blockSize, FREE_DIRTY_BYTES);
  }
}

/** Divides the live bytes of the closed blocks into those that are compacted and, block by block, those that are not. */
function dirtyPartOf(
  catalog: CatalogView,
  cleanSeq: number,
): { cleanBytes: number; blocks: { bytes: number; lastArrival: number }[] } {
  const tail = catalog.blocks.slice(catalog.positionOf(cleanSeq + 1));
  const arrivals = lastArrivals(tail);
  const blocks = tail.slice(0, -1).map(({ firstSeq, lastSeq, bytes }, at) => ({
    bytes: bytes * Math.min(1, (lastSeq - cleanSeq) / Math.max(1, lastSeq - firstSeq + 1)),
    lastArrival: arrivals[at],
  }));
  const dirtyBytes = blocks.reduce((sum, { bytes }) => sum + bytes, 0);
  return { cleanBytes: Math.max(0, catalog.bytes - catalog.active.bytes - dirtyBytes), blocks };
}

/**
 * The decisions of one pass. It learns the newest message of each key among the dirty ones, until its map is
 * full, and then judges everything up to there. Keys are compared whole, so none is ever taken for another.
 */
export class CompactionPass {
  /** The last sequence that it has learnt. */
  lastSeq: number;
  isFull = false;
  readonly #policy: Compaction;
  readonly #before: Pick<CompactionRecord, "cleanSeq" | "horizons">;
  /** Tombstones above this got their horizon in the same run of passes, and are spared. */
  readonly #expirableSeq: number;
  readonly now: number;
  readonly #newest = new Map<string, number>();
  readonly #heap = new HeapAccount(KEY_MAPS);
  #spareBytes: number;
  #keptNewTombstone = false;
  #overtaken = false;

  constructor(
    policy: Compaction,
    before: CompactionRecord | undefined,
    expirableSeq: number,
    now: number,
    keyMapBytes: number,
  ) {
    this.#policy = policy;
    this.#before = before ?? { cleanSeq: 0, horizons: [] };
    this.#expirableSeq = expirableSeq;
    this.now = now;
    this.#spareBytes = keyMapBytes;
    this.lastSeq = this.#before.cleanSeq;
  }

  get hasWork(): boolean {
    return this.lastSeq > this.#before.cleanSeq || this.#before.horizons.some((horizon) => this.#hasPassed(horizon));
  }

  /** Takes the dirty messages in order. False if this one, and so all after it, must wait for another pass. */
  learn(seq: number, arrival: number, subject: string, key: string | undefined): boolean {
    if (this.#policy.oldEnoughAt(arrival) > this.now) return false;
    let identity = identityOf(subject, key);
    if (!this.#newest.has(identity)) {
      this.isFull = this.#spareBytes < 0 || this.#heap.lacksRoomFor(0);
      if (this.isFull) return false;
      identity = detached(identity);
      this.#spareBytes -= BYTES_A_KEY + identity.length;
      this.#heap.take(BYTES_A_KEY + identity.length);
    }
    this.#newest.set(identity, seq);
    this.lastSeq = seq;
    return true;
  }

  /** Takes the messages in order, so that a tombstone never goes before what it deletes. */
  judge(entry: Entry, transaction: Transaction): "keep" | "superseded" | "expired" {
    const newest = this.#newest.get(identityOf(entry.subject, entry.key)) ?? 0;
    if (newest > entry.seq) {
      if (transaction.stillLives(newest)) return "superseded";
      // Its successor has been removed meanwhile, so this may be the newest now.
      this.#overtaken = true;
    }
    if (!entry.tombstone) return "keep";
    const horizon = this.#before.horizons.find(({ lastSeq }) => lastSeq >= entry.seq);
    this.#keptNewTombstone ||= !horizon;
    return horizon && this.#hasPassed(horizon) ? "expired" : "keep";
  }

  /** Where compaction stands once every message has been judged. An overtaken pass has to be done again. */
  outcome(now: number): Pick<CompactionRecord, "cleanSeq" | "horizons"> & { overtaken: boolean } {
    const horizons = this.#before.horizons.filter((horizon) => !this.#hasPassed(horizon));
    if (this.#overtaken) return { cleanSeq: this.#before.cleanSeq, horizons, overtaken: true };
    if (this.#keptNewTombstone)
      horizons.push({ lastSeq: this.lastSeq, time: Math.max(0, now) + this.#policy.tombstoneRetentionMs });
    return { cleanSeq: this.lastSeq, horizons: thinned(horizons), overtaken: false };
  }

  /** Frees the key map, whose memory counts against the passes of all streams. */
  end(): void {
    this.#newest.clear();
    this.#heap.giveAllBack();
  }

  #hasPassed({ lastSeq, time }: CompactionRecord["horizons"][number]): boolean {
    return time <= this.now && lastSeq <= this.#expirableSeq;
  }
}

/** A subject has no space in it, so no two pairs share an identity. */
export function identityOf(subject: string, key: string | undefined): string {
  return key === undefined ? subject : `${subject} ${key}`;
}

/** Bounds the list by joining the two closest horizons at the later time: a tombstone may stay longer, never shorter. */
function thinned(horizons: CompactionRecord["horizons"]): CompactionRecord["horizons"] {
  if (horizons.length <= MAX_HORIZONS) return horizons;
  const gaps = horizons.slice(1).map(({ time }, at) => Math.abs(time - horizons[at].time));
  const at = gaps.indexOf(Math.min(...gaps));
  const [earlier, later] = horizons.slice(at, at + 2);
  return horizons.toSpliced(at, 2, { lastSeq: later.lastSeq, time: Math.max(earlier.time, later.time) });
}
