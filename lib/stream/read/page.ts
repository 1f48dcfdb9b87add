// Reads one page of messages from the log. Every read that returns payloads is built on this.

import type { Message } from "../../api/message.js";
import type { Damage } from "../../api/stream.js";
import type { Chunk } from "../../block/chunk.js";
import type { Columns } from "../../block/columns/reader.js";
import { nowForCaller } from "../../disk/clock.js";
import { refuseDamage } from "../../log/blocks/damage.js";
import type { ScanOptions } from "../../log/scanner.js";
import type { CatalogView } from "../../log/views.js";
import type { StreamContext } from "../context.js";
import { MessageBuilder, type Run } from "./message-builder.js";

// A page ends with the read that takes it past either of these, times its scale.
const PAGE_BYTES = 32 * 1024;
const PAGE_MESSAGES = 128;
const COSTLY_CHUNK_BYTES = 128 * 1024;

/** The stream that a page is read from. */
export interface PageSource {
  readonly stream: StreamContext;
  /** Removes the messages that have expired. It never rejects. */
  expire(): Promise<void>;
}

/** Which messages a read is after, besides their range. */
export interface Selection extends Pick<ScanOptions, "reverse" | "filter" | "key" | "streaming"> {
  since?: number;
  /** The page ends at the first expired message, where it would otherwise pass over it. */
  endsAtExpired?: boolean;
  onDamage?: (damage: Damage) => void;
}

/** Messages that were read together, and the means to tell whether each is still there when its turn comes. */
export class ReadPage {
  messages: Message[] = [];
  /** The sequence to go on from. */
  next = 0;
  /** No message of the page expires before this time. */
  expiresAt = Number.POSITIVE_INFINITY;
  /** The page began within a large chunk that had to be decoded afresh, as it may have to be for the next page too. */
  wasCostly = false;
  readonly #catalog: CatalogView;
  readonly #revision: number;
  readonly #removalCount: number;

  constructor(catalog: CatalogView) {
    this.#catalog = catalog;
    this.#revision = catalog.revision;
    this.#removalCount = catalog.removalCount;
  }

  /** Whether no message at all has been removed since, and no block rewritten. */
  get isUntouched(): boolean {
    return this.#catalog.revision === this.#revision && this.#catalog.removalCount === this.#removalCount;
  }

  /** Whether a message of the page is known not to have been removed since. A rewritten block no longer tells. */
  stillLives(seq: number): boolean {
    const catalog = this.#catalog;
    if (catalog.revision !== this.#revision) return false;
    return catalog.removalCount === this.#removalCount || (seq >= catalog.floor && !catalog.blockAt(seq).dead.has(seq));
  }
}

/** The message at a sequence, if it lives and can be read without waiting. Otherwise `readPage` has to tell. */
export function readAtOnce({ log, policies }: StreamContext, seq: number): Message | undefined {
  // The application's clock is asked first, since the chunk lasts only until the next read, and the clock may make one.
  const now = nowForCaller(log.env.clock);
  if (policies.expiry.mayUncoverValues(log.catalog, now)) return undefined;
  const chunk = log.isDurable(seq) ? log.peek(seq) : undefined;
  if (!chunk) return undefined;
  const { columns } = chunk;
  const i = columns.positionOf(seq);
  if (i === columns.count || columns.seqAt(i) !== seq || expiresAt(columns, i, policies.expiry.maxAgeMs) <= now)
    return undefined;
  const body = Buffer.allocUnsafeSlow(columns.bodyEnd(i) - columns.bodyStart(i));
  chunk.copyBodies(columns.bodyStart(i), columns.bodyEnd(i), body, 0);
  return columns.messageAt(i, body.buffer, 0);
}

/**
 * Reads up to `limit` matches. The page may be empty short of `to`, when damage was met. Every message in the page is
 * durable, and so is every removal that it passed over.
 */
export async function readPage(
  source: PageSource,
  selection: Selection,
  from: number,
  to: number,
  limit: number,
  scale = 1,
): Promise<ReadPage> {
  const { log, policies } = source.stream;
  const { reverse = false, filter, key, streaming, since = 0, onDamage = refuseDamage } = selection;
  const { maxAgeMs } = policies.expiry;
  const now = nowForCaller(log.env.clock);
  // The first sweep may be one that was already under way, and had looked at the clock before this did.
  for (let sweeps = 0; sweeps < 2 && policies.expiry.mayUncoverValues(log.catalog, now); sweeps++)
    await source.expire();
  const { catalog } = log;
  const mayExpire = policies.expiry.dueAt(catalog) < Number.POSITIVE_INFINITY;
  const page = new ReadPage(catalog);
  const { messages } = page;
  const builder = new MessageBuilder(messages, reverse);
  let runs: Run[] = [];
  let count = 0;
  let metExpired = false;
  let mustRestart = false;
  let damage: Damage | undefined;

  const onRun = (chunk: Chunk, start: number, end: number): boolean => {
    // A run is taken whole only if no message needs a check. The visitor below applies the checks and the limit.
    if (since > 0 || mayExpire || log.catalog !== catalog || count + end - start >= limit) return false;
    runs.push({ chunk, start, end });
    count += end - start;
    return true;
  };
  const visit = (chunk: Chunk, i: number): boolean => {
    // A read-only log that reloads during the scan brings back whatever had expired only in its memory.
    mustRestart = log.catalog !== catalog && policies.expiry.dueAt(log.catalog) <= now;
    if (mustRestart) return false;
    const { columns } = chunk;
    if (since > 0 && columns.timeAt(i) < since) return true;
    if (mayExpire) {
      const expiry = expiresAt(columns, i, maxAgeMs);
      metExpired ||= expiry <= now;
      if (expiry <= now) return !selection.endsAtExpired;
      page.expiresAt = Math.min(page.expiresAt, expiry);
    }
    const run = runs.length > 0 ? runs[runs.length - 1] : undefined;
    if (run?.chunk === chunk && run.end === i) run.end++;
    else if (run?.chunk === chunk && run.start === i + 1) run.start--;
    else runs.push({ chunk, start: i, end: i + 1 });
    return ++count < limit;
  };
  const hasRoom = (): boolean => builder.bytes < scale * PAGE_BYTES && count < scale * PAGE_MESSAGES;
  const afterRead = (): boolean | Promise<boolean> => {
    // What has been found is not kept waiting while the search crosses a long stretch with no match.
    if (runs.length === 0) return count === 0;
    const taken = runs;
    runs = [];
    const { chunk, start } = taken[0];
    page.wasCostly ||= start > 0 && chunk.isUnread && chunk.columns.bodyBytes > COSTLY_CHUNK_BYTES;
    if (chunk.isPacked) return builder.addPacked(taken, log.env.clock).then(hasRoom);
    builder.add(taken);
    return hasRoom();
  };
  const meetDamage = (met: Damage): false => {
    damage = met;
    return false;
  };
  const options = { from, to, reverse, filter, key, streaming, onRun, afterRead, onDamage: meetDamage };
  page.next = await log.scan(options, visit);
  if (mustRestart) return readPage(source, selection, from, to, limit, scale);

  // What a reader has found expired is removed for good, or a clock that jumps back would revive it.
  if (metExpired) await source.expire();
  // Messages before the damage are handed over first; the next call meets it again.
  if (damage && count === 0) {
    onDamage(damage);
    page.next = reverse ? (damage.firstSeq ?? page.next) - 1 : (damage.lastSeq ?? page.next) + 1;
  }
  if (!log.isDurable(count === 0 ? 0 : messages[reverse ? 0 : count - 1].seq)) await log.sync();
  return page;
}

function expiresAt(columns: Columns, i: number, maxAgeMs: number): number {
  return Math.min(columns.arrivalAt(i) + maxAgeMs, columns.expiryAt(i));
}
