import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import type { Ledger } from "./ledger.js";
import type { Settings } from "./workload.js";

const WRITER = fileURLToPath(new URL("writer.js", import.meta.url));

/**
 * Runs a writer for `runMs` past its first report, kills it, and enters all its reports in the ledger.
 * With `whileStopped`, the writer is paused first and that runs before the kill.
 */
export async function crashWriter(
  settings: Settings,
  ledger: Ledger,
  runMs: number,
  whileStopped?: () => void,
): Promise<void> {
  const writer = spawn(process.execPath, [WRITER, JSON.stringify(settings)], { stdio: ["ignore", "pipe", "inherit"] });
  const closed = once(writer, "close");
  const lines: string[] = [];
  const reports = createInterface(writer.stdout).on("line", (line) => lines.push(line));
  try {
    await Promise.race([once(reports, "line"), closed]);
    await sleep(runMs);
    if (whileStopped && writer.kill("SIGSTOP")) whileStopped();
  } finally {
    writer.kill("SIGKILL");
    await closed;
  }
  if (writer.signalCode !== "SIGKILL") throw new Error(`The writer ended by itself, with status ${writer.exitCode}.`);
  for (const line of lines) ledger.note(JSON.parse(line));
}
