// Limits by count and size, as JetStream has them: exact to the message.

import type { Row } from "../block/columns/row.js";
import type { Transaction } from "../log/write/transaction.js";
import { StoreError } from "../message/errors.js";
import { SubjectFilter } from "../message/subjects.js";

interface Bounds {
  maxMessages: number;
  maxBytes: number;
  maxPerSubject: number;
  discard: "old" | "new";
}

export class Limits {
  readonly discard: "old" | "new";
  readonly perSubject: boolean;
  readonly #bounds: Bounds;

  constructor(bounds: Bounds) {
    this.#bounds = bounds;
    this.discard = bounds.discard;
    this.perSubject = Number.isFinite(bounds.maxPerSubject);
  }

  /** Whether adding so many messages and bytes would take the stream past `maxMessages` or `maxBytes`. */
  wouldExceed(transaction: Transaction, messages: number, bytes: number): boolean {
    return (
      transaction.messages + messages > this.#bounds.maxMessages || transaction.bytes + bytes > this.#bounds.maxBytes
    );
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
    const state = transaction.knowsSubjects ? transaction.subjects?.get(subject) : undefined;
    await transaction.visit({ from: state?.firstSeq, to: seq - 1, filter: new SubjectFilter(subject) }, (entry) => {
      transaction.remove(entry, false);
      return true;
    });
    if (state) state.firstSeq = Math.max(state.firstSeq, Math.min(seq, state.lastSeq));
  }

  /** Removes the oldest messages of each subject that these new rows have taken past `maxMessagesPerSubject`. */
  async trimSubjects(transaction: Transaction, rows: readonly Row[]): Promise<void> {
    const { maxPerSubject } = this.#bounds;
    for (const { subject } of rows) {
      const state = transaction.subjects?.get(subject);
      if (!state || state.messages <= maxPerSubject) continue;
      await transaction.visit(
        { from: state.firstSeq, to: state.lastSeq - 1, filter: new SubjectFilter(subject) },
        (entry) => {
          if (!transaction.knowsSubjects) return false;
          transaction.evict(entry, false);
          state.firstSeq = entry.seq + 1;
          return state.messages > maxPerSubject;
        },
      );
      // The one left is the one just added, so the next search need not cross what lies between.
      if (state.messages === 1 && transaction.knowsSubjects) state.firstSeq = state.lastSeq;
    }
  }

  /** Brings every subject within a limit that has just been lowered, in one pass. */
  async trimAllSubjects(transaction: Transaction): Promise<void> {
    const { subjects } = transaction;
    const { maxPerSubject } = this.#bounds;
    if (!this.perSubject || !subjects) return;
    let excess = 0;
    for (const [, messages] of subjects.table.counts()) excess += Math.max(0, messages - maxPerSubject);
    if (excess === 0) return;
    await transaction.visit({}, (entry) => {
      if (!transaction.knowsSubjects) return false;
      if (subjects.get(entry.subject).messages <= maxPerSubject) return true;
      transaction.evict(entry, false);
      return --excess > 0;
    });
  }

  mustEvict(transaction: Transaction): boolean {
    return this.discard === "old" && this.wouldExceed(transaction, 0, 0);
  }

  async evict(transaction: Transaction): Promise<void> {
    if (this.mustEvict(transaction)) await transaction.evictOldest(() => this.mustEvict(transaction));
  }

  async #sizesReplaced(transaction: Transaction, rows: readonly Row[]): Promise<number[]> {
    const bySubject = new Map<string, Row[]>();
    for (const row of rows) {
      if (!bySubject.get(row.subject)?.push(row)) bySubject.set(row.subject, [row]);
    }
    const sizes: number[] = [];
    for (const [subject, added] of bySubject) {
      const { messages = 0, firstSeq, lastSeq } = transaction.subjects?.get(subject) ?? {};
      const going = messages + added.length - this.#bounds.maxPerSubject;
      const wanted = sizes.length + Math.min(going, messages);
      if (wanted > sizes.length) {
        await transaction.visit(
          { from: firstSeq, to: lastSeq, filter: new SubjectFilter(subject) },
          (entry) => sizes.push(entry.size) < wanted,
        );
      }
      for (const row of added.slice(0, Math.max(0, going - messages))) sizes.push(row.size);
    }
    return sizes;
  }
}

export function streamFull(limit: string): StoreError {
  const wayOut = 'Consume or remove messages, raise the limit, or set discard: "old".';
  return new StoreError("STREAM_FULL", `The stream is at its ${limit}, and discards new messages. ${wayOut}`);
}
