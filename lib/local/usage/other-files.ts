// Measures what a store's folder holds beyond what its open streams account for, so that the budget counts that too.

import { basename, dirname, join, relative, sep } from "node:path";
import { TEMP_SUFFIX } from "../../disk/files.js";
import { measure } from "../../disk/measure.js";
import type { Environment } from "../../log/environment.js";
import { largeMetaBytes, STORE_BYTES } from "../../space/costs.js";
import { MANIFEST_FILE } from "../backup/manifest.js";
import type { StoreMeta } from "../meta/store-meta.js";
import { STREAMS_FOLDER } from "../stream-folders.js";
import { isBlockFile, isStoreMetadata, isStreamMetadata } from "./store-files.js";

/** While streams grow, the folder is searched this often for files that other programs have put there. */
const SEARCH_EVERY_MS = 10_000;
/** Each search looks into the folders of this many open streams, in turn. */
const STREAMS_A_SEARCH = 64;

export class OtherFiles {
  readonly #env: Environment;
  readonly #dir: string;
  readonly #storeMeta: StoreMeta;
  /** In the order in which they are next searched. */
  readonly #open = new Set<string>();
  /** By the name of a folder among the streams. What lies outside those is under the empty name. */
  readonly #held = new Map<string, number>();
  readonly #changed = new Set<string>();
  /** The folders of streams that were being created or deleted when they were measured. */
  readonly #temporary = new Set<string>();
  #total = 0;
  #searchedAt = Number.NEGATIVE_INFINITY;

  constructor(env: Environment, dir: string, storeMeta: StoreMeta) {
    this.#storeMeta = storeMeta;
    this.#env = env;
    this.#dir = dir;
  }

  get bytes(): number {
    return STORE_BYTES + largeMetaBytes(this.#storeMeta.fileBytes) + this.#total;
  }

  get isStale(): boolean {
    return this.#changed.size > 0 || this.#searchIsDue;
  }

  /** From now on the stream accounts for its own files. Recovery may have kept a torn tail aside. */
  opened(name: string): void {
    this.#open.add(name);
    this.#set(name, 0);
    this.changed(name);
  }

  /** The stream's files count as `bytes` until its folder is measured again. */
  closed(name: string, bytes: number): void {
    this.#open.delete(name);
    this.#set(name, (this.#held.get(name) ?? 0) + bytes);
    this.changed(name);
  }

  /** Has one folder among the streams measured before room is next granted. */
  changed(name: string): void {
    this.#changed.add(name);
  }

  async measure(): Promise<void> {
    const names = [...new Set([...this.#changed, ...this.#temporary])];
    this.#changed.clear();
    try {
      if (this.#searchIsDue) await this.#search();
      await Promise.all(names.map((name) => this.#measure(join(this.#dir, STREAMS_FOLDER, name), [name])));
    } catch (error) {
      this.#searchedAt = Number.NEGATIVE_INFINITY;
      for (const name of names) this.changed(name);
      throw error;
    }
  }

  get #searchIsDue(): boolean {
    return Math.abs(this.#env.clock.now() - this.#searchedAt) >= SEARCH_EVERY_MS;
  }

  async #search(): Promise<void> {
    this.#searchedAt = this.#env.clock.now();
    const turn = [...this.#open].slice(0, STREAMS_A_SEARCH);
    for (const name of turn) this.#open.delete(name);
    const skipped = new Set(this.#open);
    for (const name of turn) this.#open.add(name);
    const known = [...this.#held.keys()].filter((name) => !skipped.has(name));
    await this.#measure(this.#dir, known, skipped);
  }

  /** Measures all that is at or below `root`. The `known` folders count for nothing if they are gone. */
  async #measure(root: string, known: string[], skipped?: Set<string>): Promise<void> {
    const streams = join(this.#dir, STREAMS_FOLDER);
    const wanted = (path: string): boolean => {
      if (dirname(path) === streams) return !skipped?.has(basename(path));
      // A stream may have any number of blocks, and an open one knows their sizes.
      return !(path.endsWith(".blk") && this.#isAccountedFor(path));
    };
    const found = new Map(known.map((name) => [name, 0]));
    for (const [path, { diskBytes }] of await measure(this.#env.files, root, { wanted })) {
      const [top, stream = ""] = relative(this.#dir, path).split(sep);
      const name = top === STREAMS_FOLDER ? stream : "";
      if (!this.#isAccountedFor(path)) found.set(name, (found.get(name) ?? 0) + diskBytes);
    }
    for (const [name, bytes] of found) this.#set(name, bytes);
  }

  /** Whether this is one of the store's own files, or one of an open stream's. */
  #isAccountedFor(path: string): boolean {
    const inStore = relative(this.#dir, path);
    const [top, stream, ...rest] = inStore.split(sep);
    if (top !== STREAMS_FOLDER || !stream) return isStoreMetadata(inStore) && inStore !== MANIFEST_FILE;
    const within = rest.join(sep);
    return this.#open.has(stream) && (isBlockFile(within) || isStreamMetadata(within) || within.endsWith(TEMP_SUFFIX));
  }

  #set(name: string, bytes: number): void {
    this.#total += bytes - (this.#held.get(name) ?? 0);
    if (bytes > 0) this.#held.set(name, bytes);
    else this.#held.delete(name);
    if (bytes > 0 && name.endsWith(TEMP_SUFFIX)) this.#temporary.add(name);
    else this.#temporary.delete(name);
  }
}
