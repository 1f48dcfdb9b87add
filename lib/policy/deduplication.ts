// Stores each message once: by JetStream's ids within a window, and by Kafka's producer sequences.

import type { AppendResult, BatchOptions, BatchResult, ProducerStamp } from "../api/producer.js";
import { arrivalOf, type Row } from "../block/columns/row.js";
import { type IdRecord, type ProducerRecord, producerExpired } from "../block/control-record.js";
import type { Transaction } from "../log/write/transaction.js";
import { quote, StoreError } from "../message/errors.js";

// An id takes about 35 bytes of memory besides its text, so the two limits keep a window within about 1 GiB.
const MAX_IDS_IN_WINDOW = 16_000_000;
const MAX_ID_BYTES_IN_WINDOW = 640 * 1024 * 1024;

/** What is to become of a batch. */
export interface DedupResult {
  /** The rows to store. With none, the batch is a duplicate, and `original` says of what. */
  rows: Row[];
  original?: { firstSeq: number; lastSeq: number };
  /** Rows left out: their place in the batch, and the original's sequence. */
  skipped: [number, number][];
  /** The producer's batch is remembered already. */
  isRetry?: boolean;
}

export class Deduplication {
  readonly windowMs: number;

  constructor(windowMs: number) {
    this.windowMs = windowMs;
  }

  /** Adds nothing to the transaction. Throws if the batch may not be stored at all. */
  judge(transaction: Transaction, rows: Row[], options: BatchOptions, now: number): DedupResult {
    const retried = options.producer && this.#checkStamp(transaction, options.producer, rows.length, now);
    if (retried) return { rows: [], original: retried, skipped: retried.skipped, isRetry: true };
    transaction.controlState.forgetIds(now, this.windowMs);
    const original = this.#find(transaction, "batchId", options.id, now);
    if (original) return { rows: [], original, skipped: [] };
    if (options.id === undefined && rows.every((row) => row.id === undefined)) return { rows, skipped: [] };
    const { idCount, idBytes } = transaction.controlState;
    if (idCount + rows.length > MAX_IDS_IN_WINDOW || idBytes > MAX_ID_BYTES_IN_WINDOW) {
      const problem = `The duplicate window is full, with ${idCount} ids of ${Math.round(idBytes / 2 ** 20)} MiB in all`;
      throw new StoreError("BACKPRESSURE", `${problem}. Slow down, or shorten duplicateWindowMs.`);
    }
    return this.#judgeIds(transaction, rows, options, now);
  }

  /** Adds the control records that let a retry of the batch be recognised, and returns the batch's result. */
  record(
    transaction: Transaction,
    outcome: DedupResult,
    count: number,
    { id, producer, skipDuplicates }: BatchOptions,
    now: number,
  ): BatchResult {
    const { rows, skipped } = outcome;
    const { firstSeq, lastSeq } = outcome.original ?? { firstSeq: rows[0].seq, lastSeq: rows[rows.length - 1].seq };
    if (id !== undefined && rows.length > 0)
      transaction.addRecord({ type: "batchId", id, firstSeq, lastSeq, time: arrivalOf(rows[0]) });
    if (producer && !outcome.isRetry) {
      const last = this.#remembered(transaction, producer.id, now).at(-1);
      const record = blankRecord(transaction, producer.id, producer.epoch, producer.cursor ?? last?.cursor, now);
      const named = last?.named ?? false;
      transaction.addRecord(
        Object.assign(record, { sequence: producer.sequence, named, count, firstSeq, lastSeq, skipped }),
      );
    }
    const result: BatchResult = { firstSeq, lastSeq, duplicate: rows.length === 0 };
    if (skipDuplicates && skipped.length > 0) result.results = resultsOf(count, firstSeq, new Map(skipped));
    return result;
  }

  /** Gives a named producer a new epoch, which fences whoever held the last. */
  raiseEpoch(transaction: Transaction, id: string, now: number): { epoch: number; cursor?: string } {
    const last = transaction.controlState.producer(id).at(-1);
    const raised = { epoch: last ? last.epoch + 1 : 0, cursor: last?.cursor };
    transaction.addRecord(blankRecord(transaction, id, raised.epoch, raised.cursor, now));
    return raised;
  }

  /** Makes a named producer expire as an unnamed one does. */
  retire(transaction: Transaction, id: string, now: number): void {
    const epoch = (transaction.controlState.producer(id).at(-1)?.epoch ?? 0) + 1;
    transaction.addRecord({ ...blankRecord(transaction, id, epoch, undefined, now), named: false });
  }

  #judgeIds(transaction: Transaction, all: Row[], { skipDuplicates }: BatchOptions, now: number): DedupResult {
    const outcome: DedupResult = { rows: [], skipped: [] };
    const inBatch = new Map<string | undefined, number>();
    for (const [place, row] of all.entries()) {
      const seq = this.#find(transaction, "messageId", row.id, now)?.firstSeq ?? inBatch.get(row.id);
      if (seq !== undefined) outcome.skipped.push([place, seq]);
      else if (outcome.rows.push(row) && row.id !== undefined)
        inBatch.set(row.id, transaction.lastSeq + outcome.rows.length);
    }
    const { rows, skipped } = outcome;
    if (rows.length === 0) outcome.original = { firstSeq: skipped[0][1], lastSeq: skipped[skipped.length - 1][1] };
    else if (skipped.length > 0 && !skipDuplicates) {
      const problem = `The id ${quote(all[skipped[0][0]].id)} is a duplicate, but others in its batch are not`;
      throw new StoreError(
        "INVALID_ARGUMENT",
        `${problem}, so nothing was stored. Leave it out, or pass skipDuplicates.`,
      );
    }
    return outcome;
  }

  #find(transaction: Transaction, type: IdRecord["type"], id: string | undefined, now: number): IdRecord | undefined {
    const record = id === undefined ? undefined : transaction.controlState.id(type, id);
    return record && now - record.time < this.windowMs ? record : undefined;
  }

  /** Applies Kafka's rules for epochs and sequences, and returns the remembered batch that this one repeats, if any. */
  #checkStamp(
    transaction: Transaction,
    { id, epoch, sequence }: ProducerStamp,
    count: number,
    now: number,
  ): ProducerRecord | undefined {
    const remembered = this.#remembered(transaction, id, now);
    const last = remembered.at(-1);
    if (!last) return undefined;
    if (epoch < last.epoch) {
      const problem = `The producer ${quote(id)} has been taken over: it is at epoch ${last.epoch}, not ${epoch}`;
      throw new StoreError("PRODUCER_FENCED", `${problem}. Stop this one, or open the producer again.`);
    }
    const repeated = remembered.find(
      (record) => record.epoch === epoch && record.sequence === sequence && record.count === count,
    );
    const expected = epoch > last.epoch ? 0 : last.sequence + last.count;
    if (repeated || sequence === expected) return repeated;
    const problem = `The producer ${quote(id)} sent sequence ${sequence}, but ${expected} comes next`;
    throw new StoreError("OUT_OF_ORDER_SEQUENCE", `${problem}. Send the batches in order, or start a new epoch at 0.`);
  }

  #remembered(transaction: Transaction, id: string, now: number): ProducerRecord[] {
    const records = transaction.controlState.producer(id);
    return records.length > 0 && producerExpired(records[records.length - 1], now) ? [] : records;
  }
}

/** The record of a named producer that has stored no batch in this epoch. */
function blankRecord(
  transaction: Transaction,
  id: string,
  epoch: number,
  cursor: string | undefined,
  now: number,
): ProducerRecord {
  return {
    type: "producer",
    serial: transaction.controlState.nextSerial(),
    id,
    epoch,
    cursor,
    named: true,
    sequence: 0,
    count: 0,
    firstSeq: 0,
    lastSeq: 0,
    time: Math.max(0, now),
    skipped: [],
  };
}

/** Returns the result of each message in a batch, from the places of the duplicates and their originals' sequences. */
export function resultsOf(count: number, firstSeq: number, skipped: Map<number, number>): AppendResult[] {
  let next = firstSeq;
  return Array.from({ length: count }, (_, place) => {
    const seq = skipped.get(place);
    return seq === undefined ? { seq: next++, duplicate: false } : { seq, duplicate: true };
  });
}
