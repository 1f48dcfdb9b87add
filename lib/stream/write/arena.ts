// Holds the bodies of appended messages from the call until the write, so that the caller may reuse its buffers.

import type { Data } from "../../api/message.js";
import type { Row } from "../../block/columns/row.js";
import { borrow, giveBack } from "../../disk/buffers.js";

const SLAB_BYTES = 64 * 1024;

/**
 * Copies bodies end to end into slabs, which all the streams of a store share. One buffer thus serves many
 * messages, and a frame can be written from a few large pieces.
 */
export class Arena {
  /** How many rows of each full slab are not written yet. A slab with a refused row is left to the garbage collector. */
  readonly #unwritten = new WeakMap<Uint8Array, number>();
  #slab: Buffer = Buffer.alloc(0);
  #slabUsed = 0;
  #slabUnwritten = 0;

  /** Gives a measured row its own copy of the headers and the payload. */
  copyBody(row: Row, data: Data): void {
    const { source: headers, headerBytes, end: length } = row;
    let target: Buffer;
    let start = 0;
    if (length > SLAB_BYTES / 4) target = Buffer.allocUnsafeSlow(length);
    else {
      if (this.#slabUsed + length > this.#slab.length) this.#nextSlab();
      target = this.#slab;
      start = this.#slabUsed;
      this.#slabUsed += length;
      this.#slabUnwritten++;
    }
    if (headerBytes > 0) target.set(headers, start);
    if (typeof data === "string") target.write(data, start + headerBytes);
    else if (data !== null) target.set(data, start + headerBytes);
    row.source = target;
    row.start = start;
    row.end = start + length;
  }

  /** Lets the bodies of rows that have been written be overwritten. A row must be released only once. */
  release(rows: readonly Row[]): void {
    for (let from = 0, to = 0; from < rows.length; from = to) {
      const { source } = rows[from];
      while (to < rows.length && rows[to].source === source) to++;
      if (source === this.#slab) this.#slabUnwritten -= to - from;
      else this.#setUnwritten(source, (this.#unwritten.get(source) ?? Number.POSITIVE_INFINITY) - (to - from));
    }
  }

  #nextSlab(): void {
    this.#setUnwritten(this.#slab, this.#slabUnwritten);
    this.#slab = borrow(SLAB_BYTES);
    this.#slabUsed = this.#slabUnwritten = 0;
  }

  #setUnwritten(fullSlab: Uint8Array, rows: number): void {
    if (rows === 0) giveBack(fullSlab);
    else this.#unwritten.set(fullSlab, rows);
  }
}
