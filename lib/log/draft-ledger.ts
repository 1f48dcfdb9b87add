import type { CompactionNote, IdNote, Note, ProducerNote } from "../block/notes.js";
import type { Row } from "../block/row.js";
import { idNoteOf, type Ledger, remember } from "./ledger.js";

/** The ledger as it will be after a draft: retries meet originals that are still in flight. */
export class DraftLedger {
  compaction: CompactionNote | undefined;
  readonly #ledger: Ledger;
  readonly #rows: readonly Row[];
  #rowsSeen = 0;
  #ids: Record<IdNote["type"], Map<string, IdNote>> | undefined;
  #producers: Map<string, ProducerNote[]> | undefined;

  constructor(ledger: Ledger, rows: readonly Row[]) {
    this.#ledger = ledger;
    this.#rows = rows;
    this.compaction = ledger.compaction;
  }

  get idCount(): number {
    return this.#ledger.messageIds.size + this.#ledger.batchIds.size + this.#rows.length;
  }

  /** Serials are not given back after a failed write, since that write may yet turn up. */
  nextSerial(): number {
    return ++this.#ledger.serial;
  }

  forgetIds(now: number, windowMs: number): void {
    this.#ledger.forgetIds(now, windowMs);
  }

  id(type: IdNote["type"], id: string): IdNote | undefined {
    const drafted = this.#draftedIds();
    for (; this.#rowsSeen < this.#rows.length; this.#rowsSeen++) {
      const note = idNoteOf(this.#rows[this.#rowsSeen]);
      if (note) drafted.messageId.set(note.id, note);
    }
    return drafted[type].get(id) ?? (type === "batchId" ? this.#ledger.batchIds : this.#ledger.messageIds).get(id);
  }

  /** Its remembered notes, oldest first. */
  producer(id: string): ProducerNote[] {
    return this.#producers?.get(id) ?? this.#ledger.producer(id);
  }

  add(note: Note): void {
    if (note.type === "batchId") this.#draftedIds().batchId.set(note.id, note);
    else if (note.type === "compaction") this.compaction = note;
    else if (note.type === "producer") {
      const notes = remember(this.producer(note.id), note, (each) => each);
      this.#producers ??= new Map();
      this.#producers.set(note.id, notes);
    }
  }

  #draftedIds(): Record<IdNote["type"], Map<string, IdNote>> {
    this.#ids ??= { messageId: new Map(), batchId: new Map() };
    return this.#ids;
  }
}
