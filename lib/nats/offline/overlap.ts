// Tells which of a source's messages an earlier import has stored, and finds sequences for the rest.

import type { Message, RestoredMessage } from "../../api/message.js";
import type { Stream, StreamState } from "../../api/stream.js";
import { quote, StoreError } from "../../message/errors.js";
import { decodeHeaders, MARKER_REASON } from "../../message/headers.js";
import { OURS } from "../envelope.js";

/** How the destination ends. */
interface Held {
  /** The source's sequence of the newest message that was imported, and by how much its sequence here is higher. */
  sourceSeq: number;
  shift: number;
  /** Whether something other than an expiry marker has been appended since. */
  endsInOthers: boolean;
}

/**
 * The sequences that the destination of an import has used already. The source's messages among them are
 * passed over only on evidence that an earlier run put them there; otherwise they would be lost unnoticed.
 *
 * A bucket uses up sequences by itself, for its expiry markers. The source's messages that had those get later ones.
 */
export class Overlap {
  readonly #stream: Stream;
  readonly #sourceLastSeq: number;
  readonly #held: Held;
  /** The source's messages up to this sequence are not to be stored again. */
  readonly #copiedTo: number;
  readonly #lastTime: number;
  #lastSeq: number;
  #confirmed: boolean;
  #passedOver = false;
  #renumbered = 0;

  private constructor(stream: Stream, state: StreamState, held: Held, sourceLastSeq: number) {
    this.#stream = stream;
    this.#lastSeq = state.lastSeq;
    this.#lastTime = state.lastTime ?? 0;
    this.#held = held;
    this.#sourceLastSeq = sourceLastSeq;
    this.#copiedTo = stream.config.expiryMarkerTtlMs ? held.sourceSeq : state.lastSeq;
    this.#confirmed = state.lastSeq === 0;
  }

  static async find(stream: Stream, sourceLastSeq: number): Promise<Overlap> {
    const held = await heldIn(stream);
    return new Overlap(stream, await stream.state(), held, sourceLastSeq);
  }

  get remarks(): string[] {
    if (this.#renumbered === 0) return [];
    const why = "because expiry markers here had taken their own";
    return [`Messages given later sequences: ${this.#renumbered}, ${why}. Those are in ${OURS.serverSeq}.`];
  }

  /** Given each batch of the source in turn, returns the messages that are still to be stored. */
  async passOver(messages: RestoredMessage[]): Promise<RestoredMessage[]> {
    const old = messages.filter(({ seq }) => seq <= this.#copiedTo);
    if (old.length > 0) await this.#compareNewest(old);
    if (old.length < messages.length) {
      if (this.#held.endsInOthers && messages[old.length].seq <= this.#lastSeq) throw this.#occupied();
      await this.confirm();
    }
    return messages.slice(old.length).map((message) => this.#placed(message));
  }

  /** Throws unless the destination may be continued. */
  async confirm(): Promise<void> {
    if (this.#confirmed) return;
    // The two have no message in common, as when either side has since dropped its oldest.
    const accountedFor = !this.#passedOver || this.#copiedTo === this.#sourceLastSeq;
    if (!accountedFor || this.#held.endsInOthers) throw this.#occupied();
    this.#confirmed = true;
  }

  /** The message as it can follow what the destination holds. A time that has to be raised gives it no longer life. */
  #placed(message: RestoredMessage): RestoredMessage {
    const { seq, timestamp, ttlMs, headers } = message;
    const lifeMs = Math.min(ttlMs ?? Infinity, this.#stream.config.maxAgeMs || Infinity);
    const isRaised = timestamp < this.#lastTime && lifeMs < Infinity && this.#stream.config.expiryMarkerTtlMs;
    const timed = isRaised ? { ...message, ttlMs: Math.max(1, timestamp + lifeMs - this.#lastTime) } : message;
    this.#lastSeq = Math.max(seq, this.#lastSeq + 1);
    if (this.#lastSeq === seq) return timed;
    this.#renumbered++;
    const own = headers instanceof Uint8Array ? decodeHeaders(Buffer.from(headers).toString()) : headers;
    return { ...timed, seq: this.#lastSeq, batchLastSeq: undefined, headers: { ...own, [OURS.serverSeq]: `${seq}` } };
  }

  async #compareNewest(old: RestoredMessage[]): Promise<void> {
    this.#passedOver = true;
    const originals = new Map(old.map((message) => [message.seq, message]));
    const { shift } = this.#held;
    for await (const held of this.#stream.read({
      from: old[old.length - 1].seq + shift,
      to: old[0].seq,
      reverse: true,
    })) {
      if (isOwnMarker(held)) continue;
      const original = originals.get(sourceSeqOf(held));
      if (!(original ? isCopy(held, original) : wasImported(held))) throw this.#occupied();
      this.#confirmed ||= original !== undefined;
      if (original) return;
    }
  }

  #occupied(): StoreError {
    const problem = `The stream ${quote(this.#stream.name)} has held messages that are not from this source`;
    return new StoreError("INVALID_ARGUMENT", `${problem}. Delete it, or import under another name with rename.`);
  }
}

/** Only a stream with expiry markers needs its newest import found, however far back that lies. */
async function heldIn(stream: Stream): Promise<Held> {
  let endsInOthers = false;
  for await (const message of stream.read({ reverse: true })) {
    const sourceSeq = sourceSeqOf(message);
    if (wasImported(message)) return { sourceSeq, shift: message.seq - sourceSeq, endsInOthers };
    endsInOthers ||= !isOwnMarker(message);
    if (!stream.config.expiryMarkerTtlMs) break;
  }
  return { sourceSeq: 0, shift: 0, endsInOthers };
}

function isOwnMarker(message: Message): boolean {
  return message.tombstone && message.headers?.[MARKER_REASON] !== undefined && !wasImported(message);
}

function sourceSeqOf({ seq, headers }: Message): number {
  return Number(headers?.[OURS.serverSeq] ?? seq);
}

function wasImported(message: Message): boolean {
  return message.nanos !== undefined;
}

/** A time that ran backwards was raised when it was stored, which leaves its nanoseconds as they were. */
function isCopy(held: Message, { subject, data, timestamp, nanos = 0 }: RestoredMessage): boolean {
  const sameTime = (held.nanos ?? 0) === nanos && (nanos ? held.timestamp >= timestamp : held.timestamp === timestamp);
  return sameTime && held.subject === subject && Buffer.from(data ?? "").equals(held.data);
}
