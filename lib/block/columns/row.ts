// The forms that a message takes inside the store: an entry, which policies look at, and a row, which blocks store.

/** A message without its headers and payload, which is all that a policy looks at. */
export interface Entry {
  seq: number;
  time: number;
  subject: string;
  /** The message's size as `logicalSize` counts it. */
  size: number;
  tombstone: boolean;
  key: string | undefined;
  ttlMs: number | undefined;
  /** No consumer is given the message before this time. */
  deliverAt: number | undefined;
  /** How far `time` was ahead of the clock at the append. It is 0 unless the clock had gone back. */
  skewMs: number;
}

/**
 * A message as blocks store it. Its body, the headers then the payload, is `source[start, end)`. Whoever makes a row
 * sets every field. They start undefined, so that the engine gives none of them the form of a small integer: if such a
 * field later took another kind of number, every new row could need converting, for as long as the process lives.
 */
export class Row implements Entry {
  seq!: number;
  time!: number;
  subject!: string;
  size!: number;
  tombstone!: boolean;
  key: string | undefined;
  ttlMs: number | undefined;
  deliverAt: number | undefined;
  skewMs!: number;
  batchLastSeq!: number;
  id: string | undefined;
  nanos: number | undefined;
  headerBytes!: number;
  source!: Uint8Array;
  start!: number;
  end!: number;
}

/** The times that few messages have, besides the timestamp that all do. */
export type OtherTimes = Pick<Row, "ttlMs" | "nanos" | "deliverAt" | "skewMs">;

/** What the clock said when the message was appended. Ages count from here, and not from the timestamp. */
export function arrivalOf(entry: Entry): number {
  return entry.time - entry.skewMs;
}

export function expiryOf(entry: Entry): number {
  return entry.ttlMs === undefined ? Number.POSITIVE_INFINITY : arrivalOf(entry) + entry.ttlMs;
}

/** Returns the rows' bodies in order. Bodies that are neighbours in memory are joined into one view. */
export function bodiesOf(rows: readonly Row[]): Uint8Array[] {
  const runs: Uint8Array[] = [];
  for (let at = 0; at < rows.length; ) {
    const { source, start } = rows[at];
    let end = rows[at++].end;
    while (at < rows.length && rows[at].source === source && rows[at].start === end) end = rows[at++].end;
    runs.push(source.subarray(start, end));
  }
  return runs;
}
