// An envelope gives a run of bytes a length and a checksum, and encrypts the bytes if the file is encrypted.
//
// Frames, chunks, footer sections, checkpoints and journal records are all stored in envelopes. The numbers are
// little-endian. The checksum covers everything after itself. `check` covers only the length, so that a search for the
// next envelope after damage need not compute a checksum at every byte. Both depend on the file and the offset, so an
// envelope is valid only where it was written.
//
//   0       4        8       10
//   | crc32 | length | check | body, encrypted if the file is ...

import { AEAD_OVERHEAD, type Aead } from "../crypto/aead.js";
import type { Protection } from "../crypto/store-key.js";
import { ByteReader } from "../util/bytes.js";
import { crc32 } from "../util/crc32.js";
import { lengthWithoutZeros } from "../util/zeros.js";
import type { FileHeader } from "./header.js";

export const ENVELOPE_BYTES = 10;
const CHECKSUM_BYTES = 4;

/** A stretch of a file, which is either one envelope or the damaged bytes between two envelopes. */
export interface Piece {
  offset: number;
  length: number;
  /** The envelope's contents. They are absent if the stretch is damaged. */
  body?: Buffer;
  /** True if the checksum holds but decryption fails. No crash causes that, so the bytes were altered. */
  forged?: boolean;
}

/** Wraps and unwraps the envelopes of one file. */
export class Envelopes {
  readonly #seed: number;
  readonly #aead: Aead | undefined;

  /** `label` tells apart the files that have no block number, such as the journals of two consumers. */
  constructor(header: FileHeader, protection: Protection, label: string = String(header.number)) {
    const context = `${header.kind}/${header.streamId}/${label}`;
    // An active block's seed leaves the salt out, so that its frames can be found with the header gone.
    this.#seed = crc32(Buffer.from(header.kind === "active" ? context : `${context}/${header.salt}`));
    this.#aead = header.encrypted ? protection.key?.forFile(Buffer.from(header.salt, "hex"), context) : undefined;
  }

  /** Returns the length of an envelope that has these parts as its body. */
  sizeOf(parts: readonly Uint8Array[]): number {
    return parts.reduce((sum, part) => sum + part.length, ENVELOPE_BYTES + (this.#aead ? AEAD_OVERHEAD : 0));
  }

  /** Joins the parts into an envelope to be written at `offset`. If `bytes` is given, it must be `sizeOf` long. */
  wrap(parts: readonly Uint8Array[], offset: number, bytes: Buffer = Buffer.allocUnsafe(this.sizeOf(parts))): Buffer {
    const pieces = this.#aead ? this.#aead.seal(parts, position(offset)) : parts;
    const length = bytes.length - ENVELOPE_BYTES;
    let at = ENVELOPE_BYTES;
    for (const piece of pieces) {
      bytes.set(piece, at);
      at += piece.length;
    }
    bytes.writeUInt32LE(length, 4);
    bytes.writeUInt16LE(this.#check(length, offset), 8);
    bytes.writeUInt32LE(this.#checksum(bytes.subarray(CHECKSUM_BYTES), offset), 0);
    return bytes;
  }

  /**
   * Returns the body of the envelope at the start of `bytes`, which were read from `offset` in the file, or undefined
   * if the envelope is damaged.
   */
  unwrap(bytes: Buffer, offset: number): Buffer | undefined {
    return this.reader(bytes, offset, bytes.length)?.rest();
  }

  /** The same body as a reader, which ends where its memory does. Only the first `length` of the bytes count. */
  reader(bytes: Buffer, offset: number, length: number): ByteReader | undefined {
    const covered = this.#coveredAt(bytes, 0, length, offset);
    return covered && this.#open(covered, offset);
  }

  /** Returns readers for the envelopes that fill these bytes, which were read from `offset`, unless one is bad. */
  readers(bytes: Buffer, offset: number): ByteReader[] | undefined {
    const bodies: ByteReader[] = [];
    for (let at = 0; at < bytes.length; ) {
      const covered = this.#coveredAt(bytes, at, bytes.length, offset + at);
      const body = covered && this.#open(covered, offset + at);
      if (!body) return undefined;
      bodies.push(body);
      at += CHECKSUM_BYTES + covered.length;
    }
    return bodies;
  }

  /** Cuts bytes that were read from `offset` into envelopes and the damaged stretches between them. */
  *split(bytes: Buffer, offset: number): Generator<Piece> {
    let badFrom = 0;
    // No envelope has a length of zero, so none starts among the zeros that may end a file.
    const searchEnd = lengthWithoutZeros(bytes);
    for (let at = 0; at < searchEnd; ) {
      const piece = this.#pieceAt(bytes, at, offset + at);
      if (!piece) {
        at++;
        continue;
      }
      if (badFrom < at) yield { offset: offset + badFrom, length: at - badFrom };
      yield piece;
      at += piece.length;
      badFrom = at;
    }
    if (badFrom < bytes.length) yield { offset: offset + badFrom, length: bytes.length - badFrom };
  }

  #pieceAt(bytes: Buffer, at: number, offset: number): Piece | undefined {
    const covered = this.#coveredAt(bytes, at, bytes.length, offset);
    if (!covered) return undefined;
    const body = this.#open(covered, offset)?.rest();
    return { offset, length: CHECKSUM_BYTES + covered.length, body, forged: !body };
  }

  /** The bytes that the checksum covers, if a sound envelope starts at `at` and ends by `limit`. */
  #coveredAt(bytes: Buffer, at: number, limit: number, offset: number): Buffer | undefined {
    if (at + ENVELOPE_BYTES > limit) return undefined;
    const length = bytes.readUInt32LE(at + 4);
    const end = at + ENVELOPE_BYTES + length;
    if (length === 0 || end > limit || bytes.readUInt16LE(at + 8) !== this.#check(length, offset)) return undefined;
    const covered = bytes.subarray(at + CHECKSUM_BYTES, end);
    return bytes.readUInt32LE(at) === this.#checksum(covered, offset) ? covered : undefined;
  }

  /** It is undefined if decryption fails. */
  #open(covered: Buffer, offset: number): ByteReader | undefined {
    const stored = new ByteReader(covered, ENVELOPE_BYTES - CHECKSUM_BYTES);
    if (!this.#aead) return stored;
    const plain = this.#aead.open(stored.rest(), position(offset));
    return plain && new ByteReader(plain);
  }

  #check(length: number, offset: number): number {
    return Math.imul(Math.imul(this.#seed ^ offset, 0x9e3779b1) ^ length, 0x85ebca6b) >>> 16;
  }

  #checksum(bytes: Buffer, offset: number): number {
    return crc32(bytes, (this.#seed ^ offset) >>> 0);
  }
}

function position(offset: number): Buffer {
  const bytes = Buffer.allocUnsafe(6);
  bytes.writeUIntLE(offset, 0, 6);
  return bytes;
}
