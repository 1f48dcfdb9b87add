// Implements a bucket's `watch`: the present entries, then every change, all in order of revision.

import type { BucketEntry, WatchOptions } from "../api/bucket.js";
import type { Message } from "../api/message.js";
import type { MessageStream, ReadOptions } from "../api/stream.js";
import { checkNotPastEnd, codeOf, quote, StoreError } from "../message/errors.js";
import { callback, checkOptions, integer, type Rules, signal as signalRule, string } from "../message/options.js";
import { isDeletion, StoredEntry } from "./entry.js";
import type { KeySpace } from "./keys.js";

const WATCH_RULES: Rules<WatchOptions> = { filter: string, from: integer(0), onCaughtUp: callback, signal: signalRule };

export type CheckResume = (stream: MessageStream, from: number) => Promise<void>;

/** One loop over a watch. Bad options are reported by its first step. */
export class Watch implements AsyncIterableIterator<BucketEntry> {
  readonly #stream: MessageStream;
  readonly #keys: KeySpace;
  readonly #entries: AsyncGenerator<BucketEntry, void>;
  #changes: AsyncIterator<Message> | undefined;
  #stopped = false;

  constructor(
    stream: MessageStream,
    keys: KeySpace,
    checkResume: CheckResume | undefined,
    options: WatchOptions | undefined,
  ) {
    this.#stream = stream;
    this.#keys = keys;
    this.#entries = this.#run(checkResume, options);
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  next(): Promise<IteratorResult<BucketEntry>> {
    return this.#entries.next();
  }

  /** A generator's `return` queues behind a `next` that may wait for ever, so the wait is ended first. */
  async return(): Promise<IteratorResult<BucketEntry>> {
    this.#stopped = true;
    await this.#changes?.return?.();
    return this.#entries.return();
  }

  async *#run(
    checkResume: CheckResume | undefined,
    options: WatchOptions | undefined,
  ): AsyncGenerator<BucketEntry, void> {
    checkOptions(options, WATCH_RULES, "the options of watch");
    const { filter, from, onCaughtUp, signal } = options ?? {};
    const selection: ReadOptions = { subjects: this.#keys.filterOf(filter), signal };
    const onGap = checkResume ? "skip" : "throw";
    signal?.throwIfAborted();
    const { lastSeq } = await this.#stream.state();
    checkNotPastEnd(from ?? 0, lastSeq, this.#stream.name);
    // These keys were overwritten before their turn came. The watch has caught up only once it has given them too.
    const overwritten = new Set<string>();
    try {
      if (from === undefined) {
        for await (const message of this.#stream.read({ ...selection, lastPerSubject: true })) {
          if (message.seq > lastSeq) overwritten.add(message.subject);
          else if (!isDeletion(message)) yield this.#entryOf(message);
        }
      } else if (from <= lastSeq) {
        await checkResume?.(this.#stream, from);
        for await (const message of this.#stream.read({ ...selection, from, to: lastSeq, onGap }))
          yield this.#entryOf(message);
        for await (const { subject } of this.#stream.read({ ...selection, from: lastSeq + 1, lastPerSubject: true }))
          overwritten.add(subject);
      }
      if (this.#stopped) return;
      if (overwritten.size === 0) onCaughtUp?.();
      const changes = this.#stream.read({ ...selection, from: lastSeq + 1, follow: true, onGap });
      const iterator = changes[Symbol.asyncIterator]();
      this.#changes = iterator;
      for await (const message of { [Symbol.asyncIterator]: () => iterator }) {
        yield this.#entryOf(message);
        if (overwritten.delete(message.subject) && overwritten.size === 0) onCaughtUp?.();
      }
    } catch (cause) {
      // Closing the store is how a watch is meant to end, however far it has come.
      if (codeOf(cause) === "CLOSED") return;
      if (codeOf(cause) !== "GAP") throw cause;
      const problem = `Deletions that this watch had not reached are no longer kept in ${quote(this.#stream.name)}`;
      throw new StoreError("GAP", `${problem}. Forget what it gave, and watch again without "from".`, { cause });
    }
  }

  #entryOf(message: Message): BucketEntry {
    return new StoredEntry(this.#keys.keyOf(message.subject), message);
  }
}
