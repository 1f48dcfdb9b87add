// The header that opens every binary file. It says what kind of file this is, which stream owns it and, for a block,
// where the block stands in its log.
//
// The numbers are little-endian, and the checksum covers every byte before it.
//
//   0      4         5      6        7   8           24     40            112         128     132
//   | BLKS | version | kind | cipher | 0 | stream id | salt | 9 x u64 ... | signature | crc32 |

import { randomBytes } from "node:crypto";
import { crc32 } from "node:zlib";
import { CIPHERS } from "../crypto/aead.js";
import { type Protection, SALT_BYTES } from "../crypto/store-key.js";
import { FORMAT_VERSION, newerFormat, READABLE_VERSIONS } from "./version.js";

export const HEADER_BYTES = 132;
/** An active block has its header twice, since no parity protects it and an encrypted block cannot be read without it. */
export const FIRST_FRAME_OFFSET = 2 * HEADER_BYTES;
/** No file of a store is larger, so a longer one is never read into memory. */
export const MAX_FILE_BYTES = 512 * 1024 * 1024;
const MAGIC = 0x534b4c42;
const [NUMBERS_AT, SIGNATURE_AT, CHECKSUM_AT] = [40, 112, 128];
const KINDS = ["active", "sealed", "checkpoint", "journal"] as const;

/** Where a block stands in its log. In a file that is not a block, every field is zero. */
export interface BlockPosition {
  number: number;
  /** A merged block replaces every block from `number` to this one. */
  lastNumber: number;
  /** The generation rises with each rewrite, so that an old copy of the file is not taken for the block. */
  generation: number;
  firstSeq: number;
  /** In an active block, `lastSeq` and `lastTime` are those that the log had when the block was made. */
  lastSeq: number;
  lastTime: number;
  /** Every sequence below this is removed. */
  floor: number;
  /** The highest sequence that was removed by a limit, a purge or the expiry of a tombstone. */
  gapSeq: number;
  /** The length of the previous block's file, if that block was not yet sealed when this one was made. */
  previousLength: number;
}

export const POSITION_FIELDS = [
  "number",
  "lastNumber",
  "generation",
  "firstSeq",
  "lastSeq",
  "lastTime",
  "floor",
  "gapSeq",
  "previousLength",
] as const;
const NO_POSITION: BlockPosition = {
  number: 0,
  lastNumber: 0,
  generation: 0,
  firstSeq: 0,
  lastSeq: 0,
  lastTime: 0,
  floor: 0,
  gapSeq: 0,
  previousLength: 0,
};

export interface FileHeader extends BlockPosition {
  /** The format that this file is in, which may be older than the one that is written now. */
  version: number;
  kind: (typeof KINDS)[number];
  encrypted: boolean;
  /** The stream's id, which is 16 bytes written in hex. */
  streamId: string;
  /** 16 random bytes written in hex. Every file that is written gets a new salt, so the salt identifies the file. */
  salt: string;
}

export function newHeader(
  kind: FileHeader["kind"],
  streamId: string,
  protection: Protection,
  position: Partial<BlockPosition> = {},
): FileHeader {
  const salt = randomBytes(SALT_BYTES).toString("hex");
  const encrypted = protection.key !== undefined;
  return { ...NO_POSITION, ...position, version: FORMAT_VERSION, kind, streamId, salt, encrypted };
}

export function encodeHeader(header: FileHeader, protection: Protection): Buffer {
  const key = header.encrypted ? protection.key : undefined;
  const bytes = Buffer.alloc(HEADER_BYTES);
  bytes.writeUInt32LE(MAGIC, 0);
  bytes.set([header.version, KINDS.indexOf(header.kind) + 1, key ? CIPHERS.indexOf(key.cipher) + 1 : 0], 4);
  bytes.write(header.streamId + header.salt, 8, "hex");
  for (const [at, name] of POSITION_FIELDS.entries()) bytes.writeBigUInt64LE(BigInt(header[name]), NUMBERS_AT + 8 * at);
  key?.sign(bytes.subarray(0, SIGNATURE_AT)).copy(bytes, SIGNATURE_AT);
  bytes.writeUInt32LE(crc32(bytes.subarray(0, CHECKSUM_AT)), CHECKSUM_AT);
  return bytes;
}

/** Returns undefined unless the bytes start with a sound header that this store could have written. */
export function decodeHeader(bytes: Buffer, protection: Protection): FileHeader | undefined {
  const header = decodeUnverified(bytes);
  if (!header?.encrypted) return protection.acceptsPlain ? header : undefined;
  return protection.key?.signed(bytes.subarray(0, SIGNATURE_AT), bytes.subarray(SIGNATURE_AT, CHECKSUM_AT))
    ? header
    : undefined;
}

/** Whether `decodeHeader` would accept these bytes, and find the salt of this header in them. It is much quicker. */
export function isSameHeader(bytes: Buffer, { version, encrypted, salt }: FileHeader, protection: Protection): boolean {
  if (bytes[4] !== version || (bytes[6] !== 0) !== encrypted || bytes.toString("hex", 24, NUMBERS_AT) !== salt)
    return false;
  if (bytes.readUInt32LE(CHECKSUM_AT) !== crc32(bytes.subarray(0, CHECKSUM_AT))) return false;
  if (!encrypted) return protection.acceptsPlain;
  return protection.key?.signed(bytes.subarray(0, SIGNATURE_AT), bytes.subarray(SIGNATURE_AT, CHECKSUM_AT)) === true;
}

/** Decodes a header without a key, by checking its checksum but not its signature. */
export function decodeUnverified(bytes: Buffer): FileHeader | undefined {
  if (bytes.length < HEADER_BYTES || bytes.readUInt32LE(0) !== MAGIC) return undefined;
  if (bytes.readUInt32LE(CHECKSUM_AT) !== crc32(bytes.subarray(0, CHECKSUM_AT))) return undefined;
  if (bytes[4] > FORMAT_VERSION) throw newerFormat(`a file is in format ${bytes[4]}`);
  const header: FileHeader = {
    ...NO_POSITION,
    version: bytes[4],
    kind: KINDS[bytes[5] - 1],
    encrypted: bytes[6] !== 0,
    streamId: bytes.toString("hex", 8, 24),
    salt: bytes.toString("hex", 24, NUMBERS_AT),
  };
  for (const [at, name] of POSITION_FIELDS.entries()) {
    header[name] = bytes.readUInt32LE(NUMBERS_AT + 8 * at) + bytes.readUInt32LE(NUMBERS_AT + 8 * at + 4) * 2 ** 32;
  }
  const sound =
    READABLE_VERSIONS.includes(header.version) &&
    header.kind &&
    header.lastNumber >= header.number &&
    POSITION_FIELDS.every((name) => Number.isSafeInteger(header[name]));
  return sound ? header : undefined;
}
