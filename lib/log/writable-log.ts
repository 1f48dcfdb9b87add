import { dirname, join } from "node:path";
import { checkpointPath } from "./checkpoint.js";
import type { Draft } from "./draft.js";
import { BLOCKS_FOLDER, type StreamHome } from "./environment.js";
import { Log } from "./log.js";
import { type Recovered, recover, recoverIds } from "./recovery.js";
import { type LogSettings, Rewriter } from "./rewriter.js";
import type { SealedBlock } from "./sealed-block.js";
import { settleTail } from "./trimmed.js";
import { Writer } from "./writer.js";

/** The log as the process that holds the lock has it. */
export class WritableLog extends Log {
  readonly writer: Writer;
  readonly rewriter: Rewriter;
  /** Nothing had changed since a close when it was opened. */
  readonly wasPristine: boolean;

  private constructor(home: StreamHome, settings: () => LogSettings, recovered: Recovered) {
    super(home, settings, recovered);
    this.wasPristine = recovered.pristine;
    this.writer = new Writer(home, this.catalog, this.ledger, recovered.activeIsUnfit);
    this.rewriter = new Rewriter(this, this.writer, recovered);
    for (const block of this.catalog.blocks) this.adopt(block);
  }

  static async open(home: StreamHome, settings: () => LogSettings): Promise<WritableLog> {
    const { files, folder } = home;
    const blocksFolder = join(folder, BLOCKS_FOLDER);
    await files.makeFolder(blocksFolder);
    // A killed process may have left renames that a power cut would still undo.
    await Promise.all([dirname(folder), folder, blocksFolder].map((each) => files.syncFolder(each)));
    const recovered = await recover(home, settings().compression);
    const { catalog, ledger, tail } = recovered;
    try {
      if (tail && !recovered.activeIsUnfit) {
        const { active } = catalog;
        const from = Math.min(tail.vouchedTo, active.fileBytes);
        await settleTail(home, active.path, from, await active.readBytes(from, active.fileBytes - from), tail.torn);
      }
      await recoverIds(home, catalog, ledger, settings().duplicateWindowMs);
    } catch (error) {
      await Promise.all(catalog.blocks.map((block) => block.retire()));
      throw error;
    }
    const log = new WritableLog(home, settings, recovered);
    if (recovered.checkpoint === "damaged") await log.#replaceDamagedCheckpoint();
    return log;
  }

  async commit(draft: Draft, durable: boolean): Promise<void> {
    if (draft.frames.length === 0) return draft.settle();
    const change = { appended: draft.lastSeq > this.catalog.lastSeq, removed: draft.removesAny };
    await this.writer.commit(draft, durable);
    this.announce(change);
  }

  isDurable(seq: number): boolean {
    return this.writer.isDurable(seq);
  }

  sync(): Promise<void> {
    return this.writer.sync();
  }

  async doubt(): Promise<void> {
    await this.rewriter.swapping;
  }

  /** Closes the active block. No commit may run meanwhile. */
  async rotate(lastTime = 0): Promise<void> {
    await this.writer.rotate(this.settings().compression, lastTime);
    this.announce({ appended: false, removed: false });
  }

  override async close(): Promise<void> {
    await this.rewriter.lane.drained();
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
      this.home.emit({ type: "healed", stream: this.home.name, file: checkpointPath(this.home.folder) });
    } catch (error) {
      this.report(error, "replacing a damaged checkpoint");
    }
  }
}
