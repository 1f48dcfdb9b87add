// How many live messages each subject has, and where they lie.

import { StoreError } from "../../message/errors.js";
import { type ByteReader, ByteWriter } from "../../util/bytes.js";

/** Just under what a Map can hold. */
export const MAX_SUBJECTS = 16_000_000;
const SUBJECTS_A_PAGE = 4096;

/** A subject's live messages: how many, and bounds on where they lie. The bounds need not be tight. */
export interface SubjectState {
  messages: number;
  firstSeq: number;
  lastSeq: number;
}

/** Every subject that has a live message. The numbers lie in one array, as an object each would double the cost. */
export class SubjectTable {
  readonly #slots = new Map<string, number>();
  readonly #freeSlots: number[] = [];
  #numbers = new Float64Array(3 * 16);

  get size(): number {
    return this.#slots.size;
  }

  get(subject: string): SubjectState | undefined {
    const slot = this.#slots.get(subject);
    if (slot === undefined) return undefined;
    return { messages: this.#numbers[slot], firstSeq: this.#numbers[slot + 1], lastSeq: this.#numbers[slot + 2] };
  }

  set(subject: string, { messages, firstSeq, lastSeq }: SubjectState): void {
    const slot = this.#slots.get(subject);
    if (messages <= 0) {
      if (slot !== undefined) this.#freeSlots.push(slot);
      this.#slots.delete(subject);
      return;
    }
    this.#fill(slot ?? this.#newSlot(detached(subject)), messages, firstSeq, lastSeq);
  }

  /** Counts messages that lie after all counted so far. */
  add(subject: string, messages: number, firstSeq: number, lastSeq: number): void {
    const slot = this.#slots.get(subject);
    if (slot === undefined) this.set(subject, { messages, firstSeq, lastSeq });
    else {
      this.#numbers[slot] += messages;
      this.#numbers[slot + 2] = lastSeq;
    }
  }

  *counts(): Generator<[subject: string, messages: number]> {
    for (const [subject, slot] of this.#slots) yield [subject, this.#numbers[slot]];
  }

  /** The table in pages small enough to write or read in one turn. */
  *pages(): Generator<Buffer> {
    let writer = new ByteWriter();
    let count = 0;
    for (const [subject, slot] of this.#slots) {
      const [messages, firstSeq, lastSeq] = this.#numbers.subarray(slot, slot + 3);
      writer
        .text(subject)
        .varint(messages)
        .varint(firstSeq)
        .varint(Math.max(0, lastSeq - firstSeq));
      if (++count % SUBJECTS_A_PAGE !== 0) continue;
      yield writer.finish();
      writer = new ByteWriter();
    }
    yield writer.finish();
  }

  readPage(reader: ByteReader): void {
    while (!reader.done) {
      const subject = reader.text();
      const messages = reader.varint();
      const firstSeq = reader.varint();
      this.#fill(this.#newSlot(subject), messages, firstSeq, firstSeq + reader.varint());
    }
  }

  #fill(slot: number, messages: number, firstSeq: number, lastSeq: number): void {
    this.#numbers[slot] = messages;
    this.#numbers[slot + 1] = firstSeq;
    this.#numbers[slot + 2] = lastSeq;
  }

  #newSlot(subject: string): number {
    if (this.#slots.size >= MAX_SUBJECTS) {
      const problem = `This stream has over ${MAX_SUBJECTS} subjects, too many to index`;
      throw new StoreError("UNSUPPORTED", `${problem}. Put the varying part in the key, or purge some.`);
    }
    const slot = this.#freeSlots.pop() ?? 3 * this.#slots.size;
    if (slot === this.#numbers.length) {
      const larger = new Float64Array(3 * Math.ceil(slot / 2));
      larger.set(this.#numbers);
      this.#numbers = larger;
    }
    this.#slots.set(subject, slot);
    return slot;
  }
}

/** A flat copy. A string cut from a longer one keeps all of that alive. */
export function detached(text: string): string {
  return text.length < 13 ? text : [text[0], text.slice(1)].join("");
}
