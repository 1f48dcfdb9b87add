// What a log is told from outside: what the stream's config means to it, and how a rewrite is to be done.

import type { CompressionSetting } from "../block/compression.js";
import type { BlockView } from "./views.js";

export type BlockWatcher = (blocks: readonly BlockView[]) => Promise<void>;

export interface LogSettings {
  compression: CompressionSetting;
  blockSize: number;
  duplicateWindowMs: number;
  /** How many more bytes the stream's folder may hold just now. */
  spareDiskBytes(): number;
  /** It is absent unless the whole store has a `maxDiskBytes`. */
  storeBudget?: StoreBudgetGate;
  /** It is awaited before blocks are replaced or unlinked, and must not reject. */
  beforeReplacing?: BlockWatcher;
  /** With no consumers, evictions are not looked into. */
  consumers?: WaitingConsumers;
}

/** What a log needs to know of its stream's consumers, to count the messages that are evicted before they are settled. */
export interface WaitingConsumers {
  has(consumerId: string): boolean;
  /** No consumer is waiting to settle a message below this sequence. */
  firstAwaitedSeq(): number;
  /** Returns the ids of the consumers that have yet to settle a message. */
  awaiting(seq: number, subject: string): Iterable<string>;
}

/** What a log asks before it writes a file whose size the store's budget cannot know in advance. */
export interface StoreBudgetGate {
  /** The length that the active block's file may reach, with any zeros. */
  readonly activeLimit: number;
  admitsCheckpoint(fileBytes: number): boolean;
  admitsRewrite(fileBytes: number, grows: boolean): boolean;
}

export interface RewriteOptions {
  /** By default, the new block gets the compression of the blocks that it replaces. */
  setting?: CompressionSetting;
  /** Gives up what cannot be read. */
  giveUp?: boolean;
  /** Lets the ids of removed messages go from the disk before their window has passed. */
  dropIds?: boolean;
}
