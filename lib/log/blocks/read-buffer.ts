// A pooled buffer for one span at a time, so that reads which are not cached allocate nothing.

import { MAX_FILE_BYTES } from "../../block/header.js";
import type { Span } from "../../block/span.js";
import { borrow, giveBack } from "../../disk/buffers.js";

/** The chunks that were read into the buffer are good until it is renewed or ended. */
export class ReadBuffer {
  #bytes: Buffer | undefined;

  renewFor(span: Span): Buffer {
    this.end();
    this.#bytes = borrow(Math.min(span.length, MAX_FILE_BYTES));
    return this.#bytes;
  }

  end(): void {
    if (this.#bytes) giveBack(this.#bytes);
    this.#bytes = undefined;
  }
}
