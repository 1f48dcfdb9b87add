// Reads one page of messages from the log. Every read that returns payloads is built on this.

import type { Message } from "../../api/message.js";
import type { Damage } from "../../api/stream.js";
import type { Chunk } from "../../block/chunk.js";
import { nowForCaller } from "../../disk/clock.js";
import { refuseDamage } from "../../log/blocks/damage.js";
import { ReadBuffer } from "../../log/blocks/read-buffer.js";
import type { ScanOptions } from "../../log/scanner.js";
import type { BlockView } from "../../log/views.js";
import type { StreamContext } from "../context.js";

/** The stream that a page is read from. */
export interface PageSource {
  readonly stream: StreamContext;
  /** Removes the messages that have expired. It never rejects. */
  expire(): Promise<void>;
}

/** Which messages a read is after, besides their range. */
export interface Selection extends Pick<ScanOptions, "reverse" | "filter" | "streaming"> {
  key?: string;
  since?: number;
  onDamage?: (damage: Damage) => void;
}

/** Messages from one span, and the means to tell whether each is still there when its turn comes. */
export interface ReadPage {
  messages: Message[];
  /** The sequence to go on from. */
  next: number;
  block?: BlockView;
  /** No message of the page expires before this time. */
  expiresAt: number;
}

/** Messages of one chunk, which lie from `start` up to `end`. Without `positions`, all in that range are picked. */
interface Picked {
  chunk: Chunk;
  start: number;
  end: number;
  positions?: number[];
}

/**
 * Reads up to `limit` matches from the first span that has any. The page may be empty short of `to`, when only
 * damage or expired messages were met. Every message in the page is durable, and so is every removal that it
 * passed over.
 */
export async function readPage(
  source: PageSource,
  selection: Selection,
  from: number,
  to: number,
  limit: number,
): Promise<ReadPage> {
  const { log, policies } = source.stream;
  const { reverse, filter, streaming, key, since = 0, onDamage = refuseDamage } = selection;
  const { maxAgeMs } = policies.expiry;
  const now = nowForCaller(log.env.clock);
  const mayExpire = policies.expiry.dueAt(log.catalog) < Number.POSITIVE_INFINITY;
  const page: ReadPage = { messages: [], next: from, expiresAt: Number.POSITIVE_INFINITY };
  const picks: Picked[] = [];
  const buffer = new ReadBuffer();
  let count = 0;
  let metExpired = false;
  let damage: Damage | undefined;

  const meetDamage = (met: Damage): false => {
    damage = met;
    return false;
  };
  const onRun: ScanOptions["onRun"] = (chunk, start, end, block) => {
    // A run is taken whole only if no message needs a check. The visitor below applies the checks and the limit.
    if (key !== undefined || since > 0 || mayExpire || count + end - start >= limit) return false;
    picks.push({ chunk, start, end });
    page.block = block;
    count += end - start;
    return true;
  };
  page.next = await log.scan(
    { from, to, reverse, filter, streaming, oneSpan: true, buffer, onRun, onDamage: meetDamage },
    (chunk, i, block) => {
      const { columns } = chunk;
      if ((key !== undefined && columns.keyAt(i) !== key) || (since > 0 && columns.timeAt(i) < since)) return true;
      if (mayExpire) {
        const expiresAt = Math.min(columns.arrivalAt(i) + maxAgeMs, columns.expiryAt(i));
        metExpired ||= expiresAt <= now;
        if (expiresAt <= now) return true;
        page.expiresAt = Math.min(page.expiresAt, expiresAt);
      }
      if (picks[picks.length - 1]?.chunk !== chunk) picks.push({ chunk, start: i, end: i, positions: [] });
      const picked = picks[picks.length - 1];
      picked.positions?.push(i);
      picked.start = Math.min(picked.start, i);
      picked.end = Math.max(picked.end, i + 1);
      page.block = block;
      return ++count < limit;
    },
  );

  // What a reader has found expired is removed for good, or a clock that jumps back would revive it.
  if (metExpired) await source.expire();
  // Messages before the damage are handed over first; the next call meets it again.
  if (damage && count === 0) {
    onDamage(damage);
    page.next = reverse ? (damage.firstSeq ?? page.next) - 1 : (damage.lastSeq ?? page.next) + 1;
  }
  for (const picked of picks) {
    const { chunk, start, end } = picked;
    const { columns } = chunk;
    const bodies = await chunk.ownBodies(columns.bodyStart(start), columns.bodyEnd(end - 1), log.env.clock);
    const messages = materialise(picked, bodies);
    if (page.messages.length === 0) page.messages = messages;
    else for (const message of messages) page.messages.push(message);
  }
  buffer.end();
  const newest = page.messages[reverse ? 0 : count - 1]?.seq ?? 0;
  if (!log.isDurable(newest)) await log.sync();
  return page;
}

function materialise({ chunk: { columns }, start, end, positions }: Picked, { buffer, byteOffset }: Buffer): Message[] {
  const base = byteOffset - columns.bodyStart(start);
  if (!positions) return columns.messagesIn(start, end, buffer, base);
  if (positions.length * 4 >= end - start)
    return positions.map((i) => columns.messageAt(i, buffer, base + columns.bodyStart(i)));
  // A few messages must not keep a whole chunk in memory.
  return positions.map((i) =>
    columns.messageAt(i, buffer.slice(base + columns.bodyStart(i), base + columns.bodyEnd(i)), 0),
  );
}
