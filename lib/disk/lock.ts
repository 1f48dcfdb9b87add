// The lock that lets only one writer open a store. The kernel's file lock is preferred, because the kernel releases it
// when its holder dies.

import fs from "node:fs";
import { join } from "node:path";
import { codeOf } from "../message/errors.js";
import { loadPackage } from "../util/packages.js";
import type { WriterLock } from "./disk.js";
import { FileIdentity } from "./file-identity.js";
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
import { createEmpty, openOrCreate } from "./rights.js";

const HELD_ELSEWHERE = new Set(["EBUSY", "EACCES"]);
const NO_LOCKS_HERE = new Set(["ENOLCK", "ENOTSUP", "EOPNOTSUPP", "ENOSYS", "EINVAL"]);
const NO_ROOM = new Set(["ENOSPC", "EDQUOT"]);

/** Takes the kernel's lock on the empty file LOCK or, where kernel locks are not available, the fallback lock. */
export async function lockStore(folder: string): Promise<WriterLock> {
  const fd = await openOrCreate(join(folder, LOCK_FILE), 0);
  try {
    const outcome = tryKernelLock(fd);
    if (outcome === "refused") throw lockedError(folder, await firstStanding(folder, await claimsIn(folder)));
    if (outcome === "unavailable") return heldLock(folder, fd, await takeFallbackLock(folder));
    const claimPath = await claimAsKernelHolder(folder);
    return heldLock(folder, fd, { check() {}, release: () => removeClaim(claimPath) });
  } catch (error) {
    fs.closeSync(fd);
    throw error;
  }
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
    await createEmpty(path);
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

/** Ties a claim to the open file LOCK, which shows whether the folder's path still leads to the folder claimed. */
function heldLock(folder: string, fd: number, claim: WriterLock): WriterLock {
  const [path, identity] = [join(folder, LOCK_FILE), new FileIdentity(fd)];
  let released: Promise<void> | undefined;
  let lost = false;
  return {
    check() {
      // Once LOCK is deleted or its folder is moved, the next writer locks a new file at that path.
      lost ||= released !== undefined || !identity.statAt(path);
      if (lost) throw lostLockError(folder);
      claim.check();
    },
    release() {
      // The claim's name is this writer's alone, so removing it is safe whichever folder is at the path now.
      released ??= claim.release().finally(() => fs.closeSync(fd));
      return released;
    },
  };
}
