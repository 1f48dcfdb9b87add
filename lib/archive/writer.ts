// Adds snapshots of one store to an archive, and sweeps it. One call runs at a time.

import { randomBytes } from "node:crypto";
import type { Snapshot } from "../api/archive.js";
import type { Job } from "../api/stream.js";
import type { SnapshotSource, StoreSite } from "../local/backend.js";
import { type Fields, parseObject } from "../local/meta/mirrored-json.js";
import { markOf, type SequenceMark, sequenceOf } from "../local/meta/sequence-mark.js";
import { tooBusy } from "../local/snapshot/instant.js";
import type { StoreContents, Snapshot as StoreSnapshot } from "../local/snapshot/snapshot.js";
import { asStoreError, quote, StoreError } from "../message/errors.js";
import { sameJson } from "../util/same-json.js";
import { keyIdOf, newestCopies, putKey, readKeyCopy } from "./keys.js";
import {
  DATA,
  type Entry,
  entryName,
  KEYS,
  listEntries,
  listObjects,
  manifestName,
  NONE,
  orderOf,
  SWEEPS,
  stampOf,
} from "./listing.js";
import {
  type ArchivedFile,
  changesBetween,
  encodeManifest,
  type Manifest,
  Manifests,
  marksOf,
  objectsOf,
} from "./manifest.js";
import { Packer } from "./packer.js";
import { lengthOf, type Piece } from "./pieces.js";
import { BEGUN, expiredOf, HOUR_MS, sweep, sweepKeys } from "./sweep.js";
import type { Target } from "./target.js";
import { isBlockPath, type Uploaded, Uploader, wantedOf } from "./uploader.js";

/** Each round uploads only what was written during the last. */
const MAX_ROUNDS = 50;
/** While following, more than this is moved out of old packs only once an hour. */
const MAX_PROMPT_MOVE_BYTES = 1024 * 1024;
/** A sweep reads every manifest that stays, so while following it is this rare. */
const SWEEP_MS = HOUR_MS / 2;

/** The archive is not this store's, which no retry will change. */
export class Refusal extends StoreError {}

/** What the writer has learnt of the archive. It holds until another writer sweeps. */
interface View {
  entries: Entry[];
  markers: Set<string>;
  /** The manifest that the next one builds on. */
  last: Manifest | undefined;
  /** The last sequences of other writers, which the next manifest must take into account, and their newest order. */
  marks: [string, SequenceMark][];
  seen: number;
  /** The wrapped key, if the archive has two sound copies of it. */
  encryption?: unknown;
  /** The store as of this writer's last snapshot. */
  contents?: StoreContents;
}

export class ArchiveWriter {
  snapshots = 0;
  uploadedBytes = 0;
  /** The target has answered, so it exists and takes the credentials. */
  hasConnected = false;
  readonly #site: StoreSite;
  readonly #source: SnapshotSource;
  readonly #target: Target;
  readonly #keepMs: number;
  readonly #uploader: Uploader;
  readonly #id = randomBytes(6).toString("hex");
  #view: View | undefined;
  #order = 0;
  #hasFailed = false;
  /** A block has gone, so a pack that is still in use may hold messages that were erased. */
  #owesMove = false;
  #movedAt = Number.NEGATIVE_INFINITY;
  #sweptAt = Number.NEGATIVE_INFINITY;

  constructor(site: StoreSite, source: SnapshotSource, target: Target, keepMs: number) {
    this.#site = site;
    this.#source = source;
    this.#keepMs = keepMs;
    this.#uploader = new Uploader(site);
    this.#target = {
      location: target.location,
      put: async (name, bytes) => {
        await target.put(name, bytes);
        this.uploadedBytes += bytes.length;
      },
      get: (name) => target.get(name),
      list: (folder) => target.list(folder),
      delete: (names) => target.delete(names),
      close: () => target.close(),
    };
  }

  /** Adds a snapshot, unless the store is as it was at this writer's last. With `isLast`, nothing is put off. */
  async snapshot(job: Job, isLast: boolean): Promise<Snapshot | undefined> {
    // During an outage, a try costs one request and no reading of the store.
    if (this.#hasFailed && this.#view) await this.#isUnswept(this.#view);
    this.#hasFailed = true;
    for (let round = 0; round < MAX_ROUNDS; round++) {
      const view = this.#view ?? (await this.#load());
      const taken = await this.#source.take({ has: this.#uploader.has, signal: job.signal });
      const outcome = await this.#add(view, taken, job, isLast).finally(() => taken.close());
      if (outcome === "again") continue;
      this.#hasFailed = false;
      return outcome;
    }
    throw tooBusy();
  }

  /** Sweeps if a snapshot has expired. It must follow a call of `snapshot` that succeeded. */
  async expire(isLast: boolean): Promise<void> {
    const [view, target, now] = [this.#view, this.#target, this.#site.clock.now()];
    if (!view) return;
    const due = expiredOf(view.entries, now, this.#keepMs);
    const isUrgent =
      [...view.markers].some((name) => name.endsWith(BEGUN)) ||
      due.some(({ keyId }) => keyId === NONE && view.encryption);
    const isTime = isLast || Math.abs(now - this.#sweptAt) >= Math.min(SWEEP_MS, this.#keepMs);
    if (!isUrgent && !(due.length > 0 && isTime)) return;
    if (!(await this.#isUnswept(view))) return;
    const entries = await listEntries(target);
    this.#checkOwner(entries, view);
    const known = new Set(view.entries.map(({ stamp }) => stamp));
    const isAlone = entries.every(({ stamp }) => known.has(stamp));
    // Another writer's snapshots stay until one of this writer's has taken their sequences into account.
    const expired = expiredOf(entries, now, this.#keepMs).filter(({ stamp }) => known.has(stamp));
    const [earlier, marker] = [[...view.markers], `${SWEEPS}/${this.#nextStamp()}`];
    const mark = (suffix: string): Promise<void> => {
      view.markers.add(marker + suffix);
      return target.put(marker + suffix, Buffer.alloc(0));
    };
    // The next snapshot builds on this writer's last, which may be about to go if another writer has a newer one.
    if (!isAlone || expired.some(({ stamp }) => stamp === view.entries.at(-1)?.stamp)) this.#view = undefined;
    const present = await sweep(target, { entries, expired, now, mark });
    // What the archive has lost is uploaded again, once the view has been loaded anew.
    if (view.last && [...objectsOf(view.last)].some((name) => !present.has(name))) this.#view = undefined;
    await target.delete([...earlier, marker + BEGUN]);
    const gone = new Set(expired.map(({ stamp }) => stamp));
    view.entries = view.entries.filter(({ stamp }) => !gone.has(stamp));
    view.markers = new Set([marker]);
    this.#sweptAt = now;
  }

  async #load(): Promise<View> {
    const target = this.#target;
    // The markers come first, as a sweep that they do not show may drop any snapshot that is listed next.
    const markers = new Set(await listObjects(target, SWEEPS));
    this.hasConnected = true;
    const entries = await listEntries(target);
    const tips = await new Manifests(target).tips(entries);
    const objects = new Set(await listObjects(target, DATA));
    const seen = orderOf(entries.at(-1)?.stamp ?? "0");
    const last: Manifest | undefined = tips[0];
    // What the archive has lost is uploaded again.
    const whole = [...(last?.files ?? [])].filter(([, { pieces }]) =>
      pieces.every(({ object }) => objects.has(object)),
    );
    this.#uploader.known = new Map(whole.map(([path, archived]) => [path, { archived, id: archived.id }]));
    this.#order = Math.max(this.#order, seen);
    this.#view = { entries, markers, last, marks: tips.flatMap(marksOf), seen };
    return this.#view;
  }

  /** An archive always has a marker, so that the listing before each commit shows if someone has emptied it. */
  async #ensureMarker({ markers }: View): Promise<void> {
    if (markers.size > 0) return;
    const marker = `${SWEEPS}/${this.#nextStamp()}`;
    await this.#target.put(marker, Buffer.alloc(0));
    markers.add(marker);
  }

  /** Forgets the view if another writer has swept since it was loaded, or the archive has been emptied. */
  async #isUnswept(view: View): Promise<boolean> {
    const markers = await listObjects(this.#target, SWEEPS);
    if (markers.length === 0 || markers.some((name) => !view.markers.has(name))) this.#view = undefined;
    return this.#view !== undefined;
  }

  async #add(view: View, taken: StoreSnapshot, job: Job, isLast: boolean): Promise<Snapshot | "again" | undefined> {
    const [{ contents }, target, time] = [taken, this.#target, this.#site.clock.now()];
    const mayMoveAll = isLast || Math.abs(time - this.#movedAt) >= HOUR_MS;
    if (contents === view.contents && !(this.#owesMove && mayMoveAll)) return undefined;
    for (const { name, error } of contents.streams) if (error) throw asStoreError(error, `reading ${quote(name)}`);
    const { checksum: _, encryption, ...store } = parseObject(contents.storeJson);
    this.#checkOwner(view.entries, view, contents);
    await this.#ensureMarker(view);
    const stamp = this.#nextStamp();
    const packer = new Packer(target.put, stamp, !encryption);
    const wanted = wantedOf(contents.streams);
    const uploaded = await this.#uploader.upload(taken, wanted, packer, (done, total) => {
      job.signal?.throwIfAborted();
      job.onProgress?.(done, total);
    });
    if (!uploaded) return "again";

    this.#owesMove ||= hasLostBlock(view.last, uploaded);
    const moving = this.#owesMove ? piecesInSpoiltPacks(uploaded) : [];
    const moves = this.#owesMove && (mayMoveAll || lengthOf(moving) <= MAX_PROMPT_MOVE_BYTES);
    if (moves && !(await this.#uploader.move(taken, wanted, uploaded, new Set(moving), packer))) return "again";
    const files = new Map([...uploaded].map(([path, { archived }]) => [path, archived]));
    const isSame =
      view.contents?.storeJson === contents.storeJson && changesBetween(view.last?.files, files).length === 0;
    const entry: Entry = {
      stamp,
      time,
      bytes: wanted.reduce((sum, { file }) => sum + file.length, 2 * Buffer.byteLength(contents.storeJson)),
      storeId: contents.id ?? NONE,
      keyId: keyIdOf(encryption),
    };
    if (!isSame) {
      await this.#saveKey(view, stamp, encryption);
      if (!(await this.#commit(view, entry, store, files, packer))) return "again";
    }
    this.#uploader.known = uploaded;
    view.contents = contents;
    if (moves) this.#owesMove = false;
    if (moves && lengthOf(moving) > MAX_PROMPT_MOVE_BYTES) this.#movedAt = time;
    return isSame ? undefined : { time, bytes: entry.bytes };
  }

  /** Returns false if another writer's sweep may have taken objects that the snapshot needs. */
  async #commit(
    view: View,
    entry: Entry,
    store: Fields,
    files: Map<string, ArchivedFile>,
    packer: Packer,
  ): Promise<boolean> {
    const [name, reached] = [manifestName(entry), this.#reached(view, files)];
    const earlier = view.entries.at(-1)?.keyId === entry.keyId ? view.last?.base : undefined;
    const changes = changesBetween(earlier?.files, files).length + changesBetween(earlier?.reached, reached).length;
    const base = earlier && changes <= 8 + Math.sqrt(files.size) ? earlier : { name, files, reached };
    const manifest = { store, files, reached, seen: view.seen, base };
    // A base outlives its snapshot, so it must hold no message.
    await this.#target.put(name, await encodeManifest(name, manifest, await packer.finish(base === earlier)));
    if (!(await this.#isUnswept(view))) return false;
    await this.#target.put(entryName(entry), Buffer.alloc(0));
    view.entries.push(entry);
    view.last = manifest;
    view.marks = [];
    this.snapshots++;
    return true;
  }

  /** The sequences that the archive has seen beyond these files: of streams that have gone, and of other copies. */
  #reached({ last, marks, entries }: View, files: Map<string, ArchivedFile>): Manifest["reached"] {
    const key = this.#site.key();
    const own = new Map(marksOf({ files, reached: new Map() }));
    const reached = new Map(last?.reached);
    const gone = last ? marksOf({ files: last.files, reached: new Map() }).filter(([id]) => !own.has(id)) : [];
    for (const [id, mark] of [...marks, ...gone]) {
      const seq = sequenceOf(mark, id, key);
      if (seq > sequenceOf(reached.get(id)?.[0], id, key)) reached.set(id, [markOf(seq, id, key), this.#order]);
    }
    for (const [id, [mark, order]] of reached) {
      // Once every snapshot is from after a stream went, no restore can bring the stream back.
      const isNeedless = own.has(id)
        ? sequenceOf(own.get(id), id, key) >= sequenceOf(mark, id, key)
        : order <= orderOf(entries[0]?.stamp ?? "0");
      if (isNeedless) reached.delete(id);
      else if (key && typeof mark === "number") reached.set(id, [markOf(mark, id, key), order]);
    }
    return reached;
  }

  async #saveKey(view: View, stamp: string, encryption: unknown): Promise<void> {
    if (!encryption || sameJson(encryption, view.encryption)) return;
    const [target, keyId] = [this.#target, keyIdOf(encryption)];
    const names = newestCopies(await listObjects(target, KEYS), keyId);
    const copies = await Promise.all(names.map((name) => readKeyCopy(target, name)));
    if (copies.filter((copy) => sameJson(copy, encryption)).length < 2) {
      // The newest wrapping counts, and a writer that was cut short may have left one with a later stamp than this.
      this.#order = Math.max(this.#order, orderOf(names[0] ?? stamp));
      await putKey(target, this.#nextStamp(), encryption);
    }
    await sweepKeys(target, keyId);
    view.encryption = encryption;
  }

  #checkOwner(entries: readonly Entry[], { last, contents: archived }: View, contents = archived): void {
    const refuse = (problem: string, wayOut: string): never => {
      throw new Refusal("INVALID_ARGUMENT", `${quote(this.#target.location)} ${problem}. ${wayOut}`);
    };
    if (!contents) return;
    const ids = last ? marksOf(last).map(([id]) => id) : [];
    // A store in format 1 has no id, and is known by its streams.
    const isOther =
      contents.id && entries.some(({ storeId }) => storeId !== NONE)
        ? entries.some(({ storeId }) => storeId !== NONE && storeId !== contents.id)
        : ids.length > 0 && !contents.streams.some(({ id }) => ids.includes(id));
    const wayOut = "Restore it into an empty folder and open that, or archive this store to another place.";
    if (isOther) refuse("holds the archive of another store", wayOut);
    if (!parseObject(contents.storeJson).encryption && entries.some(({ keyId }) => keyId !== NONE))
      refuse("holds an encrypted archive of this store, and this copy is not encrypted", wayOut);
  }

  #nextStamp(): string {
    this.#order = Math.max(this.#order + 1, this.#site.clock.now());
    return stampOf(this.#order, this.#id);
  }
}

/** Whether a block has been deleted or sealed. An active block is replaced by another only along with its stream. */
function hasLostBlock(last: Manifest | undefined, uploaded: Map<string, Uploaded>): boolean {
  return [...(last?.files ?? [])].some(([path, before]) => {
    const after = uploaded.get(path)?.archived;
    return isBlockPath(path) && after !== before && !(before.end && after?.end?.[0] === before.end[0]);
  });
}

/** The pieces that share a pack with one that is no longer needed. */
function piecesInSpoiltPacks(uploaded: Map<string, Uploaded>): Piece[] {
  const packs = new Map<string, Piece[]>();
  for (const { archived } of uploaded.values())
    for (const piece of archived.pieces)
      if (piece.of) packs.get(piece.object)?.push(piece) ?? packs.set(piece.object, [piece]);
  return [...packs.values()].filter((pieces) => pieces.length !== pieces[0].of).flat();
}
