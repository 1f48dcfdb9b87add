// What a log is told from outside: what the stream's config means to it, and how a rewrite is to be done.

import type { CompressionSetting } from "../block/compression.js";

/** What the stream's config means to its log. */
export interface LogConfig {
  compression: CompressionSetting;
  blockSize: number;
  duplicateWindowMs: number;
}

/** The parts of a log share one such object, which only the log's setters change. */
export interface LogSettings extends LogConfig {
  room: Room;
  consumers?: WaitingConsumers;
}

/** What a log needs to know of its stream's consumers, to count the messages that are evicted before they are settled. */
export interface WaitingConsumers {
  /** With no consumers, evictions are not looked into. */
  readonly size: number;
  has(consumerId: string): boolean;
  /** No consumer is waiting to settle a message below this sequence. */
  firstAwaitedSeq(): number;
  /** Returns the ids of the consumers that have yet to settle a message. */
  awaiting(seq: number, subject: string): Iterable<string>;
}

/** What a log asks before it writes bytes whose number could not be known in advance. */
export interface Room {
  /** The length that the active block's file may reach with zeros, in a commit that adds messages or none. */
  forZeros(hasMessages: boolean): number;
  /** Whether a checkpoint of this size may be written. If so, the room for it is kept from then on. */
  forCheckpoint(fileBytes: number): boolean;
  /** Whether blocks may grow to this size, and still leave room to rewrite any block. */
  forGrowth(fileBytes: number, replacedBytes: number): boolean;
  /** Throws `STREAM_FULL` if there is no room for the file of a rewrite. */
  forRewrite(fileBytes: number, replacedBytes: number, changesCodec: boolean): void;
  /** Is told when the closed blocks or the log's `overheadBytes` may have changed. */
  changed(): void;
}

export const UNLIMITED_ROOM: Room = {
  forZeros: () => Number.POSITIVE_INFINITY,
  forCheckpoint: () => true,
  forGrowth: () => true,
  forRewrite: () => {},
  changed: () => {},
};

export interface RewriteOptions {
  /** By default, the new block gets the compression of the blocks that it replaces. */
  setting?: CompressionSetting;
  /** Gives up what cannot be read. */
  giveUp?: boolean;
  /** Lets the ids of removed messages go from the disk before their window has passed. */
  dropIds?: boolean;
}
