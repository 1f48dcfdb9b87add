// Counts the memory of the calls that wait in a stream's commit queue, and refuses a call that there is no room for.

import type { Environment } from "../../log/environment.js";
import { StoreError } from "../../message/errors.js";
import { HeapAccount, type HeapPool } from "../../util/memory-limit.js";
import type { AppendRequest } from "./request.js";

/** The most bytes that may wait in the queues of one store. */
const MAX_QUEUED_BYTES = 128 * 1024 * 1024;
const MESSAGE_OVERHEAD_BYTES = 256;
/** A call's task, request and promise, with the handlers that an application attaches to it. */
const CALL_HEAP_BYTES = 640;

const WAITING_CALLS: HeapPool = { bytes: 0 };

/** What one call counts for. */
export interface Cost {
  /** Its bytes in the store's backlog, payloads included. */
  weight: number;
  heapBytes: number;
}

/** The cost of a call that appends nothing. */
export const CONTROL_COST: Cost = { weight: 4 * MESSAGE_OVERHEAD_BYTES, heapBytes: 3 * CALL_HEAP_BYTES };

export function costOf({ fileBytes, rows, heapBytes }: AppendRequest): Cost {
  return { weight: fileBytes + MESSAGE_OVERHEAD_BYTES * rows.length, heapBytes: CALL_HEAP_BYTES + heapBytes };
}

export class Backlog {
  readonly #store: Environment["backlog"];
  readonly #heap = new HeapAccount(WAITING_CALLS);
  /** The heap of the calls that have left the queue, and are waiting for their commit. */
  #startedHeapBytes = 0;

  constructor(store: Environment["backlog"]) {
    this.#store = store;
  }

  /** Throws `BACKPRESSURE` if there is no room for a call of this cost. */
  check({ weight, heapBytes }: Cost): void {
    const { queuedBytes } = this.#store;
    if (queuedBytes > 0 && queuedBytes + weight > MAX_QUEUED_BYTES)
      refuse(`Over ${MAX_QUEUED_BYTES / 2 ** 20} MiB of calls are waiting for the disk`);
    if (this.#heap.lacksRoomFor(heapBytes))
      refuse("The calls that are waiting for the disk fill a quarter of the heap");
  }

  add({ weight, heapBytes }: Cost): void {
    this.#store.queuedBytes += weight;
    this.#heap.take(heapBytes);
  }

  /** Records that a call has left the queue. Its heap counts until `finishStarted`. */
  start({ weight, heapBytes }: Cost): void {
    this.#store.queuedBytes -= weight;
    this.#startedHeapBytes += heapBytes;
  }

  finishStarted(): void {
    this.#heap.giveBack(this.#startedHeapBytes);
    this.#startedHeapBytes = 0;
  }
}

function refuse(problem: string): never {
  const wayOut = "Await earlier appends, or use a producer and await its ready().";
  throw new StoreError("BACKPRESSURE", `${problem}, so this one was refused. ${wayOut}`);
}
