// Control records are what a log stores besides messages: removals, ids, producer state, compaction progress, the
// counts of dropped messages and the receipts of clients' calls. Each record states an outcome, so replay runs no policy,
// and applying a record twice or out of order changes nothing.

import type { ByteReader, ByteWriter } from "../util/bytes.js";
import { RangeSet } from "../util/range-set.js";
import { newerFormat } from "./version.js";

export interface RemovalRecord {
  type: "removal";
  /** The new floor, or 0 if the floor has not moved. A `gapSeq` of 0 likewise means no change. */
  floor: number;
  gapSeq: number;
  removed: RangeSet;
}

/** Remembers the id of a batch, or of a message that is no longer stored, so that duplicates are still found. */
export interface IdRecord {
  type: "batchId" | "messageId";
  id: string;
  firstSeq: number;
  lastSeq: number;
  time: number;
}

/** Remembers a producer's batch. With a count of 0, it records that a named producer raised its epoch. */
export interface ProducerRecord {
  type: "producer";
  /** Orders this record among the records of its log that have a serial. */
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
  /** For each message left out as a duplicate, its position in the batch and the sequence of the original. */
  skipped: [number, number][];
}

const UNNAMED_PRODUCER_LIFE_MS = 86_400_000;

/** Whether a producer, whose newest record this is, has been idle for long enough to be forgotten. */
export function producerExpired(last: ProducerRecord, now: number): boolean {
  return !last.named && now - last.time >= UNNAMED_PRODUCER_LIFE_MS;
}

/** How far compaction has come. */
export interface CompactionRecord {
  type: "compaction";
  serial: number;
  /** Up to this sequence, compaction has left one message for each key. */
  cleanSeq: number;
  /** Each entry says that the tombstones after the previous entry, up to `lastSeq`, may be removed at `time`. */
  horizons: { lastSeq: number; time: number }[];
}

/** How many messages limits and expiry have removed before each consumer had settled them. */
export interface DropsRecord {
  type: "drops";
  serial: number;
  /** The totals, by the consumer's id. A consumer that has lost nothing is left out. */
  totals: ReadonlyMap<string, number>;
}

/** What a call from a client of a shared store did, so that a repeat of it is answered and not carried out. */
export interface ReceiptRecord {
  type: "receipt";
  client: string;
  /** The number of the call. A record of more `calls` than one is of a run of them, which stored a message each. */
  call: number;
  calls: number;
  /** The client has had the answers to all its calls below this number. */
  answered: number;
  /** The messages stored. For a removal `firstSeq` is 0, and no match lay above `lastSeq`. */
  firstSeq: number;
  lastSeq: number;
  removed: number;
  time: number;
  skipped: ProducerRecord["skipped"];
}

export type ControlRecord = RemovalRecord | IdRecord | ProducerRecord | CompactionRecord | DropsRecord | ReceiptRecord;

const TYPES = ["removal", "batchId", "messageId", "producer", "compaction", "drops", "receipt"] as const;

export function writeControlRecords(writer: ByteWriter, records: readonly ControlRecord[]): ByteWriter {
  return writer.list(records, (record) => writeControlRecord(writer, record));
}

export function readControlRecords(reader: ByteReader): ControlRecord[] {
  return reader.list(() => readControlRecord(reader));
}

export function writeControlRecord(writer: ByteWriter, record: ControlRecord): void {
  writer.u8(TYPES.indexOf(record.type) + 1);
  if (record.type === "removal") record.removed.write(writer.varint(record.floor).varint(record.gapSeq));
  else if (record.type === "producer") {
    writer.varint(record.serial).text(record.id).u8(Number(record.named));
    for (const value of [record.epoch, record.sequence, record.count, record.firstSeq, record.lastSeq, record.time])
      writer.varint(value);
    writer.optionalText(record.cursor).list(record.skipped, ([place, seq]) => writer.varint(place).varint(seq));
  } else if (record.type === "compaction") {
    writer.varint(record.serial).varint(record.cleanSeq);
    writer.list(record.horizons, ({ lastSeq, time }) => writer.varint(lastSeq).deadline(time));
  } else if (record.type === "drops") {
    writer.varint(record.serial).list([...record.totals], ([id, total]) => writer.text(id).varint(total));
  } else if (record.type === "receipt") {
    const { client, call, calls, answered, firstSeq, lastSeq, removed, time, skipped } = record;
    writer.text(client);
    for (const value of [call, calls, answered, firstSeq, lastSeq, removed, time]) writer.varint(value);
    writer.list(skipped, ([place, seq]) => writer.varint(place).varint(seq));
  } else
    writer
      .text(record.id)
      .varint(record.firstSeq)
      .varint(record.lastSeq - record.firstSeq)
      .varint(record.time);
}

export function readControlRecord(reader: ByteReader): ControlRecord {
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
    case "drops":
      return { type, serial: reader.varint(), totals: new Map(reader.list(() => [reader.text(), reader.varint()])) };
    case "receipt": {
      const client = reader.text();
      const [call, calls, answered, firstSeq, lastSeq, removed, time] = reader.varints(7);
      const skipped = reader.list((): [number, number] => [reader.varint(), reader.varint()]);
      return { type, client, call, calls, answered, firstSeq, lastSeq, removed, time, skipped };
    }
    default:
      throw newerFormat(`a block holds a record of type ${code}`);
  }
}
