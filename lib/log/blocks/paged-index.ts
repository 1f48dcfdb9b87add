// One index of a sealed block, of its subjects or of its keys. The directory is in memory, and pages are read as needed.

import type { IndexDirectory, PagePlace } from "../../block/index/directory.js";
import { PageCursor } from "../../block/index/page.js";
import type { Term } from "../../block/index/term.js";
import { isCorrupt, malformed } from "../../util/bytes.js";
import type { Pacer } from "../../util/pacer.js";
import { type Cache, Slot } from "../cache.js";

/** Reads and decodes index pages. The answer is undefined if the page is damaged. */
export interface IndexPages {
  /** It is undefined too if the read would have to wait. */
  readPageNow(place: PagePlace): Buffer | undefined;
  readPage(place: PagePlace): Promise<Buffer | undefined>;
}

export class PagedIndex {
  readonly #directory: IndexDirectory;
  readonly #source: IndexPages;
  readonly #cache: Cache;
  readonly #pacer: Pacer;
  readonly #pages: (Slot<Buffer> | undefined)[];

  constructor(directory: IndexDirectory, source: IndexPages, cache: Cache, pacer: Pacer) {
    this.#directory = directory;
    this.#source = source;
    this.#cache = cache;
    this.#pacer = pacer;
    this.#pages = new Array(directory.pages).fill(undefined);
  }

  /** The bounds of the ranges that hold one term's messages. It is undefined if that would have to wait, or meets damage. */
  rangesNow(term: Term, firstSeq: number): number[] | undefined {
    const bounds: number[] = [];
    const number = this.#directory.lastPageFor(term);
    if (number < 0) return bounds;
    const page = this.#pageNow(number);
    if (!page) return undefined;
    try {
      const entry = new PageCursor(page, term);
      if (entry.next()) entry.addRanges(firstSeq, bounds);
      return bounds;
    } catch (error) {
      if (isCorrupt(error)) return undefined;
      throw error;
    }
  }

  /** Takes its pages out of the cache. */
  forget(): void {
    for (const slot of this.#pages) if (slot) this.#cache.empty(slot);
  }

  /** Visits the entries that the term stands for, and throws `CORRUPT` if a page is damaged. */
  async search(term: Term, visit: (entry: PageCursor) => void): Promise<void> {
    const [first, last] = this.#directory.pagesFor(term);
    for (let number = first; number <= last; number++) {
      const page =
        this.#pageNow(number) ?? this.#keep(number, await this.#source.readPage(this.#directory.placeOf(number)));
      if (!page) throw malformed("a page of an index is damaged");
      let visited = 0;
      for (const entry = new PageCursor(page, term); entry.next(); visited++) visit(entry);
      const pause = this.#pacer.spend(16 * page.length + 256 * visited);
      if (pause) await pause;
    }
  }

  #pageNow(number: number): Buffer | undefined {
    const cached = this.#pages[number]?.get();
    if (cached) this.#cache.hits++;
    return cached ?? this.#keep(number, this.#source.readPageNow(this.#directory.placeOf(number)));
  }

  #keep(number: number, page: Buffer | undefined): Buffer | undefined {
    if (!page) return undefined;
    this.#cache.misses++;
    const slot = this.#pages[number] ?? new Slot<Buffer>();
    this.#pages[number] = slot;
    const weight = 500 + page.length;
    if (this.#cache.wants(slot, weight, true)) this.#cache.fill(slot, page, weight);
    return page;
  }
}
