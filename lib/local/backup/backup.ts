// Makes a consistent copy of a store while the store is in use.

import { isAbsolute, join, relative, sep } from "node:path";
import type { BackupOptions } from "../../api/store.js";
import { MAX_FILE_BYTES } from "../../block/header.js";
import type { Disk } from "../../disk/disk.js";
import { TEMP_SUFFIX } from "../../disk/files.js";
import type { Environment } from "../../log/environment.js";
import { CONSUMERS_FOLDER } from "../../log/filenames.js";
import { codeOf, quote, StoreError } from "../../message/errors.js";
import type { LocalStream } from "../local-stream.js";
import type { StoreMeta } from "../meta/store-meta.js";
import { STREAMS_FOLDER } from "../stream-folders.js";
import type { AllStreams, Unopened } from "../stream-registry.js";
import { WritableStream } from "../writable-stream.js";
import { isStaged, SUBFOLDERS } from "./manifest.js";
import { Snapshot } from "./snapshot.js";
import { BackupTarget } from "./target.js";

// Beside a writer in another process, each round copies only what was replaced during the last.
const MAX_ROUNDS = 50;

/** The store that is backed up. */
export interface BackupSource {
  dir: string;
  disk: Disk;
  env: Environment;
  storeMeta: StoreMeta;
  closing: AbortSignal;
}

/** Copies a store, byte for byte and so still encrypted, while it is written to. */
export async function backUp(
  source: BackupSource,
  streams: AllStreams,
  toDir: string,
  options: BackupOptions,
): Promise<void> {
  const route = relative(source.dir, toDir);
  if (route.split(sep)[0] !== ".." && !isAbsolute(route))
    throw new StoreError(
      "INVALID_ARGUMENT",
      `${quote(toDir)} is inside the store. Back up to a new folder somewhere else.`,
    );
  const identity = { storeId: source.storeMeta.id, streamIds: streams.open.map(({ log }) => log.env.id) };
  const target = await BackupTarget.open(source.disk, toDir, identity, options.incremental ?? false);
  const leftOut = await new Backup(source, target, options).run(streams).finally(() => target.close());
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
  readonly #deleted = new Set<LocalStream>();
  readonly #leftOut: Unopened[] = [];
  readonly #saved = { bytes: 0 };
  #done = 0;
  #total = 0;

  constructor(source: BackupSource, target: BackupTarget, job: BackupOptions) {
    this.#source = source;
    this.#target = target;
    this.#job = job;
  }

  /** Returns the streams that the backup does not have as they are now. */
  async run({ open, unopened }: AllStreams): Promise<Unopened[]> {
    const { storeMeta } = this.#source;
    // Journals come before the log, so that no consumer in the copy is ahead of it.
    for (const stream of open) await this.#unlessDeleted(stream, () => this.#copyJournals(stream));
    for (const stream of open) await this.#unlessDeleted(stream, () => stream.queue.catchUp());
    const taken = await this.#takeSnapshots(open);
    this.#total = taken.reduce((sum, { snapshot }) => sum + snapshot.blockCount, 0);
    try {
      for (const [at, stream] of open.entries()) {
        await this.#unlessDeleted(stream, () => this.#copyLog(stream, taken[at].snapshot).finally(taken[at].stop));
      }
    } finally {
      await Promise.all(taken.map(({ stop }) => stop()));
    }
    for (const stream of unopened) await this.#copyUnopened(stream);
    await this.#target.commit(storeMeta.id, (await storeMeta.textForBackup()) ?? "");
    this.#job.onProgress?.(this.#total, this.#total);
    return this.#leftOut;
  }

  /** Takes every stream at one instant, at which none of their files is being replaced. */
  async #takeSnapshots(streams: LocalStream[]): Promise<{ snapshot: Snapshot; stop: () => Promise<void> }[]> {
    const writable = streams.filter((stream) => stream instanceof WritableStream);
    const releases = await Promise.all(writable.map(({ log }) => log.pinFiles()));
    try {
      return streams.map((stream) => {
        const snapshot = new Snapshot(stream, this.#target, this.#saved);
        const unwatch =
          stream instanceof WritableStream ? stream.log.beforeReplacing((blocks) => snapshot.save(blocks)) : undefined;
        const stop = (): Promise<void> => {
          unwatch?.();
          return snapshot.stop();
        };
        return { snapshot, stop };
      });
    } finally {
      for (const release of releases) release();
    }
  }

  /** A stream that is deleted meanwhile is left out of the copy. */
  async #unlessDeleted(stream: LocalStream, step: () => Promise<void> | undefined): Promise<void> {
    if (this.#deleted.has(stream)) return;
    try {
      await step();
    } catch (error) {
      this.#checkGoingOn();
      if (codeOf(error) !== "NOT_FOUND" && !(stream.closing.aborted && stream.log.catalog.active.retired)) throw error;
      this.#deleted.add(stream);
      await this.#target.removeStream(stream.log.env.name);
    }
  }

  #checkGoingOn(): void {
    this.#source.closing.throwIfAborted();
    this.#job.signal?.throwIfAborted();
  }

  async #copyJournals({ journals, log: { env } }: LocalStream): Promise<void> {
    await this.#target.addStream(env.name, env.id);
    for (const name of await journals.names()) {
      const bytes = await journals.readBytes(name);
      if (bytes) await this.#target.put(env.name, `${CONSUMERS_FOLDER}/${name}`, bytes);
    }
  }

  async #copyLog(stream: LocalStream, first: Snapshot): Promise<void> {
    const { log, config } = stream;
    const { name, id, readOnly } = log.env;
    const beforeEach = (): void => {
      this.#job.onProgress?.(Math.min(this.#done++, this.#total), this.#total);
      this.#checkGoingOn();
    };
    let snapshot = first;
    for (let round = 1; !(await snapshot.copyBlocks(beforeEach)); round++) {
      if (round === MAX_ROUNDS || !readOnly) {
        const wayOut = "Run verify; if the stream is sound and busy, back it up from the process that writes it.";
        throw new StoreError("IO", `The blocks of ${quote(name)} kept changing while they were copied. ${wayOut}`);
      }
      await stream.refreshFiles();
      snapshot = new Snapshot(stream, this.#target, this.#saved);
    }
    // A checkpoint is in the present format, which would keep an older release from opening the copy.
    await snapshot.finish(!this.#source.storeMeta.isOutdated);
    // A power cut must not take from the source a message that the copy has.
    await log.sync();
    // The earlier backup may be the last copy of what the stream has lost, and only `repair` gives data up.
    if ((log.isDamaged || config.meta.isLost) && (await this.#target.keepEarlier(name, id))) {
      const problem = "It is damaged, so its earlier copy was kept. Restore or repair it, and back up again.";
      this.#leftOut.push({ name, error: new StoreError("CORRUPT", problem) });
    }
  }

  /** A stream that cannot be opened is copied as it lies, so that it cannot be opened in the copy either. */
  async #copyUnopened({ name, error }: Unopened): Promise<void> {
    const { env, dir } = this.#source;
    const folder = join(dir, STREAMS_FOLDER, name);
    env.emit({ type: "damage", stream: name, damage: { file: folder, reason: error.message, healable: false } });
    if (await this.#target.keepEarlier(name)) {
      this.#leftOut.push({ name, error: new StoreError(error.code, `${error.message} Its earlier copy was kept.`) });
      return;
    }
    await this.#target.addStream(name, "");
    // After any other failure the files may be sound and in use, and a plain copy of them would not be consistent.
    if (error.code !== "CORRUPT") return void this.#leftOut.push({ name, error });
    for (const subfolder of SUBFOLDERS) {
      for (const file of await env.files.list(join(folder, subfolder))) {
        this.#checkGoingOn();
        const path = join(folder, subfolder, file);
        if (file.endsWith(TEMP_SUFFIX) || isStaged(file) || (await env.files.stat(path))?.isFolder) continue;
        const bytes = await env.files.read(path, MAX_FILE_BYTES);
        if (bytes) await this.#target.put(name, subfolder ? `${subfolder}/${file}` : file, bytes);
      }
    }
  }
}
