// Writes and reads the integers, text and lists from which the binary formats are built.

import { StoreError } from "../message/errors.js";

/** The error for stored bytes that cannot be decoded, although they passed their checksum or have none. */
export function malformed(problem: string): StoreError {
  return new StoreError("CORRUPT", `Stored data is malformed: ${problem}. Run verify to locate it.`);
}

export function isCorrupt(error: unknown): boolean {
  return error instanceof StoreError && error.code === "CORRUPT";
}

/**
 * Writes text as UTF-8, for which there must be room, and returns its length in bytes. A loop writes a key or an id in
 * less time than it takes to call the native encoder.
 */
export function writeUtf8(target: Buffer, text: string, offset: number): number {
  if (text.length > 48) return target.write(text, offset);
  for (let at = 0; at < text.length; at++) {
    const code = text.charCodeAt(at);
    if (code > 0x7f) return target.write(text, offset);
    target[offset + at] = code;
  }
  return text.length;
}

/** Builds bytes. Integers are unsigned LEB128 varints of up to 53 bits; text is its byte length, then UTF-8. */
export class ByteWriter {
  #buffer: Buffer;
  #length = 0;

  constructor(capacity = 256) {
    this.#buffer = Buffer.allocUnsafe(capacity);
  }

  get length(): number {
    return this.#length;
  }

  u8(value: number): this {
    this.#makeRoom(1);
    this.#buffer[this.#length++] = value;
    return this;
  }

  varint(value: number): this {
    this.#makeRoom(8);
    const buffer = this.#buffer;
    let at = this.#length;
    let rest = value;
    for (; rest > 0x7fffffff; rest = Math.floor(rest / 128)) buffer[at++] = (rest % 128) | 0x80;
    for (; rest > 0x7f; rest >>>= 7) buffer[at++] = (rest & 0x7f) | 0x80;
    buffer[at++] = rest;
    this.#length = at;
    return this;
  }

  /** Writes a time that may be Infinity. Infinity is stored as 0, and any other time as one more than itself. */
  deadline(value: number): this {
    return this.varint(value >= Number.MAX_SAFE_INTEGER ? 0 : value + 1);
  }

  text(value: string): this {
    const length = Buffer.byteLength(value);
    return this.varint(length).#utf8(value, length);
  }

  /** Writes text that may be absent. The prefix is the text's byte length plus one, or 0 if there is no text. */
  optionalText(value: string | undefined): this {
    if (value === undefined) return this.u8(0);
    const length = Buffer.byteLength(value);
    return this.varint(length + 1).#utf8(value, length);
  }

  /** Writes the bytes with no length before them. */
  bytes(value: Uint8Array): this {
    this.#makeRoom(value.length);
    this.#buffer.set(value, this.#length);
    this.#length += value.length;
    return this;
  }

  /** Writes some of `source`. A loop copies a few bytes more quickly than a view and a native copy do. */
  copy(source: Uint8Array, start: number, end: number): this {
    const length = end - start;
    if (length > 64) return this.bytes(new Uint8Array(source.buffer, source.byteOffset + start, length));
    this.#makeRoom(length);
    const buffer = this.#buffer;
    const to = this.#length;
    for (let at = 0; at < length; at++) buffer[to + at] = source[start + at];
    this.#length = to + length;
    return this;
  }

  /** Adds what another writer holds. */
  append(other: ByteWriter): this {
    return this.copy(other.#buffer, 0, other.#length);
  }

  zeros(count: number): this {
    this.#makeRoom(count);
    const buffer = this.#buffer;
    const end = this.#length + count;
    for (let at = this.#length; at < end; at++) buffer[at] = 0;
    this.#length = end;
    return this;
  }

  /** Writes the number of items, and then each item. */
  list<T>(items: readonly T[], write: (item: T) => void): this {
    this.varint(items.length);
    for (const item of items) write(item);
    return this;
  }

  finish(): Buffer {
    return this.#buffer.subarray(0, this.#length);
  }

  /** Empties the writer and reuses its memory, so later writes overwrite what `finish` returned. */
  clear(): void {
    this.#length = 0;
  }

  #utf8(value: string, length: number): this {
    this.#makeRoom(length);
    this.#length += writeUtf8(this.#buffer, value, this.#length);
    return this;
  }

  #makeRoom(bytes: number): void {
    if (this.#length + bytes > this.#buffer.length) this.#grow(bytes);
  }

  #grow(bytes: number): void {
    const larger = Buffer.allocUnsafe(Math.max(this.#length + bytes, this.#buffer.length * 2));
    this.#buffer.copy(larger, 0, 0, this.#length);
    this.#buffer = larger;
  }
}

/** Reads what a ByteWriter wrote. A read that would pass the end of the bytes throws `CORRUPT`. */
export class ByteReader {
  readonly #buffer: Buffer;
  #at: number;
  /** The position at which reading stops. */
  readonly end: number;

  /** Giving `start` and `end` spares the caller a view of the bytes, which costs more than most of what is read here. */
  constructor(bytes: Uint8Array, start = 0, end: number = bytes.length) {
    this.#at = start;
    this.end = end;
    this.#buffer = Buffer.isBuffer(bytes) ? bytes : Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
  }

  /** The memory that `position` and `end` count in. */
  get buffer(): Buffer {
    return this.#buffer;
  }

  get position(): number {
    return this.#at;
  }

  get done(): boolean {
    return this.#at >= this.end;
  }

  u8(): number {
    if (this.#at >= this.end) throw malformed("it ends too soon");
    return this.#buffer[this.#at++];
  }

  /** Steps over the next byte if it has this value, and returns whether it has. */
  takes(value: number): boolean {
    const isNext = this.#at < this.end && this.#buffer[this.#at] === value;
    if (isNext) this.#at++;
    return isNext;
  }

  varint(): number {
    const buffer = this.#buffer;
    const at = this.#at;
    // Nearly all take one or two bytes. Reading those without a call matters most before the engine has optimised this.
    if (at + 1 < this.end) {
      const first = buffer[at];
      if (first < 0x80) {
        this.#at = at + 1;
        return first;
      }
      const second = buffer[at + 1];
      if (second < 0x80) {
        this.#at = at + 2;
        return (first & 0x7f) | (second << 7);
      }
    }
    return this.#longVarint();
  }

  #longVarint(): number {
    for (let value = 0, scale = 1; scale <= 2 ** 49; scale *= 128) {
      const byte = this.u8();
      value += (byte & 0x7f) * scale;
      // The `| 0` keeps small values small integers in the engine, which the hot loops rely on.
      if (byte < 0x80 && value <= Number.MAX_SAFE_INTEGER) return value < 2 ** 30 ? value | 0 : value;
    }
    throw malformed("a number is too large");
  }

  /**
   * Reads `count` varints into an array that starts with `zeros` zeros. Nearly all varints take one or two bytes, and
   * the loop decodes those without a call.
   */
  varints(count: number, zeros = 0): number[] {
    const buffer = this.#buffer;
    const safeEnd = this.end - 1;
    const values = new Array<number>(zeros + count);
    for (let i = 0; i < zeros; i++) values[i] = 0;
    let at = this.#at;
    for (let i = zeros; i < values.length; i++) {
      const first = at < safeEnd ? buffer[at] : 0x80;
      if (first < 0x80) {
        values[i] = first;
        at += 1;
      } else if (at < safeEnd && buffer[at + 1] < 0x80) {
        values[i] = (first & 0x7f) | (buffer[at + 1] << 7);
        at += 2;
      } else {
        this.#at = at;
        values[i] = this.varint();
        at = this.#at;
      }
    }
    this.#at = at;
    return values;
  }

  deadline(): number {
    const value = this.varint();
    return value === 0 ? Number.POSITIVE_INFINITY : value - 1;
  }

  /** Reads a number of items. Each item takes at least a byte, so a number above the bytes left is refused. */
  count(): number {
    const count = this.varint();
    if (count > this.end - this.#at) throw malformed("a count exceeds its bytes");
    return count;
  }

  text(): string {
    return this.#utf8(this.varint());
  }

  optionalText(): string | undefined {
    const marker = this.varint();
    return marker === 0 ? undefined : this.#utf8(marker - 1);
  }

  /** Returns a view of the next `length` bytes, without copying them. */
  take(length: number): Buffer {
    return this.#buffer.subarray(this.skip(length), this.#at);
  }

  /** Steps over some bytes, and returns the position at which they start. */
  skip(length: number): number {
    if (length > this.end - this.#at) throw malformed("a length exceeds its bytes");
    this.#at += length;
    return this.#at - length;
  }

  rest(): Buffer {
    return this.take(this.end - this.#at);
  }

  list<T>(read: () => T): T[] {
    return Array.from({ length: this.count() }, read);
  }

  #utf8(length: number): string {
    return this.#buffer.toString("utf8", this.skip(length), this.#at);
  }
}
