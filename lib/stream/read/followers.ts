// Where a stream's followers wait for more. They share one timer, and one listener for each abort signal.

import type { CancelTimer } from "../../disk/clock.js";
import type { Change } from "../../log/log.js";
import type { SubjectFilter } from "../../message/subjects.js";
import { onAbort } from "../../util/abort-listeners.js";
import { Alarm } from "../../util/alarm.js";
import type { StreamContext, WriteQueue } from "../context.js";
import type { Subscription, Subscriptions } from "./subscriptions.js";

/** How often a read-only store looks for more. */
const POLL_MS = 50;
/** A follower that is busy for about this long loses its subscription, so an iterator that is dropped leaves nothing. */
const BUSY_MS = 200;

/** What ends the wait of one read. */
export interface Follower {
  readonly filter: SubjectFilter | undefined;
  readonly signal: AbortSignal | undefined;
  /** The read ends at this sequence, or after this time, whether or not anything matches. */
  readonly to: number;
  readonly until: number;
}

interface Registration {
  subscription: Subscription;
  cancelDeadline: CancelTimer | undefined;
  stopListening(): void;
  /** Present while the follower waits. */
  wake: (() => void) | undefined;
}

/** A follower stays registered from one wait to the next, so that an append costs no timer and no listener. */
export class Followers {
  readonly #stream: StreamContext;
  readonly #queue: WriteQueue;
  readonly #subscriptions: Subscriptions;
  readonly #registered = new Map<Follower, Registration>();
  /** The registered followers that are not waiting. */
  readonly #busy = new Set<Follower>();
  /** No waiting follower ends before this sequence, or this time. */
  #soonest = { to: Number.POSITIVE_INFINITY, until: Number.POSITIVE_INFINITY };
  /** The alarm is also what keeps the process alive while a follower waits. */
  readonly #alarm: Alarm;
  /** The end of the log at the last commit, or in a read-only store at the last poll. */
  #seenSeq: number;
  #isPolling = false;

  constructor(stream: StreamContext, queue: WriteQueue, subscriptions: Subscriptions) {
    this.#stream = stream;
    this.#queue = queue;
    this.#subscriptions = subscriptions;
    this.#alarm = new Alarm(stream.log.env.clock, () => this.#onAlarm(), true);
    this.#seenSeq = stream.log.catalog.lastSeq;
    stream.closing.addEventListener("abort", () => this.#leaveAll());
    stream.log.watch((change) => this.#onChange(change));
  }

  /** Resolves when there may be a match, or the read may have ended. The caller has just seen the end of the log. */
  wait(follower: Follower): Promise<void> {
    if (this.#stream.closing.aborted || follower.signal?.aborted) return Promise.resolve();
    const registration = this.#registered.get(follower) ?? this.#register(follower);
    this.#busy.delete(follower);
    this.#noteEnd(follower);
    if (!this.#alarm.isSet) this.#setAlarm(BUSY_MS);
    return new Promise((resolve) => {
      registration.wake = resolve;
    });
  }

  /** The first sequence at or after `from` that may match. */
  skip(follower: Follower, from: number): number {
    return this.#registered.get(follower)?.subscription.skip(from) ?? from;
  }

  /** Resolves once every append that has been given its timestamp can be read. */
  flush(): Promise<void> {
    return this.#queue.exclusive(() => {}).catch(() => {});
  }

  /** Ends the follower's wait, and forgets it. */
  leave(follower: Follower): void {
    const registration = this.#registered.get(follower);
    if (!registration) return;
    this.#registered.delete(follower);
    this.#busy.delete(follower);
    registration.subscription.close();
    registration.cancelDeadline?.();
    registration.wake?.();
    registration.stopListening();
    if (this.#registered.size === 0) this.#alarm.clear();
  }

  #register(follower: Follower): Registration {
    const { filter, signal, until } = follower;
    const registration: Registration = {
      subscription: this.#subscriptions.subscribe(filter, () => this.#wake(follower)),
      cancelDeadline: Number.isFinite(until) ? this.#setDeadline(follower) : undefined,
      stopListening: onAbort([signal], () => this.leave(follower)),
      wake: undefined,
    };
    this.#registered.set(follower, registration);
    return registration;
  }

  /** Leaving makes the follower look at the clock, and register again if its time has not come. */
  #setDeadline(follower: Follower): CancelTimer {
    const { clock } = this.#stream.log.env;
    const delayMs = Math.min(follower.until + 1 - clock.now(), clock.recheckMs ?? Number.POSITIVE_INFINITY);
    return clock.after(delayMs, () => this.leave(follower));
  }

  #wake(follower: Follower): void {
    const registration = this.#registered.get(follower);
    if (!registration?.wake) return;
    registration.wake();
    registration.wake = undefined;
    this.#busy.add(follower);
    this.#setAlarm(BUSY_MS);
  }

  #noteEnd({ to, until }: Follower): void {
    this.#soonest.to = Math.min(this.#soonest.to, to);
    this.#soonest.until = Math.min(this.#soonest.until, until);
  }

  #onChange({ appended, rows }: Change): void {
    if (!appended || !rows) return;
    const { lastSeq, gapSeq } = this.#stream.log.catalog;
    // A gap that never held a message stands for missing markers, which may have been on any subject.
    if (gapSeq > this.#seenSeq && !rows.some(({ seq }) => seq === gapSeq)) this.#leaveAll();
    this.#seenSeq = lastSeq;
    this.#wakeEnded();
  }

  #leaveAll(): void {
    for (const follower of this.#registered.keys()) this.leave(follower);
  }

  #wakeEnded(): void {
    const { lastSeq, active } = this.#stream.log.catalog;
    if (lastSeq < this.#soonest.to && active.lastTime <= this.#soonest.until) return;
    this.#soonest = { to: Number.POSITIVE_INFINITY, until: Number.POSITIVE_INFINITY };
    for (const follower of this.#registered.keys()) {
      if (lastSeq >= follower.to || active.lastTime > follower.until) this.#wake(follower);
      else this.#noteEnd(follower);
    }
  }

  #setAlarm(delayMs: number): void {
    this.#alarm.ringWithin(this.#stream.log.env.readOnly ? POLL_MS : delayMs);
  }

  #onAlarm(): void {
    for (const follower of this.#busy) this.leave(follower);
    if (this.#registered.size === 0) return;
    this.#setAlarm(Number.POSITIVE_INFINITY);
    if (this.#stream.log.env.readOnly && !this.#isPolling) void this.#poll();
  }

  /** Looks at the disk once for all the followers. If that fails, each looks for itself, and so meets the error. */
  async #poll(): Promise<void> {
    this.#isPolling = true;
    try {
      await this.#queue.catchUp();
      const { lastSeq } = this.#stream.log.catalog;
      if (lastSeq === this.#seenSeq) return;
      this.#seenSeq = lastSeq;
    } catch {
      this.#seenSeq = 0;
    } finally {
      this.#isPolling = false;
    }
    for (const follower of this.#registered.keys()) this.#wake(follower);
  }
}
