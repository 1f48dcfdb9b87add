// Knows which bytes of the store's files the archive has, and uploads the rest.

import { join } from "node:path";
import { decodeUnverified, type FileHeader, HEADER_BYTES } from "../block/header.js";
import { parityHolds } from "../block/sealed/trailer.js";
import type { StoreSite } from "../local/backend.js";
import { markOf } from "../local/meta/sequence-mark.js";
import type { Snapshot, SnapshotFile, SnapshotStream } from "../local/snapshot/snapshot.js";
import { STREAMS_FOLDER } from "../local/stream-folders.js";
import { BLOCKS_FOLDER, CHECKPOINT_FILE } from "../log/filenames.js";
import { asStoreError, quote, StoreError } from "../message/errors.js";
import { lastSequence } from "./last-sequence.js";
import { type ArchivedFile, streamOf } from "./manifest.js";
import type { Packer } from "./packer.js";
import { inParallel } from "./parallel.js";
import { hashOf, lengthOf, type Piece } from "./pieces.js";

/** Node's pool has four threads, and the store's syncs must find one free. */
const UPLOADS_AT_ONCE = 2;
/** So many short pieces at the end of a file are uploaded again as one, or a restore would need a request for each. */
const MERGE_COUNT = 16;
const MAX_MERGED_BYTES = 128 * 1024;

/** A file as the archive has it. */
export interface Uploaded {
  archived: ArchivedFile;
  /** Its id in the source of snapshots. Without it, only the bytes can tell whether this is still the same file. */
  id?: string;
  header?: FileHeader;
}

/** A file of the snapshot that is being uploaded. */
interface Wanted {
  path: string;
  file: SnapshotFile;
}

export function isBlockPath(path: string): boolean {
  return path.split("/")[1] === BLOCKS_FOLDER;
}

/** A checkpoint is only a cache, and changes too often to be worth its bytes. */
function wantedOf(streams: readonly SnapshotStream[]): Wanted[] {
  return streams.flatMap(({ name, files }) =>
    files.filter(({ path }) => path !== CHECKPOINT_FILE).map((file) => ({ path: `${name}/${file.path}`, file })),
  );
}

/** A snapshot is the whole store, so one stream that cannot be read prevents it. */
function unreadable(name: string, cause: Error): StoreError {
  const { code, message } = asStoreError(cause, `reading the stream ${quote(name)}`);
  const problem = `No snapshot can be taken until the stream ${quote(name)} can be read again or is deleted`;
  return new StoreError(code, `${problem}. ${message}`, { cause });
}

export class Uploader {
  /** By path. It outlasts a failure, so that a large upload is not begun again. */
  known = new Map<string, Uploaded>();
  readonly #site: StoreSite;

  constructor(site: StoreSite) {
    this.#site = site;
  }

  /** How many bytes from the start of this file need not be read. */
  readonly has = (file: SnapshotFile, { name }: SnapshotStream): number =>
    file.path === CHECKPOINT_FILE ? file.length : lengthOf(this.#reusable({ path: `${name}/${file.path}`, file }));

  /** Returns every file by its path, or undefined if one was replaced before it was read. */
  async upload(
    snapshot: Snapshot,
    packer: Packer,
    onProgress: (done: number, total: number) => void,
  ): Promise<Map<string, Uploaded> | undefined> {
    for (const { name, error } of snapshot.contents.streams) if (error) throw unreadable(name, error);
    const [wanted, files] = [wantedOf(snapshot.contents.streams), new Map<string, Uploaded>()];
    const lacking = wanted.filter(({ path, file }) => {
      const known = this.known.get(path);
      if (known?.id === file.id && lengthOf(known.archived.pieces) === file.length) files.set(path, known);
      return !files.has(path);
    });
    const sizes = new Map(lacking.map((each) => [each, each.file.length - lengthOf(this.#reusable(each))]));
    let [done, total] = [0, 0];
    for (const size of sizes.values()) total += size;
    await inParallel(lacking, UPLOADS_AT_ONCE, async (each) => {
      onProgress(done, total);
      const uploaded = await this.#uploadFile(snapshot, each, packer);
      done += sizes.get(each) ?? 0;
      if (!uploaded) return;
      files.set(each.path, uploaded);
      // A small piece is not safe before its pack is.
      if (!uploaded.archived.pieces.at(-1)?.of && uploaded.archived.pieces.at(-1)?.object)
        this.known.set(each.path, uploaded);
    });
    if (total > 0) onProgress(total, total);
    return files.size === wanted.length ? files : undefined;
  }

  /** Uploads these pieces again, in `files`. Returns false if a file was replaced before it was read. */
  async move(snapshot: Snapshot, files: Map<string, Uploaded>, moving: Set<Piece>, packer: Packer): Promise<boolean> {
    for (const { path, file } of wantedOf(snapshot.contents.streams)) {
      const uploaded = files.get(path);
      if (!uploaded?.archived.pieces.some((piece) => moving.has(piece))) continue;
      const pieces: Piece[] = [];
      for (const piece of uploaded.archived.pieces) {
        const start = lengthOf(pieces);
        const bytes = moving.has(piece)
          ? await snapshot.read(file, start, start + piece.length).catch(() => null)
          : null;
        if (bytes === undefined) return false;
        // If the disk has damaged the bytes since, the archive has the only sound copy.
        pieces.push(bytes && (await hashOf(bytes)) === piece.hash ? await packer.add(bytes, "moved") : piece);
      }
      files.set(path, { ...uploaded, archived: { ...uploaded.archived, pieces } });
    }
    return true;
  }

  #reusable({ path, file }: Wanted): Piece[] {
    const known = this.known.get(path);
    if (known?.id !== file.id) return [];
    const { pieces } = known.archived;
    if (lengthOf(pieces) === file.length) return pieces;
    let rest = file.length;
    // A piece is merged only into one several times its size, so no byte is uploaded more than a few times.
    const from = pieces.findIndex(({ length }, at) => {
      rest -= length;
      return pieces.length - at >= MERGE_COUNT && length < MAX_MERGED_BYTES && (length * MERGE_COUNT) / 2 <= rest;
    });
    const isShort = from >= 0 && pieces.slice(from).every(({ length }) => length < MAX_MERGED_BYTES);
    return isShort ? pieces.slice(0, from) : pieces;
  }

  async #uploadFile(snapshot: Snapshot, wanted: Wanted, packer: Packer): Promise<Uploaded | undefined> {
    const { path, file } = wanted;
    const known = this.known.get(path);
    const pieces = [...this.#reusable(wanted)];
    const start = lengthOf(pieces);
    const bytes = await snapshot.read(file, start);
    if (!bytes) return undefined;
    const header =
      start > 0 ? known?.header : (decodeUnverified(bytes) ?? decodeUnverified(bytes.subarray(HEADER_BYTES)));
    // Mending a sealed block keeps its id, so a damaged one is looked at again.
    const isDamaged = header?.kind === "sealed" && !parityHolds(bytes);
    const id = isDamaged ? undefined : file.id;
    if (isDamaged && (!known || known.id)) this.#reportDamage(path);

    let at = 0;
    for (const piece of known?.id === undefined ? (known?.archived.pieces ?? []) : []) {
      if ((await hashOf(bytes.subarray(at, at + piece.length))) !== piece.hash) break;
      pieces.push(piece);
      at += piece.length;
    }
    if (known && at > 0 && at === bytes.length && pieces.length === known.archived.pieces.length) {
      this.known.set(path, { archived: known.archived, id, header });
      return this.known.get(path);
    }
    if (at < bytes.length) pieces.push(await packer.add(bytes.subarray(at)));
    const archived: ArchivedFile = { pieces, id: file.grows ? undefined : id };
    if (header?.kind === "active") {
      const lastSeq = await lastSequence(header, bytes, start, this.#site);
      archived.end = [header.streamId, markOf(lastSeq, header.streamId, this.#site.key())];
    }
    return { archived, id, header };
  }

  #reportDamage(path: string): void {
    const file = join(this.#site.dir, STREAMS_FOLDER, path);
    const damage = { file, reason: "its parity fails, and it was archived as it is", healable: false };
    this.#site.emit({ type: "damage", stream: streamOf(path), damage });
  }
}
