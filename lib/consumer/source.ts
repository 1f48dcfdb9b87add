// The stream as its consumers see it. All that it reports is durable, so no consumer is ever ahead of the log.

import type { Message, NewMessage } from "../api/message.js";
import type { StoreEvent } from "../api/store.js";
import type { StreamState } from "../api/stream.js";
import { arrivalOf, type Entry, expiryOf } from "../block/columns/row.js";
import { PAGE_BYTES } from "../block/sealed/trailer.js";
import type { Clock } from "../disk/clock.js";
import { refuseDamage } from "../log/blocks/damage.js";
import type { Log } from "../log/log.js";
import { ReadOnlyLog } from "../log/read-only-log.js";
import type { Visitor } from "../log/scanner.js";
import type { WaitingConsumers } from "../log/settings.js";
import { asStoreError } from "../message/errors.js";
import { memoryOf } from "../message/message.js";
import type { SubjectFilter } from "../message/subjects.js";
import type { Policies } from "../policy/policies.js";
import type { DeletionListener } from "../queue/work-source.js";
import { journalLimit } from "../space/costs.js";
import type { WriteQueue } from "../stream/context.js";
import { readPage } from "../stream/read/page.js";
import { ReadOnlyQueue } from "../stream/read/read-only-queue.js";
import type { Reader } from "../stream/read/reader.js";
import type { RemovalListener, RemovalWatch, Subscription } from "../stream/read/subscriptions.js";
import { RangeSet } from "../util/range-set.js";
import type { SeqBitmap } from "../util/seq-bitmap.js";
import type { Journals } from "./state/journal.js";

const SCAN_BYTES = 4 * 1024 * 1024;
/** A visit to more sequences than this keeps out of the cache. */
const STREAMING_RANGE = 4096;
/** Reading on through so many other messages costs about as much as starting a new scan. */
const MAX_GAP = 64;
const MAX_CLUSTER = 4096;
/** A longer cluster keeps out of the cache, which a million delayed messages would fill for nothing. */
const MAX_CACHED_CLUSTER = 256;

/** Stores a dead letter durably in a stream that is created if need be. It `makesRoom` if its original then goes. */
export type AppendTo = (stream: string, letter: NewMessage, makesRoom: boolean) => Promise<void>;

/** The sequences from `from` up to `to`. Damage is passed over, unless `refuseDamage` has it throw `CORRUPT`. */
interface Range {
  from: number;
  to: number;
  filter?: SubjectFilter;
  key?: string;
  reverse?: boolean;
  refuseDamage?: boolean;
}

/** Messages that were read, and the sequence to go on from. None of them expires before `expiresAt`. */
export interface Scanned {
  messages: Message[];
  next: number;
  expiresAt: number;
  /** Reading many more messages would have cost hardly more. */
  wasCostly?: boolean;
}

/** Hears what has become of each of a set of messages. */
interface EachVisitor {
  live?(entry: Entry): void;
  gone?(seq: number): void;
  /** The message lies in a damaged part of a block, which is not the same as having been removed. */
  unreadable?(seq: number): void;
  /** Is asked before each message whether to stop. */
  isDone?(): boolean;
}

export class ConsumerSource {
  readonly streamName: string;
  readonly streamId: string;
  readonly readOnly: boolean;
  readonly clock: Clock;
  readonly journals: Journals;
  readonly appendTo: (stream: string, letter: NewMessage) => Promise<void>;
  readonly #reader: Reader;
  readonly #log: Log;
  readonly #queue: WriteQueue;
  readonly #subscriptions = new WeakMap<SubjectFilter, Subscription>();
  /** The removal that is waiting for its turn in the queue. */
  #removal: { seqs: number[]; done: Promise<void> } | undefined;

  constructor(reader: Reader, queue: WriteQueue, journals: Journals, appendTo: AppendTo) {
    const { log } = reader.stream;
    ({ name: this.streamName, id: this.streamId, readOnly: this.readOnly, clock: this.clock } = log.env);
    this.journals = journals;
    this.appendTo = (stream, letter) => appendTo(stream, letter, this.retention !== "limits");
    this.#reader = reader;
    this.#log = log;
    this.#queue = queue;
  }

  get retention(): Policies["retention"] {
    return this.#reader.stream.policies.retention;
  }

  /** The size past which a journal is started afresh from a snapshot, unless the snapshot is about as large. */
  get journalBudget(): number {
    return this.#log.env.reserve.isSpent ? PAGE_BYTES : journalLimit(this.#reader.stream.policies);
  }

  get lastSeq(): number {
    return this.#log.catalog.lastSeq;
  }

  emit(event: StoreEvent): void {
    this.#log.env.emit(event);
  }

  /** Tells the application of a failure that it may not be awaiting. */
  report(error: unknown): void {
    this.emit({ type: "error", stream: this.streamName, error: asStoreError(error, "keeping a consumer's state") });
  }

  /** Resolves once every append admitted so far has been committed or refused. */
  flush(): Promise<void> {
    return this.#queue.exclusive(() => {});
  }

  /** Removes the messages that have expired. */
  expire(): Promise<void> {
    return this.#reader.refreshTotals();
  }

  /** Resolves once every removal that `watchRemovals` has told of is durable. */
  syncRemovals(): Promise<void> {
    return this.#reader.confirm(0);
  }

  state(): Promise<StreamState> {
    return this.#reader.state();
  }

  /** Returns the time at which `ttlMs` or `maxAgeMs` takes a message, or Infinity. */
  expiryOf(entry: Entry): number {
    return Math.min(arrivalOf(entry) + this.#reader.stream.policies.expiry.maxAgeMs, expiryOf(entry));
  }

  /** Counts the messages that limits or expiry removed before the consumer with this id had settled them. */
  dropped(consumerId: string): number {
    return this.#log.droppedFor(consumerId);
  }

  /** The same, but a read-only store also counts what has expired and the writer has yet to remove. */
  async droppedByNow(consumers: WaitingConsumers, consumerId: string): Promise<number> {
    const log = this.#log;
    if (!(log instanceof ReadOnlyLog)) return this.dropped(consumerId);
    const expire = (view: ReadOnlyLog): Promise<void> =>
      new ReadOnlyQueue(view, async () => false).transact((transaction) =>
        this.#reader.stream.sweep(transaction, this.clock.now()),
      );
    return log.droppedAfter(expire, consumers, consumerId);
  }

  /** Runs `look` on a view of the stream that has no expired message in it. */
  withExactTotals<T>(look: () => Promise<T>): Promise<T> {
    return this.#reader.withExactTotals(look);
  }

  async get(seq: number): Promise<Message | undefined> {
    return this.#reader.get(seq);
  }

  /**
   * Returns up to `limit` matches at or after `from`, or fewer once they pass a few MiB. If it returns none, nothing
   * matches below `next`, which is then the end of the stream. It throws `CORRUPT` at damage.
   */
  async scan(from: number, filter: SubjectFilter | undefined, limit: number, to = Infinity): Promise<Scanned> {
    await this.#queue.catchUp();
    const lastSeq = Math.min(to, this.lastSeq);
    const selection = { filter, streaming: limit > 64 };
    const messages: Message[] = [];
    let [next, bytes, expiresAt, wasCostly] = [from, 0, Number.POSITIVE_INFINITY, false];
    const subscription = filter && this.#subscriptions.get(filter);
    while (messages.length < limit && bytes < SCAN_BYTES) {
      next = subscription?.skip(next) ?? next;
      if (next > lastSeq) break;
      const page = await readPage(this.#reader, selection, next, lastSeq, limit - messages.length).catch((error) => {
        // The messages read before the failure are delivered first, and the next scan meets the failure again.
        if (messages.length === 0) throw error;
      });
      if (!page) break;
      for (const message of page.messages) {
        messages.push(message);
        bytes += memoryOf(message);
      }
      next = page.next;
      expiresAt = Math.min(expiresAt, page.expiresAt);
      wasCostly ||= page.wasCostly;
    }
    await this.#reader.confirm(Math.min(next - 1, lastSeq));
    return { messages, next, expiresAt, wasCostly };
  }

  /** Removes expired messages, and then visits the live ones without their payloads, until `visit` returns false. */
  visit(range: Range, visit: (entry: Entry) => boolean): Promise<void> {
    return this.#scanColumns(range, ({ columns }, i) => visit(columns.rowAt(i)));
  }

  /**
   * Tells `visit` when each live match at or after `from` is due, or 0 if it has no delay, until `visit` returns false.
   * It builds no messages, visits only what is already durable, and stops quietly at damage.
   */
  async visitDueTimes(
    { from, filter }: Omit<Range, "to">,
    visit: (seq: number, dueAt: number) => boolean,
  ): Promise<void> {
    const to = this.lastSeq;
    if (from > to) return;
    await this.#reader.confirm(to);
    const query = { from, to, filter, streaming: to - from > STREAMING_RANGE, onDamage: () => false };
    await this.#log.scan(query, ({ columns }, i) => visit(columns.seqAt(i), columns.deliverAtOf(i) ?? 0));
  }

  /** Looks up the members of a set in ascending order, in as few scans as will do. The set may change meanwhile. */
  async visitEach(seqs: SeqBitmap, visitor: EachVisitor): Promise<void> {
    if (seqs.size === 0) return;
    await this.expire();
    let seq = seqs.first;
    const goesOn = (): boolean => seq < Number.POSITIVE_INFINITY && !visitor.isDone?.();
    const passBelow = (end: number, tell: ((seq: number) => void) | undefined): boolean => {
      for (; seq < end && goesOn(); seq = seqs.firstFrom(seq + 1)) if (seqs.has(seq)) tell?.(seq);
      return goesOn();
    };
    while (goesOn()) {
      const from = seq;
      const to = endOfCluster(seqs, from);
      const onDamage = ({ firstSeq = from, lastSeq = to }): boolean =>
        passBelow(firstSeq, visitor.gone) && passBelow(lastSeq + 1, visitor.unreadable);
      await this.#log.scan({ from, to, onDamage, streaming: to - from > MAX_CACHED_CLUSTER }, ({ columns }, i) => {
        const found = columns.seqAt(i);
        if (!passBelow(found, visitor.gone)) return false;
        if (seq > found) return true;
        if (seqs.has(found)) visitor.live?.(columns.rowAt(i));
        seq = seqs.firstFrom(found + 1);
        return goesOn();
      });
      passBelow(to + 1, visitor.gone);
    }
  }

  /** Counts the live matches at or after `from`. */
  async count(from: number, filter: SubjectFilter | undefined): Promise<number> {
    await this.expire();
    const { catalog } = this.#log;
    if (filter) {
      const { lastSeq } = catalog;
      const matches = await this.#log.count(filter, from);
      await this.#reader.confirm(lastSeq);
      return matches;
    }
    // Without a filter, only the first block has to be looked into.
    let count = catalog.blocks.slice(catalog.positionOf(from) + 1).reduce((sum, block) => sum + block.messages, 0);
    await this.#scanColumns({ from, to: catalog.blockAt(from).lastSeq }, () => ++count > 0);
    return count;
  }

  /** Visits the live matches that are not due at this time, until `visit` returns false. It reads no block that has none. */
  async visitDelayed(
    { from, to, filter }: Range,
    now: number,
    visit: (columns: Parameters<Visitor>[0]["columns"], i: number) => boolean,
  ): Promise<void> {
    await this.expire();
    const { catalog } = this.#log;
    let goesOn = true;
    for (const { firstSeq, lastSeq, lastDeliverAt } of catalog.blocks.slice(catalog.positionOf(from))) {
      if (!goesOn || firstSeq > to) return;
      if (lastDeliverAt <= now || lastSeq < from) continue;
      const range = { from: Math.max(from, firstSeq), to: Math.min(to, lastSeq), filter };
      await this.#scanColumns(range, ({ columns }, i) => {
        if ((columns.deliverAtOf(i) ?? 0) > now) goesOn = visit(columns, i);
        return goesOn;
      });
    }
  }

  /** Counts the live matches at or after `from` that are not due at this time, apart from those in `except`. */
  async countDelayed(
    from: number,
    filter: SubjectFilter | undefined,
    now: number,
    except?: SeqBitmap,
  ): Promise<number> {
    let count = 0;
    await this.visitDelayed({ from, to: Number.POSITIVE_INFINITY, filter }, now, (columns, i) => {
      if (!except?.has(columns.seqAt(i))) count++;
      return true;
    });
    return count;
  }

  /** Counts the live messages on each subject. */
  subjects(): Promise<Map<string, number>> {
    return this.#reader.subjects(undefined);
  }

  /** Returns the first sequence stamped at or after this time, or `lastSeq + 1` if there is none. */
  async firstSeqSince(time: number): Promise<number> {
    await this.#queue.catchUp();
    const seq = await this.#reader.firstSeqSince(time);
    await this.#reader.confirm(seq - 1);
    return seq;
  }

  /**
   * Removes messages, durably in every sync mode. Such removals need no order among appends, so all that arrive before
   * the first has its turn share its transaction. A `Coalescer` would close the set earlier, and join the queue later.
   */
  remove(seqs: readonly number[]): Promise<void> {
    if (!this.#removal) {
      const gathered: number[] = [];
      const close = (): void => {
        if (this.#removal?.seqs === gathered) this.#removal = undefined;
      };
      const done = this.#queue.transact(async (transaction) => {
        close();
        for (const [from, to] of runsOf(gathered)) {
          await transaction.visit({ from, to }, (entry) => {
            transaction.remove(entry, false);
            return true;
          });
        }
      });
      this.#removal = { seqs: gathered, done: done.finally(close) };
    }
    for (const seq of seqs) this.#removal.seqs.push(seq);
    return this.#removal.done;
  }

  /**
   * Calls the listener after each commit that appends a match, until the function returned is called. Meanwhile a
   * `scan` with the same filter object passes over the other appends without reading them.
   */
  watchAppends(filter: SubjectFilter | undefined, listener: () => void): () => void {
    const subscription = this.#reader.subscriptions.subscribe(filter, listener);
    if (filter) this.#subscriptions.set(filter, subscription);
    return subscription.close;
  }

  watchRemovals(listener: RemovalListener): RemovalWatch {
    return this.#reader.subscriptions.watchRemovals(listener);
  }

  watchDeletions(listener: DeletionListener): () => void {
    return this.#reader.stream.watchDeletions(listener);
  }

  async #scanColumns(range: Range, visitor: Visitor): Promise<void> {
    const { from: low, filter, key, reverse } = range;
    await this.expire();
    const high = Math.min(range.to, this.lastSeq);
    const [from, to] = reverse ? [high, low] : [low, high];
    const onDamage = range.refuseDamage ? refuseDamage : undefined;
    const streaming = high - low > STREAMING_RANGE;
    await this.#log.scan({ from, to, filter, key, reverse, onDamage, streaming }, visitor);
    await this.#reader.confirm(high);
  }
}

/** Returns the last of the members that follow `first` closely. */
function endOfCluster(seqs: SeqBitmap, first: number): number {
  let last = first;
  // Long strides cross a dense stretch, and single steps then find its end.
  for (const stride of [MAX_GAP / 2, 1]) {
    for (let next = last; next <= last + MAX_GAP && next < first + MAX_CLUSTER; next = seqs.firstFrom(next + stride))
      last = next;
  }
  return last;
}

function runsOf(seqs: readonly number[]): [number, number][] {
  const set = new RangeSet();
  for (const seq of seqs.toSorted((a, b) => a - b)) set.add(seq);
  const runs: [number, number][] = [];
  set.eachRun((first, last) => runs.push([first, last]));
  return runs;
}
