// What a log remembers apart from its messages: duplicate ids, producers' batches and compaction's progress.

import type { Row } from "../../block/columns/row.js";
import {
  type CompactionRecord,
  type ControlRecord,
  type IdRecord,
  type ProducerRecord,
  readControlRecord,
  writeControlRecord,
} from "../../block/control-record.js";
import type { ByteReader, ByteWriter } from "../../util/bytes.js";
import { firstWhere } from "../../util/search.js";

export const REMEMBERED_BATCHES = 5;
const DAY_MS = 86_400_000;

/** The ids still within the duplicate window, oldest first. */
class IdWindow {
  readonly #byId = new Map<string, IdRecord>();
  #records: IdRecord[] = [];
  #head = 0;

  get size(): number {
    return this.#byId.size;
  }

  get(id: string): IdRecord | undefined {
    return this.#byId.get(id);
  }

  add(record: IdRecord): void {
    this.#byId.set(record.id, record);
    this.#records.push(record);
  }

  forget(now: number, windowMs: number): void {
    const records = this.#records;
    // After the clock has been far ahead, timestamps stay there. Ids must not wait for it to catch up.
    for (let at = records.length - 1; at >= this.#head && records[at].time > now + DAY_MS; at--) records[at].time = now;
    for (; this.#head < records.length && now - records[this.#head].time >= windowMs; this.#head++) {
      const record = records[this.#head];
      if (this.#byId.get(record.id) === record) this.#byId.delete(record.id);
    }
    if (this.#head * 2 <= records.length) return;
    this.#records = records.slice(this.#head);
    this.#head = 0;
  }

  within(firstSeq: number, lastSeq: number): IdRecord[] {
    const positionOf = (seq: number): number =>
      firstWhere(this.#records.length, (at) => at >= this.#head && this.#records[at].firstSeq >= seq);
    return this.#records.slice(positionOf(firstSeq), positionOf(lastSeq + 1));
  }
}

/** A record, and the index of the block that records it. */
interface Recorded<T> {
  record: T;
  index: number;
}

export function idRecordOf({ id, seq, time }: Row): IdRecord | undefined {
  return id === undefined ? undefined : { type: "messageId", id, firstSeq: seq, lastSeq: seq, time };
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

export function producerExpired(last: ProducerRecord, now: number): boolean {
  return !last.named && now - last.time >= DAY_MS;
}

/** A block is not unlinked while it holds a control record that still counts here. */
export class ControlState {
  readonly messageIds = new IdWindow();
  readonly batchIds = new IdWindow();
  /** The highest serial number that any record has had. */
  serial = 0;
  readonly #producers = new Map<string, Recorded<ProducerRecord>[]>();
  #compaction: Recorded<CompactionRecord> | undefined;

  get compaction(): CompactionRecord | undefined {
    return this.#compaction?.record;
  }

  producer(id: string): ProducerRecord[] {
    return this.#producers.get(id)?.map(({ record }) => record) ?? [];
  }

  /** Ids must come in order of sequence. */
  apply(record: ControlRecord, index: number): void {
    if (record.type === "messageId") this.messageIds.add(record);
    else if (record.type === "batchId") this.batchIds.add(record);
    else if (record.type === "producer") {
      this.#producers.set(
        record.id,
        remember(this.#producers.get(record.id) ?? [], { record, index }, (item) => item.record),
      );
    } else if (record.type === "compaction" && record.serial >= (this.compaction?.serial ?? 0))
      this.#compaction = { record, index };
    if ("serial" in record) this.serial = Math.max(this.serial, record.serial);
  }

  forgetIds(now: number, windowMs: number): void {
    this.messageIds.forget(now, windowMs);
    this.batchIds.forget(now, windowMs);
  }

  forgetProducers(now: number): void {
    for (const [id, records] of this.#producers)
      if (producerExpired(records[records.length - 1].record, now)) this.#producers.delete(id);
  }

  /** The producer and compaction records that still count, among those that these blocks record. */
  recordedIn(firstIndex: number, lastIndex: number): ControlRecord[] {
    return this.#all().flatMap(({ record, index }) => (index >= firstIndex && index <= lastIndex ? [record] : []));
  }

  /** Ids are left out: there may be millions, and the blocks of the last few minutes have them. */
  write(writer: ByteWriter): void {
    writer
      .varint(this.serial)
      .list(this.#all(), ({ record, index }) => writeControlRecord(writer.varint(index), record));
  }

  read(reader: ByteReader): void {
    this.serial = reader.varint();
    for (let count = reader.count(); count > 0; count--) {
      const index = reader.varint();
      this.apply(readControlRecord(reader), index);
    }
  }

  #all(): Recorded<ControlRecord>[] {
    return [...[...this.#producers.values()].flat(), ...(this.#compaction ? [this.#compaction] : [])];
  }
}
