// Encodes the postings of an index, which say where each term's messages are. page.ts describes the bytes.

import type { ByteWriter } from "../../util/bytes.js";
import { firstWhere } from "../../util/search.js";
import type { Span } from "../span.js";

// Ranges may be inexact, so they replace a list only where they are several times fewer, and the list is long.
const LEAST_RANGE_MESSAGES = 16;
const LEAST_MESSAGES_A_RANGE = 4;

/** Replaces what the writer holds with the postings of these sequences, and returns whether they are ranges. */
export function writePostings(
  writer: ByteWriter,
  seqs: Float64Array,
  from: number,
  to: number,
  nearby: number,
): boolean {
  writer.clear();
  let ranges = 1;
  for (let at = from + 1; at < to; at++) if (seqs[at] - seqs[at - 1] > nearby) ranges++;
  const isRanges = to - from >= Math.max(LEAST_RANGE_MESSAGES, LEAST_MESSAGES_A_RANGE * ranges);
  if (isRanges) writer.varint(to - from);
  for (let at = from, last = -1; at < to; at++) {
    const first = seqs[at];
    writer.varint(first - last - 1);
    while (isRanges && at + 1 < to && seqs[at + 1] - seqs[at] <= nearby) at++;
    last = seqs[at];
    if (isRanges) writer.varint(last - first);
  }
  return isRanges;
}

/** Like `writePostings`, with a range for each run of chunks that hold any of the sequences. Many terms share those. */
export function writeChunkRanges(
  writer: ByteWriter,
  seqs: Float64Array,
  chunks: readonly Span[],
  firstSeq: number,
): true {
  writer.clear();
  writer.varint(seqs.length);
  const chunkOf = (at: number): number => firstWhere(chunks.length, (n) => chunks[n].lastSeq >= firstSeq + seqs[at]);
  for (let at = 0, last = firstSeq - 1; at < seqs.length; ) {
    let chunk = chunkOf(at);
    const first = chunks[chunk].firstSeq;
    for (; at < seqs.length; at++) {
      if (firstSeq + seqs[at] <= chunks[chunk].lastSeq) continue;
      if (firstSeq + seqs[at] > chunks[chunk + 1].lastSeq) break;
      chunk++;
    }
    writer.varint(first - last - 1);
    last = chunks[chunk].lastSeq;
    writer.varint(last - first);
  }
  return true;
}
