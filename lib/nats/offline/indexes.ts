import { codeOf, printable, StoreError } from "../../message/errors.js";
import { SeqBitmap } from "../../util/seq-bitmap.js";
import { CHECKSUM_BYTES, type Checksum, holdsChecksum } from "./checksum.js";
import type { FileKey } from "./ciphers.js";
import { Cursor } from "./cursor.js";
import { damaged } from "./faults.js";

const STREAM_INDEX_MAGIC = 11;
const NEWEST_STREAM_INDEX = 4;
const BLOCK_INDEX_MAGIC = 22;

/** Which of a block's records live. */
export interface BlockIndex {
  firstSeq: number;
  lastSeq: number;
  deleted: SeqBitmap;
  /** Deletions that are listed, but that a restarted server does not go by. */
  forgotten?: SeqBitmap;
}

/** What a server from 2.10 on keeps in `index.db`. */
export interface StreamIndex {
  messages: number;
  lastSeq: number;
  blocks: Map<number, BlockIndex>;
  lastBlock: number;
  /** The last eight bytes of the last block, when the index was written. */
  lastBlockEnd: Buffer;
}

/** Reads `index.db`. It is a cache, so one that fails a check is undefined, and the blocks are scanned instead. */
export function readStreamIndex(
  stored: Buffer,
  file: string,
  checksum: Checksum,
  key?: FileKey,
): StreamIndex | undefined {
  const body = stored.subarray(0, -CHECKSUM_BYTES);
  if (!holdsChecksum(stored, body.length, checksum(body))) return undefined;
  const plain = key ? key.openWithNonce(body) : body;
  return plain && unlessDamaged(() => parseStreamIndex(new Cursor(plain, file), file));
}

/** Reads the `N.idx` that 2.9 keeps beside each block; undefined if it cannot be parsed. */
export function readBlockIndex(stored: Buffer, file: string, key?: FileKey): BlockIndex | undefined {
  const plain = key ? key.open(stored) : stored;
  return plain && unlessDamaged(() => parseBlockIndex(plain, file));
}

//   | magic | version | messages | bytes | range | subjects | blocks | last block's number | its last 8 bytes |
//
// A subject is its name, count, first block and last block; a block its number, bytes, range and deletions.
function parseStreamIndex(cursor: Cursor, file: string): StreamIndex | undefined {
  if (cursor.byte() !== STREAM_INDEX_MAGIC) return undefined;
  const version = cursor.byte();
  if (version > NEWEST_STREAM_INDEX) {
    const problem = `${printable(file)} has version ${version}, from a newer nats-server than this reader knows`;
    throw new StoreError("UNSUPPORTED_FORMAT", `${problem}. Upgrade blkstore, or import a backup of the stream.`);
  }
  const messages = cursor.count();
  cursor.wide();
  const { lastSeq } = readRange(cursor);

  for (let subjects = cursor.count(); subjects > 0; subjects--) {
    cursor.take(cursor.count());
    const messagesOnSubject = cursor.count();
    cursor.count();
    if (messagesOnSubject > 1 || version >= 4) cursor.count();
  }

  const blocks = new Map<number, BlockIndex>();
  for (let left = cursor.count(); left > 0; left--) {
    const number = cursor.count();
    cursor.count();
    const range = readRange(cursor);
    const deletions = cursor.count();
    // Versions 2 and 3 each added a count: of messages with a time to live, then of schedules.
    for (let added = 2; added <= Math.min(version, 3); added++) cursor.count();
    blocks.set(number, { ...range, deleted: deletions > 0 ? readSeqSet(cursor, file) : new SeqBitmap() });
  }
  return { messages, lastSeq, blocks, lastBlock: cursor.count(), lastBlockEnd: cursor.take(CHECKSUM_BYTES) };
}

//   | magic | version | messages | bytes | range | number of deletions | the block's last 8 bytes | deletions |
//
// After a purge, the number of deletions still includes those below the new first sequence, which are not listed. Where
// the counts disagree like that, a restarted server keeps the first sequence, and forgets the deletions.
function parseBlockIndex(bytes: Buffer, file: string): BlockIndex | undefined {
  const cursor = new Cursor(bytes, file);
  if (cursor.byte() !== BLOCK_INDEX_MAGIC) return undefined;
  const version = cursor.byte();
  const messages = cursor.count();
  cursor.count();
  const { firstSeq, lastSeq } = readRange(cursor);
  const deletions = cursor.count();
  cursor.take(CHECKSUM_BYTES);
  if (!Number.isSafeInteger(lastSeq)) return undefined;
  const deleted = version > 1 && deletions > 0 ? readSeqSet(cursor, file) : new SeqBitmap();
  for (let left = version > 1 ? 0 : deletions; left > 0 && cursor.offset < bytes.length; left--) {
    deleted.add(firstSeq + cursor.count());
  }
  if (messages === lastSeq - firstSeq + 1 - deletions) return { firstSeq, lastSeq, deleted };
  return { firstSeq, lastSeq, deleted: new SeqBitmap(), forgotten: deleted };
}

//   | first seq | its time | last seq | its time |
function readRange(cursor: Cursor): { firstSeq: number; lastSeq: number } {
  const readSeq = (): number => {
    // The top bit may carry a record's "erased" flag.
    const seq = Number(BigInt.asUintN(63, cursor.wide()));
    cursor.time();
    return seq;
  };
  return { firstSeq: readSeq(), lastSeq: readSeq() };
}

//   | magic | version | nodes, 4 | members, 4 |  and for each node  | base, 8 | bitmap | height, 2 |
function readSeqSet(cursor: Cursor, file: string): SeqBitmap {
  const header = cursor.take(10);
  if (header[0] !== BLOCK_INDEX_MAGIC) throw damaged(file, "a set of sequences is malformed");
  const bitmapBytes = header[1] === 1 ? 512 : 256;
  const set = new SeqBitmap();
  for (let nodes = header.readUInt32LE(2); nodes > 0; nodes--) {
    const base = Number(cursor.take(8).readBigUInt64LE());
    const bitmap = cursor.take(bitmapBytes + 2);
    for (let bit = 0; bit < bitmapBytes * 8; bit++) if (bitmap[bit >> 3] & (1 << (bit & 7))) set.add(base + bit);
  }
  return set;
}

function unlessDamaged<T>(parse: () => T): T | undefined {
  try {
    return parse();
  } catch (error) {
    if (codeOf(error) === "CORRUPT") return undefined;
    throw error;
  }
}
