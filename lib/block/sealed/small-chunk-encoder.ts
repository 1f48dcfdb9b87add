// Compresses the small chunks of one block, and chooses how large each is and whether it is seekable.

import type { Dictionary } from "../../s2-wasm/dictionary.js";
import { encodeSmallChunk } from "./small-chunk.js";

// A small chunk is what a lookup reads. It grows where the data compresses so well that the fixed cost of a chunk
// would show on disk, and in an encrypted file, where each chunk also costs a call of the cipher.
const LEAST_SMALL_BYTES = 4096;
const MOST_SMALL_BYTES = 16 * 1024;
const LEAST_PACKED_BYTES = 1280;
// Seekable chunks are hardly larger where messages resemble the dictionary as much as their neighbours, and much larger
// elsewhere. So some chunks are compressed both ways: the first few, and then one in so many.
const FIRST_TRIALS = 8;
const CHUNKS_A_TRIAL = 64;
const MOST_SEEKABLE_COST = 1.04;
// A trial counts this much less at each later one, so that the choice follows a change in the messages.
const TRIAL_DECAY = 0.875;

export class SmallChunkEncoder {
  /** The plain size at which the next chunk should be closed. */
  chunkBytes: number;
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
    this.chunkBytes = this.#leastChunkBytes;
  }

  /** Returns what `encodeSmallChunk` does. `estimatedBytes` is the figure that was held against `chunkBytes`. */
  encode(plain: Uint8Array, columnBytes: number, estimatedBytes: number): Uint8Array[] {
    const isSeekable = this.#isSeekable(plain, columnBytes);
    const parts = encodeSmallChunk(plain, columnBytes, this.#level, this.#dictionary, isSeekable);
    const worthwhileBytes = Math.floor((LEAST_PACKED_BYTES * estimatedBytes) / parts[1].length);
    this.chunkBytes = Math.min(MOST_SMALL_BYTES, Math.max(this.#leastChunkBytes, worthwhileBytes));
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
