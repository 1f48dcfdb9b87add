import { Random } from "../support/random.js";
import { SimulatedClock } from "../support/simulated-clock.js";
import { SimulatedDisk, type SyncKind } from "../support/simulated-disk.js";
import { SimulatedNetwork } from "../support/simulated-network.js";
import type { Platform } from "../support/simulated-platforms.js";
import type { Crash } from "./history.js";
import { Process } from "./process.js";

/** A disk, a clock and the processes that run on them. Faults and kills are aimed at the one that writes. */
export class Machine {
  readonly clock: SimulatedClock;
  /** The lone writer, or the holder. */
  writer: Process;
  /** A client of the writer. It takes over if the writer is killed. */
  client: Process | undefined;
  /** It has the store open read-only, and only a power cut ends it. */
  reader: Process | undefined;
  /** The process that makes the application's calls. */
  actor: Process;
  /** Hears that the actor has outlived its holder, and so will repeat its calls. */
  onTakeover = () => {};
  crashes = 0;
  takeovers = 0;
  /** Whether the writer has been given a reason to fail. */
  troubled = false;
  /** The writer has outlived a troubled holder, whose last reports may still be on their way to it. */
  mayHearOfTrouble = false;
  /** Whether any of the store has been moved under the writer. */
  wasDisplaced = false;
  /** The crash that has come, until `restart`. */
  crashed: Crash["how"] | undefined;
  readonly #network: SimulatedNetwork;
  #pending: Crash | undefined;
  #operationsAtTakeover = 0;

  constructor(seed: number, suppress?: SyncKind, platform?: Platform) {
    const disk = new SimulatedDisk({ seed, suppress, platform });
    if (platform === "windows") disk.scanRate = 0.1;
    this.clock = new SimulatedClock({ seed });
    this.#network = new SimulatedNetwork(new Random(seed));
    this.actor = this.writer = new Process(disk, this.clock, this.#network);
  }

  /** The disk as the writer sees it. */
  get disk() {
    return this.writer.disk;
  }

  get isDoomed() {
    return this.#pending !== undefined;
  }

  /** Whether the client that last took over has yet to touch the disk, and so cannot have answered anything. */
  get hasIdleSuccessor() {
    return this.disk.operations === this.#operationsAtTakeover;
  }

  /** Waits for the store, unless the actor's death comes first. */
  call<T>(work: Promise<T>): Promise<T> {
    return this.actor.call(work);
  }

  spawn(disk = this.disk.forAnotherProcess()) {
    return new Process(disk, this.clock, this.#network);
  }

  schedule(crash: Crash) {
    const { writer } = this;
    this.#pending = crash;
    void this.disk.haltAfter(crash.after).then(() => writer.isDead || this.#crash(crash.how));
  }

  injectFaults(rate: number) {
    this.troubled = true;
    this.disk.faultRate = rate;
  }

  fillDisk(freeBytes: number) {
    this.troubled = true;
    this.disk.capacity = this.disk.usedBytes + freeBytes;
  }

  /** Returns a function that puts the original back. */
  displace(path: string, leaveCopy: boolean) {
    this.troubled = this.wasDisplaced = true;
    return this.disk.displace(path, leaveCopy);
  }

  stopFaults() {
    this.disk.faultRate = 0;
    this.disk.capacity = Number.POSITIVE_INFINITY;
  }

  /** Makes the client the writer, once the writer has died or closed. */
  promoteClient() {
    this.writer.kill();
    this.writer = this.client as Process;
    this.client = undefined;
    this.takeovers++;
    this.#operationsAtTakeover = this.disk.operations;
    if (this.#pending) this.schedule(this.#pending);
  }

  /** Ends the client and the writer, so that neither carries on after the next `restart`. */
  abandon() {
    for (const process of [this.client, this.writer]) process?.kill();
    this.client = undefined;
  }

  /** Carries out the scheduled crash, or else a power cut, unless one has come. Then makes sure of a writer. */
  restart() {
    if (!this.crashed) this.#crash(this.#pending?.how ?? "powerCut");
    this.mayHearOfTrouble = (this.troubled || this.mayHearOfTrouble) && this.crashed === "kill" && !this.writer.isDead;
    if (this.crashed === "powerCut") this.writer = this.spawn(this.disk.powerCut());
    else if (this.writer.isDead) this.writer = this.spawn();
    this.actor = this.writer;
    this.crashed = undefined;
    this.wasDisplaced = false;
    this.troubled = this.disk.capacity !== Number.POSITIVE_INFINITY;
  }

  #crash(how: Crash["how"]) {
    this.crashes++;
    this.crashed = how;
    this.#pending = undefined;
    if (how === "powerCut") {
      for (const process of [this.client, this.reader]) process?.kill();
      this.client = this.reader = undefined;
    }
    if (this.client) this.promoteClient();
    else this.writer.kill();
    if (this.actor.isDead) this.clock.interrupt();
    else this.onTakeover();
  }
}
