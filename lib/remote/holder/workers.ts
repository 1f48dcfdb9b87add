// The consumers that one client works on: its fetches, its replies, and the leases that end if it goes.

import type { Consumer, NakOptions } from "../../api/consumer.js";
import { DeliveredMessage, type Lease } from "../../consumer/delivery/delivered-message.js";
import { checkValue, integer, listOf, oneOf, rule, string } from "../../message/options.js";
import { HeldLeases } from "../wire/leases.js";
import { type Fetched, REPLIES, type Reply } from "../wire/protocol.js";
import type { HostedStream } from "./hosted-store.js";

type FetchOptions = Parameters<Consumer["fetch"]>[0];

const LEASE_PARTS = [integer(1), integer(1), string];
const LEASE = rule(
  "a lease",
  (value) => Array.isArray(value) && LEASE_PARTS.every((part, at) => part.accepts(value[at])),
);
const LEASES = listOf(LEASE);
const REPLY = oneOf(...REPLIES);

export class Workers {
  readonly #held = new Map<HostedStream, Map<string, HeldLeases>>();

  get holdsLeases(): boolean {
    return [...this.#held.values()].some((byName) => [...byName.values()].some((held) => held.list().length > 0));
  }

  async fetch(hosted: HostedStream, name: string, options: FetchOptions, signal: AbortSignal): Promise<Fetched[]> {
    const consumer = await hosted.consumer(name);
    const deliveries = await consumer.fetch({ ...options, signal });
    const [held, { config }] = [this.#leases(hosted, name), consumer];
    return deliveries.map((delivery) => {
      const lease = DeliveredMessage.leaseOf(delivery);
      held.start(lease, config);
      return [delivery, lease];
    });
  }

  /** The delivery may have come from an earlier holder, so the reply carries all that identifies it. */
  async reply(hosted: HostedStream, name: string, lease: Lease, subject: string, reply: Reply, detail: unknown) {
    checkValue(lease, LEASE, "lease");
    checkValue(subject, string, "subject");
    checkValue(reply, REPLY, "reply");
    const consumer = await hosted.consumer(name);
    const delivery = hosted.leasesOf(name).delivery(lease, subject);
    const held = this.#leases(hosted, name);
    if (reply === "working") {
      if (held.has(lease)) held.start(lease, consumer.config);
      return delivery.working();
    }
    // The delivery checks the detail, as it checks an application's.
    if (reply === "ack") await delivery.ack();
    else await (reply === "nak" ? delivery.nak(detail as NakOptions) : delivery.term(detail as string));
    held.end(lease);
  }

  /** Gives a client that has outlived its connection the deliveries that it is still working on. */
  reclaim(hosted: HostedStream, name: string, leases: Lease[]): void {
    checkValue(leases, LEASES, "leases");
    const control = hosted.runtime.consumers.leasesOf(name);
    for (const lease of leases) if (control?.reclaim(lease)) this.#leases(hosted, name).start(lease, control.config());
  }

  /** Takes back deliveries that no worker has seen, so that they do not count. */
  giveBack(hosted: HostedStream, name: string, leases: Lease[]): void {
    checkValue(leases, LEASES, "leases");
    const control = hosted.runtime.consumers.leasesOf(name);
    if (!control) return;
    for (const lease of leases) {
      control.giveBack(lease);
      this.#leases(hosted, name).end(lease);
    }
  }

  /** Makes every message that the client holds due at once. */
  releaseAll(): void {
    for (const [{ runtime }, byName] of this.#held)
      for (const [name, held] of byName)
        for (const lease of held.list()) runtime.consumers.leasesOf(name)?.release(lease);
    this.#held.clear();
  }

  #leases(hosted: HostedStream, name: string): HeldLeases {
    let byName = this.#held.get(hosted);
    if (!byName) {
      for (const other of this.#held.keys()) if (other.runtime.closing.aborted) this.#held.delete(other);
      byName = new Map();
      this.#held.set(hosted, byName);
    }
    const held = byName.get(name) ?? new HeldLeases(hosted.runtime.log.env.clock);
    byName.set(name, held);
    return held;
  }
}
