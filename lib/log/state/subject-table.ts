// Remembers how many live messages a subject has, so that a limit for each subject need not count at every append.
// It is only a cache: a subject enters it when a limit first asks, and any subject can be counted again from the indexes.

import { detached } from "../../util/detached.js";
import { exceedsHeapShare } from "../../util/memory-limit.js";

const MAX_BYTES = 128 * 1024 * 1024;
const BYTES_A_SUBJECT = 100;
const FIELDS = 3;

export interface SubjectState {
  messages: number;
  /** None of the messages is earlier. */
  firstSeq: number;
  /** If there is known to be a live message at `firstSeq`, its logical size, which spares reading it. Otherwise 0. */
  firstSize: number;
}

/** A state with its place in the table, if it has one, so that storing it again needs no second search. */
export interface PlacedState extends SubjectState {
  readonly slot: number | undefined;
}

/** The numbers lie in one array, as an object for each subject would double the cost. */
export class SubjectTable {
  readonly #slots = new Map<string, number>();
  readonly #freeSlots: number[] = [];
  #numbers = new Float64Array(0);
  #bytes = 0;
  #messages = 0;

  /** The live messages of all its subjects. If the log has no more than these, no other subject has any. */
  get messages(): number {
    return this.#messages;
  }

  get isEmpty(): boolean {
    return this.#slots.size === 0;
  }

  /** Whether it has grown so large that it should be replaced with an empty one. */
  get isFull(): boolean {
    return this.#bytes > MAX_BYTES || exceedsHeapShare(this.#bytes);
  }

  get(subject: string): PlacedState | undefined {
    const slot = this.#slots.get(subject);
    if (slot === undefined) return undefined;
    const numbers = this.#numbers;
    return { slot, messages: numbers[slot], firstSeq: numbers[slot + 1], firstSize: numbers[slot + 2] };
  }

  set(subject: string, { slot: known, messages, firstSeq, firstSize }: PlacedState): void {
    this.#messages += messages - (known === undefined ? 0 : this.#numbers[known]);
    if (messages > 0) {
      const slot = known ?? this.#newSlot(subject);
      this.#numbers[slot] = messages;
      this.#numbers[slot + 1] = firstSeq;
      this.#numbers[slot + 2] = firstSize;
    } else if (known !== undefined) {
      this.#freeSlots.push(known);
      this.#slots.delete(subject);
      this.#bytes -= BYTES_A_SUBJECT + subject.length;
    }
  }

  #newSlot(subject: string): number {
    const slot = this.#freeSlots.pop() ?? FIELDS * this.#slots.size;
    if (slot === this.#numbers.length) {
      const larger = new Float64Array(FIELDS * (16 + Math.ceil(slot / 2)));
      larger.set(this.#numbers);
      this.#numbers = larger;
    }
    this.#slots.set(detached(subject), slot);
    this.#bytes += BYTES_A_SUBJECT + subject.length;
    return slot;
  }
}
