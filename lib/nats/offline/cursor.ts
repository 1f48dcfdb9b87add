import { damaged } from "./faults.js";

/** A 64-bit varint takes up to ten bytes. */
export const MAX_VARINT_BYTES = 10;

/** Reads fields one after another, and throws `CORRUPT` rather than pass the end. */
export class Cursor {
  readonly #bytes: Buffer;
  readonly #file: string;
  offset = 0;

  constructor(bytes: Buffer, file: string) {
    this.#bytes = bytes;
    this.#file = file;
  }

  take(length: number): Buffer {
    const start = this.#advance(length);
    return this.#bytes.subarray(start, this.offset);
  }

  byte(): number {
    return this.#bytes[this.#advance(1)];
  }

  /** An unsigned varint that counts or measures something. */
  count(): number {
    let value = 0;
    for (let i = 0; i < MAX_VARINT_BYTES; i++) {
      const byte = this.byte();
      value += (byte & 0x7f) * 2 ** (7 * i);
      if (byte < 0x80 && Number.isSafeInteger(value)) return value;
      if (byte < 0x80) break;
    }
    throw damaged(this.#file, "a number in it is out of range");
  }

  /** An unsigned varint with all its 64 bits. */
  wide(): bigint {
    let value = 0n;
    for (let i = 0; i < MAX_VARINT_BYTES; i++) {
      const byte = this.byte();
      value |= BigInt(byte & 0x7f) << BigInt(7 * i);
      if (byte < 0x80) return BigInt.asUintN(64, value);
    }
    throw damaged(this.#file, "a number in it has no end");
  }

  /** A zigzag varint of nanoseconds. */
  time(): bigint {
    const zigzag = this.wide();
    return (zigzag >> 1n) ^ -(zigzag & 1n);
  }

  #advance(length: number): number {
    if (length > this.#bytes.length - this.offset) throw damaged(this.#file, "it ends too soon");
    this.offset += length;
    return this.offset - length;
  }
}
