import { CHECKSUM_BYTES, type Checksum, holdsChecksum } from "./checksum.js";
import { damaged } from "./faults.js";

// A record, little-endian. The checksum covers all but the three lengths.
//
//   0        4     12     20               22
//   | length | seq | time | subject length | subject | [header length, 4 | headers] | payload | checksum |
//
// The top bit of the length says that there are headers; the top two of the sequence mark special records.
const SUBJECT_OFFSET = 22;
const MIN_RECORD_BYTES = SUBJECT_OFFSET + CHECKSUM_BYTES;
const HAS_HEADERS = 0x8000_0000;
const ERASED = 0x8000_0000;
const TOMBSTONE = 0x4000_0000;
// Each look at a would-be record hashes up to a whole block.
const MAX_LOOKS_PAST_TEAR = 8;

/** A message as the server stores it. Its parts are views of a block. */
export interface NatsMessage {
  seq: number;
  /** Nanoseconds since 1970. */
  time: bigint;
  subject: Buffer;
  headers: Buffer;
  data: Buffer;
}

export interface NatsRecord extends NatsMessage {
  /** A tombstone deletes the message with its sequence; an erased record only uses its sequence up. */
  kind: "message" | "tombstone" | "erased";
  length: number;
}

/**
 * The records of a plain block, each checked against its checksum.
 * With `onTear`, a last record that a crash cut short is reported instead of thrown.
 */
export function* recordsOf(
  block: Buffer,
  file: string,
  checksum: Checksum,
  onTear?: (bytes: number) => void,
): Generator<NatsRecord> {
  for (let offset = 0; offset < block.length; ) {
    const record = recordAt(block, offset, checksum);
    if (!record) {
      if (onTear && isTorn(block, offset, checksum)) return onTear(block.length - offset);
      throw damaged(file, `the record at byte ${offset} fails its checksum`);
    }
    if (!Number.isSafeInteger(record.seq)) throw damaged(file, `the sequence at byte ${offset} is out of range`);
    yield record;
    offset += record.length;
  }
}

function lengthAt(block: Buffer, offset: number): number {
  return block.readUInt32LE(offset) & ~HAS_HEADERS;
}

function recordAt(block: Buffer, offset: number, checksum: Checksum, knownLength?: number): NatsRecord | undefined {
  if (block.length - offset < MIN_RECORD_BYTES) return undefined;
  const length = knownLength ?? lengthAt(block, offset);
  const end = offset + length - CHECKSUM_BYTES;
  const subjectEnd = offset + SUBJECT_OFFSET + block.readUInt16LE(offset + 20);
  if (offset + length > block.length || subjectEnd > end) return undefined;

  const hasHeaders = (block.readUInt32LE(offset) & HAS_HEADERS) !== 0;
  const headersStart = hasHeaders ? subjectEnd + 4 : subjectEnd;
  const dataStart = hasHeaders ? headersStart + block.readUInt32LE(subjectEnd) : subjectEnd;
  if (dataStart > end) return undefined;

  const subject = block.subarray(offset + SUBJECT_OFFSET, subjectEnd);
  const headers = block.subarray(headersStart, dataStart);
  const data = block.subarray(dataStart, end);
  if (!holdsChecksum(block, end, checksum(block.subarray(offset + 4, offset + 20), subject, headers, data))) {
    return undefined;
  }
  const high = block.readUInt32LE(offset + 8);
  const seq = (high & ~(ERASED | TOMBSTONE)) * 2 ** 32 + block.readUInt32LE(offset + 4);
  const kind = high & TOMBSTONE ? "tombstone" : high & ERASED || seq === 0 ? "erased" : "message";
  return { kind, length, seq, time: block.readBigInt64LE(offset + 12), subject, headers, data };
}

// A length that runs past the end is a tear, unless the block still ends in a sound record: then the length decayed.
function isTorn(block: Buffer, offset: number, checksum: Checksum): boolean {
  const rest = block.length - offset;
  if (rest < MIN_RECORD_BYTES || block.subarray(offset).every((byte) => byte === 0)) return true;
  if (lengthAt(block, offset) <= rest || recordAt(block, offset, checksum, rest)) return false;
  let looks = 0;
  for (let start = block.length - MIN_RECORD_BYTES; start > offset && looks < MAX_LOOKS_PAST_TEAR; start--) {
    if (lengthAt(block, start) !== block.length - start) continue;
    if (recordAt(block, start, checksum)) return false;
    looks++;
  }
  return true;
}
