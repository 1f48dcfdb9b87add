// Interest retention, under which a stream keeps a message only while some consumer has yet to ack it.

import type { AckStates } from "./ack-states.js";
import type { ConsumerSource } from "./source.js";

const REMOVED_AT_ONCE = 65_536;

/** Sweeps a stream for the messages that none of its consumers needs. */
export class Interest {
  readonly #source: ConsumerSource;
  readonly #ackStates: AckStates;

  constructor(source: ConsumerSource, ackStates: AckStates) {
    this.#source = source;
    this.#ackStates = ackStates;
  }

  /** Removes every message that nobody needs. */
  async sweep(): Promise<void> {
    if (this.#source.retention !== "interest") return;
    // An append admitted for a consumer that has since gone must be committed first, or the sweep would miss it.
    await this.#source.flush();
    await this.#remove(() => true);
  }

  /** Finishes removals that a crash cut short. A message that no consumer matches came from `restore`, and stays. */
  async sweepAcked(): Promise<void> {
    if (this.#source.retention === "interest" && this.#ackStates.size > 0)
      await this.#remove((subject) => this.#ackStates.wants(subject));
  }

  async #remove(mayGo: (subject: string) => boolean): Promise<void> {
    if (this.#ackStates.unknown.size > 0) return;
    let { firstSeq: from, lastSeq: to } = await this.#source.state();
    for (const ackState of this.#ackStates) if (!ackState.filter) to = Math.min(to, ackState.tailStart - 1);
    while (to > 0 && from <= to) {
      const seqs: number[] = [];
      await this.#source.visit({ from, to }, ({ seq, subject }) => {
        if (!this.#ackStates.isNeeded(seq, subject) && mayGo(subject)) seqs.push(seq);
        return seqs.length < REMOVED_AT_ONCE;
      });
      if (seqs.length > 0) await this.#source.remove(seqs);
      if (seqs.length < REMOVED_AT_ONCE) return;
      from = seqs[seqs.length - 1] + 1;
    }
  }
}
