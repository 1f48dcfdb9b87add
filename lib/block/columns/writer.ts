// Encodes the columns of a frame or chunk. Their layout is drawn in reader.ts.

import { ByteWriter } from "../../util/bytes.js";
import {
  BATCH_ENDS,
  type Columns,
  DELAYS,
  encodeDelay,
  HEADERS,
  IDS,
  KEYS,
  NANOS,
  SEQ_GAPS,
  SKEWS,
  SUBJECT_IDS,
  TIME_DELTAS,
  TTLS,
} from "./reader.js";
import type { OtherTimes, Row } from "./row.js";
import { SubjectListWriter } from "./subject-list-writer.js";

/** A column whose entries are a zero byte unless they are written. */
class Column {
  readonly bit: number;
  readonly #bytes = new ByteWriter();
  #entries = 0;

  constructor(bit: number) {
    this.bit = bit;
  }

  get isEmpty(): boolean {
    return this.#entries === 0;
  }

  /** Returns the writer, positioned for entry `index`, which must come after every entry written so far. */
  at(index: number): ByteWriter {
    if (index > this.#entries) this.#bytes.zeros(index - this.#entries);
    this.#entries = index + 1;
    return this.#bytes;
  }

  writeTo(writer: ByteWriter, entries: number): void {
    writer.append(this.#bytes).zeros(entries - this.#entries);
  }

  clear(): void {
    this.#bytes.clear();
    this.#entries = 0;
  }
}

/** Encodes what `Columns` decodes, a row at a time. The caller puts each subject that is new to it in `names`. */
export class ColumnsWriter {
  readonly names = new SubjectListWriter();
  count = 0;
  firstSeq = 0;
  lastSeq = 0;
  lastTime = 0;
  #firstTime = 0;
  #batchEnd = 0;
  #hasBatches = false;
  readonly #lengths = new ByteWriter();
  readonly #subjectIds = new Column(SUBJECT_IDS);
  readonly #timeDeltas = new Column(TIME_DELTAS);
  readonly #batchEnds = new Column(BATCH_ENDS);
  readonly #keys = new Column(KEYS);
  readonly #headers = new Column(HEADERS);
  readonly #ids = new Column(IDS);
  readonly #ttls = new Column(TTLS);
  readonly #seqGaps = new Column(SEQ_GAPS);
  readonly #nanos = new Column(NANOS);
  readonly #delays = new Column(DELAYS);
  readonly #skews = new Column(SKEWS);
  readonly #optional = [
    this.#subjectIds,
    this.#timeDeltas,
    this.#batchEnds,
    this.#keys,
    this.#headers,
    this.#ids,
    this.#ttls,
    this.#seqGaps,
    this.#nanos,
    this.#delays,
    this.#skews,
  ];

  /** `subjectId` is 0 for the next name not yet used, or else that name's position plus one. */
  add(row: Row, subjectId: number): void {
    const length = row.tombstone ? 0 : 1 + row.end - row.start - row.headerBytes;
    const at = this.#addNumbers(row.seq, row.time, row.batchLastSeq, length, row.headerBytes, subjectId);
    if (row.key !== undefined) this.#keys.at(at).optionalText(row.key);
    if (row.id !== undefined) this.#ids.at(at).optionalText(row.id);
    this.#addOtherTimes(at, row);
  }

  /** Like `add`, for message `i` of other columns. Its key and its id are copied as bytes. */
  copy(source: Columns, i: number, subjectId: number): void {
    const at = this.#addNumbers(
      source.seqAt(i),
      source.timeAt(i),
      source.batchLastSeqAt(i),
      source.storedLengthAt(i),
      source.headerBytesAt(i),
      subjectId,
    );
    if (source.keys?.has(i)) source.keys.copyTo(this.#keys.at(at), i);
    if (source.ids?.has(i)) source.ids.copyTo(this.#ids.at(at), i);
    if (source.hasOtherTimes) this.#addOtherTimes(at, source.otherTimesAt(i));
  }

  /** Returns the columns and resets the writer. If there are no rows, `nextSeq` is stored as the first sequence. */
  finish(nextSeq = 0): Buffer {
    const writer = new ByteWriter(64 + this.names.length + 6 * this.count);
    return (this.count === 0 ? writer.varint(0).varint(0).varint(nextSeq) : this.writeTo(writer)).finish();
  }

  /** Adds the columns of at least one row to `writer`, and resets this one. */
  writeTo(writer: ByteWriter): ByteWriter {
    const { count, names } = this;
    if (!this.#hasBatches) this.#batchEnds.clear();
    let present = 0;
    for (const column of this.#optional) if (!column.isEmpty) present |= column.bit;
    writer.varint(present).varint(count).varint(this.firstSeq).varint(this.#firstTime);
    writer
      .varint(names.length - 1)
      .copy(names.bytes, 0, names.length - 1)
      .append(this.#lengths);
    for (const column of this.#optional) {
      if (column.isEmpty) continue;
      column.writeTo(writer, column.bit & (TIME_DELTAS | SEQ_GAPS) ? count - 1 : count);
      column.clear();
    }
    this.#lengths.clear();
    this.count = names.length = this.#batchEnd = 0;
    this.#hasBatches = false;
    return writer;
  }

  /** Starts the next message, and returns its position. */
  #addNumbers(
    seq: number,
    time: number,
    batchLastSeq: number,
    length: number,
    headerBytes: number,
    subjectId: number,
  ): number {
    const i = this.count++;
    if (i === 0) {
      this.firstSeq = seq;
      this.#firstTime = time;
    } else {
      if (time !== this.lastTime) this.#timeDeltas.at(i - 1).varint(time - this.lastTime);
      if (seq !== this.lastSeq + 1) this.#seqGaps.at(i - 1).varint(seq - this.lastSeq - 1);
    }
    this.lastSeq = seq;
    this.lastTime = time;
    this.#lengths.varint(length);
    if (subjectId > 0) this.#subjectIds.at(i).varint(subjectId);
    // A 0 means that the message continues the previous batch. Otherwise the entry is one more than the distance to the
    // end of the message's batch.
    if (batchLastSeq !== this.#batchEnd) this.#batchEnds.at(i).varint(1 + batchLastSeq - seq);
    this.#batchEnd = batchLastSeq;
    if (batchLastSeq !== seq) this.#hasBatches = true;
    if (headerBytes > 0) this.#headers.at(i).varint(headerBytes);
    return i;
  }

  #addOtherTimes(i: number, { ttlMs, nanos, deliverAt, skewMs }: OtherTimes): void {
    if (ttlMs !== undefined) this.#ttls.at(i).varint(ttlMs);
    if (nanos !== undefined) this.#nanos.at(i).varint(nanos);
    if (deliverAt !== undefined) this.#delays.at(i).varint(encodeDelay(deliverAt, this.lastTime));
    if (skewMs > 0) this.#skews.at(i).varint(skewMs);
  }
}
