// Finds where things are in a sealed file: from its footer or, if that is damaged, by searching the file.

import type { Chunk } from "../../block/chunk.js";
import { CHUNK_TYPE, decodeChunk } from "../../block/chunk.js";
import { withCodec } from "../../block/compression.js";
import { ENVELOPE_BYTES } from "../../block/envelope.js";
import { encodeHeader, HEADER_BYTES } from "../../block/header.js";
import {
  type Contents,
  decodeContents,
  decodeSection,
  readSectionPlaces,
  SECTIONS,
  type SectionPlace,
} from "../../block/sealed/footer.js";
import { decodeSmallChunk, plainLengthOf } from "../../block/sealed/small-chunk.js";
import { decodeTrailer, footerIsSound, tailBytes } from "../../block/sealed/trailer.js";
import { spanOf, totalsOf } from "../../block/span.js";
import type { Clock } from "../../disk/clock.js";
import { Dictionary } from "../../s2-wasm/dictionary.js";
import { ByteReader, isCorrupt } from "../../util/bytes.js";
import type { StreamEnv } from "../environment.js";
import type { Block } from "./block.js";

/** Where things are in a sealed file. */
export interface Layout extends Contents {
  fileLength: number;
  /** Pieced together without the table of contents: what came after the last chunk found may have been anything. */
  salvaged?: boolean;
}

/** Undefined for bytes that turn out malformed, which are then as bad as those that fail a checksum. */
export async function unlessCorrupt<T>(decode: () => Promise<T | undefined>): Promise<T | undefined> {
  try {
    return await decode();
  } catch (error) {
    if (isCorrupt(error)) return undefined;
    throw error;
  }
}

/** Reads the header, the trailer and the table of contents. Undefined if any of them is bad. */
export async function readLayout(block: Block, env: StreamEnv): Promise<Layout | undefined> {
  const fileLength = (await block.file.length()) ?? 0;
  const trailer = decodeTrailer(await readTail(block, fileLength), fileLength);
  const header = encodeHeader(block.header, env.protection);
  if (!trailer?.header.equals(header) || !header.equals(await block.readBytes(0, HEADER_BYTES))) return undefined;
  const body = block.envelopes.unwrap(
    await block.readBytes(trailer.contentsOffset, fileLength - trailer.contentsOffset),
    trailer.contentsOffset,
  );
  const contents = body && (await readContents(body, fileLength, block.header.version, env));
  return contents && { ...contents, fileLength };
}

/** The places of the sections of a format 2 block, which is all that a lookup needs of the layout. Undefined if bad. */
export async function readSectionList(block: Block, clock: Clock): Promise<SectionPlace[] | undefined> {
  const fileLength = (await block.file.length()) ?? 0;
  const tail = await readTail(block, fileLength);
  const offset = decodeTrailer(tail, fileLength)?.contentsOffset;
  if (offset === undefined || block.header.version < 2) return undefined;
  const inTail = offset - (fileLength - tail.length);
  const bytes = inTail >= 0 ? tail.subarray(inTail) : await block.readBytes(offset, fileLength - offset);
  const body = block.envelopes.unwrap(bytes, offset);
  if (body?.[0] !== SECTIONS.contents) return undefined;
  const sections = readSectionPlaces(new ByteReader(await decodeSection(body, clock)), block.header.version);
  return sections.every(({ offset, length }) => offset + length <= fileLength) ? sections : undefined;
}

/** Whether every byte past the chunks is as it was written. */
export async function checkFooter(block: Block, fileLength: number): Promise<boolean> {
  const tail = await readTail(block, fileLength);
  const trailer = decodeTrailer(tail, fileLength);
  return (
    !!trailer &&
    footerIsSound(await block.readBytes(trailer.footerOffset, fileLength - trailer.footerOffset), fileLength, tail)
  );
}

/** Decodes the body of a chunk's envelope, of either kind, into memory of its own. */
export async function decodeAnyChunk(body: Buffer, dictionary: Dictionary | undefined, clock: Clock): Promise<Chunk> {
  if (body[0] !== SECTIONS.smallChunk) return decodeChunk(body, clock);
  const reader = new ByteReader(body, 1);
  return decodeSmallChunk(reader, Buffer.allocUnsafeSlow(plainLengthOf(reader)), 0, dictionary);
}

/**
 * Finds what it can in a file whose layout cannot be read. A chunk needs nothing but one of the two copies of the
 * dictionary, so only the chunks that were hit are lost.
 */
export async function salvageLayout(block: Block, env: StreamEnv): Promise<Layout> {
  const fileLength = (await block.file.length()) ?? 0;
  const layout: Layout = {
    setting: block.setting,
    codecs: 0,
    idsBefore: block.lastTime + 1,
    lastDeliverAt: Number.MAX_SAFE_INTEGER,
    indexBytes: 0,
    spans: [],
    sections: [],
    fileLength,
    salvaged: true,
  };
  const chunks: { offset: number; length: number; body: Buffer }[] = [];
  let dictionary: Dictionary | undefined;
  const bytes = await block.readBytes(HEADER_BYTES, fileLength - HEADER_BYTES);
  for (const { offset, length, body } of block.envelopes.split(bytes, HEADER_BYTES)) {
    await env.pacer.spend(length);
    if (!body) continue;
    const contents = await readContents(body, fileLength, block.header.version, env);
    if (contents) return { ...contents, fileLength };
    if (body[0] === CHUNK_TYPE || body[0] === SECTIONS.smallChunk) chunks.push({ offset, length, body });
    else layout.sections.push({ type: body[0], offset, length });
    if (body[0] === SECTIONS.dictionary)
      dictionary ??= await unlessCorrupt(async () => Dictionary.parse(await decodeSection(body, env.clock)));
  }

  const [leading] = layout.sections;
  const startsWithDictionary = leading?.type === SECTIONS.dictionary && leading.offset === HEADER_BYTES;
  let end = HEADER_BYTES + (startsWithDictionary ? leading.length : 0);
  let lastSeq = block.firstSeq - 1;
  const addDamagedSpan = (toSeq: number, lastTime: number): void => {
    // The span is too short to be an envelope, so that reading it fails.
    const place = { offset: end, length: ENVELOPE_BYTES, firstSeq: lastSeq + 1, lastSeq: toSeq, lastTime };
    // It may hold any of the block's deadlines, so a sweep has to try it, and learns that way of a replaced file.
    const { nextExpiry, oldestSkewed } = block;
    if (toSeq > lastSeq) layout.spans.push(spanOf({ ...totalsOf([]), nextExpiry, oldestSkewed }, place));
  };
  for (const { offset, length, body } of chunks) {
    await env.pacer.spend(4 * length);
    const found = await unlessCorrupt(async () => {
      const { columns, codec } = await decodeAnyChunk(body, dictionary, env.clock);
      return { codec, rows: Array.from({ length: columns.count }, (_, i) => columns.rowAt(i)) };
    });
    const [first, last] = [found?.rows[0], found?.rows.at(-1)];
    if (!found || !first || !last || first.seq <= lastSeq || last.seq > block.lastSeq) continue;
    if (offset > end) addDamagedSpan(first.seq - 1, first.time);
    layout.spans.push(
      spanOf(totalsOf(found.rows), { offset, length, firstSeq: first.seq, lastSeq: last.seq, lastTime: 0 }),
    );
    layout.codecs = withCodec(layout.codecs, found.codec, true);
    // The setting may be only a guess, and a repair in a weaker codec could need several times the block's room.
    if (found.codec === "fields" && layout.setting.compression !== "fields") layout.setting = { compression: "fields" };
    [end, lastSeq] = [offset + length, last.seq];
  }
  if (!layout.sections.some(({ offset }) => offset === end)) addDamagedSpan(block.lastSeq, block.lastTime);
  return layout;
}

function readTail(block: Block, fileLength: number): Promise<Buffer> {
  return block.readBytes(fileLength - tailBytes(fileLength), tailBytes(fileLength));
}

async function readContents(
  body: Buffer,
  fileLength: number,
  version: number,
  env: StreamEnv,
): Promise<Contents | undefined> {
  // The trailer is not authenticated, so in an altered file it may point at a sound envelope of another type.
  if (body[0] !== SECTIONS.contents) return undefined;
  const contents = await unlessCorrupt(async () => decodeContents(await decodeSection(body, env.clock), version));
  const places = contents ? [...contents.spans, ...contents.sections] : [];
  return places.every(({ offset, length }) => offset + length <= fileLength) ? contents : undefined;
}
