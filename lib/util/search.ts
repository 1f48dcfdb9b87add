// Binary search over anything that can be addressed by index.

/**
 * Returns the first index below `length` at which `isPast` is true, or `length` if there is none. Once `isPast` is true
 * for an index, it must be true for every later one.
 */
export function firstWhere(length: number, isPast: (index: number) => boolean): number {
  let low = 0;
  let high = length;
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (isPast(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}
