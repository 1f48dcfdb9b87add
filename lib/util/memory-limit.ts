// Ceilings on the part of the JavaScript heap that the library's queues may fill. A waiting message takes several
// hundred bytes of heap however small it is, so a limit on logical bytes alone would come after a small heap had died.

// Any heap can spare this much, so a queue may always hold it, however full the other queues are.
const ALWAYS_ALLOWED_BYTES = 1024 * 1024;

let share: number | undefined;

/** Whether this many bytes are more than a quarter of the process's heap limit. */
export function exceedsHeapShare(bytes: number): boolean {
  if (bytes <= ALWAYS_ALLOWED_BYTES) return false;
  // Loading node:v8 takes milliseconds, which a process with short queues never has to spend.
  share ??= process.getBuiltinModule("node:v8").getHeapStatistics().heap_size_limit / 4;
  return bytes > share;
}

/** The heap that all the queues of one kind take. There is one for each kind in a process, as there is one heap. */
export interface HeapPool {
  bytes: number;
}

/** One queue's part of a pool. */
export class HeapAccount {
  readonly #pool: HeapPool;
  #bytes = 0;

  constructor(pool: HeapPool) {
    this.#pool = pool;
  }

  /** Whether the queue has to refuse something of this size. An empty queue refuses nothing. */
  lacksRoomFor(bytes: number): boolean {
    return this.#bytes > 0 && this.#bytes + bytes > ALWAYS_ALLOWED_BYTES && exceedsHeapShare(this.#pool.bytes + bytes);
  }

  take(bytes: number): void {
    this.#bytes += bytes;
    this.#pool.bytes += bytes;
  }

  giveBack(bytes: number): void {
    this.take(-bytes);
  }

  giveAllBack(): void {
    this.giveBack(this.#bytes);
  }
}
