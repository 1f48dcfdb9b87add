// The fields codec. It cuts messages into templates and the values that fill them, and keeps like values together in
// columns. docs/format.md describes the bytes, and ./assembly does the work, in steps that this file paces.

import type { Clock } from "../disk/clock.js";
import { malformed } from "../util/bytes.js";
import { Pacer } from "../util/pacer.js";
import { delimiterOf } from "./delimiter.js";
import { type Engine, isTrap, withEngine } from "./engine.js";
import { compressStreams, decompressStreams } from "./last-stage.js";

/** The most that a chunk's bodies may take, and the most that its streams may. */
const MAX_BYTES = 8 * 1024 * 1024;
/** A message is taken in one step, which this limit keeps short. So large a one would be left whole anyway. */
const MAX_MESSAGE_BYTES = 1024 * 1024;
/** A column is written in one step, which this limit keeps short. */
const MAX_COLUMN_VALUES = 256 * 1024;
/** If more than this share of the bytes ends up in templates, splitting has found nothing. */
const MOST_IN_TEMPLATES = 0.95;
const DECODING_STEPS = 64;
// What the steps cost, in the pacer's bytes.
const SCANNED_MESSAGE = 64;
const SCANNED_BYTE = 8;
const WRITTEN_VALUE = 128;
const READ_BYTE = 4;
const BUILT_BYTE = 0.5;

export interface Fields {
  packed: Buffer;
  /** Most of what the last stage was given is text, and not codes and numbers. */
  isMostlyText: boolean;
}

/**
 * Encodes the bodies of messages, which lie end to end. Their subjects are numbered from 0 in the order of first use.
 * The result has been decoded and compared. It is undefined if the messages are too large, or have no fields to speak
 * of, or if anything goes wrong, since the caller can always store them another way.
 */
export async function encodeFields(
  bodies: Uint8Array,
  lengths: Uint32Array,
  subjects: Uint32Array,
  level: number | undefined,
  clock: Clock,
): Promise<Fields | undefined> {
  if (bodies.length === 0 || bodies.length > MAX_BYTES) return undefined;
  if (lengths.some((length) => length > MAX_MESSAGE_BYTES)) return undefined;
  const plain = Buffer.from(bodies.buffer, bodies.byteOffset, bodies.length);
  try {
    const columns = await withEngine((engine) => split(engine, plain, lengths, subjects, clock));
    if (!columns) return undefined;
    const packed = await compressStreams(columns.streams, level);
    const decoded = await decodeFields(packed, subjects, 0, lengths.length, plain.length, clock);
    return decoded.equals(plain) ? { packed, isMostlyText: columns.isMostlyText } : undefined;
  } catch {
    return undefined;
  }
}

/** Returns the bodies of messages `first` up to `end`, which take `bytes` bytes, in a new buffer. It builds no others. */
export async function decodeFields(
  packed: Uint8Array,
  subjects: Uint32Array,
  first: number,
  end: number,
  bytes: number,
  clock: Clock,
): Promise<Buffer> {
  if (bytes > MAX_BYTES) throw malformed("a chunk is too large for its codec");
  const streams = await decompressStreams(packed, MAX_BYTES);
  try {
    return await withEngine((engine) => join(engine, streams, subjects, first, end, bytes, clock));
  } catch (error) {
    throw isTrap(error) ? malformed("a chunk's fields do not decode") : error;
  }
}

async function split(
  engine: Engine,
  bodies: Buffer,
  lengths: Uint32Array,
  subjects: Uint32Array,
  clock: Clock,
): Promise<{ streams: Buffer; isMostlyText: boolean } | undefined> {
  const { wasm } = engine;
  const pacer = new Pacer(() => clock.nextTurn());
  let at = engine.load(bodies);
  wasm.beginEncoding(bodies.length, delimiterOf(bodies, lengths));
  for (let index = 0; index < lengths.length; at += lengths[index++]) {
    wasm.scanMessage(at, at + lengths[index], subjects[index]);
    const turn = pacer.spend(SCANNED_MESSAGE + SCANNED_BYTE * lengths[index]);
    if (turn) await turn;
  }
  if (wasm.bytesInTemplates() > MOST_IN_TEMPLATES * bodies.length) return undefined;

  const columns = wasm.endScanning();
  for (let column = 1; column < columns; column++) {
    if (wasm.valuesIn(column) > MAX_COLUMN_VALUES) return undefined;
    await pacer.spend(WRITTEN_VALUE * wasm.valuesIn(column));
    wasm.writeColumn(column);
  }

  const streams = engine.view(wasm.gatherStreams(), wasm.bytesInStreams());
  return { streams: Buffer.from(streams), isMostlyText: 2 * wasm.bytesInText() > streams.length };
}

async function join(
  engine: Engine,
  streams: Buffer,
  subjects: Uint32Array,
  first: number,
  end: number,
  bytes: number,
  clock: Clock,
): Promise<Buffer> {
  const { wasm } = engine;
  const pacer = new Pacer(() => clock.nextTurn());
  const source = engine.load(streams);
  const start = wasm.beginDecoding(source, source + streams.length, engine.load(subjects), bytes);
  const messageCost = (READ_BYTE * streams.length) / subjects.length;
  const stride = Math.ceil(subjects.length / DECODING_STEPS);
  let at = start;
  for (let index = 0; index < end; ) {
    const count = Math.min(stride, (index < first ? first : end) - index);
    const before = at;
    if (index < first) wasm.passMessages(count);
    else at = wasm.buildMessages(count);
    index += count;
    const turn = pacer.spend(Math.ceil(count * messageCost + BUILT_BYTE * (at - before)));
    if (turn) await turn;
  }
  if (at !== start + bytes) throw malformed("the payloads differ from their lengths");
  const bodies = Buffer.allocUnsafeSlow(bytes);
  bodies.set(engine.view(start, bytes));
  return bodies;
}
