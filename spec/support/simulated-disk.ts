import { basename, dirname, join } from "node:path";
import type { Disk, DiskFile, OpenMode } from "../../lib/disk/disk.js";
import { windowsDisk } from "../../lib/disk/windows-disk.js";
import { StoreError } from "../../lib/message/errors.js";
import { Random } from "./random.js";
import { closedByWriter, type FileHost, SimulatedFile } from "./simulated-file.js";
import { type FileNode, FolderNode, PAGE } from "./simulated-nodes.js";
import type { Platform } from "./simulated-platforms.js";
import { systemError, Volume } from "./simulated-volume.js";

export type Call = keyof Disk | keyof DiskFile | "create";
export interface Operation {
  call: Call;
  path: string;
}
/** An error code, or "short" for a read or write that does only part of its work. */
export type Fault = "ENOSPC" | "EIO" | "EMFILE" | "EACCES" | "short";
/** "temporary" is a file whose name ends in .tmp. */
export type SyncKind = "file" | "temporary" | "folder";

interface Request extends Operation {
  work(short: boolean): unknown;
  onFailure?(): void;
  resolve(result: unknown): void;
  reject(error: unknown): void;
}

const POSSIBLE_FAULTS: Partial<Record<Call, Fault[]>> = {
  open: ["EMFILE", "EIO"],
  create: ["EMFILE", "ENOSPC", "EIO"],
  read: ["short", "EIO"],
  write: ["short", "ENOSPC", "EIO"],
  sync: ["EIO", "ENOSPC"],
  rename: ["EIO", "ENOSPC"],
  makeFolder: ["EIO", "ENOSPC"],
  syncFolder: ["EIO", "EMFILE"],
  list: ["EIO", "EMFILE"],
};
// The calls that the real disk may finish without a turn of the event loop.
const MAY_RUN_INLINE = new Set<Call>(["open", "read", "write", "length", "close"]);
const QUIET_TURNS = 30;
const LONGEST_SCAN_CALLS = 20;

/**
 * A disk in memory, as one process sees it. It starts as an empty root folder, so open a store at "/store".
 * Concurrent calls finish in an order drawn from the seed, and so does everything else that is left to chance.
 *
 *     let disk = new SimulatedDisk({ seed: 7 });
 *     const store = await FileStore.open("/store", {}, { disk, clock: new SimulatedClock() });
 *     disk = disk.powerCut(); // the old store's calls never return; open a new one on the new disk
 */
export class SimulatedDisk implements Disk {
  /** This is true only on Linux, unless a test sets it. */
  canWriteThrough: boolean;
  /** The chance that a virus scanner holds a file open for the next few calls, each time that the store opens it. */
  scanRate = 0;
  /** Calls carried out or failed so far by this process. */
  operations = 0;
  /** The chance that any call fails in one of the ways it can. */
  faultRate = 0;
  /** Calls on the paths that start with this take many times as long as others. */
  slowPath: string | undefined;
  /** Sees each call just before it is carried out, and may name a fault for it. */
  intercept: ((operation: Operation) => Fault | undefined) | undefined;

  readonly #volume: Volume;
  readonly #random: Random;
  readonly #suppress: SyncKind | undefined;
  readonly #inlineRate: number;
  readonly #host: FileHost;
  readonly #waiting: Request[] = [];
  readonly #locked = new Set<FolderNode>();
  #halt: { at: number; resolve: () => void } | undefined;
  #halted = false;

  /** Syncs of the kind in `suppress` report success and do nothing. */
  constructor(
    options: { seed?: number; capacity?: number; suppress?: SyncKind; platform?: Platform } = {},
    volume = new Volume(options.platform),
  ) {
    this.#volume = volume;
    this.canWriteThrough = volume.platform === "linux";
    this.#random = new Random(options.seed ?? 1);
    this.#suppress = options.suppress;
    this.#inlineRate = this.#random.pick([0, 0.5, 1]);
    this.#host = { volume, random: this.#random, suppress: this.#suppress, call: this.#call.bind(this) };
    volume.capacity = options.capacity ?? volume.capacity;
  }

  /** In bytes. Set it to `usedBytes` to make the disk full. */
  get capacity() {
    return this.#volume.capacity;
  }

  set capacity(bytes: number) {
    this.#volume.capacity = bytes;
  }

  get usedBytes() {
    return this.#volume.usedBytes;
  }

  /** Those of this process. */
  get openFiles() {
    return [...this.#volume.handles].filter((handle) => handle instanceof SimulatedFile && handle.host === this.#host)
      .length;
  }

  wasClosedByWriter(path: string) {
    return closedByWriter.has(this.#volume.file(path));
  }

  /** The disk to hand to a store. For Windows it has the library's retries around it, as the real disk has there. */
  get adapted(): Disk {
    return this.#volume.platform === "windows" ? windowsDisk(this, async () => {}) : this;
  }

  /** Starts watching a folder. The function returned gives the most bytes allocated in it at any moment since. */
  watchPeak(folder: string) {
    this.#volume.peaks.set(folder, this.#volume.find(folder)?.diskBytes ?? 0);
    return () => this.#volume.peaks.get(folder) ?? 0;
  }

  /** Every file under a folder by its path, as reads would show it. Counts as no operation. */
  snapshot(folder = "/") {
    const files = new Map<string, Buffer>();
    for (const [name, node] of this.#volume.folder(folder).files()) {
      const bytes = Buffer.alloc(node.length);
      node.read(bytes, 0);
      files.set(join(folder, name), bytes);
    }
    return files;
  }

  /** Resolves once no call has come for many turns. It cannot see work on the real threadpool, such as gzip's. */
  async idle() {
    for (let quiet = 0, seen = this.operations; quiet < QUIET_TURNS && !this.#halted; seen = this.operations) {
      await new Promise((resolve) => setImmediate(resolve));
      quiet = seen === this.operations && this.#waiting.length === 0 ? quiet + 1 : 0;
    }
  }

  /** Lets `count` more calls through and resolves at the next, which never returns. Then kill, or cut the power. */
  haltAfter(count: number) {
    return new Promise<void>((resolve) => {
      this.#halt = { at: this.operations + count, resolve };
    });
  }

  /** Ends this process and returns the disk of the next. The page cache lives on, still unsynced. */
  kill() {
    this.#halted = true;
    for (const folder of this.#locked) this.#volume.locked.delete(folder);
    this.#locked.clear();
    // Other processes may share the volume, and their files stay open.
    for (const handle of this.#volume.handles)
      if (!(handle instanceof SimulatedFile) || handle.host === this.#host) this.#volume.handles.delete(handle);
    return this.forAnotherProcess();
  }

  /** The same volume as another process sees it, which has faults and crashes of its own. */
  forAnotherProcess() {
    const next = new SimulatedDisk({ seed: this.#random.below(2 ** 32), suppress: this.#suppress }, this.#volume);
    next.canWriteThrough = this.canWriteThrough;
    next.scanRate = this.scanRate;
    return next;
  }

  /** As `kill`, and any part of what was not synced is lost. */
  powerCut() {
    this.#volume.root = this.#volume.root.afterPowerCut(this.#random);
    this.#volume.handles.clear();
    this.#volume.locked.clear();
    return this.kill();
  }

  /** A separate disk, with what a power cut would leave of this one. */
  image() {
    const volume = new Volume(this.#volume.platform);
    volume.root = this.#volume.root.afterPowerCut(this.#random);
    return new SimulatedDisk({ seed: this.#random.below(2 ** 32) }, volume);
  }

  /**
   * Takes a file or folder away from its path behind the process's back, as `mv` or `rm` would, and with `leaveCopy`
   * puts a copy there. The function returned puts the original back, and must be called before a power cut.
   */
  displace(path: string, leaveCopy = false) {
    const [{ entries }, original] = [this.#volume.folder(dirname(path)), this.#volume.node(path)];
    if (leaveCopy) entries.set(basename(path), original.copy());
    else entries.delete(basename(path));
    return () => void entries.set(basename(path), original);
  }

  open(path: string, mode: OpenMode) {
    return this.#call(mode === "create" ? mode : "open", path, (): DiskFile => {
      const node = mode === "create" ? this.#volume.create(path) : this.#volume.file(path);
      if (this.scanRate > 0 && this.#random.chance(this.scanRate)) this.#scan(node);
      return new SimulatedFile(this.#host, node, path, mode);
    });
  }

  rename(from: string, to: string) {
    return this.#call("rename", from, () => this.#volume.rename(from, to));
  }

  unlink(path: string) {
    return this.#call("unlink", path, () => this.#volume.unlink(path));
  }

  makeFolder(path: string) {
    return this.#call("makeFolder", path, () => this.#volume.makeFolder(path));
  }

  removeFolder(path: string) {
    return this.#call("removeFolder", path, () => this.#volume.removeFolder(path));
  }

  async syncFolder(path: string) {
    const { version } = this.#volume.find(path) ?? { version: 0 };
    await this.#call("syncFolder", path, () => {
      const folder = this.#volume.folder(path);
      if (this.#suppress !== "folder") folder.sync(version);
    });
  }

  list(path: string) {
    return this.#call("list", path, () => {
      const names: string[] = [];
      for (const name of this.#volume.list(path)) {
        names.splice(this.#random.below(names.length + 1), 0, name);
      }
      return names;
    });
  }

  stat(path: string) {
    return this.#call("stat", path, () => {
      const node = this.#volume.node(path);
      return node instanceof FolderNode
        ? { isFolder: true, fileBytes: PAGE, diskBytes: PAGE }
        : { isFolder: false, fileBytes: node.length, diskBytes: node.diskBytes };
    });
  }

  lock(path: string) {
    return this.#call("lock", path, () => {
      const folder = this.#volume.folder(path);
      if (this.#volume.locked.has(folder)) throw new StoreError("LOCKED", `${path} is open in a simulated process.`);
      const lockFile = this.#volume.create(join(path, "LOCK"));
      this.#volume.locked.add(folder);
      this.#locked.add(folder);
      let [held, lost] = [true, false];
      return {
        check: () => {
          // A dead process learns nothing, so it cannot answer its callers with an error.
          if (this.#halted) return;
          lost ||= !held || this.#volume.find(join(path, "LOCK")) !== lockFile;
          if (lost) throw new StoreError("LOCKED", `The lock on ${path} was released, or its folder was moved.`);
        },
        release: async () => {
          if (held && !this.#halted && this.#locked.delete(folder)) this.#volume.locked.delete(folder);
          held = false;
        },
      };
    });
  }

  #call<T>(call: Call, path: string, work: (short: boolean) => T, onFailure?: () => void, inline = false) {
    return new Promise<T>((resolve, reject) => {
      const request = { call, path, work, onFailure, resolve, reject };
      if (inline || (MAY_RUN_INLINE.has(call) && this.#random.chance(this.#inlineRate))) this.#carryOut(request);
      else if (this.#waiting.push(request) === 1) setImmediate(() => this.#finishOne());
    });
  }

  #carryOut({ call, path, work, onFailure, resolve, reject }: Request) {
    if (this.#hasHalted()) return;
    this.operations++;
    for (const scan of this.#volume.scans) {
      if (--scan.callsLeft > 0) continue;
      this.#volume.scans.delete(scan);
      this.#volume.handles.delete(scan);
    }
    try {
      const fault = this.intercept?.({ call, path }) ?? this.#chanceFault(call);
      if (fault === undefined || fault === "short") return resolve(work(fault === "short"));
      onFailure?.();
      reject(systemError(fault, path));
    } catch (error) {
      reject(error);
    }
  }

  #scan(node: FileNode) {
    const scan = { node, callsLeft: this.#random.below(LONGEST_SCAN_CALLS) };
    this.#volume.scans.add(scan);
    this.#volume.handles.add(scan);
  }

  #finishOne() {
    const [request] = this.#waiting.splice(this.#random.below(this.#waiting.length), 1);
    const lingers = this.slowPath !== undefined && request.path.startsWith(this.slowPath) && this.#random.chance(0.9);
    if (lingers) this.#waiting.push(request);
    if (this.#waiting.length > 0) setImmediate(() => this.#finishOne());
    if (!lingers) this.#carryOut(request);
  }

  #hasHalted() {
    if (!this.#halted && this.operations === this.#halt?.at) {
      this.#halted = true;
      this.#halt.resolve();
    }
    return this.#halted;
  }

  #chanceFault(call: Call) {
    return this.#random.chance(this.faultRate)
      ? this.#random.pick(POSSIBLE_FAULTS[call] ?? ["EIO" as const])
      : undefined;
  }
}
