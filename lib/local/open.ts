// Finds or creates a store in its folder.

import { dirname, join, sep } from "node:path";
import type { StoreEvent, StoreOptions } from "../api/store.js";
import type { StoreKey } from "../crypto/store-key.js";
import { type Clock, systemClock } from "../disk/clock.js";
import type { Disk, WriterLock } from "../disk/disk.js";
import { Files } from "../disk/files.js";
import { nodeDisk } from "../disk/node-disk.js";
import { sleep } from "../disk/real-timers.js";
import { Reserve } from "../disk/reserve.js";
import type { Transport } from "../disk/transport.js";
import { ZeroedTails } from "../disk/zeroed-tail.js";
import { Cache } from "../log/cache.js";
import type { Environment } from "../log/environment.js";
import { asStoreError, codeOf, quote, StoreError } from "../message/errors.js";
import { checkBudget, NEW_STORE_NEEDS } from "../space/costs.js";
import { Pacer } from "../util/pacer.js";
import { Semaphore } from "../util/semaphore.js";
import { withBackupFinished } from "./backup/unfinished.js";
import { RESERVE_FILE, StoreMeta } from "./meta/store-meta.js";
import { finishDeletions } from "./stream-deletion.js";
import { STREAMS_FOLDER } from "./stream-folders.js";

const DEFAULT_CACHE_BYTES = 64 * 1024 * 1024;
const REWRITES_AT_ONCE = 2;
const LOCK_POLL_MS = 25;

/** What tests put in place of the real thing, and what the commands and a shared store pass beside the options. */
export interface Dependencies {
  disk?: Disk;
  clock?: Clock;
  keyMapBytes?: number;
  transport?: Transport;
  /** A guest in a shared store takes the other openers' options, and hands the store over to one whose options differ. */
  isGuest?: boolean;
  /** The lock, if it has been taken already. The store releases it. */
  lock?: WriterLock;
  /** The store key, if it has been unwrapped already. */
  storeKey?: StoreKey;
  /** How many small commits in a second give a file a zeroed tail. */
  busyCommits?: number;
}

export interface Opened {
  disk: Disk;
  env: Environment;
  storeMeta: StoreMeta;
  /** A read-only store takes no lock. */
  lock?: WriterLock;
}

/** Finds or makes the store in a folder. Nothing is written before the secret has been accepted. */
export async function openFolder(dir: string, options: StoreOptions, dependencies: Dependencies): Promise<Opened> {
  const { encryption, readOnly = false, lockWaitMs = 0 } = options;
  const disk = await withBackupFinished(dependencies.disk ?? nodeDisk, dir, readOnly);
  const files = new Files(disk, readOnly, new ZeroedTails(dependencies.busyCommits));
  const storeMeta = new StoreMeta(files, dir);
  const env = environment(files, dir, storeMeta, options, dependencies.clock ?? systemClock(options.now));

  const admit = (): Promise<boolean> => admitOpener(storeMeta, dir, options, dependencies.storeKey);
  await admit();
  if (readOnly) return { disk, env, storeMeta };

  await files.makeFolder(dir);
  const lock = dependencies.lock ?? (await takeLock(disk, dir, lockWaitMs));
  files.checkLock = () => lock.check();
  try {
    // Until the lock was ours, another writer could have changed the store.
    const exists = await admit();
    if (!exists) storeMeta.createdAt = env.clock.now();
    if (encryption && !storeMeta.isEncrypted) await storeMeta.startEncrypting(encryption, false);
    else if (!exists) await storeMeta.create();
    await tidy(env, dir, storeMeta);
    return { disk, env, storeMeta, lock };
  } catch (error) {
    await lock.release().catch(() => {});
    throw error;
  }
}

/** Reads `store.json`, and checks that the options and the secret may open it. Returns whether the store exists. */
export async function admitOpener(
  storeMeta: StoreMeta,
  dir: string,
  { encryption, readOnly, create, maxDiskBytes }: StoreOptions,
  storeKey: StoreKey | undefined,
): Promise<boolean> {
  const before = storeMeta.text;
  const exists = await storeMeta.load();
  if (!exists && (readOnly || create === false)) throw noSuchStore(dir);
  if (!exists && maxDiskBytes) checkBudget(maxDiskBytes, NEW_STORE_NEEDS);
  if (storeMeta.text !== before) await storeMeta.unlock(encryption, storeKey);
  if (exists && encryption && !storeMeta.isEncrypted && (await storeMeta.hasStreams())) {
    const wayOut = "Open it without a secret and call encrypt(), or run blkstore encrypt.";
    throw new StoreError("INVALID_ARGUMENT", `${quote(dir)} holds data and is not encrypted. ${wayOut}`);
  }
  return exists;
}

/** Takes the writer lock. If another writer has it, this tries again until `waitMs` have passed. */
export async function takeLock(disk: Disk, dir: string, waitMs: number): Promise<WriterLock> {
  for (let leftMs = waitMs; ; leftMs -= LOCK_POLL_MS) {
    try {
      return await disk.lock(dir);
    } catch (error) {
      if (codeOf(error) !== "LOCKED" || leftMs <= 0) throw asStoreError(error, `locking ${quote(dir)}`);
    }
    await sleep(Math.min(leftMs, LOCK_POLL_MS));
  }
}

export function noSuchStore(dir: string): StoreError {
  return new StoreError(
    "NOT_FOUND",
    `There is no store in ${quote(dir)}. Check the path, or open it so that it may be created.`,
  );
}

async function tidy({ files, reserve, emit }: Environment, dir: string, storeMeta: StoreMeta): Promise<void> {
  const report = (error: Error): void => emit({ type: "error", error });
  // Until this folder is there, a missing store.json is a creation cut short, not damage.
  const wasComplete = (await files.stat(join(dir, STREAMS_FOLDER))) !== undefined;
  if (!wasComplete) await storeMeta.mend();
  await files.makeSubfolder(join(dir, STREAMS_FOLDER));
  // A killed process may have left renames that a power cut would still undo.
  await Promise.all([
    files.syncFolder(dir),
    files.syncFolder(join(dir, STREAMS_FOLDER)),
    // The process may have no right to the folder above the store, from the system or from its runtime.
    files.syncFolder(dirname(dir)).catch((error) => {
      if (codeOf(error.cause) !== "EACCES" && codeOf(error) !== "UNSUPPORTED") throw error;
    }),
  ]);
  await files.sweep(join(dir, STREAMS_FOLDER)).catch(report);
  await finishDeletions(files, join(dir, STREAMS_FOLDER)).catch(report);
  await storeMeta.removeTemporaries().catch(report);
  for (const file of (wasComplete && (await storeMeta.mend().catch(report))) || []) emit({ type: "healed", file });
  // A store must open on a full disk, so that it can be read.
  await reserve
    .spend(() => storeMeta.upgrade())
    .catch((error) => (codeOf(error) === "DISK_FULL" ? report(error) : Promise.reject(error)));
  // An older release must refuse a store with any file in the present format, so no such file comes before the upgrade.
  if (storeMeta.isOutdated) {
    const streams = join(dir, STREAMS_FOLDER) + sep;
    files.beforeWrite = (path) => (path.startsWith(streams) ? storeMeta.upgrade() : undefined);
  }
  // If the disk is too full for the reserve, the first append reports that.
  await reserve.restore().catch(() => {});
}

function environment(
  files: Files,
  dir: string,
  { protection }: StoreMeta,
  options: StoreOptions,
  clock: Clock,
): Environment {
  const { sync, onEvent, readOnly = false, cacheBytes = DEFAULT_CACHE_BYTES } = options;
  const emit = (event: StoreEvent): void => {
    // A listener's failure is the application's own, and must not fail the work that it was told of.
    try {
      Promise.resolve(onEvent?.(event)).catch(() => {});
    } catch {}
  };
  return {
    files,
    clock,
    protection,
    readOnly,
    emit,
    pacer: new Pacer(() => clock.nextTurn()),
    cache: new Cache(cacheBytes),
    reserve: new Reserve(files, join(dir, RESERVE_FILE)),
    syncMode: typeof sync === "object" ? "interval" : (sync ?? "always"),
    syncIntervalMs: typeof sync === "object" ? sync.intervalMs : undefined,
    // A budget keeps room for the temporary file of one rewrite.
    rewrites: new Semaphore(options.maxDiskBytes ? 1 : REWRITES_AT_ONCE),
    backlog: { queuedBytes: 0, unwrittenBytes: 0, writeBehindStops: 0 },
  };
}
