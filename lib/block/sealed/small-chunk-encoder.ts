// Compresses the small chunks of one block, and chooses how large each is and whether it is seekable.

import { CHUNK_BYTES } from "../../s2-wasm/chunk-encoder.js";
import type { Dictionary } from "../../s2-wasm/dictionary.js";
import { encodeSmallChunk } from "./small-chunk.js";

// A small chunk is what a lookup reads. It grows where the data compresses so well that the fixed cost of a chunk
// would show on disk, and in an encrypted file, where each chunk also costs a call of the cipher.
const LEAST_SMALL_BYTES = 4096;
const MOST_SMALL_BYTES = 16 * 1024;
const LEAST_PACKED_BYTES = 1280;
// Large messages compress by copying from each other, so a chunk grows further until it has this many. It stops where
// the dictionary is out of reach, and sooner for messages that compress too poorly to repay the longer read.
const WANTED_MESSAGES = 16;
const MOST_PACKED_BYTES = 6 * 1024;
// Seekable chunks are hardly larger where messages resemble the dictionary as much as their neighbours, and much larger
// elsewhere. So some chunks are compressed both ways: the first few, and then one in so many.
const FIRST_TRIALS = 8;
const CHUNKS_A_TRIAL = 64;
const MOST_SEEKABLE_COST = 1.04;
// A trial counts this much less at each later one, so that the choice follows a change in the messages.
const TRIAL_DECAY = 0.875;

export class SmallChunkEncoder {
  /** The plain sizes at which the next chunk is closed, if it has enough messages and if it has not. */
  #chunkBytes: number;
  #mostChunkBytes: number;
  readonly #leastChunkBytes: number;
  readonly #level: 1 | 2;
  readonly #dictionary: Dictionary | undefined;
  #count = 0;
  /** What the chunks on trial came to, each way. */
  #ordinaryBytes = 0;
  #seekableBytes = 0;

  constructor(level: 1 | 2, dictionary: Dictionary | undefined, isEncrypted: boolean) {
    this.#level = level;
    this.#dictionary = dictionary;
    this.#leastChunkBytes = isEncrypted ? MOST_SMALL_BYTES : LEAST_SMALL_BYTES;
    this.#chunkBytes = this.#mostChunkBytes = this.#leastChunkBytes;
  }

  /** Whether a chunk of about this plain size and this many messages should be closed. */
  isFull(plainBytes: number, messages: number): boolean {
    if (plainBytes < this.#chunkBytes) return false;
    return messages >= WANTED_MESSAGES || plainBytes + plainBytes / messages > this.#mostChunkBytes;
  }

  /** Returns what `encodeSmallChunk` does. `estimatedBytes` is the figure that `isFull` was given. */
  encode(plain: Uint8Array, columnBytes: number, estimatedBytes: number): Uint8Array[] {
    const isSeekable = this.#isSeekable(plain, columnBytes);
    const parts = encodeSmallChunk(plain, columnBytes, this.#level, this.#dictionary, isSeekable);
    const ratio = estimatedBytes / parts[1].length;
    this.#chunkBytes = Math.min(MOST_SMALL_BYTES, Math.max(this.#leastChunkBytes, LEAST_PACKED_BYTES * ratio));
    this.#mostChunkBytes = Math.min(CHUNK_BYTES, MOST_PACKED_BYTES * ratio);
    return parts;
  }

  #isSeekable(plain: Uint8Array, columnBytes: number): boolean {
    // Whoever asks for level 2 wants the smallest file.
    if (this.#level === 2 || !this.#dictionary) return false;
    if (this.#count < FIRST_TRIALS || this.#count % CHUNKS_A_TRIAL === 0) {
      const sizeAs = (isSeekable: boolean): number =>
        encodeSmallChunk(plain, columnBytes, 1, this.#dictionary, isSeekable)[1].length;
      this.#ordinaryBytes = TRIAL_DECAY * this.#ordinaryBytes + sizeAs(false);
      this.#seekableBytes = TRIAL_DECAY * this.#seekableBytes + sizeAs(true);
    }
    this.#count++;
    return this.#seekableBytes <= MOST_SEEKABLE_COST * this.#ordinaryBytes;
  }
}
