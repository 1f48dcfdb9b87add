// The lock that lets only one writer open a store. The kernel's file lock is preferred, because the kernel releases it
// when its holder dies.

import fs from "node:fs";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";
import { codeOf } from "../message/errors.js";
import { loadPackage } from "../util/packages.js";
import type { WriterLock } from "./disk.js";
import {
  type Claim,
  claimsIn,
  firstStanding,
  LOCK_FILE,
  lockedError,
  lostLockError,
  newClaimPath,
  removeClaim,
} from "./lock-claim.js";
import { takeFallbackLock } from "./lock-fallback.js";

const HELD_ELSEWHERE = new Set(["EBUSY", "EACCES"]);
const NO_LOCKS_HERE = new Set(["ENOLCK", "ENOTSUP", "ENOSYS", "EINVAL"]);
const NO_ROOM = new Set(["ENOSPC", "EDQUOT"]);

/** Takes the kernel's lock on the empty file LOCK or, where kernel locks are not available, the fallback lock. */
export async function lockStore(folder: string): Promise<WriterLock> {
  const fd = await promisify(fs.open)(join(folder, LOCK_FILE), fs.constants.O_RDWR | fs.constants.O_CREAT);
  let lock: WriterLock | undefined;
  try {
    const outcome = tryKernelLock(fd);
    if (outcome === "refused") throw lockedError(folder, await firstStanding(folder, await claimsIn(folder)));
    if (outcome === "taken") lock = heldKernelLock(folder, fd, await claimAsKernelHolder(folder));
  } finally {
    if (!lock) fs.closeSync(fd);
  }
  return lock ?? takeFallbackLock(folder);
}

/** The one function that is used from fs-native-extensions. */
interface LockAddon {
  /** Takes an exclusive kernel lock until the descriptor closes. Returns false if another descriptor holds it. */
  tryLock(fd: number): boolean;
}

function loadAddon(): LockAddon | undefined {
  // Deno lacks a symbol that the addon needs, and the first call would end the process.
  if (process.versions.deno) return undefined;
  try {
    return loadPackage("fs-native-extensions");
  } catch {
    return undefined;
  }
}

function tryKernelLock(fd: number): "taken" | "refused" | "unavailable" {
  const native = loadAddon();
  if (!native) return "unavailable";
  try {
    return native.tryLock(fd) ? "taken" : "refused";
  } catch (error) {
    if (HELD_ELSEWHERE.has(codeOf(error) ?? "")) return "refused";
    if (NO_LOCKS_HERE.has(codeOf(error) ?? "")) return "unavailable";
    throw error;
  }
}

async function claimAsKernelHolder(folder: string): Promise<string> {
  const path = await newClaimPath(folder, "kernel");
  try {
    await writeFile(path, "", { flag: "wx" });
  } catch (error) {
    // The store must open even if there is no room for the claim, or nothing could be removed to make room.
    if (!NO_ROOM.has(codeOf(error) ?? "")) throw error;
  }
  try {
    const others = await claimsIn(folder, path);
    // Holding the kernel lock proves that no other writer holds it, so only fallback claims can still stand.
    const rival = await firstStanding(folder, others.filter(isFallback));
    if (rival) throw lockedError(folder, rival);
    for (const lapsed of others) await removeClaim(lapsed.path);
    return path;
  } catch (error) {
    await removeClaim(path);
    throw error;
  }
}

function isFallback(claim: Claim): boolean {
  return claim.kind === "fallback";
}

function heldKernelLock(folder: string, fd: number, claimPath: string): WriterLock {
  let released: Promise<void> | undefined;
  return {
    check() {
      // Once LOCK is deleted, the next writer locks a new file of that name.
      if (released || fs.fstatSync(fd).nlink === 0) throw lostLockError(folder);
    },
    release() {
      released ??= removeClaim(claimPath).finally(() => fs.closeSync(fd));
      return released;
    },
  };
}
