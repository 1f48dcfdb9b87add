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
/** This bit of the codec's byte says that the bodies are split into fields. */
const SPLIT = 0x80;

// After this many reads, it is cheaper to decode the whole chunk once and keep the result.
const READS_BEFORE_KEEPING = 4;

/** Bodies are stored as packed bytes, or split into fields. */
type Packing = "bytes" | "fields";

/** A run of messages in memory, decoded from a chunk of a sealed block or from a frame of an active block. */
export class Chunk {
  readonly columns: Columns;
  /** The codec that the writer asked for, even if the bytes did not shrink and were stored plain. */
  readonly codec: Compression;
  /** The bodies lie in this memory from `start` on. While they are packed, they are all of it. */
  #memory: Buffer;
  readonly #start: number;
  #packing: Packing | undefined;
  #reads = 0;
  /** Readers that ask while the bodies are being unpacked for good wait for that. */
  #keeping: Promise<void> | undefined;
  readonly #decoding: Decoding | undefined;

  /** The bodies are what `bodies` has left to read. With a `decoding`, they are decoded as they come to be needed. */
  constructor(columns: Columns, codec: Compression, bodies: ByteReader, packing?: Packing, decoding?: Decoding) {
    if (!packing && bodies.end - bodies.position !== columns.bodyBytes)
      throw malformed("the payloads differ from their lengths");
    this.columns = columns;
    this.codec = codec;
    this.#memory = packing ? bodies.rest() : bodies.buffer;
    this.#start = packing ? 0 : bodies.position;
    this.#packing = packing;
    this.#decoding = decoding;
  }

  /** The bytes of memory that the chunk may come to hold, once its bodies are unpacked. */
  get weight(): number {
    return this.columns.weight + this.columns.bodyBytes;
  }

  /** Whether getting at the bodies may have to wait for a codec. */
  get isPacked(): boolean {
    return this.#packing !== undefined;
  }

  /** Whether the bodies are packed, and no reader has had any of them. */
  get isUnread(): boolean {
    return this.isPacked && this.#reads === 0;
  }

  /** Copies the bodies' bytes from `start` up to `end`, for a chunk that is not packed. */
  copyBodies(start: number, end: number, target: Uint8Array, at: number): void {
    this.#decode(start, end);
    this.#memory.copy(target, at, this.#start + start, this.#start + end);
  }

  /** Returns the bodies of all the messages. The buffer may be shared, so the caller must not change it. */
  async bodies(clock: Clock): Promise<Buffer> {
    const { bodyBytes } = this.columns;
    if (this.#packing) return this.#unpack(0, this.columns.count, clock);
    this.#decode(0, bodyBytes);
    return this.#memory.subarray(this.#start, this.#start + bodyBytes);
  }

  /** Returns a copy of the bodies of the messages at positions `from` up to `to`, which the caller may keep or change. */
  async ownBodies(from: number, to: number, clock: Clock): Promise<Buffer> {
    const { columns } = this;
    const [start, end] = [columns.bodyStart(from), columns.bodyStart(to)];
    if (this.#packing) {
      if (++this.#reads < READS_BEFORE_KEEPING) return this.#unpack(from, to, clock);
      this.#keeping ??= this.#keep(clock).finally(() => {
        this.#keeping = undefined;
      });
      await this.#keeping;
    }
    const copy = Buffer.allocUnsafeSlow(end - start);
    this.copyBodies(start, end, copy, 0);
    return copy;
  }

  async #keep(clock: Clock): Promise<void> {
    this.#memory = await this.#unpack(0, this.columns.count, clock);
    this.#packing = undefined;
  }

  async #unpack(from: number, to: number, clock: Clock): Promise<Buffer> {
    const { columns } = this;
    const packed = this.#memory;
    const [start, end] = [columns.bodyStart(from), columns.bodyStart(to)];
    if (this.#packing === "fields") {
      const { decodeFields } = await import("../fields/index.js");
      return decodeFields(packed, subjectsOf(columns), from, to, end - start, clock);
    }
    if (end - start < columns.bodyBytes) return unpackRange(packed, start, end, columns.bodyBytes, clock);
    const plain = await unpack(packed, Math.min(end, MAX_PLAIN_BYTES), clock);
    if (plain.length !== end) throw malformed("the payloads differ from their lengths");
    return plain;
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
  const shrank = codecOf(plainBodies.length > 0 ? bodies : columns) !== "none";
  return { parts: [headOf(COMPRESSIONS.indexOf(codec), columns), columns, bodies], shrank };
}

/** Like `encodeChunk`, with the bodies split into fields. It is undefined if they do not lend themselves to that. */
export async function encodeSplitChunk(
  plainColumns: Buffer,
  plainBodies: Uint8Array,
  level: number | undefined,
  clock: Clock,
): Promise<(EncodedChunk & { isMostlyText: boolean }) | undefined> {
  const { encodeFields } = await import("../fields/index.js");
  const decoded = new Columns(new ByteReader(plainColumns));
  const lengths = new Uint32Array(decoded.count).map((_, i) => decoded.bodyEnd(i) - decoded.bodyStart(i));
  const fields = await encodeFields(plainBodies, lengths, subjectsOf(decoded), level, clock);
  if (!fields) return undefined;
  const columns = await pack(plainColumns, "fields", level, clock);
  const parts = [headOf(COMPRESSIONS.indexOf("fields") | SPLIT, columns), columns, fields.packed];
  return { parts, shrank: true, isMostlyText: fields.isMostlyText };
}

function headOf(codecByte: number, columns: Uint8Array): Buffer {
  return new ByteWriter(16).u8(CHUNK_TYPE).u8(codecByte).varint(columns.length).finish();
}

function subjectsOf(columns: Columns): Uint32Array {
  const subjects = new Uint32Array(columns.count);
  for (let i = 0; i < subjects.length; i++) subjects[i] = columns.subjectPosition(i);
  return subjects;
}

export async function decodeChunk(body: Buffer, clock: Clock): Promise<Chunk> {
  const reader = new ByteReader(body);
  const type = reader.u8();
  const code = reader.u8();
  const [codec, isSplit] = [COMPRESSIONS[code & ~SPLIT], code >= SPLIT];
  if (type !== CHUNK_TYPE || !codec || (isSplit && codec !== "fields")) throw malformed("a chunk is of no known kind");
  const columns = await unpack(reader.take(reader.varint()), MAX_PLAIN_BYTES, clock);
  return new Chunk(new Columns(new ByteReader(columns)), codec, reader, isSplit ? "fields" : "bytes");
}
