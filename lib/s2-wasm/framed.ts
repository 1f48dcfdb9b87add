// The framed format is a run of chunks, the first an identifier. Little-endian:
//
//   0      1        4          8
//   | type | length | checksum | block or plain bytes ...     only data chunks have the checksum

import { checkPlainLength, corrupt, decodeBlock, encodeBlock, openBlock } from "./block.js";
import { crc32c, type Level } from "./engine.js";

const COMPRESSED = 0x00;
const PLAIN = 0x01;
const FIRST_SKIPPABLE = 0x80;
const IDENTIFIER = 0xff;

const S2_NAME = "S2sTwO";
const CHUNK_BYTES = 2 ** 20;
/** The plain bytes that a chunk may hold, by the identifier before it. */
const MOST_CHUNK_BYTES = new Map([
  [S2_NAME, 4 * 2 ** 20],
  ["sNaPpY", 65_536],
]);

function checksumOf(plain: Uint8Array): number {
  const crc = crc32c(plain);
  return (((crc >>> 15) | (crc << 17)) + 0xa282ead8) >>> 0;
}

function join(parts: Uint8Array[]): Uint8Array {
  const whole = new Uint8Array(parts.reduce((sum, part) => sum + part.length, 0));
  let at = 0;
  for (const part of parts) {
    whole.set(part, at);
    at += part.length;
  }
  return whole;
}

export function encodeFramed(input: Uint8Array, level: Level): Uint8Array {
  const parts: Uint8Array[] = [Uint8Array.of(IDENTIFIER, S2_NAME.length, 0, 0), Buffer.from(S2_NAME)];
  for (let at = 0; at < input.length; at += CHUNK_BYTES) {
    const plain = input.subarray(at, at + CHUNK_BYTES);
    const block = encodeBlock(plain, level);
    const body = block.length < plain.length ? block : plain;
    const head = Buffer.alloc(8);
    head[0] = body === block ? COMPRESSED : PLAIN;
    head.writeUIntLE(4 + body.length, 1, 3);
    head.writeUInt32LE(checksumOf(plain), 4);
    parts.push(head, body);
  }
  return join(parts);
}

export function decodeFramed(input: Uint8Array, maxBytes: number): Uint8Array {
  let claimed = 0;
  for (const { length } of dataChunks(input)) {
    claimed += length;
    checkPlainLength(claimed, maxBytes);
  }
  // Room is taken as chunks prove good, never on the strength of the claim alone.
  let output = new Uint8Array(0);
  let filled = 0;
  for (const { isCompressed, data, checksum } of dataChunks(input)) {
    const plain = isCompressed ? decodeBlock(data) : data;
    if (checksumOf(plain) !== checksum) throw corrupt(`the chunk for plain byte ${filled} fails its checksum`);
    if (filled + plain.length > output.length) {
      const larger = new Uint8Array(Math.min(claimed, 16 * (filled + plain.length)));
      larger.set(output.subarray(0, filled));
      output = larger;
    }
    output.set(plain, filled);
    filled += plain.length;
  }
  return output;
}

interface DataChunk {
  isCompressed: boolean;
  checksum: number;
  data: Uint8Array;
  /** Of the plain bytes, as claimed. */
  length: number;
}

function* dataChunks(input: Uint8Array): Generator<DataChunk> {
  if (input.length === 0) return;
  const framed = Buffer.from(input.buffer, input.byteOffset, input.length);
  if (framed[0] !== IDENTIFIER) throw corrupt("it does not start with a stream identifier (a lone block needs decode)");
  let mostBytes = 0;
  for (let at = 0, end = 0; at < framed.length; at = end) {
    const type = framed[at];
    const body = at + 4;
    end = body > framed.length ? body : body + framed.readUIntLE(at + 1, 3);
    if (end > framed.length) throw corrupt(`the chunk at byte ${at} is cut short`);
    if (type === IDENTIFIER) {
      mostBytes = MOST_CHUNK_BYTES.get(framed.toString("latin1", body, end)) ?? 0;
      if (mostBytes === 0) throw corrupt(`the identifier at byte ${at} is neither S2's nor Snappy's`);
    } else if (type === COMPRESSED || type === PLAIN) {
      if (end - body < 4) throw corrupt(`the chunk at byte ${at} has no checksum`);
      const data = framed.subarray(body + 4, end);
      const { length } = type === COMPRESSED ? openBlock(data) : data;
      if (length > mostBytes) throw corrupt(`the chunk at byte ${at} holds more than ${mostBytes} bytes`);
      yield { isCompressed: type === COMPRESSED, checksum: framed.readUInt32LE(body), data, length };
    } else if (type < FIRST_SKIPPABLE) {
      throw corrupt(`the chunk at byte ${at} has the reserved type ${type}`);
    }
  }
}
