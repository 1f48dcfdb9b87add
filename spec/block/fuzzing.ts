// Helpers for the tests that feed damaged bytes to parsers and stores.

import { expect } from "vitest";
import { StoreError } from "../../lib/index.js";

/** Set BLKSTORE_FUZZ to run so many times as long. */
export const rounds = (usual) => usual * Number(process.env.BLKSTORE_FUZZ ?? 1);

const HUGE_VARINTS = [
  [0xff, 0xff, 0x7f],
  [0xff, 0xff, 0xff, 0x7f],
  [0xff, 0xff, 0xff, 0xff, 0x0f],
  [0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x0f],
  [0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff],
];

/** A changed copy. Early bytes, where counts and lengths lie, are hit most. */
export function mutate(sound, random, keepLength = false) {
  let bytes = Buffer.from(sound);
  for (let changes = 1 + random.below(3); changes > 0; changes--) {
    const at = random.below(random.chance(0.5) ? bytes.length : Math.min(bytes.length, 40));
    const [head, tail] = [bytes.subarray(0, at), bytes.subarray(at + 1)];
    const kind = random.below(keepLength ? 4 : 7);
    if (kind === 0) bytes[at] ^= 1 << random.below(8);
    else if (kind === 1) bytes[at] = random.pick([0, 1, 0x7f, 0x80, 0xff]);
    else if (kind === 2) bytes[at] += random.pick([1, -1]);
    else if (kind === 3) Buffer.from(random.pick(HUGE_VARINTS)).copy(bytes, at);
    else if (kind === 4) bytes = Buffer.concat([head, Buffer.from(random.pick(HUGE_VARINTS)), tail]);
    else bytes = kind === 5 ? Buffer.concat([head, tail]) : head;
  }
  return bytes;
}

/** Gives undefined if the work is refused, and fails the test if that is with anything but a StoreError. */
export async function orRefused(label, work) {
  try {
    return await work();
  } catch (error) {
    if (!(error instanceof StoreError)) expect.unreachable(`${label}: ${error.stack}`);
    // An error of the program's own is no less a fault for being wrapped.
    if (error.code === "IO" && !error.cause?.code?.startsWith("ENO"))
      expect.unreachable(`${label}: ${error.cause?.stack}`);
  }
}

/** The most that one call has asked Buffer for while `work` ran. */
export async function largestAllocation(work) {
  const originals = Object.fromEntries(["alloc", "allocUnsafe", "allocUnsafeSlow"].map((name) => [name, Buffer[name]]));
  let largest = 0;
  for (const [name, original] of Object.entries(originals)) {
    Buffer[name] = (size, ...rest) => {
      largest = Math.max(largest, size);
      return original(size, ...rest);
    };
  }
  try {
    await work();
  } finally {
    Object.assign(Buffer, originals);
  }
  return largest;
}
