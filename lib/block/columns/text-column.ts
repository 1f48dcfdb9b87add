// A column of optional texts, such as keys or ids. It makes a string only of the entries that are asked for.

import type { ByteReader, ByteWriter } from "../../util/bytes.js";
import { wordsOf } from "./subject-list-writer.js";

export class TextColumn {
  readonly #bytes: Buffer;
  /** For each entry, where its text starts and its length plus one, which is 0 if it has none. */
  readonly #places: number[];
  #words: DataView | undefined;

  constructor(reader: ByteReader, count: number) {
    const places = new Array<number>(2 * count);
    for (let i = 0; i < count; i++) {
      const marker = reader.varint();
      places[2 * i] = reader.skip(Math.max(0, marker - 1));
      places[2 * i + 1] = marker;
    }
    this.#bytes = reader.buffer;
    this.#places = places;
  }

  /** The memory in which the texts lie. */
  get words(): DataView {
    this.#words ??= wordsOf(this.#bytes);
    return this.#words;
  }

  has(i: number): boolean {
    return this.#places[2 * i + 1] > 0;
  }

  start(i: number): number {
    return this.#places[2 * i];
  }

  /** It is 0 for an entry that has no text. */
  byteLength(i: number): number {
    return Math.max(0, this.#places[2 * i + 1] - 1);
  }

  /** Writes an entry as it is stored, without making a string of it. */
  copyTo(writer: ByteWriter, i: number): void {
    const start = this.start(i);
    writer.varint(this.#places[2 * i + 1]).copy(this.#bytes, start, start + this.byteLength(i));
  }

  text(i: number): string | undefined {
    return this.has(i) ? this.#bytes.toString("utf8", this.start(i), this.start(i) + this.byteLength(i)) : undefined;
  }
}
