// Turns what is known of damage into what a caller is told.

import type { Damage } from "../../api/stream.js";
import { quote, StoreError } from "../../message/errors.js";

/** Throws the `CORRUPT` error that tells a caller of damage. */
export function refuseDamage({ file, firstSeq, lastSeq, reason }: Damage): never {
  const lost = firstSeq === undefined ? "" : ` Sequences ${firstSeq} to ${lastSeq} cannot be read.`;
  const wayOut = "Restore the file from a backup, read with onDamage to go past it, or run repair to give it up.";
  throw new StoreError("CORRUPT", `${quote(file)} is damaged: ${reason}.${lost} ${wayOut}`);
}

/** Leaves out of a loss the sequences that were removed anyway. */
export function aboveFloor(damage: Damage, floor: number): Damage {
  return damage.firstSeq !== undefined && damage.firstSeq < floor ? { ...damage, firstSeq: floor } : damage;
}
