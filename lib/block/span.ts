// A span is a stretch of a block that a scan fetches in one read: an ordinary chunk, a run of small chunks, or a run of
// frames. This file adds up what spans hold, and encodes a block's list of them.

import type { ByteReader, ByteWriter } from "../util/bytes.js";
import { arrivalOf, expiryOf, type Row } from "./columns/row.js";

/** Where a span lies in its file, and what it holds. */
export interface Span {
  offset: number;
  length: number;
  /** If the span has no messages, `firstSeq` is `lastSeq + 1`. */
  firstSeq: number;
  lastSeq: number;
  lastTime: number;
  /** `messages` and `bytes` count every stored message and its logical size, even if it has since been removed. */
  messages: number;
  bytes: number;
  /** No live message in the span reaches the end of its `ttlMs` before this time. */
  nextExpiry: number;
  /** The earliest arrival of a message whose timestamp was ahead of the clock, or Infinity if there is none. */
  oldestSkewed: number;
}

/** The two times by which expiry finds the messages that do not go in order of sequence. */
export type Deadlines = Pick<Span, "nextExpiry" | "oldestSkewed">;

/** The totals of a run of messages. */
export interface Totals extends Pick<Span, "messages" | "bytes" | "nextExpiry" | "oldestSkewed"> {
  /** The time of the last message, or undefined if there are no messages. */
  lastTime: number | undefined;
  /** One more than the arrival of the last message that has an id, or 0 if none has. */
  idsBefore: number;
  /** The latest `deliverAt`, or 0 if no message has one. */
  lastDeliverAt: number;
}

export function totalsOf(rows: readonly Row[]): Totals {
  let bytes = 0;
  let nextExpiry = Number.POSITIVE_INFINITY;
  let oldestSkewed = Number.POSITIVE_INFINITY;
  let idsBefore = 0;
  let lastDeliverAt = 0;
  for (const row of rows) {
    bytes += row.size;
    if (row.id !== undefined) idsBefore = arrivalOf(row) + 1;
    if (row.ttlMs !== undefined) nextExpiry = Math.min(nextExpiry, expiryOf(row));
    if (row.deliverAt !== undefined) lastDeliverAt = Math.max(lastDeliverAt, row.deliverAt);
    if (row.skewMs > 0) oldestSkewed = Math.min(oldestSkewed, arrivalOf(row));
  }
  return {
    messages: rows.length,
    bytes,
    nextExpiry,
    oldestSkewed,
    lastTime: rows.at(-1)?.time,
    idsBefore,
    lastDeliverAt,
  };
}

export function spanOf(
  totals: Totals,
  place: Pick<Span, "offset" | "length" | "firstSeq" | "lastSeq" | "lastTime">,
): Span {
  const { offset, length, firstSeq, lastSeq } = place;
  const { messages, bytes, nextExpiry, oldestSkewed, lastTime = place.lastTime } = totals;
  return { offset, length, firstSeq, lastSeq, lastTime, messages, bytes, nextExpiry, oldestSkewed };
}

export function joinSpans(spans: readonly Span[]): Span {
  const first = spans[0];
  const last = spans[spans.length - 1];
  const joined = { ...last, offset: first.offset, firstSeq: first.firstSeq, length: 0, messages: 0, bytes: 0 };
  for (const span of spans) {
    joined.length += span.length;
    joined.messages += span.messages;
    joined.bytes += span.bytes;
    joined.nextExpiry = Math.min(joined.nextExpiry, span.nextExpiry);
    joined.oldestSkewed = Math.min(joined.oldestSkewed, span.oldestSkewed);
  }
  return joined;
}

/**
 * Spans lie end to end, so their offsets are not stored. Sequences and times are stored as differences from the
 * previous span.
 */
export function writeSpans(writer: ByteWriter, spans: readonly Span[]): void {
  let previous = { lastSeq: 0, lastTime: 0 };
  writer.list(spans, (span) => {
    writer
      .varint(span.length)
      .varint(span.firstSeq - previous.lastSeq - 1)
      .varint(span.lastSeq + 1 - span.firstSeq);
    writer
      .varint(span.lastTime - previous.lastTime)
      .varint(span.messages)
      .varint(span.bytes)
      .deadline(span.nextExpiry)
      .deadline(span.oldestSkewed);
    previous = span;
  });
}

export function readSpans(reader: ByteReader, firstOffset: number, version: number): Span[] {
  let offset = firstOffset;
  let lastSeq = 0;
  let lastTime = 0;
  return reader.list(() => {
    const length = reader.varint();
    const firstSeq = lastSeq + 1 + reader.varint();
    lastSeq = firstSeq - 1 + reader.varint();
    lastTime += reader.varint();
    const messages = reader.varint();
    const bytes = reader.varint();
    const nextExpiry = reader.deadline();
    const oldestSkewed = version >= 2 ? reader.deadline() : Number.POSITIVE_INFINITY;
    offset += length;
    return { offset: offset - length, length, firstSeq, lastSeq, lastTime, messages, bytes, nextExpiry, oldestSkewed };
  });
}
