import { join } from "node:path";
import type { StoreEvent } from "../api/store.js";
import type { Protection } from "../crypto/store-key.js";
import type { Clock } from "../disk/clock.js";
import type { Files } from "../disk/files.js";
import type { Reserve } from "../disk/reserve.js";
import type { Lane } from "../tasks/lane.js";
import type { Pacer } from "../tasks/pacer.js";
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
  /** Undefined when every commit is synced. */
  readonly syncIntervalMs: number | undefined;
  /** Bounds how many blocks are being laid out in memory at once. */
  readonly rewrites: Lane;
  /** Bytes of appends that wait their turn, and of those acknowledged but not yet written. */
  readonly backlog: { queuedBytes: number; unwrittenBytes: number };
  /** Never throws. */
  emit(event: StoreEvent): void;
}

/** One stream's place in a store. */
export interface StreamHome extends Environment {
  readonly name: string;
  readonly id: string;
  readonly folder: string;
}

export const BLOCKS_FOLDER = "msgs";
export const CONSUMERS_FOLDER = "consumers";
export const TRIMMED_FOLDER = "trimmed";
export const CHECKPOINT_FILE = "checkpoint";

export function blockPath(streamFolder: string, index: number): string {
  return join(streamFolder, BLOCKS_FOLDER, `${index}.blk`);
}

/** The indexes of the blocks among these file names, in order. */
export function blockIndexes(names: readonly string[]): number[] {
  const blocks = names.filter((name) => /^[1-9]\d{0,14}\.blk$/.test(name));
  return blocks.map((name) => Number.parseInt(name, 10)).sort((a, b) => a - b);
}
