// Runs `past-limit.mjs` in a process whose heap is capped.

import { execFile } from "node:child_process";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { expect } from "vitest";
import { tempFolder } from "../support/folders.js";

const PROGRAM = fileURLToPath(new URL("past-limit.mjs", import.meta.url));

/** Checks that each named case is refused with its code, and that the process survives all of them. */
export async function expectRefusals(heapMiB: number, codes: Record<string, string>) {
  const args = [`--max-old-space-size=${heapMiB}`, PROGRAM, tempFolder(), ...Object.keys(codes)];
  const { stdout } = await promisify(execFile)(process.execPath, args);
  expect(JSON.parse(stdout)).toEqual(codes);
}
