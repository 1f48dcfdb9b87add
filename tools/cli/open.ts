// Opens a store or a stream for a command, and closes it afterwards.

import { existsSync } from "node:fs";
import { join } from "node:path";
import type { Damage, FileStore, Secret, StoreEvent, Stream } from "../../lib/index.js";
import { Failure, messageOf } from "./failure.js";
import { checkName, codeOf, quote, recordedBudget, StoreError } from "./internal.js";
import { readSecret } from "./secrets.js";
import { notify } from "./terminal/output.js";
import { formatSize } from "./units.js";

/** Reading takes no lock. Only `create` makes a store or a stream that is not there. */
export type Access = "read" | "write" | "create";

/** The options of every command that opens a store. */
export interface OpenOptions {
  keyFile?: string;
  json?: boolean;
  /** Hears of the damage that the store meets. No flag sets it. */
  onDamage?: (stream: string, damage: Damage) => void;
}

// A command passes over its data once, so a large cache would only take memory.
const CACHE_BYTES = 8 * 1024 * 1024;

export async function openStore(
  dir: string,
  access: Access,
  encryption?: Secret,
  onDamage?: OpenOptions["onDamage"],
): Promise<FileStore> {
  const onEvent = (event: StoreEvent): void =>
    event.type === "damage" ? onDamage?.(event.stream, event.damage) : announce(event);
  const { FileStore } = await import("../../lib/index.js");
  // A command that writes keeps to the application's budget.
  const maxDiskBytes = access === "read" ? undefined : await recordedBudget(dir);
  const mode = { maxDiskBytes, readOnly: access === "read", create: access === "create" };
  const options = { ...mode, encryption, cacheBytes: CACHE_BYTES, onEvent };
  try {
    // As a guest, a command joins a shared application whatever its options are, and never keeps one from starting.
    return await FileStore.open(dir, { ...options, shared: true }, { isGuest: true }).catch((error) =>
      canMakeNoSocket(error) ? FileStore.open(dir, options) : Promise.reject(error),
    );
  } catch (cause) {
    if (await belongsToNats(dir)) {
      const wayOut =
        'Copy its streams into a store with "blkstore import-nats SOURCE DIR", or measure it with "blkstore du".';
      throw new Failure(`${quote(dir)} is a folder of nats-server, not a store of blkstore. ${wayOut}`);
    }
    throw forOperators(cause, dir);
  }
}

async function belongsToNats(dir: string): Promise<boolean> {
  if (!existsSync(dir) || existsSync(join(dir, "store.json"))) return false;
  const { isNatsFolder } = await import("../../lib/nats/index.js");
  // The failure to open is the one to report if the folder cannot be searched.
  return isNatsFolder(dir).catch(() => false);
}

/** Some file systems have no sockets, and a full one may have no room for one. A command must work on both. */
function canMakeNoSocket(error: unknown): boolean {
  const code = codeOf(error);
  return code === "DISK_FULL" || (code === "UNSUPPORTED" && error instanceof Error && error.cause !== undefined);
}

/** The library's way out of a failure to open is for programs. */
function forOperators(cause: unknown, dir: string): unknown {
  switch (codeOf(cause)) {
    case "KEY_REQUIRED": {
      const wayOut = "Give its secret by --key-file or BLKSTORE_PASSPHRASE.";
      return new StoreError("KEY_REQUIRED", `The store ${quote(dir)} is encrypted. ${wayOut}`, { cause });
    }
    default:
      // A folder that holds something else is a failure, not wrong usage.
      return codeOf(cause)?.startsWith("INVALID_") ? new Failure(messageOf(cause)) : cause;
  }
}

/** Does the work and closes the store. If both fail, it is the work's failure that matters. */
export async function using<S extends { close(): Promise<void> }, T>(
  store: S,
  work: (store: S) => Promise<T>,
): Promise<T> {
  let result: T;
  try {
    result = await work(store);
  } catch (error) {
    await store.close().catch(() => {});
    throw error;
  }
  await store.close();
  return result;
}

export async function withStore<T>(
  dir: string,
  access: Access,
  { keyFile, onDamage }: OpenOptions,
  work: (store: FileStore) => Promise<T>,
): Promise<T> {
  return using(await openStore(dir, access, await readSecret(keyFile), onDamage), work);
}

export async function withStream<T>(
  dir: string,
  name: string,
  access: Access,
  options: OpenOptions,
  work: (stream: Stream, store: FileStore) => Promise<T>,
): Promise<T> {
  checkName(name, "stream");
  return withStore(dir, access, options, async (store) => {
    if (access !== "create") await existingStreams(store, [name]);
    return work(await store.stream(name), store);
  });
}

/** The names given, once they are known to exist; or with none given, every stream's. */
export async function existingStreams(store: FileStore, wanted: readonly string[]): Promise<string[]> {
  const names = await store.streamNames();
  const missing = wanted.find((name) => !names.includes(name));
  if (missing === undefined) return wanted.length > 0 ? [...new Set(wanted)] : names;
  const others = names.length > 0 ? `Its streams are ${names.slice(0, 20).map(quote).join(", ")}` : "It has none";
  throw new StoreError("NOT_FOUND", `The store has no stream ${quote(missing)}. ${others}.`);
}

export function describeDamage({ file, firstSeq, lastSeq, reason }: Damage): string {
  if (firstSeq === undefined) return `${file}: ${reason}`;
  const range = lastSeq === firstSeq ? `sequence ${firstSeq}` : `sequences ${firstSeq} to ${lastSeq ?? "the end"}`;
  return `${file}, ${range}: ${reason}`;
}

function announce(event: StoreEvent): void {
  if (event.type === "healed") notify(`Healed ${event.file}; nothing was lost.`);
  if (event.type === "error") notify(`Background work failed: ${event.error.message}`);
  if (event.type === "trimmed") {
    const kept = event.keptIn ? `, and kept it in ${event.keptIn}` : "";
    notify(`Took an unfinished write of ${formatSize(event.bytes)} off the end of ${event.file}${kept}.`);
  }
}
