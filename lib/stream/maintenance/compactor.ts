// Carries out compaction by key. The policy decides which messages go, and this file scans the log and removes them.

import type { Job } from "../../api/stream.js";
import { refuseDamage } from "../../log/blocks/damage.js";
import type { Transaction } from "../../log/write/transaction.js";
import { type Compaction, CompactionPass } from "../../policy/compaction.js";
import { Semaphore } from "../../util/semaphore.js";
import type { StreamContext, WriteQueue } from "../context.js";

/** Appends wait while this many messages are judged. */
const MESSAGES_A_COMMIT = 8192;
/** Constant deletes could overtake every pass, so after this many passes the rest is left to the next run. */
const MAX_OVERTAKEN_PASSES = 3;

interface Outcome {
  removed: number;
  finished: boolean;
}

/**
 * Runs compaction passes beside appends and reads. It only removes; the reclaimer frees the space.
 * It stops at damage, which may hide a key's newest message, or the one that a tombstone is there to delete.
 */
export class Compactor {
  readonly #stream: StreamContext;
  readonly #queue: WriteQueue;
  readonly #keyMapBytes: number;
  readonly #mutex = new Semaphore();
  readonly #watchers: ((examined: number) => void)[] = [];
  #oldestDirty: { cleanSeq: number; time: number } | undefined;

  constructor(stream: StreamContext, queue: WriteQueue, keyMapBytes: number) {
    this.#stream = stream;
    this.#queue = queue;
    this.#keyMapBytes = keyMapBytes;
  }

  /** Tells the watcher how many more messages a pass has examined, each time that it has examined some. */
  watch(watcher: (examined: number) => void): void {
    this.#watchers.push(watcher);
  }

  /** Whether the stream is compacted, and has messages that no pass has looked at. */
  get hasUnexamined(): boolean {
    const { log, policies } = this.#stream;
    return (
      Boolean(policies.compaction) && !log.isDamaged && (log.compactionProgress?.cleanSeq ?? 0) < log.catalog.lastSeq
    );
  }

  /** When a pass is next due, and when `maxLagMs` makes it a deadline. */
  async due(): Promise<{ at: number; deadline: number }> {
    const { log, policies } = this.#stream;
    const policy = policies.compaction;
    if (!policy || log.isDamaged) return { at: Number.POSITIVE_INFINITY, deadline: Number.POSITIVE_INFINITY };
    const { cleanSeq = 0, horizons = [] } = log.compactionProgress ?? {};
    const deadline = Number.isFinite(policy.maxLagMs)
      ? (await this.#oldestDirtyTime(cleanSeq)) + policy.maxLagMs
      : policy.maxLagMs;
    return {
      at: Math.min(deadline, policy.dirtyEnoughAt(log.catalog, cleanSeq), ...horizons.map(({ time }) => time)),
      deadline,
    };
  }

  /** Compacts every message that is stored now and is old enough, in as many passes as the number of keys needs. */
  run(job?: Job): Promise<void> {
    return this.#mutex.run(async () => {
      const { log } = this.#stream;
      const { lastSeq } = log.catalog;
      const expirableSeq = log.compactionProgress?.cleanSeq ?? 0;
      let [removed, overtaken] = [0, 0];
      for (let policy = this.#stream.policies.compaction; policy; policy = this.#stream.policies.compaction) {
        const pass = new CompactionPass(
          policy,
          log.compactionProgress,
          expirableSeq,
          log.env.clock.now(),
          this.#keyMapBytes,
        );
        const outcome = await this.#carryOut(pass, policy, lastSeq, job);
        if (!outcome) break;
        removed += outcome.removed;
        if (outcome.finished ? !pass.isFull : ++overtaken >= MAX_OVERTAKEN_PASSES) break;
      }
      this.#oldestDirty = undefined;
      log.env.emit({ type: "compacted", stream: log.env.name, removed });
    });
  }

  async #carryOut(
    pass: CompactionPass,
    policy: Compaction,
    lastSeq: number,
    job: Job | undefined,
  ): Promise<Outcome | undefined> {
    const stopTracking = this.#stream.log.trackRemovals();
    try {
      await this.#learn(pass, policy, lastSeq, job);
      return pass.hasWork ? await this.#judge(pass, policy, job) : undefined;
    } finally {
      stopTracking();
      pass.end();
    }
  }

  async #learn(pass: CompactionPass, policy: Compaction, lastSeq: number, job: Job | undefined): Promise<void> {
    const { log } = this.#stream;
    // A message that arrived while the clock was ahead is at least as old as this later one.
    let witness = { seq: 0, arrival: 0 };
    let learning = true;
    for (let from = pass.lastSeq + 1; learning && from <= lastSeq; ) {
      this.#checkAbort(job);
      let [examined, aheadSeq] = [0, 0];
      from = await log.scan(
        { from, to: lastSeq, streaming: true, afterRead: () => false, onDamage: refuseDamage },
        ({ columns }, i) => {
          const seq = columns.seqAt(i);
          const arrival = seq < witness.seq ? witness.arrival : columns.arrivalAt(i);
          if (arrival > pass.now && policy.minLagMs > 0) aheadSeq = seq;
          learning = pass.learn(seq, arrival, columns.subjectAt(i), columns.keyAt(i));
          examined++;
          return learning;
        },
      );
      this.#tellWatchers(examined);
      const later = aheadSeq > 0 ? await this.#firstArrivedBy(pass.now, aheadSeq + 1) : undefined;
      if (later) [witness, from, learning] = [later, aheadSeq, true];
    }
    if (learning) pass.lastSeq = Math.max(pass.lastSeq, lastSeq);
  }

  /** Removes what the pass rejects. It stops early if the policy changes, and the removals made until then stand. */
  async #judge(pass: CompactionPass, policy: Compaction, job: Job | undefined): Promise<Outcome> {
    const { log } = this.#stream;
    const stands = (): boolean => this.#stream.policies.compaction === policy;
    const start = log.catalog.floor;
    let [from, removed, finished] = [start, 0, false];
    const judgeSome = async (transaction: Transaction): Promise<void> => {
      let [judged, next] = [0, pass.lastSeq + 1];
      await transaction.visit({ from, to: pass.lastSeq, onDamage: refuseDamage }, (entry) => {
        const verdict = pass.judge(entry, transaction);
        if (verdict !== "keep") {
          transaction.remove(entry, verdict === "expired");
          removed++;
        }
        if (++judged === MESSAGES_A_COMMIT) next = entry.seq + 1;
        return judged < MESSAGES_A_COMMIT;
      });
      from = next;
      this.#tellWatchers(judged);
      if (from <= pass.lastSeq) return;
      const { cleanSeq, horizons, overtaken } = pass.outcome(log.env.clock.now());
      transaction.addRecord({ type: "compaction", serial: transaction.controlState.nextSerial(), cleanSeq, horizons });
      finished = !overtaken;
    };
    do {
      this.#checkAbort(job);
      await this.#queue.transact((transaction) => (stands() ? judgeSome(transaction) : undefined), {
        passesHold: true,
      });
      job?.onProgress?.(Math.max(0, from - start), Math.max(0, pass.lastSeq + 1 - start));
    } while (from <= pass.lastSeq && stands());
    return { removed, finished };
  }

  /** A message that seems not to have arrived yet counts from when that was noticed. */
  async #oldestDirtyTime(cleanSeq: number): Promise<number> {
    const { log } = this.#stream;
    const now = log.env.clock.now();
    if (this.#oldestDirty?.cleanSeq !== cleanSeq || this.#oldestDirty.time > now) {
      const first = await this.#firstArrivedBy(Number.POSITIVE_INFINITY, cleanSeq + 1);
      const arrived = first && first.arrival > now ? await this.#firstArrivedBy(now, first.seq) : first;
      this.#oldestDirty = first && { cleanSeq, time: arrived?.arrival ?? now };
    }
    return this.#oldestDirty?.time ?? Number.POSITIVE_INFINITY;
  }

  /** Finds the first live message from a sequence on that had arrived by a time. */
  async #firstArrivedBy(time: number, start: number): Promise<{ seq: number; arrival: number } | undefined> {
    const { log } = this.#stream;
    let found: { seq: number; arrival: number } | undefined;
    for (let from = start, isAhead = false; !found && from <= log.catalog.lastSeq; ) {
      const block = log.catalog.blockAt(from);
      // Once timestamps are past the time, only a message whose timestamp was ahead of the clock can be the one.
      if (isAhead && block.oldestSkewed > time) from = block.lastSeq + 1;
      else {
        from = await log.scan({ from, to: block.lastSeq, afterRead: () => false }, ({ columns }, i) => {
          isAhead = true;
          if (columns.arrivalAt(i) <= time) found = { seq: columns.seqAt(i), arrival: columns.arrivalAt(i) };
          return !found;
        });
      }
    }
    return found;
  }

  #tellWatchers(examined: number): void {
    for (const watcher of this.#watchers) watcher(examined);
  }

  #checkAbort(job: Job | undefined): void {
    this.#stream.closing.throwIfAborted();
    job?.signal?.throwIfAborted();
  }
}
