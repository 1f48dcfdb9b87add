import type { Message } from "../../api/message.js";
import type { MessageReader, ReadOptions } from "../../api/stream.js";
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
        const scan = new ReadCursor(reader, options);
        for (let batch = await scan.next(); batch; batch = await scan.next()) yield batch.messages;
      },
    }),
  };
}

/** One pass of `read`. Between batches it holds nothing but its position, so it needs no closing. */
class ReadCursor {
  readonly #reader: Reader;
  readonly #given: ReadOptions | undefined;
  #options: ReadOptions = {};
  #selection: Selection | undefined;
  #position = 0;
  #end = 0;
  #remaining = Number.POSITIVE_INFINITY;
  /** Removals up to here are no gap: they were before a read that asked for no particular start. */
  #knownGapSeq = 0;
  #floorAtStart = 0;
  #stopped = false;
  #wake: (() => void) | undefined;

  constructor(reader: Reader, options: ReadOptions | undefined) {
    this.#reader = reader;
    this.#given = options;
  }

  /** A batch that is not empty, or undefined at the end. */
  async next(): Promise<ReadPage | undefined> {
    const { log, closing, changes } = this.#reader.stream;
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
        await changes.catchUp();
        if (this.#position > log.catalog.lastSeq) await this.#waitForMore();
        continue;
      }
      const from = this.#position;
      const batch = await readPage(
        this.#reader,
        this.#selection,
        from,
        reverse ? this.#end : Math.min(this.#end, log.catalog.lastSeq),
        this.#remaining,
      ).catch((error) => {
        if (!(closing.aborted && follow)) throw error;
      });
      if (!batch) break;
      this.#checkGap(from, batch);
      this.#position = batch.next;
      this.#remaining -= batch.messages.length;
      if (batch.messages.length > 0) return batch;
    }
    return undefined;
  }

  /** Whether a message of the last batch may still be handed over. */
  isCurrent({ block, expiresAt }: ReadPage, seq: number): boolean {
    const { log } = this.#reader.stream;
    if (!block || block.retired || seq < log.catalog.floor || (!block.dead.isEmpty && block.dead.has(seq)))
      return false;
    if (expiresAt < Number.POSITIVE_INFINITY && expiresAt <= log.env.clock.now()) return false;
    return !this.#options.signal?.aborted && !(this.#options.follow && this.#reader.stream.closing.aborted);
  }

  /** Takes back the last `count` messages given, of which this is the first. */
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

/** Written by hand: an async generator costs several times as much a message. */
class MessageIterator implements AsyncIterableIterator<Message> {
  readonly #scan: ReadCursor;
  #batch: ReadPage = { messages: [], next: 0, expiresAt: 0 };
  #at = 0;
  #loading: Promise<IteratorResult<Message>> | undefined;

  constructor(scan: ReadCursor) {
    this.#scan = scan;
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  next(): Promise<IteratorResult<Message>> {
    if (this.#loading) return this.#loading.then(() => this.next());
    const { messages } = this.#batch;
    if (this.#at < messages.length) {
      const value = messages[this.#at];
      if (this.#scan.isCurrent(this.#batch, value.seq)) {
        this.#at++;
        return Promise.resolve({ value, done: false });
      }
      this.#scan.rewind(value.seq, messages.length - this.#at);
      this.#at = messages.length;
    }
    this.#loading = this.#load();
    return this.#loading;
  }

  async return(): Promise<IteratorResult<Message>> {
    this.#scan.stop();
    this.#at = this.#batch.messages.length;
    return { value: undefined, done: true };
  }

  async #load(): Promise<IteratorResult<Message>> {
    try {
      const batch = await this.#scan.next();
      if (!batch) return await this.return();
      this.#batch = batch;
      this.#at = 1;
      return { value: batch.messages[0], done: false };
    } finally {
      this.#loading = undefined;
    }
  }
}
