import type { DiskFile, OpenMode } from "../../lib/disk/disk.js";
import type { Random } from "./random.js";
import type { Call, SyncKind } from "./simulated-disk.js";
import type { FileNode } from "./simulated-nodes.js";
import { systemError, type Volume } from "./simulated-volume.js";

/** The files that were open for appending, and have been closed since. */
export const closedByWriter = new WeakSet<FileNode>();

/** What an open file needs of its disk. */
export interface FileHost {
  volume: Volume;
  random: Random;
  suppress: SyncKind | undefined;
  /** Does the work when its turn comes, unless a fault or a crash comes first. */
  call<T>(call: Call, path: string, work: (short: boolean) => T, onFailure?: () => void, inline?: boolean): Promise<T>;
}

/** An open file of a `SimulatedDisk`. */
export class SimulatedFile implements DiskFile {
  readonly node: FileNode;
  readonly host: FileHost;
  readonly #path: string;
  readonly #mode: OpenMode;

  constructor(host: FileHost, node: FileNode, path: string, mode: OpenMode) {
    this.node = node;
    this.host = host;
    this.#path = path;
    this.#mode = mode;
    host.volume.handles.add(this);
    if (mode !== "read") closedByWriter.delete(node);
  }

  read(into: Uint8Array, position: number) {
    return this.#call("read", true, (short) => this.node.read(this.#part(into, short), position));
  }

  /** Writing through is two calls, so that a fault or a crash can come between the cache and the medium. */
  write(bytes: Uint8Array, position: number) {
    const written = this.#call("write", this.#mode !== "read", (short) =>
      this.host.volume.write(this.node, this.#part(bytes, short), position, this.#path),
    );
    if (this.#mode !== "writeThrough") return written;
    return written.then((count) => this.#sync(false, position, position + count).then(() => count));
  }

  truncate(length: number) {
    return this.#call("truncate", this.#mode !== "read", () =>
      this.host.volume.truncate(this.node, length, this.#path),
    );
  }

  length() {
    return this.#call("length", true, () => this.node.length);
  }

  lengthAt(path: string) {
    const { volume } = this.host;
    if (!volume.handles.has(this)) throw systemError("EBADF", this.#path);
    return volume.find(path) === this.node ? this.node.length : undefined;
  }

  sync(inline = false) {
    return this.#sync(inline);
  }

  #sync(inline: boolean, from?: number, to?: number) {
    const { volume, random, suppress } = this.host;
    const { version } = this.node;
    const isTemporary = this.#path.endsWith(".tmp") && volume.find(this.#path) === this.node;
    const suppressed = suppress === (isTemporary ? "temporary" : "file");
    return this.#call(
      "sync",
      true,
      () => (suppressed ? undefined : this.node.sync(version, from, to)),
      () => this.node.failSync(random),
      inline,
    );
  }

  /** The descriptor is freed even if this fails. */
  close() {
    const free = this.#free.bind(this);
    return this.host.call("close", this.#path, free, free);
  }

  #free() {
    this.host.volume.handles.delete(this);
    if (this.#mode === "write" || this.#mode === "writeThrough") closedByWriter.add(this.node);
  }

  #part(bytes: Uint8Array, short: boolean) {
    return short ? bytes.subarray(0, 1 + this.host.random.below(bytes.length)) : bytes;
  }

  #call<T>(call: Call, allowed: boolean, work: (short: boolean) => T, onFailure?: () => void, inline = false) {
    return this.host.call(
      call,
      this.#path,
      (short) => {
        if (!allowed || !this.host.volume.handles.has(this)) throw systemError("EBADF", this.#path);
        return work(short);
      },
      onFailure,
      inline,
    );
  }
}
