// Reads the bytes of one block's file through the store's pool of descriptors.

import { MAX_FILE_BYTES } from "../../block/header.js";
import type { PooledFile } from "../../disk/file-pool.js";
import { type Files, isMissing, readFully } from "../../disk/files.js";
import { asStoreError, quote } from "../../message/errors.js";

/** A missing file reads as an empty one, so that its messages are reported as damage like any other loss. */
export class BlockFile {
  readonly #file: PooledFile;

  constructor(files: Files, path: string) {
    this.#file = files.pooled(path, "read");
  }

  /** Gives fewer bytes than asked for at the end of the file. */
  async read(offset: number, length: number, into?: Buffer): Promise<Buffer> {
    try {
      return await this.#file.use((file) =>
        readFully(file, offset, Math.max(0, Math.min(length, MAX_FILE_BYTES)), into),
      );
    } catch (error) {
      return this.#ifMissing(error, Buffer.alloc(0));
    }
  }

  /** Reads exactly `length` bytes into the start of `into` if that needs no wait, and returns whether it did. */
  readNow(into: Buffer, offset: number, length: number): boolean {
    return this.#file.readNow(into, length, offset) === length;
  }

  /** Undefined if the file is missing. */
  length(): Promise<number | undefined> {
    return this.#file.use((file) => file.length()).catch((error) => this.#ifMissing(error, undefined));
  }

  /** Makes the next read open the path anew. */
  reopen(): Promise<void> {
    return this.#file.closeDescriptor();
  }

  close(): Promise<void> {
    return this.#file.close();
  }

  #ifMissing<T>(error: unknown, fallback: T): T {
    if (isMissing(error)) return fallback;
    throw asStoreError(error, `reading ${quote(this.#file.path)}`);
  }
}
