// The chunk that a sealed block's builder is filling: its columns, its bodies so far, and its totals.

import { ByteWriter } from "../../util/bytes.js";
import type { Columns } from "../columns/reader.js";
import type { Row } from "../columns/row.js";
import { ColumnsWriter } from "../columns/writer.js";

// Of the 30 bytes that logical size adds to a message, the columns need about 2.
const UNSTORED_BYTES = 28;

export class OpenChunk {
  readonly columns = new ColumnsWriter();
  /** Roughly what the columns and the bodies come to. */
  plainBytes = 0;
  /** The bodies are those gathered, and then the run, which is still in the memory of the chunk that it came from. */
  readonly #gathered = new ByteWriter(8192);
  #run: Uint8Array | undefined;
  #runStart = 0;
  #runEnd = 0;
  /** For each subject of the block, by its number: the last chunk that named it, and its id in that chunk. */
  readonly #namedIn: number[] = [];
  readonly #ids: number[] = [];
  #number = 0;
  #names = 0;

  get isEmpty(): boolean {
    return this.columns.count === 0;
  }

  /** Adds message `i` of `source`, whose row this is. Subjects must be numbered in order of first appearance. */
  add(row: Row, source: Columns, i: number, subject: number): void {
    if (subject < this.#namedIn.length && this.#namedIn[subject] === this.#number) {
      this.columns.add(row, this.#ids[subject]);
    } else {
      const { words, starts } = source.subjects;
      const position = source.subjectPosition(i);
      this.columns.names.copy(words, starts[position], starts[position + 1] - 1);
      this.columns.add(row, 0);
      this.#namedIn[subject] = this.#number;
      this.#ids[subject] = ++this.#names;
    }
    if (row.source !== this.#run || row.start !== this.#runEnd) {
      this.gather();
      this.#run = row.source;
      this.#runStart = row.start;
    }
    this.#runEnd = row.end;
    this.plainBytes += row.size - UNSTORED_BYTES + (row.id?.length ?? 0);
  }

  /** Copies the bodies that are still in another chunk's memory, which may then be used again. */
  gather(): void {
    if (this.#run) this.#gathered.bytes(this.#run.subarray(this.#runStart, this.#runEnd));
    this.#run = undefined;
  }

  /** Returns the bodies so far, which are good until the next `add`. */
  bodies(): Uint8Array {
    this.gather();
    return this.#gathered.finish();
  }

  /** Returns the bodies, which are good until the next `add`, and starts the next chunk. A lone run is not copied. */
  takeBodies(): Uint8Array {
    if (this.#gathered.length > 0) this.gather();
    const bodies = this.#run?.subarray(this.#runStart, this.#runEnd) ?? this.#gathered.finish();
    this.#gathered.clear();
    this.#run = undefined;
    this.plainBytes = this.#names = 0;
    this.#number++;
    return bodies;
  }
}
