// Puts one durable consumer together from its state and its delivery classes, and starts and closes them.

import type { Consumer, ConsumerState } from "../api/consumer.js";
import { StoreError } from "../message/errors.js";
import { drained } from "../queue/drained.js";
import { work } from "../queue/work.js";
import { sameJson } from "../util/same-json.js";
import { configOf, type Settings } from "./config.js";
import { Acks } from "./delivery/acks.js";
import { Condition } from "./delivery/condition.js";
import { Deadlines } from "./delivery/deadlines.js";
import { Dispatcher } from "./delivery/dispatcher.js";
import { Puller } from "./delivery/pull.js";
import type { ConsumerHost } from "./host.js";
import { stateOf } from "./position.js";
import type { AckState } from "./state/ack-state.js";
import type { Journal } from "./state/journal.js";
import { JournalWriter } from "./state/journal-writer.js";

/** A consumer whose state is in memory. It has no timer and no listener until it is first used. */
export class DurableConsumer {
  readonly ackState: AckState;
  readonly #host: ConsumerHost;
  readonly #journalWriter: JournalWriter;
  readonly #deadlines: Deadlines;
  readonly #condition: Condition;
  readonly #acks: Acks;
  readonly #dispatcher: Dispatcher;
  readonly #puller: Puller;
  readonly #handle: Consumer;
  #unwatch: (() => void) | undefined;
  #endReason: StoreError | undefined;

  constructor(
    name: string,
    host: ConsumerHost,
    ackState: AckState,
    journal: Journal,
    isNeeded: (seq: number, subject: string) => boolean,
  ) {
    const endReason = (): StoreError | undefined => this.#endReason;
    const condition = new Condition(host.clock);
    const journalWriter = new JournalWriter(host, ackState, journal);
    const deadlines = new Deadlines(host.clock, () => this.#deadlinePassed());
    this.ackState = ackState;
    this.#host = host;
    this.#journalWriter = journalWriter;
    this.#deadlines = deadlines;
    this.#condition = condition;
    this.#acks = new Acks(name, host, ackState, journalWriter, deadlines, condition, isNeeded, endReason);
    this.#dispatcher = new Dispatcher(host, ackState, journalWriter, deadlines, condition, this.#acks, endReason);
    this.#puller = new Puller(host.clock, journalWriter, condition, this.#dispatcher, endReason);
    this.#handle = {
      name,
      get config() {
        return configOf(ackState.settings);
      },
      fetch: (options) => this.#puller.fetch(options),
      consume: (options) => this.#puller.consume(options),
      work: (handler, options) => work(this.#handle, host.clock, handler, options),
      drained: (options) => drained(this.#handle, host.clock, options),
      reset: () => Promise.reject(new StoreError("UNSUPPORTED", "Delete the consumer, and create it again.")),
      state: () => this.#state(),
    };
  }

  /** Starts the consumer if this is its first use, and returns the object that the application holds. */
  use(): Consumer {
    if (!this.#unwatch) {
      this.#watchStream();
      this.#dispatcher.resume();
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
    this.ackState.settings = settings;
    if (this.#unwatch && !this.#endReason) this.#watchStream();
    // Jobs that only the new filter matches may lie behind the position, and no other consumer may take them.
    if (refiltered && this.#host.retention() === "workqueue") this.ackState.next = 1;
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
    const unwatchAppends = this.#host.watchAppends(this.ackState.filter, this.#condition.notifyAll);
    const unwatchRemovals = this.#host.watchRemovals(() => this.#messagesRemoved());
    this.#unwatch = () => {
      unwatchAppends();
      unwatchRemovals();
    };
  }

  #messagesRemoved(): void {
    this.#dispatcher.noteRemoval();
    this.#acks.noteRemoval();
    this.#condition.notifyIfBlocked();
  }

  async #state(): Promise<ConsumerState> {
    if (this.#endReason) throw this.#endReason;
    this.#acks.expire(this.#deadlines.now());
    await this.#idle();
    return stateOf(this.#host, this.ackState);
  }

  async #idle(): Promise<void> {
    await this.#acks.retirementsIdle();
    await this.#acks.removalsIdle();
  }
}
