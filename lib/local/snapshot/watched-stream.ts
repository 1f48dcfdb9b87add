// Follows the files of one stream from snapshot to snapshot, without opening the stream.

import { join } from "node:path";
import { HEADER_BYTES, MAX_FILE_BYTES } from "../../block/header.js";
import type { Files } from "../../disk/files.js";
import { BLOCKS_FOLDER, blockNumbers, CHECKPOINT_FILE, CONSUMERS_FOLDER, META_FILE } from "../../log/filenames.js";
import { isName } from "../../message/names.js";
import type { Pacer } from "../../util/pacer.js";
import { MirroredJson } from "../meta/mirrored-json.js";
import { FileVersion, heldFile, type ReadableFile } from "./file-version.js";
import type { Finding, Probe } from "./instant.js";
import type { SnapshotStream } from "./snapshot.js";
import { WatchedFolder } from "./watched-folder.js";

export interface ReadableStream extends SnapshotStream {
  readonly files: readonly ReadableFile[];
}

/** The name of a block or a journal, under which one file may replace another. */
interface Entry {
  version: FileVersion | undefined;
  identity: Probe;
  end: Probe;
}

export class WatchedStream {
  readonly #files: Files;
  readonly #pacer: Pacer;
  readonly #name: string;
  readonly #folder: string;
  readonly #own: WatchedFolder<never>;
  readonly #blocks: WatchedFolder<Entry>;
  readonly #journals: WatchedFolder<Entry>;
  readonly #probes: Probe[];
  readonly #errors = new Map<Probe, Error>();
  #meta: { texts: string; files: ReadableFile[] } | undefined;
  /** A busy writer replaces the checkpoint too often for it to be read later. */
  #checkpoint: { head: Buffer; file: ReadableFile } | undefined;
  #listed: ReadableStream | undefined;

  constructor(files: Files, pacer: Pacer, name: string, folder: string) {
    this.#files = files;
    this.#pacer = pacer;
    this.#name = name;
    this.#folder = folder;
    this.#own = new WatchedFolder(files, folder);
    this.#blocks = this.#watchFolder(BLOCKS_FOLDER, (file) => blockNumbers([file]).length > 0);
    this.#journals = this.#watchFolder(CONSUMERS_FOLDER, isName);
    this.#probes = [
      ...this.#folders.map((each) => this.#probe("changed", () => each.look())),
      this.#probe("changed", () => !this.#own.isQuiet && this.#lookAtMeta()),
      this.#probe("changed", () => !this.#own.isQuiet && this.#lookAtCheckpoint()),
    ];
  }

  /** The probes of the ends of files, which change most often. */
  get endProbes(): Probe[] {
    return this.#entries.flatMap(({ version, end }) => (version?.grows ? end : []));
  }

  get otherProbes(): Probe[] {
    return [...this.#probes, ...this.#entries.map(({ identity }) => identity)];
  }

  /** Returns the files as the probes have found them, all of which have looked since `time`. */
  list(time: number): ReadableStream {
    const error = [...this.endProbes, ...this.otherProbes].map((probe) => this.#errors.get(probe)).find(Boolean);
    if (error) return { name: this.#name, id: "", files: [], error };
    this.#errors.clear();
    for (const folder of this.#folders) folder.lookedAtSince(time);
    this.#listed ??= this.#list();
    return this.#listed;
  }

  get #folders(): WatchedFolder<unknown>[] {
    return [this.#own, this.#blocks, this.#journals];
  }

  get #entries(): Entry[] {
    return [...this.#blocks.entries.values(), ...this.#journals.entries.values()];
  }

  #list(): ReadableStream {
    const files = [...(this.#meta?.files ?? []), ...(this.#checkpoint ? [this.#checkpoint.file] : [])];
    let [id, covered] = ["", 0];
    for (const number of blockNumbers([...this.#blocks.entries.keys()])) {
      const version = this.#blocks.entries.get(`${number}.blk`)?.version;
      id = version?.header?.streamId ?? id;
      // A file that a merge has replaced, and has yet to unlink, may hold messages that were erased.
      if (!version || number <= covered) continue;
      if (version.header?.number === number) covered = version.header.lastNumber;
      files.push(version.list(`${BLOCKS_FOLDER}/${number}.blk`));
    }
    for (const [name, { version }] of this.#journals.entries)
      if (version) files.push(version.list(`${CONSUMERS_FOLDER}/${name}`));
    return { name: this.#name, id, files };
  }

  /** Makes a probe of a look that returns whether it found a change. A failure is kept as what the look found. */
  #probe(finding: Finding, look: () => boolean | Promise<boolean>): Probe {
    const probe: Probe = async () => {
      let found: Finding;
      try {
        found = (await look()) ? finding : "same";
        if (this.#errors.delete(probe)) found = "changed";
      } catch (error) {
        found = this.#errors.has(probe) ? "same" : "changed";
        this.#errors.set(probe, error as Error);
        for (const folder of this.#folders) folder.isQuiet = false;
      }
      if (found !== "same") this.#listed = undefined;
      return found;
    };
    return probe;
  }

  #watchFolder(subfolder: string, isOurs: (name: string) => boolean): WatchedFolder<Entry> {
    const path = join(this.#folder, subfolder);
    const folder: WatchedFolder<Entry> = new WatchedFolder(this.#files, path, async (name) =>
      isOurs(name) ? this.#watchFile(folder, join(path, name), name) : undefined,
    );
    return folder;
  }

  async #watchFile(folder: WatchedFolder<Entry>, path: string, name: string): Promise<Entry> {
    const entry: Entry = {
      version: undefined,
      identity: this.#probe("changed", async () => {
        const { version } = entry;
        if (folder.isQuiet && !version?.grows && !version?.isStale) return false;
        if (await version?.isCurrent()) return false;
        entry.version = await FileVersion.find(this.#files, path, name, this.#pacer);
        return entry.version !== version;
      }),
      end: this.#probe("grown", () => entry.version?.advance(this.#pacer) ?? false),
    };
    await entry.identity();
    return entry;
  }

  /** A file that fails its checksum is listed with the text of its sound twin. */
  async #lookAtMeta(): Promise<boolean> {
    const copies = await new MirroredJson(this.#files, join(this.#folder, META_FILE)).read();
    const good = copies.find(({ fields }) => fields);
    const texts = copies.map((copy) => (copy.fields ? copy : (good ?? copy)).text);
    if (JSON.stringify(texts) === this.#meta?.texts) return false;
    const files = [META_FILE, `${META_FILE}.copy`].flatMap((name, at) =>
      texts[at] === undefined ? [] : heldFile(name, Buffer.from(texts[at])),
    );
    this.#meta = { texts: JSON.stringify(texts), files };
    return true;
  }

  async #lookAtCheckpoint(): Promise<boolean> {
    const [path, known] = [join(this.#folder, CHECKPOINT_FILE), this.#checkpoint];
    const head = await this.#files.readRange(path, 0, HEADER_BYTES);
    if (head ? known?.head.equals(head) : !known) return false;
    const bytes = await this.#files.readRange(path, 0, MAX_FILE_BYTES);
    this.#checkpoint = bytes && { head: bytes.subarray(0, HEADER_BYTES), file: heldFile(CHECKPOINT_FILE, bytes) };
    return true;
  }
}
