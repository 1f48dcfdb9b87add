// An archive in a folder, with a file for each object.

import { randomBytes } from "node:crypto";
import { dirname, join } from "node:path";
import type { Disk } from "../disk/disk.js";
import { Files, isMissing, TEMP_SUFFIX } from "../disk/files.js";
import { quote, StoreError } from "../message/errors.js";
import { DATA } from "./listing.js";
import type { Target } from "./target.js";

export class FolderTarget implements Target {
  readonly location: string;
  readonly #files: Files;
  #isRooted = false;

  constructor(disk: Disk, dir: string) {
    this.location = dir;
    this.#files = new Files(disk);
  }

  put(name: string, bytes: Buffer): Promise<void> {
    // Another writer's sweep cannot tell the temporary file from an orphan.
    return this.#put(name, bytes).catch((error) => (isMissing(error) ? this.#put(name, bytes) : Promise.reject(error)));
  }

  async #put(name: string, bytes: Buffer): Promise<void> {
    const [files, path] = [this.#files, join(this.location, name)];
    // What a crash leaves of the temporary file is an orphan like any other.
    const temp = join(this.location, DATA, randomBytes(8).toString("hex") + TEMP_SUFFIX);
    await files.makeFolder(this.location);
    if (!(await files.stat(dirname(path)))) this.#isRooted = false;
    for (const each of [temp, path]) await files.makeSubfolder(dirname(each));
    // An earlier try may have made a folder and failed to sync its name.
    if (!this.#isRooted) await files.syncFolder(this.location);
    this.#isRooted = true;
    await files.replace(path, bytes, { temp });
  }

  get(name: string): Promise<Buffer | undefined> {
    return this.#files.read(join(this.location, name), Number.POSITIVE_INFINITY);
  }

  async list(folder: string): Promise<string[]> {
    if ((await this.#files.stat(this.location))?.isFolder === false)
      throw new StoreError("INVALID_ARGUMENT", `${quote(this.location)} is a file. Pass the path of a folder.`);
    return (await this.#files.list(join(this.location, folder))).map((name) => `${folder}/${name}`);
  }

  async delete(names: readonly string[]): Promise<void> {
    const paths = names.map((name) => join(this.location, name));
    for (const path of paths) await this.#files.unlink(path);
    for (const folder of new Set(paths.map((path) => dirname(path)))) await this.#files.syncFolder(folder);
  }

  close(): void {}
}
