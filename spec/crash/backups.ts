// Backups that run beside the history's other steps. Each must show what a crash at one instant would have left.

import type { Encryption } from "../../lib/api/store.js";
import { FileStore } from "../../lib/index.js";
import { SimulatedClock } from "../support/simulated-clock.js";
import type { SimulatedDisk } from "../support/simulated-disk.js";
import type { Application } from "./application.js";
import { STREAM_NAMES, type StepOf, type StreamName } from "./history.js";
import { demand, type FetchEvent, Violation, within } from "./model/events.js";
import type { Picture, StoreModel } from "./model/store-model.js";
import { isWrongSecret } from "./openers.js";
import { takePicture } from "./picture.js";
import { Crashed, type Process } from "./process.js";
import { ACK_WAIT_MS, EVERYTHING } from "./steps/consume.js";
import { checkFiles } from "./traces.js";

/** The model at one moment, and the secrets that might have opened the store then. */
interface Instant {
  model: StoreModel;
  secrets: (Encryption | undefined)[];
}

interface Backup {
  folder: string;
  by: string;
  instants: Instant[];
  ended: Promise<void>;
  isOver: boolean;
  /** What a power cut would have left of the disk as the backup resolved, and the time then. */
  result?: { disk: SimulatedDisk; now: number };
  failure?: unknown;
}

export class Backups {
  judged = 0;
  readonly #app: Application;
  #current: Backup | undefined;
  #folders = 0;

  constructor(app: Application) {
    this.#app = app;
  }

  async start({ by, incremental, slow, headStart }: StepOf<"backup">) {
    const app = this.#app;
    const { machine } = app;
    await this.finish();
    const process = by === "reader" ? await app.openers.reader() : (machine[by] ?? machine.writer);
    if (!incremental) this.#folders++;
    const folder = `/backup-${this.#folders}`;
    process.disk.slowPath = slow ? folder : undefined;
    const backup: Backup = { folder, by, instants: [], isOver: false, ended: Promise.resolve() };
    this.#current = backup;
    this.noteInstant();
    backup.ended = this.#run(backup, process, incremental);
    for (let turn = 0; turn < headStart && !backup.isOver; turn++) await machine.call(new Promise(setImmediate));
  }

  /** To be called whenever a change has begun. Until the next one, the store can only be in a state that this allows. */
  noteInstant() {
    const { model, encryption, nextEncryption } = this.#app;
    if (!this.#current || this.#current.isOver) return;
    this.#current.instants.push({
      model: model.copy(),
      secrets: nextEncryption ? [encryption, nextEncryption] : [encryption],
    });
  }

  async finish() {
    if (this.#current) await this.#app.machine.call(this.#current.ended);
    await this.judgeIfOver();
  }

  async judgeIfOver() {
    const backup = this.#current;
    if (!backup?.isOver) return;
    this.#current = undefined;
    if (backup.failure) throw backup.failure;
    if (!backup.result) return;
    await judge(backup, backup.result).catch((error) => {
      error.message = `A backup by the ${backup.by}: ${error.message}`;
      throw error;
    });
    this.judged++;
  }

  async #run(backup: Backup, process: Process, incremental: boolean | undefined) {
    const app = this.#app;
    const { machine } = app;
    try {
      await process.call(app.openers.storeOf(process).backup(backup.folder, { incremental }));
      backup.result = { disk: machine.disk.image(), now: machine.clock.now() };
    } catch (error) {
      if (!(error instanceof Crashed) && !app.isExcused(error)) backup.failure = error;
    }
    backup.isOver = true;
  }
}

async function judge({ folder, instants }: Backup, { disk, now }: NonNullable<Backup["result"]>) {
  const clock = new SimulatedClock({ now });
  const secrets = new Set(instants.flatMap((instant) => instant.secrets));
  demand(await disk.stat(folder).catch(() => false), () => "a power cut takes its folder away");
  const files = disk.snapshot(folder);
  const { store, secret } = await openCopy(folder, secrets, { disk, clock });
  try {
    const picture = await takePicture(store, (call) => call());
    const fetches = await drainAll(store, picture, clock);
    const complaints = new Set<string>();
    for (const { model } of instants.filter((instant) => instant.secrets.includes(secret))) {
      try {
        model.note("restart", now);
        model.judge(picture, now);
        model.note("timePassed", clock.now());
        for (const [name, fetch] of fetches) model.streams[name].record(fetch, clock.now());
        for (const name of STREAM_NAMES) within(`Stream ${name}`, () => model.streams[name].follow(picture.letters));
        return checkFiles(files, model.erased, secret !== undefined);
      } catch (error) {
        if (!(error instanceof Violation)) throw error;
        complaints.add(error.message);
      }
    }
    throw new Violation(`it shows no one instant. ${[...complaints].join("\n  or at another instant, ")}`);
  } finally {
    disk.kill();
  }
}

async function openCopy(folder: string, secrets: Iterable<Encryption | undefined>, dependencies) {
  for (const secret of secrets) {
    try {
      const options = { encryption: secret, create: false, onEvent: () => {} };
      return { store: await FileStore.open(folder, options, dependencies), secret };
    } catch (error) {
      if (!isWrongSecret(error)) throw error;
    }
  }
  throw new Violation("no secret that the store had meanwhile opens it");
}

/** Checks every byte, and then has each consumer hand out all that it still owes. */
async function drainAll(store: FileStore, picture: Picture, clock: SimulatedClock) {
  for (const name of await store.streamNames()) {
    const { ok, damage } = await (await store.stream(name)).verify();
    demand(ok, () => `verify found ${JSON.stringify(damage)}`);
  }
  const consumers = [];
  for (const name of STREAM_NAMES) {
    for (const each of picture.streams[name]?.consumerNames ?? [])
      consumers.push({ name, consumer: await (await store.stream(name)).consumer(each) });
  }
  // A consumer notices that the clock was set back only when it is next asked something.
  for (const { consumer } of consumers) await consumer.state();
  if (consumers.length > 0) await clock.advance(2 * ACK_WAIT_MS);
  const fetches: [StreamName, FetchEvent][] = [];
  for (const { name, consumer } of consumers) {
    const deliveries = await consumer.fetch({ max: EVERYTHING });
    fetches.push([name, { type: "fetch", consumer: consumer.name, deliveries, exhaustive: true }]);
  }
  return fetches;
}
