// The writer lock for platforms and file systems on which a kernel lock is not available. It rests on claims alone.

import fs from "node:fs";
import { utimes } from "node:fs/promises";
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
import { repeat, sleep } from "./real-timers.js";
import { createEmpty } from "./rights.js";

const ATTEMPTS = 8;
const MAX_BACKOFF_MS = 40;

/** The claims that this thread holds, which are removed if it exits without having closed their stores. */
const heldClaims = new Set<string>();

/** Takes the lock. A writer on this host keeps it for as long as it lives, even if it is paused. */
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
  return sleep(Math.ceil(Math.random() * MAX_BACKOFF_MS));
}

function refusal(folder: string, holder: Claim): Error {
  if (livenessOf(holder) !== "unknown") {
    // Only Linux tells a process from a later one that was given the same id.
    const mayBeAnother = process.platform !== "linux" && holder.pid !== process.pid;
    return lockedError(folder, holder, mayBeAnother ? ` If that is another program, delete ${holder.path}.` : "");
  }
  const remedy = holder.kind === "kernel" ? `delete ${holder.path}` : `wait ${LAPSE_MS / 1000} seconds`;
  return lockedError(folder, holder, ` If that process has ended, ${remedy}.`);
}

/** Makes a claim, and touches it regularly so that writers on other hosts can tell that its holder lives. */
async function keepClaim(folder: string, path: string): Promise<WriterLock> {
  await createEmpty(path);
  const stopHeartbeat = repeat(LAPSE_MS / 4, () => {
    const now = new Date();
    // If the claim lapses and another writer removes it, `check` finds that out before the next commit.
    utimes(path, now, now).catch(() => {});
  });
  if (heldClaims.size === 0) process.on("exit", removeHeldClaims);
  heldClaims.add(path);
  return {
    check() {
      if (!heldClaims.has(path) || !fs.existsSync(path)) throw lostLockError(folder);
    },
    release() {
      stopHeartbeat();
      heldClaims.delete(path);
      if (heldClaims.size === 0) process.off("exit", removeHeldClaims);
      return removeClaim(path);
    },
  };
}

/** Spares a writer in another container the wait for these claims to lapse. */
function removeHeldClaims(): void {
  for (const path of heldClaims) {
    try {
      fs.unlinkSync(path);
    } catch {
      // A claim that stays behind lapses by itself.
    }
  }
}
