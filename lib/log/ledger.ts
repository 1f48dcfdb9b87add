import type { ByteReader, ByteWriter } from "../block/bytes.js";
import { type CompactionNote, type IdNote, type Note, type ProducerNote, readNote, writeNote } from "../block/notes.js";
import type { Row } from "../block/row.js";
import { firstWhere } from "../block/search.js";

export const REMEMBERED_BATCHES = 5;
const DAY_MS = 86_400_000;

/** The ids still within the duplicate window, oldest first. */
class IdWindow {
  readonly #byId = new Map<string, IdNote>();
  #notes: IdNote[] = [];
  #head = 0;

  get size(): number {
    return this.#byId.size;
  }

  get(id: string): IdNote | undefined {
    return this.#byId.get(id);
  }

  add(note: IdNote): void {
    this.#byId.set(note.id, note);
    this.#notes.push(note);
  }

  forget(now: number, windowMs: number): void {
    const notes = this.#notes;
    // After the clock has been far ahead, timestamps stay there. Ids must not wait for it to catch up.
    for (let at = notes.length - 1; at >= this.#head && notes[at].time > now + DAY_MS; at--) notes[at].time = now;
    for (; this.#head < notes.length && now - notes[this.#head].time >= windowMs; this.#head++) {
      const note = notes[this.#head];
      if (this.#byId.get(note.id) === note) this.#byId.delete(note.id);
    }
    if (this.#head * 2 <= notes.length) return;
    this.#notes = notes.slice(this.#head);
    this.#head = 0;
  }

  within(firstSeq: number, lastSeq: number): IdNote[] {
    const positionOf = (seq: number): number =>
      firstWhere(this.#notes.length, (at) => at >= this.#head && this.#notes[at].firstSeq >= seq);
    return this.#notes.slice(positionOf(firstSeq), positionOf(lastSeq + 1));
  }
}

/** A note, and the index of the block that records it. */
interface Recorded<T> {
  note: T;
  index: number;
}

export function idNoteOf({ id, seq, time }: Row): IdNote | undefined {
  return id === undefined ? undefined : { type: "messageId", id, firstSeq: seq, lastSeq: seq, time };
}

/** A producer's notes once one more is in: the last few of its newest epoch, oldest first. */
export function remember<T>(known: readonly T[], added: T, noteOf: (item: T) => ProducerNote): T[] {
  const all = [...known.filter((item) => noteOf(item).serial !== noteOf(added).serial), added];
  all.sort((a, b) => noteOf(a).serial - noteOf(b).serial);
  const { epoch } = noteOf(all[all.length - 1]);
  // A producer that had expired by its next batch started afresh with that one.
  const lapse = all.findLastIndex(
    (item, at) => at + 1 < all.length && producerExpired(noteOf(item), noteOf(all[at + 1]).time),
  );
  return all.filter((item, at) => at > lapse && noteOf(item).epoch === epoch).slice(-REMEMBERED_BATCHES);
}

export function producerExpired(last: ProducerNote, now: number): boolean {
  return !last.named && now - last.time >= DAY_MS;
}

/** What a log remembers apart from its messages. A block is not given up before what it records here has moved on. */
export class Ledger {
  readonly messageIds = new IdWindow();
  readonly batchIds = new IdWindow();
  /** The highest that any note has had. */
  serial = 0;
  readonly #producers = new Map<string, Recorded<ProducerNote>[]>();
  #compaction: Recorded<CompactionNote> | undefined;

  get compaction(): CompactionNote | undefined {
    return this.#compaction?.note;
  }

  producer(id: string): ProducerNote[] {
    return this.#producers.get(id)?.map(({ note }) => note) ?? [];
  }

  /** Ids must come in order of sequence. */
  apply(note: Note, index: number): void {
    if (note.type === "messageId") this.messageIds.add(note);
    else if (note.type === "batchId") this.batchIds.add(note);
    else if (note.type === "producer") {
      this.#producers.set(
        note.id,
        remember(this.#producers.get(note.id) ?? [], { note, index }, (item) => item.note),
      );
    } else if (note.type === "compaction" && note.serial >= (this.compaction?.serial ?? 0))
      this.#compaction = { note, index };
    if ("serial" in note) this.serial = Math.max(this.serial, note.serial);
  }

  forgetIds(now: number, windowMs: number): void {
    this.messageIds.forget(now, windowMs);
    this.batchIds.forget(now, windowMs);
  }

  forgetProducers(now: number): void {
    for (const [id, notes] of this.#producers)
      if (producerExpired(notes[notes.length - 1].note, now)) this.#producers.delete(id);
  }

  /** The producer and compaction notes that still count, among those that these blocks record. */
  recordedIn(firstIndex: number, lastIndex: number): Note[] {
    return this.#all().flatMap(({ note, index }) => (index >= firstIndex && index <= lastIndex ? [note] : []));
  }

  /** Ids are left out: there may be millions, and the blocks of the last few minutes have them. */
  write(writer: ByteWriter): void {
    writer.varint(this.serial).list(this.#all(), ({ note, index }) => writeNote(writer.varint(index), note));
  }

  read(reader: ByteReader): void {
    this.serial = reader.varint();
    for (let count = reader.count(); count > 0; count--) {
      const index = reader.varint();
      this.apply(readNote(reader), index);
    }
  }

  #all(): Recorded<Note>[] {
    return [...[...this.#producers.values()].flat(), ...(this.#compaction ? [this.#compaction] : [])];
  }
}
