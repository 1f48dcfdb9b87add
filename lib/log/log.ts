import type { Damage } from "../api/stream.js";
import { newHeader } from "../block/header.js";
import { asStoreError, StoreError } from "../message/errors.js";
import { ActiveBlock } from "./active-block.js";
import type { Block } from "./block.js";
import type { Catalog } from "./catalog.js";
import type { Draft } from "./draft.js";
import type { StreamHome } from "./environment.js";
import type { Ledger } from "./ledger.js";
import { recount } from "./recount.js";
import type { Recovered } from "./recovery.js";
import type { LogSettings } from "./rewriter.js";
import { SealedBlock } from "./sealed-block.js";
import { SubjectTable } from "./subject-table.js";
import { type Route, type Visitor, Walk } from "./walk.js";

export interface Change {
  appended: boolean;
  removed: boolean;
}

/** The blocks of one stream, as any process reads them. */
export abstract class Log {
  readonly home: StreamHome;
  readonly settings: () => LogSettings;
  catalog: Catalog;
  ledger: Ledger;
  /** Damage has been found that the live totals do not show yet. */
  needsRecount = false;
  readonly #watchers = new Set<(change: Change) => void>();

  constructor(home: StreamHome, settings: () => LogSettings, { catalog, ledger }: Recovered) {
    this.home = home;
    this.settings = settings;
    this.catalog = catalog;
    this.ledger = ledger;
  }

  /** Writes the first block of a new stream. */
  static async create(home: StreamHome): Promise<void> {
    const header = newHeader("active", home.id, home.protection, { index: 1, lastIndex: 1, firstSeq: 1, floor: 1 });
    const block = new ActiveBlock(home, header, { compression: "none" });
    await home.files.write(block.path, block.emptyFile());
  }

  /** Stores a draft whose frames are all cut. */
  abstract commit(draft: Draft, durable: boolean): Promise<void>;
  /** Whether messages up to `seq`, and every removal so far, would survive a power cut. */
  abstract isDurable(seq: number): boolean;
  abstract sync(): Promise<void>;
  /** Bad bytes may only mean that the file was replaced. Resolves with the block retired if so. */
  abstract doubt(block: Block): Promise<void>;

  /** Returns the sequence to go on from. */
  walk(route: Route, visitor: Visitor): Promise<number> {
    return new Walk(this, route, visitor).run();
  }

  /** Returns the way to stop. */
  watch(watcher: (change: Change) => void): () => void {
    this.#watchers.add(watcher);
    return () => this.#watchers.delete(watcher);
  }

  announce(change: Change): void {
    for (const watcher of this.#watchers) watcher(change);
  }

  get isDamaged(): boolean {
    return this.catalog.blocks.some((block) => block.damage.length > 0 && block.hasLoss(this.catalog.floor));
  }

  noteDamage(block: Block, damage: Damage): void {
    const same = (known: Damage): boolean => !known.healable && known.lastSeq === damage.lastSeq;
    if (block.retired || block.damage.some(same)) return;
    this.setDamage(block, [...block.damage, damage]);
    this.home.emit({ type: "damage", stream: this.home.name, damage });
  }

  setDamage(block: Block, damage: Damage[]): void {
    block.damage = damage;
    block.needsRecount = true;
    this.needsRecount = true;
    this.catalog.subjects = undefined;
  }

  /** No commit may run meanwhile. */
  async recount(): Promise<void> {
    await recount(this.catalog, this.home);
    this.needsRecount = this.catalog.blocks.some((block) => block.needsRecount);
  }

  /** Starts listening to a block that has joined the catalog. */
  adopt(block: Block): void {
    for (const damage of block.damage) this.home.emit({ type: "damage", stream: this.home.name, damage });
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
          if (at % 4096 === 4095) await this.home.clock.nextTurn();
        }
      } else {
        await this.walk({ from, to, streaming: true }, ({ columns }, i) => {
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
    this.home.emit({ type: "error", stream: this.home.name, error: asStoreError(error, doing) });
  }

  protected healed(block: SealedBlock): void {
    this.home.emit({ type: "healed", stream: this.home.name, file: block.path });
  }
}
