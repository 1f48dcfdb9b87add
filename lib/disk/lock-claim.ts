// Claims, which tell other processes who has a store open for writing.
//
// A writer announces itself with a claim: an empty file beside LOCK, whose name says who it is.
//
//   LOCK.kind.folder.pid.thread.started.boot.namespace.nonce.host
//
// A name appears whole and needs no data block, so it works on a full disk. Every writer makes its claim and
// only then looks for others, so of two that race at least one sees the other. That is how a writer with the
// kernel lock and one with the fallback exclude each other.

import { randomBytes } from "node:crypto";
import { readdir, stat, unlink } from "node:fs/promises";
import { join } from "node:path";
import { codeOf, printable, StoreError } from "../message/errors.js";
import { type Holder, livenessOf, thisHolder } from "./lock-holder.js";

export const LOCK_FILE = "LOCK";
/** The holder of a shared store listens under this name and a random number. */
export const SOCKET_PREFIX = "LOCK.socket.";
/** By making a file of this name and a number, an opener of a shared store shows that it can write the folder. */
export const PROOF_PREFIX = "LOCK.proof.";
/** A fallback claim from another host lapses when it has not been touched for this long. */
export const LAPSE_MS = 10_000;

const CLAIM_NAME = /^LOCK\.(kernel|fallback)\.(\d+)\.([1-9]\d*)\.(\d+)\.(\d+)\.(\w+)\.(\d+)\.\w+\.([\w.-]*)$/;

export type LockKind = "kernel" | "fallback";

export interface Claim extends Holder {
  path: string;
  kind: LockKind;
  /** The folder's inode: a claim that was copied along with a store does not hold the copy. */
  folderId: string;
}

/** Whether a name in a store's folder belongs to the lock. */
export function isLockName(name: string): boolean {
  return name === LOCK_FILE || CLAIM_NAME.test(name) || name.startsWith(SOCKET_PREFIX) || name.startsWith(PROOF_PREFIX);
}

async function idOf(folder: string): Promise<string> {
  return BigInt.asUintN(64, (await stat(folder, { bigint: true })).ino).toString();
}

/** A path for a claim by the calling thread, never used before. */
export async function newClaimPath(folder: string, kind: LockKind): Promise<string> {
  const { pid, thread, started, boot, pidNamespace, host } = thisHolder();
  const nonce = randomBytes(4).toString("hex");
  const fields = [LOCK_FILE, kind, await idOf(folder), pid, thread, started, boot, pidNamespace, nonce, host];
  return join(folder, fields.join("."));
}

/** The claims in a folder, apart from the one at `ownPath`. */
export async function claimsIn(folder: string, ownPath?: string): Promise<Claim[]> {
  return (await readdir(folder)).flatMap((name) => {
    const path = join(folder, name);
    const match = CLAIM_NAME.exec(name);
    if (!match || path === ownPath) return [];
    const [, kind, folderId, pid, thread, started, boot, pidNamespace, host] = match;
    const holder = { pid: Number(pid), thread, started, boot, pidNamespace, host };
    return { ...holder, path, kind: kind === "kernel" ? "kernel" : "fallback", folderId };
  });
}

/** The first of these claims whose writer may still be at work. */
export async function firstStanding(folder: string, claims: Claim[]): Promise<Claim | undefined> {
  for (const claim of claims) if (await stands(folder, claim)) return claim;
  return undefined;
}

async function stands(folder: string, claim: Claim): Promise<boolean> {
  const liveness = livenessOf(claim);
  if (liveness !== "unknown") return liveness === "alive" && claim.folderId === (await idOf(folder));
  // A kernel lock has no heartbeat, so its silence proves nothing.
  if (claim.kind === "kernel") return true;
  try {
    return Date.now() - (await stat(claim.path)).mtimeMs < LAPSE_MS;
  } catch (error) {
    if (codeOf(error) === "ENOENT") return false;
    throw error;
  }
}

export async function removeClaim(path: string): Promise<void> {
  try {
    await unlink(path);
  } catch (error) {
    if (codeOf(error) !== "ENOENT") throw error;
  }
}

export function lockedError(folder: string, holder: Claim | undefined, advice = ""): StoreError {
  const other = holder ? `process ${holder.pid} on ${holder.host}` : "another writer";
  const isOwn = holder?.pid === process.pid && livenessOf(holder) === "alive";
  const who = isOwn ? `${other}, which is this very process` : other;
  const wayOut = `Close it there, pass shared: true to every opener, or open it with readOnly: true.${advice}`;
  return new StoreError("LOCKED", printable(`The store in ${folder} is open for writing in ${who}. ${wayOut}`));
}

export function lostLockError(folder: string): StoreError {
  const cause = "the folder was moved, removed or replaced, or its lock file was, so another writer may be at work";
  return new StoreError("LOCKED", `Stopped writing to ${printable(folder)}: ${cause}. Close the store and reopen it.`);
}
