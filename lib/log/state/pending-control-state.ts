// The control state as it will be after a transaction, so that a retry meets an original that is still in flight.

import type { Row } from "../../block/columns/row.js";
import type {
  CompactionRecord,
  ControlRecord,
  DropsRecord,
  IdRecord,
  ProducerRecord,
} from "../../block/control-record.js";
import { type ControlState, idRecordOf, remember } from "./control-state.js";

export class PendingControlState {
  compaction: CompactionRecord | undefined;
  drops: DropsRecord | undefined;
  readonly #controlState: ControlState;
  readonly #rows: readonly Row[];
  #rowsSeen = 0;
  #ids: Record<IdRecord["type"], Map<string, IdRecord>> | undefined;
  #producers: Map<string, ProducerRecord[]> | undefined;

  constructor(controlState: ControlState, rows: readonly Row[]) {
    this.#controlState = controlState;
    this.#rows = rows;
    this.compaction = controlState.compaction;
    this.drops = controlState.drops;
  }

  get idCount(): number {
    return this.#controlState.messageIds.size + this.#controlState.batchIds.size + this.#rows.length;
  }

  /** The bytes that the committed ids' texts take. */
  get idBytes(): number {
    return this.#controlState.messageIds.textBytes + this.#controlState.batchIds.textBytes;
  }

  /** Serials are not given back after a failed write, since that write may yet turn up. */
  nextSerial(): number {
    return ++this.#controlState.serial;
  }

  forgetIds(now: number, windowMs: number): void {
    this.#controlState.forgetIds(now, windowMs);
  }

  id(type: IdRecord["type"], id: string): IdRecord | undefined {
    const pending = this.#pendingIds();
    for (; this.#rowsSeen < this.#rows.length; this.#rowsSeen++) {
      const record = idRecordOf(this.#rows[this.#rowsSeen]);
      if (record) pending.messageId.set(record.id, record);
    }
    return (
      pending[type].get(id) ??
      (type === "batchId" ? this.#controlState.batchIds : this.#controlState.messageIds).get(id)
    );
  }

  /** The records that are remembered of a producer, oldest first. */
  producer(id: string): ProducerRecord[] {
    return this.#producers?.get(id) ?? this.#controlState.producer(id);
  }

  add(record: ControlRecord): void {
    if (record.type === "batchId") this.#pendingIds().batchId.set(record.id, record);
    else if (record.type === "compaction") this.compaction = record;
    else if (record.type === "drops") this.drops = record;
    else if (record.type === "producer") {
      const records = remember(this.producer(record.id), record, (each) => each);
      this.#producers ??= new Map();
      this.#producers.set(record.id, records);
    }
  }

  #pendingIds(): Record<IdRecord["type"], Map<string, IdRecord>> {
    this.#ids ??= { messageId: new Map(), batchId: new Map() };
    return this.#ids;
  }
}
