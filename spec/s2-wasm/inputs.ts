import { Random } from "../support/random.js";

/** A seeded source of integers in [0, n). */
export function randomInts(seed: number) {
  const random = new Random(seed);
  return (n: number) => random.below(n);
}

export function noise(length: number, seed = 1) {
  const pick = randomInts(seed);
  const bytes = Buffer.alloc(length);
  for (let at = 0; at < length; at++) bytes[at] = pick(256);
  return bytes;
}

/** JSON lines that compress about as messages do. */
export function records(length: number, seed = 1) {
  const pick = randomInts(seed);
  const levels = ["debug", "info", "warning", "error"];
  const bytes = Buffer.alloc(length);
  for (let at = 0, line = 0; at < length; line++) {
    const id = pick(2 ** 32).toString(16);
    at += bytes.write(`{"line":${line},"level":"${levels[pick(4)]}","host":"node-${pick(30)}","id":"${id}"}\n`, at);
  }
  return bytes;
}

/** Literals and matches of every size and distance. */
export function patchwork(length: number, seed = 1) {
  const pick = randomInts(seed);
  const bytes = Buffer.alloc(length);
  let offset = 1;
  for (let at = 0; at < length; ) {
    const end = Math.min(length, at + 1 + pick(2 ** pick(11)));
    if (at === 0 || pick(3) === 0) {
      while (at < end) bytes[at++] = pick(256);
    } else {
      if (pick(3) > 0) offset = 1 + pick(Math.min(at, 2 ** pick(22)));
      for (; at < end; at++) bytes[at] = bytes[at - offset];
    }
  }
  return bytes;
}

/** The inputs of the vectors in data-samples/s2. */
export const vectorInputs = {
  empty: Buffer.alloc(0),
  short: Buffer.from("too short"),
  records: records(6000),
  patchwork: patchwork(12_000),
  // Needs the longest kind of repeat, and an offset of more than two bytes.
  distant: Buffer.concat([noise(300), Buffer.alloc(70_000), noise(300)]),
};

/** The stored dictionary of the vectors named `records.LEVEL.dictionary-block`, whose repeat position is 5. */
export const vectorDictionary = Buffer.concat([Buffer.of(5), records(3000, 2)]);
