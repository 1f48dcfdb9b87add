// The files that hold consumers' state. A journal is a header followed by one envelope for each record. The first
// record is written with the file, and each later record is synced before the next is written, so only the last record
// can be torn. A busy journal has a zeroed tail.

import { createHash } from "node:crypto";
import { join } from "node:path";
import { Envelopes, type Piece } from "../../block/envelope.js";
import { decodeHeader, encodeHeader, HEADER_BYTES, MAX_FILE_BYTES, newHeader } from "../../block/header.js";
import { FORMAT_VERSION } from "../../block/version.js";
import { AppendFile } from "../../disk/append-file.js";
import { TEMP_SUFFIX } from "../../disk/files.js";
import { withoutZeroedTail } from "../../disk/zeroed-tail.js";
import type { StreamEnv } from "../../log/environment.js";
import { CONSUMERS_FOLDER } from "../../log/filenames.js";
import { truncateTornTail } from "../../log/torn-tail.js";
import { quote, StoreError } from "../../message/errors.js";
import { canonicalName, isName, spellingsOf } from "../../message/names.js";
import { allocated } from "../../space/costs.js";
import { invariant } from "../../util/invariant.js";

// A reader would have to be overtaken by two writes within each of this many reads.
const MAX_READS = 5;

/** A journal's file as it was read. */
interface Contents {
  bytes: Buffer;
  /** The last sound record. */
  last: Piece;
  envelopes: Envelopes;
  records: Buffer[];
  version: number;
}

/** An append-only file of records, which can be started afresh. */
export class Journal {
  readonly #env: StreamEnv;
  readonly #name: string;
  #open: { file: AppendFile; envelopes: Envelopes } | undefined;
  /** Is true while an append runs, and stays true if it fails, because the file may then end in a torn record. */
  #tailMayBeTorn = false;
  /** Until its first append the file is known only by its contents, which a copy of the stream's folder has too. */
  #hasAppended = false;
  #version: number;
  readonly #onResize: (addedBytes: number) => void;
  #countedBytes = 0;

  constructor(
    env: StreamEnv,
    name: string,
    onResize: (addedBytes: number) => void,
    found?: { bytes: Buffer; envelopes: Envelopes; version: number },
  ) {
    this.#onResize = onResize;
    this.#version = found?.version ?? FORMAT_VERSION;
    this.#env = env;
    this.#name = name;
    if (found) this.#use(found.bytes, found.envelopes);
  }

  get bytes(): number {
    return this.#open?.file.length ?? 0;
  }

  /** A file of an older format takes no records, since they may be of kinds that its format does not have. */
  get isOutdated(): boolean {
    return this.#version < FORMAT_VERSION;
  }

  /**
   * Appends a record and syncs it. Calls must not overlap, and after a failure the next call must be `restart`. Zeros
   * never take the file past `budgetBytes`.
   */
  async append(record: Uint8Array, budgetBytes: number): Promise<void> {
    if (!this.#open) throw new StoreError("IO", `The journal of ${quote(this.#name)} was not replaced. Try again.`);
    const { file, envelopes } = this.#open;
    invariant(!this.#tailMayBeTorn, "a journal takes a record only after the one before it is durable");
    this.#tailMayBeTorn = true;
    if (!this.#hasAppended) await this.#env.files.checkOwned(journalPath(this.#env, this.#name));
    this.#hasAppended = true;
    await this.#env.reserve.spend(() => file.append(envelopes.wrap([record], file.length), true, () => budgetBytes));
    this.#tailMayBeTorn = false;
    this.#count();
  }

  /** Atomically replaces the file with one that holds this record alone. */
  async restart(first: Uint8Array): Promise<void> {
    const { files, protection, reserve, id } = this.#env;
    // A file that something else has put in the journal's place is not overwritten.
    await this.#open?.file.checkInPlace();
    await this.#closeFile();
    const header = newHeader("journal", id, protection);
    const envelopes = new Envelopes(header, protection, canonicalName(this.#name));
    const bytes = Buffer.concat([encodeHeader(header, protection), envelopes.wrap([first], HEADER_BYTES)]);
    await reserve.spend(() => files.replace(journalPath(this.#env, this.#name), bytes, { temp: this.#temp }));
    this.#use(bytes, envelopes);
    this.#version = header.version;
  }

  async close(): Promise<void> {
    // Zeros that stay are cut off when the journal is next opened.
    await this.#open?.file.giveBackZeros().catch(() => {});
    await this.#closeFile();
    this.#count();
  }

  #count(): void {
    const addedBytes = allocated(this.bytes) - this.#countedBytes;
    this.#countedBytes += addedBytes;
    if (addedBytes !== 0) this.#onResize(addedBytes);
  }

  async #closeFile(): Promise<void> {
    const file = this.#open?.file;
    this.#open = undefined;
    await file?.close();
  }

  /**
   * The temporary file is named by a hash, because the consumer's name may already be as long as a file name can be.
   */
  get #temp(): string {
    return journalPath(this.#env, createHash("sha256").update(this.#name).digest("hex").slice(0, 32) + TEMP_SUFFIX);
  }

  #use(bytes: Buffer, envelopes: Envelopes): void {
    const { files, clock, syncMode } = this.#env;
    const file = new AppendFile(files, clock, journalPath(this.#env, this.#name), {
      length: bytes.length,
      head: Buffer.from(bytes.subarray(0, HEADER_BYTES)),
      // Each record is synced, even where messages are synced on an interval.
      syncMode: syncMode === "inline" ? "inline" : "always",
      temp: this.#temp,
    });
    this.#open = { file, envelopes };
    this.#hasAppended = false;
    this.#tailMayBeTorn = false;
    this.#count();
  }
}

/** The journals of one stream's consumers. */
export class Journals {
  /** What the open journals take on disk. */
  bytes = 0;
  onGrown: (() => void) | undefined;
  readonly #env: StreamEnv;
  readonly #folder: string;

  constructor(env: StreamEnv) {
    this.#env = env;
    this.#folder = join(env.folder, CONSUMERS_FOLDER);
  }

  /** Deletes the temporary files that a crash left, and syncs the folder so that a deleted journal cannot come back. */
  async recover(): Promise<void> {
    const { files } = this.#env;
    if (!(await files.stat(this.#folder))) return;
    await files.sweep(this.#folder);
    await files.syncFolder(this.#folder);
  }

  pathOf(name: string): string {
    return journalPath(this.#env, name);
  }

  /** A journal is a file, so a folder among them, such as `@eaDir`, is another program's. */
  async names(): Promise<string[]> {
    const { files } = this.#env;
    const names = (await files.listComposed(this.#folder)).filter(isName);
    const stats = await Promise.all(names.map((name) => files.stat(this.pathOf(name))));
    return names.filter((_, at) => stats[at]?.isFolder === false);
  }

  /** Reads a journal's records up to any torn tail, and changes nothing. Throws `CORRUPT` at damage. */
  async read(name: string): Promise<Buffer[] | undefined> {
    return (await this.#load(name))?.records;
  }

  /** Opens a journal for appending, and truncates any torn tail. Throws `CORRUPT` at damage. */
  async open(name: string): Promise<{ journal: Journal; records: Buffer[] } | undefined> {
    const found = await this.#load(name);
    if (!found) return undefined;
    const { bytes, last, envelopes, records, version } = found;
    const length = last.offset + last.length;
    await truncateTornTail(
      this.#env,
      this.pathOf(name),
      last.offset,
      bytes.subarray(last.offset, length),
      withoutZeroedTail(bytes.subarray(length), length),
    );
    return {
      journal: new Journal(this.#env, name, this.#onResize, { bytes: bytes.subarray(0, length), envelopes, version }),
      records,
    };
  }

  async create(name: string, first: Uint8Array): Promise<Journal> {
    await this.#env.reserve.spend(() => this.#env.files.makeSubfolder(this.#folder));
    // An earlier attempt may have made the folder and then failed to sync it.
    await this.#env.files.syncFolder(this.#env.folder);
    const journal = new Journal(this.#env, name, this.#onResize);
    await journal.restart(first);
    return journal;
  }

  /** On a file system that ignores case, this also deletes a journal whose name differs only by that. */
  async delete(name: string): Promise<void> {
    const { files } = this.#env;
    await files.checkOwned(this.#folder);
    if (!(await files.stat(this.#folder))) return;
    if ((await files.stat(this.pathOf(name)))?.isFolder === false) await files.unlink(this.pathOf(name));
    await files.syncFolder(this.#folder);
  }

  readonly #onResize = (addedBytes: number): void => {
    this.bytes += addedBytes;
    if (addedBytes > 0) this.onGrown?.();
  };

  async #load(name: string): Promise<Contents | undefined> {
    const { bytes, contents } = await this.#readSteadily(name);
    if (contents || !bytes) return contents;
    const wayOut = "Run repair on the stream, or delete the consumer and create it again.";
    throw new StoreError("CORRUPT", `The consumer's journal ${quote(this.pathOf(name))} is damaged. ${wayOut}`);
  }

  /** A read that is overtaken by writes into a zeroed tail sees a gap, so damage counts only if it is seen twice. */
  async #readSteadily(name: string): Promise<{ bytes?: Buffer; contents?: Contents }> {
    let previous: Buffer | undefined;
    for (let reads = 1; ; reads++) {
      const bytes = await this.#env.files.read(this.pathOf(name), MAX_FILE_BYTES);
      const contents = bytes && this.#parse(name, bytes);
      if (!bytes || contents || previous?.equals(bytes) || reads === MAX_READS) return { bytes, contents };
      previous = bytes;
    }
  }

  /** Returns undefined if the journal is damaged. */
  #parse(name: string, bytes: Buffer): Contents | undefined {
    const { protection, id } = this.#env;
    const header = decodeHeader(bytes, protection);
    const body = bytes.subarray(HEADER_BYTES);
    const envelopes =
      header?.kind === "journal" && header.streamId === id
        ? spellingsOf(name)
            .map((spelling) => new Envelopes(header, protection, spelling))
            .find((candidate) => candidate.split(body, HEADER_BYTES).next().value?.body)
        : undefined;
    const pieces = [...(envelopes?.split(body, HEADER_BYTES) ?? [])];
    if (!pieces.at(-1)?.body && !pieces.at(-1)?.forged) pieces.pop();
    const records = pieces.flatMap(({ body }) => body ?? []);
    if (!header || !envelopes || records.length === 0 || records.length < pieces.length) return undefined;
    return { bytes, last: pieces[pieces.length - 1], envelopes, records, version: header.version };
  }
}

function journalPath(env: StreamEnv, name: string): string {
  return join(env.folder, CONSUMERS_FOLDER, name);
}
