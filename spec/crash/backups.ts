// Backups that run beside the history's other steps, and beside an archive.

import type { SimulatedDisk } from "../support/simulated-disk.js";
import type { Application } from "./application.js";
import { Archives } from "./archives.js";
import { type Instant, instantOf, judgeCopy } from "./copies.js";
import type { StepOf } from "./history.js";
import { Crashed, type Process } from "./process.js";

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
  readonly archives: Archives;
  readonly #app: Application;
  #current: Backup | undefined;
  #folders = 0;

  constructor(app: Application) {
    this.#app = app;
    this.archives = new Archives(app);
  }

  async start({ by, incremental, slow, headStart }: StepOf<"backup">) {
    const app = this.#app;
    const { machine } = app;
    await this.#finishBackup();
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
    if (this.#current?.isOver === false) this.#current.instants.push(instantOf(this.#app));
    this.archives.noteInstant();
  }

  /** Waits for the backup and the archive. */
  async finish() {
    await this.#finishBackup();
    await this.archives.finish();
  }

  async #finishBackup() {
    if (this.#current) await this.#app.machine.call(this.#current.ended);
    await this.judgeIfOver();
  }

  async judgeIfOver() {
    await this.archives.judgeTaken();
    const backup = this.#current;
    if (!backup?.isOver) return;
    this.#current = undefined;
    if (backup.failure) throw backup.failure;
    if (!backup.result) return;
    await judgeCopy(backup.folder, backup.instants, backup.result.disk, backup.result.now).catch((error) => {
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
