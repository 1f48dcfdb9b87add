// Pooled memory for one span at a time, so that reads which are not cached allocate nothing.

import { MAX_FILE_BYTES } from "../../block/header.js";
import { borrow, giveBack } from "../../disk/buffers.js";

/** The chunks that were read into this memory are good until `end` is called. It can then be used again. */
export class ReadBuffer {
  #taken: Buffer[] | undefined;

  take(length: number): Buffer {
    const bytes = borrow(Math.min(length, MAX_FILE_BYTES));
    if (this.#taken) this.#taken.push(bytes);
    else this.#taken = [bytes];
    return bytes;
  }

  end(): void {
    if (this.#taken) for (const bytes of this.#taken) giveBack(bytes);
    this.#taken = undefined;
  }
}
