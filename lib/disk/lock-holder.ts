// Identifies the thread that holds a writer lock, and finds out whether that thread is still running.

import { createHash } from "node:crypto";
import { existsSync, readFileSync, readlinkSync } from "node:fs";
import { hostname } from "node:os";
import { codeOf } from "../message/errors.js";

/** Enough about a writer to tell later whether it still runs. Fields that only Linux reports are "0" elsewhere. */
export interface Holder {
  pid: number;
  host: string;
  /** An id that changes every time the machine starts. */
  boot: string;
  /** A pid means nothing outside its namespace, which is to say in another container. */
  pidNamespace: string;
  thread: string;
  /** The thread's start time, which tells it from a later thread that was given the same number. */
  started: string;
}

export type Liveness = "alive" | "dead" | "unknown";

const UNREPORTED = "0";

function fromProc(read: () => string | undefined): string {
  try {
    return read() ?? UNREPORTED;
  } catch {
    return UNREPORTED;
  }
}

/** Returns a thread's start time, or undefined if the thread has ended and only waits for its parent to notice. */
function startOf(threadFolder: string): string | undefined {
  const stat = readFileSync(`${threadFolder}/stat`, "latin1");
  const fields = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
  return fields[0] === "Z" || fields[0] === "X" ? undefined : fields[19];
}

/** Describes the calling thread. */
export function thisHolder(): Holder {
  const bootId = () => readFileSync("/proc/sys/kernel/random/boot_id");
  // A /proc that belongs to another namespace numbers its processes differently.
  const ownThread = new RegExp(`^${process.pid}/task/(\\d+)$`);
  return {
    pid: process.pid,
    host: hostname()
      .replace(/[^\w.-]/g, "_")
      .slice(0, 64),
    boot: fromProc(() => createHash("sha256").update(bootId()).digest("hex").slice(0, 8)),
    pidNamespace: fromProc(() => /\d+/.exec(readlinkSync("/proc/self/ns/pid"))?.[0]),
    thread: fromProc(() => ownThread.exec(readlinkSync("/proc/thread-self"))?.[1]),
    started: fromProc(() => startOf("/proc/thread-self")),
  };
}

/**
 * Says whether a holder still runs, paused or not. For a holder on another host or in another container, the answer is
 * "unknown".
 */
export function livenessOf(holder: Holder): Liveness {
  const self = thisHolder();
  if (holder.host !== self.host) return "unknown";
  if (holder.boot !== self.boot) return holder.boot === UNREPORTED || self.boot === UNREPORTED ? "unknown" : "dead";
  if (holder.pidNamespace !== self.pidNamespace) return "unknown";
  try {
    process.kill(holder.pid, 0);
  } catch (error) {
    if (codeOf(error) === "ESRCH") return "dead";
  }
  if (holder.thread === UNREPORTED || self.thread === UNREPORTED || !existsSync(`/proc/${holder.pid}`)) return "alive";
  try {
    return startOf(`/proc/${holder.pid}/task/${holder.thread}`) === holder.started ? "alive" : "dead";
  } catch (error) {
    return codeOf(error) === "ENOENT" ? "dead" : "alive";
  }
}
