// The table of a sealed block's chunks, which lets a read of one message fetch only the small chunk that holds it.
//
//   | offset of the first chunk | list of groups | entries |
//
// An entry is a chunk's length, the sequences skipped before it, and the sequences that it covers, less one. A group
// is the sums of those over neighbouring entries: their size, the chunks' length, and the sequences that they pass.
// Only the groups are decoded in advance, so that the first read from a block costs little more than any other.

import { ByteReader, ByteWriter, malformed } from "../../util/bytes.js";

const CHUNKS_A_GROUP = 8;
// What is kept of the start of each group, and of the end of the last.
const [POSITION, OFFSET, SEQ, FIELDS] = [0, 1, 2, 3];

export interface ChunkPlace {
  offset: number;
  length: number;
  firstSeq: number;
  lastSeq: number;
}

export class ChunkTableWriter {
  count = 0;
  readonly #entries = new ByteWriter();
  readonly #groups: { size: number; length: number; seqs: number }[] = [];
  #firstOffset = 0;
  #lastSeq: number;

  /** `firstSeq` is the block's. */
  constructor(firstSeq: number) {
    this.#lastSeq = firstSeq - 1;
  }

  /** Chunks must lie end to end. */
  add({ offset, length, firstSeq, lastSeq }: ChunkPlace): void {
    if (this.count === 0) this.#firstOffset = offset;
    if (this.count++ % CHUNKS_A_GROUP === 0) this.#groups.push({ size: 0, length: 0, seqs: 0 });
    const [group, before] = [this.#groups[this.#groups.length - 1], this.#entries.length];
    this.#entries
      .varint(length)
      .varint(firstSeq - this.#lastSeq - 1)
      .varint(lastSeq - firstSeq);
    group.size += this.#entries.length - before;
    group.length += length;
    group.seqs += lastSeq - this.#lastSeq;
    this.#lastSeq = lastSeq;
  }

  finish(): Buffer {
    const writer = new ByteWriter().varint(this.#firstOffset);
    writer.list(this.#groups, ({ size, length, seqs }) => writer.varint(size).varint(length).varint(seqs));
    return writer.append(this.#entries).finish();
  }
}

export class ChunkTable {
  readonly #entries: Buffer;
  readonly #groups: number;
  readonly #starts: Float64Array;
  readonly #firstSeq: number;
  /** The sequence after the last chunk's. */
  readonly #endSeq: number;
  readonly #groupsPerSeq: number;

  /** `firstSeq` is the block's. */
  constructor(bytes: Buffer, firstSeq: number) {
    const reader = new ByteReader(bytes);
    const offset = reader.varint();
    this.#groups = reader.count();
    const starts = new Float64Array(FIELDS * (this.#groups + 1));
    starts.set([0, offset, firstSeq]);
    for (let at = FIELDS; at < starts.length; at++) starts[at] = starts[at - FIELDS] + reader.varint();
    this.#starts = starts;
    this.#firstSeq = firstSeq;
    this.#endSeq = starts[FIELDS * this.#groups + SEQ];
    this.#groupsPerSeq = this.#groups / Math.max(1, this.#endSeq - firstSeq);
    this.#entries = reader.rest();
    if (starts[FIELDS * this.#groups + POSITION] !== this.#entries.length)
      throw malformed("a table differs from its sums");
  }

  /** The bytes of memory that it holds. */
  get weight(): number {
    return 600 + this.#entries.length + 2 * this.#starts.byteLength;
  }

  /** The offset in the file at which the last chunk ends. */
  get endOffset(): number {
    return this.#starts[FIELDS * this.#groups + OFFSET];
  }

  /** The chunk that holds `seq`, or else the nearest in the direction given, if there is one. */
  find(seq: number, step: 1 | -1): ChunkPlace | undefined {
    const end = this.#endSeq;
    if (seq >= end) return step > 0 || this.#groups === 0 ? undefined : this.#firstReaching(end - 1)?.place;
    const found = this.#firstReaching(seq);
    if (!found || step > 0 || found.place.firstSeq <= seq) return found?.place;
    return found.after > this.#firstSeq ? this.#firstReaching(found.after - 1)?.place : undefined;
  }

  /** The first chunk that ends at or after `seq`, and the sequence after the end of the chunk before it. */
  #firstReaching(seq: number): { place: ChunkPlace; after: number } | undefined {
    const starts = this.#starts;
    // Groups cover about as many sequences each, so a guess is nearly right, and touches less memory than a search.
    const last = this.#groups - 1;
    let group = Math.max(0, Math.min(last, Math.floor((seq - this.#firstSeq) * this.#groupsPerSeq)));
    while (group > 0 && starts[FIELDS * group + SEQ] > seq) group--;
    while (group < last && starts[FIELDS * (group + 1) + SEQ] <= seq) group++;
    const reader = new ByteReader(this.#entries, starts[FIELDS * group + POSITION] | 0);
    let offset = starts[FIELDS * group + OFFSET];
    for (let after = starts[FIELDS * group + SEQ]; !reader.done; ) {
      const length = reader.varint();
      const firstSeq = after + reader.varint();
      const lastSeq = firstSeq + reader.varint();
      if (lastSeq >= seq) return { place: { offset, length, firstSeq, lastSeq }, after };
      offset += length;
      after = lastSeq + 1;
    }
    return undefined;
  }
}
