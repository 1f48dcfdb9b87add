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
}

/** A message as blocks store it. Its body, the headers then the payload, is `source[start, end)`. */
export interface Row extends Entry {
  batchLastSeq: number;
  id: string | undefined;
  nanos: number | undefined;
  headerBytes: number;
  source: Uint8Array;
  start: number;
  end: number;
}

export function expiryOf(entry: Entry): number {
  return entry.ttlMs === undefined ? Number.POSITIVE_INFINITY : entry.time + entry.ttlMs;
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
