// The fields codec. It cuts messages into templates and the values that fill them, and keeps like values together in
// columns. docs/format.md describes the bytes, and ./assembly does the work, in steps that this file paces.

import type { Clock } from "../disk/clock.js";
import { malformed } from "../util/bytes.js";
import { Pacer } from "../util/pacer.js";
import { delimiterOf } from "./delimiter.js";
import { type Engine, isTrap, withEngine } from "./engine.js";
import { compressStreams, decompressStreams } from "./last-stage.js";

const STREAMS = 7;
const MAX_CHUNK_BYTES = 8 * 1024 * 1024;
const MAX_STREAM_BYTES = 2 * MAX_CHUNK_BYTES;
// A message is scanned in one step and a column is written in one, so these limits keep every step short.
const MAX_MESSAGE_BYTES = 256 * 1024;
const MAX_COLUMN_VALUES = 512 * 1024;
// What the steps cost, in the pacer's bytes.
const SCANNED_BYTE = 8;
const WRITTEN_VALUE = 128;
const MESSAGE = 64;

/**
 * Encodes the bodies of messages, which lie end to end. Equal numbers in `subjects` stand for equal subjects. The result
 * has been decoded and compared. It is undefined if the messages are too large, or have no fields to speak of.
 */
export async function encodeFields(
  bodies: Uint8Array,
  lengths: ArrayLike<number>,
  subjects: ArrayLike<number>,
  level: number | undefined,
  clock: Clock,
): Promise<Buffer | undefined> {
  if (bodies.length === 0 || bodies.length > MAX_CHUNK_BYTES) return undefined;
  const plain = Buffer.from(bodies.buffer, bodies.byteOffset, bodies.length);
  const streams = await withEngine((engine) =>
    split(engine, plain, lengths, renumber(subjects, lengths.length), clock),
  );
  if (!streams || streams.reduce((sum, stream) => sum + stream.length, 0) > MAX_STREAM_BYTES) return undefined;
  const packed = await compressStreams(streams, level);
  const decoded = await decodeFields(packed, subjects, 0, lengths.length, plain.length, clock);
  return decoded.equals(plain) ? packed : undefined;
}

/** Returns the bodies of messages `first` up to `end`, which take `bytes` bytes, in a new buffer. It builds no others. */
export async function decodeFields(
  packed: Uint8Array,
  subjects: ArrayLike<number>,
  first: number,
  end: number,
  bytes: number,
  clock: Clock,
): Promise<Buffer> {
  if (bytes > MAX_CHUNK_BYTES) throw malformed("a chunk is too large for its codec");
  const streams = await decompressStreams(packed, MAX_STREAM_BYTES);
  try {
    return await withEngine((engine) => join(engine, streams, renumber(subjects, end), first, bytes, clock));
  } catch (error) {
    throw isTrap(error) ? malformed("a chunk's fields do not decode") : error;
  }
}

/** Numbers the first `count` subjects in the order of their first use. */
function renumber(subjects: ArrayLike<number>, count: number): Uint32Array {
  const numbers: number[] = [];
  const renumbered = new Uint32Array(count);
  for (let index = 0, used = 0; index < count; index++) renumbered[index] = numbers[subjects[index]] ??= used++;
  return renumbered;
}

/** Returns the directory of columns, and then their streams. */
async function split(
  engine: Engine,
  bodies: Buffer,
  lengths: ArrayLike<number>,
  subjects: Uint32Array,
  clock: Clock,
): Promise<Buffer[] | undefined> {
  const { wasm } = engine;
  const pacer = new Pacer(() => clock.nextTurn());
  let at = engine.load(bodies);
  wasm.beginEncoding(bodies.length, delimiterOf(bodies, lengths));
  for (let index = 0; index < lengths.length; at += lengths[index++]) {
    if (lengths[index] > MAX_MESSAGE_BYTES) return undefined;
    wasm.scanMessage(at, at + lengths[index], subjects[index]);
    const turn = pacer.spend(MESSAGE + SCANNED_BYTE * lengths[index]);
    if (turn) await turn;
  }
  if (wasm.bytesInTemplates() > 0.95 * bodies.length) return undefined;

  const columns = wasm.endScanning();
  for (let column = 1; column < columns; column++) {
    if (wasm.valuesIn(column) > MAX_COLUMN_VALUES) return undefined;
    await pacer.spend(WRITTEN_VALUE * wasm.valuesIn(column));
    wasm.writeColumn(column);
  }

  const lists = [wasm.directoryOfColumns()];
  for (let stream = 0; stream < STREAMS; stream++)
    for (let column = 1; column < columns; column++) lists.push(wasm.streamOf(column, stream));
  const words = new Uint32Array(wasm.memory.buffer);
  return lists
    .filter((list) => words[list / 4 + 1] > 0)
    .map((list) => Buffer.from(engine.view(words[list / 4], words[list / 4 + 1])));
}

async function join(
  engine: Engine,
  streams: Buffer,
  subjects: Uint32Array,
  first: number,
  bytes: number,
  clock: Clock,
): Promise<Buffer> {
  const { wasm } = engine;
  const pacer = new Pacer(() => clock.nextTurn());
  const source = engine.load(streams);
  const start = wasm.beginDecoding(source, source + streams.length, bytes);
  const messageCost = Math.ceil((4 * streams.length) / subjects.length);
  let at = start;
  for (let index = 0; index < subjects.length; index++) {
    const from = at;
    if (index < first) wasm.passMessage(subjects[index]);
    else at = wasm.buildMessage(subjects[index]);
    const turn = pacer.spend(messageCost + ((at - from) >> 1));
    if (turn) await turn;
  }
  if (at !== start + bytes) throw malformed("the payloads differ from their lengths");
  const bodies = Buffer.allocUnsafeSlow(bytes);
  bodies.set(engine.view(start, bytes));
  return bodies;
}
