// Finds where things are in a sealed file: from its footer or, if that is damaged, by searching the file.

import { CHUNK_TYPE, decodeChunk } from "../../block/chunk.js";
import { withCodec } from "../../block/compression.js";
import { ENVELOPE_BYTES } from "../../block/envelope.js";
import { encodeHeader, HEADER_BYTES } from "../../block/header.js";
import { type BlockIndex, decodeIndex, decodeSection, SECTIONS } from "../../block/sealed/footer.js";
import { decodeTrailer, footerIsSound, tailBytes } from "../../block/sealed/trailer.js";
import { spanOf, totalsOf } from "../../block/span.js";
import { isCorrupt } from "../../util/bytes.js";
import type { StreamEnv } from "../environment.js";
import type { Block } from "./block.js";

/** Where things are in a sealed file. */
export interface Layout extends BlockIndex {
  fileLength: number;
  /** Pieced together without the index: what came after the last chunk found may have been anything. */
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

/** Reads the header, the trailer and the index. Undefined if any of them is bad. */
export async function readLayout(block: Block, env: StreamEnv): Promise<Layout | undefined> {
  const fileLength = (await block.file.length()) ?? 0;
  const trailer = decodeTrailer(await readTail(block, fileLength), fileLength);
  const header = encodeHeader(block.header, env.protection);
  if (!trailer?.header.equals(header) || !header.equals(await block.readBytes(0, HEADER_BYTES))) return undefined;
  const body = block.envelopes.unwrap(
    await block.readBytes(trailer.indexOffset, fileLength - trailer.indexOffset),
    trailer.indexOffset,
  );
  const index = body && (await readIndex(body, fileLength, block.header.version, env));
  return index && { ...index, fileLength };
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

/** Finds what it can in a file whose layout cannot be read. Each chunk stands alone, so only those hit are lost. */
export async function salvageLayout(block: Block, env: StreamEnv): Promise<Layout> {
  const fileLength = (await block.file.length()) ?? 0;
  const layout: Layout = {
    setting: block.setting,
    codecs: 0,
    idsBefore: block.lastTime + 1,
    spans: [],
    sections: [],
    fileLength,
    salvaged: true,
  };
  let end = HEADER_BYTES;
  let lastSeq = block.firstSeq - 1;
  const addDamagedSpan = (toSeq: number, lastTime: number): void => {
    // Too short to be an envelope, so that reading it fails.
    layout.spans.push(
      spanOf(totalsOf([]), { offset: end, length: ENVELOPE_BYTES, firstSeq: lastSeq + 1, lastSeq: toSeq, lastTime }),
    );
  };

  for (const { offset, length, body } of block.envelopes.split(
    await block.readBytes(HEADER_BYTES, fileLength - HEADER_BYTES),
    HEADER_BYTES,
  )) {
    await env.pacer.spend(length);
    if (!body) continue;
    const index = await readIndex(body, fileLength, block.header.version, env);
    if (index) return { ...index, fileLength };
    if (body[0] !== CHUNK_TYPE) {
      layout.sections.push({ type: body[0], offset, length });
      continue;
    }
    const found = await unlessCorrupt(async () => {
      const { columns, codec } = await decodeChunk(body, env.clock);
      return { codec, rows: Array.from({ length: columns.count }, (_, i) => columns.rowAt(i)) };
    });
    const [first, last] = [found?.rows[0], found?.rows.at(-1)];
    if (!found || !first || !last || first.seq <= lastSeq || last.seq > block.lastSeq) continue;
    if (offset > end) addDamagedSpan(first.seq - 1, first.time);
    layout.spans.push(
      spanOf(totalsOf(found.rows), { offset, length, firstSeq: first.seq, lastSeq: last.seq, lastTime: 0 }),
    );
    layout.codecs = withCodec(layout.codecs, found.codec, true);
    [end, lastSeq] = [offset + length, last.seq];
  }
  if (lastSeq < block.lastSeq && layout.sections[0]?.offset !== end) addDamagedSpan(block.lastSeq, block.lastTime);
  return layout;
}

function readTail(block: Block, fileLength: number): Promise<Buffer> {
  return block.readBytes(fileLength - tailBytes(fileLength), tailBytes(fileLength));
}

async function readIndex(
  body: Buffer,
  fileLength: number,
  version: number,
  env: StreamEnv,
): Promise<BlockIndex | undefined> {
  // The trailer that points here is under no tag.
  if (body[0] !== SECTIONS.index) return undefined;
  const index = await unlessCorrupt(async () => decodeIndex(await decodeSection(body, env.clock), version));
  const places = index ? [...index.spans, ...index.sections] : [];
  return places.every(({ offset, length }) => offset + length <= fileLength) ? index : undefined;
}
