// Moves the records of an input into a store, reading on while the disk works.

/** Reading waits once this much is ready to be stored. */
const MAX_WAITING_BYTES = 1024 * 1024;

/**
 * Calls `store` with whatever has been read, whenever no call of it is under way. So a file is stored in large
 * batches, and a line from a quiet pipe at once. What was read before the input failed is stored first. If `store`
 * fails, that ends the work even while the input is silent.
 */
export async function pump<T>(
  groups: AsyncIterable<T[]>,
  bytesOf: (item: T) => number,
  store: (items: T[]) => Promise<void>,
): Promise<void> {
  let waiting = { items: [] as T[], bytes: 0 };
  let storing: Promise<void> | undefined;
  let hasFailed = false;
  let stopReading: ((error: unknown) => void) | undefined;
  const storeWaiting = async (): Promise<void> => {
    while (waiting.items.length > 0) {
      const { items } = waiting;
      waiting = { items: [], bytes: 0 };
      await store(items);
    }
    storing = undefined;
  };
  const input = groups[Symbol.asyncIterator]();
  const next = (): Promise<IteratorResult<T[]>> =>
    new Promise((resolve, reject) => {
      stopReading = reject;
      input.next().then(resolve, reject);
    });
  try {
    for (let read = await next(); !read.done && !hasFailed; read = await next()) {
      for (const item of read.value) {
        waiting.items.push(item);
        waiting.bytes += bytesOf(item);
      }
      if (!storing && waiting.items.length > 0) {
        storing = storeWaiting();
        storing.catch((error) => {
          hasFailed = true;
          stopReading?.(error);
        });
      } else if (waiting.bytes >= MAX_WAITING_BYTES) await storing;
    }
  } finally {
    await storing;
  }
}
