// The state that a consumer must not forget, as it is held in memory. Nothing here does I/O.

import { randomInt } from "node:crypto";
import { SubjectFilter } from "../../message/subjects.js";
import type { Failure } from "../../queue/rules.js";
import { firstWhere } from "../../util/search.js";
import { SeqBitmap } from "../../util/seq-bitmap.js";
import type { Settings } from "../config.js";

/** On average, a call of `needsFrom` looks at no more pending messages than this. */
const PENDING_A_USE = 16;
/** The last failure is remembered for so many exhausted messages, the newest. */
const MAX_LAST_FAILURES = 1000;

/**
 * What tells one delivery from every other, in this process and in the next. A reset gives the consumer a new id, by
 * which a reply to a delivery from before the reset is known.
 */
export type Lease = [seq: number, deliveryCount: number, consumerId: string, releases: number];

/** A message that was delivered and is not settled. */
export interface Pending {
  readonly seq: number;
  /** Counts the message's deliveries so far. */
  count: number;
  /** Counts those that were released. They are not in `count`, so it takes both numbers to tell deliveries apart. It does not always start at 0. */
  releases: number;
  /** A message is `"interrupted"` if it was leased when its process died. */
  state: "leased" | "waiting" | "interrupted";
  /** The message's lease, or its wait for a redelivery, ends at this time. */
  dueAt: number;
  /** The wait is this long. The length bounds `dueAt` if the clock is set back between two runs. */
  waitMs: number;
  /** Is true if the journal may hold an entry for the message. If it holds none, the ack needs no entry either. */
  recorded: boolean;
  /** This is the message's place in a heap of deadlines, or -1 if it is in none. */
  place: number;
  /** The subject is unknown after a restart, until the message is delivered again. */
  subject: string | undefined;
  /** The last reason that a `nak` gave. It may quote the message, so it is kept out of the journal. */
  reason: string | undefined;
  /** How the last delivery failed, if that was not by a `nak`. */
  failure: Failure | undefined;
  /** The stream has removed the message, but an ordered consumer lets its worker finish before the key's next. */
  removed: boolean;
  /** Is set while the message is being copied to the dead-letter stream or removed from a workqueue. */
  settling: Promise<void> | undefined;
}

/** Holds a consumer's position and unacked messages, and tracks which changes the journal has yet to record. */
export class AckState {
  /** Names this consumer in the log's counts of drops, and in the ids of its dead letters. A reset changes it. */
  id: string;
  /** No message at or after this sequence has been delivered or deferred. */
  next = 1;
  delivered = 0;
  /** Messages from `next` to this sequence may have been handed out before the journal recorded them. */
  readAheadTo = 0;
  /**
   * With `lastPerSubject`, only these of the sequences up to `initialSeqsTo` are delivered. They are in ascending
   * order.
   */
  initialSeqs: number[] = [];
  initialSeqsTo = 0;
  /** The pending messages are kept in the order of their first delivery. */
  readonly pending = new Map<number, Pending>();
  /** The same messages, in order of sequence. */
  readonly pendingSeqs = new SeqBitmap();
  /** These matches lie below `next` and have not been delivered, as they were not due or had to wait for their key. */
  readonly deferred = new SeqBitmap();
  /** These messages ran out of deliveries and were never acked, so an interest stream must keep them. */
  readonly exhausted = new SeqBitmap();
  readonly lastFailures = new Map<number, { deliveryCount: number; reason: string }>();
  /** `retry` has made these delayed messages due, so their `deliverAt` no longer counts. Only a snapshot records this. */
  readonly madeDue = new SeqBitmap();
  /** The journal has yet to record what happened to these messages. */
  readonly #changed = new Set<number>();
  /** It has yet to record these too. Deferrals come by the million, and adding each to a set would double their cost. */
  #newlyDeferred: number[] = [];
  /** Counts the times that this process has deferred a message. */
  deferrals = 0;
  dirty = false;
  filter: SubjectFilter | undefined;
  #settings: Settings;
  #needsFrom = { seq: 0, uses: 0 };

  constructor(id: string, settings: Settings) {
    this.id = id;
    this.#settings = settings;
    this.filter = filterOf(settings);
  }

  get settings(): Settings {
    return this.#settings;
  }

  set settings(settings: Settings) {
    this.#settings = settings;
    this.filter = filterOf(settings);
  }

  get maxDeliver(): number {
    return this.#settings.maxDeliver ?? Number.POSITIVE_INFINITY;
  }

  /** Every matching message at or after this sequence is still to be delivered. */
  get tailStart(): number {
    return Math.max(this.next, this.initialSeqsTo + 1);
  }

  /** Every match below this sequence is settled or exhausted. */
  get firstUnsettled(): number {
    return Math.min(this.next, this.deferred.first, this.pendingSeqs.first);
  }

  /** Is true if any message that the consumer has passed is pending, deferred or exhausted. */
  get holdsAny(): boolean {
    return this.pending.size + this.deferred.size + this.exhausted.size > 0;
  }

  /** The consumer needs no message below this sequence. With many pending messages, it is worked out only now and then. */
  needsFrom(): number {
    if (++this.#needsFrom.uses * PENDING_A_USE >= this.pending.size)
      this.#needsFrom = { seq: Math.min(this.firstUnsettled, this.exhausted.first), uses: 0 };
    return this.#needsFrom.seq;
  }

  /** No message below this sequence is pending, deferred, exhausted or among `initialSeqs`. */
  holdsFrom(): number {
    return this.holdsAny || this.initialSeqs.length > 0 ? this.needsFrom() : Number.POSITIVE_INFINITY;
  }

  /** A message that was leased during a crash gets its last delivery alone. */
  needsIsolation(entry: Pending): boolean {
    return entry.state === "interrupted" && entry.count + 1 >= this.maxDeliver;
  }

  matches(subject: string): boolean {
    return this.filter?.matches(subject) ?? true;
  }

  /** Tells whether the consumer has yet to ack this message. */
  needs(seq: number, subject: string): boolean {
    if (this.pending.has(seq) || this.deferred.has(seq) || this.exhausted.has(seq)) return true;
    if (seq >= this.tailStart) return this.matches(subject);
    return seq >= this.next && this.initialSeqsFrom(seq, 1)[0] === seq;
  }

  /** Tells whether the consumer would hold this message back, if its `deliverAt` has not come. */
  waitsForDueTime(seq: number, subject: string): boolean {
    return this.needs(seq, subject) && !this.pending.has(seq) && !this.exhausted.has(seq) && !this.madeDue.has(seq);
  }

  /** Drops from `madeDue` the messages that the consumer is done with. */
  pruneMadeDue(): void {
    this.madeDue.eachWithin(0, this.next - 1, (seq) => {
      if (!this.pending.has(seq) && !this.deferred.has(seq) && !this.exhausted.has(seq)) this.madeDue.delete(seq);
    });
  }

  initialSeqsFrom(seq: number, limit: number = this.initialSeqs.length): number[] {
    const start = firstWhere(this.initialSeqs.length, (index) => this.initialSeqs[index] >= seq);
    return this.initialSeqs.slice(start, start + limit);
  }

  /** Makes a new or deferred message pending, for its first delivery. */
  beginDelivery(seq: number, subject?: string): Pending {
    const wasDeferred = this.deferred.delete(seq);
    if (!wasDeferred) this.#pass(seq);
    const entry = this.track(seq, subject);
    // The message may have been given up and revived. Its deliveries and its dead letter must differ from the old ones.
    if (wasDeferred && seq <= this.delivered) entry.releases = randomInt(2 ** 21, 2 ** 28);
    this.delivered = Math.max(this.delivered, seq);
    // The journal may say that a deferred message is still to come, and must then hear of its ack.
    entry.recorded = wasDeferred;
    return entry;
  }

  /** Moves the position past a message without delivering it. */
  defer(seq: number): void {
    this.deferred.add(seq);
    this.deferrals++;
    if (seq < this.next) {
      this.#markChanged(seq);
    } else {
      this.#pass(seq);
      this.#newlyDeferred.push(seq);
    }
  }

  /** Takes the id and the position of a new consumer, and forgets all else. Only a snapshot can record this. */
  startOver({ id, next, initialSeqs, initialSeqsTo }: AckState): void {
    this.id = id;
    this.rewind(next);
    this.initialSeqs = initialSeqs;
    this.initialSeqsTo = initialSeqsTo;
    this.delivered = 0;
    this.readAheadTo = 0;
    for (const each of [this.pending, this.pendingSeqs, this.madeDue]) each.clear();
  }

  /** Moves the position back, so that deferred and exhausted messages are met afresh. Only a snapshot can record this. */
  rewind(next: number): void {
    this.next = next;
    this.#needsFrom.seq = 0;
    this.#newlyDeferred = [];
    this.deferred.clear();
    this.exhausted.clear();
  }

  setReadAhead(to: number): void {
    this.dirty ||= to !== this.readAheadTo;
    this.readAheadTo = to;
  }

  /** Makes a message pending, with no delivery counted yet. */
  track(seq: number, subject?: string): Pending {
    const entry: Pending = {
      seq,
      count: 0,
      releases: 0,
      state: "waiting",
      dueAt: 0,
      waitMs: 0,
      recorded: false,
      place: -1,
      subject,
      reason: undefined,
      failure: undefined,
      removed: false,
      settling: undefined,
    };
    this.pending.set(seq, entry);
    this.pendingSeqs.add(seq);
    return entry;
  }

  untrack(seq: number): void {
    if (this.pending.delete(seq)) this.pendingSeqs.delete(seq);
  }

  set(entry: Pending, state: Pending["state"], count: number = entry.count): void {
    entry.state = state;
    entry.count = count;
    this.#markChanged(entry.seq);
  }

  settle(seq: number): void {
    const entry = this.pending.get(seq);
    this.untrack(seq);
    if (this.exhausted.delete(seq) || this.deferred.delete(seq) || entry?.recorded) this.#markChanged(seq);
    else if (entry) this.#changed.delete(seq);
  }

  exhaust(seq: number, lastFailure?: { deliveryCount: number; reason: string }): void {
    const { lastFailures } = this;
    lastFailures.delete(seq);
    if (lastFailure) lastFailures.set(seq, lastFailure);
    if (lastFailures.size > MAX_LAST_FAILURES) lastFailures.delete(lastFailures.keys().next().value as number);
    this.untrack(seq);
    this.exhausted.add(seq);
    this.#needsFrom.seq = Math.min(this.#needsFrom.seq, seq);
    this.#markChanged(seq);
  }

  get unrecordedDeferrals(): number {
    return this.#newlyDeferred.length;
  }

  /** Returns the messages whose state the journal has yet to record, each once and in no order. */
  changedSeqs(): number[] {
    const changed = this.#changed;
    return this.#newlyDeferred.filter((seq) => !changed.has(seq)).concat([...changed]);
  }

  markRecorded(): void {
    this.#changed.clear();
    this.#newlyDeferred = [];
    this.dirty = false;
  }

  #pass(seq: number): void {
    this.next = seq + 1;
    if (seq >= this.initialSeqsTo && this.initialSeqs.length > 0) this.initialSeqs = [];
    this.dirty = true;
  }

  #markChanged(seq: number): void {
    this.#changed.add(seq);
    this.dirty = true;
  }
}

function filterOf({ subjects }: Settings): SubjectFilter | undefined {
  return subjects && new SubjectFilter(subjects);
}
