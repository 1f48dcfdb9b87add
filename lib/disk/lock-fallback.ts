// The writer lock for platforms and file systems on which a kernel lock is not available. It rests on claims alone.

import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import type { WriterLock } from "./disk.js";
import {
  type Claim,
  claimsIn,
  firstStanding,
  LAPSE_MS,
  lockedError,
  lostLockError,
  newClaimPath,
  removeClaim,
} from "./lock-claim.js";
import { livenessOf } from "./lock-holder.js";

const ATTEMPTS = 8;
const MAX_BACKOFF_MS = 40;

// proper-lockfile locks with a folder, which a full disk has no block for. An empty file serves as well.
const filesForFolders = {
  mkdir: (path: string, done: fs.NoParamCallback) => fs.writeFile(path, "", { flag: "wx" }, done),
  rmdir: fs.unlink,
  rmdirSync: fs.unlinkSync,
  stat: fs.stat,
  utimes: fs.utimes,
};

/**
 * Takes the lock. proper-lockfile makes the claim, keeps it fresh and removes it at exit. It is not asked whether
 * another writer's claim has lapsed, because it would take the lock from a writer that is only paused.
 */
export async function takeFallbackLock(folder: string): Promise<WriterLock> {
  for (let attempt = 1; ; attempt++) {
    const holder = await firstStanding(folder, await claimsIn(folder));
    if (holder) {
      if (attempt === 1 || attempt === ATTEMPTS) throw refusal(folder, holder);
      // After a clash, the holder may be the rival writer, which has not yet withdrawn its claim.
      await backOff();
      continue;
    }

    const path = await newClaimPath(folder, "fallback");
    const lock = await keepClaim(folder, path);
    let rival: Claim | undefined;
    try {
      const others = await claimsIn(folder, path);
      rival = await firstStanding(folder, others);
      if (!rival) {
        for (const lapsed of others) await removeClaim(lapsed.path);
        return lock;
      }
    } catch (error) {
      await lock.release();
      throw error;
    }
    // Two writers that claim at the same moment both withdraw, and a random delay decides which tries again first.
    await lock.release();
    if (attempt === ATTEMPTS) throw refusal(folder, rival);
    await backOff();
  }
}

function backOff(): Promise<void> {
  return sleep(Math.random() * MAX_BACKOFF_MS);
}

function refusal(folder: string, holder: Claim): Error {
  if (livenessOf(holder) !== "unknown") return lockedError(folder, holder);
  const remedy = holder.kind === "kernel" ? `delete ${holder.path}` : `wait ${LAPSE_MS / 1000} seconds`;
  return lockedError(folder, holder, ` If that process has ended, ${remedy}.`);
}

async function keepClaim(folder: string, path: string): Promise<WriterLock> {
  // Importing proper-lockfile adds signal listeners and patches `process`, so it is imported only when needed.
  const { default: lockfile } = await import("proper-lockfile");
  let held = true;
  const unlock = await lockfile.lock(path, {
    lockfilePath: path,
    realpath: false,
    stale: LAPSE_MS,
    update: LAPSE_MS / 4,
    // This is a copy, because proper-lockfile caches its own state on the object.
    fs: { ...filesForFolders },
    onCompromised: () => {
      held = false;
    },
  });
  return {
    check() {
      if (!held || !fs.existsSync(path)) throw lostLockError(folder);
    },
    async release() {
      const wasHeld = held;
      held = false;
      await (wasHeld ? unlock() : removeClaim(path));
    },
  };
}
