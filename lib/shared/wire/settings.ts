// The options that concern the whole of a shared store, so that its openers must agree on them.

import type { StoreOptions } from "../../api/store.js";
import { StoreError } from "../../message/errors.js";

export type Settings = Pick<StoreOptions, "sync" | "compression" | "maxDiskBytes">;

export function settingsOf({ sync, compression, maxDiskBytes }: StoreOptions): Settings {
  return { sync, compression, maxDiskBytes };
}

/**
 * Returns the error for an opener whose options contradict the holder's. An option that is left out contradicts
 * nothing, except for `sync`: its default promises durability. An opener that is `rejoining` after a takeover is already
 * at work, and is turned away only if that promise would be broken.
 */
export function contradiction(wanted: Settings, held: Settings, rejoining: boolean): StoreError | undefined {
  const [wantedMs, heldMs] = [wanted, held].map(({ sync }) => (typeof sync === "object" ? sync.intervalMs : 0));
  if (rejoining ? heldMs > 0 && wantedMs === 0 : heldMs !== wantedMs)
    return refusal("sync", wanted.sync ?? "always", held.sync ?? "always");
  if (rejoining) return undefined;
  const inForce = { compression: held.compression ?? "s2", maxDiskBytes: held.maxDiskBytes || undefined };
  for (const name of ["compression", "maxDiskBytes"] as const)
    if (wanted[name] !== undefined && (wanted[name] || undefined) !== inForce[name])
      return refusal(name, wanted[name], inForce[name]);
  return undefined;
}

function refusal(name: string, wanted: unknown, held: unknown): StoreError {
  const theirs = held === undefined ? `no ${name}` : `${name}: ${JSON.stringify(held)}`;
  const problem = `The shared store is open elsewhere with ${theirs}, which contradicts ${JSON.stringify(wanted)} here`;
  return new StoreError("INVALID_ARGUMENT", `${problem}. Pass the same ${name} everywhere, or close the others first.`);
}
