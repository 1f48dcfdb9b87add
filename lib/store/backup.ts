// Makes a consistent copy of a store while the store is in use.

import { basename, isAbsolute, join, relative, sep } from "node:path";
import type { StreamConfig } from "../api/config.js";
import type { Job } from "../api/stream.js";
import { decodeUnverified, MAX_FILE_BYTES } from "../block/header.js";
import type { Files } from "../disk/files.js";
import { BLOCKS_FOLDER, CONSUMERS_FOLDER, checkpointPath } from "../log/filenames.js";
import type { BlockView } from "../log/views.js";
import { codeOf, quote, StoreError } from "../message/errors.js";
import { STREAMS_FOLDER, type StoreMeta } from "./store-meta.js";
import { StreamMeta } from "./stream-meta.js";
import type { StreamRuntime } from "./stream-runtime.js";

// Beside a writer in another process, each round copies only what was replaced during the last.
const MAX_ROUNDS = 50;

/** A stream at one instant. Block files only grow, so the length of each is enough to fix its contents. */
interface Snapshot {
  blocks: { block: BlockView; length: number }[];
  checkpoint: Promise<Buffer>;
  config: Readonly<StreamConfig>;
}

/** Copies a store, byte for byte and so still encrypted, while it is written to. */
export class Backup {
  readonly #files: Files;
  readonly #target: string;
  readonly #job: Job | undefined;
  readonly #closing: AbortSignal;
  readonly #deleted = new Set<StreamRuntime>();
  #done = 0;
  #total = 0;

  constructor(files: Files, target: string, job: Job | undefined, closing: AbortSignal) {
    this.#files = files;
    this.#target = target;
    this.#job = job;
    this.#closing = closing;
  }

  async run(source: string, storeMeta: StoreMeta, streams: StreamRuntime[]): Promise<void> {
    const files = this.#files;
    const existed = await this.#checkTarget(source);
    const releases: (() => void)[] = [];
    try {
      await files.makeFolder(join(this.#target, STREAMS_FOLDER));
      // Journals come before the log, so that no consumer in the copy is ahead of it.
      for (const runtime of streams) await this.#unlessDeleted(runtime, () => this.#copyJournals(runtime));
      for (const runtime of streams) await this.#unlessDeleted(runtime, () => runtime.queue.catchUp());
      for (const runtime of streams) if (!runtime.log.env.readOnly) releases.push(await runtime.writer.pinFiles());
      const snapshots = streams.map(snapshot);
      this.#total = snapshots.reduce((sum, { blocks }) => sum + blocks.length, 0);
      for (const [at, runtime] of streams.entries()) {
        await this.#unlessDeleted(runtime, () => this.#copyLog(runtime, snapshots[at]));
        releases[at]?.();
      }
      // `store.json` is written last, so that a copy cut short does not open as a store.
      await storeMeta.copyTo(this.#target);
      this.#job?.onProgress?.(this.#total, this.#total);
    } catch (error) {
      const made = existed
        ? (await files.list(this.#target).catch(() => [])).filter(isOurs).map((name) => join(this.#target, name))
        : [this.#target];
      for (const path of made) await files.remove(path).catch(() => {});
      throw error;
    } finally {
      for (const release of releases) release();
    }
  }

  /** A stream that is deleted meanwhile is left out of the copy. */
  async #unlessDeleted(runtime: StreamRuntime, step: () => Promise<void> | undefined): Promise<void> {
    if (this.#deleted.has(runtime)) return;
    try {
      await step();
    } catch (error) {
      this.#closing.throwIfAborted();
      this.#job?.signal?.throwIfAborted();
      if (codeOf(error) !== "NOT_FOUND" && !(runtime.closing.aborted && runtime.log.catalog.active.retired))
        throw error;
      this.#deleted.add(runtime);
      await this.#files.remove(this.#folderOf(runtime));
      await this.#files.syncFolder(join(this.#target, STREAMS_FOLDER));
    }
  }

  /** Refuses a target that is not empty or is inside the store, and returns whether the target exists. */
  async #checkTarget(source: string): Promise<boolean> {
    const route = relative(source, this.#target);
    const inside = route.split(sep)[0] !== ".." && !isAbsolute(route);
    const stat = await this.#files.stat(this.#target);
    const occupied =
      stat && (!stat.isFolder || (await this.#files.list(this.#target)).some((name) => name !== "lost+found"));
    if (!inside && !occupied) return stat !== undefined;
    const problem = `${quote(this.#target)} ${inside ? "is inside the store" : "is not an empty folder"}`;
    throw new StoreError("INVALID_ARGUMENT", `${problem}. Back up to a new folder somewhere else.`);
  }

  #folderOf({ log }: StreamRuntime): string {
    return join(this.#target, STREAMS_FOLDER, log.env.name);
  }

  async #copyJournals(runtime: StreamRuntime): Promise<void> {
    const { journals } = runtime;
    const folder = join(this.#folderOf(runtime), CONSUMERS_FOLDER);
    const names = await journals.names();
    if (names.length === 0) return;
    await this.#files.makeFolder(folder);
    for (const name of names) {
      const bytes = await this.#files.read(journals.pathOf(name), MAX_FILE_BYTES);
      if (bytes) await this.#files.write(join(folder, name), bytes);
    }
    await this.#files.syncFolder(folder);
  }

  async #copyLog(runtime: StreamRuntime, first: Snapshot): Promise<void> {
    const files = this.#files;
    const { env } = runtime.log;
    const folder = this.#folderOf(runtime);
    await files.makeFolder(join(folder, BLOCKS_FOLDER));
    const copied = new Map<string, string>();
    let taken = first;
    for (let round = 1; !(await this.#copyBlocks(runtime, taken, copied)); round++) {
      if (round === MAX_ROUNDS || !env.readOnly) {
        const wayOut = "Run verify; if the stream is sound and busy, back it up from the process that writes it.";
        throw new StoreError("IO", `The blocks of ${quote(env.name)} kept changing while they were copied. ${wayOut}`);
      }
      await runtime.refreshFiles();
      taken = snapshot(runtime);
    }
    const wanted = new Set(taken.blocks.map(({ block }) => basename(block.path)));
    for (const name of copied.keys()) if (!wanted.has(name)) await files.unlink(join(folder, BLOCKS_FOLDER, name));
    await files.syncFolder(join(folder, BLOCKS_FOLDER));
    await files.write(checkpointPath(folder), await taken.checkpoint);
    await new StreamMeta(env, env.name, folder, env.id).save(taken.config);
    // A power cut must not take from the source a message that the copy has.
    await runtime.log.sync();
  }

  /** Returns false if a block was replaced before it was copied. The newest blocks go first, as they change soonest. */
  async #copyBlocks(runtime: StreamRuntime, { blocks }: Snapshot, copied: Map<string, string>): Promise<boolean> {
    let whole = true;
    for (const { block, length } of blocks.toReversed()) {
      this.#closing.throwIfAborted();
      this.#job?.signal?.throwIfAborted();
      const [name, identity] = [basename(block.path), `${block.header.salt} ${length}`];
      if (copied.get(name) === identity) continue;
      const bytes = await block.readBytes(0, length);
      const isItself = bytes.length === length && decodeUnverified(bytes)?.salt === block.header.salt;
      // Damage is copied as it is: the copy then reports it, and can heal it, just as the store would.
      if (!isItself && runtime.log.env.readOnly) await runtime.log.refreshIfReplaced(block);
      if (!isItself && !block.retired) {
        for (const damage of await block.inspect()) if (!damage.healable) runtime.log.reportDamage(block, damage);
      }
      if (!isItself && block.retired) whole = false;
      else if (bytes.length > 0) {
        await this.#files.write(join(this.#folderOf(runtime), BLOCKS_FOLDER, name), bytes);
        copied.set(name, identity);
      }
      this.#job?.onProgress?.(Math.min(this.#done++, this.#total), this.#total);
    }
    return whole;
  }
}

function isOurs(name: string): boolean {
  return name === STREAMS_FOLDER || name.startsWith("store.json");
}

function snapshot({ log, policies }: StreamRuntime): Snapshot {
  const checkpoint = log.encodeCheckpoint();
  checkpoint.catch(() => {});
  return {
    blocks: log.catalog.blocks.map((block) => ({ block, length: block.fileBytes })),
    checkpoint,
    config: policies.config,
  };
}
