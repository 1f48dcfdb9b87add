// Looks ahead in an input without consuming it, and gathers records into groups.

/**
 * Reads ahead until `enough`, and gives what it saw and the whole sequence again.
 * A failure after the first item is held back for its turn, so that what came before it is still used.
 */
export async function peek<T>(
  items: AsyncIterable<T>,
  enough: (seen: T[]) => boolean,
): Promise<[seen: T[], all: AsyncIterable<T>]> {
  const iterator = items[Symbol.asyncIterator]();
  const seen: T[] = [];
  let failure: { error: unknown } | undefined;
  try {
    for (let next = await iterator.next(); !next.done; next = await iterator.next()) {
      seen.push(next.value);
      if (enough(seen)) break;
    }
  } catch (error) {
    if (seen.length === 0) throw error;
    failure = { error };
  }
  async function* all(): AsyncGenerator<T> {
    try {
      yield* seen;
      if (failure) throw failure.error;
      yield* { [Symbol.asyncIterator]: () => iterator };
    } finally {
      await iterator.return?.();
    }
  }
  return [seen, all()];
}

/** Gives what `fill` collects as one group, even when it then fails: records before a bad one still count. */
export function* collect<T>(fill: (group: T[]) => void): Generator<T[]> {
  const group: T[] = [];
  try {
    fill(group);
  } finally {
    if (group.length > 0) yield group;
  }
}
