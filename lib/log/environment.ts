// What a log is given to work with: the parts that a whole store shares, and one stream's place in it.

import type { StoreEvent } from "../api/store.js";
import type { Protection } from "../crypto/store-key.js";
import type { SyncMode } from "../disk/append-file.js";
import type { Clock } from "../disk/clock.js";
import type { Files } from "../disk/files.js";
import type { Reserve } from "../disk/reserve.js";
import type { Pacer } from "../util/pacer.js";
import type { Semaphore } from "../util/semaphore.js";
import type { Cache } from "./cache.js";

/** What all the streams of a store share. */
export interface Environment {
  readonly files: Files;
  readonly clock: Clock;
  readonly pacer: Pacer;
  readonly cache: Cache;
  readonly reserve: Reserve;
  readonly protection: Protection;
  readonly readOnly: boolean;
  readonly syncMode: SyncMode;
  /** Undefined when every commit is synced. */
  readonly syncIntervalMs: number | undefined;
  /** Bounds how many blocks are being laid out in memory at once. */
  readonly rewrites: Semaphore;
  /** Bytes of appends that wait their turn, and of those acknowledged but not yet written, unless that is stopped. */
  readonly backlog: { queuedBytes: number; unwrittenBytes: number; writeBehindStops: number };
  /** Never throws. */
  emit(event: StoreEvent): void;
}

/** One stream's place in a store. */
export interface StreamEnv extends Environment {
  readonly name: string;
  readonly id: string;
  readonly folder: string;
}
