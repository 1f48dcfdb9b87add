// Finds the folders of streams, and tells them from what other programs leave among them, such as `lost+found`.

import { join } from "node:path";
import type { Files } from "../disk/files.js";
import { isForbidden } from "../disk/measure.js";
import { BLOCKS_FOLDER, CHECKPOINT_FILE, deletionMarkPath, META_FILE } from "../log/filenames.js";
import { checkNameIsDistinct, isName, MAX_NAME_BYTES, NameSet, spellingsOf } from "../message/names.js";

export const STREAMS_FOLDER = "streams";

const STREAM_ENTRIES = new Set([META_FILE, `${META_FILE}.copy`, BLOCKS_FOLDER, CHECKPOINT_FILE]);
// File systems and file servers give their own folders names like these.
const SYSTEM_NAME = /^([@#$]|__|lost\+found$)/;

/**
 * The entries of a store's `streams` folder. A file system may ignore case, so only a listing shows how a name is
 * spelled. One is made when it is first needed, and again only if the disk disagrees with it about a name.
 */
export class StreamEntries {
  readonly #files: Files;
  readonly #folder: string;
  #names = new NameSet();
  #isListed = false;

  constructor(files: Files, folder: string) {
    this.#files = files;
    this.#folder = folder;
  }

  /** Returns the spelling of the entry that has this name, if there is one. */
  async find(asked: string): Promise<string | undefined> {
    for (const known of this.#names.alike(asked)) if (!(await this.#exists(known))) this.#names.delete(known);
    const known = this.#names.find(asked);
    if (known) return known;
    // The entry may be newer than the listing. If its other case is not there, the file system tells the two apart.
    for (const spelling of spellingsOf(asked)) {
      if (!(await this.#exists(spelling))) continue;
      const otherCase = spelling === spelling.toUpperCase() ? spelling.toLowerCase() : spelling.toUpperCase();
      if (otherCase !== spelling && (await this.#exists(otherCase))) await this.#list();
      else this.#names.add(spelling);
      break;
    }
    return this.#names.find(asked);
  }

  /** Notes a name that `find` did not find, and throws if a file system may take it for another entry. */
  async add(name: string): Promise<void> {
    if (!this.#isListed) await this.#list();
    checkNameIsDistinct(name, this.#names.alike(name), "stream");
    this.#names.add(name);
  }

  delete(name: string): void {
    this.#names.delete(name);
  }

  async #list(): Promise<void> {
    this.#names = new NameSet(await this.#files.listComposed(this.#folder));
    this.#isListed = true;
  }

  async #exists(name: string): Promise<boolean> {
    // Another spelling may be longer than a name can be, which would fail the call.
    return Buffer.byteLength(name) <= MAX_NAME_BYTES && !!(await this.#files.stat(join(this.#folder, name), false));
  }
}

/** The names of the streams in a store's `streams` folder, in sorted order. Streams that cannot be opened are included. */
export async function streamFolders(files: Files, folder: string): Promise<string[]> {
  const names = await files.listComposed(folder);
  const found = await Promise.all(names.map((name) => isStreamFolder(files, folder, name)));
  return names.filter((_, at) => found[at]);
}

/** A folder that is empty or unreadable may be a stream that has lost everything, and only its name can tell. */
export async function isStreamFolder(files: Files, folder: string, name: string): Promise<boolean> {
  if (!isName(name) || !(await files.stat(join(folder, name)))?.isFolder) return false;
  const entries = await files
    .list(join(folder, name))
    .catch((error) => (isForbidden(error) ? [] : Promise.reject(error)));
  if (await files.stat(deletionMarkPath(join(folder, name)))) return false;
  return entries.length > 0 ? entries.some((entry) => STREAM_ENTRIES.has(entry)) : !SYSTEM_NAME.test(name);
}
