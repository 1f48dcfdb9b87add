// Gives dead letters back to the consumers that gave them up. It serves every kind of store.
//
// If the original is still stored, its consumer is told to deliver it again. Otherwise a move is an append to one
// stream and then a removal from another, and a crash can come in between. Each append
// therefore goes through a named producer, whose cursor lists the dead letters that have been appended and may not
// have been removed. The next call removes those first, however much later it comes. Where a store has no named
// producers, the id of each append catches a repeat within the duplicate window.

import type { Consumer } from "../api/consumer.js";
import type { Message } from "../api/message.js";
import type { Producer } from "../api/producer.js";
import type { MessageStream, RedriveOptions } from "../api/stream.js";
import { codeOf, quote, StoreError } from "../message/errors.js";
import { findName } from "../message/names.js";
import { checkConditions, checkOptions, either, integer, listOf, type Rules, string } from "../message/options.js";
import { Semaphore } from "../util/semaphore.js";
import { isCopyOf, originalOf, originOf, shortHash } from "./dead-letter.js";

/** So many removals share a sync. */
const REMOVED_AT_ONCE = 100;
const RULES: Rules<RedriveOptions> = {
  subjects: either(string, listOf(string)),
  from: integer(0),
  to: integer(0),
  limit: integer(0),
};

/** Opens another stream of the same store, and rejects with `NOT_FOUND` if there is none. */
export type OpenStream = (name: string) => Promise<MessageStream>;

/** Has a consumer deliver a message afresh, durably. Resolves with false if the stream no longer has the message. */
export type Redeliver = (consumer: Consumer, seq: number) => Promise<boolean>;

export function checkRedrive(options: RedriveOptions | undefined): void {
  checkOptions(options, RULES, "the options of redrive");
  checkConditions(options, Object.keys(RULES), "the options of redrive");
}

/** Calls on one stream take turns, because the producer of each would fence that of the other. */
const turns = new WeakMap<MessageStream, Semaphore>();

/**
 * Does what `MessageStream.redrive` describes. `streamId` must tell the dead-letter stream from any other that has had
 * its name. Without `redeliver`, every dead letter is appended.
 */
export async function redrive(
  letters: MessageStream,
  streamId: string,
  open: OpenStream,
  options?: RedriveOptions,
  redeliver?: Redeliver,
): Promise<number> {
  checkRedrive(options);
  const { limit = Number.POSITIVE_INFINITY, ...range } = options ?? {};
  const turn = turns.get(letters) ?? new Semaphore();
  turns.set(letters, turn);
  return turn.run(async () => {
    const origins = new Map<string, Origin>();
    let moved = 0;
    try {
      for await (const letter of letters.read(range)) {
        if (moved >= limit) break;
        const { stream: name = letters.name, seq, consumer } = originOf(letter) ?? {};
        if (name === letters.name) continue;
        const origin = origins.get(name) ?? (await Origin.open(await open(name), letters, streamId));
        origins.set(name, origin);
        if (await origin.takeBack(letter, seq, consumer, redeliver)) moved++;
      }
    } finally {
      const closings = [...origins.values()].map((origin) => origin.close());
      await Promise.allSettled(closings);
      await Promise.all(closings);
    }
    return moved;
  });
}

/** A stream that dead letters are going back to. */
class Origin {
  readonly #stream: MessageStream;
  readonly #producer: Producer | undefined;
  readonly #letters: MessageStream;
  readonly #lettersId: string;
  readonly #consumers = new Map<string, Consumer>();
  /** These dead letters have been appended here, and are still to be removed. */
  #appended: number[];

  private constructor(
    stream: MessageStream,
    producer: Producer | undefined,
    letters: MessageStream,
    lettersId: string,
  ) {
    this.#stream = stream;
    this.#producer = producer;
    this.#letters = letters;
    this.#lettersId = lettersId;
    this.#appended = producer?.cursor?.split(",").map(Number) ?? [];
  }

  static async open(stream: MessageStream, letters: MessageStream, lettersId: string): Promise<Origin> {
    // With retries, a full stream would keep the caller waiting for minutes before it heard of that.
    const producer = await stream.producer({ id: `redrive ${lettersId}`, retries: 0 }).catch((error) => {
      if (codeOf(error) !== "UNSUPPORTED") throw error;
      return undefined;
    });
    const origin = new Origin(stream, producer, letters, lettersId);
    try {
      await origin.#removeAppended();
    } catch (error) {
      await producer?.close();
      throw error;
    }
    return origin;
  }

  /** Returns false if the dead letter has gone since it was read, or has to stay. */
  async takeBack(letter: Message, seq?: number, name?: string, redeliver?: Redeliver): Promise<boolean> {
    if (!(await this.#letters.get(letter.seq))) return false;
    const { retention, compaction } = this.#stream.config;
    // A job is for whichever consumer has its subject now.
    const isJob = retention === "workqueue";
    const consumer = name === undefined ? undefined : await this.#consumer(name);
    if (name !== undefined && !consumer && !isJob) {
      const problem = `A dead letter came from the consumer ${quote(name)} of ${quote(this.#stream.name)}, which no longer exists`;
      throw new StoreError("NOT_FOUND", `${problem}. Create that consumer, or delete the dead letter.`);
    }
    const original = consumer && redeliver && seq ? await this.#stream.get(seq) : undefined;
    if (consumer && original && isCopyOf(letter, original) && (await redeliver?.(consumer, original.seq))) {
      await this.#letters.delete(letter.seq);
      return true;
    }
    // The copy would replace its key's newer value.
    if (compaction && !isJob) return false;
    await this.#append(letter, isJob ? undefined : consumer?.name);
    return true;
  }

  async #consumer(name: string): Promise<Consumer | undefined> {
    if (!this.#consumers.has(name) && findName(name, await this.#stream.consumerNames()) !== undefined)
      this.#consumers.set(name, await this.#stream.consumer(name));
    return this.#consumers.get(name);
  }

  async #append(letter: Message, consumer: string | undefined): Promise<void> {
    const { subject, data, ...options } = originalOf(letter, consumer);
    // The appends go one at a time, so that a cursor never lists a dead letter whose append is then refused.
    const cursor = [...this.#appended, letter.seq].join(",");
    if (this.#producer) await this.#producer.send(subject, data, { ...options, cursor });
    else await this.#stream.append(subject, data, { ...options, id: shortHash(`${this.#lettersId} ${letter.seq}`) });
    if (this.#appended.push(letter.seq) >= REMOVED_AT_ONCE) await this.#removeAppended();
  }

  async close(): Promise<void> {
    try {
      await this.#removeAppended();
    } finally {
      await this.#producer?.close();
    }
  }

  async #removeAppended(): Promise<void> {
    if (this.#appended.length === 0) return;
    // With interval sync, a power cut could otherwise keep the removal and lose the append.
    await this.#stream.flush();
    await Promise.all(this.#appended.map((seq) => this.#letters.delete(seq)));
    this.#appended = [];
  }
}
