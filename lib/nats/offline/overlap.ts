import type { Message, RestoredMessage } from "../../api/message.js";
import type { Stream } from "../../api/stream.js";
import { quote, StoreError } from "../../message/errors.js";

/**
 * The sequences that the destination of an import has used already. The source's messages among them are
 * passed over only on evidence that an earlier run put them there; otherwise they would be lost unnoticed.
 */
export class Overlap {
  readonly #lastSeq: number;
  readonly #stream: Stream;
  readonly #sourceLastSeq: number;
  #confirmed: boolean;
  #passedOver = false;
  #latestTime = 0;

  constructor(stream: Stream, lastSeq: number, sourceLastSeq: number) {
    this.#stream = stream;
    this.#lastSeq = lastSeq;
    this.#sourceLastSeq = sourceLastSeq;
    this.#confirmed = lastSeq === 0;
  }

  /** Given each batch of the source in turn, returns the messages that are still to be stored. */
  async passOver(messages: RestoredMessage[]): Promise<RestoredMessage[]> {
    const old = messages.filter(({ seq }) => seq <= this.#lastSeq);
    if (old.length > 0) await this.#compareNewest(old);
    if (old.length < messages.length) await this.confirm();
    return messages.slice(old.length);
  }

  /** Throws unless the destination may be continued. */
  async confirm(): Promise<void> {
    if (this.#confirmed) return;
    // The two have no message in common, as when either side has since dropped its oldest.
    const newest = await this.#stream.last();
    const accountedFor = !this.#passedOver || this.#lastSeq === this.#sourceLastSeq;
    if (!accountedFor || (newest && !wasImported(newest))) throw this.#occupied();
    this.#confirmed = true;
  }

  async #compareNewest(old: RestoredMessage[]): Promise<void> {
    this.#passedOver = true;
    // A time that ran backwards at the source was raised when it was stored.
    const asStored = old.map((message) => {
      this.#latestTime = Math.max(this.#latestTime, message.timestamp);
      return { ...message, timestamp: this.#latestTime };
    });
    const range = { from: old[old.length - 1].seq, to: old[0].seq, reverse: true, limit: 1 };
    for await (const held of this.#stream.read(range)) {
      const original = asStored.find(({ seq }) => seq === held.seq);
      if (!(original ? isCopy(held, original) : wasImported(held))) throw this.#occupied();
      if (original) this.#confirmed = true;
    }
  }

  #occupied(): StoreError {
    const problem = `The stream ${quote(this.#stream.name)} has held messages that are not from this source`;
    return new StoreError("INVALID_ARGUMENT", `${problem}. Delete it, or import under another name with rename.`);
  }
}

function wasImported(message: Message): boolean {
  return message.nanos !== undefined;
}

function isCopy(held: Message, { subject, data, timestamp, nanos }: RestoredMessage): boolean {
  const sameTime = held.timestamp === timestamp && (held.nanos ?? 0) === (nanos ?? 0);
  return sameTime && held.subject === subject && Buffer.from(data ?? "").equals(held.data);
}
