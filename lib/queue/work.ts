// A pool of workers on one consumer. It uses only the public interface, so it serves every kind of store.

import { setMaxListeners } from "node:events";
import type { Consumer, Delivery, NakOptions, WorkHandler, WorkOptions } from "../api/consumer.js";
import type { CancelTimer, Clock } from "../disk/clock.js";
import { codeOf, StoreError } from "../message/errors.js";
import { callback, checkOptions, checkValue, integer, object, type Rules, signal } from "../message/options.js";
import { onAbort } from "../util/abort-listeners.js";
import { pause } from "../util/alarm.js";
import { warnOnce } from "../util/warn.js";
import { MAX_REASON_LENGTH } from "./dead-letter.js";
import { AckRepeater, FULL_RETRY_MS, isFull } from "./full-store.js";
import { describeFailure } from "./reason.js";
import { defaultBackoff } from "./rules.js";

export const DEFAULT_ACK_WAIT_MS = 30_000;
const FETCH_WAIT_MS = 60_000;
const RENEWALS_PER_LEASE = 3;
const RULES: Rules<WorkOptions> = { concurrency: integer(1), signal, onError: callback };

export interface WorkSource extends Pick<Consumer, "config" | "fetch"> {
  /** It aborts when the consumer is about to take no more replies. */
  readonly closing?: AbortSignal;
}

/** Does what `Consumer.work` describes. It rejects if `fetch` fails, unless the store is full or closing. */
export async function work(
  consumer: WorkSource,
  clock: Clock,
  handler: WorkHandler,
  options?: WorkOptions,
): Promise<void> {
  checkValue(handler, callback, "handler of work");
  checkOptions(options, RULES, "the options of work");
  if (consumer.config.ack === "all") {
    const problem =
      'With ack "all", the ack of one job would settle an earlier one that had failed or was still running';
    throw new StoreError("INVALID_ARGUMENT", `${problem}. Give work a consumer with explicit acks, or use consume.`);
  }
  await new WorkerPool(consumer, clock, handler, { ...options }).run();
}

/** Fetches only as many deliveries as it has free handlers for, so no lease runs on a message that waits its turn. */
class WorkerPool {
  readonly #consumer: WorkSource;
  readonly #clock: Clock;
  readonly #handler: WorkHandler;
  readonly #options: WorkOptions;
  readonly #stopping = new AbortController();
  /** These deliveries are being handled, or their replies are being stored. */
  readonly #held = new Set<Delivery>();
  /** The newest run of the handler on each sequence. It resolves with whether the message was settled. */
  readonly #runs = new Map<number, Promise<boolean>>();
  /** For each handler that is running, the way to release its job unless it has replied. */
  readonly #running = new Set<() => void>();
  readonly #warn = warnOnce();
  readonly #acks: AckRepeater;
  #failure: { error: unknown } | undefined;
  #cancelRenewal: CancelTimer | undefined;
  #wake: (() => void) | undefined;

  constructor(consumer: WorkSource, clock: Clock, handler: WorkHandler, options: WorkOptions) {
    this.#consumer = consumer;
    this.#clock = clock;
    this.#handler = handler;
    this.#options = options;
    this.#acks = new AckRepeater(clock, this.#stopping.signal);
    // Every running handler may listen to this one signal.
    setMaxListeners(0, this.#stopping.signal);
  }

  async run(): Promise<void> {
    const { signal } = this.#options;
    if (signal?.aborted) return;
    const stopListening = onAbort([signal], () => this.#stopping.abort(signal?.reason));
    const stopWatching = onAbort([this.#consumer.closing], () => this.#releaseRunning());
    await this.#fetchUntilStopped();
    while (this.#held.size > 0) await this.#nextChange();
    stopListening();
    stopWatching();
    this.#cancelRenewal?.();
    if (this.#failure) throw this.#failure.error;
  }

  async #fetchUntilStopped(): Promise<void> {
    const { concurrency = 1 } = this.#options;
    const { signal } = this.#stopping;
    let hasFetched = false;
    try {
      while (!signal.aborted) {
        // A handler is free before its reply is stored, so that the reply and the next fetch can share a sync.
        const max = Math.min(concurrency - this.#running.size, 2 * concurrency - this.#held.size);
        if (max === 0) await this.#nextChange();
        else {
          for (const delivery of await this.#fetch(max)) this.#start(delivery);
          hasFetched = true;
        }
        // Handlers that end in the same turn of the event loop share the next fetch.
        await this.#clock.nextTurn();
      }
    } catch (error) {
      if (signal.aborted) return;
      // Closing the store ends the work quietly, as it ends a `consume` loop.
      if (hasFetched && codeOf(error) === "CLOSED") this.#stopping.abort(error);
      else this.#fail(error);
    }
  }

  /** The store itself reports a fetch that found it full, since `onError` is about a delivery. */
  async #fetch(max: number): Promise<Delivery[]> {
    const { signal } = this.#stopping;
    try {
      return await this.#consumer.fetch({ max, waitMs: FETCH_WAIT_MS, signal });
    } catch (error) {
      if (!isFull(error)) throw error;
      await pause(this.#clock, FULL_RETRY_MS, signal);
      return [];
    }
  }

  #start(delivery: Delivery): void {
    this.#held.add(delivery);
    this.#scheduleRenewal();
    const run = this.#handle(delivery, this.#runs.get(delivery.seq));
    this.#runs.set(delivery.seq, run);
    void run.then(() => {
      if (this.#runs.get(delivery.seq) === run) this.#runs.delete(delivery.seq);
      this.#held.delete(delivery);
      this.#wake?.();
    });
  }

  /** Runs the handler and replies for it. Returns whether the message was settled, and never rejects. */
  async #handle(delivery: Delivery, earlierRun: Promise<boolean> | undefined): Promise<boolean> {
    const release = delivery.release.bind(delivery);
    const { ack, nak } = delivery;
    delivery.ack = () => this.#ack(delivery, () => ack.call(delivery));
    delivery.nak = (options) => nak.call(delivery, this.#withBackoff(delivery, options));
    const reply = watchReply(delivery);
    const releaseUnanswered = (): void => void (reply.stored ?? release());
    this.#running.add(releaseUnanswered);
    try {
      // A message comes again during a run if its handler has naked it, or has blocked the event loop past the lease.
      if (!earlierRun || !(await earlierRun)) await this.#handler(delivery, this.#stopping.signal);
      if (!reply.stored) void delivery.ack();
    } catch (error) {
      const { signal } = this.#stopping;
      if (!signal.aborted) void (reply.stored ?? delivery.nak({ reason: describeFailure(error).reason }));
      else if (!this.#consumer.closing?.aborted) reply.stored ??= handBack(delivery);
      if (!isAbortOf(signal, error)) this.#report(error, delivery);
    }
    this.#running.delete(releaseUnanswered);
    this.#wake?.();
    try {
      await reply.stored;
      return reply.settles;
    } catch (error) {
      this.#report(error, delivery);
      return false;
    }
  }

  /** A job that is done must not run again only because the store was full for a while. */
  #ack(delivery: Delivery, ack: () => Promise<void>): Promise<void> {
    const first = ack();
    first.catch((error) => isFull(error) && !this.#stopping.signal.aborted && this.#report(error, delivery));
    return this.#acks.repeat(first, ack);
  }

  #withBackoff(delivery: Delivery, options: number | NakOptions = {}): number | NakOptions {
    if (this.#consumer.config.backoffMs?.length || typeof options === "number" || !object.accepts(options))
      return options;
    return options.delayMs === undefined ? { ...options, delayMs: defaultBackoff(delivery.deliveryCount) } : options;
  }

  /** A close ends the leases of the jobs that are running, and those jobs have not failed. */
  #releaseRunning(): void {
    const reason: unknown = this.#consumer.closing?.reason;
    for (const release of this.#running) release();
    if (codeOf(reason) === "CLOSED") this.#stopping.abort(reason);
    else this.#fail(reason);
  }

  #scheduleRenewal(): void {
    if (this.#cancelRenewal) return;
    const ackWaitMs = this.#consumer.config.ackWaitMs ?? DEFAULT_ACK_WAIT_MS;
    this.#cancelRenewal = this.#clock.after(Math.ceil(ackWaitMs / RENEWALS_PER_LEASE), () => {
      this.#cancelRenewal = undefined;
      try {
        for (const delivery of this.#held) delivery.working();
      } catch (error) {
        this.#fail(error);
      }
      if (this.#held.size > 0) this.#scheduleRenewal();
    });
  }

  #report(error: unknown, delivery: Delivery): void {
    try {
      if (this.#options.onError) return void this.#options.onError(error, delivery);
      const { kind, reason } = describeFailure(error);
      const wayOut = "Give work an onError to hear of every failure.";
      this.#warn(
        kind,
        `Job ${delivery.seq} on ${delivery.subject} failed: ${reason.slice(0, MAX_REASON_LENGTH)}. ${wayOut}`,
      );
    } catch (thrown) {
      this.#fail(thrown);
    }
  }

  #fail(error: unknown): void {
    this.#failure ??= { error };
    this.#stopping.abort(error);
  }

  #nextChange(): Promise<void> {
    return new Promise((resolve) => {
      this.#wake = resolve;
    });
  }
}

/** Returns a job whose handler was told to stop. A NATS server may be unable to leave its delivery uncounted. */
function handBack(delivery: Delivery): Promise<void> {
  return delivery
    .release()
    .catch((error) => (codeOf(error) === "UNSUPPORTED" ? delivery.nak(0) : Promise.reject(error)));
}

/** Whether an error only says that the signal has aborted, as Node's own calls say it. */
function isAbortOf({ aborted, reason }: AbortSignal, error: unknown): boolean {
  return aborted && (error === reason || (error as Error | undefined)?.name === "AbortError");
}

/** The last reply made to a delivery, if there has been one. */
interface Reply {
  stored: Promise<void> | undefined;
  settles: boolean;
}

/** Wraps a delivery's reply methods, so that the pool can tell whether the handler has used them. */
function watchReply(delivery: Delivery): Reply {
  const reply: Reply = { stored: undefined, settles: false };
  const { ack, nak, release, term } = delivery;
  const note = (stored: Promise<void>, settles: boolean): Promise<void> => {
    reply.stored = stored;
    reply.settles = settles;
    return stored;
  };
  delivery.ack = () => note(ack.call(delivery), true);
  delivery.nak = (options) => note(nak.call(delivery, options), false);
  delivery.release = (options) => note(release.call(delivery, options), false);
  delivery.term = (reason) => note(term.call(delivery, reason), true);
  return reply;
}
