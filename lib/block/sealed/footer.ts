// Encodes and decodes the footer of a sealed block. The footer is a list of sections, each an envelope that holds a
// type and packed bytes. The last section is the table of contents,
// which says where the chunks and the other sections are.

import { pack, unpack } from "../../codec/index.js";
import type { Clock } from "../../disk/clock.js";
import { ByteReader, ByteWriter } from "../../util/bytes.js";
import { MAX_PLAIN_BYTES } from "../chunk.js";
import { type CompressionSetting, readSetting, writeSetting } from "../compression.js";
import { HEADER_BYTES } from "../header.js";
import { readSpans, type Span, writeSpans } from "../span.js";
import { newerFormat } from "../version.js";

/** The first byte of each envelope in a sealed block. 0 is an ordinary chunk, and only format 1 has a 2. */
export const SECTIONS = {
  contents: 1,
  records: 3,
  smallChunk: 4,
  dictionary: 5,
  chunks: 6,
  indexPage: 7,
  subjects: 8,
  keys: 9,
  largeIndexPage: 10,
} as const;
/** A reader skips a section of this type or above that it does not know. */
const FIRST_OPTIONAL_SECTION = 128;

export interface SectionPlace {
  type: number;
  offset: number;
  length: number;
}

export interface Contents {
  setting: CompressionSetting;
  /** The codecs that the block's chunks use, as a bit mask made by `withCodec`. */
  codecs: number;
  /** Every message id and batch id in the block is older than this time. It is 0 if the block has no ids. */
  idsBefore: number;
  /** What the indexes of subjects and keys take in the file. */
  indexBytes: number;
  /** Every message in the block is due by this time. It is 0 if none was delayed. */
  lastDeliverAt: number;
  spans: Span[];
  sections: SectionPlace[];
}

/** Sections are always packed with S2, so that opening a store loads no other codec. */
export async function encodeSection(type: number, plain: Uint8Array, clock: Clock): Promise<Uint8Array[]> {
  return [Uint8Array.of(type), await pack(plain, "s2", 2, clock)];
}

export function decodeSection(body: Buffer, clock: Clock): Promise<Buffer> {
  return unpack(body.subarray(1), MAX_PLAIN_BYTES, clock);
}

/** The sections come first, so that a lookup can find them without decoding the spans. */
export function encodeContents(contents: Contents): Buffer {
  const { setting, codecs, idsBefore, indexBytes, lastDeliverAt, spans, sections } = contents;
  const writer = new ByteWriter();
  writer.list(sections, ({ type, offset, length }) => writer.u8(type).varint(offset).varint(length));
  writeSetting(writer, setting);
  writer.varint(codecs).varint(idsBefore).varint(indexBytes).varint(lastDeliverAt);
  writeSpans(writer.varint(spans[0]?.offset ?? 0), spans);
  return writer.finish();
}

export function decodeContents(bytes: Buffer, version: number): Contents {
  const reader = new ByteReader(bytes);
  const sections = version >= 2 ? readSectionPlaces(reader, version) : undefined;
  return {
    setting: readSetting(reader),
    codecs: reader.varint(),
    idsBefore: reader.varint(),
    indexBytes: version >= 2 ? reader.varint() : 0,
    lastDeliverAt: version >= 2 ? reader.varint() : 0,
    spans: readSpans(reader, version >= 2 ? reader.varint() : HEADER_BYTES, version),
    sections: sections ?? readSectionPlaces(reader, version),
  };
}

export function readSectionPlaces(reader: ByteReader, version: number): SectionPlace[] {
  const sections = reader.list(() => ({ type: reader.u8(), offset: reader.varint(), length: reader.varint() }));
  const lastKnown = version >= 2 ? SECTIONS.keys : SECTIONS.records;
  const needed = sections.find(({ type }) => type > lastKnown && type < FIRST_OPTIONAL_SECTION);
  if (needed) throw newerFormat(`a block has a section of type ${needed.type}`);
  return sections;
}
