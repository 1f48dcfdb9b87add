// Encodes and decodes the footer of a sealed block. The footer is a list of sections, each an envelope that holds a
// type and packed bytes. The index is the last section, and says where the chunks and the other sections are.

import { pack, unpack } from "../../codec/index.js";
import type { Clock } from "../../disk/clock.js";
import { ByteReader, ByteWriter } from "../../util/bytes.js";
import { MAX_PLAIN_BYTES } from "../chunk.js";
import { type CompressionSetting, readSetting, writeSetting } from "../compression.js";
import { HEADER_BYTES } from "../header.js";
import { readSpans, type Span, writeSpans } from "../span.js";
import { newerFormat } from "../version.js";

export const SECTIONS = { index: 1, subjects: 2, records: 3 } as const;
/** A reader skips a section of this type or above that it does not know. */
const FIRST_OPTIONAL_SECTION = 128;

export interface SectionPlace {
  type: number;
  offset: number;
  length: number;
}

export interface BlockIndex {
  setting: CompressionSetting;
  /** The codecs that the block's chunks use, as a bit mask made by `withCodec`. */
  codecs: number;
  /** Every message id and batch id in the block is older than this time. It is 0 if the block has no ids. */
  idsBefore: number;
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

export function encodeIndex(index: BlockIndex): Buffer {
  const writer = new ByteWriter();
  writeSetting(writer, index.setting);
  writeSpans(writer.varint(index.codecs).varint(index.idsBefore), index.spans);
  return writer
    .list(index.sections, ({ type, offset, length }) => writer.u8(type).varint(offset).varint(length))
    .finish();
}

export function decodeIndex(bytes: Buffer, version: number): BlockIndex {
  const reader = new ByteReader(bytes);
  const index = {
    setting: readSetting(reader),
    codecs: reader.varint(),
    idsBefore: reader.varint(),
    spans: readSpans(reader, HEADER_BYTES, version),
    sections: reader.list(() => ({ type: reader.u8(), offset: reader.varint(), length: reader.varint() })),
  };
  const needed = index.sections.find(({ type }) => type > SECTIONS.records && type < FIRST_OPTIONAL_SECTION);
  if (needed) throw newerFormat(`a block has a section of type ${needed.type}`);
  return index;
}
