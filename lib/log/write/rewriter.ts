import { join } from "node:path";
import type { Damage } from "../../api/stream.js";
import type { CompressionSetting } from "../../block/compression.js";
import { sealedSizeOf } from "../../block/sealed/trailer.js";
import { giveBack } from "../../disk/buffers.js";
import { TEMP_SUFFIX } from "../../disk/files.js";
import { StoreError } from "../../message/errors.js";
import { Semaphore } from "../../util/semaphore.js";
import { type Block, MAX_FILE_BYTES } from "../blocks/block.js";
import { refuseDamage } from "../blocks/damage.js";
import type { SealedBlock } from "../blocks/sealed-block.js";
import type { StreamEnv } from "../environment.js";
import { BLOCKS_FOLDER, blockPath, checkpointPath } from "../filenames.js";
import { encodeCheckpoint } from "../recovery/checkpoint.js";
import type { Recovered } from "../recovery/recovery.js";
import type { Catalog } from "../state/catalog.js";
import type { ControlState } from "../state/control-state.js";
import type { SubjectTable } from "../state/subject-table.js";
import { BlockMerge } from "./block-merge.js";
import type { Writer } from "./writer.js";

/** What a stream's config means to its log. */
export interface LogSettings {
  compression: CompressionSetting;
  blockSize: number;
  duplicateWindowMs: number;
  /** How much more the stream's folder may hold just now. */
  spareDiskBytes(): number;
}

export interface RewriteHost {
  readonly env: StreamEnv;
  readonly catalog: Catalog;
  readonly controlState: ControlState;
  settings(): LogSettings;
  reportDamage(block: Block, damage: Damage): void;
  watchBlock(block: Block): void;
}

export interface RewriteOptions {
  /** Default: that of the blocks themselves. */
  setting?: CompressionSetting;
  /** Gives up what cannot be read. */
  giveUp?: boolean;
  /** Lets the ids of removed messages go from the disk before their window has passed. */
  dropIds?: boolean;
}

// Blocks this far below the default size are not each worth a checkpoint.
const CHECKPOINT_EVERY_BYTES = 1024 * 1024;

/** The one job of a log that replaces or unlinks its files: sealed blocks and the checkpoint. */
export class Rewriter {
  /** Whoever holds this sees no file replaced. */
  readonly mutex = new Semaphore();
  /** Set while a rename may have happened that the catalog does not show yet. */
  swapping: Promise<unknown> | undefined;
  /** The size of the temporary file being written. */
  tempBytes = 0;
  checkpointBytes: number;
  readonly #host: RewriteHost;
  readonly #writer: Writer;
  /** Files that a merge has replaced, or that a failed write may have left. */
  readonly #leftovers: Set<string>;
  #folderUnsynced = false;
  /** A block that was renamed in, and whose folder then failed to sync. */
  #unsyncedRename: Block | undefined;
  #checkpointIsClean: boolean;
  #checkpointedAt: number;
  readonly #checkpointedSubjects: SubjectTable | undefined;

  constructor(host: RewriteHost, writer: Writer, { checkpoint, cleanShutdown, superseded }: Recovered) {
    this.#host = host;
    this.#writer = writer;
    this.#leftovers = new Set(superseded.map((index) => blockPath(host.env.folder, index)));
    // One that cannot be read may hold anything, subjects included.
    this.#checkpointIsClean = checkpoint === "damaged" || checkpoint?.clean === true;
    this.checkpointBytes = typeof checkpoint === "object" ? checkpoint.fileBytes : 0;
    this.#checkpointedSubjects = host.catalog.subjects;
    this.#checkpointedAt = cleanShutdown ? 0 : Number.NEGATIVE_INFINITY;
  }

  /**
   * Replaces neighbouring closed blocks with one sealed block of their live messages, or with nothing.
   * Returns false, having done nothing, if another job got to one of them first.
   */
  rewrite(group: readonly Block[], options: RewriteOptions = {}): Promise<boolean> {
    return this.mutex.run(async () => {
      await this.#finishCleanup();
      if (group.some((block) => block.retired)) return false;
      const { env, catalog, controlState } = this.#host;
      for (const block of options.giveUp ? [] : group) {
        const loss = block.damage.find((damage) => block.isLoss(damage, catalog.floor));
        if (loss) refuseDamage(loss);
      }
      controlState.forgetIds(env.clock.now(), this.#host.settings().duplicateWindowMs);
      const merge = new BlockMerge(env, catalog, controlState, group, !options.dropIds);
      if (merge.needsNoFile && group.every((block) => block.messages === 0)) await this.#drop(group);
      else if (!(await env.rewrites.run(() => this.#replace(group, merge, options)))) return false;
      await this.#finishCleanup();
      return true;
    });
  }

  /** Whether a rewrite would simply unlink this block. */
  isDisposable(block: Block): boolean {
    const { env, catalog, controlState } = this.#host;
    controlState.forgetIds(env.clock.now(), this.#host.settings().duplicateWindowMs);
    return new BlockMerge(env, catalog, controlState, [block], true).needsNoFile;
  }

  /** Puts a block that parity has mended back on disk. */
  saveHealed(block: SealedBlock): Promise<void> {
    return this.mutex.run(async () => {
      await this.#finishCleanup();
      if (!block.healed || block.retired) return;
      await this.#host.env.files.replace(block.path, block.healed);
      await block.forget();
    });
  }

  /** Finishes whatever an earlier failure or crash left undone. */
  finishCleanup(): Promise<void> {
    return this.mutex.run(() => this.#finishCleanup());
  }

  /** Writes the checkpoint if the log has grown by more than its size, so that it costs O(1) a message. */
  async checkpointIfDue(): Promise<void> {
    const least = Math.min(CHECKPOINT_EVERY_BYTES, 4 * this.#host.settings().blockSize);
    if (this.#writer.written - this.#checkpointedAt > Math.max(least, this.checkpointBytes))
      await this.checkpoint(false);
  }

  /** `closing` lets the next opening skip its checks. Nothing may commit during or after it. */
  checkpoint(closing: boolean): Promise<void> {
    return this.mutex.run(async () => {
      await this.#finishCleanup();
      const subjects = closing ? this.#host.catalog.subjects : undefined;
      const current = this.#checkpointIsClean && this.#checkpointedAt === this.#writer.written;
      if (!current || (subjects && subjects !== this.#checkpointedSubjects))
        await this.#writeCheckpoint(closing, subjects);
    });
  }

  /** Leaves no checkpoint that says that nothing has changed since a close. */
  async invalidateCleanCheckpoint(): Promise<void> {
    if (this.#checkpointIsClean) await this.renewCheckpoint();
  }

  /** Leaves no checkpoint from before this call, even on a full disk. */
  renewCheckpoint(): Promise<void> {
    return this.mutex.run(async () => {
      await this.#finishCleanup();
      this.#checkpointIsClean = true;
      await this.#invalidateCleanCheckpoint();
    });
  }

  async #drop(group: readonly Block[]): Promise<void> {
    await this.#prepare();
    this.#host.catalog.replace(group);
    await this.#discard(group, group);
  }

  async #replace(group: readonly Block[], merge: BlockMerge, options: RewriteOptions): Promise<boolean> {
    const { env, catalog } = this.#host;
    const setting = options.setting ?? (group.find((block) => block.messages > 0) ?? group[0]).setting;
    const { block, file } = await merge.build(setting, (source, damage) => {
      this.#host.reportDamage(source, damage);
      if (!options.giveUp || source.totalsAreStale) refuseDamage(damage);
    });
    const before = group.reduce((sum, each) => sum + each.fileBytes, 0);
    const grows = file.length > before;
    // The budget keeps room for a footer, tags and parity. Only a weaker codec, or very long subjects, need more.
    const isProvidedFor = block.messages === 0 || (!options.setting && file.length <= sealedSizeOf(before));
    if (grows && !isProvidedFor && file.length > this.#host.settings().spareDiskBytes()) {
      throw new StoreError(
        "STREAM_FULL",
        "Rewriting a block would take the stream past maxDiskBytes. Raise it, or purge first.",
      );
    }
    await this.#prepare();

    let retiring: Promise<void> | undefined;
    // The rename is the commit: the new header names every index that it replaces.
    const onRenamed = (): void => {
      merge.handOver(block);
      catalog.replace(group, block);
      this.#host.watchBlock(block);
      this.#unsyncedRename = block;
      this.tempBytes = 0;
      retiring = this.#discard(group, group.slice(1));
    };
    const replace = (): Promise<void> => env.files.replace(block.path, file, { onRenamed });
    this.tempBytes = file.length;
    const swap = grows && block.messages > 0 && !options.giveUp ? replace() : env.reserve.spend(replace);
    this.swapping = swap.catch(() => this.#leftovers.add(block.path + TEMP_SUFFIX));
    try {
      await swap;
      this.#unsyncedRename = undefined;
    } finally {
      await Promise.all([retiring, this.swapping]);
      this.swapping = undefined;
      this.tempBytes = 0;
    }
    giveBack(file);
    if (!group[0].sealed)
      env.emit({
        type: "sealed",
        stream: env.name,
        index: block.index,
        logicalBytes: block.storedBytes,
        fileBytes: file.length,
      });
    return true;
  }

  async #discard(retired: readonly Block[], unlinked: readonly Block[]): Promise<void> {
    for (const { path } of unlinked) this.#leftovers.add(path);
    await Promise.all(retired.map((block) => block.retire()));
  }

  /** Invariant: the removals that let bytes go are durable first, and no checkpoint claims that nothing has changed. */
  async #prepare(): Promise<void> {
    if (!this.#writer.isDurable(0)) await this.#writer.sync();
    await this.#invalidateCleanCheckpoint();
  }

  async #finishCleanup(): Promise<void> {
    const { files, folder, reserve } = this.#host.env;
    if (this.#unsyncedRename) {
      // A failed sync of the folder is not just tried again: the rename is done anew.
      const block = this.#unsyncedRename;
      const bytes = await files.read(block.path, MAX_FILE_BYTES);
      if (bytes) await reserve.spend(() => files.replace(block.path, bytes));
      await block.reopen();
      this.#unsyncedRename = undefined;
    }
    for (const path of this.#leftovers) {
      await files.unlink(path);
      this.#leftovers.delete(path);
      this.#folderUnsynced = true;
    }
    if (this.#folderUnsynced) await files.syncFolder(join(folder, BLOCKS_FOLDER));
    this.#folderUnsynced = false;
  }

  async #invalidateCleanCheckpoint(): Promise<void> {
    if (!this.#checkpointIsClean) return;
    const { files, folder } = this.#host.env;
    await this.#writeCheckpoint(false).catch(() => {});
    if (!this.#checkpointIsClean) return;
    await files.unlink(checkpointPath(folder));
    await files.syncFolder(folder);
    this.#checkpointIsClean = false;
    this.checkpointBytes = 0;
  }

  async #writeCheckpoint(clean: boolean, subjects?: SubjectTable): Promise<void> {
    const { env, catalog, controlState } = this.#host;
    const { written } = this.#writer;
    controlState.forgetProducers(env.clock.now());
    const bytes = await encodeCheckpoint(env, catalog, controlState, clean, subjects);
    if (bytes.length > this.#host.settings().spareDiskBytes()) return subjects && this.#writeCheckpoint(clean);
    // Invariant: it vouches only for what is durable.
    await this.#writer.sync();
    this.#checkpointIsClean ||= clean;
    await env.files.replace(checkpointPath(env.folder), bytes);
    this.#checkpointIsClean = clean;
    this.#checkpointedAt = written;
    this.checkpointBytes = bytes.length;
  }
}
