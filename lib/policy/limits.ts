// Limits by count and size, as JetStream has them: exact to the message.

import type { Entry, Row } from "../block/columns/row.js";
import type { SubjectState } from "../log/state/subject-table.js";
import type { Transaction } from "../log/write/transaction.js";
import { StoreError } from "../message/errors.js";
import { SubjectFilter } from "../message/subjects.js";

const SUBJECTS_A_PASS = 1024;
const PENDING_ROWS_A_SUBJECT = 128;

type Totals = Pick<Transaction, "messages" | "bytes">;

interface Bounds {
  maxMessages: number;
  maxBytes: number;
  maxPerSubject: number;
  discard: "old" | "new";
}

export class Limits {
  readonly discard: "old" | "new";
  readonly perSubject: boolean;
  /** Whether an append can be refused for lack of room. */
  readonly mayRefuse: boolean;
  readonly #bounds: Bounds;

  constructor(bounds: Bounds) {
    this.#bounds = bounds;
    this.discard = bounds.discard;
    this.perSubject = Number.isFinite(bounds.maxPerSubject);
    this.mayRefuse = bounds.discard === "new" && Number.isFinite(Math.min(bounds.maxMessages, bounds.maxBytes));
  }

  /** Whether adding so many messages and bytes would take the stream past `maxMessages` or `maxBytes`. */
  wouldExceed(transaction: Totals, messages: number, bytes: number): boolean {
    return (
      transaction.messages + messages > this.#bounds.maxMessages || transaction.bytes + bytes > this.#bounds.maxBytes
    );
  }

  /** Refuses a message that even an empty stream could not keep. A tombstone that evicts nothing is left to `checkRoom`. */
  checkFits({ size, tombstone }: Row): void {
    const { maxBytes } = this.#bounds;
    if (size <= maxBytes || (tombstone && this.discard === "new")) return;
    const problem = `The message takes ${size} logical bytes, over the stream's maxBytes of ${maxBytes}`;
    throw new StoreError("MESSAGE_TOO_LARGE", `${problem}. Split it, or raise that.`);
  }

  /** For `discard: "new"`. At a limit, rows pass only if they replace at least as much as they add. */
  async checkRoom(transaction: Transaction, rows: readonly Row[]): Promise<void> {
    const { maxMessages, maxBytes } = this.#bounds;
    const bytes = rows.reduce((sum, row) => sum + row.size, 0);
    if (!this.wouldExceed(transaction, rows.length, bytes)) return;
    const replaced = this.perSubject ? await this.#sizesReplaced(transaction, rows) : [];
    const growth = rows.length - replaced.length;
    const tooMany = growth > 0 && transaction.messages + growth > maxMessages;
    const tooLarge = transaction.bytes + bytes > maxBytes && bytes > replaced.reduce((sum, size) => sum + size, 0);
    if (tooMany || tooLarge) throw streamFull(tooMany ? `maxMessages (${maxMessages})` : `maxBytes (${maxBytes})`);
  }

  /** Removes a subject's history before this row. As in JetStream, it comes after the limits have had their turn. */
  async rollUp(transaction: Transaction, { subject, seq }: Row): Promise<void> {
    await transaction.visit({ to: seq - 1, filter: new SubjectFilter(subject) }, (entry) => {
      transaction.remove(entry, false);
      return true;
    });
  }

  /** Removes the oldest messages of each subject that these new rows have taken past `maxMessagesPerSubject`. */
  async trimSubjects(transaction: Transaction, rows: readonly Row[]): Promise<void> {
    const { maxPerSubject } = this.#bounds;
    const { subjects } = transaction;
    if (maxPerSubject === 1) await countTogether(transaction, rows);
    for (const { subject } of rows) {
      let state = subjects.get(subject) ?? (await transaction.countSubject(subject));
      this.#evictKnown(transaction, subject, state);
      while (state.messages > maxPerSubject) {
        const counted = state;
        await transaction.visit({ from: state.firstSeq, filter: new SubjectFilter(subject) }, (entry) => {
          if (subjects.get(subject) !== counted) return false;
          counted.firstSeq = entry.seq;
          transaction.evict(entry, false);
          return counted.messages > maxPerSubject;
        });
        // Damage that the search has met makes the count too high, and sound messages must not go in its stead.
        if (subjects.get(subject) === counted) break;
        state = await transaction.countSubject(subject);
      }
    }
  }

  /** Counts the subject of a row that is about to be added. With a limit of one, the other rows to come share the pass. */
  countAhead(transaction: Transaction, subject: string, comingRows: () => Row[]): Promise<unknown> {
    if (this.#bounds.maxPerSubject > 1) return transaction.countSubject(subject);
    return countTogether(transaction, comingRows());
  }

  /** Trims a new row's subject if that takes no read. Returns false if it leaves the row to `trimSubjects`. */
  trimAtOnce(transaction: Transaction, { subject }: Row): boolean {
    const state = transaction.subjects.get(subject);
    if (state) this.#evictKnown(transaction, subject, state);
    return state !== undefined && state.messages <= this.#bounds.maxPerSubject;
  }

  /** Brings every subject within a limit that has just been lowered. */
  async trimAllSubjects(transaction: Transaction): Promise<void> {
    const { maxPerSubject } = this.#bounds;
    if (!this.perSubject) return transaction.subjects.forget();
    const kept = new Map<string, number>();
    let excess = 0;
    for (const [subject, messages] of await transaction.countAllSubjects()) {
      if (messages > maxPerSubject) kept.set(subject, 0);
      excess += Math.max(0, messages - maxPerSubject);
    }
    if (excess === 0) return;
    // What is to stay is found first, by reading it, so that damage cannot make a readable message go in its stead.
    const firstKept = new Map<string, number>();
    await transaction.visit({ reverse: true }, ({ subject, seq }) => {
      const count = kept.get(subject);
      if (count === undefined) return true;
      if (count + 1 < maxPerSubject) kept.set(subject, count + 1);
      else {
        kept.delete(subject);
        firstKept.set(subject, seq);
      }
      return kept.size > 0;
    });
    await transaction.visit({}, (entry) => {
      if (entry.seq >= (firstKept.get(entry.subject) ?? 0)) return true;
      transaction.evict(entry, false);
      return --excess > 0;
    });
  }

  mustEvict(transaction: Totals): boolean {
    return this.discard === "old" && this.wouldExceed(transaction, 0, 0);
  }

  async evict(transaction: Transaction): Promise<void> {
    if (this.mustEvict(transaction)) await transaction.evictOldest(() => this.mustEvict(transaction));
  }

  #evictKnown(transaction: Transaction, subject: string, { messages, firstSeq, firstSize }: SubjectState): void {
    if (messages > this.#bounds.maxPerSubject && firstSize > 0)
      transaction.evict({ subject, seq: firstSeq, size: firstSize }, false);
  }

  async #sizesReplaced(transaction: Transaction, rows: readonly Row[]): Promise<number[]> {
    const bySubject = new Map<string, Row[]>();
    for (const row of rows) {
      if (!bySubject.get(row.subject)?.push(row)) bySubject.set(row.subject, [row]);
    }
    const sizes: number[] = [];
    for (const [subject, added] of bySubject) {
      const { messages, firstSeq } = transaction.subjects.get(subject) ?? (await transaction.countSubject(subject));
      const going = messages + added.length - this.#bounds.maxPerSubject;
      const wanted = sizes.length + Math.min(going, messages);
      if (wanted > sizes.length) {
        await transaction.visit(
          { from: firstSeq, filter: new SubjectFilter(subject) },
          (entry) => sizes.push(entry.size) < wanted,
        );
      }
      for (const row of added.slice(0, Math.max(0, going - messages))) sizes.push(row.size);
    }
    return sizes;
  }
}

async function countTogether(transaction: Transaction, rows: readonly Row[]): Promise<void> {
  for (const unknown of unknownSubjects(transaction, rows)) await keepNewest(transaction, unknown);
}

/** The rows' subjects that have not been counted, in groups that are each worth one pass over the log. */
function* unknownSubjects(transaction: Transaction, rows: readonly Row[]): Generator<string[]> {
  for (let at = 0; at < rows.length; at += SUBJECTS_A_PASS) {
    const unknown = new Set<string>();
    for (const { subject } of rows.slice(at, at + SUBJECTS_A_PASS))
      if (!transaction.subjects.get(subject)) unknown.add(subject);
    // A pass for several subjects looks at every row of the transaction, and a pass for one does not.
    if (unknown.size * PENDING_ROWS_A_SUBJECT >= transaction.rows.length) yield [...unknown];
    else for (const subject of unknown) yield [subject];
  }
}

/** With a limit of one, all that counting the subjects would find has to be read anyway, so one pass does both. */
async function keepNewest(transaction: Transaction, subjects: string[]): Promise<void> {
  const newest = new Map<string, Entry>();
  const replaced: Entry[] = [];
  await transaction.visit({ filter: new SubjectFilter(subjects.length > 1 ? subjects : subjects[0]) }, (entry) => {
    const older = newest.get(entry.subject);
    if (older) replaced.push(older);
    newest.set(entry.subject, entry);
    return true;
  });
  // A set of sequences grows most cheaply at its end.
  for (const entry of replaced.sort((a, b) => a.seq - b.seq)) transaction.evict(entry, false);
  for (const subject of subjects) {
    const entry = newest.get(subject);
    const state = transaction.subjects.learn(subject, entry ? 1 : 0, undefined);
    state.firstSeq = entry?.seq ?? 0;
    state.firstSize = entry?.size ?? 0;
  }
}

export function streamFull(limit: string): StoreError {
  const wayOut = 'Consume or remove messages, raise the limit, or set discard: "old".';
  return new StoreError("STREAM_FULL", `The stream is at its ${limit}, and discards new messages. ${wayOut}`);
}
