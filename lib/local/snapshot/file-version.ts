// One file from its creation until it is replaced: what tells it from any other, and how far its sound bytes reach.

import { createHash, randomBytes } from "node:crypto";
import { ENVELOPE_BYTES, Envelopes } from "../../block/envelope.js";
import { FIRST_FRAME_OFFSET, type FileHeader, HEADER_BYTES, MAX_FILE_BYTES } from "../../block/header.js";
import { borrow, giveBack } from "../../disk/buffers.js";
import type { Files } from "../../disk/files.js";
import { readHeader } from "../../log/read-header.js";
import { spellingsOf } from "../../message/names.js";
import type { Pacer } from "../../util/pacer.js";
import type { SnapshotFile } from "./snapshot.js";

const NO_ENVELOPE = Buffer.alloc(ENVELOPE_BYTES);
/** What is added between two looks at a busy file mostly fits here. It is used only between awaits. */
const recent = Buffer.allocUnsafeSlow(16 * 1024);

/** Bytes that lie at an offset for as long as the file is this one. */
interface Mark {
  offset: number;
  bytes: Buffer;
}

/** A snapshot's file, with the means to read it. */
export interface ReadableFile extends SnapshotFile {
  /** Returns undefined if the file has been replaced. */
  read(start: number, end: number): Promise<Buffer | undefined>;
  /** The bytes are in memory already. */
  readonly isHeld?: boolean;
}

/** A sealed block never changes, and its salt is its own, so the file need not be read to be recognised. */
export function sealedIdentity(salt: string, length: number): string {
  return `${salt} ${length}`;
}

export function hashOf(bytes: Buffer): string {
  return createHash("sha256").update(bytes).digest("hex").slice(0, 32);
}

export function heldFile(path: string, bytes: Buffer): ReadableFile {
  const read: ReadableFile["read"] = async (start, end) => bytes.subarray(start, end);
  return { path, id: hashOf(bytes), length: bytes.length, grows: false, isHeld: true, read };
}

/** A block or a journal. */
export class FileVersion {
  readonly header: FileHeader | undefined;
  /** A read has found that the file is no longer this one. */
  isStale = false;
  readonly #files: Files;
  readonly #path: string;
  readonly #head: Buffer;
  #id = "";
  #length = 0;
  /** Only a file that grows has these. */
  #envelopes: Envelopes | undefined;
  /** The start of the last envelope. A write that fails is taken back, and another may then take its place. */
  #last: Mark | undefined;
  /** The same as of the last snapshot, whose bytes a later one with this id vouches for. */
  #lastListed: Mark | undefined;

  private constructor(files: Files, path: string, head: Buffer, header: FileHeader | undefined) {
    this.#files = files;
    this.#path = path;
    this.#head = head;
    this.header = header;
  }

  /** Returns undefined if there is no such file. If it is replaced meanwhile, `isCurrent` will say so. */
  static async find(files: Files, path: string, name: string, pacer: Pacer): Promise<FileVersion | undefined> {
    const stat = await files.stat(path);
    const head = stat?.isFolder === false && (await files.readRange(path, 0, HEADER_BYTES));
    if (!head) return undefined;
    const version = new FileVersion(files, path, head, await readHeader(files, path));
    await version.#measure(name, pacer);
    return version;
  }

  get grows(): boolean {
    return this.#envelopes !== undefined;
  }

  async isCurrent(): Promise<boolean> {
    return !this.isStale && this.#hasMarks([this.#last, this.#lastListed]);
  }

  /** Takes in the envelopes that have been added. Returns whether there were any, or the file has just become stale. */
  async advance(pacer: Pacer): Promise<boolean> {
    if (this.isStale) return false;
    const start = this.#length;
    const isAtEnd = this.#advanceNow();
    if (!isAtEnd && (await this.#hasMarks([]))) await this.#advanceToEnd(pacer);
    if (this.#length > start) return true;
    // Finding nothing new proves nothing if it was another file that was read.
    this.isStale = !(await this.#hasMarks([]));
    return this.isStale;
  }

  /** Goes as far as one read that needs no wait allows, and returns whether that was to the end. */
  #advanceNow(): boolean {
    const start = this.#length;
    const count = this.#files.readNow(this.#path, recent, start);
    if (count === undefined) return false;
    for (let at = 0; count < recent.length || at + ENVELOPE_BYTES <= count; at = this.#length - start) {
      const rest = recent.subarray(at, count);
      if (rest.length === 0 || NO_ENVELOPE.equals(rest.subarray(0, ENVELOPE_BYTES))) return true;
      const envelope = rest.subarray(0, rest.length < ENVELOPE_BYTES ? 0 : ENVELOPE_BYTES + rest.readUInt32LE(4));
      if (!this.#envelopes?.unwrap(envelope, start + at)) break;
      this.#endWith(envelope, start + at);
    }
    return false;
  }

  /** Looks beyond damage too, and returns whether it found an envelope. */
  async #advanceToEnd(pacer: Pacer): Promise<boolean> {
    const start = this.#length;
    const bytes = await this.#files.readRange(this.#path, start, MAX_FILE_BYTES, borrow);
    if (!bytes) return false;
    for (const { offset, length, body } of this.#envelopes?.split(bytes, start) ?? []) {
      if (body) this.#endWith(bytes.subarray(offset - start, offset - start + length), offset);
      const turn = pacer.spend(length / 4);
      if (turn) await turn;
    }
    giveBack(bytes);
    return this.#length > start;
  }

  /** The file as it was at the last look. */
  list(path: string): ReadableFile {
    const last = this.#last;
    this.#lastListed = last;
    const read: ReadableFile["read"] = async (start, end) => {
      const bytes = await this.#files.readRange(this.#path, start, end - start);
      // No header is used twice, so if it is there after the read, the read was of this file.
      if (bytes?.length === end - start && (await this.#hasMarks([last]))) return bytes;
      this.isStale = true;
      return undefined;
    };
    return { path, id: this.#id, length: this.#length, grows: this.grows, read };
  }

  async #measure(name: string, pacer: Pacer): Promise<void> {
    const { header } = this;
    if (header?.kind === "sealed") {
      this.#length = (await this.#files.stat(this.#path))?.fileBytes ?? 0;
      this.#id = sealedIdentity(header.salt, this.#length);
      return;
    }
    if (header) {
      const isJournal = header.kind === "journal";
      const start = isJournal ? HEADER_BYTES : FIRST_FRAME_OFFSET;
      this.#id = randomBytes(16).toString("hex");
      this.#length = (await this.#files.readRange(this.#path, 0, start))?.length ?? 0;
      for (const label of isJournal ? spellingsOf(name) : [undefined]) {
        // Checksums cover the bytes as they are stored, so nothing has to be decrypted.
        this.#envelopes = new Envelopes({ ...header, encrypted: false }, { acceptsPlain: true }, label);
        if ((await this.#advanceToEnd(pacer)) || !isJournal) return;
      }
    }
    // The file is damaged from its start, so no writer adds to it, and it is copied as it lies.
    const bytes = (await this.#files.readRange(this.#path, 0, MAX_FILE_BYTES)) ?? Buffer.alloc(0);
    this.#envelopes = undefined;
    this.#length = bytes.length;
    this.#id = hashOf(bytes);
  }

  #endWith(envelope: Buffer, offset: number): void {
    this.#last = { offset, bytes: Buffer.from(envelope.subarray(0, ENVELOPE_BYTES)) };
    this.#length = offset + envelope.length;
  }

  async #hasMarks(marks: (Mark | undefined)[]): Promise<boolean> {
    for (const mark of new Set(marks)) {
      const found = mark && (await this.#files.readRange(this.#path, mark.offset, mark.bytes.length));
      if (mark && !found?.equals(mark.bytes)) return false;
    }
    return (await this.#files.readRange(this.#path, 0, HEADER_BYTES))?.equals(this.#head) ?? false;
  }
}
