import type { ConsumerHost } from "./host.js";
import type { AckState } from "./state/ack-state.js";

const REMOVED_AT_ONCE = 65_536;

/** Which messages of an interest stream somebody still needs. */
export class Interest {
  readonly #host: ConsumerHost;
  readonly ledgers = new Set<AckState>();
  /** Consumers whose needs are unknown, or changing. While there is one, everything is needed. */
  readonly unknown = new Set<string>();

  constructor(host: ConsumerHost) {
    this.#host = host;
  }

  wants(subject: string): boolean {
    for (const ackState of this.ledgers) if (ackState.matches(subject)) return true;
    return this.unknown.size > 0;
  }

  readonly isNeeded = (seq: number, subject: string): boolean => {
    for (const ackState of this.ledgers) if (ackState.needs(seq, subject)) return true;
    return this.unknown.size > 0;
  };

  /** Removes every message that nobody needs. */
  async sweep(): Promise<void> {
    if (this.#host.retention() !== "interest") return;
    // Messages admitted for a consumer that has since gone must be there to be found.
    await this.#host.flush();
    await this.#remove(() => true);
  }

  /** Finishes removals that a crash cut short. Messages that no consumer matches were restored, and stay. */
  async sweepAcked(): Promise<void> {
    if (this.#host.retention() === "interest" && this.ledgers.size > 0)
      await this.#remove((subject) => this.wants(subject));
  }

  async #remove(mayGo: (subject: string) => boolean): Promise<void> {
    if (this.unknown.size > 0) return;
    let { firstSeq: from, lastSeq: to } = await this.#host.state();
    for (const ackState of this.ledgers) if (!ackState.filter) to = Math.min(to, ackState.tailStart - 1);
    while (to > 0 && from <= to) {
      const seqs: number[] = [];
      await this.#host.visit({ from, to }, (seq, subject) => {
        if (!this.isNeeded(seq, subject) && mayGo(subject)) seqs.push(seq);
        return seqs.length < REMOVED_AT_ONCE;
      });
      if (seqs.length > 0) await this.#host.remove(seqs);
      if (seqs.length < REMOVED_AT_ONCE) return;
      from = seqs[seqs.length - 1] + 1;
    }
  }
}
