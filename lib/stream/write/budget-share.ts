// One stream's share of the store's `maxDiskBytes`: what its folder may come to hold, and how it asks for more.

import { PAGE_BYTES } from "../../block/sealed/trailer.js";
import type { BlockView } from "../../log/views.js";
import type { WritableLog } from "../../log/writable-log.js";
import { allocated, FIXED_PAGES } from "../../policy/disk-budget.js";
import { blockBytes, EMPTY_STREAM_BYTES, rewriteRoom } from "../../policy/store-budget.js";
import type { StreamContext, WriteQueue } from "../context.js";

/** A request for more of the budget. Its sizes are asked for again after each step that frees space. */
export interface Claim {
  bytes(): number;
  /** The size of the block that it is for, which must be possible to rewrite. */
  blockBytes(): number;
  /** Runs at the instant at which the room is there. */
  take(): void;
}

/** The store's budget, as a stream sees it. */
export interface Budget {
  /** The most by which a stream's right to grow should run ahead of its appends. */
  readonly stepBytes: number;
  /** Grants the claim if the room is there already, and returns whether it was. */
  grantAtOnce(claim: Claim): boolean;
  /** Whether so many more bytes fit, with nothing freed for them. */
  hasRoomFor(bytes: number): boolean;
  /** Whether there is room for the temporary file of a rewrite, which `grows` if it is larger than what it replaces. */
  admitsRewrite(fileBytes: number, grows: boolean): boolean;
  /** Frees room, in any stream, and grants the claim. It throws `STREAM_FULL` if there is none to be had. */
  grant(claim: Claim): Promise<void>;
}

/**
 * Every byte is paid for before it is written. The closed blocks are counted once, as they close. Later changes
 * nearly always shrink them, so the count stays an upper bound, and is taken again only when room is short.
 */
export class BudgetShare {
  readonly #stream: StreamContext<WritableLog>;
  readonly #budget: Budget;
  readonly #journalBytes: () => number;
  #counted = { upToNumber: 0, bytes: 0, largest: 0, grownBytes: 0 };
  /** The length that the active block may grow to. */
  #reserved: { block: BlockView; length: number } | undefined;
  #checkpointRoom = PAGE_BYTES;
  #isWaiting = false;
  #errand: (() => Promise<void>) | undefined;

  /** `journalBytes` gives the most that the consumers' journals may take on disk. */
  constructor(stream: StreamContext<WritableLog>, budget: Budget, journalBytes: () => number) {
    this.#stream = stream;
    this.#budget = budget;
    this.#journalBytes = journalBytes;
    this.forgetCounts();
  }

  /** The most that the stream's folder may hold, apart from the temporary file of a rewrite. */
  get bytes(): number {
    const { checkpointBytes, leftoverBytes, grownBytes } = this.#stream.log.overheadBytes;
    const closed = this.#closed();
    const checkpoints = 2 * Math.max(this.#checkpointRoom, allocated(checkpointBytes));
    const blocks = closed.bytes + grownBytes - closed.grownBytes + leftoverBytes + rewriteRoom(this.activeLimit);
    return FIXED_PAGES * PAGE_BYTES + checkpoints + this.#journalBytes() + blocks;
  }

  /** What `bytes` would be if every message went. */
  get emptyBytes(): number {
    return EMPTY_STREAM_BYTES + this.#journalBytes();
  }

  get journalBytes(): number {
    return this.#journalBytes();
  }

  get largestBlockBytes(): number {
    return Math.max(this.#closed().largest, this.activeLimit);
  }

  /** The length that the active block's file may reach. */
  get activeLimit(): number {
    const { active } = this.#stream.log.catalog;
    return Math.max(active.fileBytes, this.#reserved?.block === active ? this.#reserved.length : 0);
  }

  /** Makes the next use count the closed blocks afresh. */
  forgetCounts(): void {
    this.#counted = { upToNumber: 0, bytes: 0, largest: 0, grownBytes: this.#stream.log.overheadBytes.grownBytes };
  }

  /** Whether the active block may grow by so much. */
  covers(addedBytes: number): boolean {
    const { active } = this.#stream.log.catalog;
    return this.#reserved?.block === active && active.fileBytes + addedBytes <= this.#reserved.length;
  }

  /** Gets the right for the active block to grow by so much. Call it inside the queue, with no transaction open. */
  async reserve(addedBytes: number): Promise<void> {
    if (this.covers(addedBytes)) return;
    const { blockSize } = this.#stream.policies;
    const ahead = Math.min(this.#budget.stepBytes, Math.max(PAGE_BYTES, blockSize / 8));
    const claim = this.#claim(addedBytes + Math.floor(ahead));
    if (this.#budget.grantAtOnce(claim)) return;
    this.#isWaiting = true;
    try {
      void this.#errand?.();
      await this.#budget.grant(claim);
    } finally {
      this.#isWaiting = false;
    }
  }

  /** Gets the same right from inside a transaction, if nothing has to be freed for it. */
  reserveAtOnce(addedBytes: number): boolean {
    return this.covers(addedBytes) || this.#budget.grantAtOnce(this.#claim(addedBytes + PAGE_BYTES));
  }

  /** Pays for records that have been written already, out of the headroom if there is no other room. */
  async payForRecords(): Promise<void> {
    await this.reserve(0).catch(() => this.#claim(PAGE_BYTES).take());
  }

  /** Whether a checkpoint of this size may be written. If so, the room for it is kept from then on. */
  admitsCheckpoint(fileBytes: number): boolean {
    const room = allocated(fileBytes);
    const added =
      2 * (room - Math.max(this.#checkpointRoom, allocated(this.#stream.log.overheadBytes.checkpointBytes)));
    if (added > 0 && !this.#budget.hasRoomFor(added)) return false;
    this.#checkpointRoom = room;
    return true;
  }

  admitsRewrite(fileBytes: number, grows: boolean): boolean {
    return this.#budget.admitsRewrite(fileBytes, grows);
  }

  /**
   * Runs `work` in the stream's turn, with no transaction open. A stream that waits for the budget holds its own queue
   * meanwhile, so the work is then run in its place, or two streams could wait for each other for ever.
   */
  inTurn(queue: WriteQueue, work: () => Promise<void>): Promise<void> {
    if (this.#isWaiting) return work();
    return new Promise((resolve, reject) => {
      let outcome: Promise<void> | undefined;
      const start = (how: () => Promise<void>): Promise<void> => {
        if (!outcome) {
          this.#errand = undefined;
          outcome = how().then(resolve, reject);
        }
        return outcome;
      };
      this.#errand = () => start(work);
      queue.exclusive(this.#errand).catch((error) => start(() => Promise.reject(error)));
    });
  }

  #claim(addedBytes: number): Claim {
    const { catalog } = this.#stream.log;
    const length = (): number => catalog.active.fileBytes + addedBytes;
    return {
      bytes: () => Math.max(0, rewriteRoom(length()) - rewriteRoom(this.activeLimit)),
      blockBytes: length,
      take: () => {
        this.#reserved = { block: catalog.active, length: length() };
      },
    };
  }

  /** Adds the blocks that have closed since the last call to the count. */
  #closed(): { bytes: number; largest: number; grownBytes: number } {
    const { blocks, active } = this.#stream.log.catalog;
    const counted = this.#counted;
    for (let at = blocks.length - 2; at >= 0 && blocks[at].header.lastNumber >= counted.upToNumber; at--) {
      counted.bytes += blockBytes(blocks[at]);
      counted.largest = Math.max(counted.largest, blocks[at].fileBytes);
    }
    counted.upToNumber = active.number;
    return counted;
  }
}
