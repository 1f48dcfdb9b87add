import type { ByteReader, ByteWriter } from "./bytes.js";
import { newerFormat } from "./header.js";
import { RangeSet } from "./range-set.js";

// What a log records besides messages. Each note states an outcome, so replay runs no policy,
// and applying one twice or out of order changes nothing.

export interface RemovalNote {
  type: "removal";
  /** 0 where it has not moved; likewise `gapSeq`. */
  floor: number;
  gapSeq: number;
  removed: RangeSet;
}

/** A batch's id, or the id of a message that is no longer stored. */
export interface IdNote {
  type: "batchId" | "messageId";
  id: string;
  firstSeq: number;
  lastSeq: number;
  time: number;
}

/** A producer's batch; with a count of 0, a named producer's claim to a new epoch. */
export interface ProducerNote {
  type: "producer";
  /** Orders this note among the producer and compaction notes of its log. */
  serial: number;
  id: string;
  named: boolean;
  epoch: number;
  sequence: number;
  count: number;
  firstSeq: number;
  lastSeq: number;
  time: number;
  cursor: string | undefined;
  /** Messages left out as duplicates: their place in the batch, and the original's sequence. */
  skipped: [number, number][];
}

/** How far compaction has come. */
export interface CompactionNote {
  type: "compaction";
  serial: number;
  /** Up to here, each key has one message. */
  cleanSeq: number;
  /** Tombstones above the mark before, and up to `lastSeq`, may go at `time`. */
  horizons: { lastSeq: number; time: number }[];
}

export type Note = RemovalNote | IdNote | ProducerNote | CompactionNote;

const TYPES = ["removal", "batchId", "messageId", "producer", "compaction"] as const;

export function writeNotes(writer: ByteWriter, notes: readonly Note[]): ByteWriter {
  return writer.list(notes, (note) => writeNote(writer, note));
}

export function readNotes(reader: ByteReader): Note[] {
  return reader.list(() => readNote(reader));
}

export function writeNote(writer: ByteWriter, note: Note): void {
  writer.u8(TYPES.indexOf(note.type) + 1);
  if (note.type === "removal") note.removed.write(writer.varint(note.floor).varint(note.gapSeq));
  else if (note.type === "producer") {
    writer.varint(note.serial).text(note.id).u8(Number(note.named));
    for (const value of [note.epoch, note.sequence, note.count, note.firstSeq, note.lastSeq, note.time])
      writer.varint(value);
    writer.optionalText(note.cursor).list(note.skipped, ([place, seq]) => writer.varint(place).varint(seq));
  } else if (note.type === "compaction") {
    writer.varint(note.serial).varint(note.cleanSeq);
    writer.list(note.horizons, ({ lastSeq, time }) => writer.varint(lastSeq).deadline(time));
  } else
    writer
      .text(note.id)
      .varint(note.firstSeq)
      .varint(note.lastSeq - note.firstSeq)
      .varint(note.time);
}

export function readNote(reader: ByteReader): Note {
  const code = reader.u8();
  const type = TYPES[code - 1];
  switch (type) {
    case "removal":
      return { type, floor: reader.varint(), gapSeq: reader.varint(), removed: RangeSet.read(reader) };
    case "batchId":
    case "messageId": {
      const [id, firstSeq] = [reader.text(), reader.varint()];
      return { type, id, firstSeq, lastSeq: firstSeq + reader.varint(), time: reader.varint() };
    }
    case "producer":
      return {
        type,
        serial: reader.varint(),
        id: reader.text(),
        named: reader.u8() !== 0,
        epoch: reader.varint(),
        sequence: reader.varint(),
        count: reader.varint(),
        firstSeq: reader.varint(),
        lastSeq: reader.varint(),
        time: reader.varint(),
        cursor: reader.optionalText(),
        skipped: reader.list(() => [reader.varint(), reader.varint()]),
      };
    case "compaction":
      return {
        type,
        serial: reader.varint(),
        cleanSeq: reader.varint(),
        horizons: reader.list(() => ({ lastSeq: reader.varint(), time: reader.deadline() })),
      };
    default:
      throw newerFormat(`a block holds a note of type ${code}`);
  }
}
