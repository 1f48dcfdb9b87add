import type { Job } from "../../api/stream.js";
import { sameSetting } from "../../block/compression.js";
import type { Block } from "../../log/blocks/block.js";
import { refuseDamage } from "../../log/blocks/damage.js";
import { SealedBlock } from "../../log/blocks/sealed-block.js";
import { dropTrimmedTails } from "../../log/recovery/torn-tail.js";
import type { RewriteOptions } from "../../log/write/rewriter.js";
import { codeOf, StoreError } from "../../message/errors.js";
import type { SubjectFilter } from "../../message/subjects.js";
import type { Policies } from "../../policy/policies.js";
import { eachStep } from "../../util/job.js";
import type { WritableContext } from "../context.js";
import type { Admission } from "../write/admission.js";
import type { SpaceManager } from "../write/space.js";
import type { Compactor } from "./compactor.js";
import type { Reclaimer } from "./reclaimer.js";

export interface Workers {
  admission: Admission;
  space: SpaceManager;
  compactor: Compactor;
  reclaimer: Reclaimer;
}

/** Whether `recompress` would rewrite a block. The "producer" setting keeps whatever is there. */
export function isOutdated(block: Block, { compression }: Policies): boolean {
  return (
    block.sealed &&
    block.messages > 0 &&
    compression.compression !== "producer" &&
    !sameSetting(block.setting, compression)
  );
}

/** The work on a stream's files that its user asks for. */
export class MaintenanceOperations {
  /** The config has changed, and the removals that it calls for are not yet all made. */
  owesLimits = false;
  readonly #stream: WritableContext;
  readonly #workers: Workers;

  constructor(stream: WritableContext, workers: Workers) {
    this.#stream = stream;
    this.#workers = workers;
  }

  /** Brings the stream within limits that may have been lowered. */
  async enforceLimits(): Promise<void> {
    const { log, changes, policies } = this.#stream;
    const { admission, space } = this.#workers;
    this.owesLimits = true;
    await changes.transact(
      async (transaction) => {
        // In JetStream's order, which is the reverse of an append's.
        await admission.enforce(transaction, log.env.clock.now());
        await this.#stream.policies.limits.trimAllSubjects(transaction);
      },
      { needsSubjects: policies.limits.perSubject },
    );
    if (policies.diskBudget) await changes.exclusive(() => space.stayWithinBudget());
    this.owesLimits = policies !== this.#stream.policies;
  }

  async seal(): Promise<void> {
    await this.#closeActiveIf((active) => active.storedMessages > 0);
    await this.#workers.reclaimer.sealClosed();
    const { catalog } = this.#stream.log;
    for (const block of catalog.closed.filter(({ sealed }) => !sealed)) {
      for (const damage of block.damage) if (block.isLoss(damage, catalog.floor)) refuseDamage(damage);
    }
  }

  async compact(job: Job | undefined): Promise<void> {
    const { changes, log, policies } = this.#stream;
    if (!policies.compaction) {
      throw new StoreError(
        "INVALID_CONFIG",
        "This stream is not compacted. Turn that on first, with update({ compaction: {} }).",
      );
    }
    await changes.transact((transaction) => this.#workers.admission.enforce(transaction, log.env.clock.now()));
    await this.#closeActiveIf((active) => active.storedMessages > 0);
    await this.#workers.compactor.run(job);
    await this.reclaim({ signal: job?.signal });
  }

  async reclaim(job: Job | undefined): Promise<void> {
    const { reclaimer } = this.#workers;
    await reclaimer.dropBelowFloor();
    await this.#closeActiveIf((active) => active.storedMessages > active.messages || reclaimer.activeIsWasteful);
    await reclaimer.dropBelowFloor();
    await reclaimer.rewriteWasteful(true, job);
    await reclaimer.sealClosed();
  }

  /** Unlinks the blocks that hold no live message below the floor, the active one included. */
  async dropRemoved(): Promise<void> {
    const { reclaimer } = this.#workers;
    if (reclaimer.pins > 0) return;
    await reclaimer.dropBelowFloor();
    const isSpent = (active: Block): boolean => active.messages === 0 && reclaimer.activeIsWasteful;
    if (!isSpent(this.#stream.log.catalog.active)) return;
    await this.#closeActiveIf(isSpent);
    await reclaimer.dropBelowFloor();
  }

  async recompress(job: Job | undefined): Promise<void> {
    const { policies } = this.#stream;
    await this.#workers.reclaimer.sealClosed();
    await this.#rewriteAll((block) => isOutdated(block, policies), { setting: policies.compression }, job);
  }

  /** Rewrites every block that still holds a removed message in this range, so that no file has its bytes. */
  async erase(firstSeq: number, lastSeq: number, filter?: SubjectFilter): Promise<void> {
    const { log } = this.#stream;
    const holdsRemoved = async (block: Block): Promise<boolean> => {
      if (
        block.firstSeq > lastSeq ||
        block.lastSeq < firstSeq ||
        (block.storedMessages === block.messages && block.damage.length === 0)
      )
        return false;
      const [first, last] = filter && block instanceof SealedBlock ? await block.rangeOf(filter) : [0, 0];
      return first <= last;
    };
    try {
      await dropTrimmedTails(log.env);
      await this.#workers.reclaimer.dropBelowFloor();
      await this.#closeActiveIf(holdsRemoved);
      await this.#rewriteAll(holdsRemoved, {}, undefined, false);
      await log.rewriter.finishCleanup();
    } catch (error) {
      const code = codeOf(error);
      if (code !== "DISK_FULL" && code !== "CORRUPT" && code !== "STREAM_FULL") throw error;
      const problem = `The messages are removed, but their bytes are not yet erased. ${(error as Error).message}`;
      throw new StoreError(code, `${problem} Then make the same call again.`, { cause: (error as Error).cause });
    }
  }

  /** Rewrites whatever is still in clear, once the store has a key. */
  async encrypt(job: Job | undefined): Promise<void> {
    const { log, changes } = this.#stream;
    await changes.exclusive(() => (log.catalog.active.header.encrypted ? undefined : log.rotate()));
    await this.#rewriteAll((block) => !block.header.encrypted, {}, job);
    await log.rewriter.renewCheckpoint();
    await dropTrimmedTails(log.env);
  }

  /** Mends the blocks that `verify` has found damaged, and gives up what cannot be mended. */
  async repair(): Promise<void> {
    const { log, changes } = this.#stream;
    await changes.exclusive(async () => {
      await log.recomputeTotals();
      if (log.catalog.active.damage.length > 0) await log.rotate();
    });
    for (const block of log.catalog.closed.filter(({ damage }) => damage.length > 0)) {
      const healable = block.damage.every((damage) => damage.healable);
      if (healable && block instanceof SealedBlock && (await block.heal())) {
        await log.rewriter.saveHealed(block);
        block.damage = [];
      } else if ((await log.rewriter.rewrite([block], { giveUp: true })) && healable) {
        log.env.emit({ type: "healed", stream: log.env.name, file: block.path });
      }
    }
    await log.rewriter.renewCheckpoint();
  }

  #closeActiveIf(wanted: (active: Block) => boolean | Promise<boolean>): Promise<void> {
    const { log, changes } = this.#stream;
    return changes.exclusive(async () => {
      if (await wanted(log.catalog.active)) await this.#workers.space.rotate();
    });
  }

  /** Goes by index, not by block, since scheduler may replace a block before its turn comes. */
  async #rewriteAll(
    wanted: (block: Block) => boolean | Promise<boolean>,
    options: RewriteOptions,
    job: Job | undefined,
    abortable = true,
  ): Promise<void> {
    const { log, closing } = this.#stream;
    const indexes: number[] = [];
    for (const block of log.catalog.closed) if ((await wanted(block)) || block.retired) indexes.push(block.index);
    await eachStep(indexes, job, async (index) => {
      if (abortable) closing.throwIfAborted();
      for (;;) {
        const block = log.catalog.blocks.find(({ header }) => header.index <= index && index <= header.lastIndex);
        if (!block) return;
        const rewrite = await wanted(block);
        if (rewrite ? await log.rewriter.rewrite([block], options) : !block.retired) return;
      }
    });
  }
}
