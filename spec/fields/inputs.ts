// Messages that are awkward for the fields codec, and the steps that its specs share.

import fc from "fast-check";
import { expect } from "vitest";
import { decodeFields, encodeFields } from "../../lib/fields/index.js";
import { readFields } from "../format/reader/fields.js";

export const clock = { nextTurn: async () => {} };
export const times = (count, make) => Array.from({ length: count }, (_, at) => make(at));

/** Each character of a text stands for one byte. */
export function chunkOf(texts, subjectOf = (_at) => 0) {
  const messages = texts.map((text) => Buffer.from(text, "latin1"));
  const positions = new Map();
  const subjects = Uint32Array.from(messages, (_, at) => {
    if (!positions.has(subjectOf(at))) positions.set(subjectOf(at), positions.size);
    return positions.get(subjectOf(at));
  });
  const lengths = Uint32Array.from(messages, ({ length }) => length);
  return { messages, bodies: Buffer.concat(messages), lengths, subjects };
}

export const encode = async ({ bodies, lengths, subjects }, using = clock) =>
  (await encodeFields(bodies, lengths, subjects, undefined, using))?.packed;

/** The encoder gives up on a chunk that does not come back, so this insists on a result. Both readers must agree. */
export async function expectRoundTrip(chunk) {
  const { messages, bodies, lengths, subjects } = chunk;
  const packed = await encode(chunk);
  expect(packed, "the encoder gave up").toBeDefined();
  expect(Buffer.concat(readFields(packed, subjects)).equals(bodies)).toBe(true);
  for (const at of new Set([0, messages.length >> 1, messages.length - 1]))
    expect((await decodeFields(packed, subjects, at, at + 1, lengths[at], clock)).equals(messages[at])).toBe(true);
  return packed;
}

const run = (characters, maxLength) => fc.string({ unit: fc.constantFrom(...characters), maxLength });
const joined = (...parts) => fc.tuple(...parts).map((texts) => texts.join(""));
const oneOf = (...texts) => fc.constantFrom(...texts);
const pair = (max) => fc.nat(max).map((value) => String(value).padStart(2, "0"));

export const numbers = fc.oneof(
  joined(oneOf("", "-", "+", "--"), run("0019", 24), oneOf("", ".", ".", "e", "E-"), run("0059", 24)),
  oneOf("0", "-0", "-0.0", "00", "1.", ".5", "1e400", "NaN", "9999999999999999999", "18446744073709551616"),
  fc.nat(20).map(String),
  fc.double().map(String),
  joined(oneOf("", "0x"), fc.oneof(run("0123456789abcdef", 40), run("09AF", 40), run("0aA", 20))),
  fc.uuid(),
  fc.ipV4(),
);

const clocks = joined(pair(25), oneOf(":"), pair(61), oneOf(":"), pair(61), oneOf("", ".", ","), run("0179", 12));
const years = oneOf("0000-", "1899-", "1900-", "1970-", "2024-", "2399-", "2400-", "9999-");
export const moments = fc.oneof(
  clocks,
  joined(years, pair(13), oneOf("-"), pair(32), oneOf("T", "T", " ", "t"), clocks, oneOf("", "Z", "z", "+01:00")),
);

const PIECES = [
  '\\"',
  "\\\\",
  "\\",
  "\\u00e9",
  "\\ud800",
  "\\n",
  '"',
  "\0",
  "\x01",
  "\x02",
  "\xff",
  "\xc3",
  "\xc3\xa9",
];
export const strings = fc
  .array(fc.oneof(oneOf(...PIECES), oneOf("alice", "/users/", "a b", " ", "=", ...",{}[]:\n\t"), numbers, moments), {
    maxLength: 5,
  })
  .map((parts) => parts.join(""));

const quoted = strings.map((text) => `"${text}"`);
const keys = fc.oneof(oneOf('"a"', '"a"', '"b"', '""', "bare"), quoted);
export const { json } = fc.letrec((tie) => ({
  json: fc.oneof({ maxDepth: 4 }, numbers, quoted, oneOf("true", "null", ""), tie("object"), tie("array")),
  object: fc.array(joined(keys, oneOf(":", " : "), tie("json")), { maxLength: 5 }).map((members) => `{${members}}`),
  array: fc.array(tie("json"), { maxLength: 6 }).map((items) => `[${items}]`),
}));

export const rows = fc.array(fc.oneof(numbers, moments, quoted), { minLength: 4, maxLength: 4 }).map(String);
export const bytes = fc.uint8Array({ maxLength: 60 }).map((array) => Buffer.from(array).toString("latin1"));
