// Compares plain data, such as two configs, by what it says and not by how it was put together.

import { isDeepStrictEqual } from "node:util";

/** Whether two values are equal as JSON. The order of keys and members that are undefined make no difference. */
export function sameJson(a: unknown, b: unknown): boolean {
  return isDeepStrictEqual(asJson(a), asJson(b));
}

function asJson(value: unknown): unknown {
  return JSON.parse(JSON.stringify(value) ?? "null");
}
