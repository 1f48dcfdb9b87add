import { isDeepStrictEqual } from "node:util";
import type { Consumer } from "../../lib/api/consumer.js";
import type { Message } from "../../lib/api/message.js";
import type { Encryption, StoreEvent } from "../../lib/api/store.js";
import type { Stream } from "../../lib/api/stream.js";
import { FileStore, StoreError } from "../../lib/index.js";
import { Random } from "../support/random.js";
import { BucketUser } from "./bucket-user.js";
import type { History, StreamName } from "./history.js";
import { Crashed, type Machine } from "./machine.js";
import { MARK } from "./mark.js";
import { type Action, demand, type Observation, type Sent, Violation } from "./model/events.js";
import { StreamModel } from "./model/stream-model.js";

export const FOLDER = "/store";
// The accents are for the file systems that respell them.
export const DEAD_LETTERS = "Rückläufer";
const STREAM_NAMES = ["S", "T"] as const;
const INTERVAL_MS = 50;

/** What the application remembers of one stream, through crashes too. */
export class Memory {
  readonly model: StreamModel;
  readonly sentAt = new Map<number, Sent>();
  /** A guess, for choosing arguments. The model does not rely on it. */
  lastSeq = 0;
  stamp = { epoch: 1, sequence: 0, count: 0 };

  constructor(hasBudget: boolean) {
    this.model = new StreamModel(hasBudget);
  }
}

/** A program that uses the store and takes down all it is told, for the models to judge. */
export class Application {
  readonly machine: Machine;
  readonly history: History;
  readonly random: Random;
  readonly memories: Record<StreamName, Memory>;
  readonly bucket = new BucketUser(this);
  /** Marks of payloads that must be nowhere on the disk, and that must be among the dead letters. */
  readonly erased: string[] = [];
  readonly termed: string[] = [];
  /** Marks that may be among the dead letters, where an erase does not reach. */
  readonly givenUp = new Set<string>();
  /** Marks of the dead letters that are stored for `redrive` to move. */
  readonly toRedrive: string[] = [];
  messagesMade = 0;
  /** A compressed batch may be on the real threadpool, where the simulation cannot see or wait for it. */
  mayBeCompressing = false;
  encryption: Encryption | undefined;
  /** A change of secret that has not resolved. */
  nextEncryption: Encryption | undefined;
  store!: FileStore;
  handles = new Map<StreamName, { stream: Stream; consumers: Map<string, Consumer> }>();
  readonly #alarms: Error[] = [];
  #maxDiskBytes: number | undefined;
  readonly #peakBytes: () => number;

  constructor(machine: Machine, history: History) {
    this.machine = machine;
    this.history = history;
    this.#maxDiskBytes = history.maxDiskBytes;
    this.#peakBytes = machine.disk.watchPeak(FOLDER);
    const hasBudget = history.maxDiskBytes !== undefined;
    this.memories = { S: new Memory(hasBudget), T: new Memory(hasBudget) };
    this.random = new Random(history.seed + 1);
    this.encryption = history.cipher && this.newEncryption(history.cipher);
  }

  newEncryption(cipher: Encryption["cipher"]) {
    return { key: Uint8Array.from({ length: 32 }, () => this.random.below(256)), cipher };
  }

  record<A extends Action>(name: StreamName, action: A) {
    return this.memories[name].model.record(action, this.machine.clock.now());
  }

  recordForAll(type: "flushed" | "timePassed" | "restart") {
    for (const name of STREAM_NAMES) this.record(name, { type });
    this.bucket.note(type);
  }

  /** Whether injected trouble accounts for this error. */
  isExcused(error: unknown) {
    const codes = ["IO", "DISK_FULL", ...(this.machine.wasDisplaced ? ["LOCKED"] : [])];
    return this.machine.troubled && error instanceof StoreError && codes.includes(error.code);
  }

  /** Makes a call that is safe to repeat. If a fault fails it, either the machine crashes or it is made again. */
  async persist<T>(call: (isRepeat: boolean) => Promise<T>): Promise<T> {
    for (let attempt = 0; ; attempt++) {
      try {
        return await this.machine.call(call(attempt > 0));
      } catch (error) {
        if (isAtDiskCap(error) && this.#maxDiskBytes && /the store/.test((error as Error).message)) {
          // The way out is to start again with a larger budget.
          this.#checkBudget();
          this.#maxDiskBytes *= 2;
          throw new Crashed();
        }
        if (isAtDiskCap(error) && attempt < 2) {
          await this.#liftDiskCaps();
          continue;
        }
        // A repeat may join background work that has already met its fault.
        if (!this.isExcused(error) || attempt === 2) throw error;
        this.machine.stopFaults();
        if (this.random.chance(0.3)) throw new Crashed();
      }
    }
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
    const { disk } = this.machine;
    work.catch((error) => {
      const overtaken = disk !== this.machine.disk || ["CLOSED", "NOT_FOUND"].includes(error.code);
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
    this.handles = new Map();
    if (this.nextEncryption) await this.#findSecret(this.nextEncryption);
    else this.store = await this.persist(() => this.#openWith(this.encryption));
    await this.check();
  }

  /** Reads everything, and has the models judge all that has happened since the last time. */
  async check() {
    const names = await this.persist(() => this.store.streamNames());
    for (const name of STREAM_NAMES) {
      const memory = this.memories[name];
      const seen = names.includes(name) ? await this.#observe(name) : undefined;
      if (this.#alarms.length > 0) throw this.#alarms[0];
      try {
        memory.model.judge(seen, this.machine.clock.now());
      } catch (error) {
        throw error instanceof Violation ? new Violation(`Stream ${name}: ${error.message}`) : error;
      }
      const { lastSeq, entries, producer } = memory.model.known;
      for (const { seq, sent } of entries) memory.sentAt.set(seq, sent);
      memory.lastSeq = lastSeq;
      memory.stamp = { epoch: producer?.epoch ?? 1, sequence: 0, count: 0, ...producer?.recent.at(-1) };
    }
    this.mayBeCompressing = false;
    await this.bucket.check();
    await this.#checkDeadLetters();
    this.checkDisk();
  }

  checkDisk() {
    this.#checkBudget();
    const forbidden = this.encryption && !this.nextEncryption ? [MARK] : this.erased;
    for (const [path, bytes] of forbidden.length > 0 ? this.machine.disk.snapshot() : []) {
      for (const mark of forbidden) {
        const found = bytes.includes(mark);
        demand(!found, () => `${path} holds ${mark === MARK ? "a payload in clear" : `${mark}, which was erased`}`);
      }
    }
  }

  #checkBudget() {
    const [peak, budget = Infinity] = [this.#peakBytes(), this.#maxDiskBytes];
    demand(peak <= budget, () => `The store has taken ${peak} bytes, under a budget of ${budget}`);
  }

  async #liftDiskCaps() {
    const config = { maxDiskBytes: null };
    const names = await this.persist(() => this.store.streamNames());
    for (const name of STREAM_NAMES.filter((known) => names.includes(known))) {
      await this.change(name, { type: "configure", config }, () => this.store.stream(name, config));
    }
  }

  #openWith(encryption: Encryption | undefined) {
    const { disk, clock } = this.machine;
    const { syncMode, cacheBytes, keyMapBytes, busyCommits } = this.history;
    // Upkeep may lack room under the store's budget, and under a stream's only if a cold codec makes a block grow.
    const goesCold = this.history.steps.some((step) => step.type === "update" && step.config.cold);
    const mayLackRoom = (error) =>
      isAtDiskCap(error) && (this.#maxDiskBytes || (goesCold && /^Rewriting a block/.test(error.message)));
    const onEvent = (event: StoreEvent) => {
      if (disk !== this.machine.disk) return;
      if (event.type === "error" && !this.isExcused(event.error) && !mayLackRoom(event.error))
        this.#alarms.push(event.error);
      // A crash tears only what nobody was promised, so it never looks like damage.
      if (event.type === "damage" || event.type === "healed") this.#alarms.push(new Violation(JSON.stringify(event)));
    };
    const sync = syncMode === "interval" ? { intervalMs: INTERVAL_MS } : syncMode;
    return FileStore.open(
      FOLDER,
      { sync, cacheBytes, maxDiskBytes: this.#maxDiskBytes, encryption, onEvent },
      { disk: disk.adapted, clock, keyMapBytes, busyCommits },
    );
  }

  /** After a change of secret was cut short, exactly one of the two opens the store. */
  async #findSecret(next: Encryption) {
    const opens = async (encryption: Encryption | undefined) => {
      try {
        const store = await this.persist(() => this.#openWith(encryption));
        await this.persist(() => store.close());
        return true;
      } catch (error) {
        if (error instanceof StoreError && /^(WRONG_KEY|KEY_REQUIRED|INVALID_\w+)$/.test(error.code)) return false;
        throw error;
      }
    };
    const wasPlain = !this.encryption;
    const byOld = await opens(this.encryption);
    // A plain store with nothing in it takes any secret.
    const byNew = !(byOld && wasPlain) && (await opens(next));
    demand(byOld !== byNew, () => `${byOld ? "both secrets open" : "neither secret opens"} the store`);
    this.store = await this.persist(() => this.#openWith(byNew ? next : this.encryption));
    if (byNew && wasPlain) await this.persist(() => this.store.encrypt(next));
    if (byNew) this.encryption = next;
    this.nextEncryption = undefined;
  }

  async #observe(name: StreamName): Promise<Observation> {
    const stream = this.handles.get(name)?.stream ?? (await this.persist(() => this.store.stream(name)));
    if (!this.handles.has(name)) this.handles.set(name, { stream, consumers: new Map() });
    // While acknowledged appends cannot be written, reads go on without them.
    if (this.history.syncMode === "interval" && this.machine.troubled) await this.persist(() => stream.flush());
    // Upkeep may remove messages meanwhile, and only a still picture can be judged.
    for (let mayMiscount = this.machine.troubled; ; ) {
      const state = await this.persist(() => stream.state());
      const messages = await this.persist(() => readAll(stream));
      if (mayMiscount && state.messages > messages.length) {
        // Until an expiry can be written, reads leave the message out but the totals still count it.
        this.machine.stopFaults();
        mayMiscount = false;
        continue;
      }
      const consumerNames = await this.persist(() => stream.consumerNames());
      if (isDeepStrictEqual(state, await this.persist(() => stream.state()))) {
        return { config: stream.config, state, messages, consumerNames };
      }
    }
  }

  async #checkDeadLetters() {
    if (this.termed.length === 0) return;
    const letters = await this.persist(async () => readAll(await this.store.stream(DEAD_LETTERS)));
    for (const mark of this.termed) {
      const copied = letters.some((letter) => letter.text().startsWith(mark));
      demand(copied, () => `${mark} was given up, but is not among the dead letters`);
    }
  }
}

/** A rewrite that has no room under `maxDiskBytes` is refused, and the way out is to raise it. */
function isAtDiskCap(error: unknown) {
  return error instanceof StoreError && error.code === "STREAM_FULL" && error.message.includes("maxDiskBytes");
}

async function readAll(stream: Stream) {
  const messages: Message[] = [];
  for await (const batch of stream.read().batches()) messages.push(...batch);
  return messages;
}

export function definedFields<T extends object>(fields: T) {
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined)) as T;
}

export function markOf(data: string | null | undefined) {
  return data ? data.slice(0, data.indexOf(">") + 1) : undefined;
}
