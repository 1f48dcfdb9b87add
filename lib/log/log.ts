import type { Damage } from "../api/stream.js";
import { newHeader } from "../block/header.js";
import { asStoreError, StoreError } from "../message/errors.js";
import { ActiveBlock } from "./blocks/active-block.js";
import type { Block } from "./blocks/block.js";
import { SealedBlock } from "./blocks/sealed-block.js";
import type { StreamEnv } from "./environment.js";
import type { Recovered } from "./recovery/recovery.js";
import { Scanner, type ScanOptions, type Visitor } from "./scanner.js";
import type { Catalog } from "./state/catalog.js";
import type { ControlState } from "./state/control-state.js";
import { recount } from "./state/recount.js";
import { SubjectTable } from "./state/subject-table.js";
import type { LogSettings } from "./write/rewriter.js";
import type { Transaction } from "./write/transaction.js";

export interface Change {
  appended: boolean;
  removed: boolean;
}

/** The blocks of one stream, as any process reads them. */
export abstract class Log {
  readonly env: StreamEnv;
  readonly settings: () => LogSettings;
  catalog: Catalog;
  controlState: ControlState;
  /** Damage has been found that the live totals do not show yet. */
  totalsAreStale = false;
  readonly #watchers = new Set<(change: Change) => void>();

  constructor(env: StreamEnv, settings: () => LogSettings, { catalog, controlState }: Recovered) {
    this.env = env;
    this.settings = settings;
    this.catalog = catalog;
    this.controlState = controlState;
  }

  /** Writes the first block of a new stream. */
  static async create(env: StreamEnv): Promise<void> {
    const header = newHeader("active", env.id, env.protection, { index: 1, lastIndex: 1, firstSeq: 1, floor: 1 });
    const block = new ActiveBlock(env, header, { compression: "none" });
    await env.files.write(block.path, block.emptyFile());
  }

  /** Stores a transaction whose frames are all cut. */
  abstract commit(transaction: Transaction, durable: boolean): Promise<void>;
  /** Whether messages up to `seq`, and every removal so far, would survive a power cut. */
  abstract isDurable(seq: number): boolean;
  abstract sync(): Promise<void>;
  /** Bad bytes may only mean that the file was replaced. Resolves with the block retired if so. */
  abstract refreshIfReplaced(block: Block): Promise<void>;

  /** Returns the sequence to go on from. */
  scan(route: ScanOptions, visitor: Visitor): Promise<number> {
    return new Scanner(this, route, visitor).run();
  }

  /** Returns the way to stop. */
  watch(watcher: (change: Change) => void): () => void {
    this.#watchers.add(watcher);
    return () => this.#watchers.delete(watcher);
  }

  notify(change: Change): void {
    for (const watcher of this.#watchers) watcher(change);
  }

  get isDamaged(): boolean {
    return this.catalog.blocks.some((block) => block.damage.length > 0 && block.hasLoss(this.catalog.floor));
  }

  reportDamage(block: Block, damage: Damage): void {
    const same = (known: Damage): boolean => !known.healable && known.lastSeq === damage.lastSeq;
    if (block.retired || block.damage.some(same)) return;
    this.setDamage(block, [...block.damage, damage]);
    this.env.emit({ type: "damage", stream: this.env.name, damage });
  }

  setDamage(block: Block, damage: Damage[]): void {
    block.damage = damage;
    block.totalsAreStale = true;
    this.totalsAreStale = true;
    this.catalog.subjects = undefined;
  }

  /** No commit may run meanwhile. */
  async recomputeTotals(): Promise<void> {
    await recount(this.catalog, this.env);
    this.totalsAreStale = this.catalog.blocks.some((block) => block.totalsAreStale);
  }

  /** Starts listening to a block that has joined the catalog. */
  watchBlock(block: Block): void {
    for (const damage of block.damage) this.env.emit({ type: "damage", stream: this.env.name, damage });
    if (!(block instanceof SealedBlock)) return;
    block.onHealed = () => this.healed(block);
    if (block.healed) this.healed(block);
  }

  /** Builds the subject table if the log has none. No commit may run meanwhile. */
  async indexSubjects(): Promise<SubjectTable> {
    const { catalog } = this;
    if (catalog.subjects) return catalog.subjects;
    const table = new SubjectTable();
    for (let from = catalog.floor; from <= catalog.lastSeq; ) {
      const block = catalog.blockAt(from);
      const to = block.lastSeq;
      const untouched = block.firstSeq >= from && block.messages === block.storedMessages && block.damage.length === 0;
      const subjects = untouched && block instanceof SealedBlock ? await block.subjects() : undefined;
      if (subjects) {
        const { summary, spans } = subjects;
        for (let at = 0; at < summary.names.length; at++) {
          table.add(
            summary.names[at],
            summary.messages[at],
            spans[summary.firstChunks[at]].firstSeq,
            spans[summary.lastChunks[at]].lastSeq,
          );
          if (at % 4096 === 4095) await this.env.clock.nextTurn();
        }
      } else {
        await this.scan({ from, to, streaming: true }, ({ columns }, i) => {
          table.add(columns.subjectAt(i), 1, columns.seqAt(i), columns.seqAt(i));
          return true;
        });
      }
      from = to + 1;
    }
    catalog.subjects = table;
    return table;
  }

  async close(): Promise<void> {
    await Promise.all(this.catalog.blocks.map((block) => block.retire()));
  }

  /** Tells the application of a failure that no caller is waiting to hear of. */
  report(error: unknown, doing: string): void {
    if (error instanceof StoreError && error.code === "CLOSED") return;
    this.env.emit({ type: "error", stream: this.env.name, error: asStoreError(error, doing) });
  }

  protected healed(block: SealedBlock): void {
    this.env.emit({ type: "healed", stream: this.env.name, file: block.path });
  }
}
