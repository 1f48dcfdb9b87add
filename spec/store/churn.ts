import { expect } from "vitest";
import { fill, noisy, range } from "../support/stores.js";

export const SMALL_BLOCKS = { blockSize: 4096, duplicateWindowMs: 1 };

/** A writer that appends, removes, seals, rewrites, merges and drops, and the record of what it has promised. */
export class Churn {
  /** All up to here is acknowledged. */
  lastSeq = 0;
  /** Removals that have been asked for, and those of them that are acknowledged. */
  doomed = new Set();
  removed = new Set();
  done = false;

  async run(stream, random, steps) {
    const remove = async (seqs, call) => {
      for (const seq of seqs) this.doomed.add(seq);
      await call();
      for (const seq of seqs) this.removed.add(seq);
    };
    try {
      for (let step = 0; step < steps; step++) {
        await fill(stream, 5 * (1 + random.below(6)), { batch: 5 });
        this.lastSeq = (await stream.state()).lastSeq;
        const [choice, digit] = [random.below(8), random.below(10)];
        const beforeSeq = Math.max(1, this.lastSeq - 100);
        const onSubject = range(1, this.lastSeq).filter((seq) => seq % 10 === digit);
        if (choice < 3) await remove(onSubject, () => stream.purge({ subject: `s.${digit}` }));
        if (choice === 3) await remove(range(1, beforeSeq - 1), () => stream.purge({ beforeSeq }));
        if (choice === 4) await stream.seal();
        if (choice % 3 === 2) await stream.reclaim();
      }
    } finally {
      this.done = true;
    }
  }

  /** Call before a look at the stream. What it returns checks the messages that the look gave. */
  promises() {
    const [lastSeq, removed] = [this.lastSeq, new Set(this.removed)];
    return (messages) => {
      const seqs = messages.map(({ seq }) => seq);
      const seen = new Set(seqs);
      expect({
        altered: messages.filter((message) => message.text() !== noisy(message.seq)).map(({ seq }) => seq),
        disordered: seqs.filter((seq, at) => seq <= seqs[at - 1]),
        missed: range(1, lastSeq).filter((seq) => !seen.has(seq) && !this.doomed.has(seq)),
        revived: seqs.filter((seq) => removed.has(seq)),
      }).toEqual({ altered: [], disordered: [], missed: [], revived: [] });
    };
  }
}
