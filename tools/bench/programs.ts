// Other processes: the peers that are programs, and our own children.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, openSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import type { Job, TaskName } from "./child.js";
import type { Figures } from "./measure.js";
import type { Run, Trial } from "./run.js";
import { batchesOf, type Sample } from "./workloads.js";

interface Launch {
  input?: Uint8Array;
  env?: Record<string, string>;
  cwd?: string;
  /** The program ends by killing itself. */
  isKilled?: boolean;
}

/** Runs a program to its end and returns what it printed. */
export async function outputOf(program: string, args: string[], launch: Launch = {}): Promise<string> {
  const child = spawn(program, args, {
    cwd: launch.cwd,
    env: { ...process.env, ...launch.env },
    stdio: ["pipe", "pipe", "inherit"],
  });
  child.stdin.end(launch.input);
  const [output, [status, signal]] = await Promise.all([text(child.stdout), once(child, "close")]);
  if (status === 0 || (launch.isKilled && signal === "SIGKILL")) return output;
  throw new Error(`${[program, ...args].join(" ")} ended with ${signal ?? `status ${status}`}.`);
}

/** Runs a task of child.ts in a new process, whose memory and start are its own. */
export async function inChild(task: TaskName, job: Job, openFiles?: number): Promise<Figures> {
  const args = ["--expose-gc", fileURLToPath(new URL("child.js", import.meta.url)), task, JSON.stringify(job)];
  const output = openFiles
    ? outputOf("sh", ["-c", `ulimit -n ${openFiles} && exec "$@"`, "sh", process.execPath, ...args])
    : outputOf(process.execPath, args, { isKilled: task === "writeAndDie" });
  return JSON.parse(await output);
}

/** nats-server's file store, timed inside its own process. */
export function natsStoreTrial(run: Run, sync: "default" | "async", samples?: Sample[]): Trial | undefined {
  const program = run.program("nats-store");
  if (!program) return undefined;
  return async (folder) => {
    const input = join(folder, "workload.bin");
    writeWorkload(input, samples ?? run.samples);
    const result = JSON.parse(await outputOf(program, ["-input", input, "-sync", sync], { env: { TMPDIR: folder } }));
    return {
      append: result.appendPerSecond,
      scan: result.scanPerSecond,
      firstGet: result.coldGetMicros / 1000,
      get: result.randomGetPerSecond,
      last: result.lastBySubjectPerSecond,
      disk: result.diskBytes / 1e6,
    };
  };
}

/** Each record is the subject's length in 2 bytes, the data's in 4, the subject and the data. */
function writeWorkload(path: string, samples: Sample[]): void {
  const file = openSync(path, "w");
  for (const batch of batchesOf(samples)) {
    const parts = batch.flatMap(({ subject, data }) => {
      const head = Buffer.from(`\0\0\0\0\0\0${subject}`);
      head.writeUInt16LE(head.length - 6, 0);
      head.writeUInt32LE(data.length, 2);
      return [head, data];
    });
    writeFileSync(file, Buffer.concat(parts));
  }
  closeSync(file);
}
