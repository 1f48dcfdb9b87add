// One `maxDiskBytes`, over one stream or over all of a store's. It grants room, and frees and evicts to find it.

import { PAGE_BYTES } from "../block/sealed/trailer.js";
import type { Clock } from "../disk/clock.js";
import type { Reserve } from "../disk/reserve.js";
import { codeOf, type StoreError } from "../message/errors.js";
import { KeyedHeap } from "../util/keyed-heap.js";
import { Semaphore } from "../util/semaphore.js";
import { allocated, rewriteRoom } from "./costs.js";

/** What a stream counts for under a budget. */
export interface Charge {
  /** The most that its folder may come to hold, apart from the temporary file of a rewrite. */
  bytes: number;
  /** What `bytes` would be if every message went. */
  emptyBytes: number;
  /** The room that it may take to empty the stream, which only requests that make room may use. */
  setAsideBytes: number;
  tempBytes: number;
  blockSize: number;
  largestBlockBytes: number;
  mayEvict: boolean;
  /** When it next has messages to expire. */
  expiresAt: number;
}

/** How a stream gives room back. */
export interface Evictor {
  /** Frees what can be freed without losing a message, until `isEnough` says so. If `isUrgent`, any page is worth it. */
  reclaim(isEnough: () => boolean, isUrgent: boolean): Promise<void>;
  /** Evicts the oldest blocks that take about this many bytes, and one at least. Returns false if there is none. */
  evict(fileBytes: number): Promise<boolean>;
}

/** A stream, as a budget sees it. It calls `changed` whenever its charge may be different. */
export interface Member extends Evictor {
  charge(): Charge;
}

/** A request for room. Its sizes are asked for again after each step that frees space. */
export interface RoomRequest {
  bytes(): number;
  /** The size of the block that it is for, which must be possible to rewrite. */
  blockBytes(): number;
  /** It is a step in emptying the store, so it may use what is set aside, and half of the headroom. */
  makesRoom?: boolean;
  /** Runs at the instant at which the room is there. */
  take(): void;
}

/** All that differs between a stream's budget and the store's. */
export interface Terms {
  readonly maxDiskBytes: number;
  /** The room that requests leave free. */
  readonly headroomBytes: number;
  /** Whether it evicts even for a request that would not fit if every message went. */
  readonly evictsRegardless: boolean;
  /** The files under the cap that belong to no member. */
  readonly others?: { readonly bytes: number; readonly isStale: boolean; measure(): Promise<void> };
  /** It holds part of what is set aside on the disk, under the cap. */
  readonly reserve?: Reserve;
  refusal(request: RoomRequest): StoreError;
}

export const NO_REQUEST: RoomRequest = { bytes: () => 0, blockBytes: () => 0, take: () => {} };

/**
 * Invariant: the charges, the other files and the temporary file of the one rewrite that may run never add up to more
 * than the cap. A request is granted only if room for that rewrite, and the headroom, are left after it.
 *
 * It keeps running totals and heaps, and asks again only the members that have changed, so no call looks at them all.
 */
export class Budget {
  readonly #clock: Clock;
  readonly #terms: Terms;
  readonly #charges = new Map<Member, Charge | undefined>();
  readonly #changed = new Set<Member>();
  /** `keptBytes` is what would be left if all that may be evicted went. */
  readonly #totals = { bytes: 0, keptBytes: 0, emptyBytes: 0, setAsideBytes: 0, tempBytes: 0 };
  // All but the last of these have negated sizes for keys, so that the largest comes first.
  readonly #byLargestBlock = new KeyedHeap<Member>();
  readonly #byLargestKeptBlock = new KeyedHeap<Member>();
  readonly #evictable = new KeyedHeap<Member>();
  /** The members that have changed since they were last found to have no dead bytes. */
  readonly #reclaimable = new KeyedHeap<Member>();
  readonly #byExpiry = new KeyedHeap<Member>();
  /** One request at a time frees space. */
  readonly #freeing = new Semaphore();
  /** The members that have had nothing more to evict for that request. */
  readonly #spent = new Set<Member>();
  /** Room that is held for streams and consumers that are being created. */
  #heldBytes = 0;
  /** Until every member has joined, it is not known which is the largest, so nothing is evicted. */
  #isStarting = false;
  /** It was found over its cap, and is still being brought down. */
  #isShrinking = false;

  constructor(clock: Clock, terms: Terms) {
    this.#clock = clock;
    this.#terms = terms;
  }

  /** The most by which a stream's right to grow should run ahead of its appends. */
  get stepBytes(): number {
    return Math.max(PAGE_BYTES, this.#terms.maxDiskBytes / 32 / Math.max(1, this.#charges.size));
  }

  /** What a new temporary file could take. It is negative if the cap has been passed. */
  get spareBytes(): number {
    this.#refresh();
    const reserved = this.#terms.reserve?.queueBytes(false) ?? 0;
    return this.#unchargedBytes - this.#totals.bytes - this.#totals.tempBytes - reserved;
  }

  /** Grants every request while `join` adds the members. Then it frees dead bytes, runs `check`, and evicts to fit. */
  async start(join: () => Promise<unknown>, check: () => void, onError: (error: Error) => void): Promise<void> {
    this.#isStarting = true;
    await join();
    await this.#freeing.run(async () => {
      await this.#terms.others?.measure();
      this.#isShrinking = this.spareBytes < 0;
      await this.#reclaim(NO_REQUEST, []);
      check();
      this.#isStarting = false;
    });
    // A store must open on a full or failing disk, so that something can be removed.
    await this.grant(NO_REQUEST).catch((error) => codeOf(error) === "STREAM_FULL" || onError(error));
    this.#isShrinking = false;
  }

  add(member: Member): void {
    this.#charges.set(member, undefined);
    this.#changed.add(member);
  }

  remove(member: Member): void {
    this.#record(member, undefined);
    this.#charges.delete(member);
    this.#changed.delete(member);
  }

  changed(member: Member): void {
    if (this.#charges.has(member)) this.#changed.add(member);
  }

  /** Whether the request would fit if every message went. */
  couldHold(request: RoomRequest): boolean {
    this.#refresh();
    const needed = this.#totals.emptyBytes + request.bytes() + rewriteRoom(request.blockBytes());
    return needed + this.#terms.headroomBytes <= this.#unchargedBytes;
  }

  /** Whether so many more bytes fit, with nothing freed for them. They may take half of the headroom. */
  hasRoomFor(bytes: number): boolean {
    return this.#shortfall({ ...NO_REQUEST, makesRoom: true }) + bytes <= 0;
  }

  /** Whether there is room for the temporary file of a rewrite, which `grows` if it is larger than what it replaces. */
  admitsRewrite(fileBytes: number, grows: boolean): boolean {
    const { spareBytes } = this;
    // A store that is over its cap already can get back under it only by rewriting.
    return allocated(fileBytes) <= spareBytes || ((spareBytes < 0 || this.#isShrinking) && !grows);
  }

  /** Grants the request if the room is there already, and returns whether it was. */
  grantAtOnce(request: RoomRequest): boolean {
    const isGranted = this.#isStarting || (!this.#terms.others?.isStale && this.#shortfall(request) <= 0);
    if (isGranted) request.take();
    return isGranted;
  }

  /** Frees dead bytes, and then evicts, until the request fits. It throws the refusal if there is no room to be had. */
  async grant(request: RoomRequest): Promise<void> {
    if (this.grantAtOnce(request)) return;
    await this.#freeing.run(async () => {
      if (this.#terms.others?.isStale) await this.#terms.others.measure();
      const { reserve } = this.#terms;
      const failures: unknown[] = [];
      try {
        // Other streams go on taking room while this request waits, so it is granted only in the turn in which it fits.
        for (let round = 0; this.#shortfall(request) > 0; round++) {
          if (round === 0) await this.#reclaim(request, failures);
          else if (await this.#evict(request, failures)) continue;
          else if (request.makesRoom && reserve?.queueBytes(false)) await reserve.release();
          else if (!(request.makesRoom && (await this.#reclaimUrgently(request, failures))))
            throw failures[0] ?? this.#terms.refusal(request);
        }
        request.take();
      } finally {
        for (const member of this.#spent) this.changed(member);
        this.#spent.clear();
      }
    });
  }

  /** Holds room for a stream or a consumer while `create` makes it. By its end, a charge must have taken that over. */
  async withRoom<T>(bytes: number, create: () => Promise<T>, makesRoom = false): Promise<T> {
    const take = (): void => {
      this.#heldBytes += bytes;
    };
    await this.grant({ bytes: () => bytes, blockBytes: () => 0, makesRoom, take });
    try {
      return await create();
    } finally {
      this.#heldBytes -= bytes;
    }
  }

  /** What the cap leaves for the members. */
  get #unchargedBytes(): number {
    return this.#terms.maxDiskBytes - (this.#terms.others?.bytes ?? 0) - this.#heldBytes;
  }

  /** How many bytes must be freed before the request fits, now or once all that may be evicted has gone. */
  #shortfall(request: RoomRequest, afterEvicting = false): number {
    this.#refresh();
    const { bytes, keptBytes, setAsideBytes, tempBytes } = this.#totals;
    const { headroomBytes, reserve } = this.#terms;
    const largest = -(afterEvicting ? this.#byLargestKeptBlock : this.#byLargestBlock).firstKey;
    const forRewrite = Math.max(tempBytes, rewriteRoom(Math.max(largest, request.blockBytes())));
    const needed = (afterEvicting ? keptBytes : bytes) + request.bytes() + forRewrite;
    const reserved = reserve?.queueBytes(!request.makesRoom) ?? 0;
    const leftFree = request.makesRoom
      ? headroomBytes / 2 + reserved
      : headroomBytes + Math.max(setAsideBytes, reserved);
    return needed + leftFree - this.#unchargedBytes;
  }

  /** Frees dead bytes, from the largest member down, until the request fits. */
  async #reclaim(request: RoomRequest, failures: unknown[]): Promise<void> {
    const isEnough = (): boolean => this.#shortfall(request) <= 0;
    const [tried, changedSince] = [new Set<Member>(), new Set<Member>()];
    // Messages expire without any change to their stream.
    for (const member of this.#byExpiry.upTo(this.#clock.now())) this.changed(member);
    while (!isEnough()) {
      const member = this.#reclaimable.first;
      if (!member) break;
      this.#reclaimable.set(member, undefined);
      if (tried.has(member)) changedSince.add(member);
      else {
        tried.add(member);
        await member.reclaim(isEnough, false).catch((error) => note(failures, error));
      }
    }
    for (const member of changedSince) this.changed(member);
  }

  /** Frees even the dead bytes that cost much to get at, and returns whether the request then fits. */
  async #reclaimUrgently(request: RoomRequest, failures: unknown[]): Promise<boolean> {
    const isEnough = (): boolean => this.#shortfall(request) <= 0;
    for (const member of [...this.#charges.keys()])
      if (!isEnough()) await member.reclaim(isEnough, true).catch((error) => note(failures, error));
    return isEnough();
  }

  /** Evicts from the largest member that allows it. Returns false, having evicted nothing, if that is of no use. */
  async #evict(request: RoomRequest, failures: unknown[]): Promise<boolean> {
    const { evictsRegardless, headroomBytes } = this.#terms;
    const { first: largest, firstKey } = this.#evictable;
    if (!largest || (!evictsRegardless && this.#shortfall(request, true) > 0)) return false;
    // A little more is evicted than is needed, so that the next requests are granted at once.
    const wanted = this.#shortfall(request) + headroomBytes / 2;
    this.#evictable.set(largest, undefined);
    const lead = Math.min(0, this.#evictable.firstKey) - firstKey;
    if (!(await largest.evict(Math.min(wanted, lead)).catch((error) => note(failures, error))))
      this.#spent.add(largest);
    this.changed(largest);
    return true;
  }

  #refresh(): void {
    for (const member of this.#changed) this.#record(member, member.charge());
    this.#changed.clear();
  }

  #record(member: Member, given: Charge | undefined): void {
    const charge = given && this.#spent.has(member) ? { ...given, mayEvict: false } : given;
    this.#addToTotals(this.#charges.get(member), -1);
    this.#addToTotals(charge, 1);
    this.#charges.set(member, charge);
    const largestBlock = charge && Math.max(charge.blockSize, charge.largestBlockBytes);
    // A block from before the cap was set costs its size twice, as there must be room to rewrite it.
    const size = charge && charge.bytes + Math.max(0, charge.largestBlockBytes - charge.blockSize);
    this.#byLargestBlock.set(member, largestBlock && -largestBlock);
    this.#byLargestKeptBlock.set(member, largestBlock && -(charge.mayEvict ? charge.blockSize : largestBlock));
    this.#evictable.set(member, size && charge.mayEvict ? -size : undefined);
    this.#reclaimable.set(member, size && -size);
    this.#byExpiry.set(member, charge?.expiresAt);
  }

  #addToTotals(charge: Charge | undefined, sign: 1 | -1): void {
    if (!charge) return;
    const totals = this.#totals;
    totals.bytes += sign * charge.bytes;
    totals.keptBytes += sign * (charge.mayEvict ? charge.emptyBytes : charge.bytes);
    totals.emptyBytes += sign * charge.emptyBytes;
    totals.setAsideBytes += sign * charge.setAsideBytes;
    totals.tempBytes += sign * allocated(charge.tempBytes);
  }
}

/** A stream that has closed meanwhile has simply nothing to give. */
function note(failures: unknown[], error: unknown): void {
  if (codeOf(error) !== "CLOSED") failures.push(error);
}
