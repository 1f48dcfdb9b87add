// The names of an archive's objects, which say enough to list its snapshots without reading any.

import { StoreError } from "../message/errors.js";
import type { Target } from "./target.js";

export const [SNAPSHOTS, DATA, KEYS, SWEEPS] = ["snapshots", "data", "keys", "sweeps"];
/** Stands for the key of a plain store, and for the id of a store in format 1. */
export const NONE = "0";

const FORMAT = 1;
const STAMP = "\\d{16}-[0-9a-f]{12}";
const ENTRY = new RegExp(`^${SNAPSHOTS}/(${STAMP})\\.v(\\d+)(?:\\.(-?\\d+)\\.(\\d+)\\.(\\w+)\\.(\\w+)$)?`);
const OTHER = new RegExp(`^\\w+/(?:${STAMP}(?:\\.\\w+){0,2}|[0-9a-f]{16}\\.tmp)$`);

/** A snapshot as it is listed. Its object is empty, and writing that is what commits the snapshot. */
export interface Entry {
  /** It starts the name of every object that was written for this snapshot. */
  stamp: string;
  time: number;
  bytes: number;
  storeId: string;
  keyId: string;
}

/** `order` follows the clock but never goes back, so stamps sort from old to new. No two writers share a stamp. */
export function stampOf(order: number, writer: string): string {
  return `${String(order).padStart(16, "0")}-${writer}`;
}

/** Takes a stamp, or the name of an object. */
export function orderOf(name: string): number {
  return Number.parseInt(name.slice(name.indexOf("/") + 1), 10);
}

/** Takes a stamp, or the name of a manifest. */
export function writerOf(name: string): string {
  return name.split("-")[1];
}

export function entryName({ stamp, time, bytes, storeId, keyId }: Entry): string {
  return `${SNAPSHOTS}/${stamp}.v${FORMAT}.${time}.${bytes}.${storeId}.${keyId}`;
}

export function manifestName({ stamp }: Pick<Entry, "stamp">): string {
  return `${DATA}/${stamp}`;
}

export function isManifestName(name: string): boolean {
  return !name.includes(".");
}

export function isObjectName(name: string): boolean {
  return OTHER.test(name);
}

/** Oldest first. */
export async function listEntries(target: Target): Promise<Entry[]> {
  return (await target.list(SNAPSHOTS)).sort().flatMap((name) => {
    const [, stamp, format, time, bytes, storeId, keyId] = ENTRY.exec(name) ?? [];
    if (Number(format) > FORMAT)
      throw new StoreError("UNSUPPORTED_FORMAT", "A newer blkstore wrote this archive. Upgrade blkstore.");
    return keyId ? { stamp, time: Number(time), bytes: Number(bytes), storeId, keyId } : [];
  });
}

/** Oldest first. It leaves out whatever else is kept in the same place, which is thus never deleted. */
export async function listObjects(target: Target, folder: string): Promise<string[]> {
  return (await target.list(folder)).filter(isObjectName).sort();
}
