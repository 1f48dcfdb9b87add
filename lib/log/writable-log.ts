// The log as the process that holds the lock has it: it commits, rotates, rewrites and writes checkpoints.

import { dirname, join } from "node:path";
import { HEADER_BYTES } from "../block/header.js";
import { invariant } from "../util/invariant.js";
import { SealedBlock } from "./blocks/sealed-block.js";
import type { StreamEnv } from "./environment.js";
import { BLOCKS_FOLDER, checkpointPath } from "./filenames.js";
import { Log } from "./log.js";
import { Checkpointer } from "./recovery/checkpointer.js";
import { recoverIds } from "./recovery/ids.js";
import { type Recovered, recover } from "./recovery/recovery.js";
import type { LogConfig, RewriteOptions, Room, WaitingConsumers } from "./settings.js";
import { truncateTornTail } from "./torn-tail.js";
import type { BlockView } from "./views.js";
import { Rewriter } from "./write/rewriter.js";
import type { Transaction } from "./write/transaction.js";
import { Writer } from "./write/writer.js";

export class WritableLog extends Log {
  /** Nothing had changed since a close when the log was opened. */
  readonly hadCleanShutdown: boolean;
  readonly #writer: Writer;
  readonly #rewriter: Rewriter;
  readonly #checkpointer: Checkpointer;
  readonly #unguard: () => void;

  private constructor(env: StreamEnv, config: LogConfig, recovered: Recovered, activeHead: Buffer | undefined) {
    super(env, config, recovered);
    const { settings } = this;
    const { catalog, controlState } = recovered;
    this.hadCleanShutdown = recovered.cleanShutdown;
    this.#writer = new Writer(env, catalog, controlState, settings, activeHead);
    // A copy of the folder has another active block, so that file stands for the whole folder.
    this.#unguard = env.files.guard(env.folder, () => this.#writer.checkInPlace());
    this.#checkpointer = new Checkpointer(env, recovered, this.#writer, settings);
    this.#rewriter = new Rewriter(env, recovered, this.#writer, this.#checkpointer, settings, {
      reportDamage: (block, damage) => this.reportDamage(block, damage),
      watchBlock: (block) => this.watchBlock(block),
    });
    for (const block of catalog.blocks) this.watchBlock(block);
  }

  static async open(env: StreamEnv, config: LogConfig): Promise<WritableLog> {
    const { files, folder } = env;
    const blocksFolder = join(folder, BLOCKS_FOLDER);
    await files.makeSubfolder(blocksFolder);
    // A killed process may have left renames that a power cut would still undo.
    await Promise.all([dirname(folder), folder, blocksFolder].map((each) => files.syncFolder(each)));
    const recovered = await recover(env, config.compression);
    const { catalog, controlState, tail } = recovered;
    let activeHead: Buffer | undefined;
    try {
      if (!recovered.activeIsUnfit) activeHead = await catalog.active.readBytes(0, HEADER_BYTES);
      if (tail && !recovered.activeIsUnfit) {
        const { active } = catalog;
        const from = Math.min(tail.knownSyncedTo, active.fileBytes);
        await truncateTornTail(
          env,
          active.path,
          from,
          await active.readBytes(from, active.fileBytes - from),
          tail.torn,
        );
      }
      await recoverIds(env, catalog, controlState, config.duplicateWindowMs);
    } catch (error) {
      await Promise.all(catalog.blocks.map((block) => block.retire()));
      throw error;
    }
    const log = new WritableLog(env, config, recovered, activeHead);
    await log.#writer.open();
    if (recovered.checkpoint === "damaged") await log.#replaceDamagedCheckpoint();
    return log;
  }

  /** Nothing more may go into the active block until `rotate` has been called. */
  get mustRotate(): boolean {
    return this.#writer.mustRotate;
  }

  /** How many syncs have made commits durable since the log was opened. */
  get syncs(): number {
    return this.#writer.syncs;
  }

  /** What the log has on disk that its catalog does not show. */
  get overheadBytes(): { checkpointBytes: number; tempBytes: number; leftoverBytes: number } {
    const { tempBytes, leftoverBytes } = this.#rewriter;
    return { checkpointBytes: this.#checkpointer.fileBytes, tempBytes, leftoverBytes };
  }

  /** When the oldest id that is remembered arrived, or Infinity if there is none. */
  get oldestIdTime(): number {
    const { messageIds, batchIds } = this.state.controlState;
    return Math.min(messageIds.oldestTime, batchIds.oldestTime);
  }

  setRoom(room: Room): void {
    this.settings.room = room;
  }

  setConsumers(consumers: WaitingConsumers): void {
    this.settings.consumers = consumers;
  }

  async commit(transaction: Transaction, durable: boolean): Promise<void> {
    this.checkNotHalted();
    invariant(transaction === this.openTransaction, "only the open transaction is committed");
    if (transaction.frames.length === 0) return transaction.apply();
    const [appended, removed] = [transaction.lastSeq > this.catalog.lastSeq, transaction.removesAny];
    const removal = removed ? { floor: transaction.floor, seqs: transaction.removedSeqs } : undefined;
    await this.#writer.commit(transaction, durable);
    this.notify({ appended, removed, removal, rows: transaction.rows });
  }

  isDurable(seq: number): boolean {
    return this.#writer.isDurable(seq);
  }

  sync(): Promise<void> {
    return this.#writer.sync();
  }

  async refreshIfReplaced(): Promise<void> {
    await this.#rewriter.swapping;
    // Files that were moved are not damaged, and must not be reported so.
    await this.#writer.checkInPlace();
  }

  /** Closes the active block, and starts the next with a time of at least `lastTime`. */
  async rotate(lastTime = 0): Promise<void> {
    this.checkNotHalted();
    invariant(!this.openTransaction?.rows.length, "rows are committed to the block that they were admitted to");
    await this.#writer.rotate(this.settings.compression, lastTime);
    this.notify({ appended: false, removed: false });
  }

  /**
   * Replaces neighbouring closed blocks with one sealed block of their live messages, or with nothing.
   * Returns false, having done nothing, if another job got to one of them first.
   */
  async rewrite(blocks: readonly BlockView[], options?: RewriteOptions): Promise<boolean> {
    this.checkNotHalted();
    return this.#rewriter
      .rewrite(blocks, options)
      .catch((error) => Promise.reject(this.failure(error, "rewriting blocks")));
  }

  /** Frees the ids whose duplicate window has passed. */
  forgetIds(): void {
    this.state.controlState.forgetIds(this.env.clock.now(), this.settings.duplicateWindowMs);
  }

  /** Whether a rewrite would simply unlink this block. */
  isDisposable(block: BlockView): boolean {
    return this.#rewriter.isDisposable(block);
  }

  /** Mends a block from its parity and puts it back on disk. Returns false if parity cannot mend it. */
  async heal(view: BlockView): Promise<boolean> {
    const block = this.state.catalog.resolve(view);
    if (!(block instanceof SealedBlock && (await block.heal()))) return false;
    await this.#rewriter.saveHealed(block);
    block.markHealed();
    return true;
  }

  /** Finishes the renames and unlinks that an earlier failure or crash left undone. */
  finishCleanup(): Promise<void> {
    return this.#rewriter.exclusively(() => {});
  }

  /** Resolves when the rewrites that have been asked for so far have ended. */
  rewritesDone(): Promise<void> {
    return this.#rewriter.done();
  }

  /** A checkpoint written while `closing` lets the next opening skip its checks. Nothing may commit after it. */
  async checkpoint(closing: boolean): Promise<void> {
    // After a bug the state in memory may be wrong, and the next opening must not take it from a checkpoint.
    if (!this.isHalted) await this.#rewriter.exclusively(() => this.#checkpointer.save(closing));
  }

  giveBackZeros(): Promise<void> {
    return this.#writer.giveBackZeros();
  }

  async checkpointIfDue(): Promise<void> {
    if (this.#checkpointer.isDue) await this.checkpoint(false);
  }

  /** Leaves no checkpoint that says that nothing has changed since a close. */
  async invalidateCleanCheckpoint(): Promise<void> {
    if (this.#checkpointer.mayBeClean) await this.renewCheckpoint();
  }

  /** Leaves no checkpoint from before this call, even on a full disk. */
  async renewCheckpoint(): Promise<void> {
    this.checkNotHalted();
    await this.#rewriter.exclusively(() => this.#checkpointer.renew());
  }

  override async close(): Promise<void> {
    await this.rewritesDone();
    // If the zeros stay, the next opening does not take the shutdown for clean, and cuts them off.
    await this.giveBackZeros().catch(() => {});
    this.#unguard();
    await this.#writer.close();
    await super.close();
  }

  protected override healed(block: SealedBlock): void {
    super.healed(block);
    this.#rewriter.saveHealed(block).catch((error) => this.report(error, "saving a healed block"));
  }

  async #replaceDamagedCheckpoint(): Promise<void> {
    try {
      await this.renewCheckpoint();
      this.env.emit({ type: "healed", stream: this.env.name, file: checkpointPath(this.env.folder) });
    } catch (error) {
      this.report(error, "replacing a damaged checkpoint");
    }
  }
}
