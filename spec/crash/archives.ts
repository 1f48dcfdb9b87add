// Archives that run beside the history's other steps. Each snapshot is restored, and must show one instant.

// Loading this on demand takes real time, which would make the course of a history depend on more than its seed.
import "@aws-sdk/client-s3";
import { archive, restore } from "../../lib/archive/index.js";
import { Files } from "../../lib/disk/files.js";
import { MirroredJson } from "../../lib/local/meta/mirrored-json.js";
import { MemoryBucket } from "../support/memory-bucket.js";
import { Random } from "../support/random.js";
import { SimulatedClock } from "../support/simulated-clock.js";
import { SimulatedDisk } from "../support/simulated-disk.js";
import type { Application } from "./application.js";
import { type Instant, instantOf, judgeCopy, openCopy } from "./copies.js";
import type { StepOf } from "./history.js";
import { demand } from "./model/events.js";
import { Crashed, type Process } from "./process.js";
import { checkFiles } from "./traces.js";

const [FOLDER, RESTORED] = ["/archive", "/restored"];
const INTERVAL_MS = 1000;
/** So many of the snapshots before the newest are restored too, as well as the oldest. */
const OLDER = 2;

type Plan = StepOf<"archive">;

/** The cause of a failure that the history has injected into a request. */
export class Outage extends Error {}

interface Run {
  plan: Plan;
  /** Those since the last snapshot. */
  instants: Instant[];
  /** Those since it was told to take its last snapshot. */
  lastInstants: Instant[] | undefined;
  stop: AbortController;
  ended?: Promise<void>;
}

/** The archive as it was when a call ended or reported a snapshot. */
interface Taken {
  plan: Plan;
  bucket: MemoryBucket;
  now: number;
  /** The newest snapshot shows one of these. There are none if a call failed before it had added one. */
  instants?: Instant[];
}

export class Archives {
  judged = 0;
  readonly #app: Application;
  readonly #bucket = new MemoryBucket();
  readonly #taken: Taken[] = [];
  /** The highest sequence that a snapshot has shown, by the place and the stream's id. */
  readonly #seen = new Map<string, number>();
  #run: Run | undefined;
  #failure: unknown;

  constructor(app: Application) {
    this.#app = app;
  }

  async start(plan: Plan, takesExcuses = true) {
    const app = this.#app;
    const { machine } = app;
    await this.finish();
    const process = plan.by === "reader" ? await app.openers.reader() : (machine[plan.by] ?? machine.writer);
    const run: Run = { plan, instants: [], lastInstants: plan.follow ? undefined : [], stop: new AbortController() };
    this.#run = run;
    this.noteInstant();
    run.ended = this.#archive(run, process, takesExcuses);
    for (let turn = 0; turn < plan.headStart && this.#run; turn++) {
      if (plan.follow && this.#taken.length > 0) break;
      await machine.call(new Promise(setImmediate));
    }
  }

  /** An archive only reads the store, so it must work when that is full. */
  async takeWithoutExcuse(by: Plan["by"]) {
    await this.start({ by, to: "bucket", failureRate: 0, headStart: 0 } as Plan, false);
    await this.finish();
  }

  noteInstant() {
    if (!this.#run) return;
    const instant = instantOf(this.#app);
    this.#run.instants.push(instant);
    this.#run.lastInstants?.push(instant);
  }

  async finish() {
    const run = this.#run;
    if (run && !run.lastInstants) {
      run.lastInstants = [];
      this.noteInstant();
      run.stop.abort();
    }
    if (run?.ended) await this.#app.machine.call(run.ended);
    await this.judgeTaken();
  }

  async judgeTaken() {
    if (this.#failure) throw this.#failure;
    for (let taken = this.#taken.shift(); taken; taken = this.#taken.shift()) {
      const { by, to } = taken.plan;
      await this.#judge(taken).catch((error) => {
        error.message = `An archive by the ${by} in a ${to}: ${error.message}`;
        throw error;
      });
    }
  }

  async #archive(run: Run, process: Process, takesExcuses: boolean) {
    const [app, { plan }] = [this.#app, run];
    const newestIn = (bucket: MemoryBucket) => bucket.names("snapshots").at(-1) ?? "";
    let newest = newestIn(this.#copyOf(plan, app.machine.disk));
    const note = (instants: Instant[] | undefined, isSure: boolean) => {
      const bucket = this.#copyOf(plan, app.machine.disk.image());
      const isNew = isSure || newestIn(bucket) > newest;
      this.#taken.push({ plan, bucket, now: app.machine.clock.now(), instants: isNew ? instants : undefined });
      newest = newestIn(bucket);
    };
    const onSnapshot = () => {
      if (plan.follow && !process.isDead) note(run.instants, true);
      if (plan.follow) run.instants = run.instants.slice(-1);
    };
    const { follow, keepMs } = plan;
    const options = { follow, keepMs, intervalMs: INTERVAL_MS, signal: run.stop.signal, onSnapshot };
    try {
      await process.call(archive(app.openers.storeOf(process), this.#locationOf(plan, process), options));
      note(run.lastInstants, true);
    } catch (error) {
      if (error instanceof Crashed || (takesExcuses && app.isExcused(error))) note(run.instants, false);
      else this.#failure = error;
    }
    this.#run = undefined;
  }

  #locationOf({ to, failureRate }: Plan, process: Process) {
    if (to === "folder") return FOLDER;
    const random = new Random(this.#app.random.below(2 ** 32));
    const travel = async () => {
      for (let turns = random.below(10); turns >= 0; turns--) await new Promise(setImmediate);
      if (process.isDead) await new Promise(() => {});
      if (random.chance(failureRate / 2)) throw new Outage("The connection was reset");
    };
    return this.#bucket.location({ before: travel, after: travel });
  }

  #copyOf({ to }: Plan, disk: SimulatedDisk) {
    if (to === "bucket") return this.#bucket.copy();
    const copy = new MemoryBucket();
    for (const [path, bytes] of disk.snapshot())
      if (path.startsWith(`${FOLDER}/`)) copy.objects.set(path.slice(FOLDER.length + 1), bytes);
    return copy;
  }

  async #judge({ plan, bucket, now, instants }: Taken) {
    const names = bucket.names("snapshots");
    if (instants) {
      const disk = await restored(bucket);
      await this.#checkSequences(plan, disk.image(), instants, now);
      await forgetSequences(disk);
      const copies = instants.map(({ model, secrets }) => ({ model: model.copy(), secrets }));
      await judgeCopy(RESTORED, copies, disk, now);
      if (this.#app.history.cipher) checkFiles(bucket.objects, [], true);
      this.judged++;
    }
    for (const [age, name] of names.toReversed().entries()) {
      if ((age > 0 || !instants) && (age <= OLDER || name === names[0])) await restored(bucket);
      bucket.objects.delete(name);
    }
  }

  async #checkSequences({ to }: Plan, disk: SimulatedDisk, instants: Instant[], now: number) {
    const secrets = new Set(instants.flatMap((instant) => instant.secrets));
    const { store } = await openCopy(RESTORED, secrets, { disk, clock: new SimulatedClock({ now }) });
    for (const name of (await store.streamNames()).filter((each) => each.length === 1)) {
      const stream = await store.stream(name);
      const [{ lastSeq }, seen = 0] = [await stream.state(), this.#seen.get(to + stream.id)];
      demand(lastSeq >= seen, () => `${name} goes on from ${lastSeq}, and the archive has seen ${seen}`);
      this.#seen.set(to + stream.id, lastSeq);
    }
    disk.kill();
  }
}

/** What a power cut would leave just after a restore of the newest snapshot. */
async function restored(bucket: MemoryBucket) {
  const disk = new SimulatedDisk();
  await restore(bucket.location(), RESTORED, {}, disk);
  return disk.image();
}

/** A restored stream skips sequences that an earlier snapshot had and a crash took, of which the model knows nothing. */
async function forgetSequences(disk: SimulatedDisk) {
  for (const [path, bytes] of disk.snapshot(RESTORED)) {
    if (!/meta\.json/.test(path) || !bytes.includes('"reached"')) continue;
    const { reached: _, checksum: __, ...fields } = JSON.parse(bytes.toString());
    await new Files(disk).write(path, Buffer.from(MirroredJson.format(fields)));
  }
}
