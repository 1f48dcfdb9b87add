import type { Consumer, ConsumerState } from "../api/consumer.js";
import type { StoreError } from "../message/errors.js";
import { Bell } from "./bell.js";
import { isSame, type Settings } from "./config.js";
import { Dispatcher } from "./delivery/dispatcher.js";
import { Pulls } from "./delivery/pull.js";
import type { ConsumerHost } from "./host.js";
import { Leases } from "./leases.js";
import { type Parts, unblock } from "./parts.js";
import { stateOf } from "./position.js";
import { Recorder } from "./recorder.js";
import { Settler } from "./settler.js";
import type { AckState } from "./state/ack-state.js";
import type { Journal } from "./state/journal.js";
import { Timetable } from "./timetable.js";

/** One consumer's pieces and their lifetime. It is at rest, with no timer or listener, until it is first used. */
export class DurableConsumer {
  readonly ackState: AckState;
  readonly #parts: Parts;
  readonly #settler: Settler;
  readonly #leases: Leases;
  readonly #dispatcher: Dispatcher;
  readonly #pulls: Pulls;
  readonly #handle: Consumer = {
    fetch: (options) => this.#pulls.fetch(options),
    consume: (options) => this.#pulls.consume(options),
    state: () => this.#state(),
  };
  #unwatch: (() => void) | undefined;

  constructor(name: string, host: ConsumerHost, ackState: AckState, journal: Journal, isNeeded: Parts["isNeeded"]) {
    const bell = new Bell(host.clock);
    const recorder = new Recorder(host, ackState, journal);
    const timetable = new Timetable(host.clock, () => {
      this.#leases.expire(timetable.now());
      bell.ring();
    });
    this.ackState = ackState;
    this.#parts = { name, host, ackState, recorder, timetable, bell, isNeeded, blocked: false, ended: undefined };
    this.#settler = new Settler(this.#parts);
    this.#leases = new Leases(this.#parts, this.#settler);
    this.#dispatcher = new Dispatcher(this.#parts, this.#settler, this.#leases);
    this.#pulls = new Pulls(this.#parts, this.#dispatcher);
  }

  /** Sets it going, and gives what the application holds. */
  use(): Consumer {
    if (!this.#unwatch) {
      this.#unwatch = this.#parts.host.watch((change) => this.#streamChanged(change));
      this.#dispatcher.resume();
      this.#leases.retireSpent();
    }
    return this.#handle;
  }

  /** Stores new settings. After a failure the old ones hold. */
  async update(settings: Settings): Promise<void> {
    const before = this.ackState.settings;
    this.#adopt(settings);
    try {
      await this.rewrite();
    } catch (error) {
      this.#adopt(before);
      throw error;
    }
    if (this.#unwatch) this.#leases.retireSpent();
  }

  /** Starts its journal afresh from what is in memory. */
  rewrite(): Promise<void> {
    return this.#parts.recorder.rewrite();
  }

  /** Ends waiting fetches and loops, finishes the replies already made, and fails later calls with `reason`. */
  async close(reason: StoreError): Promise<void> {
    const { ackState, recorder, timetable, bell } = this.#parts;
    this.#parts.ended = reason;
    this.#unwatch?.();
    timetable.stop();
    bell.ring();
    await this.#pulls.idle();
    await this.#idle();
    this.#dispatcher.rest();
    // A lease left in the journal would be taken for a crash.
    for (const entry of ackState.pending.values()) {
      if (entry.state !== "leased") continue;
      entry.dueAt = 0;
      ackState.set(entry, "waiting");
    }
    await recorder.close();
  }

  #adopt(settings: Settings): void {
    const { host, ackState, bell } = this.#parts;
    const refiltered = !isSame(settings.subjects, ackState.settings.subjects);
    ackState.settings = settings;
    // Jobs that only the new filter matches lie behind it, and no other consumer may take them.
    if (refiltered && host.retention() === "workqueue") ackState.next = 1;
    this.#dispatcher.rest(ackState.next);
    bell.ring();
  }

  #streamChanged({ appended, removed }: { appended: boolean; removed: boolean }): void {
    if (removed) {
      this.#dispatcher.noteRemoval();
      this.#settler.noteRemoval();
      unblock(this.#parts);
    }
    if (appended) this.#parts.bell.ring();
  }

  async #state(): Promise<ConsumerState> {
    const { host, timetable, ended } = this.#parts;
    if (ended) throw ended;
    this.#leases.expire(timetable.now());
    await this.#idle();
    return stateOf(host, this.ackState);
  }

  async #idle(): Promise<void> {
    await this.#leases.idle();
    await this.#settler.idle();
  }
}
