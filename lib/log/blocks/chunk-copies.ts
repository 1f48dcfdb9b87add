// Keeps the small chunks of a busy block in the cache, still compressed, once they have passed their checks. A lookup
// that finds its chunk here is spared a system call, a checksum and a decryption.

import type { ChunkPlace } from "../../block/sealed/chunk-table.js";
import { ByteReader } from "../../util/bytes.js";
import { type Cache, Slot } from "../cache.js";

// Copies pay only if chunks are read again, so a block gets them once lookups have read this share of its size.
const BUSY_SHARE = 1 / 4;

/**
 * One buffer serves the whole block, so that the collector has no object to trace for each chunk. The body of a chunk's
 * envelope lies at the envelope's offset in the file. Its first byte is its type, which is not zero for a small chunk,
 * so a zero there means that the chunk has not been copied.
 */
export class ChunkCopies extends Slot<Buffer> {
  readonly #cache: Cache;
  /** How much longer an envelope is than its body. */
  #overhead = 0;
  /** What lookups have read from the file since the cache was last asked for room. */
  #bytesRead = 0;

  constructor(cache: Cache) {
    super();
    this.#cache = cache;
  }

  /** The body of the chunk's envelope, if it is here. It is a view, since the decoder copies in all of its memory. */
  bodyAt({ offset, length }: ChunkPlace): ByteReader | undefined {
    const copies = this.get();
    return copies?.[offset] ? new ByteReader(copies.subarray(offset, offset + length - this.#overhead)) : undefined;
  }

  /** Counts a read from the file, and returns whether to `keep` the chunk. The block's last chunk ends at `endOffset`. */
  wants({ offset, length }: ChunkPlace, endOffset: number): boolean {
    this.#bytesRead += length;
    if (!this.value && this.#bytesRead > BUSY_SHARE * endOffset) {
      this.#bytesRead = 0;
      this.#cache.fillSpareRoom(this, endOffset, () => Buffer.alloc(endOffset));
    }
    return this.value !== undefined && offset + length <= this.value.length;
  }

  keep({ offset, length }: ChunkPlace, body: Uint8Array): void {
    this.#overhead = length - body.length;
    this.value?.set(body, offset);
  }

  forget(): void {
    this.#bytesRead = 0;
    this.#cache.empty(this);
  }
}
