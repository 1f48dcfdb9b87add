// The log as another process sees it, while a writer may be replacing its files. It never writes.

import { join } from "node:path";
import { ENVELOPE_BYTES } from "../block/envelope.js";
import type { FileHeader } from "../block/header.js";
import { deletedStream, quote, StoreError } from "../message/errors.js";
import { Semaphore } from "../util/semaphore.js";
import { ActiveBlock } from "./blocks/active-block.js";
import type { Block } from "./blocks/block.js";
import type { StreamEnv } from "./environment.js";
import { BLOCKS_FOLDER, blockNumbers, blockPath, checkpointPath, deletionMarkPath } from "./filenames.js";
import { Log } from "./log.js";
import { readHeader } from "./read-header.js";
import { isUnchanged, readOwnHeader } from "./recovery/inventory.js";
import { applyRecords, type Recovered, recover } from "./recovery/recovery.js";
import { loadMissedBlocks, loadSealedSince } from "./recovery/sealed-since.js";
import type { LogConfig, WaitingConsumers } from "./settings.js";
import type { BlockView } from "./views.js";
import type { Transaction } from "./write/transaction.js";

// A writer would have to replace files faster than they can be listed, this many times running.
const MAX_LOADS = 20;

export class ReadOnlyLog extends Log {
  readonly #mutex = new Semaphore();
  /** Files that were still bad after a reload. */
  readonly #stillBad = new Set<string>();
  /** Files that are bad and have not yet had their reload, each with its salt. */
  readonly #suspected = new Map<string, string>();
  /** How the end of a damaged active block looked, so that it is not loaded again until it changes. */
  #endSeen: string | undefined;
  #tailMark: string | undefined;
  /** Messages have expired in memory whose removal the writer may not have recorded yet. */
  #isAhead = false;
  #closed = false;

  static async open(env: StreamEnv, config: LogConfig): Promise<ReadOnlyLog> {
    const log = new ReadOnlyLog(env, config, await loadSteadily(env, config));
    for (const block of log.state.catalog.blocks) log.watchBlock(block);
    log.#tailMark = await log.#markTail();
    return log;
  }

  /** Catches up with what the writer has done. With `fully` it also notices rewrites, which change no message. */
  refresh(fully = false): Promise<void> {
    return this.#mutex.run(async () => {
      const { files, folder } = this.env;
      const look = ({ path, header }: Block) =>
        Promise.all([files.length(path), files.length(blockPath(folder, header.lastNumber + 1))]);
      let [length, nextLength] = await look(this.state.catalog.active);
      while (nextLength >= 0 && !fully && (await this.#followRotation()))
        [length, nextLength] = await look(this.state.catalog.active);
      const { active } = this.state.catalog;
      const known = active.fileBytes;
      // Frames that fill a zeroed tail leave the length as it was, so a longer file has to be read.
      const end = active.damage.length > 0 ? await this.#markEnd(length) : undefined;
      const unchanged = length === known || (end !== undefined && end === this.#endSeen);
      // The block may have been sealed, and the next one dropped, since the last look.
      const replaced = (await isReplaced(this.env, active)) && active.damage.length === 0;
      // A write whose sync failed is taken back, and another may be in its place.
      const rewritten = this.#tailMark !== (await this.#markTail());
      if (fully || nextLength >= 0 || replaced || rewritten) await this.#reload();
      else if (!unchanged && (length < active.fileBytes || !(await this.#readOn()))) await this.#reload();
      if (!(await this.#takeInSealed())) await this.#reload();
      const { active: now } = this.state.catalog;
      if (now !== active || now.fileBytes !== known) this.#tailMark = await this.#markTail();
      this.#endSeen = end;
    });
  }

  /**
   * Expiry is the only transaction here. It is applied in memory: the writer will record the same. A reload undoes it,
   * so the caller must look whether the catalog is still the transaction's.
   */
  commit(transaction: Transaction): Promise<void> {
    return this.#mutex.run(async () => {
      const { catalog, controlState } = this.state;
      if (transaction.catalog !== catalog) return transaction.abort();
      const records = transaction.frames.flatMap((frame) => frame.records);
      this.#isAhead ||= transaction.removesAny;
      if (await this.#recomputeTotalsOf(applyRecords(catalog, controlState, records, catalog.active)))
        return transaction.finish();
      transaction.abort();
      await this.#reload();
    });
  }

  /**
   * A consumer's count of drops once the writer has recorded what has expired here. Those messages can no longer be
   * visited, so `expire` removes them again from a second view of the files.
   */
  async droppedAfter(
    expire: (view: ReadOnlyLog) => Promise<void>,
    consumers: WaitingConsumers,
    id: string,
  ): Promise<number> {
    if (!this.#isAhead) return this.droppedFor(id);
    const { catalog } = this.state;
    const { removalCount } = catalog;
    const view = await ReadOnlyLog.open({ ...this.env, emit: () => {} }, this.settings);
    try {
      view.settings.consumers = consumers;
      await expire(view);
      if (catalog === this.state.catalog && catalog.removalCount === removalCount) this.#isAhead = view.#isAhead;
      return view.droppedFor(id);
    } finally {
      await view.close();
    }
  }

  isDurable(): boolean {
    return true;
  }

  async sync(): Promise<void> {}

  async refreshIfReplaced(block: BlockView): Promise<void> {
    await this.#mutex.run(async () => {
      if (!block.retired && (await this.#mayBeReplaced(block))) await this.#reload();
    });
  }

  override recomputeTotals(): Promise<void> {
    return this.#mutex.run(async () => {
      const stale = this.state.catalog.blocks.filter((block) => block.totalsAreStale);
      if (await this.#recomputeTotalsOf(stale)) await super.recomputeTotals();
      else await this.#reload();
    });
  }

  override async close(): Promise<void> {
    this.#closed = true;
    await this.#mutex.run(() => super.close());
  }

  /** The checksum, as it is on disk now, of the last frame taken in. */
  async #markTail(): Promise<string | undefined> {
    await this.state.catalog.active.file.reopen();
    return this.#readTailMark();
  }

  async #readTailMark(): Promise<string | undefined> {
    const { active } = this.state.catalog;
    const last = active.knownSpans().at(-1);
    // An empty block is read too, which leaves its descriptor open for the next rotation.
    const mark = await active.readBytes(last?.offset ?? 0, ENVELOPE_BYTES);
    return last && mark.toString("hex");
  }

  /** The length of the active block's file, and the bytes at which its next frame would start. */
  async #markEnd(length: number): Promise<string> {
    const { active } = this.state.catalog;
    const next = await active.readBytes(active.fileBytes, ENVELOPE_BYTES);
    return `${length} ${active.fileBytes} ${next.toString("hex")}`;
  }

  /**
   * Reads the active block to its end, and moves on to the next block of frames. False if the log must be reloaded.
   * Only the block's frames show whether a write that was taken in has since been taken back. The descriptor that is
   * open since the last look still leads to them after the block has been sealed.
   */
  async #followRotation(): Promise<boolean> {
    const { catalog, controlState } = this.state;
    const { active } = catalog;
    if (this.#closed || active.damage.length > 0) return false;
    const header = await readOwnHeader(this.env, active.header.lastNumber + 1, 0);
    if (!header) return false;
    const head = active.emptyFile();
    const hasFrames =
      (await active.readBytes(0, head.length)).equals(head) &&
      (await active.file.length()) === header.previousLength &&
      (await this.#readTailMark()) === this.#tailMark;
    const missed =
      hasFrames && (await this.#readOn(header)) && (await loadMissedBlocks(this.env, header, active.setting));
    if (!missed) return false;
    const stale: Block[] = [];
    catalog.add(new ActiveBlock(this.env, missed.next, active.setting), [...missed.sealed.keys()]);
    this.#tailMark = undefined;
    for (const [block, records] of missed.sealed) {
      this.watchBlock(block);
      for (const changed of applyRecords(catalog, controlState, records, block)) stale.push(changed);
    }
    if (await this.#recomputeTotalsOf(stale)) await this.#letGoOfOldFiles();
    else await this.#reload();
    return true;
  }

  /** An open descriptor would keep a file on the disk after the writer has unlinked or replaced it. */
  async #letGoOfOldFiles(): Promise<void> {
    const { catalog } = this.state;
    const dropped = catalog.blocks.slice(0, catalog.positionOf(catalog.floor));
    if (dropped.length > 0) catalog.replace(dropped);
    await Promise.all(dropped.map((block) => block.retire()));
    await this.env.files.closeIdleIn(join(this.env.folder, BLOCKS_FOLDER));
  }

  /** Swaps closed blocks for the sealed files that have replaced them. False if the log must be reloaded. */
  async #takeInSealed(): Promise<boolean> {
    const { catalog } = this.state;
    for (const closed of catalog.unsealed) {
      if (this.#closed || closed.damage.length > 0) continue;
      const header = await readOwnHeader(this.env, closed.number, closed.header.generation);
      // Blocks are sealed in order, so the later ones need no look.
      if (!header || header.salt === closed.header.salt) break;
      const sealed = await loadSealedSince(this.env, closed, header, catalog.floor);
      if (!sealed) return false;
      catalog.replace([closed], sealed);
      this.watchBlock(sealed);
      await closed.retire();
    }
    return true;
  }

  /** Reads the frames added to the active block, which `next` may have closed. False if that met anything odd. */
  async #readOn(next?: FileHeader): Promise<boolean> {
    const { catalog, controlState } = this.state;
    const { active } = catalog;
    const { messages, bytes } = active;
    if (!next) await active.file.reopen();
    const { records, damaged } = await active.replay(next);
    // Sealed since the last look, its bytes would pass for a torn tail.
    if (damaged || (!next && (await isReplaced(this.env, active)))) return false;
    catalog.applyAppends(active.messages - messages, active.bytes - bytes);
    return this.#recomputeTotalsOf(applyRecords(catalog, controlState, records, active));
  }

  /** False if a removal was counted against a file that cannot be read, and so may have been rewritten since. */
  #recomputeTotalsOf(blocks: readonly Block[]): Promise<boolean> {
    return this.state.catalog.recomputeTotalsOf(blocks, this.env.pacer, (block) => this.#mayBeReplaced(block));
  }

  /** Whether bad bytes in a block call for a reload. They do once, and again whenever a new file takes its path. */
  async #mayBeReplaced({ number, header, fileBytes, damage }: BlockView): Promise<boolean> {
    const found = await readOwnHeader(this.env, number, header.generation);
    const identity = `${number} ${header.salt} ${fileBytes} ${found?.salt}`;
    if (this.#stillBad.has(identity) || (damage.length > 0 && found?.salt === header.salt)) return false;
    this.#suspected.set(identity, header.salt);
    return true;
  }

  async #reload(): Promise<void> {
    if (this.#closed) return;
    const before = this.state.catalog;
    const { catalog, controlState } = await loadSteadily(this.env, this.settings);
    const known = new Set(before.blocks.flatMap((block) => block.damage.map((damage) => JSON.stringify(damage))));
    this.state.catalog = catalog;
    this.state.controlState = controlState;
    for (const [identity, salt] of this.#suspected)
      if (catalog.blocks.some(({ header }) => header.salt === salt)) this.#stillBad.add(identity);
    this.#suspected.clear();
    for (const block of catalog.blocks)
      if (!block.damage.some((damage) => known.has(JSON.stringify(damage)))) this.watchBlock(block);
    await before.retire();
  }
}

/** Loads a log until it is sound, or shows the same damage twice: a writer's renames look like damage for a moment. */
async function loadSteadily(env: StreamEnv, { compression }: LogConfig): Promise<Recovered> {
  let previous: string | undefined;
  for (let attempt = 1; ; attempt++) {
    const recovered = await recover(env, compression);
    const { blocks, active } = recovered.catalog;
    const damage = blocks.flatMap((block) => block.damage);
    // If the active block was sealed between the listing and its replay, its frames were missed.
    const wasSealed = damage.length === 0 && (await isReplaced(env, active));
    if (damage.length === 0 && !wasSealed) return recovered;
    const seen = JSON.stringify(damage);
    const gone = await isDeleted(env);
    if (!gone && !wasSealed && (seen === previous || attempt >= MAX_LOADS)) return recovered;
    await Promise.all(blocks.map((block) => block.retire()));
    if (gone) throw deletedStream(env.name);
    if (attempt >= MAX_LOADS)
      throw new StoreError("IO", `The blocks of ${quote(env.name)} change faster than they can be read. Try again.`);
    previous = seen;
  }
}

/** Whether the block's path now names another file, or none. */
async function isReplaced(env: StreamEnv, block: Block): Promise<boolean> {
  return !isUnchanged(env, block) && (await readHeader(env.files, block.path))?.salt !== block.header.salt;
}

/** Gone, or made anew under the same name. */
async function isDeleted({ files, folder, id }: StreamEnv): Promise<boolean> {
  if ((await files.stat(deletionMarkPath(folder))) || !(await files.stat(folder))) return true;
  const numbers = blockNumbers(await files.list(join(folder, BLOCKS_FOLDER)));
  const headers = await Promise.all(
    [numbers[0], numbers.at(-1)].map((number) => number && readHeader(files, blockPath(folder, number))),
  );
  const checkpoint = await readHeader(files, checkpointPath(folder));
  return headers.every((header) => header && header.streamId !== id) && checkpoint?.streamId !== id;
}
