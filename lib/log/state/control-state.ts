// What a log remembers apart from its messages: duplicate ids, producers' batches, compaction's progress, the
// counts of dropped messages and the receipts of clients' calls.

import { arrivalOf, type Row } from "../../block/columns/row.js";
import {
  type CompactionRecord,
  type ControlRecord,
  type DropsRecord,
  type IdRecord,
  type ProducerRecord,
  producerExpired,
  readControlRecord,
  writeControlRecord,
} from "../../block/control-record.js";
import type { ByteReader, ByteWriter } from "../../util/bytes.js";
import { IdWindow } from "./id-window.js";
import { Receipts } from "./receipts.js";

const REMEMBERED_BATCHES = 5;

/** A record, and the number of the block that records it. */
interface Recorded<T> {
  record: T;
  number: number;
}

export function idRecordOf(row: Row): IdRecord | undefined {
  const { id, seq } = row;
  return id === undefined ? undefined : { type: "messageId", id, firstSeq: seq, lastSeq: seq, time: arrivalOf(row) };
}

/** Adds a record to a producer's, and keeps only the last few of its newest epoch, oldest first. */
export function remember<T>(known: readonly T[], added: T, recordOf: (item: T) => ProducerRecord): T[] {
  const all = [...known.filter((item) => recordOf(item).serial !== recordOf(added).serial), added];
  all.sort((a, b) => recordOf(a).serial - recordOf(b).serial);
  const { epoch } = recordOf(all[all.length - 1]);
  // A producer that had expired by its next batch started afresh with that one.
  const lapse = all.findLastIndex(
    (item, at) => at + 1 < all.length && producerExpired(recordOf(item), recordOf(all[at + 1]).time),
  );
  return all.filter((item, at) => at > lapse && recordOf(item).epoch === epoch).slice(-REMEMBERED_BATCHES);
}

/** A block is not unlinked while it holds a control record that still counts here. */
export class ControlState {
  readonly messageIds = new IdWindow("messageId");
  readonly batchIds = new IdWindow("batchId");
  readonly receipts = new Receipts();
  /** The highest serial number that any record has had. */
  serial = 0;
  readonly #producers = new Map<string, Recorded<ProducerRecord>[]>();
  /** The same records by the number of their block, so that rewriting a block does not look at every producer. */
  readonly #producersByBlock = new Map<number, Set<ProducerRecord>>();
  #compaction: Recorded<CompactionRecord> | undefined;
  #drops: Recorded<DropsRecord> | undefined;

  get drops(): DropsRecord | undefined {
    return this.#drops?.record;
  }

  get compaction(): CompactionRecord | undefined {
    return this.#compaction?.record;
  }

  producer(id: string): ProducerRecord[] {
    return this.#producers.get(id)?.map(({ record }) => record) ?? [];
  }

  /** Ids must come in order of sequence. */
  apply(record: ControlRecord, number: number): void {
    if (record.type === "messageId") this.messageIds.add(record);
    else if (record.type === "batchId") this.batchIds.add(record);
    else if (record.type === "receipt") this.receipts.apply(record, number);
    else if (record.type === "producer") {
      const known = this.#producers.get(record.id) ?? [];
      this.#setProducer(
        record.id,
        remember(known, { record, number }, (item) => item.record),
      );
    } else if (record.type === "compaction" && record.serial >= (this.compaction?.serial ?? 0))
      this.#compaction = { record, number };
    else if (record.type === "drops" && record.serial >= (this.drops?.serial ?? 0)) this.#drops = { record, number };
    if ("serial" in record) this.serial = Math.max(this.serial, record.serial);
  }

  /** Records that every id so far had arrived by this time, whatever the clock said when it did. */
  idsArrivedBy(time: number): void {
    this.messageIds.arrivedBy(time);
    this.batchIds.arrivedBy(time);
  }

  /** Forgets the ids whose window has passed. If the clock has gone back behind an id, its window runs from now. */
  forgetIds(now: number, windowMs: number): void {
    this.idsArrivedBy(Math.max(0, now));
    this.messageIds.forgetUpTo(now - windowMs);
    this.batchIds.forgetUpTo(now - windowMs);
  }

  /** Forgets the producers, and the clients of a shared store, that have long been silent. */
  forgetProducers(now: number): void {
    this.receipts.forgetOld(now);
    for (const [id, records] of this.#producers)
      if (producerExpired(records[records.length - 1].record, now)) this.#setProducer(id, []);
  }

  /** The records other than ids that still count, among those that these blocks record. */
  recordedIn(firstNumber: number, lastNumber: number): ControlRecord[] {
    const byBlock = this.#producersByBlock;
    // A merged block may stand for more numbers than there are blocks with records.
    const numbers =
      lastNumber - firstNumber < byBlock.size
        ? Array.from({ length: lastNumber - firstNumber + 1 }, (_, at) => firstNumber + at)
        : [...byBlock.keys()];
    const isWithin = (number: number): boolean => number >= firstNumber && number <= lastNumber;
    const records: ControlRecord[] = numbers.filter(isWithin).flatMap((number) => [...(byBlock.get(number) ?? [])]);
    for (const { record, number } of this.#besidesProducers()) if (isWithin(number)) records.push(record);
    return records;
  }

  /** Ids are left out: there may be millions, and the blocks of the last few minutes have them. */
  write(writer: ByteWriter): void {
    writer
      .varint(this.serial)
      .list(this.#all(), ({ record, number }) => writeControlRecord(writer.varint(number), record));
  }

  read(reader: ByteReader): void {
    this.serial = reader.varint();
    for (let count = reader.count(); count > 0; count--) {
      const number = reader.varint();
      this.apply(readControlRecord(reader), number);
    }
  }

  #setProducer(id: string, records: Recorded<ProducerRecord>[]): void {
    const byBlock = this.#producersByBlock;
    const before = this.#producers.get(id) ?? [];
    for (const { record, number } of before.filter((item) => !records.includes(item))) {
      byBlock.get(number)?.delete(record);
      if (byBlock.get(number)?.size === 0) byBlock.delete(number);
    }
    for (const { record, number } of records.filter((item) => !before.includes(item)))
      byBlock.set(number, (byBlock.get(number) ?? new Set<ProducerRecord>()).add(record));
    if (records.length > 0) this.#producers.set(id, records);
    else this.#producers.delete(id);
  }

  #all(): Recorded<ControlRecord>[] {
    return [...[...this.#producers.values()].flat(), ...this.#besidesProducers()];
  }

  #besidesProducers(): Recorded<ControlRecord>[] {
    return [...[this.#compaction, this.#drops].flatMap((each) => each ?? []), ...this.receipts.all()];
  }
}
