// Applies a stream's policies to each append: deduplication, expectations, limits and expiry.

import type { BatchResult } from "../../api/producer.js";
import type { Row } from "../../block/columns/row.js";
import { type Compression, checkCodecLoads } from "../../codec/index.js";
import { refuseDamage } from "../../log/blocks/damage.js";
import type { Transaction } from "../../log/write/transaction.js";
import { quote, StoreError } from "../../message/errors.js";
import { SubjectFilter } from "../../message/subjects.js";
import type { DedupResult } from "../../policy/deduplication.js";
import type { StreamContext } from "../context.js";
import { addAppendReceipt, refuseIfOvertaken } from "./once.js";
import type { AppendRequest, Conditions } from "./request.js";

/** Unless a limit needs their room, appends leave expired messages this long, and then remove them in bulk. */
const SWEEP_DELAY_MS = 100;

/** Decides whether an append is stored, and what it removes. All of it happens in a transaction. */
export class Admission {
  readonly #stream: StreamContext;
  readonly #isWanted: (subject: string) => boolean;
  #untrimmed: { rows: Row[]; trim: () => Promise<void> } | undefined;

  /** `isWanted` tells whether any consumer would be given a message on a subject. */
  constructor(stream: StreamContext, isWanted: (subject: string) => boolean) {
    this.#stream = stream;
    this.#isWanted = isWanted;
  }

  /**
   * Whether the request can be admitted without looking anything up, so that `addPlain` is enough. `isAwaited` says that
   * its caller waits for the commit, so the reads that a limit for each subject needs may come as late as that.
   */
  isPlain(transaction: Transaction, request: AppendRequest, isAwaited: boolean): boolean {
    const { limits, retention, expiry } = this.#stream.policies;
    const { pendingRemovals } = transaction;
    if (request.conditions || retention === "interest") return false;
    if (pendingRemovals && pendingRemovals !== this.#untrimmed?.trim) return false;
    if (!limits.perSubject && limits.discard === "old") return true;
    if (limits.wouldExceed(transaction, request.rows.length, request.bytes)) return false;
    if (!limits.perSubject) return true;
    return isAwaited && (transaction.sweptAt === request.time || expiry.dueAt(transaction.catalog) > request.time);
  }

  addPlain(transaction: Transaction, { rows, time, callId, isRun }: AppendRequest): BatchResult {
    place(transaction, rows, time, isRun);
    if (callId) addAppendReceipt(transaction, callId, rows, [], time);
    const { limits } = this.#stream.policies;
    if (limits.perSubject) {
      this.#stream.markers.noteRestoreEnded();
      for (const row of rows) if (!limits.trimAtOnce(transaction, row)) this.#untrimmedRows(transaction).push(row);
    }
    return { firstSeq: rows[0].seq, lastSeq: transaction.lastSeq, duplicate: false };
  }

  /** The rows whose subjects are trimmed when the frame ends or an append is judged, since many cost less together. */
  #untrimmedRows(transaction: Transaction): Row[] {
    if (this.#untrimmed && transaction.pendingRemovals) return this.#untrimmed.rows;
    const { limits } = this.#stream.policies;
    const rows: Row[] = [];
    const trim = async (): Promise<void> => {
      await limits.trimSubjects(transaction, rows);
      transaction.pendingRemovals = this.#untrimmed = undefined;
    };
    this.#untrimmed = { rows, trim };
    transaction.pendingRemovals = trim;
    return rows;
  }

  /** Whether what becomes of the request depends on the messages that its subjects have. */
  #looksAtSubjects({ rollups, expectations }: Conditions): boolean {
    if (this.#stream.policies.limits.perSubject || rollups) return true;
    return expectations?.some(({ subject }) => subject !== undefined) ?? false;
  }

  /** The codec of the request's frame. Unless the batch asks for compression, it is compressed only when sealed. */
  codecFor({ conditions }: AppendRequest): Compression {
    const { compression } = this.#stream.policies.compression;
    if (!conditions?.compression) return "none";
    return compression === "producer" ? conditions.compression : compression;
  }

  /**
   * Decides which rows are to be stored, and throws if the append is refused. It adds no rows to the transaction.
   * `nextRows` gives some rows of the appends behind it, whose subjects cost less to look up along with its own.
   */
  async judge(transaction: Transaction, request: AppendRequest, nextRows: () => Row[]): Promise<DedupResult> {
    const { rows, time, callId, conditions = {} } = request;
    // An append may be acknowledged before its frame is compressed, and by then it is too late to refuse it.
    if (conditions.compression) await checkCodecLoads(this.codecFor(request));
    if (transaction.pendingRemovals) await transaction.pendingRemovals();
    const { deduplication, limits } = this.#stream.policies;
    const verdict = conditions.restored
      ? { rows, skipped: [] }
      : deduplication.judge(transaction, rows, conditions, time);
    if (verdict.rows.length === 0) return verdict;
    if (conditions.restored && rows[0].seq <= transaction.lastSeq) {
      const problem = `Sequence ${rows[0].seq} cannot be restored: the stream is already at ${transaction.lastSeq}`;
      throw new StoreError("WRONG_LAST_SEQ", `${problem}. Restore only later ones.`, {
        actualSeq: transaction.lastSeq,
      });
    }
    if (conditions.restored) this.#stream.markers.noteRestore(time);
    else this.#stream.markers.noteRestoreEnded();
    // What follows must see the stream as the earlier appends of this transaction leave it.
    if ((this.#looksAtSubjects(conditions) || limits.discard === "new") && this.owesRemovals(transaction, time, 0))
      await this.enforce(transaction, time);
    for (const expectation of conditions.expectations ?? []) {
      const { subject } = expectation;
      if (limits.perSubject && subject !== undefined && !transaction.subjects.get(subject))
        await limits.countAhead(transaction, subject, () => rows.concat(nextRows()));
      check(expectation, await this.#lastSeqOf(transaction, subject));
    }
    if (limits.discard === "new") await this.#checkRoom(transaction, verdict.rows);
    refuseIfOvertaken(callId);
    return verdict;
  }

  /** Adds the rows that `judge` has accepted, and makes the removals that they cause. */
  async add(
    transaction: Transaction,
    { rows: given, time, callId, isRun, conditions = {} }: AppendRequest,
    verdict: DedupResult,
  ): Promise<BatchResult> {
    const { deduplication, limits, retention } = this.#stream.policies;
    const { rows } = verdict;
    if (conditions.restored) placeRestored(transaction, rows, time);
    else if (rows.length > 0 && conditions.timed) placeTimed(transaction, rows, time);
    else if (rows.length > 0) place(transaction, rows, time, isRun);
    const result = deduplication.record(transaction, verdict, given.length, conditions, time);
    if (callId && rows.length > 0) addAppendReceipt(transaction, callId, rows, verdict.skipped, time);
    this.#stream.counters.duplicates += given.length - rows.length;
    const unwanted =
      retention === "interest" && !conditions.restored ? rows.filter((row) => !this.#isWanted(row.subject)) : [];
    for (const row of unwanted) transaction.remove(row, false);
    const untrimmed = limits.perSubject ? rows.filter((row) => !limits.trimAtOnce(transaction, row)) : [];
    if (untrimmed.length > 0 || conditions.rollups) {
      transaction.pendingRemovals = async () => {
        await limits.trimSubjects(transaction, untrimmed);
        if (conditions.rollups && limits.mustEvict(transaction)) await this.#evict(transaction);
        // A rollup that was left out as a duplicate has no sequence, and replaces nothing.
        for (const row of conditions.rollups ?? []) if (row.seq > 0) await limits.rollUp(transaction, row);
        transaction.pendingRemovals = undefined;
      };
      await transaction.pendingRemovals();
    }
    return result;
  }

  /** Whether every row is a tombstone that replaces all that its subject or its key has. */
  onlyDeletes({ rows, conditions }: AppendRequest): boolean {
    const { config, compaction } = this.#stream.policies;
    const replacesAll = config.maxMessagesPerSubject === 1 || conditions?.rollups?.length === rows.length;
    return (
      !conditions?.restored && rows.every(({ tombstone, key }) => tombstone && (replacesAll || (compaction && key)))
    );
  }

  /** Whether `addAsGap` can stand in for the request. A gap has no id by which a repeat could be known. */
  mayBecomeGap(request: AppendRequest): boolean {
    const { expiry, compaction } = this.#stream.policies;
    const hasId = request.conditions?.id || request.conditions?.producer || request.rows.some(({ id }) => id);
    return expiry.markerTtlMs !== undefined && !compaction && !hasId && this.onlyDeletes(request);
  }

  /** Removes what tombstones would have replaced. As when expiry has no room for markers, readers meet a gap instead. */
  async addAsGap(transaction: Transaction, { rows, callId, time, conditions }: AppendRequest): Promise<BatchResult> {
    for (const expectation of conditions?.expectations ?? [])
      check(expectation, await this.#lastSeqOf(transaction, expectation.subject));
    refuseIfOvertaken(callId);
    transaction.cutFrame();
    for (const [at, row] of rows.entries()) row.seq = transaction.lastSeq + 1 + at;
    transaction.skipTo(transaction.lastSeq + rows.length - 1);
    transaction.appendGap();
    for (const { subject } of rows) {
      await transaction.visit({ filter: new SubjectFilter(subject), onDamage: refuseDamage }, (entry) => {
        transaction.remove(entry, false);
        return true;
      });
    }
    if (callId) addAppendReceipt(transaction, callId, rows, [], time);
    return { firstSeq: rows[0].seq, lastSeq: transaction.lastSeq, duplicate: false };
  }

  /** Whether a frame of appends has to call `enforce`. Reads skip an expired message until it is removed. */
  owesRemovals(transaction: Transaction, now: number, sweepDelayMs: number = SWEEP_DELAY_MS): boolean {
    const { expiry, limits } = this.#stream.policies;
    return (
      limits.mustEvict(transaction) ||
      (transaction.sweptAt !== now && expiry.dueAt(transaction.catalog) + sweepDelayMs <= now)
    );
  }

  /** Removes expired messages and those over the limits. Doing so once a frame has the same outcome as once an append. */
  async enforce(transaction: Transaction, now: number): Promise<void> {
    const { expiry, limits } = this.#stream.policies;
    if (transaction.sweptAt !== now && expiry.dueAt(transaction.catalog) <= now) {
      await this.#stream.sweep(transaction, now);
      transaction.sweptAt = now;
    }
    if (limits.mustEvict(transaction)) await this.#evict(transaction);
  }

  /** Both limits may be passed at once. `maxBytes` is named if it took more messages than `maxMessages` would have. */
  #evict(transaction: Transaction): Promise<void> {
    const { limits, config } = this.#stream.policies;
    const tooMany = transaction.messages - (config.maxMessages || Number.POSITIVE_INFINITY);
    return this.#stream.counters.evicting(
      transaction,
      (messages) => (messages > tooMany ? "bytes" : "messages"),
      () => limits.evict(transaction),
    );
  }

  /**
   * In a stream with expiry markers, a subject that has messages may always be given a tombstone, or nothing could be
   * deleted from a full bucket. The limit for each subject bounds what that adds.
   */
  async #checkRoom(transaction: Transaction, rows: readonly Row[]): Promise<void> {
    const { limits, expiry } = this.#stream.policies;
    let onlyDeletes = expiry.markerTtlMs !== undefined && limits.perSubject && rows.every(({ tombstone }) => tombstone);
    for (const { subject } of onlyDeletes ? rows : [])
      onlyDeletes &&= (await this.#lastSeqOf(transaction, subject)) > 0;
    if (!onlyDeletes) await limits.checkRoom(transaction, rows);
  }

  /** The last sequence on a subject or, with none, of the stream. A limit for each subject often knows it already. */
  #lastSeqOf(transaction: Transaction, subject: string | undefined): number | Promise<number> {
    if (subject === undefined) return transaction.lastSeq;
    const known = this.#stream.policies.limits.perSubject ? transaction.subjects.lastSeqOf(subject) : undefined;
    return known ?? readLastSeq(transaction, subject);
  }
}

async function readLastSeq(transaction: Transaction, subject: string): Promise<number> {
  let found = 0;
  await transaction.visit({ reverse: true, filter: new SubjectFilter(subject), onDamage: refuseDamage }, ({ seq }) => {
    found = seq;
    return false;
  });
  return found;
}

function check({ subject, seq }: NonNullable<Conditions["expectations"]>[number], actualSeq: number): void {
  if (actualSeq === seq) return;
  const what = subject === undefined ? "The stream's last sequence" : `The last sequence on ${quote(subject)}`;
  throw new StoreError("WRONG_LAST_SEQ", `${what} is ${actualSeq}, not ${seq}. Read what is new, then try again.`, {
    actualSeq,
  });
}

/** Gives rows their sequences and times, and adds them. They form one batch, unless they are a run of separate appends. */
export function place(transaction: Transaction, rows: readonly Row[], now: number, isRun = false): void {
  const time = Math.max(now, transaction.lastTime);
  const skewMs = time - Math.max(0, now);
  let seq = transaction.lastSeq;
  const batchLastSeq = seq + rows.length;
  for (const row of rows) {
    row.seq = ++seq;
    row.time = time;
    row.skewMs = skewMs;
    row.batchLastSeq = isRun ? seq : batchLastSeq;
  }
  transaction.add(rows);
}

/** Gives sequences to a batch whose rows have their times. */
function placeTimed(transaction: Transaction, rows: readonly Row[], now: number): void {
  for (const [at, row] of rows.entries()) {
    row.seq = transaction.lastSeq + 1 + at;
    row.batchLastSeq = transaction.lastSeq + rows.length;
  }
  placeRestored(transaction, rows, now);
}

/** A restored message is as old as its timestamp says, unless that lies in the future: then its age counts from now. */
function placeRestored(transaction: Transaction, rows: readonly Row[], now: number): void {
  let time = transaction.lastTime;
  for (const row of rows) {
    time = Math.max(time, row.time);
    row.time = time;
    row.skewMs = Math.max(0, time - Math.max(0, now));
  }
  transaction.add(rows);
}
