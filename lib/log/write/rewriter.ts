// Replaces and unlinks a log's files. One such job runs at a time, and each commits with a single rename.

import { join } from "node:path";
import type { Damage } from "../../api/stream.js";
import { codecNames } from "../../block/compression.js";
import { MAX_FILE_BYTES } from "../../block/header.js";
import { PAGE_BYTES, sealedSizeOf } from "../../block/sealed/trailer.js";
import { giveBack } from "../../disk/buffers.js";
import { TEMP_SUFFIX } from "../../disk/files.js";
import { quote, StoreError } from "../../message/errors.js";
import { Semaphore } from "../../util/semaphore.js";
import type { Block } from "../blocks/block.js";
import { refuseDamage } from "../blocks/damage.js";
import { SealedBlock } from "../blocks/sealed-block.js";
import type { StreamEnv } from "../environment.js";
import { BLOCKS_FOLDER, blockPath } from "../filenames.js";
import type { Checkpointer } from "../recovery/checkpointer.js";
import { checkNothingIsReadable } from "../recovery/misplaced.js";
import type { Recovered } from "../recovery/recovery.js";
import type { LogSettings, RewriteOptions } from "../settings.js";
import type { Catalog } from "../state/catalog.js";
import type { ControlState } from "../state/control-state.js";
import type { BlockView } from "../views.js";
import { type Sealed, seal } from "./seal.js";
import { SealAhead } from "./seal-ahead.js";
import { handOver, needsNoFile, planSeal, type SealPlan } from "./seal-plan.js";
import type { Writer } from "./writer.js";

/** The log, as far as the rewriter has to tell it things. */
export interface RewriteListener {
  reportDamage(block: Block, damage: Damage): void;
  watchBlock(block: Block): void;
}

export class Rewriter {
  /** Whoever holds this sees no file replaced. */
  readonly mutex = new Semaphore();
  /** This is set while a rename may have happened that the catalog does not show yet. */
  swapping: Promise<unknown> | undefined;
  /** The size of the temporary file being written. */
  tempBytes = 0;
  readonly #env: StreamEnv;
  readonly #catalog: Catalog;
  readonly #controlState: ControlState;
  readonly #writer: Writer;
  readonly #checkpointer: Checkpointer;
  readonly #settings: LogSettings;
  readonly #listener: RewriteListener;
  /** Files that a merge has replaced, or that a failed write may have left, with their sizes. */
  readonly #leftovers: Map<string, number>;
  readonly #ahead = new SealAhead();
  #folderUnsynced = false;
  /** A block that was renamed in, and whose folder then failed to sync. */
  #unsyncedRename: Block | undefined;

  constructor(
    env: StreamEnv,
    { catalog, controlState, superseded }: Recovered,
    writer: Writer,
    checkpointer: Checkpointer,
    settings: LogSettings,
    listener: RewriteListener,
  ) {
    this.#env = env;
    this.#catalog = catalog;
    this.#controlState = controlState;
    this.#writer = writer;
    this.#checkpointer = checkpointer;
    this.#settings = settings;
    this.#listener = listener;
    this.#leftovers = new Map(superseded.map((number) => [blockPath(env.folder, number), 0]));
  }

  /** What the files that are still to be unlinked take on disk. */
  get leftoverBytes(): number {
    let bytes = 0;
    for (const fileBytes of this.#leftovers.values()) bytes += fileBytes + PAGE_BYTES;
    return bytes;
  }

  /** Runs `work` while no file is being replaced, after finishing whatever an earlier failure or crash left undone. */
  exclusively<T>(work: () => Promise<T> | T): Promise<T> {
    return this.mutex.run(async () => {
      try {
        await this.#finishCleanup();
        return await work();
      } finally {
        this.#settings.room.changed();
      }
    });
  }

  /**
   * Replaces neighbouring closed blocks with one sealed block of their live messages, or with nothing.
   * Returns false, having done nothing, if another job got to one of them first.
   */
  rewrite(views: readonly BlockView[], options: RewriteOptions = {}): Promise<boolean> {
    return this.exclusively(async () => {
      const [env, catalog] = [this.#env, this.#catalog];
      const group = views.flatMap((view) => (view.retired ? [] : (catalog.resolve(view) ?? [])));
      if (group.length < views.length) return false;
      for (const block of options.giveUp ? [] : group) {
        const loss = block.damage.find((damage) => block.isLoss(damage, catalog.floor));
        if (loss) refuseDamage(loss);
      }
      for (const block of options.giveUp ? group : []) await checkNothingIsReadable(env, catalog, block);
      const [plan, sealed] = (await this.#ahead.take(group, options)) ?? [this.#plan(group, options)];
      if (needsNoFile(plan) && group.every((block) => block.messages === 0)) await this.#drop(group);
      else await env.rewrites.run(() => this.#replace(group, plan, options, sealed));
      await this.#finishCleanup();
      return true;
    });
  }

  /** Resolves when the jobs that have been asked for so far have ended, and no block is being read for another. */
  done(): Promise<void> {
    return this.mutex.run(() => this.#ahead.drop());
  }

  /** Whether a rewrite would simply unlink this block. */
  isDisposable(view: BlockView): boolean {
    const block = this.#catalog.resolve(view);
    return block !== undefined && needsNoFile(this.#plan([block], {}));
  }

  /** Puts a block that parity has mended back on disk. */
  saveHealed(block: SealedBlock): Promise<void> {
    return this.exclusively(async () => {
      if (!block.healed || block.retired) return;
      await this.#env.files.replace(block.path, block.healed);
      await block.forget();
    });
  }

  #plan(group: readonly Block[], options: RewriteOptions): SealPlan {
    this.#controlState.forgetIds(this.#env.clock.now(), this.#settings.duplicateWindowMs);
    return planSeal(this.#env, this.#catalog, this.#controlState, group, options);
  }

  async #drop(group: readonly Block[]): Promise<void> {
    await this.#prepare();
    this.#catalog.replace(group);
    await this.#discard(group, group);
  }

  /** Lays the new file out in a borrowed buffer. It rejects if the file lacks a message that is not being given up. */
  async #build(
    group: readonly Block[],
    plan: SealPlan,
    { giveUp }: RewriteOptions,
    sealed?: Sealed,
  ): Promise<{ block: SealedBlock; file: Buffer }> {
    const { file, contents, copied } = sealed ?? (await seal(plan, group, this.#env));
    for (const [at, source] of group.entries()) {
      for (const damage of copied[at].damage.map((range) => source.damageAt(range))) {
        // Files that were moved are not damaged, and must not be reported so.
        await this.#env.files.checkOwned(source.path);
        this.#listener.reportDamage(source, damage);
        if (!giveUp || source.totalsAreStale) refuseDamage(damage);
      }
      const [found, expected] = [copied[at].messages, plan.sources[at].messages];
      if (found === expected) continue;
      source.markTotalsStale();
      throw new StoreError(
        "CORRUPT",
        `${quote(source.path)} holds ${found} live messages, not ${expected}. Run repair.`,
      );
    }
    const block = new SealedBlock(this.#env, plan.header, plan.setting);
    block.describe(contents, file.length);
    return { block, file };
  }

  async #replace(group: readonly Block[], plan: SealPlan, options: RewriteOptions, sealed?: Sealed): Promise<void> {
    const [env, catalog] = [this.#env, this.#catalog];
    const { room } = this.#settings;
    const before = group.reduce((sum, each) => sum + each.fileBytes, 0);
    let { block, file } = await this.#build(group, plan, options, sealed);
    // An index can be as large as the messages. Lookups can do without it, but a seal or an erase must not be refused,
    // and nor must a change of codec for blocks that had no index before.
    const mayLackIndex = !options.setting || group.every(({ indexBytes }) => indexBytes === 0);
    // A change of codec comes to every block in turn, so even a little growth would use up the room for rewrites.
    const allowance = options.setting && group[0].sealed ? before : sealedSizeOf(before);
    const lacksRoom = (): boolean => file.length > allowance && !room.forGrowth(file.length, before);
    const buildAgain = async (changes: Partial<SealPlan>): Promise<void> => {
      giveBack(file);
      ({ block, file } = await this.#build(group, { ...plan, withIndexes: false, ...changes }, options));
    };
    if (mayLackIndex && block.indexBytes > 0 && lacksRoom()) await buildAgain({});
    // Batches that arrived compressed grow if the stream has since taken a weaker codec, so they may keep their own.
    if (!options.setting && group.some(hasCompressedBatches) && lacksRoom())
      await buildAgain({ setting: { compression: "producer" }, dictionaryBytes: 0 });
    const grows = file.length > before;
    await this.#prepare();
    // Nothing is awaited between this question and the setting of `tempBytes`, from which the file then counts.
    if (block.messages > 0) room.forRewrite(file.length, before, options.setting !== undefined);

    let retiring: Promise<void> | undefined;
    // The rename is the commit: the new header names every number that it replaces.
    const onRenamed = (): void => {
      handOver(plan, group, block);
      catalog.replace(group, block);
      this.#listener.watchBlock(block);
      this.#unsyncedRename = block;
      this.tempBytes = 0;
      retiring = this.#discard(group, group.slice(1));
      room.changed();
    };
    const replace = (): Promise<void> => env.files.replace(block.path, file, { onRenamed });
    this.tempBytes = file.length;
    room.changed();
    const swap = env.reserve.writeLarge(replace, { maySpend: !grows || block.messages === 0 || !!options.giveUp });
    this.swapping = swap.catch(() => this.#leftovers.set(block.path + TEMP_SUFFIX, file.length));
    this.#sealAheadOf(group[0]);
    try {
      await swap;
      this.#unsyncedRename = undefined;
    } catch (error) {
      await this.#ahead.drop();
      throw error;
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
        index: block.number,
        logicalBytes: block.storedBytes,
        fileBytes: file.length,
      });
  }

  /** Where messages are being removed the work would be wasted, and where streams take turns it would pile up. */
  #sealAheadOf(current: Block): void {
    const next = this.#catalog.unsealed.find(({ number }) => number > current.number);
    if (current.sealed || !next || this.#env.rewrites.hasWaiters) return;
    if ([current, next].every((block) => block.messages > 0 && block.messages === block.storedMessages))
      this.#ahead.start(next, this.#plan([next], {}), this.#env);
  }

  async #discard(retired: readonly Block[], unlinked: readonly Block[]): Promise<void> {
    for (const { path, fileBytes } of unlinked) this.#leftovers.set(path, fileBytes);
    await Promise.all(retired.map((block) => block.retire()));
  }

  /** Invariant: the removals that let bytes go are durable first, and no checkpoint claims that nothing has changed. */
  async #prepare(): Promise<void> {
    if (!this.#writer.isDurable(0)) await this.#writer.sync();
    await this.#checkpointer.invalidateClean();
  }

  async #finishCleanup(): Promise<void> {
    const { files, folder, reserve } = this.#env;
    if (this.#unsyncedRename) {
      // A failed sync of the folder is not just tried again: the rename is done anew.
      const block = this.#unsyncedRename;
      const bytes = await files.read(block.path, MAX_FILE_BYTES);
      if (bytes) await reserve.spend(() => files.replace(block.path, bytes));
      await block.file.reopen();
      this.#unsyncedRename = undefined;
    }
    for (const path of this.#leftovers.keys()) {
      await files.unlink(path);
      this.#leftovers.delete(path);
      this.#folderUnsynced = true;
    }
    if (this.#folderUnsynced) await files.syncFolder(join(folder, BLOCKS_FOLDER));
    this.#folderUnsynced = false;
  }
}

function hasCompressedBatches({ sealed, codecs }: Block): boolean {
  return !sealed && codecNames(codecs).some((name) => name !== "none");
}
