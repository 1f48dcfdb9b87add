// Encodes and decodes an ordinary chunk: a run of messages that a sealed block compresses on its own, in any codec.
// Small chunks, which S2 blocks mostly consist of, are in sealed/small-chunk.ts.
//
// The columns and the bodies are packed separately, so that a policy can read the columns without decoding payloads.
//
//   | 0 | codec asked for | length of the next | packed columns | packed bodies |

import { COMPRESSIONS, type Compression, codecOf, pack, unpack, unpackRange } from "../codec/index.js";
import type { Clock } from "../disk/clock.js";
import type { Decoding } from "../s2-wasm/dictionary-decoder.js";
import { ByteReader, ByteWriter, malformed } from "../util/bytes.js";
import { Columns } from "./columns/reader.js";

/** No chunk, frame or section unpacks to more bytes than this. The largest batch is half this size. */
export const MAX_PLAIN_BYTES = 256 * 1024 * 1024;
export const CHUNK_TYPE = 0;

// After this many reads of single messages, it is cheaper to decode the whole chunk once and keep the result.
const READS_BEFORE_KEEPING = 4;

/** A run of messages in memory, decoded from a chunk of a sealed block or from a frame of an active block. */
export class Chunk {
  readonly columns: Columns;
  /** The codec that the writer asked for, even if the bytes did not shrink and were stored plain. */
  readonly codec: Compression;
  /** The bodies lie in this memory from `start` on. While they are packed, they are all of it. */
  #memory: Buffer;
  readonly #start: number;
  #packed: boolean;
  #reads = 0;
  readonly #decoding: Decoding | undefined;

  /** The bodies are what `bodies` has left to read. With a `decoding`, they are decoded as they come to be needed. */
  constructor(columns: Columns, codec: Compression, bodies: ByteReader, packed: boolean, decoding?: Decoding) {
    if (!packed && bodies.end - bodies.position !== columns.bodyBytes)
      throw malformed("the payloads differ from their lengths");
    this.columns = columns;
    this.codec = codec;
    this.#memory = packed ? bodies.rest() : bodies.buffer;
    this.#start = packed ? 0 : bodies.position;
    this.#packed = packed;
    this.#decoding = decoding;
  }

  /** The bytes of memory that the chunk may come to hold, once its bodies are unpacked. */
  get weight(): number {
    return this.columns.weight + this.columns.bodyBytes;
  }

  /** Whether getting at the bodies may have to wait for a codec. */
  get isPacked(): boolean {
    return this.#packed;
  }

  /** Copies the bodies' bytes from `start` up to `end`, for a chunk that is not packed. */
  copyBodies(start: number, end: number, target: Uint8Array, at: number): void {
    this.#decode(start, end);
    this.#memory.copy(target, at, this.#start + start, this.#start + end);
  }

  /** Returns the bodies of all the messages. The buffer may be shared, so the caller must not change it. */
  async bodies(clock: Clock): Promise<Buffer> {
    const { bodyBytes } = this.columns;
    if (this.#packed) return this.ownBodies(0, bodyBytes, clock);
    this.#decode(0, bodyBytes);
    return this.#memory.subarray(this.#start, this.#start + bodyBytes);
  }

  /** Returns a copy of the bodies' bytes from `start` up to `end`, which the caller may keep or change. */
  async ownBodies(start: number, end: number, clock: Clock): Promise<Buffer> {
    const { bodyBytes } = this.columns;
    if (this.#packed) {
      const packed = this.#memory;
      const whole = end - start === bodyBytes;
      if (!whole && ++this.#reads < READS_BEFORE_KEEPING) return unpackRange(packed, start, end, bodyBytes, clock);
      const plain = await unpack(packed, Math.min(bodyBytes, MAX_PLAIN_BYTES), clock);
      if (plain.length !== bodyBytes) throw malformed("the payloads differ from their lengths");
      if (whole) return plain;
      this.#memory = plain;
      this.#packed = false;
    }
    const copy = Buffer.allocUnsafeSlow(end - start);
    this.copyBodies(start, end, copy, 0);
    return copy;
  }

  #decode(start: number, end: number): void {
    if (this.#decoding?.decodeRange(this.#start + start, this.#start + end) === false)
      throw malformed("a small chunk does not decode");
  }
}

/**
 * A range of sequences whose bytes are damaged. The range is empty if those bytes held no messages, or if it is not
 * known which messages they held.
 */
export interface DamagedRange {
  firstSeq: number;
  lastSeq: number;
  reason: string;
}

export type ChunkOrDamage = Chunk | DamagedRange;

/** The body of a chunk's envelope, in pieces, and whether its payloads shrank. */
export interface EncodedChunk {
  parts: Uint8Array[];
  shrank: boolean;
}

export async function encodeChunk(
  plainColumns: Uint8Array,
  plainBodies: Uint8Array,
  codec: Compression,
  level: number | undefined,
  clock: Clock,
  isLarge = false,
): Promise<EncodedChunk> {
  const columns = await pack(plainColumns, codec, level, clock);
  const bodies = await pack(plainBodies, codec, level, clock, isLarge);
  const head = new ByteWriter(16).u8(CHUNK_TYPE).u8(COMPRESSIONS.indexOf(codec)).varint(columns.length).finish();
  return { parts: [head, columns, bodies], shrank: codecOf(plainBodies.length > 0 ? bodies : columns) !== "none" };
}

export async function decodeChunk(body: Buffer, clock: Clock): Promise<Chunk> {
  const reader = new ByteReader(body);
  const type = reader.u8();
  const codec = COMPRESSIONS[reader.u8()];
  if (type !== CHUNK_TYPE || !codec) throw malformed("a chunk is of no known kind");
  const columns = await unpack(reader.take(reader.varint()), MAX_PLAIN_BYTES, clock);
  return new Chunk(new Columns(new ByteReader(columns)), codec, reader, true);
}
