// Drops old snapshots, and deletes the objects that no other needs, while other writers may be at work.
//
// Nothing here rests on a conditional put. A writer puts its manifest, then looks for markers of sweeps that it does
// not know, and commits only if there are none. A sweep puts a marker, then looks for manifests, and spares what they
// need. So of a writer and a sweep that overlap, at least one sees the other.

import { newestCopies } from "./keys.js";
import {
  DATA,
  type Entry,
  entryName,
  isManifestName,
  KEYS,
  listEntries,
  listObjects,
  manifestName,
  NONE,
  orderOf,
  writerOf,
} from "./listing.js";
import { Manifests, objectsOf } from "./manifest.js";
import { inParallel } from "./parallel.js";
import type { Target } from "./target.js";

export const HOUR_MS = 3_600_000;
const READS_AT_ONCE = 8;

/** Keeps every snapshot of the last hour, the last of each hour before that, the oldest, and always the newest. */
export function expiredOf(entries: readonly Entry[], now: number, keepMs: number): Entry[] {
  const isEncrypted = entries.some(({ keyId }) => keyId !== NONE);
  const fit = entries.filter(({ keyId }) => !isEncrypted || keyId !== NONE);
  const young = fit.filter(({ time }, at) => (keepMs > 0 && now - time <= keepMs) || at === fit.length - 1);
  const hourOf = (entry: Entry | undefined): number => Math.floor((entry?.time ?? Number.NaN) / HOUR_MS);
  const kept = new Set(
    young.filter((each, at) => at === 0 || now - each.time <= HOUR_MS || hourOf(each) !== hourOf(young[at + 1])),
  );
  return entries.filter((entry) => !kept.has(entry));
}

/** Deletes the wrappings of a key under earlier secrets. */
export async function sweepKeys(target: Target, keyId: string): Promise<void> {
  const names = (await listObjects(target, KEYS)).filter((name) => name.split(".")[1] === keyId);
  const newest = newestCopies(names, keyId);
  await target.delete(names.filter((name) => !newest.includes(name)));
}

export interface Sweep {
  /** The snapshots as they were listed, and those of them that go. */
  entries: readonly Entry[];
  expired: readonly Entry[];
  now: number;
  /** Puts a marker. */
  mark(suffix: string): Promise<void>;
}

export const BEGUN = ".begun";

/** Returns the objects that it found, apart from the manifests that proved damaged. */
export async function sweep(target: Target, { entries, expired, now, mark }: Sweep): Promise<Set<string>> {
  const manifests = new Manifests(target);
  const isRecent = (name: string): boolean => orderOf(name) > now - HOUR_MS;
  // If this sweep is cut short, the first marker has the next writer finish it.
  await mark(BEGUN);
  const candidates = await listObjects(target, DATA);
  await target.delete(expired.map(entryName));
  await mark("");

  const present = new Set(await listObjects(target, DATA));
  const listed = new Set((await listEntries(target)).map(manifestName));
  const needed = new Set<string>();
  /** A manifest that cannot be read may need any object up to its own order. */
  let unknownUpTo = 0;
  const isEncrypted = entries.some(({ keyId }) => keyId !== NONE);
  const spare = async (name: string): Promise<void> => {
    const manifest = await manifests.readIfSound(name);
    // Once the store is encrypted, no plain upload may stay.
    if (isEncrypted && manifest?.keyId === NONE && !listed.has(name)) return;
    if (!manifest) present.delete(name);
    if (!manifest && listed.has(name)) unknownUpTo = Math.max(unknownUpTo, orderOf(name));
    for (const object of manifest ? objectsOf(manifest) : [name]) needed.add(object);
  };
  await inParallel(listed, READS_AT_ONCE, spare);

  // A recent manifest may be about to be committed, unless it is known to have been, or its writer has gone on since.
  const newestOf = new Map(entries.map(manifestName).map((name) => [writerOf(name), name]));
  const unsure = new Set(
    [...present].filter(
      (name) =>
        isManifestName(name) && isRecent(name) && !needed.has(name) && name > (newestOf.get(writerOf(name)) ?? ""),
    ),
  );
  await inParallel(unsure.size > 0 ? expired.map(manifestName).filter(isRecent) : [], READS_AT_ONCE, async (name) => {
    const manifest = await manifests.readIfSound(name);
    for (const object of manifest ? objectsOf(manifest) : []) unsure.delete(object);
  });
  await inParallel(unsure, READS_AT_ONCE, spare);
  await target.delete(
    candidates.filter((name) => !needed.has(name) && (name.endsWith(".tmp") || orderOf(name) > unknownUpTo)),
  );
  return present;
}
