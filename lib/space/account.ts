// What one stream's folder may come to hold, under its own `maxDiskBytes` and the store's, and how it asks for more.

import { join } from "node:path";
import { FIRST_FRAME_OFFSET } from "../block/header.js";
import { PAGE_BYTES, sealedSizeOf } from "../block/sealed/trailer.js";
import { measure } from "../disk/measure.js";
import { RESERVE_BYTES } from "../disk/reserve.js";
import { TRIMMED_FOLDER } from "../log/filenames.js";
import type { Room } from "../log/settings.js";
import type { BlockView } from "../log/views.js";
import type { WritableLog } from "../log/writable-log.js";
import { codeOf, StoreError } from "../message/errors.js";
import { streamFull } from "../policy/limits.js";
import type { Policies } from "../policy/policies.js";
import { invariant } from "../util/invariant.js";
import { Budget, type Charge, type Evictor, type Member, NO_REQUEST, type RoomRequest } from "./budget.js";
import {
  allocated,
  blockBytes,
  EMPTY_STREAM_BYTES,
  journalAllowance,
  largeMetaBytes,
  rewriteRoom,
  streamBytes,
  workingRoom,
} from "./costs.js";

// This covers the headers of a block, and the frame around a batch that has a block to itself.
const BLOCK_OVERHEAD_BYTES = FIRST_FRAME_OFFSET + 256;
// A sweep has this much of the store's budget freed for its markers. Any more must fit the room that is there.
const MARKER_BYTES = 16 * 1024;

/**
 * The room that the active block has been granted. A stream's own budget grants a whole block. The store's grants it in
 * steps, so that idle streams hold little.
 */
interface Allotment {
  block: BlockView;
  /** What the stream's budget has granted, and the policies and journals that it reckoned with. */
  whole?: { bytes: number; policies: Policies; journalBytes: number };
  /** The length that the store's budget lets the file reach. */
  length: number;
}

interface AccountConfig {
  readonly policies: Policies;
  readonly meta: { readonly holdsDeadLetters: boolean; readonly fileBytes: number };
}

/** What a stream's consumers need room for. */
interface ConsumerNeeds {
  readonly count: number;
  readonly journalBytes: number;
  readonly deadLetterStreams: ReadonlySet<string>;
}

/** Every byte is paid for before it is written. With neither cap, the answer to every question is yes. */
export class Account implements Room {
  readonly #log: WritableLog;
  readonly #config: AccountConfig;
  readonly #consumers: () => ConsumerNeeds | undefined;
  #evictor: Evictor | undefined;
  #own: { budget: Budget; member: Member; policies: Policies } | undefined;
  #store: { budget: Budget; member: Member } | undefined;
  #lastAllotment: Allotment | undefined;
  /** The closed blocks as they are and once they are all sealed. They are counted again after a rotation or a rewrite. */
  #closedBlocks: { active: BlockView; bytes: number; sealedBytes: number; largest: number } | undefined;
  #checkpointRoom = PAGE_BYTES;
  #trimmedBytes = 0;

  constructor(log: WritableLog, config: AccountConfig, consumers: () => ConsumerNeeds | undefined) {
    this.#log = log;
    this.#config = config;
    this.#consumers = consumers;
  }

  /** Whether either cap applies. */
  get isCapped(): boolean {
    return this.#store !== undefined || Boolean(this.#config.policies.config.maxDiskBytes);
  }

  get journalBytes(): number {
    const { count = 0, journalBytes } = this.#consumers() ?? {};
    return journalAllowance(this.#config.policies, count, journalBytes);
  }

  /** Whether the store's budget may evict from it. A key's value or a dead letter is the only copy, however old it is. */
  get isEvictable(): boolean {
    const { policies, meta } = this.#config;
    const isSpared = policies.retention === "workqueue" || policies.compaction || meta.holdsDeadLetters;
    return policies.limits.discard === "old" && !isSpared && !this.#log.isHalted;
  }

  /** What the stream's own budget has granted to the active block. */
  get wholeBlockBytes(): number {
    const { whole } = this.#allotment;
    return whole?.policies === this.#config.policies && whole.journalBytes >= this.journalBytes ? whole.bytes : 0;
  }

  /** Puts the log under the stream's own cap, whenever it has one. */
  open(evictor: Evictor): void {
    this.#evictor = evictor;
    this.#log.setRoom(this);
    this.#log.watch(() => this.#tellBudgets());
  }

  /** Puts the stream under the store's cap too. */
  join(budget: Budget, { reclaim, evict }: Evictor): Member {
    const member = { reclaim, evict, charge: () => this.#chargeToStore() };
    this.#store = { budget, member };
    budget.add(member);
    return member;
  }

  /** Takes note of a change that no commit shows: to the files, the config or the number of consumers. */
  changed(): void {
    this.#closedBlocks = undefined;
    this.#tellBudgets();
  }

  /** Takes note of a journal that has grown, and has the store's budget free as much. */
  journalGrew(): void {
    this.#tellBudgets();
    this.#store?.budget.grant({ ...NO_REQUEST, makesRoom: true }).catch(() => {});
  }

  /** Whether there is room already for an append of `fileBytes`, behind `groupBytes` that are not written yet. */
  covers(groupBytes: number, fileBytes: number): boolean {
    const hasOwnCap = this.#config.policies.config.maxDiskBytes;
    if (hasOwnCap && this.wholeBlockBytes < fileBytes + BLOCK_OVERHEAD_BYTES) return false;
    return this.#storeCovers(groupBytes + fileBytes);
  }

  /** Throws if an append would not fit the stream's own cap even with every block gone. */
  checkCouldHold(fileBytes: number, logicalBytes: number): void {
    if (this.#ownBudget()?.couldHold(this.#requestForBlock(fileBytes + BLOCK_OVERHEAD_BYTES)) !== false) return;
    const cap = `a maxDiskBytes of ${this.#config.policies.config.maxDiskBytes}`;
    const problem = `${logicalBytes} bytes, and a copy while they are sealed, do not fit ${cap}`;
    throw new StoreError("MESSAGE_TOO_LARGE", `${problem}. Append less at a time, or raise it.`);
  }

  /** Gets room for an append, from the stream's budget and then from the store's. */
  async allot(fileBytes: number, makesRoom: boolean): Promise<void> {
    await this.#allotBlock(fileBytes + BLOCK_OVERHEAD_BYTES);
    await this.#allotStep(fileBytes + BLOCK_OVERHEAD_BYTES, makesRoom);
    // The reserve is about to grow, into room that must be free.
    if (!this.#log.env.reserve.allows(makesRoom)) await this.#store?.budget.grant(NO_REQUEST);
  }

  /** Brings the stream within its own cap, as far as its policies let it. */
  async keepWithinCap(): Promise<void> {
    await this.#allotBlock(0).catch((error) => (codeOf(error) === "STREAM_FULL" ? undefined : Promise.reject(error)));
  }

  /** Gets room for a sweep's markers, if there is any to be had. */
  async allotForMarkers(): Promise<void> {
    await this.#allotStep(MARKER_BYTES).catch(() => {});
  }

  /** Pays for records that have been written already, out of the headroom if there is no other room. */
  async payForRecords(): Promise<void> {
    await this.#allotStep(0, true).catch(() => this.#requestForStep(PAGE_BYTES).take());
  }

  /** Whether the active block may grow by so many bytes of markers, with nothing freed for them. */
  forMarkers(addedBytes: number): boolean {
    const fileBytes = addedBytes + BLOCK_OVERHEAD_BYTES;
    // The stream's budget has granted a whole block. Past that, a block needs room for a copy when it is sealed.
    const isWithinBlock = this.#log.catalog.active.fileBytes + addedBytes <= this.#config.policies.blockSize;
    if (!isWithinBlock && 2 * fileBytes > this.#ownSpareBytes) return false;
    return (
      this.#storeCovers(fileBytes) || !!this.#store?.budget.grantAtOnce(this.#requestForStep(fileBytes + PAGE_BYTES))
    );
  }

  forZeros(hasMessages: boolean): number {
    const limit = this.#store ? this.#activeLimit : Number.POSITIVE_INFINITY;
    // Messages are admitted only once the stream's budget has granted a whole block. Other commits have no such room.
    return hasMessages ? limit : Math.min(limit, this.#log.catalog.active.fileBytes + this.#ownSpareBytes);
  }

  forCheckpoint(fileBytes: number): boolean {
    if (fileBytes > this.#ownSpareBytes) return false;
    const room = allocated(fileBytes);
    const added = 2 * (room - Math.max(this.#checkpointRoom, allocated(this.#log.overheadBytes.checkpointBytes)));
    if (added > 0 && this.#store?.budget.hasRoomFor(added) === false) return false;
    this.#checkpointRoom = room;
    this.changed();
    return true;
  }

  forGrowth(fileBytes: number, replacedBytes: number): boolean {
    if (!this.isCapped) return true;
    const needed = this.#roomToGrow(fileBytes, replacedBytes);
    return needed <= this.#ownSpareBytes && this.#store?.budget.admitsRewrite(needed, true) !== false;
  }

  forRewrite(fileBytes: number, replacedBytes: number, changesCodec: boolean): void {
    const grows = fileBytes > replacedBytes;
    // A budget keeps room for a footer, tags and parity. Only a weaker codec, or a large index, needs more.
    const isProvidedFor = !grows || (!changesCodec && fileBytes <= sealedSizeOf(replacedBytes));
    // A change of codec can be refused and an erase cannot, so the first must not use up the room for the second.
    const takesRoom = changesCodec && allocated(fileBytes) > allocated(replacedBytes);
    const needed = takesRoom ? this.#roomToGrow(fileBytes, replacedBytes) : fileBytes;
    if (!isProvidedFor && needed > this.#ownSpareBytes) refuseRewrite("the stream past");
    if (this.#store?.budget.admitsRewrite(needed, grows) === false) refuseRewrite("the store past its");
  }

  /** The room that it takes for a block to grow to this size, and for any block to be rewritten afterwards. */
  #roomToGrow(fileBytes: number, replacedBytes: number): number {
    const largest = Math.max(this.#closed.largest, this.#log.catalog.active.fileBytes, fileBytes);
    return fileBytes - replacedBytes + sealedSizeOf(largest);
  }

  get #allotment(): Allotment {
    const { active } = this.#log.catalog;
    if (this.#lastAllotment?.block !== active) this.#lastAllotment = { block: active, length: 0 };
    return this.#lastAllotment;
  }

  get #activeLimit(): number {
    return Math.max(this.#log.catalog.active.fileBytes, this.#allotment.length);
  }

  get #activeBytesUnderOwnCap(): number {
    return Math.max(
      this.wholeBlockBytes,
      Math.min(this.#log.catalog.active.fileBytes, this.#config.policies.blockSize),
    );
  }

  get #ownSpareBytes(): number {
    return this.#ownBudget()?.spareBytes ?? Number.POSITIVE_INFINITY;
  }

  get #closed(): { bytes: number; sealedBytes: number; largest: number } {
    const { catalog } = this.#log;
    if (this.#closedBlocks?.active === catalog.active) return this.#closedBlocks;
    const counted = { active: catalog.active, bytes: 0, sealedBytes: 0, largest: 0 };
    for (const { fileBytes, sealed } of catalog.closed) {
      counted.bytes += blockBytes(fileBytes);
      counted.sealedBytes += blockBytes(sealed ? fileBytes : sealedSizeOf(fileBytes));
      counted.largest = Math.max(counted.largest, fileBytes);
    }
    this.#closedBlocks = counted;
    return counted;
  }

  get #workingRoom(): number {
    return workingRoom(this.#config.policies, this.#log.catalog, Boolean(this.#consumers()?.deadLetterStreams.size));
  }

  #tellBudgets(): void {
    // A budget sets room aside by not granting it, but the disk may fill first.
    const { reserve, name } = this.#log.env;
    const { policies } = this.#config;
    // Even one failed job may need a new stream for its letter, which cannot use the room that is kept for records.
    const mayNeedStream = policies.retention !== "limits" && Boolean(this.#consumers()?.deadLetterStreams.size);
    // Removing a schedule writes the others again.
    const wanted = Math.max(this.#workingRoom, mayNeedStream ? RESERVE_BYTES / 2 : 0, this.#config.meta.fileBytes);
    if (this.#consumers()) reserve.want(name, wanted);
    this.#own?.budget.changed(this.#own.member);
    this.#store?.budget.changed(this.#store.member);
  }

  #storeCovers(addedBytes: number): boolean {
    return !this.#store || this.#log.catalog.active.fileBytes + addedBytes <= this.#allotment.length;
  }

  /** The stream's own budget, up to date, if it has a cap. A change of config makes a new one. */
  #ownBudget(): Budget | undefined {
    const { policies } = this.#config;
    const { maxDiskBytes } = policies.config;
    if (!maxDiskBytes) return undefined;
    if (this.#own?.policies !== policies) {
      invariant(this.#evictor, "an account is opened before it is asked for room");
      const refusal = (): StoreError => streamFull(`maxDiskBytes (${maxDiskBytes})`);
      const terms = { maxDiskBytes, headroomBytes: 0, evictsRegardless: true, refusal };
      const member = { ...this.#evictor, charge: () => this.#chargeToOwnCap() };
      this.#own = { budget: new Budget(this.#log.env.clock, terms), member, policies };
      this.#own.budget.add(member);
    }
    this.#own.budget.changed(this.#own.member);
    return this.#own.budget;
  }

  async #allotBlock(leastBytes: number): Promise<void> {
    if (!this.#ownBudget()) return;
    const { files, folder } = this.#log.env;
    const trimmed = await measure(files, join(folder, TRIMMED_FOLDER));
    this.#trimmedBytes = [...trimmed.values()].reduce((sum, { diskBytes }) => sum + diskBytes, 0);
    await this.#ownBudget()
      ?.grant(this.#requestForBlock(leastBytes))
      .catch((error) => {
        this.#allotment.whole = undefined;
        throw error;
      });
  }

  async #allotStep(addedBytes: number, makesRoom = false): Promise<void> {
    if (!this.#store || this.#storeCovers(addedBytes)) return;
    const { budget } = this.#store;
    const ahead = Math.min(budget.stepBytes, Math.max(PAGE_BYTES, this.#config.policies.blockSize / 8));
    const request = this.#requestForStep(addedBytes + Math.floor(ahead));
    // What is granted ahead goes to any append, so little of the room for emptying the store is granted that way.
    if (!makesRoom) await budget.grant(request);
    else if (!budget.grantAtOnce(request)) await budget.grant({ ...this.#requestForStep(addedBytes + 256), makesRoom });
  }

  #requestForBlock(leastBytes: number): RoomRequest {
    const { policies } = this.#config;
    const bytes = Math.max(policies.blockSize, leastBytes);
    return {
      bytes: () => allocated(bytes) - allocated(this.#activeBytesUnderOwnCap),
      blockBytes: () => bytes,
      take: () => {
        this.#allotment.whole = { bytes, policies, journalBytes: this.journalBytes };
      },
    };
  }

  #requestForStep(addedBytes: number): RoomRequest {
    const length = (): number => this.#log.catalog.active.fileBytes + addedBytes;
    return {
      bytes: () => Math.max(0, rewriteRoom(length()) - rewriteRoom(this.#activeLimit)),
      blockBytes: length,
      take: () => {
        this.#allotment.length = length();
        this.#tellBudgets();
      },
    };
  }

  /** The stream's own cap counts blocks as they are, since it looks again before each new one. */
  #chargeToOwnCap(): Charge {
    const { checkpointBytes, tempBytes } = this.#log.overheadBytes;
    const { blockSize, limits } = this.#config.policies;
    const emptyBytes = streamBytes(
      this.#trimmedBytes + this.journalBytes + largeMetaBytes(this.#config.meta.fileBytes),
      this.#activeBytesUnderOwnCap,
      checkpointBytes,
    );
    return {
      bytes: emptyBytes + this.#closed.bytes,
      emptyBytes,
      setAsideBytes: workingRoom(this.#config.policies, this.#log.catalog, false),
      tempBytes,
      blockSize,
      largestBlockBytes: this.#closed.largest,
      mayEvict: limits.discard === "old",
      expiresAt: Number.POSITIVE_INFINITY,
    };
  }

  /** The store's cap counts blocks as sealing may leave them, since other streams take whatever room is left. */
  #chargeToStore(): Charge {
    const log = this.#log;
    const { checkpointBytes, tempBytes, leftoverBytes } = log.overheadBytes;
    const { blockSize, expiry } = this.#config.policies;
    const { journalBytes } = this;
    const metaBytes = largeMetaBytes(this.#config.meta.fileBytes);
    const otherBytes = this.#closed.sealedBytes + leftoverBytes + journalBytes + metaBytes;
    return {
      bytes: streamBytes(otherBytes, sealedSizeOf(this.#activeLimit), Math.max(this.#checkpointRoom, checkpointBytes)),
      emptyBytes: EMPTY_STREAM_BYTES + journalBytes + metaBytes,
      setAsideBytes: this.#workingRoom,
      tempBytes,
      blockSize,
      largestBlockBytes: Math.max(this.#closed.largest, this.#activeLimit),
      mayEvict: this.isEvictable,
      expiresAt: expiry.dueAt(log.catalog),
    };
  }
}

function refuseRewrite(what: string): never {
  throw new StoreError("STREAM_FULL", `Rewriting a block would take ${what} maxDiskBytes. Raise it, or purge first.`);
}
