// `archive`: one snapshot, or one in each interval until the caller stops it.

import { createHash } from "node:crypto";
import { isAbsolute, join, relative, sep } from "node:path";
import type { ArchiveLocation, ArchiveOptions } from "../api/archive.js";
import type { WriterLock } from "../disk/disk.js";
import type { StoreSite } from "../local/backend.js";
import { asStoreError, codeOf, quote, StoreError } from "../message/errors.js";
import { boolean, callback, checkOptions, checkValue, integer, type Rules, rule } from "../message/options.js";
import type { FileStore } from "../store/file-store.js";
import { JOB_RULES } from "../util/job.js";
import { DATA, KEYS, SNAPSHOTS, SWEEPS } from "./listing.js";
import { openTarget } from "./location.js";
import type { Target } from "./target.js";
import { ArchiveWriter, Refusal } from "./writer.js";

const DEFAULT_INTERVAL_MS = 1000;
const DEFAULT_KEEP_MS = 30 * 86_400_000;
/** After failures the wait doubles, up to this many intervals. */
const MAX_BACKOFF = 8;

type Step = (isLast: boolean, standsBy: boolean) => Promise<void>;

const STORE = rule("a FileStore", (value) => typeof (value as Partial<FileStore> | null)?.site === "function");
const RULES: Rules<ArchiveOptions> = {
  ...JOB_RULES,
  follow: boolean,
  intervalMs: integer(1),
  keepMs: rule("milliseconds, or Infinity", (value) => value === Number.POSITIVE_INFINITY || integer(0).accepts(value)),
  onSnapshot: callback,
};

/**
 * Adds a snapshot, and drops those older than `keepMs` except the newest. With `follow` it takes one in every interval
 * in which the store changed, and reports failures to the store's `onEvent`. When `signal` aborts, it takes a last one
 * and resolves.
 */
export async function archive(
  store: FileStore,
  to: ArchiveLocation,
  options?: ArchiveOptions,
): Promise<{ snapshots: number; uploadedBytes: number }> {
  checkValue(store, STORE, "store");
  checkOptions(options, RULES, "the options of archive");
  const { follow, intervalMs = DEFAULT_INTERVAL_MS, keepMs = DEFAULT_KEEP_MS, onSnapshot, ...job } = options ?? {};
  const [site, source] = [store.site(), store.snapshots()];
  const signal = follow || !job.signal ? site.closing : AbortSignal.any([site.closing, job.signal]);
  signal.throwIfAborted();
  const target = await openTarget(to, site.disk, signal);
  if (isAbsolute(target.location)) checkApart(site.dir, target.location);

  const writer = new ArchiveWriter(site, source, target, keepMs);
  const step: Step = async (isLast, standsBy) => {
    // The opener that works may have stopped already, so one that stands by takes a last snapshot too.
    if (standsBy && !isLast) return writer.connect();
    const snapshot = await writer.snapshot({ signal, onProgress: job.onProgress }, isLast);
    // A listener's failure is the application's own, and must not stop the archive.
    if (snapshot) void (async () => onSnapshot?.(snapshot))().catch((error) => site.emit({ type: "error", error }));
    if (!standsBy) await writer.expire(isLast);
  };
  // A mistake in the settings is for the caller to hear of. Once they have worked, only a refusal is.
  const isFatal = (error: unknown, isFirst: boolean): boolean =>
    error instanceof Refusal ||
    codeOf(error) === "UNSUPPORTED_FORMAT" ||
    (isFirst && codeOf(error) === "INVALID_CONFIG") ||
    (!writer.hasConnected && codeOf(error) !== "IO");
  try {
    if (follow) await keepUp(site, target, intervalMs, job.signal, step, isFatal);
    else await step(true, false);
  } finally {
    target.close();
  }
  return { snapshots: writer.snapshots, uploadedBytes: writer.uploadedBytes };
}

function checkApart(store: string, folder: string): void {
  const isWithin = (inner: string, outer: string): boolean => {
    const route = relative(outer, inner);
    return route.split(sep)[0] !== ".." && !isAbsolute(route);
  };
  if (isWithin(folder, store) || [SNAPSHOTS, DATA, KEYS, SWEEPS].some((name) => isWithin(store, join(folder, name)))) {
    const problem = `An archive in ${quote(folder)} would mix its files with the store's`;
    throw new StoreError("INVALID_ARGUMENT", `${problem}. Archive to a folder somewhere else.`);
  }
}

/** Of the openers of a shared store that follow to one place, all stand by but the one that has the lock. */
async function keepUp(
  site: StoreSite,
  { location, server }: Target,
  intervalMs: number,
  stop: AbortSignal | undefined,
  step: Step,
  isFatal: (error: unknown, isFirst: boolean) => boolean,
): Promise<void> {
  const lockName = `archive-${createHash("sha256").update(`${location} ${server}`).digest("hex").slice(0, 16)}`;
  let lock: WriterLock | undefined;
  const standsBy = async (): Promise<boolean> => {
    try {
      lock ??= await site.lock?.(lockName);
      return false;
    } catch (error) {
      // The lock only saves work, so a disk that has no room for it does not stop the archive.
      return codeOf(error) === "LOCKED";
    }
  };
  try {
    for (let backoff = 1, isFirst = true; !stop?.aborted; isFirst = false) {
      const waited = pause(site, intervalMs * backoff, stop);
      try {
        await step(false, await standsBy());
        backoff = 1;
      } catch (error) {
        if (site.closing.aborted || isFatal(error, isFirst)) {
          waited.cancel();
          throw site.closing.reason ?? error;
        }
        site.emit({ type: "error", error: asStoreError(error, "archiving") });
        backoff = Math.min(2 * backoff, MAX_BACKOFF);
      }
      await waited.ended;
      site.closing.throwIfAborted();
    }
    await step(true, await standsBy());
  } finally {
    await lock?.release().catch(() => {});
  }
}

/** It ends early if the store closes or `stop` aborts. */
function pause(
  { clock, closing }: StoreSite,
  delayMs: number,
  stop: AbortSignal | undefined,
): { ended: Promise<void>; cancel(): void } {
  let cancel = (): void => {};
  const ended = new Promise<void>((resolve) => {
    const cancelTimer = clock.after(delayMs, () => cancel(), true);
    cancel = () => {
      cancelTimer();
      for (const signal of [closing, stop]) signal?.removeEventListener("abort", cancel);
      resolve();
    };
    for (const signal of [closing, stop]) signal?.addEventListener("abort", cancel);
  });
  return { ended, cancel };
}
