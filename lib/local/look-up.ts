// Looks up a scattered set of sequences in a log, in as few scans as will do.

import type { EachVisitor } from "../consumer/host.js";
import type { Log } from "../log/log.js";
import type { SeqBitmap } from "../util/seq-bitmap.js";

/** Reading on through so many other messages costs about as much as starting a new scan. */
const MAX_GAP = 64;
const MAX_SCAN = 4096;
/** A longer scan keeps out of the cache, which a million delayed messages would fill for nothing. */
const MAX_CACHED = 256;

/** Does what `ConsumerHost.visitEach` describes. */
export async function lookUpEach(log: Log, seqs: SeqBitmap, visitor: EachVisitor): Promise<void> {
  let seq = seqs.first;
  const goesOn = (): boolean => seq < Number.POSITIVE_INFINITY && !visitor.isDone?.();
  const passBelow = (end: number, tell: ((seq: number) => void) | undefined): boolean => {
    for (; seq < end && goesOn(); seq = seqs.firstFrom(seq + 1)) if (seqs.has(seq)) tell?.(seq);
    return goesOn();
  };
  while (goesOn()) {
    const from = seq;
    const to = endOfCluster(seqs, from);
    const onDamage = ({ firstSeq = from, lastSeq = to }): boolean =>
      passBelow(firstSeq, visitor.gone) && passBelow(lastSeq + 1, visitor.unreadable);
    await log.scan({ from, to, onDamage, streaming: to - from > MAX_CACHED }, ({ columns }, i) => {
      const found = columns.seqAt(i);
      if (!passBelow(found, visitor.gone)) return false;
      if (seq > found) return true;
      if (seqs.has(found)) visitor.live?.(columns.rowAt(i));
      seq = seqs.firstFrom(found + 1);
      return goesOn();
    });
    passBelow(to + 1, visitor.gone);
  }
}

/** Returns the last of the members that follow `first` closely. */
function endOfCluster(seqs: SeqBitmap, first: number): number {
  let last = first;
  // Long strides cross a dense stretch, and single steps then find its end.
  for (const stride of [MAX_GAP / 2, 1]) {
    for (let next = last; next <= last + MAX_GAP && next < first + MAX_SCAN; next = seqs.firstFrom(next + stride))
      last = next;
  }
  return last;
}
