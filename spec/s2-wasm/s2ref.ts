import { execFileSync } from "node:child_process";
import { join } from "node:path";

export const peers = process.env.BLKSTORE_PEERS;
export const referenceLevels = ["fast", "better", "best"];

/** Runs the reference implementation as a filter. */
export function s2ref(command: string, input: Uint8Array, level = "fast", dictionaryFile?: string) {
  if (!peers) throw new Error("Set BLKSTORE_PEERS to the folder that holds s2ref.");
  const flags = ["-level", level, ...(dictionaryFile ? ["-dict", dictionaryFile] : [])];
  return execFileSync(join(peers, "s2ref"), [...flags, command], { input, maxBuffer: 2 ** 28 });
}
