// Gathers messages from a block, to serve as the dictionary that its small chunks are compressed against.

import { ByteWriter } from "../../util/bytes.js";
import type { Columns } from "../columns/reader.js";

export class Sample {
  /** The bytes taken so far. */
  length = 0;
  readonly #bodies = new ByteWriter(4096);
  readonly #subjects = new Set<string>();

  /** Takes the messages at these positions, or as much of them as keeps `length` within `limit`. */
  add(columns: Columns, bodies: Buffer, positions: readonly number[], limit: number): void {
    for (const i of positions) {
      const subject = columns.subjectAt(i);
      const subjectBytes = Buffer.byteLength(subject) + 1;
      if (!this.#subjects.has(subject) && this.length + subjectBytes <= limit) {
        this.#subjects.add(subject);
        this.length += subjectBytes;
      }
      const start = columns.bodyStart(i);
      const taken = Math.min(columns.bodyEnd(i) - start, limit - this.length);
      this.#bodies.bytes(bodies.subarray(start, start + taken));
      this.length += taken;
    }
  }

  /** The subjects come last, joined as a chunk joins them, because a chunk starts with its own and near copies are short. */
  finish(): Buffer {
    return this.#bodies.bytes(Buffer.from([...this.#subjects].join("\n"))).finish();
  }
}
