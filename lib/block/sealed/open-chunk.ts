// The chunk that a sealed block's builder is filling: its columns, its bodies so far, and its totals.

import { ByteWriter } from "../../util/bytes.js";
import { withRoom } from "../../util/typed-arrays.js";
import type { Columns } from "../columns/reader.js";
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
  /** For each message of the chunk, the position of its subject among the chunk's names, plus one. */
  #subjectIds = new Int32Array(64);
  #names = 0;

  get isEmpty(): boolean {
    return this.columns.count === 0;
  }

  /** Adds message `i` of `source`, given its logical size, and how many messages back its subject was last used. */
  add(source: Columns, bodies: Uint8Array, i: number, distance: number, size: number): void {
    const { count } = this.columns;
    const subjectId = distance <= count ? this.#subjectIds[count - distance] : 0;
    if (count === this.#subjectIds.length) this.#subjectIds = withRoom(this.#subjectIds, count + 1);
    this.#subjectIds[count] = subjectId || ++this.#names;
    if (subjectId === 0) {
      const { words, starts } = source.subjects;
      const position = source.subjectPosition(i);
      this.columns.names.copy(words, starts[position], starts[position + 1] - 1);
    }
    this.columns.copy(source, i, subjectId);
    const start = source.bodyStart(i);
    if (bodies !== this.#run || start !== this.#runEnd) {
      this.gather();
      this.#run = bodies;
      this.#runStart = start;
    }
    this.#runEnd = source.bodyEnd(i);
    this.plainBytes += size - UNSTORED_BYTES + (source.ids ? source.ids.byteLength(i) : 0);
  }

  /** Copies the bodies that are still in another chunk's memory, which may then be used again. */
  gather(): void {
    if (this.#run) this.#gathered.copy(this.#run, this.#runStart, this.#runEnd);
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
    return bodies;
  }
}
