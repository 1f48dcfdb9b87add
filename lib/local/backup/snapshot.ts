// One stream's log at one instant, and the copying of it while the log goes on changing.

import { basename } from "node:path";
import { decodeUnverified } from "../../block/header.js";
import { BLOCKS_FOLDER, CHECKPOINT_FILE, META_FILE } from "../../log/filenames.js";
import type { BlockView } from "../../log/views.js";
import type { LocalStream } from "../local-stream.js";
import { type BackupTarget, sealedIdentity } from "./target.js";

/** The most that a backup holds in memory of blocks that the writer replaced before their turn to be copied. */
const MAX_SAVED_BYTES = 64 * 1024 * 1024;

/** Block files only grow, so the length of each is enough to fix its contents. */
interface Entry {
  block: BlockView;
  file: string;
  length: number;
  /** The block's bytes, or undefined if it was replaced before they were read. */
  bytes?: Promise<Buffer | undefined>;
  /** Whether the target has the block. */
  copied?: Promise<boolean>;
  /** Its bytes count among those that are held in memory. */
  isSaved?: boolean;
}

export class Snapshot {
  readonly #stream: LocalStream;
  readonly #name: string;
  readonly #target: BackupTarget;
  readonly #saved: { bytes: number };
  readonly #entries: Map<BlockView, Entry>;
  readonly #checkpoint: Promise<Buffer>;
  readonly #metaJson: string | undefined;

  /** The snapshots of one backup share `saved`. */
  constructor(stream: LocalStream, target: BackupTarget, saved: { bytes: number }) {
    const { log, config } = stream;
    this.#stream = stream;
    this.#name = log.env.name;
    this.#target = target;
    this.#saved = saved;
    this.#checkpoint = log.encodeCheckpoint();
    this.#checkpoint.catch(() => {});
    this.#metaJson = config.meta.text;
    // The newest blocks go first, as they change soonest.
    const blocks = log.catalog.blocks.toReversed();
    this.#entries = new Map(
      blocks.map((block) => [
        block,
        { block, file: `${BLOCKS_FOLDER}/${basename(block.path)}`, length: block.fileBytes },
      ]),
    );
  }

  get blockCount(): number {
    return this.#entries.size;
  }

  /**
   * The writer calls this before it replaces or unlinks blocks. They are read into memory, so that the writer does not
   * wait for the target; once too much is held, each is copied at once instead. A failure is left for `copyBlocks`.
   */
  async save(blocks: readonly BlockView[]): Promise<void> {
    for (const entry of blocks.flatMap((block) => this.#entries.get(block) ?? [])) {
      if (!entry.bytes && !entry.copied && !this.#isInTarget(entry)) {
        entry.isSaved = this.#saved.bytes + entry.length <= MAX_SAVED_BYTES;
        if (!entry.isSaved) await this.#copy(entry).catch(() => {});
        else {
          this.#saved.bytes += entry.length;
          entry.bytes = this.#read(entry);
        }
      }
      await entry.bytes?.catch(() => {});
    }
  }

  /** Returns false if a block was replaced before it was copied, which only another process can do. */
  async copyBlocks(beforeEach: () => void): Promise<boolean> {
    let whole = true;
    for (const entry of this.#entries.values()) {
      beforeEach();
      if (!(await this.#copy(entry))) whole = false;
    }
    return whole;
  }

  /** Drops the blocks that earlier snapshots copied and this one lacks, and copies the checkpoint and the config. */
  async finish(withCheckpoint: boolean): Promise<void> {
    const [target, name] = [this.#target, this.#name];
    await target.dropBlocksBut(name, new Set([...this.#entries.values()].map(({ file }) => file)));
    if (target.hasSameBlocks(name) && target.has(name, CHECKPOINT_FILE)) target.keep(name, CHECKPOINT_FILE);
    else if (withCheckpoint) await target.put(name, CHECKPOINT_FILE, await this.#checkpoint);
    // A stream that has lost its config has lost it in the copy too, so that `verify` says so there.
    if (this.#metaJson === undefined) return;
    for (const file of [META_FILE, `${META_FILE}.copy`]) await target.put(name, file, Buffer.from(this.#metaJson));
  }

  /** Resolves when nothing is being written to the target. */
  async stop(): Promise<void> {
    const copies = [...this.#entries.values()].map(({ copied }) => copied);
    this.#entries.clear();
    await Promise.allSettled(copies);
  }

  #isInTarget({ block, file, length }: Entry): boolean {
    return block.sealed && this.#target.has(this.#name, file, sealedIdentity(block.header.salt, length));
  }

  #copy(entry: Entry): Promise<boolean> {
    entry.copied ??= this.#write(entry);
    return entry.copied;
  }

  async #write(entry: Entry): Promise<boolean> {
    if (!entry.bytes && this.#isInTarget(entry)) {
      this.#target.keep(this.#name, entry.file);
      return true;
    }
    entry.bytes ??= this.#read(entry);
    try {
      const bytes = await entry.bytes;
      if (bytes?.length) await this.#target.put(this.#name, entry.file, bytes);
      return bytes !== undefined;
    } finally {
      entry.bytes = undefined;
      if (entry.isSaved) this.#saved.bytes -= entry.length;
    }
  }

  async #read({ block, length }: Entry): Promise<Buffer | undefined> {
    const { log } = this.#stream;
    const bytes = await block.readBytes(0, length);
    if (bytes.length === length && decodeUnverified(bytes)?.salt === block.header.salt) return bytes;
    if (log.env.readOnly) await log.refreshIfReplaced(block);
    else await log.env.files.checkOwned(block.path);
    // Damage is copied as it is: the copy then reports it, and can heal it, just as the store would.
    for (const damage of block.retired ? [] : await block.inspect())
      if (!damage.healable) log.reportDamage(block, damage);
    return block.retired ? undefined : bytes;
  }
}
