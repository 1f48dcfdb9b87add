// Puts one durable consumer together from its state and its delivery classes, and starts and closes them.

import type { Consumer, ConsumerState } from "../api/consumer.js";
import type { ConsumerStats } from "../api/store.js";
import type { StoreError } from "../message/errors.js";
import { drained } from "../queue/drained.js";
import { work } from "../queue/work.js";
import type { Removal } from "../stream/read/subscriptions.js";
import { sameJson } from "../util/same-json.js";
import { configOf, type Settings } from "./config.js";
import { Acks } from "./delivery/acks.js";
import { Condition } from "./delivery/condition.js";
import { Deadlines } from "./delivery/deadlines.js";
import { Deferrals } from "./delivery/deferrals.js";
import { Dispatcher } from "./delivery/dispatcher.js";
import { Leases } from "./delivery/leases.js";
import { Puller } from "./delivery/pull.js";
import { stateOf } from "./position.js";
import type { ConsumerSource } from "./source.js";
import type { AckState } from "./state/ack-state.js";
import type { Journal } from "./state/journal.js";
import { JournalWriter } from "./state/journal-writer.js";

/** A consumer whose state is in memory. It has no timer and no listener until it is first used. */
export class DurableConsumer {
  readonly ackState: AckState;
  readonly leases: Leases;
  readonly #source: ConsumerSource;
  readonly #journalWriter: JournalWriter;
  readonly #deadlines: Deadlines;
  readonly #deferrals: Deferrals;
  readonly #condition: Condition;
  readonly #acks: Acks;
  readonly #dispatcher: Dispatcher;
  readonly #puller: Puller;
  readonly #handle: Consumer;
  #unwatch: (() => void) | undefined;
  #endReason: StoreError | undefined;
  /** The consumer has heard that every message below this sequence is removed. */
  #floor = 0;

  constructor(
    name: string,
    source: ConsumerSource,
    ackState: AckState,
    journal: Journal,
    isNeeded: (seq: number, subject: string) => boolean,
    reset: Consumer["reset"],
  ) {
    const endReason = (): StoreError | undefined => this.#endReason;
    const condition = new Condition(source.clock);
    const journalWriter = new JournalWriter(source, ackState, journal);
    const deadlines = new Deadlines(source.clock, () => this.#deadlinePassed());
    const deferrals = new Deferrals(source, ackState, condition.notifyAll);
    this.ackState = ackState;
    this.#source = source;
    this.#journalWriter = journalWriter;
    this.#deadlines = deadlines;
    this.#deferrals = deferrals;
    this.#condition = condition;
    this.#acks = new Acks(name, source, ackState, journalWriter, deadlines, deferrals, condition, isNeeded, endReason);
    this.#dispatcher = new Dispatcher(
      source,
      ackState,
      journalWriter,
      deadlines,
      deferrals,
      condition,
      this.#acks,
      endReason,
    );
    this.#puller = new Puller(source.clock, journalWriter, condition, this.#dispatcher, endReason);
    this.leases = new Leases(ackState, journalWriter, deadlines, this.#acks, condition, this.#dispatcher);
    this.#handle = {
      name,
      get config() {
        return configOf(ackState.settings);
      },
      fetch: (options) => this.#puller.fetch(options),
      consume: (options) => this.#puller.consume(options),
      work: (handler, options) => work(this.#handle, source.clock, handler, options),
      drained: (options) => drained(this.#handle, source.clock, options),
      reset,
      state: () => this.#state(),
    };
  }

  get stats(): ConsumerStats {
    return { ...this.#acks.stats };
  }

  /** Starts the consumer if this is its first use, and returns the object that the application holds. */
  use(): Consumer {
    if (!this.#unwatch) {
      this.#watchStream();
      this.#dispatcher.resume();
      this.leases.resume();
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
    await this.#deferrals.forgetUnmatched();
    await this.#journalWriter.sync();
  }

  /** Forgets all progress, and goes on as the new consumer `start` would. Loops and fetches carry on from there. */
  async reset(start: AckState): Promise<void> {
    await this.#idle();
    for (const entry of this.ackState.pending.values()) this.#deadlines.delete(entry);
    this.ackState.startOver(start);
    this.#dispatcher.startOver();
    this.#deferrals.reload();
    this.#condition.notifyAll();
    await this.rewrite();
  }

  /** Looks again at the messages that the consumer holds, after a repair that may have given some up. */
  recheck(): void {
    this.#acks.suspectRemovals();
    this.#deferrals.reload();
    this.#condition.notifyAll();
  }

  /** Starts the consumer's journal afresh from the state in memory. */
  rewrite(): Promise<void> {
    return this.#journalWriter.rewrite();
  }

  /** Ends waiting fetches and loops, finishes the replies already made, and fails later calls with `reason`. */
  async close(reason: StoreError): Promise<void> {
    this.#endReason = reason;
    this.#unwatch?.();
    this.#deadlines.stop();
    this.#condition.notifyAll();
    await this.#puller.idle();
    await this.#deferrals.stop();
    await this.#idle();
    this.#dispatcher.dropPrefetched();
    // A lease left in the journal would be taken for a crash.
    for (const entry of this.ackState.pending.values()) {
      if (entry.state !== "leased") continue;
      entry.dueAt = 0;
      this.ackState.set(entry, "waiting");
    }
    await this.#journalWriter.close();
  }

  #applySettings(settings: Settings): void {
    const refiltered = !sameJson(settings.subjects, this.ackState.settings.subjects);
    const reordered = Boolean(settings.ordered) !== Boolean(this.ackState.settings.ordered);
    this.ackState.settings = settings;
    if (this.#unwatch && !this.#endReason) this.#watchStream();
    // Jobs that only the new filter matches may lie behind the position, and no other consumer may take them.
    const rewinds = refiltered && this.#source.retention === "workqueue";
    if (rewinds) this.ackState.rewind(1);
    if (rewinds || reordered) this.#deferrals.reload();
    this.#dispatcher.dropPrefetched(this.ackState.next);
    this.#condition.notifyAll();
  }

  #deadlinePassed(): void {
    this.#acks.expire(this.#deadlines.now());
    this.#condition.notifyAll();
  }

  /** Listens for removals, and for the appends that the present filter matches. */
  #watchStream(): void {
    this.#unwatch?.();
    const unwatchAppends = this.#source.watchAppends(this.ackState.filter, this.#condition.notifyAll);
    const removals = this.#source.watchRemovals((removal) => {
      this.#messagesRemoved(removal);
      return 0;
    });
    this.#unwatch = () => {
      unwatchAppends();
      removals.close();
    };
  }

  #messagesRemoved(removal: Removal): void {
    this.#dispatcher.forgetRemoved(removal);
    if (!this.ackState.holdsAny) return;
    const forget = (first: number, last: number): void => {
      this.#deferrals.forgetRemoved(first, last);
      this.#acks.forgetRemoved(first, last);
    };
    if (removal.floor > this.#floor) forget(this.#floor, removal.floor - 1);
    this.#floor = removal.floor;
    removal.seqs.eachRun(forget);
  }

  async #state(): Promise<ConsumerState> {
    if (this.#endReason) throw this.#endReason;
    this.#acks.expire(this.#deadlines.now());
    await this.#idle();
    await this.#source.expire();
    await this.#acks.checkStream();
    return stateOf(this.#source, this.ackState, this.#deferrals);
  }

  async #idle(): Promise<void> {
    await this.#acks.retirementsIdle();
    await this.#acks.removalsIdle();
  }
}
