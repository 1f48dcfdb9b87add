// Unsigned LEB128 of up to 32 bits: seven bits a byte, lowest first, the top bit set on all but the last.

const MOST_BYTES = 5;

export function varintSize(value: number): number {
  return Math.ceil((32 - Math.clz32(value | 1)) / 7);
}

/** Returns the position after it. */
export function writeVarint(target: Uint8Array, at: number, value: number): number {
  for (; value >= 0x80; value >>>= 7) target[at++] = value | 0x80;
  target[at] = value;
  return at + 1;
}

/** The value and the position after it, or undefined if it is cut short or too large. */
export function readVarint(source: Uint8Array, at: number): { value: number; end: number } | undefined {
  const limit = Math.min(source.length, at + MOST_BYTES);
  for (let value = 0, scale = 1; at < limit; scale *= 0x80) {
    const byte = source[at++];
    value += (byte & 0x7f) * scale;
    if (byte < 0x80) return value < 2 ** 32 ? { value, end: at } : undefined;
  }
  return undefined;
}
