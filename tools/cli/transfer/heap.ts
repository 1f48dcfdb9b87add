// Keeps the process's heap small during a long transfer.

import { setFlagsFromString } from "node:v8";

/**
 * Fed a long input, V8 grows its heap to many times what is live, which in Node 24 doubles the memory of the process.
 * These two flags are read at each collection, so they can be set this late.
 */
export function keepHeapSmall(): void {
  setFlagsFromString("--semi-space-growth-factor=1");
  setFlagsFromString("--heap-growing-percent=50");
}
