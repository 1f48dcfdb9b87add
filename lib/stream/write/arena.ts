import type { Data } from "../../api/message.js";
import type { Row } from "../../block/columns/row.js";
import { borrow, giveBack } from "../../disk/buffers.js";

// Bodies are copied end to end into shared slabs: one buffer serves many, and a frame takes them in few pieces.
const SLAB_BYTES = 64 * 1024;

/** For each full slab, how many of its rows are not written yet. One that has a refused row is left to the collector. */
const unwritten = new WeakMap<Uint8Array, number>();
let slab: Buffer = Buffer.alloc(0);
let slabUsed = 0;
let slabUnwritten = 0;

/** Gives a measured row its own copy of the headers and the payload. */
export function copyBody(row: Row, data: Data): void {
  const { source: headers, headerBytes, end: length } = row;
  let target: Buffer;
  let start = 0;
  if (length > SLAB_BYTES / 4) target = Buffer.allocUnsafeSlow(length);
  else {
    if (slabUsed + length > slab.length) nextSlab();
    target = slab;
    start = slabUsed;
    slabUsed += length;
    slabUnwritten++;
  }
  if (headerBytes > 0) target.set(headers, start);
  if (typeof data === "string") target.write(data, start + headerBytes);
  else if (data !== null) target.set(data, start + headerBytes);
  row.source = target;
  row.start = start;
  row.end = start + length;
}

/** For rows that have been written, once each: their bodies may be overwritten from now on. */
export function releaseBodies(rows: readonly Row[]): void {
  for (let from = 0, to = 0; from < rows.length; from = to) {
    const { source } = rows[from];
    while (to < rows.length && rows[to].source === source) to++;
    if (source === slab) slabUnwritten -= to - from;
    else setUnwritten(source, (unwritten.get(source) ?? Number.POSITIVE_INFINITY) - (to - from));
  }
}

function nextSlab(): void {
  setUnwritten(slab, slabUnwritten);
  slab = borrow(SLAB_BYTES);
  slabUsed = slabUnwritten = 0;
}

function setUnwritten(full: Uint8Array, rows: number): void {
  if (rows === 0) giveBack(full);
  else unwritten.set(full, rows);
}
