// What a mirror needs of its target, and the mark by which it knows its own copies.

import type { Message } from "../../api/message.js";
import type { Stream } from "../../api/stream.js";
import { quote, StoreError } from "../../message/errors.js";

/** How far a copy has come: the target's last sequence, and the source's sequence of the message stored there. */
export interface Position {
  targetSeq: number;
  sourceSeq: number;
  /** The latest of the source's messages whose timestamp the target still knows. */
  origin?: Origin;
}

/** Which message of the source a copy was made from. */
export type Origin = Pick<Message, "seq" | "timestamp">;

/** Where a mirror writes. */
export interface MirrorTarget {
  /** Works the position out from what the target holds. */
  position(): Promise<Position>;
  /** Stores the messages in order right after `at`. After a failure, a prefix of them is stored. */
  store(messages: Message[], at: Position): Promise<void>;
}

/** What a target needs to know of the stream that is mirrored. */
export type Source = Pick<Stream, "id" | "config">;

/** What is left of a message's time to live, and at least 1 ms. */
export function restOfTtl({ timestamp, ttlMs }: Message, now: number): number | undefined {
  return ttlMs && Math.max(1, Math.min(ttlMs, timestamp + ttlMs - now));
}

/**
 * Whether the source will remove a message before it is due. An append refuses such a message, but a stream can hold
 * one from an older release, an import or a time when its `maxAgeMs` was higher, and it must not stop the mirror.
 */
export function expiresFirst({ timestamp, ttlMs, deliverAt = 0 }: Message, { config }: Source): boolean {
  return deliverAt >= timestamp + Math.min(ttlMs ?? Infinity, config.maxAgeMs || Infinity);
}

/** What each copy says of where it came from. */
export function originOf(sourceId: string, { seq, timestamp }: Message): string {
  return `${sourceId} ${seq} ${timestamp}`;
}

/** Reads what `originOf` wrote. Throws unless it is a copy from this source. */
export function parseOrigin(origin: unknown, sourceId: string, target: string): Origin {
  const [id, seq, timestamp] = typeof origin === "string" ? origin.split(" ") : [];
  if (id === sourceId && Number.isSafeInteger(Number(seq))) return { seq: Number(seq), timestamp: Number(timestamp) };
  throw notOurs(target, id ? "copies of another stream, or of one since recreated" : "a message that no mirror wrote");
}

export function notOurs(target: string, what: string): StoreError {
  const problem = `The stream ${quote(target)} ends in ${what}, so the mirror cannot tell where to go on`;
  return new StoreError("INVALID_ARGUMENT", `${problem}. Mirror into a stream that nothing else writes to.`);
}
