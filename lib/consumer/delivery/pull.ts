// The two ways in which a worker asks for deliveries: `fetch` and the `consume` loop.

import type { Delivery } from "../../api/consumer.js";
import type { CancelTimer, Clock } from "../../disk/clock.js";
import { checkOptions, signal as signalRule } from "../../message/options.js";
import { AckRepeater, FULL_RETRY_MS, isFull } from "../../queue/full-store.js";
import { FETCH_RULES, type FetchOptions } from "../../queue/rules.js";
import type { ConsumerContext } from "../context.js";
import type { Condition } from "./condition.js";
import { DeliveredMessage } from "./delivered-message.js";
import type { Dispatcher, PullRequest } from "./dispatcher.js";

const DONE: IteratorResult<Delivery> = { done: true, value: undefined };

/** Serves one consumer's fetches and loops, which wait in the same way when there is nothing to deliver. */
export class Puller {
  readonly #context: ConsumerContext;
  readonly #clock: Clock;
  readonly #condition: Condition;
  readonly #dispatcher: Dispatcher;
  readonly #closing: AbortSignal;
  readonly #takes = new Set<Promise<unknown>>();
  #loops = 0;

  constructor(context: ConsumerContext, dispatcher: Dispatcher, closing: AbortSignal) {
    this.#context = context;
    this.#clock = context.source.clock;
    this.#condition = context.condition;
    this.#dispatcher = dispatcher;
    this.#closing = closing;
  }

  async fetch(options?: FetchOptions): Promise<Delivery[]> {
    checkOptions(options, FETCH_RULES, "the options of fetch");
    const { max = 100, waitMs = 0, lingerMs = 0, signal } = options ?? {};
    if (this.#context.endReason) throw this.#context.endReason;
    const isCancelled = (): boolean => Boolean(this.#context.endReason || signal?.aborted);
    const waiting = new TimeLimit(this.#clock, waitMs, this.#condition.notifyAll);
    let lingering: TimeLimit | undefined;
    const linger = async (notifications: number): Promise<boolean> => {
      lingering ??= new TimeLimit(this.#clock, lingerMs, this.#condition.notifyAll);
      if (lingering.isUp || isCancelled()) return false;
      if (notifications === this.#condition.notifications) await this.#condition.wait(signal);
      return true;
    };
    try {
      const request = { max, looping: false, isCancelled, linger: lingerMs > 0 ? linger : undefined };
      const deliveries = await this.#pull(request, signal, () => !waiting.isUp);
      if (deliveries.length > 0) return deliveries;
      // Finding nothing takes no I/O, so a caller that polls would starve the append that it waits for.
      await this.#clock.nextTurn();
      signal?.throwIfAborted();
      return [];
    } finally {
      waiting.cancel?.();
      lingering?.cancel?.();
    }
  }

  consume(options?: { signal?: AbortSignal }): AsyncIterable<Delivery> {
    checkOptions(options, { signal: signalRule }, "the options of consume");
    return { [Symbol.asyncIterator]: () => this.#loop(options?.signal) };
  }

  /** Resolves when no message is on its way to a worker. */
  async idle(): Promise<void> {
    await Promise.allSettled(this.#takes);
  }

  // This is not a generator, because a generator's `return` would queue behind a `next` that may wait for ever.
  #loop(signal: AbortSignal | undefined): AsyncIterator<Delivery> {
    const endedBefore = this.#context.endReason;
    const acks = new AckRepeater(this.#clock, signal, this.#closing);
    let finished = false;
    const isCancelled = (): boolean => finished || Boolean(this.#context.endReason || signal?.aborted);
    const finish = async (): Promise<IteratorResult<Delivery>> => {
      if (finished) return DONE;
      finished = true;
      this.#condition.notifyAll();
      if (--this.#loops === 0 && !this.#context.endReason && this.#dispatcher.dropPrefetched())
        await this.#context.journalWriter.sync().catch(() => {});
      return DONE;
    };
    const next = async (): Promise<IteratorResult<Delivery>> => {
      if (finished) return DONE;
      let value = isCancelled() ? undefined : this.#dispatcher.takeAtOnce();
      try {
        if (endedBefore) throw endedBefore;
        value ??= (await this.#pull({ max: 1, looping: true, isCancelled }, signal, () => true))[0];
        return value ? { done: false, value: DeliveredMessage.repeatAck(value, acks) } : finish();
      } catch (error) {
        await finish();
        throw error;
      }
    };
    this.#loops++;
    return { next, return: finish };
  }

  async #pull(request: PullRequest, signal: AbortSignal | undefined, mayWait: () => boolean): Promise<Delivery[]> {
    while (!request.isCancelled()) {
      const { notifications } = this.#condition;
      const take = this.#dispatcher.take(request);
      this.#takes.add(take);
      let deliveries: Delivery[];
      try {
        deliveries = await take.finally(() => this.#takes.delete(take));
      } catch (error) {
        if (!request.looping || !isFull(error)) throw error;
        await this.#waitForRoom(request, signal);
        continue;
      }
      if (deliveries.length > 0 || !mayWait()) return deliveries;
      if (notifications === this.#condition.notifications && !request.isCancelled()) await this.#condition.wait(signal);
    }
    // Closing the store ends a pull quietly, but a worker should hear that its consumer was deleted.
    if (this.#context.endReason?.code === "NOT_FOUND") throw this.#context.endReason;
    return [];
  }

  async #waitForRoom(request: PullRequest, signal: AbortSignal | undefined): Promise<void> {
    const waiting = new TimeLimit(this.#clock, FULL_RETRY_MS, this.#condition.notifyAll);
    while (!waiting.isUp && !request.isCancelled()) await this.#condition.wait(signal);
    waiting.cancel?.();
  }
}

/** A wait that starts when this is made. */
class TimeLimit {
  isUp: boolean;
  readonly cancel: CancelTimer | undefined;

  constructor(clock: Clock, ms: number, onUp: () => void) {
    const end = (): void => {
      this.isUp = true;
      onUp();
    };
    this.isUp = ms === 0;
    this.cancel = this.isUp ? undefined : clock.after(ms, end);
  }
}
