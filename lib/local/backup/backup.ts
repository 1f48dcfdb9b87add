// Copies a snapshot of a store into a folder, while the store is in use.

import { basename, isAbsolute, join, relative, sep } from "node:path";
import type { BackupOptions } from "../../api/store.js";
import type { Disk } from "../../disk/disk.js";
import type { Environment } from "../../log/environment.js";
import { BLOCKS_FOLDER, blockNumbers } from "../../log/filenames.js";
import type { BlockView } from "../../log/views.js";
import { asStoreError, codeOf, quote, StoreError } from "../../message/errors.js";
import type { LocalStream } from "../local-stream.js";
import { sealedIdentity } from "../snapshot/file-version.js";
import { tooBusy } from "../snapshot/instant.js";
import type { Snapshot, SnapshotFile, SnapshotStream, StoreContents } from "../snapshot/snapshot.js";
import type { SnapshotSource } from "../snapshot/source.js";
import { STREAMS_FOLDER } from "../stream-folders.js";
import type { AllStreams, Unopened } from "../stream-registry.js";
import { BackupTarget } from "./target.js";

// Each round copies only what was written during the last.
const MAX_ROUNDS = 50;

/** The store that is backed up. */
export interface BackupSource {
  dir: string;
  disk: Disk;
  env: Environment;
  storeId: string | undefined;
  snapshots: SnapshotSource;
  /** The copy is made from the snapshots. These only tell which streams are damaged. */
  streams: AllStreams;
  closing: AbortSignal;
}

/** Copies a store, byte for byte and so still encrypted, while it is written to. */
export async function backUp(source: BackupSource, toDir: string, options: BackupOptions): Promise<void> {
  const route = relative(source.dir, toDir);
  if (route.split(sep)[0] !== ".." && !isAbsolute(route))
    throw new StoreError(
      "INVALID_ARGUMENT",
      `${quote(toDir)} is inside the store. Back up to a new folder somewhere else.`,
    );
  const identity = { storeId: source.storeId, streamIds: source.streams.open.map(({ id }) => id) };
  const target = await BackupTarget.open(source.disk, toDir, identity, options.incremental ?? false);
  const leftOut = await new Backup(source, target, options).run().finally(() => target.close());
  if (leftOut.length === 0) return;
  const reasons = leftOut.map(({ name, error }) => `${quote(name)} was left out: ${error.message}`).join(" ");
  const code = leftOut[0].error.code;
  throw new StoreError(
    code,
    `The backup in ${quote(toDir)} is not whole, though the other streams are in it. ${reasons}`,
  );
}

class Backup {
  readonly #source: BackupSource;
  readonly #target: BackupTarget;
  readonly #job: BackupOptions;
  /** The files that the target has been given, by stream and path. */
  readonly #copied = new Map<string, Map<string, SnapshotFile>>();
  /** The streams whose files the last round could not read. */
  readonly #unreadable = new Map<string, StoreError>();
  #done = 0;
  #total = 0;

  constructor(source: BackupSource, target: BackupTarget, job: BackupOptions) {
    this.#source = source;
    this.#target = target;
    this.#job = job;
  }

  /** Returns the streams that the backup does not have as they are now. */
  async run(): Promise<Unopened[]> {
    const contents = await this.#copyStore();
    if (this.#source.storeId && contents.id !== this.#source.storeId) {
      const problem = `${quote(this.#source.dir)} holds another store than the one that was opened`;
      throw new StoreError("INVALID_ARGUMENT", `${problem}. Open it again.`);
    }
    const leftOut: Unopened[] = [];
    const open = new Map(this.#source.streams.open.map((stream) => [stream.name, stream]));
    for (const stream of contents.streams) {
      const error = await this.#leaveOutIfUnfit(stream, open.get(stream.name));
      if (error) leftOut.push({ name: stream.name, error });
    }
    this.#checkGoingOn();
    await this.#target.commit(contents.id, contents.storeJson);
    this.#job.onProgress?.(this.#total, this.#total);
    return leftOut;
  }

  async #copyStore(): Promise<StoreContents> {
    for (let round = 0; round < MAX_ROUNDS; round++) {
      const snapshot = await this.#source.snapshots.take({
        has: (file, { name }) => this.#has(name, file),
        signal: this.#job.signal,
      });
      if (await this.#copySnapshot(snapshot).finally(() => snapshot.close())) return snapshot.contents;
    }
    throw tooBusy();
  }

  /** Returns false if a file was replaced before it was copied. */
  async #copySnapshot(snapshot: Snapshot): Promise<boolean> {
    const { streams } = snapshot.contents;
    this.#total ||= streams.reduce((sum, { files }) => sum + files.filter(isBlock).length, 0);
    this.#unreadable.clear();
    const names = new Set(streams.map(({ name }) => name));
    for (const name of this.#copied.keys()) {
      if (names.has(name)) continue;
      this.#copied.delete(name);
      await this.#target.removeStream(name);
    }
    let isWhole = true;
    for (const stream of streams) if (!(await this.#copyStream(snapshot, stream))) isWhole = false;
    return isWhole;
  }

  async #copyStream(snapshot: Snapshot, { name, id, files, error }: SnapshotStream): Promise<boolean> {
    const copied = this.#copied.get(name) ?? new Map<string, SnapshotFile>();
    this.#copied.set(name, copied);
    const paths = new Set(files.map(({ path }) => path));
    for (const path of copied.keys()) if (!paths.has(path)) copied.delete(path);
    await this.#target.setStream(name, id, paths);
    const fail = (cause: unknown): null => {
      this.#unreadable.set(name, asStoreError(cause, `reading ${quote(name)}`));
      return null;
    };
    if (error) fail(error);
    let isWhole = true;
    for (const file of files) {
      if (isBlock(file)) this.#job.onProgress?.(Math.min(this.#done++, this.#total), this.#total);
      this.#checkGoingOn();
      const start = this.#has(name, file);
      if (start > 0 && start === file.length) {
        this.#target.keep(name, file.path);
        continue;
      }
      const bytes = await snapshot.read(file, start).catch(fail);
      if (bytes === null) return true;
      if (bytes) {
        await (start > 0 ? this.#target.extend(name, file.path, bytes) : this.#target.put(name, file.path, bytes));
        copied.set(file.path, file);
      } else isWhole = false;
    }
    return isWhole;
  }

  /** How many bytes of a file the target has. */
  #has(stream: string, { path, id, length }: SnapshotFile): number {
    const copied = this.#copied.get(stream)?.get(path);
    if (copied?.id === id) return copied.length;
    return this.#target.has(stream, path, id) ? length : 0;
  }

  /** Returns the reason if the backup does not keep the stream as it was copied. */
  async #leaveOutIfUnfit(copy: SnapshotStream, open: LocalStream | undefined): Promise<StoreError | undefined> {
    const { env, dir, streams } = this.#source;
    const { name } = copy;
    const unreadable = this.#unreadable.get(name);
    const error = unreadable ?? streams.unopened.find((each) => each.name === name)?.error;
    if (!error) {
      if (open?.id !== copy.id && copy.id !== "") return undefined;
      // The earlier backup may be the last copy of what the stream has lost, and only `repair` gives data up.
      if (!open || !(await isDamaged(open, copy)) || !(await this.#target.keepEarlier(name, open.id))) return undefined;
      const problem = "It is damaged, so its earlier copy was kept. Restore or repair it, and back up again.";
      return new StoreError("CORRUPT", problem);
    }
    const damage = { file: join(dir, STREAMS_FOLDER, name), reason: error.message, healable: false };
    // A read that fails, as for want of a permission or a file descriptor, says nothing about the stored bytes.
    if (error.code !== "IO") env.emit({ type: "damage", stream: name, damage });
    if (await this.#target.keepEarlier(name))
      return new StoreError(error.code, `${error.message} Its earlier copy was kept.`);
    // A stream that cannot be opened stays as it was copied, so that it cannot be opened in the copy either.
    await this.#target.setStream(name, "", new Set(unreadable ? [] : copy.files.map(({ path }) => path)));
    return unreadable;
  }

  #checkGoingOn(): void {
    this.#source.closing.throwIfAborted();
    this.#job.signal?.throwIfAborted();
  }
}

/** Whether the file reaches as far as the log says, so that a shorter copy only means that it has grown since. */
async function hasEnd(block: BlockView): Promise<boolean> {
  return (await block.readBytes(block.fileBytes - 1, 1)).length > 0;
}

function isBlock({ path }: SnapshotFile): boolean {
  return path.startsWith(`${BLOCKS_FOLDER}/`);
}

/** Inspects and reports the blocks that the copy does not have as the log knows them, unless they were rewritten. */
async function isDamaged({ log, config, queue, closing }: LocalStream, copy: SnapshotStream): Promise<boolean> {
  const files = new Map(copy.files.filter(isBlock).map((file) => [basename(file.path), file]));
  try {
    await queue.catchUp();
    const newest = blockNumbers([...files.keys()]).at(-1) ?? 0;
    for (const block of log.catalog.blocks.filter(({ number }) => number <= newest)) {
      const file = files.get(basename(block.path));
      const isAsKnown = block.sealed
        ? file?.id === sealedIdentity(block.header.salt, block.fileBytes)
        : file?.grows && (file.length >= block.fileBytes || (await hasEnd(block)));
      if (isAsKnown || block.retired) continue;
      await log.refreshIfReplaced(block);
      const found = block.retired ? [] : await block.inspect();
      if (found.length > 0) await log.refreshIfReplaced(block);
      for (const damage of found) if (!damage.healable) log.reportDamage(block, damage);
    }
  } catch (error) {
    // A stream that has been deleted since the snapshot is in the copy all the same.
    if (codeOf(error) !== "NOT_FOUND" && !closing.aborted) throw error;
  }
  return log.isDamaged || config.meta.isLost;
}
