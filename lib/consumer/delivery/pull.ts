import type { Consumer, Delivery } from "../../api/consumer.js";
import { checkOptions, integer, type Rules, signal as signalRule } from "../../message/options.js";
import type { Parts } from "../parts.js";
import type { Dispatcher, Request } from "./dispatcher.js";

type FetchOptions = NonNullable<Parameters<Consumer["fetch"]>[0]>;

const FETCH_RULES: Rules<FetchOptions> = { max: integer(1), waitMs: integer(0), signal: signalRule };
const DONE: IteratorResult<Delivery> = { done: true, value: undefined };

/** The two ways to ask for deliveries, and the waiting that they share. */
export class Pulls {
  readonly #parts: Parts;
  readonly #dispatcher: Dispatcher;
  readonly #takes = new Set<Promise<unknown>>();
  #loops = 0;

  constructor(parts: Parts, dispatcher: Dispatcher) {
    this.#parts = parts;
    this.#dispatcher = dispatcher;
  }

  async fetch(options?: FetchOptions): Promise<Delivery[]> {
    checkOptions(options, FETCH_RULES, "the options of fetch");
    const { max = 100, waitMs = 0, signal } = options ?? {};
    const parts = this.#parts;
    if (parts.ended) throw parts.ended;
    let mayWait = waitMs > 0;
    const timeUp = (): void => {
      mayWait = false;
      parts.bell.ring();
    };
    const cancelTimer = mayWait ? parts.host.clock.after(waitMs, timeUp) : undefined;
    try {
      const isCancelled = (): boolean => Boolean(parts.ended || signal?.aborted);
      const deliveries = await this.#pull({ max, looping: false, isCancelled }, signal, () => mayWait);
      if (deliveries.length > 0) return deliveries;
      // Finding nothing takes no I/O, so a caller that polls would starve the append that it waits for.
      await parts.host.clock.nextTurn();
      signal?.throwIfAborted();
      return [];
    } finally {
      cancelTimer?.();
    }
  }

  consume(options?: { signal?: AbortSignal }): AsyncIterable<Delivery> {
    checkOptions(options, { signal: signalRule }, "the options of consume");
    return { [Symbol.asyncIterator]: () => this.#loop(options?.signal) };
  }

  /** Resolves when nothing is on its way to a worker. */
  async idle(): Promise<void> {
    await Promise.allSettled(this.#takes);
  }

  // Not a generator, whose `return` would queue behind a `next` that may wait for ever.
  #loop(signal: AbortSignal | undefined): AsyncIterator<Delivery> {
    const parts = this.#parts;
    const endedBefore = parts.ended;
    let finished = false;
    const isCancelled = (): boolean => finished || Boolean(parts.ended || signal?.aborted);
    const finish = async (): Promise<IteratorResult<Delivery>> => {
      if (finished) return DONE;
      finished = true;
      parts.bell.ring();
      if (--this.#loops === 0 && !parts.ended && this.#dispatcher.rest()) await parts.recorder.sync().catch(() => {});
      return DONE;
    };
    const next = async (): Promise<IteratorResult<Delivery>> => {
      if (finished) return DONE;
      let value = isCancelled() ? undefined : this.#dispatcher.takeAtOnce();
      try {
        if (endedBefore) throw endedBefore;
        value ??= (await this.#pull({ max: 1, looping: true, isCancelled }, signal, () => true))[0];
        return value ? { done: false, value } : finish();
      } catch (error) {
        await finish();
        throw error;
      }
    };
    this.#loops++;
    return { next, return: finish };
  }

  async #pull(request: Request, signal: AbortSignal | undefined, mayWait: () => boolean): Promise<Delivery[]> {
    const { bell } = this.#parts;
    while (!request.isCancelled()) {
      const { rings } = bell;
      const take = this.#dispatcher.take(request);
      this.#takes.add(take);
      const deliveries = await take.finally(() => this.#takes.delete(take));
      if (deliveries.length > 0 || !mayWait()) return deliveries;
      if (rings === bell.rings && !request.isCancelled()) await bell.sleep(signal);
    }
    // Closing is an orderly end, but a worker should hear that its consumer is gone.
    if (this.#parts.ended?.code === "NOT_FOUND") throw this.#parts.ended;
    return [];
  }
}
