// Decides when maintenance runs without being asked for: sealing, expiry, compaction, cold blocks and freeing space.

import type { Change } from "../../log/log.js";
import type { WritableLog } from "../../log/writable-log.js";
import { Alarm } from "../../util/alarm.js";
import type { StreamContext } from "../context.js";
import type { CommitQueue } from "../write/commit-queue.js";
import { ColdRewriter } from "./cold-rewriter.js";
import type { Compactor } from "./compactor.js";
import type { MaintenanceOperations } from "./operations.js";
import type { Reclaimer } from "./reclaimer.js";
import { CompactionThrottle } from "./throttle.js";

/** Rounds are at least this far apart, so that a busy stream's removals are dealt with in bulk. */
const ROUND_GAP_MS = 400;
const MAX_RETRY_MS = 60_000;
/** The steps that look at every block wait a round for each so many blocks, so their share of the time stays flat. */
const BLOCKS_A_ROUND = 2000;
/** On a quiet stream, the ids of one duplicate window are freed in at most this many rounds. */
const ROUNDS_A_WINDOW = 8;

/**
 * A stream's background work. Closed blocks are sealed, and dead ones dropped, at once. The rest is done in
 * rounds, each called for by a change or a deadline: with neither, there is no timer and no I/O.
 */
export class MaintenanceScheduler {
  readonly #stream: StreamContext<WritableLog>;
  readonly #queue: CommitQueue;
  readonly #compactor: Compactor;
  readonly #reclaimer: Reclaimer;
  readonly #coldRewriter: ColdRewriter;
  readonly #maintenance: MaintenanceOperations;
  readonly #throttle: CompactionThrottle;
  readonly #unwatch: () => void;
  #sealing: Promise<void> | undefined;
  #sealAgain = false;
  #seen: { active: number; floorBlock: number };
  #round: Promise<void> | undefined;
  #roundWanted = false;
  #roundsSinceFullRound = 0;
  /** The deadline of the next round allows for the ids in the duplicate window. */
  #plannedForIds = false;
  readonly #alarm: Alarm;
  /** What the alarm is set for, unless it is set for a round that was asked for. */
  #deadline: { time: number; setAt: number } | undefined;
  #retryMs = ROUND_GAP_MS;
  #activeSince: { number: number; time: number } | undefined;
  /** `maxLagMs` promises that old values leave the disk, not only the stream. This is when that falls due. */
  #scrubAt: number;
  #stopped = false;

  constructor(
    stream: StreamContext<WritableLog>,
    queue: CommitQueue,
    compactor: Compactor,
    reclaimer: Reclaimer,
    maintenance: MaintenanceOperations,
  ) {
    this.#stream = stream;
    this.#queue = queue;
    this.#compactor = compactor;
    this.#reclaimer = reclaimer;
    this.#coldRewriter = new ColdRewriter(stream);
    this.#maintenance = maintenance;
    this.#alarm = new Alarm(stream.log.env.clock, () => this.#onAlarm());
    this.#throttle = new CompactionThrottle(stream, queue, compactor, reclaimer);
    const { catalog } = stream.log;
    // The last process may have ended before it removed compacted values from the disk, so that is due at once.
    this.#scrubAt = Number.isFinite(stream.policies.compaction?.maxLagMs) ? 0 : Number.POSITIVE_INFINITY;
    this.#seen = { active: catalog.active.number, floorBlock: catalog.blockAt(catalog.floor).number };
    this.#unwatch = stream.log.watch((change) => this.#onChange(change));
  }

  /** Picks up what the last process left undone. */
  start(): void {
    if (this.#reclaimer.unsealed.length > 0) this.#sealSoon();
    this.wake();
  }

  /** Asks for a round soon. */
  wake(): void {
    this.#roundWanted = true;
    if (this.#round || this.#stream.log.isHalted) return;
    if (this.#deadline) this.#alarm.clear();
    this.#deadline = undefined;
    this.#alarm.ringWithin(this.#retryMs);
  }

  /** Resolves when the seals and drops that are under way are done, or have failed. */
  async drainSeals(): Promise<void> {
    const { log } = this.#stream;
    // This does not wait for `#sealing`, which may never end under constant appends.
    if (!log.isHalted) await this.#sealAndDrop().catch((error) => void log.failure(error, "sealing a block"));
    await log.rewritesDone();
  }

  /** Applies the limits, compacts if that is due, and scrubs. Returns when time alone will call for that again. */
  async scrub(tailsBefore: number): Promise<number> {
    await this.#round;
    await this.#maintenance.expireAndEvict();
    await this.#compactIfDue(() => this.#queue.exclusive(() => this.#queue.rotate()));
    return Math.min(await this.#maintenance.scrub(tailsBefore), this.#scrubAt, (await this.#compactor.due()).at);
  }

  /** Ends the round under way, and starts no more. */
  async stopRounds(): Promise<void> {
    this.#stopped = true;
    this.#alarm.stop();
    await this.#round;
    await this.#throttle.stopped();
  }

  /** Stops all background work, after finishing the seals that are due. */
  async stop(): Promise<void> {
    await this.stopRounds();
    this.#unwatch();
    await this.#sealing;
  }

  #onChange({ removed }: Change): void {
    const { log, policies } = this.#stream;
    const { catalog } = log;
    const [active, floorBlock] = [
      catalog.active.number,
      removed ? catalog.blockAt(catalog.floor).number : this.#seen.floorBlock,
    ];
    const blocksChanged = active !== this.#seen.active || floorBlock !== this.#seen.floorBlock;
    if (active !== this.#seen.active && !this.#stopped) this.#throttle.blockClosed();
    if (blocksChanged) {
      this.#seen = { active, floorBlock };
      this.#sealSoon();
    }
    const timed =
      policies.compaction ||
      (!this.#plannedForIds && log.oldestIdTime < Number.POSITIVE_INFINITY) ||
      policies.maxBlockAgeMs < Number.POSITIVE_INFINITY ||
      policies.expiry.dueAt(catalog) < Number.POSITIVE_INFINITY;
    if (blocksChanged || removed || timed) this.wake();
  }

  #sealSoon(): void {
    this.#sealAgain = true;
    this.#sealing ??= this.#sealWhileDue();
  }

  async #sealWhileDue(): Promise<void> {
    await this.#stream.log.env.clock.nextTurn();
    while (this.#sealAgain) {
      this.#sealAgain = false;
      await this.#attempt("sealing a block", () => this.#sealAndDrop());
    }
    this.#sealing = undefined;
  }

  async #sealAndDrop(): Promise<void> {
    await this.#reclaimer.dropBelowFloor();
    const checkpoint = (): Promise<void> => this.#stream.log.checkpointIfDue();
    // An opening after a crash reads every frame since the checkpoint, so that does not wait for a backlog of seals.
    await this.#reclaimer.sealClosed(checkpoint);
    await checkpoint();
  }

  #sleepUntil(time: number): void {
    const { env, isHalted } = this.#stream.log;
    if (time === Number.POSITIVE_INFINITY || isHalted) return;
    const now = env.clock.now();
    this.#deadline = { time, setAt: now };
    this.#alarm.ringWithin(
      Math.min(Math.max(ROUND_GAP_MS, time - now), env.clock.recheckMs ?? Number.POSITIVE_INFINITY),
    );
  }

  #onAlarm(): void {
    const deadline = this.#deadline;
    const now = this.#stream.log.env.clock.now();
    // If the clock has gone back, the deadline may be far too late, so a round works it out again.
    if (deadline && now < deadline.time && now >= deadline.setAt) this.#sleepUntil(deadline.time);
    else this.#startRound();
  }

  #startRound(): void {
    this.#roundWanted = false;
    this.#round = this.#runRound().then((nextAt) => {
      this.#round = undefined;
      if (this.#roundWanted) this.wake();
      else this.#sleepUntil(nextAt);
    });
  }

  /** Returns the time at which the next round is due. A step that fails does not hold up the others. */
  async #runRound(): Promise<number> {
    const { log } = this.#stream;
    const { clock } = log.env;
    const closeActive = (): Promise<void> => this.#queue.exclusive(() => this.#queue.rotate());
    const steps: Record<string, () => Promise<unknown>> = {
      "applying the stream's limits": () =>
        this.#maintenance.owesLimits ? this.#maintenance.enforceLimits() : this.#maintenance.expireAndEvict(),
      "closing a quiet block": async () => (await this.#activeExpiresAt()) <= clock.now() && closeActive(),
      "freeing ids": async () => log.forgetIds(),
    };
    let [sound, nextAt] = [true, Number.POSITIVE_INFINITY];
    const stepsOverAllBlocks: typeof steps = {
      compacting: () => this.#compactIfDue(closeActive),
      "freeing space": () => this.#reclaimer.freeSpace(closeActive),
      "keeping to maxDiskBytes": () => this.#queue.keepWithinCap(),
      // Blocks that have gone cold may now be small enough to merge.
      "rewriting cold blocks": async () => (await this.#coldRewriter.run()) && this.#reclaimer.rewriteWasteful(false),
      "writing the checkpoint": () => log.checkpointIfDue(),
      "planning upkeep": async () => {
        nextAt = await this.#nextDeadline();
      },
    };
    const isFullRound = ++this.#roundsSinceFullRound * BLOCKS_A_ROUND >= log.catalog.blocks.length;
    if (isFullRound) this.#roundsSinceFullRound = 0;
    else this.#roundWanted = true;
    for (const [doing, step] of Object.entries(isFullRound ? { ...steps, ...stepsOverAllBlocks } : steps))
      if (!this.#stopped && !(await this.#attempt(doing, step))) sound = false;
    this.#retryMs = sound ? ROUND_GAP_MS : Math.min(2 * this.#retryMs, MAX_RETRY_MS);
    return nextAt;
  }

  async #compactIfDue(closeActive: () => Promise<void>): Promise<void> {
    const { at, deadline } = await this.#compactor.due();
    const now = this.#stream.log.env.clock.now();
    if (at <= now) {
      this.#scrubAt = Math.min(this.#scrubAt, deadline);
      await this.#compactor.run();
    }
    if (this.#scrubAt > now) return;
    const { active } = this.#stream.log.catalog;
    if (active.storedMessages > active.messages) await closeActive();
    await this.#reclaimer.rewriteWasteful(true);
    this.#scrubAt = Number.POSITIVE_INFINITY;
  }

  async #nextDeadline(): Promise<number> {
    const { log, policies } = this.#stream;
    const { catalog } = log;
    const now = log.env.clock.now();
    const { windowMs } = policies.deduplication;
    let idsGoAt = Math.max(log.oldestIdTime + windowMs, now + windowMs / ROUNDS_A_WINDOW);
    this.#plannedForIds = idsGoAt < Number.POSITIVE_INFINITY;
    // A block that is mostly the ids of removed messages shrinks once those have left the window.
    for (const { idsBefore } of catalog.closed)
      if (idsBefore > 0 && idsBefore + windowMs > now) idsGoAt = Math.min(idsGoAt, idsBefore + windowMs);
    const compactAt = Math.min(this.#scrubAt, (await this.#compactor.due()).at);
    return Math.min(
      policies.expiry.dueAt(catalog),
      await this.#activeExpiresAt(),
      compactAt,
      this.#coldRewriter.dueAt,
      Math.ceil(idsGoAt),
    );
  }

  async #activeExpiresAt(): Promise<number> {
    const { log, policies } = this.#stream;
    const { active } = log.catalog;
    const first = active.knownSpans().find((span) => span.messages > 0);
    if (!first || policies.maxBlockAgeMs === Number.POSITIVE_INFINITY) return Number.POSITIVE_INFINITY;
    if (this.#activeSince?.number !== active.number) {
      const [part] = await active.read(first);
      const time = part && "columns" in part ? part.columns.arrivalAt(0) : first.lastTime;
      this.#activeSince = { number: active.number, time };
    }
    // If the clock was ahead at the first message, a later arrival or the present time is nearer the truth.
    this.#activeSince.time = Math.min(this.#activeSince.time, active.oldestSkewed, log.env.clock.now());
    return this.#activeSince.time + policies.maxBlockAgeMs;
  }

  /** Returns whether the work succeeded. A failure is reported and tried again later, unless it was a bug. */
  async #attempt(doing: string, work: () => Promise<unknown>): Promise<boolean> {
    if (this.#stream.log.isHalted) return false;
    try {
      await work();
      return true;
    } catch (error) {
      this.#stream.log.report(error, doing);
      this.wake();
      return false;
    }
  }
}
