// The folder that a backup goes into. It stages the files that the folder lacks, and commits them all at once.

import { dirname, join } from "node:path";
import { decodeUnverified, HEADER_BYTES, MAX_FILE_BYTES } from "../../block/header.js";
import { parityHolds } from "../../block/sealed/trailer.js";
import type { Disk, WriterLock } from "../../disk/disk.js";
import { Files, TEMP_SUFFIX } from "../../disk/files.js";
import { isLockName } from "../../disk/lock-claim.js";
import { BLOCKS_FOLDER, blockNumbers, CONSUMERS_FOLDER, META_FILE } from "../../log/filenames.js";
import { asStoreError, quote, StoreError } from "../../message/errors.js";
import { isName } from "../../message/names.js";
import { isHarmless, STORE_META_FILE } from "../meta/store-meta.js";
import { hashOf, sealedIdentity } from "../snapshot/file-version.js";
import { STREAMS_FOLDER, streamFolders } from "../stream-folders.js";
import {
  encodeManifest,
  finishBackup,
  isStaged,
  MANIFEST_FILE,
  type Manifest,
  NEXT_MANIFEST_FILE,
  readManifest,
  STORE_FILES,
  type StreamEntry,
  SUBFOLDERS,
  stagedPath,
} from "./manifest.js";

/** Mending a sealed block keeps its salt and length, so one that was copied with damage must not pass for it. */
const DAMAGED = " damaged";

/** The store that is backed up, as far as it has to be told from any other. */
export interface Source {
  storeId: string | undefined;
  streamIds: readonly string[];
}

export class BackupTarget {
  readonly #files: Files;
  readonly #dir: string;
  readonly #existed: boolean;
  readonly #lock: WriterLock | undefined;
  readonly #earlier: Manifest | undefined;
  /** The identities of the files that the folder really holds, by stream and path. */
  readonly #present: Map<string, Map<string, string>>;
  readonly #streams = new Map<string, StreamEntry>();
  readonly #unsyncedFolders = new Set<string>();
  #isCommitted = false;

  private constructor(files: Files, dir: string, existed: boolean, lock: WriterLock | undefined, found?: Found) {
    this.#files = files;
    this.#dir = dir;
    this.#existed = existed;
    this.#lock = lock;
    this.#earlier = found?.manifest;
    this.#present = found?.present ?? new Map();
  }

  /** Takes a new or empty folder or, if `incremental`, an earlier backup of the source. Anything else is refused. */
  static async open(disk: Disk, dir: string, source: Source, incremental: boolean): Promise<BackupTarget> {
    const files = new Files(disk);
    const stat = await files.stat(dir);
    if (stat && !stat.isFolder) throw refusal(dir, "is not an empty folder");
    const names = (await files.list(dir)).filter((name) => !isHarmless(name));
    if (names.length === 0) return new BackupTarget(files, dir, stat !== undefined, undefined);
    const isBackup = names.includes(MANIFEST_FILE) || names.includes(NEXT_MANIFEST_FILE);
    if (!incremental)
      throw refusal(
        dir,
        isBackup ? "holds a backup, which only an incremental backup updates" : "is not an empty folder",
      );
    if (!isBackup && !(await isCutShort(files, dir, names)))
      throw refusal(
        dir,
        names.includes(STORE_META_FILE)
          ? "holds a store that is not an earlier backup"
          : "holds no earlier backup, and is not empty",
      );

    const lock = await disk.lock(dir).catch((error) => Promise.reject(asStoreError(error, `locking ${quote(dir)}`)));
    try {
      await finishBackup(files, dir);
      const manifest = await readManifest(files, join(dir, MANIFEST_FILE));
      const found = manifest && (await examine(files, dir, manifest, source));
      const target = new BackupTarget(files, dir, true, lock, found);
      await target.#removeStaged();
      return target;
    } catch (error) {
      await lock.release().catch(() => {});
      throw error;
    }
  }

  /** Starts a stream, or takes all files but these out of one that has been started. */
  async setStream(name: string, id: string, wanted: ReadonlySet<string>): Promise<void> {
    const files = this.#streams.get(name)?.files ?? new Map<string, string>();
    this.#streams.set(name, { id, files });
    await this.#makeFolder(this.#folderOf(name));
    for (const file of files.keys()) {
      if (wanted.has(file)) continue;
      files.delete(file);
      await this.#files.unlink(this.#stagingPathOf(name, file));
    }
  }

  /** Takes a stream out of the new backup, with what has been staged for it. */
  async removeStream(name: string): Promise<void> {
    this.#streams.delete(name);
    await this.#removeStagedOf(name);
  }

  /** Keeps a stream as the earlier backup has it, if it has any of its files. Returns whether it has. */
  async keepEarlier(name: string, id?: string): Promise<boolean> {
    const earlier = this.#earlier?.streams.get(name);
    if (!earlier?.id || (id !== undefined && id !== earlier.id)) return false;
    await this.removeStream(name);
    this.#streams.set(name, earlier);
    return true;
  }

  /** Whether the folder holds this file, or it has been staged, with this identity. */
  has(stream: string, file: string, identity: string): boolean {
    const known = this.#streams.get(stream)?.files.get(file) ?? this.#present.get(stream)?.get(file);
    return identity === known;
  }

  /** Takes a file that `has` has found into the new backup. */
  keep(stream: string, file: string): void {
    const [files, present] = [this.#streams.get(stream)?.files, this.#present.get(stream)?.get(file)];
    if (present !== undefined && !files?.has(file)) files?.set(file, present);
  }

  /** Stages a file, unless the folder holds it already. */
  async put(stream: string, file: string, bytes: Buffer): Promise<void> {
    const identity = identityOf(bytes);
    if (this.has(stream, file, identity)) return this.keep(stream, file);
    await this.#stage(this.#stagingPathOf(stream, file), bytes);
    this.#streams.get(stream)?.files.set(file, identity);
  }

  /** Adds bytes to the end of a file that has been put. */
  async extend(stream: string, file: string, bytes: Buffer): Promise<void> {
    const path = join(this.#folderOf(stream), file);
    const start =
      (await this.#files.read(this.#stagingPathOf(stream, file), MAX_FILE_BYTES)) ??
      (await this.#files.read(path, MAX_FILE_BYTES));
    if (!start) throw new StoreError("IO", `${quote(path)} was removed during the backup. Back up again.`);
    await this.put(stream, file, Buffer.concat([start, bytes]));
  }

  /** Makes the new backup the one that the folder holds. */
  async commit(storeId: string | undefined, storeJson: string): Promise<void> {
    const [files, dir] = [this.#files, this.#dir];
    await this.#makeFolder(join(dir, STREAMS_FOLDER));
    for (const name of STORE_FILES) await this.#stage(stagedPath(join(dir, name)), Buffer.from(storeJson));
    for (const folder of this.#unsyncedFolders) if (await files.stat(folder)) await files.syncFolder(folder);
    this.#lock?.check();
    await files.replace(join(dir, NEXT_MANIFEST_FILE), encodeManifest({ storeId, streams: this.#streams }), {
      onRenamed: () => {
        this.#isCommitted = true;
      },
    });
    await finishBackup(files, dir);
  }

  /** Lets go of the folder. Unless the backup was committed, the folder is left as it was found. */
  async close(): Promise<void> {
    try {
      if (this.#isCommitted) return;
      await this.#removeStaged();
      if (!this.#earlier) await this.#files.remove(this.#existed ? join(this.#dir, STREAMS_FOLDER) : this.#dir);
    } catch {
      // The failure that stopped the backup is the one to report, and the next backup removes what is left.
    } finally {
      await this.#lock?.release().catch(() => {});
    }
  }

  /** A stream that is new to the folder is staged whole, or the earlier backup would seem to have it. */
  async #makeFolder(path: string): Promise<void> {
    await this.#files.makeFolder(this.#dir);
    await this.#files.makeSubfolder(path);
  }

  #folderOf(stream: string): string {
    const folder = join(this.#dir, STREAMS_FOLDER, stream);
    return this.#present.has(stream) ? folder : stagedPath(folder);
  }

  #stagingPathOf(stream: string, file: string): string {
    const path = join(this.#folderOf(stream), file);
    return this.#present.has(stream) ? stagedPath(path) : path;
  }

  async #stage(path: string, bytes: Buffer): Promise<void> {
    if (!this.#unsyncedFolders.has(dirname(path))) await this.#makeFolder(dirname(path));
    this.#unsyncedFolders.add(dirname(path));
    await this.#files.write(path, bytes);
  }

  async #removeStaged(): Promise<void> {
    for (const folder of [this.#dir, join(this.#dir, STREAMS_FOLDER)]) await this.#removeStagedIn(folder);
    for (const stream of this.#present.keys()) await this.#removeStagedOf(stream);
  }

  async #removeStagedOf(stream: string): Promise<void> {
    const folder = this.#folderOf(stream);
    if (this.#present.has(stream)) {
      for (const subfolder of SUBFOLDERS) await this.#removeStagedIn(join(folder, subfolder));
      return;
    }
    await this.#files.remove(folder);
    for (const subfolder of SUBFOLDERS) this.#unsyncedFolders.delete(join(folder, subfolder));
    if (await this.#files.stat(dirname(folder))) this.#unsyncedFolders.add(dirname(folder));
  }

  /** The folder is synced before the commit, or a power cut could bring back a file that would then be renamed in. */
  async #removeStagedIn(folder: string): Promise<void> {
    if (!(await this.#files.stat(folder))) return;
    this.#unsyncedFolders.add(folder);
    for (const name of (await this.#files.list(folder)).filter(isStaged)) await this.#files.remove(join(folder, name));
  }
}

interface Found {
  manifest: Manifest;
  present: Map<string, Map<string, string>>;
}

/** Identifies the files of an earlier backup, and refuses one that is another store's or has been written to. */
async function examine(files: Files, dir: string, manifest: Manifest, source: Source): Promise<Found> {
  const ids = [...manifest.streams.values()].map(({ id }) => id);
  const isSameStore =
    manifest.storeId && source.storeId
      ? manifest.storeId === source.storeId
      : ids.length === 0 || ids.some((id) => source.streamIds.includes(id));
  if (!isSameStore) throw refusal(dir, "holds a backup of another store");

  const written = (what: string): StoreError => refusal(dir, `has been written to since its backup: ${what}`);
  const folder = join(dir, STREAMS_FOLDER);
  const added = (await streamFolders(files, folder)).find((name) => !manifest.streams.has(name));
  if (added) throw written(`it has a new stream ${quote(added)}`);
  const present = new Map<string, Map<string, string>>();
  for (const [name, { files: listed }] of manifest.streams) {
    if (!(await files.stat(join(folder, name)))) throw written(`the stream ${quote(name)} is gone`);
    const found = await identifyFiles(files, join(folder, name));
    for (const [path, identity] of found)
      if (listed.get(path) === identity + DAMAGED) found.set(path, identity + DAMAGED);
    const changed = changeByWriter(listed, found);
    if (changed) throw written(`${quote(`${name}/${changed}`)} has changed`);
    present.set(name, found);
  }
  return { manifest, present };
}

async function identifyFiles(files: Files, folder: string): Promise<Map<string, string>> {
  const found = new Map<string, string>();
  for (const subfolder of SUBFOLDERS) {
    for (const name of await files.listComposed(join(folder, subfolder))) {
      const path = join(folder, subfolder, name);
      const stat = await files.stat(path);
      if (!stat || stat.isFolder || isStaged(name)) continue;
      const header = decodeUnverified((await files.read(path, HEADER_BYTES)) ?? Buffer.alloc(0));
      const identity =
        header?.kind === "sealed"
          ? sealedIdentity(header.salt, stat.fileBytes)
          : identityOf((await files.read(path, MAX_FILE_BYTES)) ?? Buffer.alloc(0));
      found.set(subfolder ? `${subfolder}/${name}` : name, identity);
    }
  }
  return found;
}

/**
 * Returns a file that shows an append, a removal, an ack or a change of config. Merely opening a store may rewrite its
 * checkpoint and its older blocks, which loses nothing, so those are simply copied again.
 */
function changeByWriter(listed: Map<string, string>, found: Map<string, string>): string | undefined {
  const paths = [...new Set([...listed.keys(), ...found.keys()])];
  const blocks = paths.filter(isBlockFile).map((path) => path.slice(BLOCKS_FOLDER.length + 1));
  const newest = `${BLOCKS_FOLDER}/${blockNumbers(blocks).at(-1)}.blk`;
  const isJournal = (path: string): boolean => path.startsWith(`${CONSUMERS_FOLDER}/`) && isName(path.split("/")[1]);
  return paths.find(
    (path) => (path === META_FILE || path === newest || isJournal(path)) && listed.get(path) !== found.get(path),
  );
}

function isBlockFile(path: string): boolean {
  return path.startsWith(`${BLOCKS_FOLDER}/`) && path.endsWith(".blk");
}

function identityOf(bytes: Buffer): string {
  const header = decodeUnverified(bytes);
  if (header?.kind === "sealed") return sealedIdentity(header.salt, bytes.length) + (parityHolds(bytes) ? "" : DAMAGED);
  return hashOf(bytes);
}

/** Whether a folder holds nothing but what a first backup leaves if it is stopped before its commit. */
async function isCutShort(files: Files, dir: string, names: string[]): Promise<boolean> {
  const isOurs = (name: string): boolean =>
    isStaged(name) || isLockName(name) || name === STREAMS_FOLDER || name === NEXT_MANIFEST_FILE + TEMP_SUFFIX;
  return names.every(isOurs) && (await files.list(join(dir, STREAMS_FOLDER))).every(isStaged);
}

function refusal(dir: string, problem: string): StoreError {
  return new StoreError("INVALID_ARGUMENT", `${quote(dir)} ${problem}. Back up to a new folder somewhere else.`);
}
