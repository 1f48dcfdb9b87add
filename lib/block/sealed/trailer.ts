// The trailer of a sealed block locates its footer and repeats its header. The parity page after the trailer lets
// damage within any one page be repaired.
//
// The end of a sealed block, little-endian. A file of 64 KiB or more is padded so that the trailer ends a
// page, and then has a parity page that makes all its pages XOR to zero.
//
//   0        4       8            12            16           20       152     156
//   | footer | table | footer crc | page digest | parity crc | header | crc32 | parity page
//
// The last checksum covers the 4,092 bytes before it, so that page vouches for itself. The digest covers the
// pages before, weighted by position: the parity says what a bad page should be, and the digest which it is.

import { borrow } from "../../disk/buffers.js";
import { crc32 } from "../../util/crc32.js";
import type { Pacer } from "../../util/pacer.js";
import { HEADER_BYTES } from "../header.js";

export const PAGE_BYTES = 4096;
const TRAILER_BYTES = 20 + HEADER_BYTES + 4;
const PARITY_FROM_BYTES = 64 * 1024;
const WORDS_A_PAGE = PAGE_BYTES / 4;

export interface Trailer {
  /** Where the chunks end. */
  footerOffset: number;
  contentsOffset: number;
  header: Buffer;
}

/** Estimates the sealed size of data that does not compress, which grows by a footer and, if large, by parity. */
export function sealedSizeOf(fileBytes: number): number {
  const bytes = fileBytes * 1.02 + 1024;
  return bytes < 12 * PAGE_BYTES ? bytes : bytes + 2 * PAGE_BYTES;
}

/** How many of a file's last bytes `decodeTrailer` wants. */
export function tailBytes(fileLength: number): number {
  return Math.min(fileLength, PAGE_BYTES + parityBytes(fileLength));
}

/** Joins a block's pieces, the header first, and adds the trailer and parity. The result comes from `borrow`. */
export async function finishFile(
  pieces: readonly Buffer[],
  footerOffset: number,
  contentsOffset: number,
  pacer: Pacer,
): Promise<Buffer> {
  const used = pieces.reduce((sum, piece) => sum + piece.length, 0);
  const padded = Math.ceil((used + TRAILER_BYTES) / PAGE_BYTES) * PAGE_BYTES;
  const end = padded + PAGE_BYTES >= PARITY_FROM_BYTES ? padded : used + TRAILER_BYTES;
  const file = borrow(end + parityBytes(end + (end === padded ? PAGE_BYTES : 0)));
  let filled = 0;
  for (const piece of pieces) {
    filled += piece.copy(file, filled);
    const pause = pacer.spend(piece.length / 4);
    if (pause) await pause;
  }
  file.fill(0, used);

  const trailer = file.subarray(end - TRAILER_BYTES, end);
  const pages = file.length > end ? await foldPages(file, end / PAGE_BYTES - 1, pacer) : undefined;
  trailer.writeUInt32LE(footerOffset, 0);
  trailer.writeUInt32LE(contentsOffset, 4);
  trailer.writeUInt32LE(crc32(file.subarray(footerOffset, end - TRAILER_BYTES)), 8);
  trailer.writeUInt32LE(pages?.digest ?? 0, 12);
  trailer.writeUInt32LE(pages ? crc32(pages.xor) : 0, 16);
  file.copy(trailer, 20, 0, HEADER_BYTES);
  trailer.writeUInt32LE(crc32(lastPage(file, end).subarray(0, -4)), TRAILER_BYTES - 4);
  if (pages) xorPages(pages.xor, lastPage(file, end)).copy(file, end);
  return file;
}

/** `tail` must hold at least the last `tailBytes` of the file. Returns undefined if the trailer is damaged. */
export function decodeTrailer(tail: Buffer, fileLength: number): Trailer | undefined {
  const trailer = soundTrailer(tail, fileLength);
  if (!trailer) return undefined;
  const [footerOffset, contentsOffset] = [trailer.readUInt32LE(0), trailer.readUInt32LE(4)];
  if (footerOffset > contentsOffset || contentsOffset >= fileLength) return undefined;
  return { footerOffset, contentsOffset, header: trailer.subarray(20, 20 + HEADER_BYTES) };
}

/** Checks every byte from the footer's start to the end of the file: those that no read of a message touches. */
export function footerIsSound(footer: Buffer, fileLength: number, tail: Buffer): boolean {
  const trailer = soundTrailer(tail, fileLength);
  const parity = parityBytes(fileLength);
  if (!trailer || crc32(footer.subarray(0, -parity - TRAILER_BYTES)) !== trailer.readUInt32LE(8)) return false;
  if (parity === 0) return true;
  return crc32(xorPages(tail.subarray(-parity), lastPage(tail, tail.length - parity))) === trailer.readUInt32LE(16);
}

/** Whether a whole file's pages XOR to zero, which needs no key to check. A file too small to have parity passes. */
export function parityHolds(file: Buffer): boolean {
  if (parityBytes(file.length) === 0) return true;
  if (file.length % PAGE_BYTES !== 0) return false;
  const [xor, words] = [new Int32Array(WORDS_A_PAGE), new Int32Array(file.buffer, file.byteOffset, file.length / 4)];
  for (let at = 0; at < words.length; at += WORDS_A_PAGE) xorInto(xor, words, at);
  return xor.every((word) => word === 0);
}

/** Repairs, in place, damage that lies within one page. Returns whether it found and repaired any. */
export async function healPage(file: Buffer, pacer: Pacer): Promise<boolean> {
  if (parityBytes(file.length) === 0 || file.length % PAGE_BYTES !== 0) return false;
  const last = file.length / PAGE_BYTES - 2;
  const page = (at: number): Buffer => file.subarray(at * PAGE_BYTES, (at + 1) * PAGE_BYTES);
  const { xor, digest } = await foldPages(file, last, pacer);
  const residue = xorPages(xorPages(xor, page(last)), page(last + 1));
  if (residue.every((byte) => byte === 0)) return false;
  const mend = (at: number): boolean => xorPages(page(at), residue).copy(page(at)) > 0;

  const trailer = soundTrailer(file, file.length);
  if (!trailer) {
    mend(last);
    if (soundTrailer(file, file.length)?.readUInt32LE(12) === digest) return true;
    mend(last);
    return false;
  }
  const wanted = trailer.readUInt32LE(12);
  if (digest === wanted) return mend(last + 1);
  for (let at = 0; at < last; at++) {
    if ((digest - weigh(page(at), at) + weigh(xorPages(page(at), residue), at)) >>> 0 === wanted) return mend(at);
    await pacer.spend(PAGE_BYTES);
  }
  return false;
}

function parityBytes(fileLength: number): number {
  return fileLength >= PARITY_FROM_BYTES ? PAGE_BYTES : 0;
}

function lastPage(bytes: Buffer, end: number): Buffer {
  return bytes.subarray(Math.max(0, end - PAGE_BYTES), end);
}

function soundTrailer(tail: Buffer, fileLength: number): Buffer | undefined {
  const page = lastPage(tail, tail.length - parityBytes(fileLength));
  if (page.length < TRAILER_BYTES || crc32(page.subarray(0, -4)) !== page.readUInt32LE(page.length - 4))
    return undefined;
  return page.subarray(-TRAILER_BYTES);
}

/** Multiplying by the position matters: a CRC alone changes alike wherever the same residue is applied. */
function weigh(page: Buffer, at: number): number {
  return Math.imul(crc32(page), 2 * at + 1);
}

async function foldPages(file: Buffer, pages: number, pacer: Pacer): Promise<{ xor: Buffer; digest: number }> {
  const xor = new Int32Array(WORDS_A_PAGE);
  const words = new Int32Array(file.buffer, file.byteOffset, pages * WORDS_A_PAGE);
  let digest = 0;
  for (let at = 0; at < pages; at++) {
    xorInto(xor, words, at * WORDS_A_PAGE);
    digest = (digest + weigh(file.subarray(at * PAGE_BYTES, (at + 1) * PAGE_BYTES), at)) >>> 0;
    const pause = pacer.spend(PAGE_BYTES);
    if (pause) await pause;
  }
  return { xor: Buffer.from(xor.buffer), digest };
}

function xorInto(target: Int32Array, words: Int32Array, from: number): void {
  for (let word = 0, at = from; word < WORDS_A_PAGE; word += 4, at += 4) {
    target[word] ^= words[at];
    target[word + 1] ^= words[at + 1];
    target[word + 2] ^= words[at + 2];
    target[word + 3] ^= words[at + 3];
  }
}

function xorPages(a: Buffer, b: Buffer): Buffer {
  const result = Buffer.allocUnsafe(PAGE_BYTES);
  for (let at = 0; at < PAGE_BYTES; at++) result[at] = a[at] ^ b[at];
  return result;
}
