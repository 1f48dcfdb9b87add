// Lets typed arrays serve as lists that grow, which take less memory than plain arrays and no work to collect.

/** Returns the array if it has at least this length, or else a longer copy. */
export function withRoom<Numbers extends Int32Array | Float64Array>(array: Numbers, length: number): Numbers {
  if (length <= array.length) return array;
  const longer = new (array.constructor as new (length: number) => Numbers)(Math.max(length, 2 * array.length));
  longer.set(array);
  return longer;
}
