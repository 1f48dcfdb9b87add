// The store, promise and child-process helpers that the tests of consumers and producers share.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { fileURLToPath } from "node:url";
import { expect, onTestFinished } from "vitest";
import { FileStore, type StoreEvent, type StoreOptions, type Stream, type StreamConfig } from "../../lib/index.js";
import { SimulatedClock } from "../support/simulated-clock.js";
import { SimulatedDisk } from "../support/simulated-disk.js";
import { collect, range } from "../support/stores.js";

/** A store with one stream on the simulated disk, which a test can restart or crash. */
export class Rig {
  disk: SimulatedDisk;
  clock: SimulatedClock;
  store!: FileStore;
  stream!: Stream;
  readonly events: StoreEvent[] = [];
  readonly #options: StoreOptions;

  private constructor(options: StoreOptions, seed: number) {
    this.disk = new SimulatedDisk({ seed });
    this.clock = new SimulatedClock({ seed });
    this.#options = { ...options, onEvent: (event) => this.events.push(event) };
  }

  static async open(config: StreamConfig = {}, options: StoreOptions = {}, seed = 1) {
    const rig = new Rig(options, seed);
    await rig.#open(config);
    return rig;
  }

  async restart() {
    await this.store.close();
    await this.#open();
  }

  async crash(how: "kill" | "powerCut" = "powerCut") {
    this.disk = this.disk[how]();
    this.clock = new SimulatedClock({ now: this.clock.now() });
    await this.#open();
  }

  /** Advances the clock, and waits for the disk work that the timers started. */
  async pass(ms: number) {
    await this.clock.advance(ms);
    await this.disk.idle();
  }

  /** Appends messages on the subjects in turn. The payload of each is its position among them, from 1. */
  async fill(count: number, subjects = ["a"]) {
    await Promise.all(range(1, count).map((n) => this.stream.append(subjects[(n - 1) % subjects.length], `${n}`)));
  }

  async live() {
    return seqs(await collect(this.stream.read()));
  }

  async #open(config?: StreamConfig) {
    this.store = await FileStore.open("/store", this.#options, { disk: this.disk, clock: this.clock });
    this.stream = await this.store.stream("S", config);
  }
}

export const seqs = (messages: { seq: number }[]) => messages.map(({ seq }) => seq);
export const code = (code: string, text = "") => ({ name: "StoreError", code, message: expect.stringContaining(text) });

/** Tells at any time whether a promise has resolved or rejected. */
export function watched<T>(promise: Promise<T>) {
  const status = { promise, settled: false };
  const settle = () => {
    status.settled = true;
  };
  promise.then(settle, settle);
  return status;
}

/** Runs a script against the build, in a process of its own. */
export function runScript(script: URL, ...args: string[]) {
  const child = spawn(process.execPath, [fileURLToPath(script), ...args]);
  const output = { stdout: "", stderr: "" };
  child.stdout.on("data", (data) => (output.stdout += data));
  child.stderr.on("data", (data) => (output.stderr += data));
  onTestFinished(() => void child.kill("SIGKILL"));
  return { child, output, ended: once(child, "close").then(([status, signal]) => ({ status, signal, ...output })) };
}
