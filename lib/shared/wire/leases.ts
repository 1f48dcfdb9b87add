// The deliveries of one consumer that one client holds. The holder needs them if the client dies, and the client needs
// them if the holder does.

import type { ConsumerConfig } from "../../api/consumer.js";
import type { Clock } from "../../disk/clock.js";
import type { Lease } from "../../local/backend.js";
import { DEFAULT_ACK_WAIT_MS } from "../../queue/work.js";

/** A lease that has run out is forgotten, so a worker that never replies does not make this grow. */
export class HeldLeases {
  readonly #clock: Clock;
  /** By sequence, in the order in which they end. */
  readonly #leases = new Map<number, { lease: Lease; endsAt: number }>();

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** Starts or renews a lease. */
  start(lease: Lease, { ack, ackWaitMs }: ConsumerConfig, slackMs = 0): void {
    if (ack === "none") return;
    const now = this.#forgetEnded();
    this.#leases.delete(lease[0]);
    this.#leases.set(lease[0], { lease, endsAt: now + slackMs + (ackWaitMs ?? DEFAULT_ACK_WAIT_MS) });
  }

  has([seq, deliveryCount, consumerId, releases]: Lease): boolean {
    const held = this.#leases.get(seq)?.lease;
    return held?.[1] === deliveryCount && held[2] === consumerId && held[3] === releases;
  }

  end(lease: Lease): void {
    if (this.has(lease)) this.#leases.delete(lease[0]);
  }

  list(): Lease[] {
    this.#forgetEnded();
    return [...this.#leases.values()].map(({ lease }) => lease);
  }

  /** Returns the time. */
  #forgetEnded(): number {
    const now = this.#clock.now();
    for (const [seq, { endsAt }] of this.#leases) {
      if (endsAt > now) break;
      this.#leases.delete(seq);
    }
    return now;
  }
}
