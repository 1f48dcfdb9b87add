// The work on a stream that the application asks for by name, such as purge, seal, compact and repair.

import type { Job } from "../../api/stream.js";
import type { Entry } from "../../block/columns/row.js";
import { refuseDamage } from "../../log/blocks/damage.js";
import type { RewriteOptions } from "../../log/settings.js";
import type { CallId, Outcome } from "../../log/state/receipts.js";
import { dropTailsBefore, dropTrimmedTails } from "../../log/torn-tail.js";
import type { BlockView } from "../../log/views.js";
import type { WritableLog } from "../../log/writable-log.js";
import type { Transaction } from "../../log/write/transaction.js";
import { codeOf, StoreError } from "../../message/errors.js";
import type { SubjectFilter } from "../../message/subjects.js";
import { type Purge, removeEntries } from "../../policy/purge.js";
import { isOutdated, settingFor } from "../../policy/recompression.js";
import { staleFrom } from "../../policy/scrubbing.js";
import { eachStep } from "../../util/job.js";
import { firstWhere } from "../../util/search.js";
import type { StreamContext } from "../context.js";
import type { Admission } from "../write/admission.js";
import type { CommitQueue } from "../write/commit-queue.js";
import { earlierOutcome, refuseIfOvertaken } from "../write/once.js";
import type { Compactor } from "./compactor.js";
import type { Reclaimer } from "./reclaimer.js";

type Removal = Pick<Outcome, "removed" | "lastSeq">;

export class MaintenanceOperations {
  readonly #stream: StreamContext<WritableLog>;
  readonly #queue: CommitQueue;
  readonly #admission: Admission;
  readonly #compactor: Compactor;
  readonly #reclaimer: Reclaimer;
  readonly #subjectsMayExceed: () => boolean;
  #owesLimits = false;
  /** Tails are trimmed only while a stream is opened. */
  #mayHaveTails = true;

  /** `subjectsMayExceed` tells whether any subject may have more messages than the limit for each. */
  constructor(
    stream: StreamContext<WritableLog>,
    queue: CommitQueue,
    admission: Admission,
    compactor: Compactor,
    reclaimer: Reclaimer,
    subjectsMayExceed: () => boolean,
  ) {
    this.#subjectsMayExceed = subjectsMayExceed;
    this.#stream = stream;
    this.#queue = queue;
    this.#admission = admission;
    this.#compactor = compactor;
    this.#reclaimer = reclaimer;
  }

  /** Whether the config has changed, and the removals that it calls for are not yet all made. */
  get owesLimits(): boolean {
    return this.#owesLimits;
  }

  /** Records that the stream may be over its limits until `enforceLimits` has run. */
  limitsChanged(): void {
    this.#owesLimits = true;
  }

  /** Removes the messages that have expired or are over the limits of the whole stream. */
  expireAndEvict(): Promise<void> {
    return this.#queue.transact((transaction) =>
      this.#admission.enforce(transaction, this.#stream.log.env.clock.now()),
    );
  }

  /** Brings the stream within limits that may have been lowered. */
  async enforceLimits(): Promise<void> {
    const { log, policies } = this.#stream;
    this.#owesLimits = true;
    await this.#queue.transact(async (transaction) => {
      // As in JetStream, the stream's limits apply before the limit for each subject. An append does the reverse.
      await this.#admission.enforce(transaction, log.env.clock.now());
      const { limits } = this.#stream.policies;
      if (!limits.perSubject || this.#subjectsMayExceed()) await limits.trimAllSubjects(transaction);
    });
    await this.#queue.keepWithinCap();
    this.#owesLimits = policies !== this.#stream.policies;
  }

  /** Returns whether there was such a message. The limits apply first, so that an expired one does not count. */
  async delete(seq: number, erase: boolean | undefined, callId?: CallId): Promise<boolean> {
    const { removed } = await this.#once(callId, async (transaction) => {
      await this.#admission.enforce(transaction, this.#stream.log.env.clock.now());
      const found: Entry[] = [];
      await transaction.visit({ from: seq, to: seq, onDamage: refuseDamage }, (entry) => {
        found.push(entry);
        return false;
      });
      await removeEntries(transaction, found, Boolean(this.#stream.policies.compaction), false);
      return { removed: found.length, lastSeq: seq };
    });
    if (removed > 0) this.#tellOfDeletion((each) => each === seq);
    if (erase) await this.#erase(seq, seq);
    return removed > 0;
  }

  /** Returns how many messages were removed. */
  async purge(purge: Purge, erase: boolean | undefined, callId?: CallId): Promise<number> {
    let isPurged: ((seq: number) => boolean) | undefined;
    const { removed, lastSeq } = await this.#once(callId, async (transaction) => {
      purge.checkAgainst(transaction);
      await this.#admission.enforce(transaction, this.#stream.log.env.clock.now());
      const floorBefore = transaction.floor;
      const removed = await purge.carryOut(transaction, Boolean(this.#stream.policies.compaction));
      const { floor, removedSeqs } = transaction;
      if (removed > 0) isPurged = (seq) => seq >= floorBefore && (seq < floor || removedSeqs.has(seq));
      return { removed, lastSeq: purge.lastSeq };
    });
    if (isPurged) this.#tellOfDeletion(isPurged);
    if (erase) await this.#erase(0, lastSeq, purge.filter);
    // An application that purges a full disk needs the room at once.
    else await this.#dropRemoved().catch((error) => this.#stream.log.report(error, "freeing space"));
    return removed;
  }

  async seal(): Promise<void> {
    await this.#closeActiveIf((active) => active.storedMessages > 0);
    await this.#reclaimer.sealClosed();
    const { catalog } = this.#stream.log;
    for (const block of catalog.unsealed) {
      for (const damage of block.damage) if (block.isLoss(damage, catalog.floor)) refuseDamage(damage);
    }
  }

  async compact(job: Job | undefined): Promise<void> {
    if (!this.#stream.policies.compaction) {
      throw new StoreError(
        "INVALID_CONFIG",
        "This stream is not compacted. Turn that on first, with update({ compaction: {} }).",
      );
    }
    await this.expireAndEvict();
    await this.#closeActiveIf((active) => active.storedMessages > 0);
    await this.#compactor.run(job);
    await this.reclaim({ signal: job?.signal });
  }

  async reclaim(job: Job | undefined): Promise<void> {
    await this.#reclaimer.dropBelowFloor();
    await this.#closeActiveIf((active) => active.storedMessages > active.messages || this.#reclaimer.activeIsWasteful);
    await this.#reclaimer.dropBelowFloor();
    await this.#reclaimer.rewriteWasteful(true, job);
    await this.#reclaimer.sealClosed();
  }

  #tellOfDeletion(isDeleted: (seq: number) => boolean): void {
    for (const listener of this.#stream.deletionListeners) listener(isDeleted);
  }

  /** Unlinks the blocks that hold no live message below the floor, the active one included. */
  async #dropRemoved(): Promise<void> {
    await this.#reclaimer.dropBelowFloor();
    const isSpent = (active: BlockView): boolean => active.messages === 0 && this.#reclaimer.activeIsWasteful;
    if (!isSpent(this.#stream.log.catalog.active)) return;
    await this.#closeActiveIf(isSpent);
    await this.#reclaimer.dropBelowFloor();
  }

  /** Takes removed messages, lapsed ids and old tails off the disk. Returns when more of them will be there. */
  async scrub(tailsBefore: number): Promise<number> {
    const { log, policies } = this.#stream;
    const { catalog, env } = log;
    const now = env.clock.now();
    const staleAt = (block: BlockView): Promise<number> =>
      staleFrom(block, catalog.floor, policies.deduplication.windowMs);
    const isStale = async (block: BlockView): Promise<boolean> => (await staleAt(block)) <= now;
    this.#mayHaveTails &&= !(await dropTailsBefore(env, tailsBefore));
    await this.#closeActiveIf(isStale);
    await this.#reclaimer.dropBelowFloor();
    await this.#rewriteAll(catalog.closed, isStale, () => ({}), undefined);
    let next = this.#mayHaveTails ? now : policies.expiry.dueAt(catalog);
    for (const block of [...catalog.blocks]) next = Math.min(next, await staleAt(block));
    return next;
  }

  async recompress(job: Job | undefined): Promise<void> {
    const { log, policies } = this.#stream;
    await this.#reclaimer.sealClosed();
    const now = log.env.clock.now();
    const optionsFor = (block: BlockView): RewriteOptions => ({ setting: settingFor(block, policies, now) });
    await this.#rewriteAll(log.catalog.closed, (block) => isOutdated(block, policies, now), optionsFor, job);
  }

  /** Rewrites every block that still holds a removed message in this range, so that no file has its bytes. */
  async #erase(firstSeq: number, lastSeq: number, filter?: SubjectFilter): Promise<void> {
    const { log } = this.#stream;
    const holdsRemoved = async (block: BlockView): Promise<boolean> => {
      if (
        block.firstSeq > lastSeq ||
        block.lastSeq < firstSeq ||
        (block.storedMessages === block.messages && block.damage.length === 0)
      )
        return false;
      return !filter || block.mayMatch(filter);
    };
    try {
      await dropTrimmedTails(log.env);
      await this.#reclaimer.dropBelowFloor();
      await this.#closeActiveIf(holdsRemoved);
      const { catalog } = log;
      const end = Math.min(catalog.positionOf(lastSeq) + 1, catalog.blocks.length - 1);
      await this.#rewriteAll(
        catalog.blocks.slice(catalog.positionOf(firstSeq), end),
        holdsRemoved,
        () => ({}),
        undefined,
        false,
      );
      await log.finishCleanup();
    } catch (error) {
      const code = codeOf(error);
      if (code !== "DISK_FULL" && code !== "CORRUPT" && code !== "STREAM_FULL") throw error;
      const problem = `The messages are removed, but their bytes are not yet erased. ${(error as Error).message}`;
      throw new StoreError(code, `${problem} Then make the same call again.`, { cause: (error as Error).cause });
    }
  }

  /** Rewrites whatever is still in clear, once the store has a key. */
  async encrypt(job: Job | undefined): Promise<void> {
    const { log } = this.#stream;
    await this.#queue.exclusive(() => (log.catalog.active.header.encrypted ? undefined : log.rotate()));
    await this.#rewriteAll(
      log.catalog.closed,
      (block) => !block.header.encrypted,
      () => ({}),
      job,
    );
    await log.renewCheckpoint();
    await dropTrimmedTails(log.env);
  }

  /** Mends the blocks that `verify` has found damaged, and gives up what cannot be mended. */
  async repair(): Promise<void> {
    const { log } = this.#stream;
    await this.#queue.exclusive(async () => {
      await log.recomputeTotals();
      if (log.catalog.active.damage.length > 0) await log.rotate();
    });
    for (const block of log.catalog.closed.filter(({ damage }) => damage.length > 0)) {
      const healable = block.damage.every((damage) => damage.healable);
      if (healable && (await log.heal(block))) continue;
      if ((await log.rewrite([block], { giveUp: true })) && healable) {
        log.env.emit({ type: "healed", stream: log.env.name, file: block.path });
      }
    }
    await log.renewCheckpoint();
  }

  /** A call that removed nothing has a receipt too, since a repeat of it might find something. */
  #once(
    callId: CallId | undefined,
    remove: (transaction: Transaction) => Promise<Removal>,
  ): Removal | Promise<Removal> {
    const done = earlierOutcome(this.#stream.log, callId);
    if (done) return done;
    refuseIfOvertaken(callId);
    this.#queue.checkBacklog();
    return this.#queue.transact(async (transaction) => {
      const removal = await remove(transaction);
      if (callId)
        transaction.addReceipt(callId, { ...removal, firstSeq: 0, skipped: [] }, this.#stream.log.env.clock.now());
      return removal;
    });
  }

  #closeActiveIf(wanted: (active: BlockView) => boolean | Promise<boolean>): Promise<void> {
    const { log } = this.#stream;
    return this.#queue.exclusive(async () => {
      if (await wanted(log.catalog.active)) await this.#queue.rotate();
    });
  }

  /** Rewrites the wanted blocks. It finds each by number, since background maintenance may replace a block meanwhile. */
  async #rewriteAll(
    closed: readonly BlockView[],
    wanted: (block: BlockView) => boolean | Promise<boolean>,
    optionsFor: (block: BlockView) => RewriteOptions,
    job: Job | undefined,
    abortable = true,
  ): Promise<void> {
    const { log, closing } = this.#stream;
    const numbers: number[] = [];
    for (const block of closed) if ((await wanted(block)) || block.retired) numbers.push(block.number);
    await eachStep(numbers, job, async (number) => {
      if (abortable) closing.throwIfAborted();
      for (;;) {
        const { blocks } = log.catalog;
        const block = blocks[firstWhere(blocks.length, (at) => blocks[at].header.lastNumber >= number)];
        if (!block || block.number > number) return;
        const rewrite = await wanted(block);
        if (rewrite ? await log.rewrite([block], optionsFor(block)) : !block.retired) return;
      }
    });
  }
}
