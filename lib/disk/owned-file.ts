// Makes sure that a file which is being appended to is still the one at its path, and that nobody else has changed it.

import { asStoreError, codeOf, quote, StoreError } from "../message/errors.js";
import type { DiskFile } from "./disk.js";
import type { PooledFile } from "./file-pool.js";
import { readFully } from "./files.js";

/** What is known of a file's contents, by which it can be recognised when its path is opened again. */
export interface KnownContents {
  /** Durable bytes that no other file would have at `markOffset`, such as a salt or a checksum. */
  mark: Uint8Array;
  markOffset: number;
  leastLength: number;
  mostLength: number;
}

/**
 * An open descriptor identifies its file. But the pool may close the descriptor, and a new file may then get the old
 * one's number, so a file that has been opened again is recognised by its contents.
 */
export class OwnedFile {
  readonly #file: PooledFile;
  readonly #known: () => KnownContents;
  readonly #checkLock: () => void;
  #recognised: DiskFile | undefined;
  #recognising: Promise<void> | undefined;
  #loss: StoreError | undefined;

  constructor(file: PooledFile, known: () => KnownContents, checkLock: () => void) {
    this.#file = file;
    this.#known = known;
    this.#checkLock = checkLock;
  }

  /** The file has been found removed, replaced or changed. That is final, even if it is put back. */
  get isLost(): boolean {
    return this.#loss !== undefined;
  }

  /** Runs `work` on the file, which stays open meanwhile. Another file at the same path is only read. */
  use<T>(work: (file: DiskFile) => Promise<T> | T): Promise<T> {
    if (this.#loss) return Promise.reject(this.#loss);
    let opened = false;
    const workOnOwn = (file: DiskFile): Promise<T> | T => {
      opened = true;
      if (file === this.#recognised) return work(file);
      this.#recognising ??= this.#recognise(file).finally(() => {
        this.#recognising = undefined;
      });
      return this.#recognising.then(() => work(file));
    };
    return this.#file.use(workOnOwn).catch((error) => {
      if (!opened && /^(ENOENT|ENOTDIR|EISDIR)$/.test(String(codeOf(error)))) throw this.#lose();
      throw asStoreError(error, `writing to ${quote(this.#file.path)}`);
    });
  }

  /** Throws unless the path leads to the open file, and its length is within the bounds. */
  checkInPlace(file: DiskFile, leastLength: number, mostLength: number = Number.POSITIVE_INFINITY): void {
    const length = file.lengthAt(this.#file.path);
    if (length === undefined || length < leastLength || length > mostLength) throw this.#lose();
  }

  /** Throws unless the path leads to the open file. */
  checkAtPath(file: DiskFile): void {
    const { path } = this.#file;
    if (!(file.isAt?.(path) ?? file.lengthAt(path) !== undefined)) throw this.#lose();
  }

  async #recognise(file: DiskFile): Promise<void> {
    const { mark, markOffset, leastLength, mostLength } = this.#known();
    this.checkInPlace(file, leastLength, mostLength);
    if (!(await readFully(file, markOffset, mark.length)).equals(mark)) throw this.#lose();
    this.#recognised = file;
  }

  #lose(): StoreError {
    // If the whole store has moved, that is the cause to name.
    this.#checkLock();
    const cause = "something other than this store removed, moved, replaced or changed it, or a folder that it is in";
    const wayOut = "Close the store, put back whatever was moved, open it again and run verify.";
    this.#loss ??= new StoreError("IO", `Stopped writing to ${quote(this.#file.path)}: ${cause}. ${wayOut}`);
    return this.#loss;
  }
}
