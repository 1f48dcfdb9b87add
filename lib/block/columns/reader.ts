// Decodes the columns of a frame or chunk, which hold everything about a run of messages except their bodies.
//
// Each field has its own column of varints, because similar values side by side compress well. A column that would hold
// only defaults is left out, and its bit in `present` is clear.
//
//   | present | count | firstSeq | firstTime | subjects | lengths | the columns present, in bit order

import type { Message } from "../../api/message.js";
import { decodeHeaders } from "../../message/headers.js";
import { logicalSize, StoredMessage } from "../../message/message.js";
import { type ByteReader, malformed } from "../../util/bytes.js";
import { type Totals, totalsOf } from "../span.js";
import { type OtherTimes, Row } from "./row.js";
import { SubjectList } from "./subject-list.js";
import { TextColumn } from "./text-column.js";

export const SUBJECT_IDS = 1;
export const TIME_DELTAS = 2;
export const BATCH_ENDS = 4;
export const KEYS = 8;
export const HEADERS = 16;
export const IDS = 32;
export const TTLS = 64;
export const SEQ_GAPS = 128;
export const NANOS = 256;
export const DELAYS = 512;
export const SKEWS = 1024;

/** Roughly the memory that decoded columns hold for a message with no key or id. */
export const WEIGHT_PER_MESSAGE = 80;

const NO_BYTES = new Uint8Array();

/** The decoded columns of one run of messages, which are addressed by their position in the run. */
export class Columns {
  readonly count: number;
  /** The sequence of the first message or, if there are no messages, the next sequence to be used. */
  readonly firstSeq: number;
  /** The length of all the bodies. */
  readonly bodyBytes: number;
  readonly subjects: SubjectList;
  readonly keys: TextColumn | undefined;
  /** Whether any message has a time besides its timestamp: nanoseconds, a TTL, a delay or a skew. */
  readonly hasOtherTimes: boolean;
  readonly #firstTime: number;
  readonly #lengths: number[];
  readonly #ends: number[];
  readonly #subjectIds: number[] | undefined;
  /** Times and sequences are kept as offsets from the first message's, so that they stay small integers. */
  readonly #times: number[] | undefined;
  readonly #seqs: number[] | undefined;
  readonly #batchEnds: number[] | undefined;
  readonly #headerBytes: number[] | undefined;
  readonly ids: TextColumn | undefined;
  readonly #ttls: number[] | undefined;
  readonly #nanos: number[] | undefined;
  readonly #delays: number[] | undefined;
  readonly #skews: number[] | undefined;

  constructor(reader: ByteReader) {
    const present = reader.varint();
    const count = reader.count();
    if (present >= 2 * SKEWS || (count === 0 && present !== 0)) throw malformed("a column is unknown");
    this.count = count;
    this.hasOtherTimes = (present & (TTLS | NANOS | DELAYS | SKEWS)) !== 0;
    this.firstSeq = reader.varint();
    this.#firstTime = count > 0 ? reader.varint() : 0;
    const subjectBytes = count > 0 ? reader.varint() : 0;
    this.subjects = new SubjectList(reader.buffer, reader.skip(subjectBytes), subjectBytes);
    this.#lengths = reader.varints(count);
    this.#subjectIds = present & SUBJECT_IDS ? subjectIds(reader, count) : undefined;
    this.#times = present & TIME_DELTAS ? runningSums(reader, count, 0) : undefined;
    this.#batchEnds = present & BATCH_ENDS ? reader.varints(count) : undefined;
    this.keys = present & KEYS ? new TextColumn(reader, count) : undefined;
    this.#headerBytes = present & HEADERS ? reader.varints(count) : undefined;
    this.ids = present & IDS ? new TextColumn(reader, count) : undefined;
    this.#ttls = present & TTLS ? reader.varints(count) : undefined;
    this.#seqs = present & SEQ_GAPS ? runningSums(reader, count, 1) : undefined;
    this.#nanos = present & NANOS ? reader.varints(count) : undefined;
    this.#delays = present & DELAYS ? reader.varints(count) : undefined;
    this.#skews = present & SKEWS ? reader.varints(count) : undefined;

    const ends = new Array<number>(count);
    const batchEnds = this.#batchEnds;
    const lengths = this.#lengths;
    const headerBytes = this.#headerBytes;
    let end = 0;
    for (let i = 0, batchEnd = 0; i < count; i++) {
      end += (lengths[i] === 0 ? 0 : lengths[i] - 1) + (headerBytes ? headerBytes[i] : 0);
      ends[i] = end;
      if (!batchEnds) continue;
      if (batchEnds[i] > 0) batchEnd = this.seqAt(i) + batchEnds[i] - 1;
      batchEnds[i] = batchEnd;
    }
    this.#ends = ends;
    this.bodyBytes = end;
  }

  /** The last sequence that the log had used by the end of this run. */
  get lastSeq(): number {
    return this.count === 0 ? this.firstSeq - 1 : this.seqAt(this.count - 1);
  }

  /** Roughly how many bytes of memory the columns hold. */
  get weight(): number {
    const perMessage = WEIGHT_PER_MESSAGE + (this.keys ? 64 : 0) + (this.ids ? 64 : 0);
    return 400 + 2 * this.subjects.length + this.count * perMessage;
  }

  /** Recovery needs the totals of every frame, so plain messages are added up without visiting each one. */
  totals(): Totals {
    const { count } = this;
    if (count === 0 || this.#subjectIds || this.keys || this.#headerBytes || this.#ttls || this.#skews || this.#delays)
      return totalsOf(Array.from({ length: count }, (_, i) => this.rowAt(i, "")));
    const subjectBytes = this.subjects.length - (count - 1);
    const bytes = count * logicalSize(0, 0, 0, 0) + subjectBytes + this.bodyBytes;
    let lastId = this.ids ? count - 1 : -1;
    while (lastId >= 0 && !this.ids?.has(lastId)) lastId--;
    const idsBefore = lastId < 0 ? 0 : this.timeAt(lastId) + 1;
    const never = Number.POSITIVE_INFINITY;
    return {
      messages: count,
      bytes,
      nextExpiry: never,
      oldestSkewed: never,
      lastTime: this.timeAt(count - 1),
      idsBefore,
      lastDeliverAt: 0,
    };
  }

  /** The position of the first message at or after a sequence; `count` if there is none. */
  positionOf(seq: number): number {
    if (!this.#seqs) return Math.max(0, Math.min(this.count, seq - this.firstSeq));
    let low = 0;
    let high = this.count;
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (this.seqAt(middle) >= seq) high = middle;
      else low = middle + 1;
    }
    return low;
  }

  /** Lists the positions of the messages at or after a sequence. */
  positionsFrom(seq: number): number[] {
    const first = this.positionOf(seq);
    const positions = new Array<number>(this.count - first);
    for (let at = 0; at < positions.length; at++) positions[at] = first + at;
    return positions;
  }

  seqAt(i: number): number {
    return this.firstSeq + (this.#seqs ? this.#seqs[i] : i);
  }

  timeAt(i: number): number {
    return this.#firstTime + (this.#times ? this.#times[i] : 0);
  }

  /** Returns what the clock said when message `i` was appended. */
  arrivalAt(i: number): number {
    return this.timeAt(i) - (this.#skews ? this.#skews[i] : 0);
  }

  /** Returns the time before which no consumer is given message `i`, if it has one. */
  deliverAtOf(i: number): number | undefined {
    return this.#delays?.[i] ? decodeDelay(this.#delays[i], this.timeAt(i)) : undefined;
  }

  /** Returns the time at which the `ttlMs` of message `i` runs out. */
  expiryAt(i: number): number {
    return this.#ttls?.[i] ? this.arrivalAt(i) + this.#ttls[i] : Number.POSITIVE_INFINITY;
  }

  otherTimesAt(i: number): OtherTimes {
    return {
      ttlMs: this.#ttls?.[i] || undefined,
      nanos: this.#nanos?.[i] || undefined,
      deliverAt: this.deliverAtOf(i),
      skewMs: this.#skews ? this.#skews[i] : 0,
    };
  }

  batchLastSeqAt(i: number): number {
    return this.#batchEnds ? this.#batchEnds[i] : this.seqAt(i);
  }

  /** Returns one more than the length of the payload of message `i`, or 0 for a tombstone. */
  storedLengthAt(i: number): number {
    return this.#lengths[i];
  }

  headerBytesAt(i: number): number {
    return this.#headerBytes ? this.#headerBytes[i] : 0;
  }

  sizeAt(i: number): number {
    const subjectBytes = this.subjects.byteLength(this.subjectPosition(i));
    const keyBytes = this.keys ? this.keys.byteLength(i) : 0;
    return logicalSize(subjectBytes, keyBytes, this.headerBytesAt(i), Math.max(0, this.#lengths[i] - 1));
  }

  /** Returns the position in `subjects` of the subject of message `i`. */
  subjectPosition(i: number): number {
    return this.#subjectIds ? this.#subjectIds[i] : i;
  }

  subjectAt(i: number): string {
    return this.subjects.name(this.subjectPosition(i));
  }

  keyAt(i: number): string | undefined {
    return this.keys?.text(i);
  }

  bodyStart(i: number): number {
    return i === 0 ? 0 : this.#ends[i - 1];
  }

  bodyEnd(i: number): number {
    return this.#ends[i];
  }

  /** The row has no body. A caller that has no use for the subject can pass any string, which saves decoding it. */
  rowAt(i: number, subject: string = this.subjectAt(i)): Row {
    const { ttlMs, nanos, deliverAt, skewMs } = this.otherTimesAt(i);
    const row = new Row();
    row.seq = this.seqAt(i);
    row.time = this.timeAt(i);
    row.subject = subject;
    row.size = this.sizeAt(i);
    row.tombstone = this.#lengths[i] === 0;
    row.key = this.keyAt(i);
    row.ttlMs = ttlMs;
    row.deliverAt = deliverAt;
    row.skewMs = skewMs;
    row.batchLastSeq = this.batchLastSeqAt(i);
    row.id = this.ids?.text(i);
    row.nanos = nanos;
    row.headerBytes = this.headerBytesAt(i);
    row.source = NO_BYTES;
    row.start = this.bodyStart(i);
    row.end = this.#ends[i];
    return row;
  }

  /** The message whose body starts at `offset` in `memory`. Its payload is a view of that memory. */
  messageAt(i: number, memory: ArrayBufferLike, offset: number): Message {
    const seq = this.seqAt(i);
    const length = this.#lengths[i];
    const headerBytes = this.#headerBytes ? this.#headerBytes[i] : 0;
    const data = new Uint8Array(memory, offset + headerBytes, length === 0 ? 0 : length - 1);
    const batchLastSeq = this.#batchEnds ? this.#batchEnds[i] : seq;
    const message = new StoredMessage(seq, this.subjectAt(i), this.timeAt(i), data, length === 0, batchLastSeq);
    if (this.keys?.has(i)) message.key = this.keys.text(i);
    if (headerBytes > 0) message.headers = decodeHeaders(Buffer.from(memory, offset, headerBytes).toString());
    if (this.ids?.has(i)) message.id = this.ids.text(i);
    if (this.#ttls?.[i]) message.ttlMs = this.#ttls[i];
    if (this.#nanos?.[i]) message.nanos = this.#nanos[i];
    if (this.#delays?.[i]) message.deliverAt = this.deliverAtOf(i);
    return message;
  }
}

/**
 * Codes a `deliverAt` as a number above 0. One at or after the timestamp, as nearly all are, becomes one more than the
 * delay. An earlier one becomes a number that no delay reaches, which keeps both within a safe integer.
 */
export function encodeDelay(deliverAt: number, time: number): number {
  return deliverAt >= time ? 1 + deliverAt - time : Number.MAX_SAFE_INTEGER - deliverAt;
}

function decodeDelay(coded: number, time: number): number {
  return coded > Number.MAX_SAFE_INTEGER - time ? Number.MAX_SAFE_INTEGER - coded : time + coded - 1;
}

function runningSums(reader: ByteReader, count: number, step: number): number[] {
  const sums = reader.varints(count - 1, 1);
  for (let i = 1; i < count; i++) sums[i] += sums[i - 1] + step;
  return sums;
}

function subjectIds(reader: ByteReader, count: number): number[] {
  const ids = reader.varints(count);
  for (let i = 0, next = 0; i < count; i++) ids[i] = ids[i] === 0 ? next++ : ids[i] - 1;
  return ids;
}
