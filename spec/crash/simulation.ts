import { inspect } from "node:util";
import fc from "fast-check";
import type { SyncKind } from "../support/simulated-disk.js";
import { Application } from "./application.js";
import { type History, histories, type Step, type StepOf } from "./history.js";
import { Machine } from "./machine.js";
import { demand, Violation } from "./model/events.js";
import { Undecided } from "./model/stream-model.js";
import { withUniqueNonces } from "./nonces.js";
import { Crashed } from "./process.js";
import { drain } from "./steps/consume.js";
import { close } from "./steps/lifetime.js";
import { perform } from "./steps/perform.js";

const HANG_MS = 30_000;
const SHRINK_MS = 20_000;
const RECOVERY_FAULT_RATE = 0.05;

/** One history, played on the real store. It ends with a crash, and with a look at everything. */
class Run {
  readonly #app: Application;
  readonly #machine: Machine;
  #scheduled: StepOf<"crash"> | undefined;
  #position = 0;

  constructor(history: History, machine: Machine) {
    this.#machine = machine;
    machine.disk.canWriteThrough = history.canWriteThrough ?? true;
    this.#app = new Application(machine, history);
  }

  get position() {
    return `after ${this.#position} steps and ${this.#machine.crashes} crashes`;
  }

  get copies() {
    const { judged, archives } = this.#app.backups;
    return { backups: judged, restores: archives.judged };
  }

  async play() {
    const { steps } = this.#app.history;
    // A history that starts with a crash has it while the store is being made.
    const [first] = steps;
    if (first?.type === "crash") await this.#take(first);
    await this.#surviving(() => this.#app.open());
    for (const step of first?.type === "crash" ? steps.slice(1) : steps) {
      this.#position++;
      await this.#take(step);
    }
    await this.#surviving(() => this.#app.backups.finish());
    this.#machine.stopFaults();
    await this.#recover();
    await this.#finish();
  }

  async #take(step: Step) {
    if (step.type !== "crash") return this.#surviving(() => perform(this.#app, step));
    if (this.#machine.isDoomed) await this.#recover();
    this.#scheduled = step;
    this.#machine.schedule(step.crash);
  }

  async #surviving(work: () => Promise<void>) {
    if (await this.#crashes(work)) await this.#recover();
  }

  /** A client finishes its work under the next holder, so a crash may come and nothing be thrown. */
  async #crashes(work: () => Promise<void>) {
    try {
      await work();
      return this.#machine.crashed !== undefined;
    } catch (error) {
      if (error instanceof Crashed) return true;
      throw error;
    }
  }

  async #recover() {
    const { inRecovery = [], faultyRecovery = false } = this.#scheduled ?? {};
    this.#scheduled = undefined;
    for (let attempt = 0; ; attempt++) {
      this.#app.recordForAll("restart");
      this.#machine.restart();
      if (attempt < inRecovery.length) this.#machine.schedule(inRecovery[attempt]);
      if (faultyRecovery && attempt === 0) this.#machine.injectFaults(RECOVERY_FAULT_RATE);
      if (!(await this.#crashes(() => this.#app.open()))) return;
    }
  }

  async #finish() {
    const app = this.#app;
    while (this.#machine.isDoomed || this.#machine.troubled) {
      this.#machine.stopFaults();
      await this.#recover();
    }
    for (const [name, { stream }] of app.handles) {
      for (const consumer of await stream.consumerNames()) await drain(app, { stream: name, consumer });
      const { ok, damage } = await stream.verify();
      demand(ok, () => `verify found ${JSON.stringify(damage)}`);
    }
    await app.check(true);
    await close(app);
  }
}

/** Plays a history, and throws if the store breaks a promise. */
export async function simulate(history: History, machine = new Machine(history.seed, undefined, history.platform)) {
  const run = new Run(history, machine);
  let watchdog: NodeJS.Timeout | undefined;
  const hang = new Promise<never>((_, reject) => {
    watchdog = setTimeout(() => reject(new Violation("A call never returned")), HANG_MS);
  });
  try {
    const encryptions = await withUniqueNonces(() => Promise.race([run.play(), hang]));
    return { crashes: machine.crashes, takeovers: machine.takeovers, ...run.copies, encryptions };
  } catch (error) {
    if (error instanceof Error) error.message += ` (${run.position})`;
    throw error;
  } finally {
    clearTimeout(watchdog);
    machine.abandon();
    machine.reader?.kill();
  }
}

export interface Search {
  seed: number;
  runs: number;
  /** Fixes part of every history. */
  fixed?: Partial<History>;
  suppress?: SyncKind;
  shrink?: boolean;
  /** Called for a history that the model cannot judge. Without it, such a history fails the search. */
  onUndecided?: () => void;
}

/** Plays the histories of a seed. At the first that fails, throws with the seed and the shortest history found. */
export async function search({ seed, runs, fixed, suppress, shrink = true, onUndecided }: Search) {
  const totals = { histories: 0, crashes: 0, takeovers: 0, backups: 0, restores: 0, encryptions: 0 };
  let shrinkUntil = Infinity;
  const property = fc.asyncProperty(histories, async (history) => {
    if (performance.now() > shrinkUntil) return;
    const played = simulate({ ...history, ...fixed }, new Machine(history.seed, suppress, fixed?.platform));
    try {
      for (const [name, count] of Object.entries(await played)) totals[name] += count;
      totals.histories++;
    } catch (error) {
      // Only a soak, which draws its own seeds, may set a history aside. It reports how many.
      if (error instanceof Undecided && onUndecided) return onUndecided();
      shrinkUntil = Math.min(shrinkUntil, performance.now() + SHRINK_MS);
      throw error;
    }
  });
  const result = await fc.check(property, { seed, numRuns: runs, endOnFailure: !shrink });
  if (!result.failed) return totals;
  const history = JSON.stringify({ ...result.counterexample?.[0], ...fixed });
  const cause = result.errorInstance;
  throw new Error(`Seed ${seed} fails: ${cause instanceof Violation ? cause.message : inspect(cause)}\n${history}`, {
    cause,
  });
}
