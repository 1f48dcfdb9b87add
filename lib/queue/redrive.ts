// Moves dead letters back to the streams that they came from. It uses only the public interfaces, so it serves every
// kind of store.
//
// A move is an append to one stream and then a removal from another, and a crash can come in between. Each append
// therefore goes through a named producer, whose cursor lists the dead letters that have been appended and may not
// have been removed. The next call removes those first, however much later it comes. Where a store has no named
// producers, the id of each append catches a repeat within the duplicate window.

import type { Message } from "../api/message.js";
import type { Producer } from "../api/producer.js";
import type { MessageStream, RedriveOptions } from "../api/stream.js";
import { codeOf } from "../message/errors.js";
import { checkOptions, either, integer, listOf, type Rules, string } from "../message/options.js";
import { Semaphore } from "../util/semaphore.js";
import { originalOf, originOf, shortHash } from "./dead-letter.js";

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

/** Calls on one stream take turns, because the producer of each would fence that of the other. */
const turns = new WeakMap<MessageStream, Semaphore>();

/**
 * Does what `MessageStream.redrive` describes. `streamId` must tell the dead-letter stream from any other that has had
 * its name.
 */
export async function redrive(
  letters: MessageStream,
  streamId: string,
  open: OpenStream,
  options?: RedriveOptions,
): Promise<number> {
  checkOptions(options, RULES, "the options of redrive");
  const { limit = Number.POSITIVE_INFINITY, ...range } = options ?? {};
  const turn = turns.get(letters) ?? new Semaphore();
  turns.set(letters, turn);
  return turn.run(async () => {
    const origins = new Map<string, Origin>();
    let moved = 0;
    try {
      for await (const letter of letters.read(range)) {
        if (moved >= limit) break;
        const name = originOf(letter);
        if (name === undefined || name === letters.name) continue;
        const origin = origins.get(name) ?? (await Origin.open(await open(name), letters, streamId));
        origins.set(name, origin);
        if (await origin.takeBack(letter)) moved++;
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

  /** Appends the original of a dead letter. Returns false if the dead letter has gone since it was read. */
  async takeBack(letter: Message): Promise<boolean> {
    if (!(await this.#letters.get(letter.seq))) return false;
    const { subject, data, ...options } = originalOf(letter);
    // The appends go one at a time, so that a cursor never lists a dead letter whose append is then refused.
    const cursor = [...this.#appended, letter.seq].join(",");
    if (this.#producer) await this.#producer.send(subject, data, { ...options, cursor });
    else await this.#stream.append(subject, data, { ...options, id: shortHash(`${this.#lettersId} ${letter.seq}`) });
    if (this.#appended.push(letter.seq) >= REMOVED_AT_ONCE) await this.#removeAppended();
    return true;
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
