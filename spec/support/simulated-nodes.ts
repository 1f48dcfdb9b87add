// Files and folders as an operating system holds them: what programs see, and what has reached the medium.

import type { Random } from "./random.js";

export const PAGE = 4096;
const SECTOR = 512;
const ZEROS = new Uint8Array(PAGE);

export type SimulatedNode = FileNode | FolderNode;

/** How likely an unsynced change is to survive. The extremes find faults that an even chance rarely does. */
const survivalRate = (random: Random) => random.pick([0, 0.2, 0.5, 0.8, 1]);

export const wholePages = (bytes: number) => Math.ceil(bytes / PAGE) * PAGE;

export class FileNode {
  length = 0;
  /** Counts changes. A sync covers those made before it was called. */
  version = 0;
  // Pages are never changed in place, so the cache, the medium and the history can share them.
  #cached: Uint8Array[] = [];
  #stored: Uint8Array[] = [];
  #storedLength = 0;
  #dirtyPages: { version: number; index: number; page: Uint8Array }[] = [];
  #dirtyLengths: { version: number; length: number }[] = [];

  get diskBytes() {
    return wholePages(this.length);
  }

  read(into: Uint8Array, position: number) {
    const count = Math.max(0, Math.min(into.length, this.length - position));
    for (let done = 0; done < count; ) {
      const offset = (position + done) % PAGE;
      const page = this.#cached[Math.floor((position + done) / PAGE)] ?? ZEROS;
      const piece = page.subarray(offset, offset + count - done);
      into.set(piece, done);
      done += piece.length;
    }
    return count;
  }

  write(bytes: Uint8Array, position: number) {
    this.version++;
    for (let done = 0; done < bytes.length; ) {
      const offset = (position + done) % PAGE;
      const piece = bytes.subarray(done, done + PAGE - offset);
      this.#changePage(Math.floor((position + done) / PAGE), (page) => page.set(piece, offset));
      done += piece.length;
    }
    if (bytes.length > 0) this.#setLength(Math.max(this.length, position + bytes.length));
  }

  truncate(length: number) {
    this.version++;
    for (let index = Math.floor(length / PAGE); length < this.length && index * PAGE < this.length; index++) {
      this.#changePage(index, (page) => page.fill(0, Math.max(0, length - index * PAGE)));
    }
    this.#setLength(length);
  }

  /** A write in the mode "writeThrough" saves only its own pages, which lie between `from` and `to`. */
  sync(upTo: number, from = 0, to = Number.POSITIVE_INFINITY) {
    const isSaved = ({ version, index }: { version: number; index: number }) =>
      version <= upTo && (index + 1) * PAGE > from && index * PAGE < to;
    for (const { index, page } of this.#dirtyPages.filter(isSaved)) this.#stored[index] = page;
    for (const { version, length } of this.#dirtyLengths) if (version <= upTo) this.#storedLength = length;
    this.#dirtyPages = this.#dirtyPages.filter((dirty) => !isSaved(dirty));
    this.#dirtyLengths = this.#dirtyLengths.filter(({ version }) => version > upTo);
  }

  /** As Linux does it: pages that were not written are marked clean, so reads show them and no later sync saves them. */
  failSync(random: Random) {
    const rate = survivalRate(random);
    for (const { index, page } of this.#dirtyPages) if (random.chance(rate)) this.#stored[index] = page;
    this.#dirtyPages = [];
  }

  /** Any subset of the unsynced pages, some torn between sectors, under any length that the file passed through. */
  afterPowerCut(random: Random) {
    const rate = survivalRate(random);
    const pages = [...this.#stored];
    for (const { index, page } of this.#dirtyPages) {
      if (!random.chance(rate)) continue;
      pages[index] = random.chance(0.2) ? torn(pages[index] ?? ZEROS, page, random) : page;
    }
    let length = this.#storedLength;
    if (this.#dirtyLengths.length > 0 && random.chance(Math.max(rate, 0.3))) {
      const reached = random.chance(0.5) ? this.length : random.pick(this.#dirtyLengths).length;
      length = reached > length && random.chance(0.3) ? length + random.below(reached - length) : reached;
    }

    const file = new FileNode();
    file.#cached = pages;
    file.length = pages.length * PAGE;
    file.truncate(length);
    file.#stored = [...file.#cached];
    file.sync(file.version);
    return file;
  }

  /** What `cp` and a sync would make of it. */
  copy() {
    const file = new FileNode();
    [file.#cached, file.#stored] = [[...this.#cached], [...this.#cached]];
    file.length = file.#storedLength = this.length;
    return file;
  }

  #changePage(index: number, change: (page: Uint8Array) => void) {
    const page = (this.#cached[index] ?? ZEROS).slice();
    change(page);
    this.#cached[index] = page;
    this.#dirtyPages.push({ version: this.version, index, page });
  }

  #setLength(length: number) {
    this.length = length;
    this.#dirtyLengths.push({ version: this.version, length });
  }
}

function torn(before: Uint8Array, after: Uint8Array, random: Random) {
  const page = before.slice();
  for (let at = 0; at < PAGE; at += SECTOR) if (random.chance(0.5)) page.set(after.subarray(at, at + SECTOR), at);
  return page;
}

type Entries = Map<string, SimulatedNode>;
/** Names and what they now lead to. All of one change reaches the medium, or none of it. */
type Change = [name: string, node: SimulatedNode | undefined][];

function apply(entries: Entries, change: Change) {
  for (const [name, node] of change) {
    if (node) entries.set(name, node);
    else entries.delete(name);
  }
}

export class FolderNode {
  readonly entries: Entries = new Map();
  version = 0;
  readonly #stored: Entries = new Map();
  #dirty: { version: number; change: Change }[] = [];

  /** With everything inside it, as `du` counts. */
  get diskBytes(): number {
    let total = PAGE;
    for (const node of this.entries.values()) total += node.diskBytes;
    return total;
  }

  change(...change: Change) {
    apply(this.entries, change);
    this.#dirty.push({ version: ++this.version, change });
  }

  sync(upTo: number) {
    for (const { version, change } of this.#dirty) if (version <= upTo) apply(this.#stored, change);
    this.#dirty = this.#dirty.filter(({ version }) => version > upTo);
  }

  /** Any subset of the unsynced changes, except that those to one name keep their order. */
  afterPowerCut(random: Random) {
    const rate = survivalRate(random);
    const kept: Change[] = [];
    const keptNames = new Set<string>();
    for (const { change } of this.#dirty.toReversed()) {
      if (!change.some(([name]) => keptNames.has(name)) && !random.chance(rate)) continue;
      kept.unshift(change);
      for (const [name] of change) keptNames.add(name);
    }
    const entries = new Map(this.#stored);
    for (const change of kept) apply(entries, change);

    const folder = new FolderNode();
    for (const [name, node] of entries) folder.change([name, node.afterPowerCut(random)]);
    folder.sync(folder.version);
    return folder;
  }

  /** What `cp -r` and a sync would make of it. */
  copy(): FolderNode {
    const folder = new FolderNode();
    for (const [name, node] of this.entries) folder.change([name, node.copy()]);
    folder.sync(folder.version);
    return folder;
  }

  /** Every file at any depth, by its path from here. */
  *files(prefix = ""): Generator<[string, FileNode]> {
    for (const [name, node] of this.entries) {
      if (node instanceof FileNode) yield [prefix + name, node];
      else yield* node.files(`${prefix}${name}/`);
    }
  }
}
