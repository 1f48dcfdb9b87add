// Implements `read`: a cursor that moves through the log page by page, and the iterators on top of it.

import type { Message } from "../../api/message.js";
import type { MessageReader, ReadOptions } from "../../api/stream.js";
import { nowForCaller } from "../../disk/clock.js";
import { StoreError } from "../../message/errors.js";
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
import { type ReadPage, readPage, type Selection } from "./page.js";
import type { Reader } from "./reader.js";

/** How often a follower in a read-only store looks for more. */
const POLL_MS = 50;
const KEEP_ALIVE_MS = 3_600_000;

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
}

/** Each loop over the result is a scan of its own. Bad options are reported by its first step. */
export function messageReader(reader: Reader, options: ReadOptions | undefined): MessageReader {
  return {
    [Symbol.asyncIterator]: () => new MessageIterator(new ReadCursor(reader, options)),
    batches: () => ({
      async *[Symbol.asyncIterator]() {
        const cursor = new ReadCursor(reader, options);
        for (let page = await cursor.next(); page; page = await cursor.next()) yield page.messages;
      },
    }),
  };
}

/** One pass of `read`. Between pages it holds nothing but its position, so it needs no closing. */
class ReadCursor {
  readonly #reader: Reader;
  readonly #given: ReadOptions | undefined;
  #options: ReadOptions = {};
  #selection: Selection | undefined;
  #position = 0;
  #end = 0;
  #remaining = Number.POSITIVE_INFINITY;
  /** Removals up to this sequence are not a gap, because they came before a read that asked for no particular start. */
  #knownGapSeq = 0;
  #floorAtStart = 0;
  #stopped = false;
  #wake: (() => void) | undefined;

  constructor(reader: Reader, options: ReadOptions | undefined) {
    this.#reader = reader;
    this.#given = options;
  }

  /** Returns the next page that has messages, or undefined at the end. */
  async next(): Promise<ReadPage | undefined> {
    const { log, closing } = this.#reader.stream;
    this.#selection ??= await this.#start();
    const { reverse, follow, signal } = this.#options;
    while (
      !this.#stopped &&
      this.#remaining > 0 &&
      (reverse ? this.#position >= this.#end : this.#position <= this.#end)
    ) {
      signal?.throwIfAborted();
      // Closing is how a follower is meant to end. Any other read would be cut short.
      if (closing.aborted && follow) break;
      closing.throwIfAborted();
      if (!reverse && this.#position > log.catalog.lastSeq) {
        if (!follow) break;
        await this.#reader.catchUpUnpaced();
        if (this.#position > log.catalog.lastSeq) await this.#waitForMore();
        continue;
      }
      const from = this.#position;
      const page = await readPage(
        this.#reader,
        this.#selection,
        from,
        reverse ? this.#end : Math.min(this.#end, log.catalog.lastSeq),
        this.#remaining,
      ).catch((error) => {
        if (!(closing.aborted && follow)) throw error;
      });
      if (!page) break;
      this.#checkGap(from, page);
      this.#position = page.next;
      this.#remaining -= page.messages.length;
      if (page.messages.length > 0) return page;
    }
    return undefined;
  }

  /** Whether a message of the last page may still be handed over. */
  isCurrent({ block, expiresAt }: ReadPage, seq: number): boolean {
    const { log } = this.#reader.stream;
    if (!block || block.retired || seq < log.catalog.floor || (!block.dead.isEmpty && block.dead.has(seq)))
      return false;
    if (expiresAt < Number.POSITIVE_INFINITY && expiresAt <= nowForCaller(log.env.clock)) return false;
    return !this.#options.signal?.aborted && !(this.#options.follow && this.#reader.stream.closing.aborted);
  }

  /** Goes back to `seq`, so that the last `count` messages of the page are read again. */
  rewind(seq: number, count: number): void {
    this.#position = seq;
    this.#remaining += count;
  }

  stop(): void {
    this.#stopped = true;
    this.#wake?.();
  }

  async #start(): Promise<Selection> {
    checkReadOptions(this.#given);
    this.#options = { ...this.#given };
    const { from, to, since, subjects, key, limit, reverse, follow, onGap, onDamage, signal } = this.#options;
    const filter = subjects === undefined ? undefined : new SubjectFilter(subjects);
    const { log, closing } = this.#reader.stream;
    closing.throwIfAborted();
    signal?.throwIfAborted();
    await (onGap === "throw" ? this.#reader.refreshTotals() : this.#reader.catchUp());

    const [low, high] = !reverse || (from !== undefined && to !== undefined && from < to) ? [from, to] : [to, from];
    const last = Math.min(high ?? Number.POSITIVE_INFINITY, follow ? Number.POSITIVE_INFINITY : log.catalog.lastSeq);
    const first = Math.max(1, low ?? 0, since === undefined ? 0 : await this.#reader.firstSeqSince(Number(since)));
    [this.#position, this.#end] = reverse ? [last, first] : [first, last];
    this.#remaining = limit ?? Number.POSITIVE_INFINITY;
    this.#floorAtStart = log.catalog.floor;
    this.#knownGapSeq = low ? 0 : log.catalog.gapSeq;
    return {
      reverse,
      filter,
      key,
      since: Number(since ?? 0),
      onDamage,
      streaming: this.#remaining > 256 && last - first > 256,
    };
  }

  /** Only a read that has really passed over a sequence can have missed a message. */
  #checkGap(from: number, { messages, next }: ReadPage): void {
    const { gapSeq, floor } = this.#reader.stream.log.catalog;
    const { onGap, reverse } = this.#options;
    const [lowest, passed] = reverse ? [next + 1, from - next] : [from, next - from];
    const isNews = gapSeq > this.#knownGapSeq || floor > Math.max(lowest, this.#floorAtStart);
    if (onGap !== "throw" || !isNews || lowest > gapSeq || passed === messages.length) return;
    const problem = `Messages from sequence ${lowest} on were removed before this read reached them, the last at ${gapSeq}`;
    throw new StoreError("GAP", `${problem}. Rebuild from the start of the stream, or read with onGap: "skip".`);
  }

  #waitForMore(): Promise<void> {
    const { log, closing } = this.#reader.stream;
    const signals = [closing, this.#options.signal];
    if (this.#stopped || signals.some((each) => each?.aborted)) return Promise.resolve();
    return new Promise((resolve) => {
      const wake = (): void => {
        cancelTimer();
        unwatch();
        for (const each of signals) each?.removeEventListener("abort", wake);
        resolve();
      };
      // The timer is also what keeps the process alive while a follower waits.
      const cancelTimer = log.env.clock.after(log.env.readOnly ? POLL_MS : KEEP_ALIVE_MS, wake, true);
      const unwatch = log.watch(({ appended }) => appended && wake());
      for (const each of signals) each?.addEventListener("abort", wake);
      this.#wake = wake;
    });
  }
}

/** This is written by hand, because an async generator costs several times as much for each message. */
class MessageIterator implements AsyncIterableIterator<Message> {
  readonly #cursor: ReadCursor;
  #page: ReadPage = { messages: [], next: 0, expiresAt: 0 };
  #at = 0;
  #loading: Promise<IteratorResult<Message>> | undefined;

  constructor(cursor: ReadCursor) {
    this.#cursor = cursor;
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  next(): Promise<IteratorResult<Message>> {
    if (this.#loading) return this.#loading.then(() => this.next());
    const { messages } = this.#page;
    if (this.#at < messages.length) {
      const value = messages[this.#at];
      if (this.#cursor.isCurrent(this.#page, value.seq)) {
        this.#at++;
        return Promise.resolve({ value, done: false });
      }
      this.#cursor.rewind(value.seq, messages.length - this.#at);
      this.#at = messages.length;
    }
    this.#loading = this.#load();
    return this.#loading;
  }

  async return(): Promise<IteratorResult<Message>> {
    this.#cursor.stop();
    this.#at = this.#page.messages.length;
    return { value: undefined, done: true };
  }

  async #load(): Promise<IteratorResult<Message>> {
    try {
      const page = await this.#cursor.next();
      if (!page) return await this.return();
      this.#page = page;
      this.#at = 1;
      return { value: page.messages[0], done: false };
    } finally {
      this.#loading = undefined;
    }
  }
}
