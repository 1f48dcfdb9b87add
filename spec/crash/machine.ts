import { SimulatedClock } from "../support/simulated-clock.js";
import { SimulatedDisk, type SyncKind } from "../support/simulated-disk.js";
import type { Platform } from "../support/simulated-platforms.js";
import type { Crash } from "./history.js";

/** Thrown into the application, wherever it is waiting, when its process ends. */
export class Crashed extends Error {}

/** A disk and a clock, and the one process that runs on them at a time. */
export class Machine {
  disk: SimulatedDisk;
  clock: SimulatedClock;
  crashes = 0;
  /** Whether this process has been given a reason to fail. */
  troubled = false;
  /** Whether any of the store has been moved under this process. */
  wasDisplaced = false;
  readonly #seed: number;
  #pending: Crash | undefined;
  #life = lifetime();

  constructor(seed: number, suppress?: SyncKind, platform?: Platform) {
    this.#seed = seed;
    this.disk = new SimulatedDisk({ seed, suppress, platform });
    if (platform === "windows") this.disk.scanRate = 0.1;
    this.clock = new SimulatedClock({ seed });
  }

  get isDoomed() {
    return this.#pending !== undefined;
  }

  /** Waits for the store, unless the crash comes first. */
  call<T>(work: Promise<T>): Promise<T> {
    return Promise.race([work, this.#life.ended]);
  }

  schedule(crash: Crash) {
    this.#pending = crash;
    void this.disk.haltAfter(crash.after).then(this.#life.end);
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

  /** Carries out the scheduled crash, or else a power cut, and starts a new process. */
  restart() {
    this.#life.end();
    this.#life = lifetime();
    this.crashes++;
    this.disk = this.#pending?.how === "kill" ? this.disk.kill() : this.disk.powerCut();
    this.clock = new SimulatedClock({ seed: this.#seed + this.crashes, now: this.clock.now() });
    this.#pending = undefined;
    this.wasDisplaced = false;
    this.troubled = this.disk.capacity !== Number.POSITIVE_INFINITY;
  }
}

function lifetime() {
  let end = () => {};
  const ended = new Promise<never>((_, reject) => {
    end = () => reject(new Crashed());
  });
  ended.catch(() => {});
  return { ended, end };
}
