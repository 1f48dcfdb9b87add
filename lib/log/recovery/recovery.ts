// Builds a log's catalog and control state from its files.

import { join } from "node:path";
import type { CompressionSetting } from "../../block/compression.js";
import type { ControlRecord } from "../../block/control-record.js";
import { type FileHeader, newHeader } from "../../block/header.js";
import { SALT_BYTES } from "../../crypto/store-key.js";
import { ActiveBlock, type Replay } from "../blocks/active-block.js";
import type { Block } from "../blocks/block.js";
import { SealedBlock } from "../blocks/sealed-block.js";
import type { StreamEnv } from "../environment.js";
import { BLOCKS_FOLDER, blockNumbers } from "../filenames.js";
import { Catalog } from "../state/catalog.js";
import { ControlState } from "../state/control-state.js";
import { type Checkpoint, readCheckpoint } from "./checkpoint.js";
import { type BlockFileInfo, isAnyReplaced, listBlockFiles, readOwnHeader } from "./inventory.js";

// Recovery only reads. What it finds at each number, and what that means:
//
//   checkpoint   file                   meaning
//   same file    sound header           trust the checkpoint; replay any frames past it
//   other, none  sound header           made or rewritten since: load it from its footer or its frames
//   later form   sound header           copied back: the same, unless that would bring removed messages back
//   any          within a merged span   the merge committed; the file is a leftover
//   has it       missing or foreign     damage, unless below the floor
//   none         missing or no header   the same, with the range that its neighbours leave

/** A log as it stands on disk, and what a writer must do before it appends. */
export interface Recovered {
  catalog: Catalog;
  controlState: ControlState;
  checkpoint: Checkpoint | "damaged" | undefined;
  /** Nothing has changed since a close. */
  cleanShutdown: boolean;
  /** Files that a merge has replaced. */
  superseded: number[];
  /** The end of the active block, if frames were looked for there. */
  tail?: Replay;
  /** The active block's file is not fit to append to. */
  activeIsUnfit: boolean;
}

export async function recover(env: StreamEnv, setting: CompressionSetting): Promise<Recovered> {
  const found = await readCheckpoint(env);
  const checkpoint = found === "damaged" ? undefined : found;
  const folder = join(env.folder, BLOCKS_FOLDER);
  const numbers = blockNumbers(await (env.readOnly ? env.files.list(folder) : env.files.sweep(folder)));
  const rebuild = new Rebuild(env, setting, checkpoint);
  try {
    if (checkpoint && (await isCleanShutdown(env, checkpoint, numbers))) {
      const { catalog, controlState } = checkpoint;
      return { catalog, controlState, checkpoint, cleanShutdown: true, superseded: [], activeIsUnfit: false };
    }
    return { ...(await rebuild.run(numbers)), checkpoint: found, cleanShutdown: false };
  } catch (error) {
    await Promise.all([...rebuild.blocks, ...(checkpoint?.catalog.blocks ?? [])].map((block) => block.retire()));
    throw error;
  }
}

/** Applies records read from a block. It marks and returns the blocks whose totals they change. */
export function applyRecords(
  catalog: Catalog,
  controlState: ControlState,
  records: readonly ControlRecord[],
  recordedIn: Block,
): Block[] {
  return records.flatMap((record) => {
    if ("serial" in record || record.type === "receipt") controlState.apply(record, recordedIn.number);
    return record.type === "removal" ? catalog.applyStoredRemoval(record, recordedIn) : [];
  });
}

async function isCleanShutdown(
  env: StreamEnv,
  { clean, suspects, catalog }: Checkpoint,
  numbers: number[],
): Promise<boolean> {
  const { active, blocks } = catalog;
  if (!clean || suspects.size > 0 || blocks.length !== numbers.length) return false;
  if (blocks.some((block, at) => block.number !== numbers[at]) || (await active.file.length()) !== active.fileBytes)
    return false;
  return (
    (await readOwnHeader(env, active.number, 0))?.salt === active.header.salt &&
    !(await isAnyReplaced(env, catalog.closed))
  );
}

/** Builds a catalog from the files, with the checkpoint's help where it still holds. */
class Rebuild {
  readonly blocks: Block[] = [];
  readonly #env: StreamEnv;
  readonly #setting: CompressionSetting;
  readonly #checkpoint: Checkpoint | undefined;
  readonly #records = new Map<Block, ControlRecord[]>();
  /** Loaded from their files, not from the checkpoint. */
  readonly #fresh: Block[] = [];
  readonly #missing = new Set<Block>();
  readonly #suspects: Set<Block>;
  #tail: Replay | undefined;
  #activeIsUnfit = false;

  constructor(env: StreamEnv, setting: CompressionSetting, checkpoint: Checkpoint | undefined) {
    this.#env = env;
    this.#setting = setting;
    this.#checkpoint = checkpoint;
    this.#suspects = new Set(checkpoint?.suspects);
  }

  async run(numbers: number[]): Promise<Omit<Recovered, "checkpoint" | "cleanShutdown">> {
    const before = this.#checkpoint?.catalog;
    const { infos, superseded } = await listBlockFiles(this.#env, numbers, before);
    for (const [at, info] of infos.entries()) {
      const header = info.header ?? info.known?.header;
      this.#fillGap(info.number, header?.firstSeq);
      const loading = this.#load(info, infos[at + 1]);
      if (loading) await loading;
    }
    // A block is sealed only after the next is made, so a log never ends in a sealed one.
    if (this.blocks.at(-1)?.sealed !== false) {
      this.#fillGap(this.#nextNumber + 1, undefined);
      this.#activeIsUnfit = true;
    }

    const marks = { floor: before?.floor ?? 1, gapSeq: before?.gapSeq ?? 0, oldestTime: before?.oldestTime ?? 0 };
    for (const { header } of this.blocks) {
      marks.floor = Math.max(marks.floor, header.floor);
      marks.gapSeq = Math.max(marks.gapSeq, header.gapSeq);
    }
    const catalog = new Catalog(this.blocks, marks);
    const controlState = this.#checkpoint?.controlState ?? new ControlState();
    this.#markRemoved(catalog, controlState);
    // The end of the log is lost, but older blocks show that numbering had come further.
    const reached = Math.max(catalog.floor - 1, catalog.gapSeq);
    if (reached > catalog.lastSeq) {
      catalog.active.markLost(reached);
      this.#suspects.add(catalog.active);
      this.#activeIsUnfit = true;
    }

    const dropped = catalog.closed.filter((block) => this.#missing.has(block) && block.lastSeq < catalog.floor);
    for (const block of dropped) catalog.replace([block]);
    const kept = new Set(this.blocks);
    await Promise.all(
      [...dropped, ...(before?.blocks ?? [])].filter((block) => !kept.has(block)).map((block) => block.retire()),
    );
    await this.#assessDamage(catalog);
    return { catalog, controlState, superseded, tail: this.#tail, activeIsUnfit: this.#activeIsUnfit };
  }

  get #nextNumber(): number {
    return (this.blocks.at(-1)?.header.lastNumber ?? 0) + 1;
  }

  /** Adds a lost block to stand for any numbers below this one that no file accounts for. */
  #fillGap(number: number, firstSeq: number | undefined): void {
    if (this.#nextNumber >= number) return;
    const block = new ActiveBlock(this.#env, this.#assumedHeader(this.#nextNumber, number - 1), this.#setting);
    block.markLost((firstSeq ?? 0) - 1);
    this.blocks.push(block);
    this.#missing.add(block);
    this.#suspects.add(block);
  }

  #assumedHeader(number: number, lastNumber: number): FileHeader {
    const { lastSeq = 0, lastTime = 0 } = this.blocks.at(-1) ?? {};
    const position = { number, lastNumber, firstSeq: lastSeq + 1, lastSeq, lastTime };
    return { ...newHeader("active", this.#env.id, this.#env.protection, position), salt: "00".repeat(SALT_BYTES) };
  }

  /** Adds a block, and returns a promise if its file has to be read. */
  #load(
    { number, header, known, present }: BlockFileInfo,
    following: BlockFileInfo | undefined,
  ): Promise<void> | undefined {
    const Kind = header?.kind === "sealed" ? SealedBlock : ActiveBlock;
    const block = known ?? new Kind(this.#env, header ?? this.#assumedHeader(number, number), this.#setting);
    this.blocks.push(block);
    if (!known) this.#fresh.push(block);
    if (!present) this.#missing.add(block);
    if (!header) this.#suspects.add(block);
    if (block instanceof ActiveBlock) return this.#replay(block, header !== undefined, following);
    return block instanceof SealedBlock && !known ? this.#readFooter(block) : undefined;
  }

  async #replay(block: ActiveBlock, hasHeader: boolean, following: BlockFileInfo | undefined): Promise<void> {
    const next = following?.number === block.number + 1 ? (following.header ?? following.known?.header) : undefined;
    // A header is never torn, so without one nothing here is put down to a crash.
    const replay = await block.replay(next ?? (following || !hasHeader ? {} : undefined));
    if (!hasHeader && block.isEmpty && this.#fresh.includes(block)) block.markLost(0);
    const cutShort = ((await block.file.length()) ?? 0) < block.fileBytes;
    if (replay.damaged || cutShort) this.#suspects.add(block);
    if (replay.damaged) block.markRecordsLost();
    this.#records.set(block, replay.records);
    if (following) return;
    this.#tail = replay;
    this.#activeIsUnfit = !hasHeader || cutShort;
  }

  async #readFooter(block: SealedBlock): Promise<void> {
    const layout = await block.layout();
    block.describe(layout, layout.fileLength);
    const records = await block.records();
    this.#records.set(block, records ?? []);
    if (!records) block.markRecordsLost();
    if (!records || layout.salvaged) this.#suspects.add(block);
  }

  #markRemoved(catalog: Catalog, controlState: ControlState): void {
    const recording = this.#checkpoint?.catalog.blocks.filter(({ removals }) => !removals.isEmpty) ?? [];
    for (const block of this.#fresh) {
      for (const { removals } of recording) block.markRemoved(removals.within(block.firstSeq, block.lastSeq));
      if (!block.dead.isEmpty) block.markTotalsStale();
    }
    for (const later of recording) {
      // An older copy may end before the frames that recorded these, so the next rewrite has to store them again.
      const block = catalog.blockAt(later.firstSeq);
      if (block.number === later.number && block.header.generation < later.header.generation)
        block.noteRemovals(later.removals.within(0));
    }
    for (const [block, records] of this.#records) applyRecords(catalog, controlState, records, block);
    for (const block of this.blocks) if (block.firstSeq < catalog.floor) block.markTotalsStale();
  }

  async #assessDamage(catalog: Catalog): Promise<void> {
    const inspect = async (block: Block): Promise<void> => {
      const found = (await block.inspect()).filter((damage) => damage.healable || block.isLoss(damage, catalog.floor));
      block.markDamaged(block.assess(found, catalog.floor));
    };
    for (const block of this.blocks) if (this.#suspects.has(block)) await inspect(block);
    const surprises: Block[] = [];
    await catalog.recomputeTotals(this.#env.pacer, (block) => block.damage.length === 0 && surprises.push(block));
    for (const block of surprises) await inspect(block);
    await catalog.recomputeTotals(this.#env.pacer);
  }
}
