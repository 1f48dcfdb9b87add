// Keeps a store's whole folder within `maxDiskBytes` at its peak, by sharing the room out among its streams.

import { PAGE_BYTES } from "../block/sealed/trailer.js";
import type { Environment } from "../log/environment.js";
import { codeOf, StoreError } from "../message/errors.js";
import { blockSizeOf } from "../policy/config.js";
import { allocated } from "../policy/disk-budget.js";
import { checkBudget, EMPTY_STREAM_BYTES, headroomOf, rewriteRoom, STORE_BYTES } from "../policy/store-budget.js";
import type { BudgetMember } from "../stream/maintenance/budget-member.js";
import type { Budget, Claim } from "../stream/write/budget-share.js";
import { Semaphore } from "../util/semaphore.js";
import { measureOtherFiles, type OtherFiles } from "./usage/other-files.js";

/** While streams grow, the folder is searched this often for files that other programs have put there. */
const MEASURE_EVERY_MS = 10_000;
const NO_CLAIM: Claim = { bytes: () => 0, blockBytes: () => 0, take: () => {} };

/**
 * Invariant: the streams' shares, the other files and the temporary file of the one rewrite that may run never add up
 * to more than the budget. A claim is granted only if room for that rewrite, and some headroom, are left after it.
 */
export class StoreBudget implements Budget {
  readonly maxDiskBytes: number;
  readonly #env: Environment;
  readonly #dir: string;
  readonly #members = new Map<string, BudgetMember>();
  /** One claim at a time frees space. */
  readonly #freeing = new Semaphore();
  #others: OtherFiles = { leftoverBytes: 0, closedStreams: new Map() };
  /** When the other files were last measured, unless something is known to have changed them since. */
  #measuredAt: number | undefined;
  /** Room that is held for streams and consumers that are being created. */
  #heldBytes = 0;
  /** Until every stream is open, it is not known which is the largest, so nothing is evicted. */
  #isStarted = false;
  /** The store was found over its budget, and is still being brought down. */
  #isShrinking = false;

  constructor(env: Environment, dir: string, maxDiskBytes: number) {
    this.#env = env;
    this.#dir = dir;
    this.maxDiskBytes = maxDiskBytes;
  }

  /** It is negative if the store is over its budget. */
  get #freeBytes(): number {
    return (
      this.maxDiskBytes - this.#otherBytes - this.#sum(({ share, tempBytes }) => share.bytes + allocated(tempBytes))
    );
  }

  get stepBytes(): number {
    return Math.max(PAGE_BYTES, this.maxDiskBytes / 32 / Math.max(1, this.#members.size));
  }

  /**
   * Has the streams opened, and brings the store within the budget. A budget that `isNew` is refused if it is too
   * small, before any message is evicted. One that the store has worked under is not, so that a full store opens.
   */
  async start(openStreams: () => Promise<unknown>, isNew: boolean): Promise<void> {
    await this.#measure();
    await openStreams();
    await this.#freeing.run(async () => {
      await this.#measure();
      this.#isShrinking = this.#freeBytes < 0;
      await this.#reclaim(NO_CLAIM, []);
      if (isNew) this.#check();
      this.#isStarted = true;
    });
    // A store must open on a full or failing disk, so that something can be removed.
    await this.grant(NO_CLAIM).catch(
      (error) => codeOf(error) === "STREAM_FULL" || this.#env.emit({ type: "error", error }),
    );
    this.#isShrinking = false;
  }

  join(member: BudgetMember): void {
    this.#members.set(member.name, member);
    this.#others.closedStreams.delete(member.name);
    // Recovery may have kept a torn tail aside.
    this.filesChanged();
  }

  /** The stream's files count as they stand until the folder is measured again. */
  leave(name: string): void {
    const member = this.#members.get(name);
    if (member) this.#others.closedStreams.set(name, member.share.bytes);
    this.#members.delete(name);
    this.filesChanged();
  }

  /** Has the folder measured before the next claim. */
  filesChanged(): void {
    this.#measuredAt = undefined;
  }

  /** Holds room for a stream or a consumer while `create` makes it. By its end, a share must have taken that over. */
  async withRoom<T>(bytes: number, create: () => Promise<T>): Promise<T> {
    const take = (): void => {
      this.#heldBytes += bytes;
    };
    await this.grant({ bytes: () => bytes, blockBytes: () => 0, take });
    try {
      return await create();
    } finally {
      this.#heldBytes -= bytes;
    }
  }

  grantAtOnce(claim: Claim): boolean {
    const isGranted = !this.#isStarted || (!this.#mustMeasure && this.#shortfall(claim) <= 0);
    if (isGranted) claim.take();
    return isGranted;
  }

  hasRoomFor(bytes: number): boolean {
    return this.#shortfall(NO_CLAIM) + bytes <= headroomOf(this.maxDiskBytes) / 2;
  }

  admitsRewrite(fileBytes: number, grows: boolean): boolean {
    if (allocated(fileBytes) <= this.#freeBytes) return true;
    for (const { share } of this.#members.values()) share.forgetCounts();
    const freeBytes = this.#freeBytes;
    // A store that is over its budget already can get back under it only by rewriting.
    return allocated(fileBytes) <= freeBytes || ((freeBytes < 0 || this.#isShrinking) && !grows);
  }

  async grant(claim: Claim): Promise<void> {
    if (this.grantAtOnce(claim)) return;
    await this.#freeing.run(async () => {
      if (this.#mustMeasure) await this.#measure();
      const failures: unknown[] = [];
      const spent = new Set<BudgetMember>();
      // Other streams go on taking room while this claim waits, so it is granted only in the turn in which it fits.
      for (let round = 0; this.#shortfall(claim) > 0; round++) {
        if (round === 0) await this.#reclaim(claim, failures);
        else if (!(await this.#evict(claim, spent, failures))) throw failures[0] ?? this.#refusal(claim);
      }
      claim.take();
    });
  }

  get #mustMeasure(): boolean {
    return this.#measuredAt === undefined || Math.abs(this.#env.clock.now() - this.#measuredAt) >= MEASURE_EVERY_MS;
  }

  get #otherBytes(): number {
    const { leftoverBytes, closedStreams } = this.#others;
    return [...closedStreams.values()].reduce(
      (sum, bytes) => sum + bytes,
      STORE_BYTES + leftoverBytes + this.#heldBytes,
    );
  }

  async #measure(): Promise<void> {
    const { files, clock } = this.#env;
    this.#measuredAt = clock.now();
    try {
      this.#others = await measureOtherFiles(files, this.#dir, (name) => this.#members.has(name));
    } catch (error) {
      this.#measuredAt = undefined;
      throw error;
    }
  }

  /** How many bytes must be freed before the claim fits. The streams that are `emptied` count as if they had no messages. */
  #shortfall(claim: Claim, emptied: (member: BudgetMember) => boolean = () => false): number {
    let [bytes, largest, temp] = [this.#otherBytes + claim.bytes(), claim.blockBytes(), 0];
    for (const member of this.#members.values()) {
      const { share } = member;
      const isEmpty = emptied(member);
      bytes += isEmpty ? share.emptyBytes : share.bytes;
      largest = Math.max(largest, member.blockSizeUnder(this.maxDiskBytes), isEmpty ? 0 : share.largestBlockBytes);
      temp += allocated(member.tempBytes);
    }
    return bytes + Math.max(temp, rewriteRoom(largest)) + headroomOf(this.maxDiskBytes) - this.maxDiskBytes;
  }

  /** Frees dead bytes, from the largest stream down, until the claim fits. */
  async #reclaim(claim: Claim, failures: unknown[]): Promise<void> {
    const isEnough = (): boolean => this.#shortfall(claim) <= 0;
    for (const { share } of this.#members.values()) share.forgetCounts();
    for (const member of this.#largestFirst()) {
      if (isEnough()) return;
      await member.reclaim(isEnough).catch((error) => note(failures, error));
    }
  }

  /** Evicts from the largest stream that allows it. Returns false, having evicted nothing, if the claim can never fit. */
  async #evict(claim: Claim, spent: Set<BudgetMember>, failures: unknown[]): Promise<boolean> {
    const canEvict = (member: BudgetMember): boolean => member.mayEvict && !spent.has(member);
    const [largest, second] = this.#largestFirst().filter(canEvict);
    if (!largest || this.#shortfall(claim, canEvict) > 0) return false;
    // A little more is evicted than is needed, so that the next claims are granted at once.
    const wanted = this.#shortfall(claim) + headroomOf(this.maxDiskBytes) / 2;
    const lead = this.#sizeOf(largest) - (second ? this.#sizeOf(second) : 0);
    if (!(await largest.evict(Math.min(wanted, lead)).catch((error) => note(failures, error)))) spent.add(largest);
    return true;
  }

  #refusal(claim: Claim): StoreError {
    const cap = `the store's maxDiskBytes (${this.maxDiskBytes})`;
    if (
      claim.blockBytes() > blockSizeOf({ blockSize: this.maxDiskBytes }, this.maxDiskBytes) &&
      this.#shortfall(claim, () => true) > 0
    ) {
      const problem = `This append, and a copy while it is sealed, do not fit ${cap}`;
      return new StoreError("MESSAGE_TOO_LARGE", `${problem}. Append less at a time, or raise it.`);
    }
    const problem = `There is no room under ${cap}, and what is left is never evicted`;
    const what = 'workqueues, buckets, streams with discard: "new", and files that are not the store\'s';
    return new StoreError("STREAM_FULL", `${problem}: ${what}. Consume or remove messages, or raise it.`);
  }

  #check(): void {
    const members = [...this.#members.values()];
    const kept = members.filter(({ mayEvict }) => !mayEvict);
    const journalBytes = this.#sum(({ share }) => share.journalBytes);
    const streamBytes = this.#sum(({ share, mayEvict }) => (mayEvict ? share.emptyBytes : share.bytes)) - journalBytes;
    checkBudget(this.maxDiskBytes, {
      bytes: this.#otherBytes - STORE_BYTES + Math.max(EMPTY_STREAM_BYTES, streamBytes),
      journalBytes,
      largestBlockBytes: kept.reduce((most, { share }) => Math.max(most, share.largestBlockBytes), 0),
      blockSizeUnder: (budget) =>
        members.reduce((most, member) => Math.max(most, member.blockSizeUnder(budget)), blockSizeOf({}, budget)),
    });
  }

  /** A block from before the budget was set costs its size twice, as there must be room to rewrite it. */
  #sizeOf(member: BudgetMember): number {
    const { bytes, largestBlockBytes } = member.share;
    return bytes + Math.max(0, largestBlockBytes - member.blockSizeUnder(this.maxDiskBytes));
  }

  #largestFirst(): BudgetMember[] {
    const sizes = [...this.#members.values()].map((member) => ({ member, bytes: this.#sizeOf(member) }));
    return sizes.sort((a, b) => b.bytes - a.bytes).map(({ member }) => member);
  }

  #sum(bytesOf: (member: BudgetMember) => number): number {
    return [...this.#members.values()].reduce((sum, member) => sum + bytesOf(member), 0);
  }
}

/** A stream that has closed meanwhile has simply nothing to give. */
function note(failures: unknown[], error: unknown): void {
  if (codeOf(error) !== "CLOSED") failures.push(error);
}
