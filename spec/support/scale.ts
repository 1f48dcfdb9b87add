// Lets a test do little in `npm test`, and all of its work in `npm run test:long`. The latter finds such tests by
// their import of this file, so import it in the spec file itself and not through a helper.

export const IS_LONG = process.env.BLKSTORE_LONG === "1";

/** A count of rounds or seeds, or any other size that differs between the two runs. */
export function sized<T>(quick: T, long: T): T {
  return IS_LONG ? long : quick;
}

/** Every case in the long run. The quick run gets those at the positions given, or else the first. */
export function sample<T>(cases: readonly T[], positions = [0]): readonly T[] {
  return IS_LONG ? cases : positions.map((position) => cases[position]);
}
