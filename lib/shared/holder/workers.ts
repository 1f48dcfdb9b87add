// The consumers that one client works on: its fetches, its replies, and the leases that end if it goes.

import type { Consumer, ConsumerConfig, Delivery, NakOptions } from "../../api/consumer.js";
import { DeliveredMessage, type Lease } from "../../local/backend.js";
import { checkValue, integer, listOf, oneOf, rule, string } from "../../message/options.js";
import type { ReleaseOptions } from "../../queue/rules.js";
import { HeldLeases } from "../wire/leases.js";
import { type Fetched, REPLIES, type Reply } from "../wire/protocol.js";
import type { HostedStream } from "./hosted-store.js";

type FetchOptions = Parameters<Consumer["fetch"]>[0];

const LONG_WAIT_MS = 3_600_000;
const LEASE_PARTS = [integer(1), integer(1), string, integer(0)];
const LEASE = rule(
  "a lease",
  (value) => Array.isArray(value) && LEASE_PARTS.every((part, at) => part.accepts(value[at])),
);
const LEASES = listOf(LEASE);
const SLACK = integer(0);
const REPLY = oneOf(...REPLIES);

/** Tells the client which of its deliveries from a stream have been deleted. */
export type TellDeletion = (stream: string, seqs: number[]) => void;

export class Workers {
  readonly #tellDeletion: TellDeletion;
  readonly #unwatch = new Map<HostedStream, () => void>();
  #isWatching = true;
  readonly #held = new Map<HostedStream, Map<string, HeldLeases>>();
  /** For each consumer that the client loops over, a loop that takes nothing. It keeps what the steps have read ahead. */
  readonly #loops = new Map<Consumer, { hosted: HostedStream; loop: AsyncIterator<Delivery> }>();

  constructor(tellDeletion: TellDeletion) {
    this.#tellDeletion = tellDeletion;
  }

  get holdsLeases(): boolean {
    return [...this.#held.values()].some((byName) => [...byName.values()].some((held) => held.list().length > 0));
  }

  async fetch(hosted: HostedStream, name: string, options: FetchOptions, signal: AbortSignal): Promise<Fetched[]> {
    const consumer = await hosted.consumer(name);
    return this.#hold(hosted, name, consumer.config, await consumer.fetch({ ...options, signal }));
  }

  /** Takes one step of a client's `consume` loop. The reading ahead happens here, so most steps need no sync. */
  async next(hosted: HostedStream, name: string, signal: AbortSignal): Promise<Fetched[]> {
    const consumer = await hosted.consumer(name);
    signal.throwIfAborted();
    // Without acks there is no lease to resume, so only the journal can keep a takeover from repeating a delivery.
    // An ack for all must cover earlier deliveries whose leases nobody resumes, so the journal must have those too.
    const { ack } = consumer.config;
    if (ack === "none" || ack === "all") return this.fetch(hosted, name, { max: 1, waitMs: LONG_WAIT_MS }, signal);
    if (!this.#loops.has(consumer)) {
      this.endLoops(hosted, name);
      this.#loops.set(consumer, { hosted, loop: consumer.consume()[Symbol.asyncIterator]() });
    }
    for await (const delivery of consumer.consume({ signal }))
      return this.#hold(hosted, name, consumer.config, [delivery]);
    return [];
  }

  /** Lets go of what has been read ahead for the client from this consumer, and from streams that have closed. */
  endLoops(stream: HostedStream, name: string): void {
    for (const [consumer, { hosted, loop }] of this.#loops) {
      if (!hosted.backend.closing.aborted && (hosted !== stream || consumer.name !== name)) continue;
      this.#loops.delete(consumer);
      void loop.return?.();
    }
  }

  /** The delivery may have come from an earlier holder, so the reply carries all that identifies it. */
  async reply(hosted: HostedStream, name: string, lease: Lease, subject: string, reply: Reply, detail: unknown) {
    checkValue(lease, LEASE, "lease");
    checkValue(subject, string, "subject");
    checkValue(reply, REPLY, "reply");
    await hosted.consumer(name);
    const control = hosted.leasesOf(name);
    if (control.isUnrecorded(lease) && control.resumeLease(lease)) await control.finishResuming();
    const delivery = control.delivery(lease, subject);
    const held = this.#leases(hosted, name);
    // The delivery checks the detail, as it checks an application's.
    if (reply === "ack") await delivery.ack();
    else if (reply === "release") await delivery.release(detail as ReleaseOptions);
    else await (reply === "nak" ? delivery.nak(detail as NakOptions) : delivery.term(detail as string));
    held.end(lease);
  }

  renew(hosted: HostedStream, name: string, lease: Lease, slackMs: number): void {
    checkValue(lease, LEASE, "lease");
    checkValue(slackMs, SLACK, "slack of a renewal");
    const control = hosted.backend.leasesOf(name);
    if (control?.renew(lease, slackMs)) this.#leases(hosted, name).start(lease, control.config(), slackMs);
  }

  /** Gives a client that has outlived its connection the deliveries that it is still working on. */
  async resumeLeases(hosted: HostedStream, name: string, leases: Lease[]): Promise<void> {
    checkValue(leases, LEASES, "leases");
    const control = hosted.backend.leasesOf(name);
    control?.expireAfter(hosted.readRenewals);
    for (const lease of leases)
      if (control?.resumeLease(lease)) this.#leases(hosted, name).start(lease, control.config());
    void this.#tellOfGone(hosted, leases).catch(() => {});
    if (!leases.some((lease) => control?.isUnrecorded(lease))) return;
    await hosted.consumer(name);
    await control?.finishResuming();
  }

  /** Ends deliveries that a closing client has left unanswered. They count. */
  abandonLeases(hosted: HostedStream, name: string, leases: Lease[]): void {
    checkValue(leases, LEASES, "leases");
    const control = hosted.backend.leasesOf(name);
    if (!control) return;
    for (const lease of leases) {
      control.interrupt(lease);
      this.#leases(hosted, name).end(lease);
    }
  }

  /** Makes every message that the client holds due at once. Its delivery counts unless it is given back. */
  endAll(how: "interrupt" | "giveBack"): void {
    for (const [{ backend }, byName] of this.#held)
      for (const [name, held] of byName) for (const lease of held.list()) backend.leasesOf(name)?.[how](lease);
    this.#held.clear();
    for (const { loop } of this.#loops.values()) void loop.return?.();
    this.#loops.clear();
  }

  stopWatching(): void {
    this.#isWatching = false;
    for (const unwatch of this.#unwatch.values()) unwatch();
    this.#unwatch.clear();
  }

  /** The client has heard of no deletion while it had no connection. */
  async #tellOfGone({ backend }: HostedStream, leases: Lease[]): Promise<void> {
    const gone: number[] = [];
    for (const [seq] of leases) if (!(await backend.get(seq))) gone.push(seq);
    if (gone.length > 0 && this.#isWatching) this.#tellDeletion(backend.name, gone);
  }

  #watchDeletions(hosted: HostedStream, byName: Map<string, HeldLeases>): void {
    const unwatch = hosted.backend.watchDeletions((isDeleted) => {
      const seqs = [...byName.values()].flatMap((held) => held.list().map(([seq]) => seq)).filter(isDeleted);
      if (seqs.length > 0) this.#tellDeletion(hosted.backend.name, seqs);
    });
    this.#unwatch.set(hosted, unwatch);
  }

  #hold(hosted: HostedStream, name: string, config: ConsumerConfig, deliveries: Delivery[]): Fetched[] {
    const held = this.#leases(hosted, name);
    return deliveries.map((delivery) => {
      const lease = DeliveredMessage.leaseOf(delivery);
      held.start(lease, config);
      return [delivery, lease];
    });
  }

  #leases(hosted: HostedStream, name: string): HeldLeases {
    let byName = this.#held.get(hosted);
    if (!byName) {
      for (const map of [this.#held, this.#unwatch])
        for (const other of map.keys()) if (other.backend.closing.aborted) map.delete(other);
      byName = new Map();
      this.#held.set(hosted, byName);
      if (this.#isWatching) this.#watchDeletions(hosted, byName);
    }
    const held = byName.get(name) ?? new HeldLeases(hosted.backend.clock);
    byName.set(name, held);
    return held;
  }
}
