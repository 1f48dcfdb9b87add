// Reads one page of messages from the log. Every read that returns payloads is built on this.

import type { Message } from "../../api/message.js";
import type { Damage } from "../../api/stream.js";
import type { Chunk } from "../../block/chunk.js";
import { type Clock, nowForCaller } from "../../disk/clock.js";
import { refuseDamage } from "../../log/blocks/damage.js";
import type { ScanOptions } from "../../log/scanner.js";
import type { CatalogView } from "../../log/views.js";
import type { StreamContext } from "../context.js";

// A page ends with the read that takes it past either of these.
const PAGE_BYTES = 32 * 1024;
const PAGE_MESSAGES = 128;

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
  readonly #catalog: CatalogView;
  readonly #revision: number;
  readonly #removalCount: number;

  constructor(catalog: CatalogView) {
    this.#catalog = catalog;
    this.#revision = catalog.revision;
    this.#removalCount = catalog.removalCount;
  }

  /** Whether a message of the page is known not to have been removed since. A rewritten block no longer tells. */
  stillLives(seq: number): boolean {
    const catalog = this.#catalog;
    if (catalog.revision !== this.#revision) return false;
    return catalog.removalCount === this.#removalCount || (seq >= catalog.floor && !catalog.blockAt(seq).dead.has(seq));
  }
}

/** Neighbouring messages of one chunk, from position `start` up to `end`. */
interface Run {
  chunk: Chunk;
  start: number;
  end: number;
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
): Promise<ReadPage> {
  const { log, policies } = source.stream;
  const { reverse = false, filter, key, streaming, since = 0, onDamage = refuseDamage } = selection;
  const { maxAgeMs } = policies.expiry;
  const mayExpire = policies.expiry.dueAt(log.catalog) < Number.POSITIVE_INFINITY;
  const now = nowForCaller(log.env.clock);
  const page = new ReadPage(log.catalog);
  const { messages } = page;
  let runs: Run[] = [];
  let count = 0;
  let bytes = 0;
  let metExpired = false;
  let damage: Damage | undefined;

  const onRun = (chunk: Chunk, start: number, end: number): boolean => {
    // A run is taken whole only if no message needs a check. The visitor below applies the checks and the limit.
    if (since > 0 || mayExpire || count + end - start >= limit) return false;
    runs.push({ chunk, start, end });
    count += end - start;
    return true;
  };
  const visit = (chunk: Chunk, i: number): boolean => {
    const { columns } = chunk;
    if (since > 0 && columns.timeAt(i) < since) return true;
    if (mayExpire) {
      const expiresAt = Math.min(columns.arrivalAt(i) + maxAgeMs, columns.expiryAt(i));
      metExpired ||= expiresAt <= now;
      if (expiresAt <= now) return !selection.endsAtExpired;
      page.expiresAt = Math.min(page.expiresAt, expiresAt);
    }
    const run = runs.length > 0 ? runs[runs.length - 1] : undefined;
    if (run?.chunk === chunk && run.end === i) run.end++;
    else if (run?.chunk === chunk && run.start === i + 1) run.start--;
    else runs.push({ chunk, start: i, end: i + 1 });
    return ++count < limit;
  };
  const afterCopy = (copied: number): boolean => {
    bytes += copied;
    return bytes < PAGE_BYTES && count < PAGE_MESSAGES;
  };
  const afterRead = (): boolean | Promise<boolean> => {
    // What has been found is not kept waiting while the search crosses a long stretch with no match.
    if (runs.length === 0) return count === 0;
    const taken = runs;
    runs = [];
    if (taken[0].chunk.plainBodies) return afterCopy(copyOut(taken, reverse, messages));
    return unpackOut(taken, reverse, messages, log.env.clock).then(afterCopy);
  };
  const meetDamage = (met: Damage): false => {
    damage = met;
    return false;
  };
  const options = { from, to, reverse, filter, key, streaming, onRun, afterRead, onDamage: meetDamage };
  page.next = await log.scan(options, visit);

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

/**
 * Makes messages of runs, in one buffer that holds nothing else, and returns its size. The bodies are the chunks' own,
 * or else `unpacked`, which holds those of a single chunk from `unpackedFrom` on.
 */
function copyOut(
  runs: readonly Run[],
  reverse: boolean,
  messages: Message[],
  unpacked?: Buffer,
  unpackedFrom = 0,
): number {
  let size = 0;
  for (const { chunk, start, end } of runs) size += chunk.columns.bodyEnd(end - 1) - chunk.columns.bodyStart(start);
  const memory = Buffer.allocUnsafeSlow(size);
  const { buffer, byteOffset } = memory;
  let at = 0;
  for (const run of runs) {
    const { columns, plainBodies } = run.chunk;
    const start = columns.bodyStart(run.start);
    const end = columns.bodyEnd(run.end - 1);
    (unpacked ?? plainBodies)?.copy(memory, at, start - unpackedFrom, end - unpackedFrom);
    addMessages(run, reverse, buffer, byteOffset + at - start, messages);
    at += end - start;
  }
  return size;
}

/** The same for runs of one chunk whose bodies are packed. It decodes no more of them than it must. */
async function unpackOut(runs: readonly Run[], reverse: boolean, messages: Message[], clock: Clock): Promise<number> {
  const [lowest, highest] = reverse ? [runs[runs.length - 1], runs[0]] : [runs[0], runs[runs.length - 1]];
  const { chunk } = lowest;
  const start = chunk.columns.bodyStart(lowest.start);
  const bodies = await chunk.ownBodies(start, chunk.columns.bodyEnd(highest.end - 1), clock);
  if (runs.length > 1) return copyOut(runs, reverse, messages, bodies, start);
  addMessages(lowest, reverse, bodies.buffer, bodies.byteOffset - start, messages);
  return bodies.length;
}

/** `base` is the offset in `memory` at which the body of the chunk's first message would start. */
function addMessages(
  { chunk: { columns }, start, end }: Run,
  reverse: boolean,
  memory: ArrayBufferLike,
  base: number,
  messages: Message[],
): void {
  if (end - start > 2) columns.subjects.decodeAll();
  for (let n = start; n < end; n++) {
    const i = reverse ? start + end - 1 - n : n;
    messages.push(columns.messageAt(i, memory, base + columns.bodyStart(i)));
  }
}
