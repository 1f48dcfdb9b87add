import { expect } from "vitest";
import { FileStore } from "../../lib/index.js";
import { checkpointPath } from "../../lib/log/filenames.js";
import { SimulatedClock } from "../support/simulated-clock.js";
import { SimulatedDisk } from "../support/simulated-disk.js";
import { collect } from "../support/stores.js";

export const [KiB, MiB, DAY, YEAR] = [1024, 1024 * 1024, 86_400_000, 365 * 86_400_000];
export const FOLDER = "/store/streams/S";

export const SYNC_MODES = [
  ["always", "always"],
  ["interval", { intervalMs: 200 }],
];

/** The ways to start again. Each takes a rig whose writes are durable. */
export const RESTARTS = [
  ["a close", (rig) => rig.reopen()],
  ["a power cut", (rig) => rig.crash()],
  ["the loss of the checkpoint", (rig) => rig.crash({ checkpoint: false })],
];

/** One stream on a simulated disk, under a clock that only the test moves. */
export class Rig {
  events = [];

  static async open(config, { sync = "always", seed = 1, keyMapBytes = undefined, ...options } = {}) {
    const rig = Object.assign(new Rig(), { options: { sync, ...options }, keyMapBytes, seed });
    await rig.#start(new SimulatedDisk({ seed }), undefined, config);
    return rig;
  }

  async reopen() {
    await this.store.close();
    await this.#start(this.disk.kill(), this.clock.now());
  }

  async crash({ how = "powerCut", checkpoint = true, downMs = 0 } = {}) {
    const disk = this.disk[how]();
    if (!checkpoint && disk.snapshot(FOLDER).has(checkpointPath(FOLDER))) await disk.unlink(checkpointPath(FOLDER));
    await this.#start(disk, this.clock.now() + downMs);
  }

  /** Lets time pass in steps, and background work finish after each. */
  async wait(ms = 2000) {
    const steps = Math.min(20, Math.ceil(ms / 200));
    await this.disk.idle();
    for (let step = 0; step < steps; step++) {
      await this.clock.advance(Math.floor((ms + step) / steps));
      await this.disk.idle();
    }
  }

  /** The lengths of the block files. Unlike `usage()`, this prompts no work. */
  get blockSizes() {
    return [...this.disk.snapshot(`${FOLDER}/msgs`).values()].map((bytes) => bytes.length);
  }

  get blockBytes() {
    return this.blockSizes.reduce((sum, length) => sum + length, 0);
  }

  filesHolding(text) {
    return [...this.disk.snapshot()].filter(([, bytes]) => bytes.includes(text)).map(([path]) => path);
  }

  eventsOf(type) {
    return this.events.filter((event) => event.type === type);
  }

  /** The paths of the disk calls of one kind that some work makes. */
  async callsDuring(kind, work) {
    const paths = [];
    this.disk.intercept = ({ call, path }) => void (call === kind && paths.push(path));
    await work();
    this.disk.intercept = undefined;
    return paths;
  }

  /** Checks that the totals and subjects agree with what can be read, and returns the live sequences. */
  async live() {
    const messages = await collect(this.stream.read());
    const counts = new Map();
    for (const { subject } of messages) counts.set(subject, (counts.get(subject) ?? 0) + 1);
    const bytes = messages.reduce((sum, each) => sum + sizeOf(each), 0);
    expect(await this.stream.state()).toMatchObject({ messages: messages.length, bytes });
    expect(await this.stream.subjects()).toEqual(counts);
    expect(this.eventsOf("damage")).toEqual([]);
    return messages.map(({ seq }) => seq);
  }

  async #start(disk, now, config = undefined) {
    this.disk = disk;
    this.clock = new SimulatedClock({ seed: this.seed, now });
    const options = { ...this.options, onEvent: (event) => this.events.push(event) };
    this.store = await FileStore.open("/store", options, { disk, clock: this.clock, keyMapBytes: this.keyMapBytes });
    this.stream = await this.store.stream("S", config);
  }
}

const sizeOf = ({ subject, key = "", data }) => 30 + subject.length + key.length + data.length;

/** Appends one message on each subject named, all at once. */
export const put = (stream, subjects, options = undefined) =>
  Promise.all(subjects.split(" ").map((subject) => stream.append(subject, "x", options)));

/** Crashes `work` after each number of disk calls in turn, until it gets to finish. */
export async function crashAtEveryStep(how, prepare, work, check) {
  for (let steps = 0, finished = false; !finished; steps++) {
    const rig = await prepare(steps + 1);
    await rig.disk.idle();
    const halted = rig.disk.haltAfter(steps).then(() => false);
    finished = await Promise.race([halted, work(rig).then(() => true)]);
    await rig.crash({ how });
    await check(rig, finished, `${how} after ${steps} calls`);
  }
}
