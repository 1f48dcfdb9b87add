import { dirname, join } from "node:path";
import type { SealedBlock } from "./blocks/sealed-block.js";
import type { StreamEnv } from "./environment.js";
import { BLOCKS_FOLDER, checkpointPath } from "./filenames.js";
import { Log } from "./log.js";
import { type Recovered, recover, recoverIds } from "./recovery/recovery.js";
import { truncateTornTail } from "./recovery/torn-tail.js";
import { type LogSettings, Rewriter } from "./write/rewriter.js";
import type { Transaction } from "./write/transaction.js";
import { Writer } from "./write/writer.js";

/** The log as the process that holds the lock has it. */
export class WritableLog extends Log {
  readonly writer: Writer;
  readonly rewriter: Rewriter;
  /** Nothing had changed since a close when it was opened. */
  readonly hadCleanShutdown: boolean;

  private constructor(env: StreamEnv, settings: () => LogSettings, recovered: Recovered) {
    super(env, settings, recovered);
    this.hadCleanShutdown = recovered.cleanShutdown;
    this.writer = new Writer(env, this.catalog, this.controlState, recovered.activeIsUnfit);
    this.rewriter = new Rewriter(this, this.writer, recovered);
    for (const block of this.catalog.blocks) this.watchBlock(block);
  }

  static async open(env: StreamEnv, settings: () => LogSettings): Promise<WritableLog> {
    const { files, folder } = env;
    const blocksFolder = join(folder, BLOCKS_FOLDER);
    await files.makeFolder(blocksFolder);
    // A killed process may have left renames that a power cut would still undo.
    await Promise.all([dirname(folder), folder, blocksFolder].map((each) => files.syncFolder(each)));
    const recovered = await recover(env, settings().compression);
    const { catalog, controlState, tail } = recovered;
    try {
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
      await recoverIds(env, catalog, controlState, settings().duplicateWindowMs);
    } catch (error) {
      await Promise.all(catalog.blocks.map((block) => block.retire()));
      throw error;
    }
    const log = new WritableLog(env, settings, recovered);
    if (recovered.checkpoint === "damaged") await log.#replaceDamagedCheckpoint();
    return log;
  }

  async commit(transaction: Transaction, durable: boolean): Promise<void> {
    if (transaction.frames.length === 0) return transaction.apply();
    const change = { appended: transaction.lastSeq > this.catalog.lastSeq, removed: transaction.removesAny };
    await this.writer.commit(transaction, durable);
    this.notify(change);
  }

  isDurable(seq: number): boolean {
    return this.writer.isDurable(seq);
  }

  sync(): Promise<void> {
    return this.writer.sync();
  }

  async refreshIfReplaced(): Promise<void> {
    await this.rewriter.swapping;
  }

  /** Closes the active block. No commit may run meanwhile. */
  async rotate(lastTime = 0): Promise<void> {
    await this.writer.rotate(this.settings().compression, lastTime);
    this.notify({ appended: false, removed: false });
  }

  override async close(): Promise<void> {
    await this.rewriter.mutex.drained();
    await this.writer.close();
    await super.close();
  }

  protected override healed(block: SealedBlock): void {
    super.healed(block);
    this.rewriter.saveHealed(block).catch((error) => this.report(error, "saving a healed block"));
  }

  async #replaceDamagedCheckpoint(): Promise<void> {
    try {
      await this.rewriter.renewCheckpoint();
      this.env.emit({ type: "healed", stream: this.env.name, file: checkpointPath(this.env.folder) });
    } catch (error) {
      this.report(error, "replacing a damaged checkpoint");
    }
  }
}
