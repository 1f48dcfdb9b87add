import type { Row } from "../block/row.js";
import type { Draft } from "../log/draft.js";
import { StoreError } from "../message/errors.js";
import { SubjectFilter } from "../message/subjects.js";

interface Bounds {
  maxMessages: number;
  maxBytes: number;
  maxPerSubject: number;
  discard: "old" | "new";
}

/** Limits by count and size, as JetStream has them: exact to the message. */
export class Limits {
  readonly discard: "old" | "new";
  readonly perSubject: boolean;
  readonly #bounds: Bounds;

  constructor(bounds: Bounds) {
    this.#bounds = bounds;
    this.discard = bounds.discard;
    this.perSubject = Number.isFinite(bounds.maxPerSubject);
  }

  /** Whether so much more would pass the limits on the whole stream. */
  wouldExceed(draft: Draft, messages: number, bytes: number): boolean {
    return draft.messages + messages > this.#bounds.maxMessages || draft.bytes + bytes > this.#bounds.maxBytes;
  }

  /** For `discard: "new"`. At a limit, rows pass only if they replace at least as much as they add. */
  async checkRoom(draft: Draft, rows: readonly Row[]): Promise<void> {
    const { maxMessages, maxBytes } = this.#bounds;
    const bytes = rows.reduce((sum, row) => sum + row.size, 0);
    if (!this.wouldExceed(draft, rows.length, bytes)) return;
    const replaced = this.perSubject ? await this.#sizesReplaced(draft, rows) : [];
    const growth = rows.length - replaced.length;
    const tooMany = growth > 0 && draft.messages + growth > maxMessages;
    const tooLarge = draft.bytes + bytes > maxBytes && bytes > replaced.reduce((sum, size) => sum + size, 0);
    if (tooMany || tooLarge) throw streamFull(tooMany ? `maxMessages (${maxMessages})` : `maxBytes (${maxBytes})`);
  }

  /** Removes a subject's history before this row. As in JetStream, it comes after the limits have had their turn. */
  async rollUp(draft: Draft, { subject, seq }: Row): Promise<void> {
    const state = draft.knowsSubjects ? draft.subjects?.get(subject) : undefined;
    await draft.visit({ from: state?.firstSeq, to: seq - 1, filter: new SubjectFilter(subject) }, (entry) => {
      draft.remove(entry, false);
      return true;
    });
    if (state) state.firstSeq = Math.max(state.firstSeq, Math.min(seq, state.lastSeq));
  }

  /** Applies the limit a subject to rows that have just been added. */
  async trimSubjects(draft: Draft, rows: readonly Row[]): Promise<void> {
    const { maxPerSubject } = this.#bounds;
    for (const { subject } of rows) {
      const state = draft.subjects?.get(subject);
      if (!state || state.messages <= maxPerSubject) continue;
      await draft.visit(
        { from: state.firstSeq, to: state.lastSeq - 1, filter: new SubjectFilter(subject) },
        (entry) => {
          if (!draft.knowsSubjects) return false;
          draft.remove(entry, false);
          state.firstSeq = entry.seq + 1;
          return state.messages > maxPerSubject;
        },
      );
      // The one left is the one just added, so the next search need not cross what lies between.
      if (state.messages === 1 && draft.knowsSubjects) state.firstSeq = state.lastSeq;
    }
  }

  /** Brings every subject within a limit that has just been lowered, in one pass. */
  async trimAllSubjects(draft: Draft): Promise<void> {
    const { subjects } = draft;
    const { maxPerSubject } = this.#bounds;
    if (!this.perSubject || !subjects) return;
    let excess = 0;
    for (const [, messages] of subjects.table.counts()) excess += Math.max(0, messages - maxPerSubject);
    if (excess === 0) return;
    await draft.visit({}, (entry) => {
      if (!draft.knowsSubjects) return false;
      if (subjects.get(entry.subject).messages <= maxPerSubject) return true;
      draft.remove(entry, false);
      return --excess > 0;
    });
  }

  mustEvict(draft: Draft): boolean {
    return this.discard === "old" && this.wouldExceed(draft, 0, 0);
  }

  async evict(draft: Draft): Promise<void> {
    if (this.mustEvict(draft)) await draft.removeOldest(() => this.mustEvict(draft));
  }

  async #sizesReplaced(draft: Draft, rows: readonly Row[]): Promise<number[]> {
    const bySubject = new Map<string, Row[]>();
    for (const row of rows) {
      if (!bySubject.get(row.subject)?.push(row)) bySubject.set(row.subject, [row]);
    }
    const sizes: number[] = [];
    for (const [subject, added] of bySubject) {
      const { messages = 0, firstSeq, lastSeq } = draft.subjects?.get(subject) ?? {};
      const going = messages + added.length - this.#bounds.maxPerSubject;
      const wanted = sizes.length + Math.min(going, messages);
      if (wanted > sizes.length) {
        await draft.visit(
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
