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
      return passBelow(found, visitor.gone) && passBelow(found + 1, () => visitor.live?.(columns.rowAt(i)));
    });
    passBelow(to + 1, visitor.gone);
  }
}

/** Returns the last of the members that follow `first` closely. */
function endOfCluster(seqs: SeqBitmap, first: number): number {
  let last = first;
  for (let next = first; next <= last + MAX_GAP && next < first + MAX_SCAN; next = seqs.firstFrom(next + 1))
    last = next;
  return last;
}
