// Looks ahead in an input without consuming it, and gathers records into groups.

import { setTimeout } from "node:timers/promises";

/**
 * Reads ahead until `enough`, and gives what it saw and the whole sequence again.
 * It also stops if the next item takes longer than `patienceMs` allows.
 * A failure after the first item is held back for its turn, so that what came before it is still used.
 */
export async function peek<T>(
  items: AsyncIterable<T>,
  enough: (seen: T[]) => boolean,
  patienceMs?: (seen: T[]) => number | undefined,
): Promise<[seen: T[], all: AsyncIterable<T>]> {
  const iterator = items[Symbol.asyncIterator]();
  const seen: T[] = [];
  let failure: { error: unknown } | undefined;
  let awaited: Promise<IteratorResult<T>> | undefined;
  try {
    do {
      awaited = iterator.next();
      const wait = patienceMs?.(seen);
      const next = await (wait === undefined
        ? awaited
        : Promise.race([awaited, setTimeout(wait, null, { ref: false })]));
      if (!next) break;
      awaited = undefined;
      if (next.done) break;
      seen.push(next.value);
    } while (!enough(seen));
  } catch (error) {
    if (seen.length === 0) throw error;
    awaited = undefined;
    failure = { error };
  }
  async function* all(): AsyncGenerator<T> {
    try {
      yield* seen;
      if (failure) throw failure.error;
      const late = await awaited;
      awaited = undefined;
      if (late && !late.done) yield late.value;
      yield* { [Symbol.asyncIterator]: () => iterator };
    } finally {
      // An iterator ends only after the item being awaited, which a silent pipe may never send.
      if (!awaited) await iterator.return?.();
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
