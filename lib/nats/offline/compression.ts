import { decodeStream } from "../../s2-wasm/index.js";
import { CHECKSUM_BYTES } from "./checksum.js";
import { Cursor } from "./cursor.js";
import { damaged } from "./faults.js";
import { MAX_FILE_BYTES, piecesOf } from "./files.js";
import { Intake } from "./intake.js";

const S2_IDENTIFIER = Buffer.from("\xff\x06\x00\x00S2sTwO", "latin1");
const COMPRESSED_BLOCK = Buffer.from("cmp\x01");
const CHUNK_HEADER_BYTES = 4;
const MAX_CHUNK_BYTES = 4 * 1024 * 1024;

/**
 * The plain form of a compressed block, or undefined if the block is plain already.
 *
 *   | "cmp", 1 | plain length, varint | S2 stream of all but the last checksum | that checksum |
 */
export function expandBlock(block: Buffer, file: string): Buffer | undefined {
  let start = 0;
  let maxBytes = MAX_FILE_BYTES;
  if (startsWith(block, COMPRESSED_BLOCK)) {
    // A plain block starts so too if its first record has one unlucky length, which is why the identifier decides.
    const cursor = new Cursor(block, file);
    cursor.take(COMPRESSED_BLOCK.length);
    maxBytes = Math.min(maxBytes, Number(cursor.wide()));
    start = cursor.offset;
  }
  // Some servers left the prefix out after a purge.
  if (!startsWith(block.subarray(start), S2_IDENTIFIER)) return undefined;
  const records = expand(block.subarray(start, -CHECKSUM_BYTES), maxBytes, file);
  return Buffer.concat([records, block.subarray(-CHECKSUM_BYTES)]);
}

/** Whether a file is a framed S2 stream, as both kinds of backup are. */
export async function isS2File(file: string): Promise<boolean> {
  for await (const piece of piecesOf(file)) return startsWith(piece, S2_IDENTIFIER);
  return false;
}

/** The contents of a framed S2 file of any length. Chunks are independent, so only one is held at a time. */
export async function* expandFile(file: string): AsyncGenerator<Uint8Array> {
  const intake = new Intake(piecesOf(file), file);
  try {
    while ((await intake.peek(1)).length > 0) {
      const header = await intake.take(CHUNK_HEADER_BYTES);
      const body = await intake.take(header.readUIntLE(1, 3));
      yield expand(Buffer.concat([S2_IDENTIFIER, header, body]), MAX_CHUNK_BYTES, file);
    }
  } finally {
    await intake.close();
  }
}

function expand(framed: Buffer, maxBytes: number, file: string): Uint8Array {
  try {
    return decodeStream(framed, { maxBytes });
  } catch {
    throw damaged(file, "its compressed data fails its checks");
  }
}

function startsWith(bytes: Buffer, prefix: Buffer): boolean {
  return prefix.equals(bytes.subarray(0, prefix.length));
}
