import { inspect, isDeepStrictEqual } from "node:util";
import type { Consumer } from "../../lib/api/consumer.js";
import type { Encryption, StoreEvent } from "../../lib/api/store.js";
import type { Stream } from "../../lib/api/stream.js";
import { StoreError } from "../../lib/index.js";
import { Random } from "../support/random.js";
import { Outage } from "./archives.js";
import { Backups } from "./backups.js";
import { BucketUser } from "./bucket-user.js";
import { type History, STREAM_NAMES, type StreamName } from "./history.js";
import type { Machine } from "./machine.js";
import { type Action, demand, type Sent, Violation, within } from "./model/events.js";
import { type Picture, StoreModel } from "./model/store-model.js";
import { FOLDER, Openers } from "./openers.js";
import { outline, takePicture } from "./picture.js";
import { Crashed, type Process } from "./process.js";
import { checkFiles } from "./traces.js";

/** How often a check takes in the other roles. In between, the view of the read-only store falls behind. */
const LOOK_RATE = 0.25;

/** What the application remembers of one stream, through crashes too. */
export class Memory {
  readonly sentAt = new Map<number, Sent>();
  /** A guess, for choosing arguments. The model does not rely on it. */
  lastSeq = 0;
  stamp = { epoch: 1, sequence: 0, count: 0 };
}

/** A program that uses the store and takes down all it is told, for the models to judge. */
export class Application {
  readonly machine: Machine;
  readonly history: History;
  readonly random: Random;
  readonly model: StoreModel;
  readonly memories = { S: new Memory(), T: new Memory() };
  readonly openers = new Openers(this);
  readonly backups = new Backups(this);
  readonly bucket = new BucketUser(this);
  /** Which opener of a shared store makes the calls. */
  role: History["role"];
  maxDiskBytes: number | undefined;
  messagesMade = 0;
  /** A compressed batch may be on the real threadpool, where the simulation cannot see or wait for it. */
  mayBeCompressing = false;
  encryption: Encryption | undefined;
  /** A change of secret that has not resolved. */
  nextEncryption: Encryption | undefined;
  handles = new Map<StreamName, { stream: Stream; consumers: Map<string, Consumer> }>();
  readonly #alarms: Error[] = [];
  #takesExcuses = true;
  readonly #peakBytes: () => number;

  constructor(machine: Machine, history: History) {
    this.machine = machine;
    this.history = history;
    this.maxDiskBytes = history.maxDiskBytes;
    this.#peakBytes = machine.disk.watchPeak(FOLDER);
    this.model = new StoreModel(history.maxDiskBytes !== undefined);
    this.role = history.role;
    this.random = new Random(history.seed + 1);
    this.encryption = history.cipher && this.newEncryption(history.cipher);
    machine.onTakeover = () => {
      for (const name of STREAM_NAMES) this.model.streams[name].noteTakeover(machine.clock.now());
      this.backups.noteInstant();
    };
  }

  /** The store of the process that makes the calls. */
  get store() {
    return this.openers.storeOf(this.machine.actor);
  }

  newEncryption(cipher: Encryption["cipher"]) {
    return { key: Uint8Array.from({ length: 32 }, () => this.random.below(256)), cipher };
  }

  record<A extends Action>(name: StreamName, action: A) {
    const event = this.model.streams[name].record(action, this.machine.clock.now());
    this.backups.noteInstant();
    return event;
  }

  recordForAll(type: "flushed" | "timePassed" | "restart") {
    this.model.note(type, this.machine.clock.now());
    this.bucket.noteTime();
    this.backups.noteInstant();
  }

  /** Whether injected trouble accounts for this error. */
  isExcused(error: unknown, troubled = this.machine.troubled) {
    if ((error as Error).cause instanceof Outage) return true;
    const codes = ["IO", "DISK_FULL", ...(this.machine.wasDisplaced ? ["LOCKED"] : [])];
    return troubled && error instanceof StoreError && codes.includes(error.code);
  }

  /** Makes a call that is safe to repeat. If a fault fails it, either the machine crashes or it is made again. */
  async persist<T>(call: (isRepeat: boolean) => Promise<T>): Promise<T> {
    for (let attempt = 0; ; attempt++) {
      try {
        return await this.machine.call(call(attempt > 0));
      } catch (error) {
        // What the store has reported by itself is nearer to the cause.
        if (this.#alarms.length > 0) throw this.#alarms[0];
        if (!this.#takesExcuses) throw error;
        if (isAtDiskCap(error) && this.maxDiskBytes && /the store/.test((error as Error).message)) {
          // The way out is to start again with a larger budget.
          this.#checkBudget();
          this.maxDiskBytes *= 2;
          this.giveUp();
        }
        if (isAtDiskCap(error) && attempt < 2) {
          await this.#liftDiskCaps();
          continue;
        }
        // A repeat may join background work that has already met its fault.
        if (!this.isExcused(error) || attempt === 2) throw error;
        this.machine.stopFaults();
        if (this.random.chance(0.3)) this.giveUp();
      }
    }
  }

  /** Within `work`, `persist` gives the store no second chance and no more room. */
  async withoutExcuse(work: () => Promise<void>) {
    this.#takesExcuses = false;
    try {
      await work();
    } finally {
      this.#takesExcuses = true;
    }
  }

  /** Ends the application, which is started again as after any crash. */
  giveUp(): never {
    this.machine.abandon();
    throw new Crashed();
  }

  /** As `persist`, for a change that the model follows. */
  async change<T>(name: StreamName, action: Action & { done?: boolean }, call: () => Promise<T>) {
    const event = this.record(name, action);
    const result = await this.persist(call);
    event.done = true;
    return result;
  }

  /** Leaves work to run by itself. It may be overtaken by a close or a deletion. */
  detach(work: Promise<unknown>) {
    const { actor } = this.machine;
    work.catch((error) => {
      const overtaken = actor.isDead || ["CLOSED", "NOT_FOUND"].includes(error.code);
      if (!overtaken && !this.isExcused(error) && !isAtDiskCap(error)) this.#alarms.push(error);
    });
  }

  async stream(name: StreamName) {
    if (!this.handles.has(name)) {
      const { retention, config } = this.history.streams[name];
      const settings = definedFields({ ...config, retention, blockSize: config.blockSize ?? 4096 });
      const stream = await this.change(name, { type: "configure", config: settings }, () =>
        this.store.stream(name, settings),
      );
      this.handles.set(name, { stream, consumers: new Map() });
    }
    return this.handles.get(name) as { stream: Stream; consumers: Map<string, Consumer> };
  }

  async open() {
    await this.openers.open();
    this.#takeRole();
    await this.check();
    this.machine.mayHearOfTrouble = false;
  }

  /** From now on the holder makes the calls if the client did, and the other way round. */
  async switchRole() {
    if (!this.role) return;
    // A killed holder may lose its own last appends, and the model would not know which of a client's rested on them.
    await this.#flushAll();
    this.role = this.role === "client" ? "holder" : "client";
    this.#takeRole();
    await this.#openStreams();
  }

  /** Reads everything, and has the model judge all that has happened since the last time. */
  async check(inEveryRole = this.random.chance(LOOK_RATE)) {
    const { machine, model } = this;
    await this.#openStreams();
    // While acknowledged appends cannot be written, reads go on without them. No other process sees them either.
    if (machine.troubled || inEveryRole) await this.#flushAll();
    await this.bucket.flush();
    // The others look first, so that they cannot lean on what the writer's own reads make it do.
    const others = inEveryRole && !machine.troubled ? await this.#otherRoles() : [];
    for (const other of others) {
      other.picture = await this.#pictureBy(other.process);
      within(`In ${other.role}`, () => model.copy().judge(other.picture, machine.clock.now()));
    }
    const picture = await this.#picture();
    if (this.#alarms.length > 0) throw this.#alarms[0];
    model.judge(picture, machine.clock.now());
    for (const name of STREAM_NAMES) {
      const memory = this.memories[name];
      const { lastSeq, entries, producer } = model.streams[name].known;
      for (const { seq, sent } of entries) memory.sentAt.set(seq, sent);
      memory.lastSeq = lastSeq;
      memory.stamp = { epoch: producer?.epoch ?? 1, sequence: 0, count: 0, ...producer?.recent.at(-1) };
    }
    this.mayBeCompressing = false;
    for (const other of others) await this.#compare(other, picture);
    await this.bucket.check(picture.bucket);
    this.checkDisk();
    return picture;
  }

  checkDisk() {
    this.#checkBudget();
    const isEncrypted = this.encryption !== undefined && !this.nextEncryption;
    if (isEncrypted || this.model.erased.length > 0)
      checkFiles(this.machine.disk.snapshot(FOLDER), this.model.erased, isEncrypted);
  }

  hear(event: StoreEvent) {
    // Upkeep may lack room under the store's budget, and under a stream's only if a cold codec makes a block grow.
    const goesCold = () => this.history.steps.some((step) => step.type === "update" && step.config.cold);
    const mayLackRoom = (error) =>
      isAtDiskCap(error) && (this.maxDiskBytes || (goesCold() && /^Rewriting a block/.test(error.message)));
    const troubled = this.machine.troubled || this.machine.mayHearOfTrouble;
    if (event.type === "error" && !this.isExcused(event.error, troubled) && !mayLackRoom(event.error))
      this.#alarms.push(event.error);
    // A crash tears only what nobody was promised, so it never looks like damage.
    if (event.type === "damage" || event.type === "healed") this.#alarms.push(new Violation(JSON.stringify(event)));
  }

  #takeRole() {
    const { machine } = this;
    machine.actor = (this.role === "client" && machine.client) || machine.writer;
    this.handles = new Map();
  }

  async #openStreams() {
    const names = await this.persist(() => this.store.streamNames());
    for (const name of STREAM_NAMES.filter((each) => names.includes(each) && !this.handles.has(each)))
      this.handles.set(name, { stream: await this.persist(() => this.store.stream(name)), consumers: new Map() });
  }

  async #flushAll() {
    if (this.history.syncMode !== "interval") return;
    for (const { stream } of this.handles.values()) await this.persist(() => stream.flush());
  }

  async #picture() {
    for (let mayMiscount = this.machine.troubled; ; mayMiscount = false) {
      const picture = await takePicture(this.store, (call) => this.persist(call));
      const miscounts = Object.values(picture.streams).some(({ state, messages }) => state.messages > messages.length);
      if (!mayMiscount || !miscounts) return picture;
      // Until an expiry can be written, reads leave the message out but the totals still count it.
      this.machine.stopFaults();
    }
  }

  async #otherRoles() {
    const { writer, client, actor } = this.machine;
    const others = [{ role: "the read-only store", process: await this.openers.reader() }];
    if (client)
      others.push(actor === client ? { role: "the holder", process: writer } : { role: "a client", process: client });
    return others as OtherRole[];
  }

  #pictureBy(process: Process) {
    return this.machine.call(process.call(takePicture(this.openers.storeOf(process), (call) => call())));
  }

  /** Where the model leaves the store a choice, every role must show the same one. */
  async #compare({ role, process, picture }: OtherRole, own: Picture) {
    const expected = outline(own);
    if (isDeepStrictEqual(outline(picture), expected)) return;
    const found = outline(await this.#pictureBy(process));
    const show = (value) => inspect(value, { depth: 4, breakLength: Infinity });
    demand(
      isDeepStrictEqual(found, expected) || !isDeepStrictEqual(outline(await this.#picture()), expected),
      () => `${role} shows\n${show(found)}, and not\n${show(expected)}`,
    );
  }

  #checkBudget() {
    const [peak, budget = Infinity] = [this.#peakBytes(), this.maxDiskBytes];
    demand(peak <= budget, () => `The store has taken ${peak} bytes, under a budget of ${budget}`);
  }

  async #liftDiskCaps() {
    const config = { maxDiskBytes: null };
    const names = await this.persist(() => this.store.streamNames());
    for (const name of STREAM_NAMES.filter((known) => names.includes(known))) {
      await this.change(name, { type: "configure", config }, () => this.store.stream(name, config));
    }
  }
}

interface OtherRole {
  role: string;
  process: Process;
  picture: Picture;
}

/** A rewrite that has no room under `maxDiskBytes` is refused, and the way out is to raise it. */
function isAtDiskCap(error: unknown) {
  return error instanceof StoreError && error.code === "STREAM_FULL" && error.message.includes("maxDiskBytes");
}

export function definedFields<T extends object>(fields: T) {
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined)) as T;
}

export function markOf(data: string | null | undefined) {
  return data ? data.slice(0, data.indexOf(">") + 1) : undefined;
}
