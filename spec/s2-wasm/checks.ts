import { expect } from "vitest";
import { StoreError } from "../../lib/message/errors.js";

/** Far quicker than `toEqual` on megabytes. */
export function expectSame(actual: Uint8Array | undefined, expected: Uint8Array, context?: string) {
  expect(actual && Buffer.compare(actual, expected), context).toBe(0);
}

/** The result, or the code of the StoreError thrown. */
export function outcomeOf<T>(action: () => T) {
  try {
    return action();
  } catch (error) {
    if (error instanceof StoreError) return error.code;
    throw error;
  }
}
