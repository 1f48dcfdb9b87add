import type { Message } from "../api/message.js";
import type { Damage } from "../api/stream.js";
import type { Chunk } from "../block/chunk.js";
import type { Block } from "../log/block.js";
import { refuseDamage } from "../log/damage.js";
import type { Route } from "../log/walk.js";
import type { Reader } from "./reader.js";

/** Which messages a read is after, besides their range. */
export interface Selection extends Pick<Route, "reverse" | "filter" | "streaming"> {
  key?: string;
  since?: number;
  onDamage?: (damage: Damage) => void;
}

/** Messages from one span, and the means to tell whether each is still there when its turn comes. */
export interface Batch {
  messages: Message[];
  /** The sequence to go on from. */
  next: number;
  block?: Block;
  /** None of them expires before this. */
  expiresAt: number;
}

/**
 * Reads up to `limit` matches from the first span that has any. The batch may be empty short of `to`, when only
 * damage or expired messages were met. All in it is durable, and so is the absence of all that it passed over.
 */
export async function readBatch(
  reader: Reader,
  selection: Selection,
  from: number,
  to: number,
  limit: number,
): Promise<Batch> {
  const { log, policies } = reader.stream;
  const { reverse, filter, streaming, key, since = 0, onDamage = refuseDamage } = selection;
  const { maxAgeMs } = policies.expiry;
  const now = log.home.clock.now();
  const mayExpire = policies.expiry.dueAt(log.catalog) < Number.POSITIVE_INFINITY;
  const batch: Batch = { messages: [], next: from, expiresAt: Number.POSITIVE_INFINITY };
  const picks: { chunk: Chunk; positions: number[] }[] = [];
  let count = 0;
  let metExpired = false;
  let damage: Damage | undefined;

  const meetDamage = (met: Damage): false => {
    damage = met;
    return false;
  };
  batch.next = await log.walk(
    { from, to, reverse, filter, streaming, oneSpan: true, onDamage: meetDamage },
    (chunk, i, block) => {
      const { columns } = chunk;
      if ((key !== undefined && columns.keyAt(i) !== key) || (since > 0 && columns.timeAt(i) < since)) return true;
      if (mayExpire) {
        const expiresAt = Math.min(columns.timeAt(i) + maxAgeMs, columns.expiryAt(i));
        metExpired ||= expiresAt <= now;
        if (expiresAt <= now) return true;
        batch.expiresAt = Math.min(batch.expiresAt, expiresAt);
      }
      if (picks[picks.length - 1]?.chunk !== chunk) picks.push({ chunk, positions: [] });
      picks[picks.length - 1].positions.push(i);
      batch.block = block;
      return ++count < limit;
    },
  );

  // What a reader has found expired is removed for good, or a clock that jumps back would revive it.
  if (metExpired) await reader.expire();
  // Messages before the damage are handed over first; the next call meets it again.
  if (damage && count === 0) {
    onDamage(damage);
    batch.next = reverse ? (damage.firstSeq ?? batch.next) - 1 : (damage.lastSeq ?? batch.next) + 1;
  }
  for (const { chunk, positions } of picks) await materialise(reader, chunk, positions, batch.messages);
  const newest = batch.messages[reverse ? 0 : count - 1]?.seq ?? 0;
  if (!log.isDurable(newest)) await log.sync();
  return batch;
}

async function materialise(reader: Reader, chunk: Chunk, positions: number[], into: Message[]): Promise<void> {
  const { columns } = chunk;
  const a = positions[0];
  const b = positions[positions.length - 1];
  const [first, last] = a < b ? [a, b] : [b, a];
  const start = columns.bodyStart(first);
  const bodies = await chunk.ownBodies(start, columns.bodyEnd(last), reader.stream.log.home.clock);
  const { buffer, byteOffset } = bodies;
  if (positions.length * 4 > last - first) {
    for (const i of positions) into.push(columns.messageAt(i, buffer, byteOffset + columns.bodyStart(i) - start));
    return;
  }
  // A few messages must not keep a whole chunk in memory.
  for (const i of positions) {
    const own = buffer.slice(byteOffset + columns.bodyStart(i) - start, byteOffset + columns.bodyEnd(i) - start);
    into.push(columns.messageAt(i, own, 0));
  }
}
