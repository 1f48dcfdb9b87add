// Puts one durable consumer together from its state and its delivery classes, and starts and closes them.

import type { Consumer, ConsumerState, Unsettled as Listed } from "../api/consumer.js";
import type { StoreError } from "../message/errors.js";
import { drained } from "../queue/drained.js";
import { checkRetry, listUnsettled, type PageRequest } from "../queue/unsettled.js";
import { work } from "../queue/work.js";
import { setWorkSource } from "../queue/work-source.js";
import { invariant } from "../util/invariant.js";
import { sameJson } from "../util/same-json.js";
import type { AckStates } from "./ack-states.js";
import { configOf, type Settings } from "./config.js";
import type { ConsumerContext, ConsumerCounts } from "./context.js";
import { Acks } from "./delivery/acks.js";
import { Condition } from "./delivery/condition.js";
import { Dispatcher } from "./delivery/dispatcher.js";
import { Leases } from "./delivery/leases.js";
import { Puller } from "./delivery/pull.js";
import { Unsettled } from "./delivery/unsettled.js";
import { unsettledPage } from "./listing.js";
import { stateOf } from "./position.js";
import type { ConsumerSource } from "./source.js";
import type { AckState } from "./state/ack-state.js";
import type { Journal } from "./state/journal.js";
import { JournalWriter } from "./state/journal-writer.js";

const owners = new WeakMap<Consumer, DurableConsumer>();

/** Returns the consumer behind the object that the application holds. */
export function ownerOf(handle: Consumer): DurableConsumer {
  const consumer = owners.get(handle);
  invariant(consumer !== undefined, "only the process that holds the consumers reaches behind their public objects");
  return consumer;
}

/** Does what `DurableConsumer.redeliver` describes, given the object that the application holds. */
export function redeliver(handle: Consumer, seq: number): Promise<boolean> {
  return ownerOf(handle).redeliver(seq);
}

/** A consumer whose state is in memory. It has no timer and no listener until it is first used. */
export class DurableConsumer {
  readonly ackState: AckState;
  readonly leases: Leases;
  readonly #context: ConsumerContext;
  readonly #ackStates: AckStates;
  readonly #unsettled: Unsettled;
  readonly #acks: Acks;
  readonly #dispatcher: Dispatcher;
  readonly #puller: Puller;
  readonly #handle: Consumer;
  readonly #closing = new AbortController();
  #unwatch: (() => void) | undefined;

  constructor(
    name: string,
    source: ConsumerSource,
    ackState: AckState,
    journal: Journal,
    ackStates: AckStates,
    reset: Consumer["reset"],
  ) {
    const context: ConsumerContext = {
      name,
      source,
      ackState,
      journalWriter: new JournalWriter(source, ackState, journal),
      condition: new Condition(source.clock),
      stats: { delivered: 0, redelivered: 0, acked: 0, deadLettered: 0 },
      removals: undefined,
      endReason: undefined,
    };
    this.ackState = ackState;
    this.#context = context;
    this.#ackStates = ackStates;
    this.#unsettled = new Unsettled(context, () => this.#acks.expire());
    this.#acks = new Acks(context, this.#unsettled, ackStates);
    this.#dispatcher = new Dispatcher(context, this.#unsettled, this.#acks);
    this.#puller = new Puller(context, this.#dispatcher, this.#closing.signal);
    this.leases = new Leases(context, this.#unsettled, this.#acks, this.#dispatcher);
    this.#handle = {
      name,
      get config() {
        return configOf(ackState.settings);
      },
      fetch: (options) => this.#puller.fetch(options),
      consume: (options) => this.#puller.consume(options),
      work: (handler, options) => work([this.#handle], handler, options),
      drained: (options) => drained(this.#handle, source.clock, options),
      reset,
      state: () => this.#state(),
      unsettled: (options) => listUnsettled(options, () => (request) => this.unsettledPage(request)),
      retry: (seq) => this.#retry(seq),
    };
    setWorkSource(this.#handle, {
      clock: source.clock,
      closing: this.#closing.signal,
      fetch: (options) => this.#handle.fetch(options),
      changed: (mark, signal) => this.changed(mark, signal),
      watchDeletions: (listener) => source.watchDeletions(listener),
    });
    owners.set(this.#handle, this);
  }

  get counts(): ConsumerCounts {
    return { ...this.#context.stats };
  }

  /** Until its first use it hears of no removal, so its state in memory may be behind the stream. */
  get isStarted(): boolean {
    return this.#unwatch !== undefined;
  }

  /** Starts the consumer if this is its first use, and returns the object that the application holds. */
  use(): Consumer {
    if (!this.#unwatch) {
      this.#watchStream();
      this.#unsettled.start();
      this.#acks.retireSpent();
    }
    return this.#handle;
  }

  /** Stores new settings. If that fails, the old settings stay in force. */
  async update(settings: Settings): Promise<void> {
    const before = this.ackState.settings;
    this.#applySettings(settings);
    try {
      await this.rewrite();
    } catch (error) {
      this.#applySettings(before);
      throw error;
    }
    if (this.#unwatch) this.#acks.retireSpent();
    if (sameJson(settings.subjects, before.subjects)) return;
    await this.#unsettled.deferrals.forgetUnmatched();
    await this.#context.journalWriter.sync();
  }

  /** Forgets all progress, and goes on as the new consumer `start` would. Loops and fetches carry on from there. */
  async reset(start: AckState): Promise<void> {
    await this.#idle();
    for (const entry of this.ackState.pending.values()) this.#unsettled.clearDeadline(entry);
    this.ackState.startOver(start);
    this.#ackStates.add(this.ackState);
    this.#dispatcher.startOver();
    this.#unsettled.deferrals.reload();
    this.#context.condition.notifyAll();
    await this.rewrite();
  }

  /** Durably gives a message that was given up all its deliveries back. Returns false if the stream no longer has it. */
  async redeliver(seq: number): Promise<boolean> {
    const { source, ackState, journalWriter } = this.#context;
    await this.#idle();
    if (this.#context.endReason) throw this.#context.endReason;
    // A reset has put the consumer before the message, or an earlier call has got this far.
    const isComing = seq >= ackState.next || ackState.deferred.has(seq);
    if (!isComing) {
      // An interest stream keeps an exhausted message, so none can start to remove it once this is set.
      this.#unsettled.forget(seq);
      ackState.exhaust(seq);
      this.#ackStates.add(ackState);
      this.#context.removals?.renew();
    }
    await source.flush();
    const isStored = (await source.get(seq)) !== undefined;
    if (this.#context.endReason) throw this.#context.endReason;
    if (isStored) this.#unsettled.deferrals.revive(seq);
    else if (!isComing) ackState.settle(seq);
    await journalWriter.sync();
    return isStored;
  }

  async unsettledPage(request: PageRequest): Promise<Listed[]> {
    await this.#catchUp();
    return unsettledPage(this.#context.source, this.ackState, request);
  }

  /** Does what `WorkSource.changed` describes. */
  async changed(mark: number | undefined, signal: AbortSignal): Promise<number> {
    const { condition, endReason } = this.#context;
    if (mark === condition.notifications && !endReason && !signal.aborted) await condition.wait(signal);
    return condition.notifications;
  }

  /** Looks again at the messages that the consumer holds, after a repair that may have given some up. */
  recheck(): void {
    this.#unsettled.recheck();
  }

  /** Starts the consumer's journal afresh from the state in memory. */
  rewrite(): Promise<void> {
    return this.#context.journalWriter.rewrite();
  }

  /** Ends waiting fetches and loops, finishes the replies already made, and fails later calls with `reason`. */
  async close(reason: StoreError): Promise<void> {
    this.#closing.abort(reason);
    this.#context.endReason = reason;
    this.#unwatch?.();
    this.#context.removals?.close();
    this.#unsettled.stop();
    this.#context.condition.notifyAll();
    await this.#puller.idle();
    await this.#unsettled.deferrals.stop();
    await this.#idle();
    this.#dispatcher.dropPrefetched();
    // A lease left in the journal would be taken for a crash.
    for (const entry of this.ackState.pending.values()) {
      if (entry.state !== "leased") continue;
      entry.dueAt = 0;
      this.ackState.set(entry, "waiting");
    }
    await this.#context.journalWriter.close();
  }

  #applySettings(settings: Settings): void {
    const refiltered = !sameJson(settings.subjects, this.ackState.settings.subjects);
    const reordered = Boolean(settings.ordered) !== Boolean(this.ackState.settings.ordered);
    this.ackState.settings = settings;
    if (this.#unwatch && !this.#context.endReason) this.#watchStream();
    // Jobs that only the new filter matches may lie behind the position, and no other consumer may take them.
    const rewinds = refiltered && this.#context.source.retention === "workqueue";
    if (rewinds) this.ackState.rewind(1);
    if (refiltered) this.#ackStates.add(this.ackState);
    if (rewinds || reordered) this.#unsettled.deferrals.reload();
    this.#dispatcher.dropPrefetched(this.ackState.next);
    this.#context.condition.notifyAll();
  }

  /** Listens for the appends that the present filter matches, and for removals among the messages in hand. */
  #watchStream(): void {
    const { source, ackState, condition } = this.#context;
    this.#unwatch?.();
    this.#unwatch = source.watchAppends(ackState.filter, condition.notifyAll);
    this.#context.removals ??= source.watchRemovals((removal) => {
      this.#unsettled.forgetRemoved(removal);
      return Math.min(this.#dispatcher.forgetRemoved(removal), ackState.holdsFrom());
    });
  }

  async #retry(seq: number): Promise<boolean> {
    checkRetry(seq);
    const { source, ackState, journalWriter } = this.#context;
    const { deferrals } = this.#unsettled;
    await this.#catchUp();
    const message = await source.get(seq);
    if (this.#context.endReason) throw this.#context.endReason;
    if (!message) return false;
    const [entry, now] = [ackState.pending.get(seq), this.#unsettled.now()];
    const isRetrying = entry !== undefined && entry.state !== "leased" && !entry.settling;
    const isExhausted = ackState.exhausted.has(seq);
    const isDelayed = (message.deliverAt ?? 0) > now && ackState.waitsForDueTime(seq, message.subject);
    const isRetried = isRetrying || isExhausted || isDelayed;
    // One that has had its due time is early again if the clock has been set back.
    const isEarly = isRetried && (message.deliverAt ?? 0) > now && !ackState.madeDue.has(seq);
    if (isEarly) deferrals.makeDue(seq);
    if (isExhausted) deferrals.revive(seq);
    if (isRetrying) {
      // With no wait at all, it would go out past `maxAckPending`.
      entry.waitMs = Math.min(entry.waitMs, 1);
      this.#unsettled.retry(entry, entry.state, Math.min(entry.dueAt, now));
    }
    // A repeat of a call that failed must not resolve before the first is durable.
    await (isEarly ? journalWriter.rewrite() : journalWriter.sync());
    return isRetried;
  }

  /** Ends the leases and removes the messages whose time is up, and finishes the replies that have been made. */
  async #catchUp(): Promise<void> {
    if (this.#context.endReason) throw this.#context.endReason;
    await this.#acks.expire();
    await this.#idle();
    await this.#context.source.expire();
  }

  async #state(): Promise<ConsumerState> {
    await this.#catchUp();
    await this.#unsettled.checkStream();
    return stateOf(this.#context.source, this.ackState, this.#unsettled.deferrals);
  }

  async #idle(): Promise<void> {
    await this.#acks.retirementsIdle();
    await this.#acks.removalsIdle();
  }
}
