// Slows a compacted stream's writers when compaction falls behind them, so that its disk stays bounded.

import type { WritableLog } from "../../log/writable-log.js";
import type { StreamContext } from "../context.js";
import type { CommitQueue } from "../write/commit-queue.js";
import type { Compactor } from "./compactor.js";
import type { Reclaimer } from "./reclaimer.js";

// A pass looks at each dirty message twice and at each clean one once. At this rate it gains on the
// writers, and the rate rises the further behind it is.
const EXAMINED_A_MESSAGE = 4;

/**
 * While compaction is behind, each block that writers fill has to be paid for with compaction's work before they go on.
 * A writer thus waits for a few blocks' worth of work at a time, and never for a whole pass over a large stream.
 */
export class CompactionThrottle {
  readonly #stream: StreamContext<WritableLog>;
  readonly #queue: CommitQueue;
  readonly #compactor: Compactor;
  readonly #reclaimer: Reclaimer;
  /** How many messages compaction has to examine before writers go on. */
  #owed = 0;
  /** The number of messages in the last block that writers filled. Rewriting a block pays off as many. */
  #blockMessages = 0;
  #isHolding = false;
  #release: (() => void) | undefined;
  #catchingUp: Promise<void> | undefined;
  #nextCheckNumber = 0;

  constructor(stream: StreamContext<WritableLog>, queue: CommitQueue, compactor: Compactor, reclaimer: Reclaimer) {
    this.#stream = stream;
    this.#queue = queue;
    this.#compactor = compactor;
    this.#reclaimer = reclaimer;
    compactor.watch((examined) => this.#pay(examined));
  }

  /** Takes note that the active block has been closed. */
  blockClosed(): void {
    const { log, policies, closing } = this.#stream;
    const { active, blocks } = log.catalog;
    if (!policies.compaction || active.number < this.#nextCheckNumber || log.isDamaged || closing.aborted) return;
    const { cleanSeq = 0 } = log.compactionProgress ?? {};
    const overrun = policies.compaction.overrun(log.catalog, cleanSeq, policies.blockSize, log.env.clock.now());
    // The check looks at every dirty block, so the longer the log is, the less often it is made.
    if (overrun <= 1) this.#nextCheckNumber = active.number + Math.floor(blocks.length / 16);
    const filled = blocks.at(-2)?.storedMessages ?? 0;
    if (overrun <= 1 || filled === 0) return;
    this.#blockMessages = filled;
    this.#owed += EXAMINED_A_MESSAGE * overrun * filled;
    if (this.#isHolding) return;
    this.#isHolding = true;
    this.#queue.hold(() => this.#untilPaid()).catch(() => this.#letGo());
  }

  /** Resolves when the work that it started has ended. */
  async stopped(): Promise<void> {
    await this.#catchingUp;
  }

  #untilPaid(): Promise<void> {
    return new Promise((resolve) => {
      this.#release = resolve;
      if (this.#owed === 0) this.#letGo();
      else this.#catchingUp ??= this.#catchUp();
    });
  }

  async #catchUp(): Promise<void> {
    try {
      await this.#compactor.run();
      await this.#reclaimer.rewriteWasteful(false, { onProgress: () => this.#pay(this.#blockMessages) });
    } catch (error) {
      this.#stream.log.report(error, "compacting");
    }
    this.#catchingUp = undefined;
    this.#pay(this.#owed);
  }

  #pay(messages: number): void {
    this.#owed = Math.max(0, this.#owed - messages);
    if (this.#owed === 0 && this.#release) this.#letGo();
  }

  #letGo(): void {
    this.#release?.();
    this.#release = undefined;
    this.#isHolding = false;
  }
}
