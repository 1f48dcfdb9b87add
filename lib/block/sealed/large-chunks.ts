// Decides how far the chunks of a cold block grow, and encodes them.
//
// A larger chunk compresses better, but a lookup has to decode it and damage loses all of it. Both costs follow its
// compressed size, so a chunk is bounded by that too. S2 is quick enough to estimate it while the chunk is filled.

import { type Compression, LARGE_PIECE_BYTES } from "../../codec/index.js";
import type { Clock } from "../../disk/clock.js";
import { encodeElements } from "../../s2-wasm/engine.js";
import { type EncodedChunk, encodeChunk, encodeSplitChunk } from "../chunk.js";
import type { OpenChunk } from "./open-chunk.js";

// A chunk of fields takes longer to decode than another of its size, and gains less from growing.
const FIELDS_BOUNDS = { bodyBytes: 2 * 1024 * 1024, s2Bytes: 96 * 1024 };
// Text is quicker to decode, and goes on gaining from more to copy from.
const TEXT_BOUNDS = { ...FIELDS_BOUNDS, s2Bytes: 512 * 1024 };
const OTHER_BOUNDS = { bodyBytes: LARGE_PIECE_BYTES, s2Bytes: 256 * 1024 };
// Free text needs this much to copy from, however poorly S2 compresses it.
const LEAST_BYTES = 256 * 1024;
const NOISE_SHARE = 0.95;
// A lookup decodes the columns of every message in its chunk.
const MOST_MESSAGES = 16_384;
// Subjects, keys and ids are not put through S2, but taken to shrink this many times.
const NAMES_RATIO = 4;
// Splitting does not pay for all messages. So a chunk is also compressed whole, and the smaller is kept, unless the
// last that was tried both ways was this much smaller split, and this one has shrunk about as well as that did.
const CLEAR_WIN = 0.9;
const AS_WELL = 1.25;

export class LargeChunks {
  /** How much of the open chunk's bodies has been estimated, and what S2 made of that. */
  #measuredBytes = 0;
  #s2Bytes = 0;
  /** A split chunk that takes less than this share of its plain size needs no trial. */
  #trustedShare = 0;
  /** The chunk before tells what to expect of the open one. */
  #fieldsBounds = FIELDS_BOUNDS;

  /** Whether the open chunk may grow until its bodies take `bodyBytes`. */
  mayGrow(chunk: OpenChunk, bodyBytes: number, codec: Compression): boolean {
    const bodies = chunk.bodies();
    const most = codec === "fields" ? this.#fieldsBounds : OTHER_BOUNDS;
    if (Math.max(bodies.length, bodyBytes) > most.bodyBytes || chunk.columns.count >= MOST_MESSAGES) return false;
    if (bodies.length > this.#measuredBytes)
      this.#s2Bytes += encodeElements(bodies.subarray(this.#measuredBytes), 1).length;
    this.#measuredBytes = bodies.length;
    const nameBytes = chunk.plainBytes - bodies.length;
    return chunk.plainBytes < LEAST_BYTES || this.#s2Bytes + nameBytes / NAMES_RATIO < most.s2Bytes;
  }

  /** Encodes the open chunk, and starts on the next. */
  async encode(
    columns: Buffer,
    bodies: Uint8Array,
    codec: Compression,
    level: number | undefined,
    clock: Clock,
  ): Promise<EncodedChunk> {
    this.#measuredBytes = this.#s2Bytes = 0;
    const split = codec === "fields" ? await encodeSplitChunk(columns, bodies, level, clock) : undefined;
    this.#fieldsBounds = split?.isMostlyText === false ? FIELDS_BOUNDS : TEXT_BOUNDS;
    const share = split ? sizeOf(split) / bodies.length : Number.POSITIVE_INFINITY;
    if (split && share < this.#trustedShare) return split;
    const whole = await encodeChunk(columns, bodies, codec, level, clock, true);
    // Larger chunks of what does not compress would only put more at risk.
    if (sizeOf(whole) > NOISE_SHARE * bodies.length) this.#fieldsBounds = FIELDS_BOUNDS;
    if (!split) return whole;
    this.#trustedShare = sizeOf(split) < CLEAR_WIN * sizeOf(whole) ? AS_WELL * share : 0;
    return sizeOf(split) < sizeOf(whole) ? split : whole;
  }
}

function sizeOf({ parts }: EncodedChunk): number {
  return parts.reduce((sum, part) => sum + part.length, 0);
}
