// Reads messages from the stream ahead of their first delivery, and drops those that are removed or expire meanwhile.

import type { Message } from "../../api/message.js";
import { memoryOf } from "../../message/message.js";
import type { Removal } from "../../stream/read/subscriptions.js";
import { Coalescer } from "../../util/coalescer.js";
import type { ConsumerContext } from "../context.js";
import type { ConsumerSource, Scanned } from "../source.js";
import type { AckState } from "../state/ack-state.js";

export const MAX_READ_MESSAGES = 512;
const MAX_INITIAL_BYTES = 4 * 1024 * 1024;
/** One load passes over at most this many delayed messages, so that a fetch can end in between. */
const MAX_PASSED = 16_384;
const NEVER = Number.POSITIVE_INFINITY;

type Loaded = Scanned & { atEnd?: boolean };

/** Defers a message that is not due, and returns whether it did. */
export type Delay = (seq: number, dueAt: number) => boolean;

/** Holds the messages read ahead. A message has no lease and no delivery counted while it is here. */
export class Prefetcher {
  readonly #context: ConsumerContext;
  readonly #source: ConsumerSource;
  readonly #ackState: AckState;
  readonly #delay: Delay;
  readonly #loads = new Coalescer(async () => {
    this.#isLoading = true;
    this.#context.removals?.renew();
    try {
      return await this.#load();
    } finally {
      this.#isLoading = false;
    }
  });
  /** This is a stack with the lowest sequence on top. */
  #messages: Message[] = [];
  /** None of the messages expires before this time. */
  #expiresAt = NEVER;
  /** When each message expires. This is looked up only once `#expiresAt` has passed. */
  #expiries: Map<number, number> | undefined;
  /** While a read is under way, this gathers the removals that its messages may have missed. */
  #removals: Removal[] | undefined;
  #from: number;
  #wanted = 0;
  #restarts = 0;
  #isLoading = false;
  /** Nothing in the last load was due, so more delayed messages probably follow. */
  #expectsDelayed = false;

  constructor(context: ConsumerContext, delay: Delay) {
    this.#context = context;
    this.#source = context.source;
    this.#ackState = context.ackState;
    this.#delay = delay;
    this.#from = context.ackState.next;
  }

  /** Returns the highest sequence read ahead, or 0 if there is none. */
  get lastSeq(): number {
    return this.#messages[0]?.seq ?? 0;
  }

  /** Returns the next message, if it has been read and is known not to have expired by this time. */
  first(now: number): Message | undefined {
    const message = this.#messages.at(-1);
    if (!message || now < this.#expiresAt) return message;
    return this.#expiries && now < (this.#expiries.get(message.seq) ?? NEVER) ? message : undefined;
  }

  shift(): Message | undefined {
    return this.#messages.pop();
  }

  /** Reads or rechecks some messages. Call it until `first` gives one, or until it returns false at the stream's end. */
  load(wanted: number): Promise<boolean> {
    this.#wanted = Math.min(Math.max(this.#wanted, wanted), MAX_READ_MESSAGES);
    return this.#loads.next();
  }

  /** Returns the sequence below which no later removal concerns what has been read, or is being read. */
  forgetRemoved(removal: Removal): number {
    this.#removals?.push(removal);
    const { floor, seqs } = removal;
    const firstSeq = this.#messages.at(-1)?.seq;
    if (firstSeq !== undefined && (firstSeq < floor || seqs.overlaps(firstSeq, this.lastSeq)))
      this.#messages = this.#messages.filter(({ seq }) => seq >= floor && !seqs.has(seq));
    return this.#isLoading ? 0 : (this.#messages.at(-1)?.seq ?? NEVER);
  }

  /** Drops the messages read ahead. Reading starts again at `from`, which by default is the first of those messages. */
  restart(from: number = this.#messages.at(-1)?.seq ?? this.#from): void {
    this.#restarts++;
    this.#expectsDelayed = false;
    this.#from = from;
    this.#messages = [];
  }

  async #load(): Promise<boolean> {
    const wanted = this.#wanted;
    this.#wanted = 0;
    const now = this.#source.clock.now();
    if (this.#messages.length > 0) {
      if (!this.first(now)) await this.#dropExpired(now);
      return true;
    }
    if (this.#expectsDelayed) return this.#passDelayed(now);
    const restarts = this.#restarts;
    const removals: Removal[] = [];
    this.#removals = removals;
    const { messages, next, expiresAt, atEnd } = await this.#read(wanted).catch((error) => {
      this.#removals = undefined;
      throw error;
    });
    this.#removals = undefined;
    if (restarts !== this.#restarts) return true;
    this.#from = next;
    this.#expiresAt = expiresAt;
    this.#expiries = undefined;
    // After its filter changes, a workqueue's consumer reads from the start again, and so meets its pending messages.
    this.#messages = messages.filter(({ seq }) => !this.#ackState.pending.has(seq)).reverse();
    for (const removal of removals) this.forgetRemoved(removal);
    this.#expectsDelayed =
      !atEnd && next > this.#ackState.initialSeqsTo && messages.every(({ deliverAt = 0 }) => deliverAt > now);
    return !atEnd;
  }

  /** Defers the delayed messages that come next. Only their due times are read, which is several times quicker. */
  async #passDelayed(now: number): Promise<true> {
    const { pending, filter } = this.#ackState;
    const restarts = this.#restarts;
    let passed = 0;
    this.#expectsDelayed = false;
    await this.#source.visitDueTimes({ from: this.#from, filter }, (seq, dueAt) => {
      if (dueAt <= now || restarts !== this.#restarts || pending.has(seq) || !this.#delay(seq, dueAt)) return false;
      this.#from = seq + 1;
      this.#expectsDelayed = ++passed === MAX_PASSED;
      return !this.#expectsDelayed;
    });
    return true;
  }

  /** The visit has the stream remove what has expired, so those messages are counted as dropped and not just skipped. */
  async #dropExpired(now: number): Promise<void> {
    const expiries = new Map<number, number>();
    const range = { from: this.#messages[this.#messages.length - 1].seq, to: this.lastSeq };
    await this.#source.visit({ ...range, filter: this.#ackState.filter }, (entry) => {
      expiries.set(entry.seq, this.#source.expiryOf(entry));
      return true;
    });
    this.#expiries = expiries;
    this.#messages = this.#messages.filter(({ seq }) => now < (expiries.get(seq) ?? NEVER));
  }

  async #read(limit: number): Promise<Loaded> {
    const ackState = this.#ackState;
    const initialSeqs = ackState.initialSeqsFrom(this.#from, limit);
    if (initialSeqs.length > 0) return this.#readInitial(initialSeqs);
    const from = Math.max(this.#from, ackState.tailStart);
    const { messages, next, expiresAt, wasCostly } = await this.#source.scan(from, ackState.filter, limit);
    // A cold chunk that the cache has no room for must not be decoded again for every small fetch.
    if (wasCostly) this.#wanted = MAX_READ_MESSAGES;
    return { messages, next: Math.max(from, next), expiresAt, atEnd: messages.length === 0 };
  }

  async #readInitial(initialSeqs: number[]): Promise<Loaded> {
    const loaded: Loaded = { messages: [], next: 0, expiresAt: NEVER };
    let bytes = 0;
    for (const seq of initialSeqs) {
      const { messages, expiresAt } = await this.#source.scan(seq, undefined, 1, seq);
      loaded.next = seq + 1;
      loaded.messages.push(...messages);
      loaded.expiresAt = Math.min(loaded.expiresAt, expiresAt);
      for (const message of messages) bytes += memoryOf(message);
      if (bytes >= MAX_INITIAL_BYTES) break;
    }
    return loaded;
  }
}
