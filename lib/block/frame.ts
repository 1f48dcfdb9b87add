// Encodes and decodes a frame, which is what one commit appends to an active block.
//
// A frame holds whole batches, and the control records that commit with them. `unsynced` is the number of bytes before
// the frame that were not yet synced when the frame was written.
//
//   | unsynced * 16 + codec * 2 + has records | records | columns, then bodies; packed together if there is a codec |

import { COMPRESSIONS, type Compression, codecOf, pack, unpack } from "../codec/index.js";
import type { Clock } from "../disk/clock.js";
import { ByteReader, ByteWriter, malformed } from "../util/bytes.js";
import { Chunk, MAX_PLAIN_BYTES } from "./chunk.js";
import { Columns } from "./columns/reader.js";
import { bodiesOf, type Row } from "./columns/row.js";
import { ColumnsWriter } from "./columns/writer.js";
import { type ControlRecord, readControlRecords, writeControlRecords } from "./control-record.js";

// All frames share one ColumnsWriter, because making a writer costs more than encoding a small frame. A writer that has
// grown past this size is dropped, to free its memory.
const MAX_KEPT_COLUMN_BYTES = 256 * 1024;
let spareWriter: ColumnsWriter | undefined;

/** What a frame holds. */
export interface FrameContents {
  rows: Row[];
  /** The log's last sequence after this frame has been appended. */
  lastSeq: number;
  records: ControlRecord[];
  codec: Compression;
  level?: number;
}

export interface DecodedFrame {
  unsyncedBytes: number;
  records: ControlRecord[];
  chunk: Chunk;
  shrank: boolean;
}

/** Returns the body of the frame's envelope, in pieces, and whether it shrank. */
export async function encodeFrame(
  frame: FrameContents,
  unsyncedBytes: number,
  clock: Clock,
): Promise<{ parts: Uint8Array[]; shrank: boolean }> {
  const { rows, records, codec } = frame;
  const head = new ByteWriter(16).varint(
    unsyncedBytes * 16 + COMPRESSIONS.indexOf(codec) * 2 + Number(records.length > 0),
  );
  if (records.length > 0) writeControlRecords(head, records);
  const plain = [encodeColumns(rows, frame.lastSeq + 1), ...bodiesOf(rows)];
  if (codec === "none") return { parts: [head.finish(), ...plain], shrank: false };
  const packed = await pack(Buffer.concat(plain), codec, frame.level, clock);
  return { parts: [head.finish(), packed], shrank: codecOf(packed) !== "none" };
}

export async function decodeFrame(body: Buffer, clock: Clock): Promise<DecodedFrame> {
  let reader = new ByteReader(body);
  const head = reader.varint();
  const codec = COMPRESSIONS[(head % 16) >> 1];
  if (!codec) throw malformed("a frame names no known codec");
  const records = head % 2 === 1 ? readControlRecords(reader) : [];
  let shrank = false;
  if (codec !== "none") {
    const packed = reader.rest();
    reader = new ByteReader(await unpack(packed, MAX_PLAIN_BYTES, clock));
    shrank = codecOf(packed) !== "none";
  }
  const chunk = new Chunk(new Columns(reader), codec, reader);
  return { unsyncedBytes: Math.floor(head / 16), records, chunk, shrank };
}

function encodeColumns(rows: readonly Row[], nextSeq: number): Buffer {
  const writer = spareWriter ?? new ColumnsWriter();
  spareWriter = undefined;
  if (rows.length > 0) writer.names.add(rows.map((row) => row.subject).join("\n"));
  for (const row of rows) writer.add(row, 0);
  const columns = writer.finish(nextSeq);
  if (columns.length <= MAX_KEPT_COLUMN_BYTES) spareWriter = writer;
  return columns;
}
