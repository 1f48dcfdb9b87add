// `snapshots` and `restore`, which need neither the store nor its secret.

import { dirname, join } from "node:path";
import type { ArchiveLocation, RestoreOptions, Snapshot } from "../api/archive.js";
import type { Job } from "../api/stream.js";
import type { Disk, DiskFile } from "../disk/disk.js";
import { Files, writeFully } from "../disk/files.js";
import { isLockName } from "../disk/lock-claim.js";
import { nodeDisk } from "../disk/node-disk.js";
import { MirroredJson } from "../local/meta/mirrored-json.js";
import type { SequenceMark } from "../local/meta/sequence-mark.js";
import { isHarmless, RESTORING_FILE, STORE_META_FILE } from "../local/meta/store-meta.js";
import { takeLock } from "../local/open.js";
import { STREAMS_FOLDER } from "../local/stream-folders.js";
import { META_FILE } from "../log/filenames.js";
import { asStoreError, quote, StoreError } from "../message/errors.js";
import { boolean, checkOptions, type Rules, time } from "../message/options.js";
import { checkFolder } from "../store/options.js";
import { JOB_RULES } from "../util/job.js";
import { readKey } from "./keys.js";
import { type Entry, listEntries, manifestName, NONE } from "./listing.js";
import { openTarget } from "./location.js";
import { type Manifest, Manifests, marksOf, streamOf } from "./manifest.js";
import { inParallel } from "./parallel.js";
import { DamagedObject, lengthOf, type Piece, readPiece } from "./pieces.js";
import type { Target } from "./target.js";

const DOWNLOADS_AT_ONCE = 8;
/** A snapshot may expire while it is being restored, and another is then chosen. */
const MAX_TRIES = 5;
const RULES: Rules<RestoreOptions> = { ...JOB_RULES, at: time, ifMissing: boolean };

/** A piece, and where it goes. */
interface Placed {
  piece: Piece;
  path: string;
  position: number;
}

/** Oldest first. */
export function snapshots(from: ArchiveLocation): Promise<Snapshot[]>;
/** @internal */
export function snapshots(from: ArchiveLocation, disk: Disk): Promise<Snapshot[]>;
export async function snapshots(from: ArchiveLocation, disk: Disk = nodeDisk): Promise<Snapshot[]> {
  const target = await openTarget(from, disk);
  return (await listEntries(target).finally(() => target.close())).map(({ time, bytes }) => ({ time, bytes }));
}

/**
 * Writes the store as it was at the last snapshot no later than `at`, or else at the newest, into a new or empty folder.
 * With `ifMissing`, it returns undefined if the folder holds a store or the archive holds no snapshot.
 */
export function restore(from: ArchiveLocation, toDir: string, options?: RestoreOptions): Promise<Snapshot | undefined>;
/** @internal */
export function restore(
  from: ArchiveLocation,
  toDir: string,
  options: RestoreOptions | undefined,
  disk: Disk,
): Promise<Snapshot | undefined>;
export async function restore(
  from: ArchiveLocation,
  toDir: string,
  options?: RestoreOptions,
  disk: Disk = nodeDisk,
): Promise<Snapshot | undefined> {
  checkOptions(options, RULES, "the options of restore");
  const { at, ifMissing = false, ...job } = options ?? {};
  job.signal?.throwIfAborted();
  const [dir, files] = [checkFolder(toDir), new Files(disk)];
  if (!(await isVacant(files, dir, ifMissing))) return undefined;
  const target = await openTarget(from, disk, job.signal);
  try {
    const entries = await listEntries(target);
    if (entries.length === 0 && ifMissing) return undefined;
    const entry = choose(target, entries, at);
    await files.makeFolder(dir);
    const lock = await takeLock(disk, dir, 0);
    try {
      if (!(await isVacant(files, dir, ifMissing))) return undefined;
      const { time, bytes } = await writeOrChooseAgain(target, entry, files, dir, { ...job, at });
      return { time, bytes };
    } finally {
      await lock.release().catch(() => {});
    }
  } finally {
    target.close();
  }
}

/** Returns the snapshot that it wrote. */
async function writeOrChooseAgain(
  target: Target,
  first: Entry,
  files: Files,
  dir: string,
  options: RestoreOptions,
): Promise<Entry> {
  for (let entry = first, tries = 0; tries < MAX_TRIES; tries++) {
    try {
      await writeStore(target, entry, files, dir, options);
      return entry;
    } catch (error) {
      if (!(await files.stat(join(dir, STORE_META_FILE))))
        await files.remove(join(dir, STREAMS_FOLDER)).catch(() => {});
      if (!(error instanceof DamagedObject)) throw error;
      const entries = await listEntries(target);
      const others = entries.filter(({ stamp }) => stamp !== entry.stamp);
      if (others.length < entries.length) throw await withWayOut(error, target, others, options);
      entry = choose(target, entries, options.at);
    }
  }
  const problem = `The snapshots in ${quote(target.location)} expire faster than they can be restored`;
  throw new StoreError("IO", `${problem}. Stop the store that archives there, or have it keep them for longer.`);
}

/** What a restore left when it was cut short counts as nothing. */
async function isVacant(files: Files, dir: string, ifMissing: boolean): Promise<boolean> {
  const isFile = (await files.stat(dir))?.isFolder === false;
  const names = isFile ? [] : (await files.list(dir)).filter((name) => !isHarmless(name) && !isLockName(name));
  const holdsStore = names.includes(STORE_META_FILE) || names.includes(`${STORE_META_FILE}.copy`);
  if (holdsStore && ifMissing) return false;
  if (!isFile && !holdsStore && (names.length === 0 || names.includes(RESTORING_FILE))) return true;
  const problem = `${quote(dir)} ${holdsStore ? "holds a store" : "is not an empty folder"}`;
  throw new StoreError("INVALID_ARGUMENT", `${problem}. Restore into a new or empty folder.`);
}

function choose({ location }: Target, entries: Entry[], at: RestoreOptions["at"]): Entry {
  // If the clock has gone back, a later snapshot has an earlier time, and must not hide the one that is asked for.
  const byTime = entries.toSorted((a, b) => a.time - b.time);
  const entry = at === undefined ? entries.at(-1) : byTime.findLast(({ time }) => time <= Number(at));
  if (entry) return entry;
  const problem = byTime[0]
    ? `has no snapshot that early. Its first is of ${new Date(byTime[0].time).toISOString()}`
    : "holds no snapshot. Check the location";
  throw new StoreError("NOT_FOUND", `The archive ${quote(location)} ${problem}.`);
}

async function writeStore(target: Target, entry: Entry, files: Files, dir: string, job: Job): Promise<void> {
  // This file keeps the folder from opening as a new store, and at the end becomes `store.json`.
  const [marker, streams] = [join(dir, RESTORING_FILE), join(dir, STREAMS_FOLDER)];
  await files.write(marker, Buffer.alloc(0));
  await files.syncFolder(dir);
  await files.remove(streams);
  await files.makeSubfolder(streams);
  const manifests = new Manifests(target);
  const manifest = await manifests.read(manifestName(entry));
  const encryption = await readKey(target, entry.keyId);
  await writeFiles(target, manifest, files, streams, job);
  // The archive may have seen more sequences during the download.
  const entries = await listEntries(target);
  await markSequences(manifest, await manifests.tips(entries), files, streams);
  job.signal?.throwIfAborted();

  // A snapshot of format 1 takes the id that the store has been given since, or it would be refused as another store.
  const id = manifest.store.id ?? entries.findLast(({ storeId }) => storeId !== NONE)?.storeId;
  const text = Buffer.from(MirroredJson.format({ ...manifest.store, id, encryption }));
  await files.write(marker, text);
  await files.syncFolder(dir);
  await files.rename(marker, join(dir, STORE_META_FILE));
  await files.replace(join(dir, `${STORE_META_FILE}.copy`), text);
}

async function writeFiles(target: Target, manifest: Manifest, files: Files, streams: string, job: Job): Promise<void> {
  const folders = new Set<string>();
  const inPieces = new Set<string>();
  for (const [path, { pieces }] of manifest.files) {
    folders.add(dirname(join(streams, path)));
    await files.makeSubfolder(dirname(join(streams, path)));
    if (pieces.length !== 1) inPieces.add(path);
  }
  await inParallel(inPieces, DOWNLOADS_AT_ONCE, (path) => files.write(join(streams, path), Buffer.alloc(0)));
  const total = lengthOf([...manifest.files.values()].flatMap(({ pieces }) => pieces));
  let done = 0;
  job.onProgress?.(done, total);
  await inParallel(byObject(manifest), DOWNLOADS_AT_ONCE, async ([name, placed]) => {
    job.signal?.throwIfAborted();
    const object = await target.get(name);
    for (const { piece, path, position } of placed) {
      const bytes = await readPiece(piece, object);
      if (!inPieces.has(path)) await files.write(join(streams, path), bytes);
      else await withFile(files, join(streams, path), (file) => writeFully(file, bytes, position));
      done += bytes.length;
      job.onProgress?.(done, total);
    }
  });
  await inParallel(inPieces, DOWNLOADS_AT_ONCE, (path) => withFile(files, join(streams, path), (file) => file.sync()));
  await inParallel(folders, DOWNLOADS_AT_ONCE, (folder) => files.syncFolder(folder));
}

async function withFile(files: Files, path: string, work: (file: DiskFile) => Promise<void>): Promise<void> {
  const file = files.pooled(path, "write");
  try {
    await file.use(work).finally(() => file.close());
  } catch (error) {
    throw asStoreError(error, `writing ${quote(path)}`);
  }
}

function byObject({ files }: Manifest): Map<string, Placed[]> {
  const objects = new Map<string, Placed[]>();
  for (const [path, { pieces }] of files) {
    let position = 0;
    for (const piece of pieces) {
      const placed = objects.get(piece.object) ?? [];
      objects.set(piece.object, placed);
      placed.push({ piece, path, position });
      position += piece.length;
    }
  }
  return objects;
}

/** Notes in each stream's `meta.json` the sequences that later snapshots have seen, which its writer then skips. */
async function markSequences(manifest: Manifest, tips: Manifest[], files: Files, streams: string): Promise<void> {
  const seen = new Map<string, Set<SequenceMark>>();
  for (const [id, mark] of [manifest, ...tips].flatMap(marksOf)) seen.set(id, (seen.get(id) ?? new Set()).add(mark));
  const ends = new Map<string, [string, SequenceMark]>();
  for (const [path, { end }] of [...manifest.files].sort(([a], [b]) => a.length - b.length || (a < b ? -1 : 1)))
    if (end) ends.set(streamOf(path), end);
  for (const [name, [id, own]] of ends) {
    const mayBeLater = (mark: SequenceMark): boolean =>
      typeof mark === "number" && typeof own === "number" ? mark > own : mark !== own;
    const later = [...(seen.get(id) ?? [])].filter(mayBeLater);
    const json = new MirroredJson(files, join(streams, name, META_FILE));
    const fields = later.length > 0 ? (await json.read()).find((copy) => copy.fields)?.fields : undefined;
    if (fields) await json.write(MirroredJson.format({ ...fields, reached: [fields.reached ?? [], later].flat() }));
  }
}

/** Adds the newest snapshot that is whole to the error. Each object is checked once, however many need it. */
async function withWayOut(cause: Error, target: Target, entries: Entry[], job: Job): Promise<StoreError> {
  const manifests = new Manifests(target);
  const verdicts = new Map<string, boolean>();
  const keyOf = ({ object, offset }: Piece): string => `${object} ${offset}`;
  const check = async (entry: Entry): Promise<void> => {
    const objects = byObject(await manifests.read(manifestName(entry)));
    await readKey(target, entry.keyId);
    if ([...objects.values()].flat().some(({ piece }) => verdicts.get(keyOf(piece)) === false)) throw cause;
    await inParallel(objects, DOWNLOADS_AT_ONCE, async ([name, placed]) => {
      job.signal?.throwIfAborted();
      const unchecked = placed.filter(({ piece }) => !verdicts.has(keyOf(piece)));
      const object = unchecked.length > 0 ? await target.get(name) : undefined;
      for (const { piece } of unchecked) {
        verdicts.set(keyOf(piece), false);
        await readPiece(piece, object);
        verdicts.set(keyOf(piece), true);
      }
    });
  };
  for (const entry of entries.toReversed()) {
    try {
      await check(entry);
    } catch (error) {
      if (error instanceof DamagedObject) continue;
      throw error;
    }
    const wayOut = `The newest snapshot that is whole is of ${new Date(entry.time).toISOString()}. Restore at that time.`;
    return new StoreError("CORRUPT", `${cause.message} ${wayOut}`);
  }
  return new StoreError("CORRUPT", `${cause.message} No snapshot is whole without it. Put a copy of it back.`);
}
