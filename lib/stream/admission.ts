import type { BatchResult } from "../api/producer.js";
import type { Row } from "../block/row.js";
import type { Compression } from "../codec/index.js";
import { refuseDamage } from "../log/damage.js";
import type { Draft } from "../log/draft.js";
import { quote, StoreError } from "../message/errors.js";
import { SubjectFilter } from "../message/subjects.js";
import type { Verdict } from "../policy/deduplication.js";
import type { StreamParts } from "./parts.js";
import type { AppendRequest, Conditions } from "./requests.js";

/** Decides whether an append is stored, and what it removes. All of it happens in a draft. */
export class Admission {
  readonly #stream: StreamParts;

  constructor(stream: StreamParts) {
    this.#stream = stream;
  }

  /** Whether nothing has to be looked up for it, so that `addPlain` will do. */
  isPlain(draft: Draft, request: AppendRequest): boolean {
    const { limits, retention } = this.#stream.policies;
    if (request.conditions || draft.owed || limits.perSubject || retention === "interest") return false;
    return limits.discard === "old" || !limits.wouldExceed(draft, request.rows.length, request.bytes);
  }

  addPlain(draft: Draft, { rows, time }: AppendRequest): BatchResult {
    place(draft, rows, time);
    return { firstSeq: rows[0].seq, lastSeq: draft.lastSeq, duplicate: false };
  }

  needsSubjects({ conditions }: Pick<AppendRequest, "conditions">): boolean {
    if (this.#stream.policies.limits.perSubject || conditions?.rollups) return true;
    return conditions?.expectations?.some(({ subject }) => subject !== undefined) ?? false;
  }

  /** The codec of its frame. A plain batch waits for the seal; a compressed one stays so. */
  codecFor({ conditions }: AppendRequest): Compression {
    const { compression } = this.#stream.policies.compression;
    if (!conditions?.compression) return "none";
    return compression === "producer" ? conditions.compression : compression;
  }

  /** Throws if the append is refused. It adds nothing. */
  async judge(draft: Draft, { rows, time, conditions = {} }: AppendRequest): Promise<Verdict> {
    if (draft.owed) await draft.owed();
    const { deduplication, limits } = this.#stream.policies;
    const verdict = conditions.restored ? { rows, skipped: [] } : deduplication.judge(draft, rows, conditions, time);
    if (verdict.rows.length === 0) return verdict;
    if (conditions.restored && rows[0].seq <= draft.lastSeq) {
      const problem = `Sequence ${rows[0].seq} cannot be restored: the stream is already at ${draft.lastSeq}`;
      throw new StoreError("WRONG_LAST_SEQ", `${problem}. Restore only later ones.`, { actualSeq: draft.lastSeq });
    }
    // What follows must see the stream as the earlier appends of this draft leave it.
    if (this.needsSubjects({ conditions }) || limits.discard === "new") await this.enforce(draft, time);
    for (const expectation of conditions.expectations ?? []) await this.#expect(draft, expectation);
    if (limits.discard === "new") await limits.checkRoom(draft, verdict.rows);
    return verdict;
  }

  async add(
    draft: Draft,
    { rows: given, time, conditions = {} }: AppendRequest,
    verdict: Verdict,
  ): Promise<BatchResult> {
    const { deduplication, limits, retention } = this.#stream.policies;
    const { rows } = verdict;
    if (conditions.restored) placeRestored(draft, rows);
    else if (rows.length > 0) place(draft, rows, time);
    const result = deduplication.record(draft, verdict, given.length, conditions, time);
    const unwanted =
      retention === "interest" && !conditions.restored ? rows.filter((row) => !this.#stream.isWanted(row.subject)) : [];
    for (const row of unwanted) draft.remove(row, false);
    if (limits.perSubject || conditions.rollups) {
      draft.owed = async () => {
        if (limits.perSubject) await limits.trimSubjects(draft, rows);
        if (conditions.rollups) await limits.evict(draft);
        // A rollup that was left out as a duplicate has no sequence, and replaces nothing.
        for (const row of conditions.rollups ?? []) if (row.seq > 0) await limits.rollUp(draft, row);
        draft.owed = undefined;
      };
      await draft.owed();
    }
    return result;
  }

  /** Whether `enforce` has anything to do. */
  owesRemovals(draft: Draft, now: number): boolean {
    const { expiry, limits } = this.#stream.policies;
    return limits.mustEvict(draft) || (draft.sweptAt !== now && expiry.dueAt(draft.catalog) <= now);
  }

  /** Expires and evicts. It may wait until a frame closes, since the outcome is the same. */
  async enforce(draft: Draft, now: number): Promise<void> {
    const { expiry, limits } = this.#stream.policies;
    if (draft.sweptAt !== now && expiry.dueAt(draft.catalog) <= now) {
      await expiry.sweep(draft, now);
      draft.sweptAt = now;
    }
    if (limits.mustEvict(draft)) await limits.evict(draft);
  }

  async #expect(draft: Draft, { subject, seq }: NonNullable<Conditions["expectations"]>[number]): Promise<void> {
    const actualSeq = subject === undefined ? draft.lastSeq : await this.#lastSeqOf(draft, subject);
    if (actualSeq === seq) return;
    const what = subject === undefined ? "The stream's last sequence" : `The last sequence on ${quote(subject)}`;
    throw new StoreError("WRONG_LAST_SEQ", `${what} is ${actualSeq}, not ${seq}. Read what is new, then try again.`, {
      actualSeq,
    });
  }

  async #lastSeqOf(draft: Draft, subject: string): Promise<number> {
    // The table counts only what can be read, and damage may hide a later message.
    const state = this.#stream.log.isDamaged ? undefined : draft.subjects?.get(subject);
    if (state?.messages === 0) return 0;
    let found = 0;
    await draft.visit(
      {
        from: state?.lastSeq,
        to: state?.firstSeq,
        reverse: true,
        filter: new SubjectFilter(subject),
        onDamage: refuseDamage,
      },
      ({ seq }) => {
        found = seq;
        return false;
      },
    );
    if (state && found > 0) state.lastSeq = found;
    return found;
  }
}

function place(draft: Draft, rows: readonly Row[], now: number): void {
  const time = Math.max(now, draft.lastTime);
  const batchLastSeq = draft.lastSeq + rows.length;
  let seq = draft.lastSeq;
  for (const row of rows) {
    row.seq = ++seq;
    row.time = time;
    row.batchLastSeq = batchLastSeq;
  }
  draft.add(rows);
}

function placeRestored(draft: Draft, rows: readonly Row[]): void {
  let time = draft.lastTime;
  for (const row of rows) {
    time = Math.max(time, row.time);
    row.time = time;
  }
  draft.add(rows);
}
