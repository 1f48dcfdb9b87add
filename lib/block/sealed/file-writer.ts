// Gathers the envelopes of a sealed file in borrowed memory, and ends the file with its trailer.

import type { Protection } from "../../crypto/store-key.js";
import { borrow, giveBack } from "../../disk/buffers.js";
import type { Pacer } from "../../util/pacer.js";
import { Envelopes } from "../envelope.js";
import { encodeHeader, type FileHeader, HEADER_BYTES } from "../header.js";
import { finishFile } from "./trailer.js";

// Thousands of small envelopes share a few buffers of this size.
const SEGMENT_BYTES = 128 * 1024;

export class SealedFileWriter {
  /** The offset at which the next envelope will lie. */
  length = HEADER_BYTES;
  readonly #envelopes: Envelopes;
  readonly #segments: Buffer[];
  #open: Buffer = Buffer.alloc(0);
  #used = 0;

  constructor(header: FileHeader, protection: Protection) {
    this.#envelopes = new Envelopes(header, protection);
    this.#segments = [encodeHeader(header, protection)];
  }

  /** Adds an envelope whose body is these parts joined, and returns where it lies. */
  put(parts: readonly Uint8Array[]): { offset: number; length: number } {
    const [offset, length] = [this.length, this.#envelopes.sizeOf(parts)];
    if (this.#used + length > this.#open.length) {
      this.#closeSegment();
      this.#open = borrow(Math.max(length, SEGMENT_BYTES));
    }
    this.#envelopes.wrap(parts, offset, this.#open.subarray(this.#used, this.#used + length));
    this.#used += length;
    this.length += length;
    return { offset, length };
  }

  /** Returns the whole file in a borrowed buffer. The offsets are those of the footer and of its last section. */
  async finish(footerOffset: number, contentsOffset: number, pacer: Pacer): Promise<Buffer> {
    this.#closeSegment();
    const file = await finishFile(this.#segments, footerOffset, contentsOffset, pacer);
    for (const segment of this.#segments) giveBack(segment);
    return file;
  }

  #closeSegment(): void {
    this.#segments.push(this.#open.subarray(0, this.#used));
    this.#used = 0;
  }
}
