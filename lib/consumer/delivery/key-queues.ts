// For an `ordered` consumer, the messages that wait behind an earlier one with the same subject and key. Nothing here
// does I/O.

import { createHash } from "node:crypto";
import { MinHeap } from "../../util/min-heap.js";
import { firstWhere } from "../../util/search.js";
import { OF_SEQS } from "./overdue.js";

/** A queue lists at most this many of its messages. The rest are looked up in the stream when their turn comes. */
export const MAX_LISTED = 1024;
/** A longer key is known by its hash, since there is a queue for each pending message and a key may take megabytes. */
const MAX_KEPT_KEY_LENGTH = 1024;

/** The part of a message that decides which queue it is in. */
export interface Keyed {
  seq: number;
  subject: string;
  key?: string;
}

/** The unsettled messages of one pair of subject and key. */
export interface KeyQueue {
  readonly name: string;
  readonly subject: string;
  /** It narrows the search for messages that are not listed. It is undefined if it is too long to keep. */
  readonly key: string | undefined;
  /** The message whose turn it is. There are several only if they were delivered before `ordered` was set. */
  heads: number[];
  /** The first messages that wait, in ascending order. Some may have been removed since. */
  readonly listed: number[];
  /** The waiting messages from this sequence on are not listed. It is Infinity if all are. */
  unlistedFrom: number;
  /** The delayed messages that have fallen due wait apart, by due time. */
  overdue?: MinHeap<number>;
}

/** Holds a queue for each key that has a head, so its size follows the unsettled deliveries and not the backlog. */
export class KeyQueues {
  /** These queues have run out of listed messages, and have more that are not listed. */
  readonly toRefill = new Set<KeyQueue>();
  /** These messages have the turn of a key that is not known. */
  readonly unknownHeads = new Set<number>();
  readonly #byName = new Map<string, KeyQueue>();
  readonly #byHead = new Map<number, KeyQueue>();
  readonly #isWaiting: (seq: number) => boolean;

  /** `isWaiting` tells whether a listed message is still to be delivered. */
  constructor(isWaiting: (seq: number) => boolean) {
    this.#isWaiting = isWaiting;
  }

  queueOf(message: Keyed): KeyQueue | undefined {
    return this.#byName.get(nameOf(message));
  }

  /** Gives a message the turn of its key. */
  addHead({ seq, subject, key }: Keyed): void {
    const name = nameOf({ subject, key });
    const queue = this.#byName.get(name) ?? {
      name,
      subject,
      key: key && key.length > MAX_KEPT_KEY_LENGTH ? undefined : key,
      heads: [],
      listed: [],
      unlistedFrom: Number.POSITIVE_INFINITY,
    };
    this.#byName.set(name, queue);
    this.#byHead.set(seq, queue);
    queue.heads.push(seq);
  }

  enqueue(queue: KeyQueue, seq: number): void {
    if (seq >= queue.unlistedFrom) return;
    const { listed } = queue;
    const place = firstWhere(listed.length, (at) => listed[at] > seq);
    listed.splice(place, 0, seq);
    if (listed.length > MAX_LISTED) [queue.unlistedFrom] = listed.splice(MAX_LISTED);
  }

  enqueueOverdue(queue: KeyQueue, seq: number, dueAt: number): void {
    queue.overdue ??= new MinHeap(OF_SEQS);
    queue.overdue.push(dueAt, seq);
  }

  /** Ends a message's turn, if it has one. Returns the message that gets the turn, if that is known at once. */
  endTurn(seq: number): number | undefined {
    this.unknownHeads.delete(seq);
    const queue = this.#byHead.get(seq);
    if (!queue) return undefined;
    this.#byHead.delete(seq);
    queue.heads = queue.heads.filter((head) => head !== seq);
    return queue.heads.length > 0 ? undefined : this.advance(queue);
  }

  /** Gives the turn of a queue that has no head to its first waiting message, and returns that message. */
  advance(queue: KeyQueue): number | undefined {
    this.toRefill.delete(queue);
    for (let seq = shift(queue); seq !== undefined; seq = shift(queue)) {
      if (!this.#isWaiting(seq)) continue;
      this.#byHead.set(seq, queue);
      queue.heads.push(seq);
      return seq;
    }
    if (queue.unlistedFrom < Number.POSITIVE_INFINITY) this.toRefill.add(queue);
    else this.#byName.delete(queue.name);
    return undefined;
  }
}

/** An overdue message goes before the later messages that had no delay, and after the earlier ones. */
function shift({ listed, unlistedFrom, overdue }: KeyQueue): number | undefined {
  const seq = overdue?.at(0);
  return seq !== undefined && seq < (listed[0] ?? unlistedFrom) ? overdue?.removeAt(0) : listed.shift();
}

/** A subject has no whitespace, so no two pairs share a name, and an empty key differs from none. */
function nameOf({ subject, key }: Pick<Keyed, "subject" | "key">): string {
  if (key === undefined) return subject;
  if (key.length <= MAX_KEPT_KEY_LENGTH) return `${subject} ${key}`;
  return `${subject}\n${createHash("sha256").update(key).digest("base64")}`;
}
