// Several simulated processes share a store while its holder is killed at any disk call, or closes, or a socket breaks.

import { expect } from "vitest";
import { FileStore } from "../../../lib/index.js";
// Loading this on demand takes real time, in which the simulated clock would run out of patience.
import "../../../lib/shared/shared-store.js";
import { Random } from "../../support/random.js";
import { SimulatedClock } from "../../support/simulated-clock.js";
import { SimulatedDisk } from "../../support/simulated-disk.js";
import { SimulatedNetwork } from "../../support/simulated-network.js";
import { Volume } from "../../support/simulated-volume.js";
import { collect, range } from "../../support/stores.js";
import { Caller } from "./caller.js";

const FOLDER = "/store";
const PROCESSES = 3;
const TROUBLES = 4;
const JOBS = 30;
const CONFIG = { blockSize: 4096, duplicateWindowMs: 3_600_000 };
/** The simulated time by which a history must have ended. */
const PATIENCE_MS = 100_000;

/** One opener, with a disk, timers and sockets that all stop when it is killed. */
export class Process {
  callers: Caller[] = [];
  /** The sequences that its follower has been given. */
  readonly followed: number[] = [];
  holdsLock = false;
  isDead = false;
  isLeaving = false;
  store: FileStore | undefined;
  readonly disk: SimulatedDisk;
  readonly transport;
  readonly clock;

  constructor({ random, volume, clock, network }: Pick<World, "random" | "volume" | "clock" | "network">) {
    const after = (delayMs, callback) => clock.after(delayMs, () => this.isDead || callback());
    const disk = new SimulatedDisk({ seed: random.below(2 ** 32) }, volume);
    const lock = disk.lock.bind(disk);
    disk.lock = async (folder) => {
      const held = await lock(folder);
      this.holdsLock = true;
      return held;
    };
    this.disk = disk;
    this.clock = { now: () => clock.now(), nextTurn: () => clock.nextTurn(), after };
    this.transport = network.transportFor(disk, after);
  }

  kill() {
    this.isDead = true;
    this.transport.kill();
    if (this.holdsLock) this.disk.kill();
    else void this.disk.haltAfter(0);
    this.holdsLock = false;
  }
}

class World {
  readonly random: Random;
  readonly volume = new Volume();
  readonly clock: SimulatedClock;
  readonly network: SimulatedNetwork;
  takeovers = 0;
  readonly #options;
  /** In every other history the jobs stay in their stream, and `consume` loops take them. */
  readonly #loops: boolean;
  readonly #processes: Process[] = [];
  /** The work of each process that lives, apart from its follower and its worker. */
  readonly #running = new Map<Process, Promise<unknown>>();
  /** The process that is working on each job, and the jobs whose acks have resolved. */
  readonly #working = new Map<number, Process>();
  readonly #acked = new Set<number>();
  readonly #seen = new Set<number>();
  #isEnding = false;
  /** The holder takes a client whose socket breaks for dead, so its jobs may then be worked on twice. */
  #wasCut = false;
  #fail = (_error: unknown) => {};

  constructor(seed: number, options) {
    this.random = new Random(seed);
    this.clock = new SimulatedClock({ seed });
    this.network = new SimulatedNetwork(this.random);
    this.#options = options;
    this.#loops = seed % 2 === 0;
  }

  async play() {
    let isOver = false;
    const failed = new Promise((_, reject) => {
      this.#fail = reject;
    });
    const time = async () => {
      for (let ms = 0; !isOver; ms += 2) {
        if (ms > PATIENCE_MS) throw new Error("A call never returned");
        await Promise.all([this.clock.advance(2), new Promise(setImmediate)]);
      }
    };
    try {
      await Promise.race([this.#history(), failed, time()]);
    } finally {
      isOver = true;
      for (const process of this.#processes) process.kill();
    }
  }

  async #history() {
    for (const _ of range(1, PROCESSES)) this.#start();
    await this.#until(() => this.#processes.every(({ callers }) => callers.length > 0));
    const jobs = await this.#processes[0].store.stream("JOBS");
    await jobs.appendBatch(range(1, JOBS).map((n) => ({ subject: "job", data: `${n}` })));
    await jobs.flush();
    for (const _ of range(1, TROUBLES)) await this.#trouble();
    this.#isEnding = true;
    await Promise.all(this.#running.values());

    const [{ store }] = this.#running.keys();
    await (await (await store.stream("JOBS")).consumer("workers")).drained();
    expect(this.#seen.size, "the jobs that a worker was given").toBe(JOBS);
    const last = await (await store.stream("S")).append("end", "");
    await this.#until(() => [...this.#running.keys()].every(({ followed }) => followed.at(-1) === last.seq));
    for (const name of await store.streamNames()) await (await store.stream(name)).flush();
    await this.#check(store);

    for (const process of this.#processes) process.kill();
    const disk = this.#processes[0].disk.powerCut();
    await this.#check(await FileStore.open(FOLDER, this.#options, { disk, clock: new SimulatedClock() }));
  }

  async #trouble() {
    await this.#until(() => [...this.#running.keys()].some(({ holdsLock }) => holdsLock));
    const living = [...this.#running.keys()];
    const holder = living.find(({ holdsLock }) => holdsLock);
    const kind = this.random.pick(["kill", "kill", "kill", "close", "cut"]);
    const target = holder.disk.operations + this.random.below(this.random.pick([30, 300]));
    if (kind === "kill") await holder.disk.haltAfter(target - holder.disk.operations);
    else await this.#until(() => holder.disk.operations >= target && holder.callers.length > 0);
    if (kind === "cut") {
      this.#wasCut = true;
      const open = holder.transport.sockets.filter(({ isClosed }) => !isClosed);
      if (open.length > 0) this.random.pick(open).break();
      return;
    }
    this.#running.delete(holder);
    if (kind === "close") await this.#close(holder);
    holder.kill();
    this.takeovers++;
    this.#start();
  }

  async #close(process: Process) {
    process.isLeaving = true;
    await process.store.close();
    process.holdsLock = false;
  }

  #start() {
    const process = new Process(this);
    const name = `p${this.#processes.push(process)}`;
    const guarded = (work) => work.catch((error) => process.isDead || process.isLeaving || this.#fail(error));
    const run = async () => {
      const { disk, clock, transport } = process;
      const onEvent = (event) => ["error", "damage", "healed"].includes(event.type) && guarded(Promise.reject(event));
      const store = await FileStore.open(
        FOLDER,
        { ...this.#options, shared: true, onEvent },
        { disk, clock, transport },
      );
      const [common, own] = [await store.stream("S", CONFIG), await store.stream(name, CONFIG)];
      const jobs = await store.stream("JOBS", { retention: this.#loops ? "limits" : "workqueue" });
      const consumer = await jobs.consumer("workers");
      process.store = store;
      process.callers = [new Caller(common, name, this.random, false), new Caller(own, name, this.random, true)];
      guarded(this.#follow(process, common));
      if (this.#loops) for (const _ of range(1, 2)) guarded(this.#consume(process, consumer));
      else guarded(consumer.work((job) => this.#work(process, job), { concurrency: 2 }));
      while (!this.#isEnding && !process.isDead && !process.isLeaving) {
        const burst = range(0, this.random.below(8)).map(() => this.random.pick(process.callers).call());
        await Promise.all(burst.map(guarded));
      }
    };
    this.#running.set(process, guarded(run()));
  }

  async #follow(process: Process, stream) {
    for await (const { seq } of stream.read({ follow: true })) {
      expect(seq).toBeGreaterThan(process.followed.at(-1) ?? 0);
      process.followed.push(seq);
    }
  }

  async #consume(process: Process, consumer) {
    for await (const job of consumer.consume()) await this.#work(process, job);
  }

  async #work(process: Process, job) {
    if (process.isDead) return;
    const rival = this.#working.get(job.seq);
    if (this.#acked.has(job.seq)) this.#fail(new Error(`Job ${job.seq} came again after its ack`));
    if (rival && !rival.isDead && !rival.isLeaving && !this.#wasCut)
      this.#fail(new Error(`Job ${job.seq} is being worked on twice at once`));
    this.#seen.add(job.seq);
    this.#working.set(job.seq, process);
    await new Promise((resolve) => process.clock.after(this.random.below(1500), resolve));
    await job.ack();
    if (!process.isDead) this.#acked.add(job.seq);
  }

  /** A process that lives has had every call carried out. A dead one has had those up to some point. */
  async #check(store: FileStore) {
    const common = await collect((await store.stream("S")).read());
    for (const process of this.#processes) {
      for (const caller of process.callers) {
        const found = await collect((await store.stream(caller.streamName)).read({ subjects: caller.subject }));
        const marks = found.map((message) => message.text().trimEnd());
        const lives = this.#running.has(process);
        // With interval sync, a killed holder may lose the last of its own appends, as a store that is not shared may.
        const from = lives ? -1 : this.#options.sync?.intervalMs && !process.isLeaving ? 0 : caller.answered;
        expect(caller.states.slice(from)).toContainEqual(marks);
        for (const [at, mark] of marks.entries()) expect(found[at].seq).toBe(caller.seqs.get(mark) ?? found[at].seq);
      }
      if (this.#running.has(process)) expect(common.filter(({ seq }) => !process.followed.includes(seq))).toEqual([]);
    }
  }

  async #until(isTrue: () => boolean) {
    while (!isTrue()) await new Promise((resolve) => this.clock.after(1, resolve));
  }
}

/** Plays one history, and throws with its seed if the store breaks a promise. Returns the number of takeovers. */
export async function simulateTakeovers(seed: number, options = {}) {
  const world = new World(seed, options);
  await world.play().catch((cause) => {
    throw new Error(`Seed ${seed} fails: ${cause.message ?? JSON.stringify(cause)}`, { cause });
  });
  return world.takeovers;
}
