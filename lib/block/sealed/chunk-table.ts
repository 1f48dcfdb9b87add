// The table of a sealed block's chunks, which lets a read of one message fetch only the small chunk that holds it.
//
//   | count | offset of the first | lengths | sequences skipped before each | sequences covered by each, less one |

import { ByteReader, ByteWriter, malformed } from "../../util/bytes.js";

export class ChunkTableWriter {
  count = 0;
  readonly #lengths = new ByteWriter();
  readonly #gaps = new ByteWriter();
  readonly #widths = new ByteWriter();
  #firstOffset = 0;
  #lastSeq: number;

  /** `firstSeq` is the block's. */
  constructor(firstSeq: number) {
    this.#lastSeq = firstSeq - 1;
  }

  /** Chunks must lie end to end. */
  add(offset: number, length: number, firstSeq: number, lastSeq: number): void {
    if (this.count++ === 0) this.#firstOffset = offset;
    this.#lengths.varint(length);
    this.#gaps.varint(firstSeq - this.#lastSeq - 1);
    this.#widths.varint(lastSeq - firstSeq);
    this.#lastSeq = lastSeq;
  }

  finish(): Buffer {
    const writer = new ByteWriter().varint(this.count).varint(this.#firstOffset);
    return writer.append(this.#lengths).append(this.#gaps).append(this.#widths).finish();
  }
}

export class ChunkTable {
  /** Each chunk's offset in the file, and then the end of the last. */
  readonly #offsets: Uint32Array;
  /** Each chunk's first and last sequence. */
  readonly #seqs: Float64Array;

  /** `firstSeq` is the block's. */
  constructor(bytes: Buffer, firstSeq: number) {
    const reader = new ByteReader(bytes);
    const count = reader.count();
    let offset = reader.varint();
    const [lengths, gaps, widths] = [reader.varints(count), reader.varints(count), reader.varints(count)];
    const [offsets, seqs] = [new Uint32Array(count + 1), new Float64Array(2 * count)];
    for (let at = 0, next = firstSeq; at < count; at++) {
      offsets[at] = offset;
      offset += lengths[at];
      seqs[2 * at] = next + gaps[at];
      next += gaps[at] + widths[at] + 1;
      seqs[2 * at + 1] = next - 1;
    }
    offsets[count] = offset;
    if (offset >= 2 ** 32) throw malformed("a chunk lies past the end of any file");
    this.#offsets = offsets;
    this.#seqs = seqs;
  }

  /** The bytes of memory that it holds. */
  get weight(): number {
    return 400 + this.#offsets.byteLength + this.#seqs.byteLength;
  }

  /** The number of the chunk that holds `seq`, or else of the nearest in the direction given. It is -1 if there is none. */
  find(seq: number, step: 1 | -1): number {
    const seqs = this.#seqs;
    const count = seqs.length >>> 1;
    let low = 0;
    for (let high = count; low < high; ) {
      const middle = (low + high) >>> 1;
      if (seqs[2 * middle + 1] >= seq) high = middle;
      else low = middle + 1;
    }
    if (step > 0) return low < count ? low : -1;
    return low < count && seqs[2 * low] <= seq ? low : low - 1;
  }

  offset(chunk: number): number {
    return this.#offsets[chunk];
  }

  length(chunk: number): number {
    return this.#offsets[chunk + 1] - this.#offsets[chunk];
  }

  firstSeq(chunk: number): number {
    return this.#seqs[2 * chunk];
  }

  lastSeq(chunk: number): number {
    return this.#seqs[2 * chunk + 1];
  }
}
