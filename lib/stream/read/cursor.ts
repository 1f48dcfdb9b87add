// The cursor behind `read`, which moves through the log page by page.

import type { ReadOptions } from "../../api/stream.js";
import { nowForCaller } from "../../disk/clock.js";
import { checkNotPastEnd, StoreError } from "../../message/errors.js";
import {
  boolean,
  callback,
  checkOptions,
  either,
  integer,
  listOf,
  oneOf,
  type Rules,
  signal,
  string,
  time,
} from "../../message/options.js";
import { SubjectFilter } from "../../message/subjects.js";
import type { Follower } from "./followers.js";
import { NewestPerSubject } from "./newest.js";
import { type ReadPage, readPage, type Selection } from "./page.js";
import type { Reader } from "./reader.js";

const READ_RULES: Rules<ReadOptions> = {
  from: integer(0),
  to: integer(0),
  since: time,
  until: time,
  lastPerSubject: boolean,
  subjects: either(string, listOf(string)),
  key: string,
  limit: integer(0),
  reverse: boolean,
  follow: boolean,
  onGap: oneOf("skip", "throw"),
  onDamage: callback,
  signal,
};

export function checkReadOptions(options: ReadOptions | undefined): void {
  checkOptions(options, READ_RULES, "the read's options");
  if (options?.reverse && options.follow) {
    throw new StoreError("INVALID_ARGUMENT", "A read cannot both follow and go in reverse. Leave one of them out.");
  }
  if (options?.reverse && options.lastPerSubject) {
    throw new StoreError("INVALID_ARGUMENT", "lastPerSubject reads in order of sequence. Leave reverse out.");
  }
}

/** The lower and the upper end of a read. In reverse, `from` is the upper one, unless both are given and it is lower. */
export function boundsOf({ from, to, reverse }: ReadOptions): [low: number | undefined, high: number | undefined] {
  return !reverse || (from !== undefined && to !== undefined && from < to) ? [from, to] : [to, from];
}

/** What had been removed when a read began, as far as that is no gap to it. */
export interface KnownRemovals {
  /** It is 0 unless the read asked for no particular start. */
  gapSeq: number;
  floor: number;
}

/** One pass of `read`. Between pages it holds no file or buffer, so it may be dropped without being stopped. */
export class ReadCursor {
  /** Is called each time that a follower has come to the end of the log, and is about to wait. */
  onWait: (() => void) | undefined;
  readonly #reader: Reader;
  readonly #given: ReadOptions | undefined;
  #options: ReadOptions = {};
  #selection: Selection | undefined;
  #position = 0;
  #end = 0;
  #remaining = Number.POSITIVE_INFINITY;
  #known: KnownRemovals | undefined;
  #isWaiting = false;
  #stopped = false;
  #until = Number.POSITIVE_INFINITY;
  #follower: Follower | undefined;
  /** Present for as long as a read with `lastPerSubject` has not given every subject's newest message. */
  #newest: NewestPerSubject | undefined;

  /** `known` is given if this cursor goes on with a read that another began. */
  constructor(reader: Reader, options: ReadOptions | undefined, known?: KnownRemovals) {
    this.#reader = reader;
    this.#given = options;
    this.#known = known;
  }

  get known(): KnownRemovals | undefined {
    return this.#known;
  }

  /** While a follower waits, this is the first sequence that it has not ruled out. */
  get waitsAt(): number | undefined {
    return this.#isWaiting && this.#follower ? this.#reader.followers.skip(this.#follower, this.#position) : undefined;
  }

  /** Returns the next page that has messages, or undefined at the end. It may be `scale` times the usual size. */
  async next(scale = 1): Promise<ReadPage | undefined> {
    const { log, closing } = this.#reader.stream;
    this.#selection ??= await this.#start();
    const { reverse, follow, signal } = this.#options;
    while (!this.#stopped && this.#remaining > 0) {
      if (this.#follower && !this.#newest) this.#position = this.#reader.followers.skip(this.#follower, this.#position);
      if (!this.#newest && (reverse ? this.#position < this.#end : this.#position > this.#end)) break;
      signal?.throwIfAborted();
      // Closing is how a follower is meant to end. Any other read would be cut short.
      if (closing.aborted && follow) break;
      closing.throwIfAborted();
      if (!this.#newest && !reverse && this.#position > log.catalog.lastSeq) {
        if (!this.#follower || !(await this.#waitForMore(this.#follower))) break;
        continue;
      }
      let page: ReadPage | undefined;
      try {
        page = await (this.#newest
          ? this.#readNewest(this.#newest, this.#selection)
          : this.#readOn(this.#selection, scale));
      } catch (error) {
        if (!(closing.aborted && follow)) throw error;
      }
      if (!page) continue;
      this.#remaining -= page.messages.length;
      if (page.messages.length > 0) return page;
    }
    return undefined;
  }

  /** Whether it is known, without a call of `next`, that there are no more pages. */
  get isAtEnd(): boolean {
    if (!this.#selection || this.#follower || this.#newest) return false;
    return this.#remaining === 0 || (this.#options.reverse ? this.#position < this.#end : this.#position > this.#end);
  }

  /** Whether a message of the last page may still be handed over. */
  isCurrent(page: ReadPage, seq: number): boolean {
    const { log } = this.#reader.stream;
    const { expiresAt } = page;
    if (!page.stillLives(seq)) return false;
    if (expiresAt < Number.POSITIVE_INFINITY && expiresAt <= nowForCaller(log.env.clock)) return false;
    return !this.#options.signal?.aborted && !(this.#options.follow && this.#reader.stream.closing.aborted);
  }

  /** Goes back, so that the messages of the last page are read again from this index on. */
  rewind(page: ReadPage, at: number): void {
    const messages = page.messages.slice(at);
    this.#position = messages[0].seq;
    this.#remaining += messages.length;
    for (const message of messages) this.#newest?.putBack(message);
  }

  stop(): void {
    this.#stopped = true;
    if (this.#follower) this.#reader.followers.leave(this.#follower);
  }

  async #readOn(selection: Selection, scale: number): Promise<ReadPage> {
    const { log } = this.#reader.stream;
    const from = this.#position;
    const to = selection.reverse ? this.#end : Math.min(this.#end, log.catalog.lastSeq);
    const page = await readPage(this.#reader, selection, from, to, this.#remaining, scale);
    this.#checkGap(from, page);
    this.#position = page.next;
    if (this.#until === Number.POSITIVE_INFINITY) return page;
    const messages = page.messages.filter(({ timestamp }) => timestamp <= this.#until);
    if (!selection.reverse && messages.length < page.messages.length)
      this.#end = page.messages[messages.length].seq - 1;
    page.messages = messages;
    return page;
  }

  /** Returns no page when it has passed all the newest messages that it knew of. */
  async #readNewest(newest: NewestPerSubject, selection: Selection): Promise<ReadPage | undefined> {
    const range = newest.rangeFrom(this.#position);
    if (range) {
      const page = await readPage(this.#reader, selection, range.from, range.to, Number.POSITIVE_INFINITY);
      this.#position = page.next;
      page.messages = page.messages.filter((message) => newest.take(message)).slice(0, this.#remaining);
      return page;
    }
    this.#position = newest.lastSeq + 1;
    // A subject whose message was replaced before its turn must not go missing. A follower comes to the replacement
    // anyway, and any other read looks for it.
    const rest = { from: this.#position, to: this.#end, until: this.#until };
    const { log } = this.#reader.stream;
    if (this.#follower) this.#newest = undefined;
    else if (newest.owesAny && rest.from <= Math.min(rest.to, log.catalog.lastSeq))
      this.#newest = await NewestPerSubject.find(log, selection, rest, newest);
    else this.#stopped = true;
    return undefined;
  }

  async #start(): Promise<Selection> {
    checkReadOptions(this.#given);
    this.#options = { ...this.#given };
    const { from, to, since, until, subjects, key, limit, reverse, follow, lastPerSubject, onGap, onDamage, signal } =
      this.#options;
    const filter = subjects === undefined ? undefined : new SubjectFilter(subjects);
    const { log, closing } = this.#reader.stream;
    closing.throwIfAborted();
    signal?.throwIfAborted();
    const behind = onGap === "throw" || lastPerSubject ? this.#reader.refreshTotals() : this.#reader.catchUp();
    if (behind) await behind;

    const [low, high] = boundsOf({ from, to, reverse });
    if (onGap === "throw" && !reverse) checkNotPastEnd(low ?? 0, log.catalog.lastSeq, log.env.name);
    const endsAt = follow || lastPerSubject ? Number.POSITIVE_INFINITY : log.catalog.lastSeq;
    this.#until = Math.floor(Number(until ?? Number.POSITIVE_INFINITY));
    const last = Math.min(high ?? endsAt, endsAt, until === undefined ? endsAt : await this.#lastSeqUntil());
    const first = Math.max(1, low ?? 0, since === undefined ? 0 : await this.#reader.firstSeqSince(Number(since)));
    [this.#position, this.#end] = reverse ? [last, first] : [first, last];
    this.#remaining = limit ?? Number.POSITIVE_INFINITY;
    this.#known ??= { gapSeq: low ? 0 : log.catalog.gapSeq, floor: log.catalog.floor };
    const selection: Selection = {
      reverse,
      filter,
      key,
      since: Number(since ?? 0),
      onDamage,
      streaming: this.#remaining > 256 && last - first > 256,
    };
    if (follow) this.#follower = { filter, signal, to: last, until: this.#until };
    if (lastPerSubject)
      this.#newest = await NewestPerSubject.find(log, selection, { from: first, to: last, until: this.#until });
    return selection;
  }

  /** No message after this sequence is early enough for `until`. */
  async #lastSeqUntil(): Promise<number> {
    const { log } = this.#reader.stream;
    if (log.catalog.active.lastTime <= this.#until) return Number.POSITIVE_INFINITY;
    const next = await this.#reader.firstSeqSince(this.#until + 1);
    // The search stops at damage, which may hide earlier messages, so the read must go on to report it.
    return log.isDamaged ? log.catalog.blockAt(next).lastSeq : next - 1;
  }

  /** Only a read that has really passed over a sequence can have missed a message. */
  #checkGap(from: number, { messages, next }: ReadPage): void {
    const { gapSeq, floor } = this.#reader.stream.log.catalog;
    const { onGap, reverse } = this.#options;
    const [lowest, passed] = reverse ? [next + 1, from - next] : [from, next - from];
    const isNews = gapSeq > (this.#known?.gapSeq ?? 0) || floor > Math.max(lowest, this.#known?.floor ?? 0);
    if (onGap !== "throw" || !isNews || lowest > gapSeq || passed === messages.length) return;
    const problem = `Messages from sequence ${lowest} on were removed before this read reached them, the last at ${gapSeq}`;
    throw new StoreError("GAP", `${problem}. Rebuild with a read that leaves out from, or read with onGap: "skip".`);
  }

  /** Returns false if nothing more can come that is early enough for `until`. */
  async #waitForMore(follower: Follower): Promise<boolean> {
    const { log } = this.#reader.stream;
    const { followers } = this.#reader;
    const { until } = follower;
    const isOver = Number.isFinite(until) && Math.max(log.catalog.active.lastTime, nowForCaller(log.env.clock)) > until;
    if (isOver) await followers.flush();
    await this.#reader.catchUpUnpaced();
    // The end is fixed now, or appends on other subjects could keep the read going for ever.
    if (isOver) this.#end = Math.min(this.#end, log.catalog.lastSeq);
    if (this.#position <= log.catalog.lastSeq) return true;
    if (isOver || this.#stopped) return false;
    this.#isWaiting = true;
    this.onWait?.();
    await followers.wait(follower);
    this.#isWaiting = false;
    return true;
  }
}
