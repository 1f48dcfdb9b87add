// This folder is a second reader of formats 1 to 3. It follows docs/format.md and shares only the S2 decoder with lib,
// so that it fails when the two part ways. It expects a sound store, and asserts every check that the format has.

import assert from "node:assert/strict";
import { brotliDecompressSync, gunzipSync } from "node:zlib";
import { decode, loadDictionary } from "../../../lib/s2-wasm/index.js";

const CODECS = ["none", "s2", "snappy", "lz4", "zstd", "gzip", "fields"];

export const times = (count, read) => Array.from({ length: count }, (_, at) => read(at));

/** Reads the document's "Values". */
export class Cursor {
  #bytes;
  #at = 0;

  constructor(bytes) {
    this.#bytes = bytes;
  }

  get left() {
    return this.#bytes.length - this.#at;
  }

  take(length) {
    assert(length <= this.left, "a value runs past the end");
    this.#at += length;
    return this.#bytes.subarray(this.#at - length, this.#at);
  }

  rest() {
    return this.take(this.left);
  }

  end() {
    assert.equal(this.left, 0, "bytes are left over");
  }

  u8() {
    return this.take(1)[0];
  }

  varint() {
    const byte = this.u8();
    return byte < 128 ? byte : byte - 128 + 128 * this.varint();
  }

  /** An object with a varint for each name. */
  varints(...names) {
    return Object.fromEntries(names.map((name) => [name, this.varint()]));
  }

  deadline() {
    const value = this.varint();
    return value === 0 ? Number.POSITIVE_INFINITY : value - 1;
  }

  text() {
    return this.take(this.varint()).toString();
  }

  optionalText() {
    const length = this.varint();
    return length === 0 ? undefined : this.take(length - 1).toString();
  }

  list(read) {
    return times(this.varint(), read);
  }

  ranges() {
    let last = 0;
    return this.list(() => {
      const first = last + this.varint();
      last = first + this.varint();
      return [first, last];
    });
  }

  setting() {
    const [number, level] = [this.u8(), this.varint()];
    const compression = number === 255 ? "producer" : CODECS[number & ~64];
    assert(compression, `no setting has the number ${number}`);
    return {
      compression,
      ...(number !== 255 && number & 64 ? { isCold: true } : {}),
      level: level === 0 ? undefined : level % 2 === 1 ? (level - 1) / 2 : -level / 2,
    };
  }

  spans(offset, version) {
    let before = { offset, length: 0, lastSeq: 0, lastTime: 0 };
    return this.list(() => {
      const { length, gap, width, later, messages, bytes } = this.varints(
        "length",
        "gap",
        "width",
        "later",
        "messages",
        "bytes",
      );
      const firstSeq = before.lastSeq + 1 + gap;
      const place = { offset: before.offset + before.length, length, firstSeq, lastSeq: firstSeq + width - 1 };
      before = { ...place, lastTime: before.lastTime + later, messages, bytes, nextExpiry: this.deadline() };
      before.oldestSkewed = version >= 2 ? this.deadline() : Number.POSITIVE_INFINITY;
      return before;
    });
  }
}

/** Packed bytes, in any codec that needs no package. */
export function unpack(packed) {
  const cursor = new Cursor(packed);
  const [first, length] = [cursor.u8(), cursor.varint()];
  const [codec, PIECE] = [first & 127, first & 128 ? 1_048_576 : 262_144];
  if (codec === 0) return cursor.take(length);
  const expand = {
    s2: (piece, size) => decodeElements(size, piece),
    gzip: (piece) => gunzipSync(piece),
    fields: (piece) => brotliDecompressSync(piece),
  }[CODECS[codec]];
  const pieces = times(Math.ceil(length / PIECE), (at) => {
    const left = length - at * PIECE;
    const piece = left > PIECE ? cursor.take(cursor.varint()) : cursor.rest();
    const plainLength = Math.min(left, PIECE);
    return piece.length === plainLength ? piece : expand(piece, plainLength);
  });
  return Buffer.concat(pieces);
}

/** Decodes an S2 block that lacks its leading length. The dictionary is in its stored form. */
export function decodeElements(length, elements, dictionary = undefined) {
  const block = Buffer.concat([Buffer.from(varint(length)), elements]);
  return Buffer.from(decode(block, { dictionary: dictionary && loadDictionary(dictionary) }));
}

function varint(value) {
  return value < 128 ? [value] : [128 + (value % 128), ...varint(Math.floor(value / 128))];
}
