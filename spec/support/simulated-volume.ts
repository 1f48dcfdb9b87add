import { basename, dirname } from "node:path";
import { FileNode, FolderNode, PAGE, type SimulatedNode, wholePages } from "./simulated-nodes.js";
import { holdsOpenFile, type Platform, storedName } from "./simulated-platforms.js";

export function systemError(code: string, path: string) {
  return Object.assign(new Error(`${code}: simulated, '${path}'`), { code, path });
}

/** A file system's rules about paths and space. It outlives the processes that use it. */
export class Volume {
  root = new FolderNode();
  capacity = Number.POSITIVE_INFINITY;
  readonly locked = new Set<FolderNode>();
  /** An unlinked file takes up room for as long as it is open. */
  readonly handles = new Set<{ node: FileNode }>();
  /** A virus scanner's handles. It lets go after some calls of any process, since the one that woke it may be idle. */
  readonly scans = new Set<{ node: FileNode; callsLeft: number }>();
  readonly peaks = new Map<string, number>();

  readonly platform: Platform;
  /** On Windows, a deleted file keeps its name, of which nothing can be made, for as long as the file is open. */
  #deleted: { folder: FolderNode; name: string; node: FileNode }[] = [];

  constructor(platform: Platform = "linux") {
    this.platform = platform;
  }

  get usedBytes() {
    const unlinked = new Set([...this.handles].map(({ node }) => node));
    for (const [, node] of this.root.files()) unlinked.delete(node);
    return [...unlinked].reduce((total, node) => total + node.diskBytes, this.root.diskBytes);
  }

  find(path: string) {
    let node: SimulatedNode | undefined = this.root;
    for (const name of path.split(/[\\/]/).slice(1)) {
      if (node instanceof FileNode) throw systemError("ENOTDIR", path);
      if (!name || !node) continue;
      const stored: string = storedName(this.platform, node, name);
      if (this.#lingering(node).includes(stored)) throw systemError("EPERM", path);
      node = node.entries.get(stored);
    }
    return node;
  }

  node(path: string) {
    const node = this.find(path);
    if (!node) throw systemError("ENOENT", path);
    return node;
  }

  file(path: string) {
    const node = this.node(path);
    if (node instanceof FolderNode) throw systemError("EISDIR", path);
    return node;
  }

  folder(path: string) {
    const node = this.node(path);
    if (node instanceof FileNode) throw systemError("ENOTDIR", path);
    return node;
  }

  list(path: string) {
    const folder = this.folder(path);
    return [...folder.entries.keys(), ...this.#lingering(folder)];
  }

  create(path: string) {
    if (this.find(path)) this.file(path).truncate(0);
    else this.#link(path, new FileNode());
    return this.file(path);
  }

  /** Writes as much as there is room for. */
  write(node: FileNode, bytes: Uint8Array, position: number, path: string) {
    const fits = bytes.subarray(0, Math.max(0, node.diskBytes + this.#freeBytes() - position));
    if (fits.length === 0 && bytes.length > 0) throw systemError("ENOSPC", path);
    node.write(fits, position);
    this.#notePeaks();
    return fits.length;
  }

  truncate(node: FileNode, length: number, path: string) {
    if (wholePages(length) > node.diskBytes + this.#freeBytes()) throw systemError("ENOSPC", path);
    node.truncate(length);
    this.#notePeaks();
  }

  rename(from: string, to: string) {
    const node = this.node(from);
    const [source, target] = [this.folder(dirname(from)), this.folder(dirname(to))];
    const replaced = this.find(to);
    if (replaced instanceof FileNode && node instanceof FolderNode) throw systemError("ENOTDIR", to);
    if (replaced instanceof FolderNode && node instanceof FileNode) throw systemError("EISDIR", to);
    if (replaced instanceof FolderNode && replaced.entries.size > 0) throw systemError("ENOTEMPTY", to);
    if (this.platform === "windows") {
      const inTheWay = node instanceof FolderNode ? node : replaced;
      if (replaced instanceof FolderNode || (inTheWay && holdsOpenFile(inTheWay, this.handles)))
        throw systemError("EPERM", to);
    }
    if (source === target) {
      source.change([this.#nameOf(from), undefined], [this.#nameOf(to), node]);
    } else {
      source.change([this.#nameOf(from), undefined]);
      target.change([this.#nameOf(to), node]);
    }
    this.#notePeaks();
  }

  unlink(path: string) {
    const deleted = { folder: this.folder(dirname(path)), name: this.#nameOf(path), node: this.file(path) };
    this.#link(path, undefined);
    if (this.platform === "windows") this.#deleted.push(deleted);
  }

  makeFolder(path: string) {
    if (this.find(path)) throw systemError("EEXIST", path);
    if (this.#freeBytes() < PAGE) throw systemError("ENOSPC", path);
    this.#link(path, new FolderNode());
    this.#notePeaks();
  }

  removeFolder(path: string) {
    if (this.list(path).length > 0) throw systemError("ENOTEMPTY", path);
    this.#link(path, undefined);
  }

  #lingering(folder: FolderNode) {
    if (this.#deleted.length === 0) return [];
    this.#deleted = this.#deleted.filter(({ node }) => holdsOpenFile(node, this.handles));
    return this.#deleted.filter((each) => each.folder === folder).map(({ name }) => name);
  }

  #nameOf(path: string) {
    return storedName(this.platform, this.folder(dirname(path)), basename(path));
  }

  #link(path: string, node: SimulatedNode | undefined) {
    this.folder(dirname(path)).change([this.#nameOf(path), node]);
  }

  #freeBytes() {
    if (this.capacity === Number.POSITIVE_INFINITY) return this.capacity;
    return Math.max(0, Math.floor((this.capacity - this.usedBytes) / PAGE) * PAGE);
  }

  #notePeaks() {
    for (const [path, peak] of this.peaks) this.peaks.set(path, Math.max(peak, this.find(path)?.diskBytes ?? 0));
  }
}
