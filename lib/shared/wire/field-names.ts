// Decodes the names of fields, which mostly repeat from one message to the next.

const SLOTS = 256;
const MAX_KEPT_BYTES = 64;
const recent = new Array<string>(SLOTS).fill("");

/**
 * The UTF-8 text from `start` up to `end`. It is the same string as last time if it can be, since the engine has to
 * look up each new string before it can name a property.
 */
export function nameIn(bytes: Buffer, start: number, end: number): string {
  const slot = (end - start + 7 * bytes[start] + 31 * bytes[end - 1]) & (SLOTS - 1);
  const known = recent[slot];
  if (known.length === end - start && isAsciiAt(bytes, start, known)) return known;
  const name = bytes.toString("utf8", start, end);
  if (end - start <= MAX_KEPT_BYTES) recent[slot] = name;
  return name;
}

function isAsciiAt(bytes: Buffer, start: number, text: string): boolean {
  for (let at = 0; at < text.length; at++)
    if (bytes[start + at] !== text.charCodeAt(at) || bytes[start + at] > 0x7f) return false;
  return true;
}
