// Reads and writes the small JSON files that nothing else could rebuild, store.json and meta.json. Each is kept twice,
// under a checksum, so that one damaged file loses nothing.

import { isNativeError } from "node:util/types";
import { crc32 } from "node:zlib";
import { FORMAT_VERSION, newerFormat, READABLE_VERSIONS } from "../../block/version.js";
import { unlessUnreadable } from "../../disk/bad-sectors.js";
import type { Files } from "../../disk/files.js";
import { quote } from "../../message/errors.js";

const MAX_DOCUMENT_BYTES = 16 * 1024 * 1024;

export type Fields = Record<string, unknown>;

/** What was read from one of the two files. `fields` is absent if the file is missing or fails its checksum. */
export interface Copy {
  path: string;
  text: string | undefined;
  fields?: Fields;
  /** The format version that the file was in, if it was read and passed its checksum. */
  version?: number;
  /** The disk's error, if the file could not be read. */
  failure?: Error;
}

/**
 * A JSON file and its copy. The copy is written first and counts only when the original is bad, so renaming the
 * original into place is what commits a change.
 */
export class MirroredJson {
  readonly path: string;
  readonly copyPath: string;
  readonly #files: Files;
  readonly #gate: string | undefined;

  /**
   * If `isGate` is true, a newer format number in the original is believed even when it looks like damage, because that
   * number may be all that keeps this release out of a newer store.
   */
  constructor(files: Files, path: string, isGate = false) {
    this.#gate = isGate ? path : undefined;
    this.#files = files;
    this.path = path;
    this.copyPath = `${path}.copy`;
  }

  static format(fields: Fields): string {
    const body = { format: FORMAT_VERSION, ...fields };
    return `${JSON.stringify({ ...body, checksum: crc32(JSON.stringify(body)) }, null, 2)}\n`;
  }

  /** Reads both files, and returns the original first. */
  async read(): Promise<[Copy, Copy]> {
    const copies: [Copy, Copy] = [await this.readOne(this.path), await this.readOne(this.copyPath)];
    const failure = copies[0].failure ?? copies[1].failure;
    if (failure && !copies.some(({ fields }) => fields)) throw failure;
    return copies;
  }

  /** Whether a quick look shows that the original still holds exactly this text. */
  stillHolds(text: string): boolean {
    const expected = Buffer.from(text);
    const found = Buffer.allocUnsafe(expected.length + 1);
    return this.#files.readNow(this.path, found, 0) === expected.length && expected.equals(found.subarray(0, -1));
  }

  async readOne(path: string): Promise<Copy> {
    const bytes = await unlessUnreadable(() => this.#files.read(path, MAX_DOCUMENT_BYTES));
    if (isNativeError(bytes)) return { path, text: undefined, failure: bytes };
    const text = bytes?.toString();
    const { checksum, ...fields } = parseObject(text ?? "");
    // The checksum covers the format number, so this finds the version in which the file was written.
    const version = READABLE_VERSIONS.find((format) => checksum === checksumOf({ ...fields, format }));
    if (version !== undefined && version === fields.format) return { path, text, fields, version };
    // A newer format may take its checksum in another way. But if the checksum holds under a version that is read,
    // then nothing but the number has changed, which is most likely damage.
    const onlyNumberChanged = version !== undefined;
    const isNewer = typeof fields.format === "number" && fields.format > FORMAT_VERSION;
    if (isNewer && (!onlyNumberChanged || path === this.#gate)) {
      const hint = onlyNumberChanged ? " (if none has, the number is damaged: replace the file with its copy)" : "";
      throw newerFormat(`${quote(path)} is in format ${fields.format}${hint}`);
    }
    return { path, text };
  }

  async write(text: string): Promise<void> {
    for (const path of [this.copyPath, this.path]) await this.#files.replace(path, Buffer.from(text));
  }

  /**
   * Overwrites any file that differs from the good one. Returns the paths of those that were damaged or missing, rather
   * than merely out of date.
   */
  async mend(copies: readonly Copy[], good: Copy): Promise<string[]> {
    const others = copies.filter(({ text }) => text !== good.text);
    for (const { path } of others) await this.#files.replace(path, Buffer.from(good.text ?? ""));
    return others.filter(({ fields }) => !fields).map(({ path }) => path);
  }
}

export function parseObject(text: string): Fields {
  try {
    return { ...JSON.parse(text) };
  } catch {
    return {};
  }
}

function checksumOf(fields: Fields): number | undefined {
  try {
    return crc32(JSON.stringify(fields));
  } catch {
    // The value is nested too deeply to stringify, so blkstore did not write it.
    return undefined;
  }
}
