// Finds the zeros at the end of a run of bytes.

const ZEROS = Buffer.alloc(1024);

/** Returns the length that the bytes have without their trailing zeros. */
export function lengthWithoutZeros(bytes: Uint8Array): number {
  let end = bytes.length;
  while (end >= ZEROS.length && ZEROS.compare(bytes, end - ZEROS.length, end) === 0) end -= ZEROS.length;
  while (end > 0 && bytes[end - 1] === 0) end--;
  return end;
}
