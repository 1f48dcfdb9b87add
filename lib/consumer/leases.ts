import type { Delivery } from "../api/consumer.js";
import { checkValue, rule, string } from "../message/options.js";
import { ignorable, report } from "./background.js";
import { copyToDeadLetter } from "./delivery/dead-letter.js";
import type { Replies } from "./delivery.js";
import type { Parts } from "./parts.js";
import type { Settler } from "./settler.js";
import type { Pending } from "./state/ack-state.js";

const DEAD_LETTER_RETRY_MS = 5000;
const DELAY = rule("milliseconds, from 0 up", (value) => Number.isFinite(value) && (value as number) >= 0);

/** How deliveries end: by a worker's reply, or by running out of time. */
export class Leases implements Replies {
  readonly #parts: Parts;
  readonly #settler: Settler;
  readonly #departures = new Set<Promise<void>>();

  constructor(parts: Parts, settler: Settler) {
    this.#parts = parts;
    this.#settler = settler;
  }

  ack({ seq, subject }: Delivery): Promise<void> {
    const { ackState, ended } = this.#parts;
    if (ended) return ignorable(Promise.reject(ended));
    if (ackState.settings.ack === "all") {
      for (const entry of ackState.pending.values()) {
        if (entry.seq >= seq) break;
        void this.#settler.settle(entry.seq, entry.subject);
      }
    }
    return this.#settler.settle(seq, subject);
  }

  nak(delivery: Delivery, delayMs: number | undefined): Promise<void> {
    return this.#reply(() => {
      if (delayMs !== undefined) checkValue(delayMs, DELAY, "delay of nak");
      const entry = this.#current(delivery);
      if (!entry) return undefined;
      const wait = delayMs === undefined ? undefined : Math.ceil(delayMs);
      return (
        this.#fail(entry, "was refused with nak", this.#parts.timetable.now(), wait) ?? this.#parts.recorder.sync()
      );
    });
  }

  term({ seq, subject }: Delivery, reason: string | undefined): Promise<void> {
    return this.#reply(() => {
      if (reason !== undefined) checkValue(reason, string, "reason of term");
      const { settings, pending } = this.#parts.ackState;
      const entry = pending.get(seq);
      if (!entry || settings.deadLetter === undefined) return this.#settler.settle(seq, subject);
      return entry.leaving ?? this.#deadLetter(entry, settings.deadLetter, reason ?? "terminated");
    });
  }

  working(delivery: Delivery): void {
    const { timetable } = this.#parts;
    const entry = this.#current(delivery);
    if (entry && timetable.isLeased(entry)) this.start(entry, timetable.now());
  }

  start(entry: Pending, now: number): void {
    this.#parts.timetable.lease(entry, now + this.#parts.ackState.settings.ackWaitMs);
  }

  /** Ends the leases whose time is up. */
  expire(now: number): void {
    const { timetable, recorder } = this.#parts;
    for (let entry = timetable.firstExpired(now); entry; entry = timetable.firstExpired(now)) {
      void this.#fail(entry, "was not acked within ackWaitMs", entry.dueAt);
      recorder.soon();
    }
  }

  /** Retires the messages that a restart or a lower `maxDeliver` has left with no delivery to come. */
  retireSpent(): void {
    const { ackState } = this.#parts;
    for (const entry of ackState.pending.values()) {
      if (entry.count < ackState.maxDeliver || entry.state === "leased" || entry.leaving) continue;
      void this.#retire(entry, entry.state === "interrupted" ? "ended in a crash" : "was not acked");
    }
  }

  /** Resolves when the messages now on their way out have gone, or failed to. */
  async idle(): Promise<void> {
    if (this.#departures.size > 0) await Promise.allSettled(this.#departures);
  }

  #reply(act: () => Promise<void> | undefined): Promise<void> {
    const replying = async (): Promise<void> => {
      if (this.#parts.ended) throw this.#parts.ended;
      await act();
    };
    return ignorable(replying());
  }

  /** A worker whose message has since gone to another no longer speaks for it. */
  #current({ seq, deliveryCount }: Delivery): Pending | undefined {
    const entry = this.#parts.ackState.pending.get(seq);
    return entry?.count === deliveryCount && !entry.leaving ? entry : undefined;
  }

  /** Plans the next delivery, or returns the message's retirement if that was its last. */
  #fail(entry: Pending, how: string, at: number, delayMs?: number): Promise<void> | undefined {
    const { ackState, timetable, bell } = this.#parts;
    if (entry.count >= ackState.maxDeliver) return this.#retire(entry, how);
    const backoff = ackState.settings.backoffMs ?? [];
    ackState.set(entry, "waiting");
    entry.waitMs = delayMs ?? backoff[Math.min(entry.count, backoff.length) - 1] ?? 0;
    timetable.retry(entry, at + entry.waitMs);
    bell.ring();
    return undefined;
  }

  #retire(entry: Pending, how: string): Promise<void> {
    const { deadLetter } = this.#parts.ackState.settings;
    if (deadLetter === undefined) return this.#track(this.#settler.giveUp(entry.seq));
    return this.#deadLetter(entry, deadLetter, `maxDeliver reached: delivery ${entry.count} ${how}`);
  }

  // Invariant: the copy is durable before the message is settled. In the other order a crash would lose it.
  #deadLetter(entry: Pending, stream: string, reason: string): Promise<void> {
    const { host, name, ackState, timetable } = this.#parts;
    const { seq, count } = entry;
    timetable.delete(entry);
    entry.leaving = copyToDeadLetter(host, stream, { consumer: name, seq, deliveries: count, reason }).then(
      () => this.#settler.settle(seq, entry.subject),
      (error) => {
        this.#settler.stay(entry, Math.min(DEAD_LETTER_RETRY_MS, ackState.settings.ackWaitMs));
        report(host, error);
        throw error;
      },
    );
    return this.#track(entry.leaving);
  }

  #track(departure: Promise<void>): Promise<void> {
    const done = (): void => void this.#departures.delete(departure);
    this.#departures.add(departure);
    departure.then(done, done);
    return departure;
  }
}
