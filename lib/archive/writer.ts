// Adds snapshots of one store to an archive, and sweeps it. One call runs at a time.

import { randomBytes } from "node:crypto";
import type { Snapshot } from "../api/archive.js";
import type { Job } from "../api/stream.js";
import type { SnapshotSource, StoreSite } from "../local/backend.js";
import { parseObject } from "../local/meta/mirrored-json.js";
import { tooBusy } from "../local/snapshot/instant.js";
import type { StoreContents, Snapshot as StoreSnapshot } from "../local/snapshot/snapshot.js";
import { codeOf, quote, StoreError } from "../message/errors.js";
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
import { changesBetween, encodeManifest, type Manifest, Manifests, marksOf, objectsOf } from "./manifest.js";
import { Packer } from "./packer.js";
import { lengthOf, type Piece } from "./pieces.js";
import { reachedBeyond } from "./reached.js";
import { BEGUN, expiredOf, HOUR_MS, sweep, sweepKeys } from "./sweep.js";
import type { Target } from "./target.js";
import { isBlockPath, type Uploaded, Uploader } from "./uploader.js";

/** Each round uploads only what was written during the last. */
const MAX_ROUNDS = 50;
/** While following, more than this is moved out of old packs only once an hour. */
const MAX_PROMPT_MOVE_BYTES = 1024 * 1024;
/** A sweep reads every manifest that stays, so while following it is this rare. */
const SWEEP_MS = HOUR_MS / 2;

/** The archive is not this store's, which no retry will change. */
export class Refusal extends StoreError {}

class NoRoom extends StoreError {}

/** What the writer has learnt of the archive. It holds until another writer sweeps. */
interface View {
  entries: Entry[];
  markers: Set<string>;
  /** The manifest that the next one builds on. */
  last: Manifest | undefined;
  /** The last manifests of other writers, whose sequences the next must take into account, and their newest order. */
  tips: Manifest[];
  seen: number;
  /** Its commit failed, and may have taken effect all the same. */
  unsure?: Manifest;
  /** No upload began before this stamp. */
  firstStamp: string | undefined;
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
        await target.put(name, bytes).catch((cause) => {
          const message = `There is no room in ${quote(target.location)}. Free some, or keep snapshots for less long.`;
          throw codeOf(cause) === "DISK_FULL" ? new NoRoom("DISK_FULL", message, { cause }) : cause;
        });
        this.uploadedBytes += bytes.length;
      },
      get: (name) => target.get(name),
      list: (folder) => target.list(folder),
      delete: (names) => target.delete(names),
      close: () => target.close(),
    };
  }

  /** Makes one request, unless the target has answered before. */
  async connect(): Promise<void> {
    if (!this.hasConnected) await listObjects(this.#target, SWEEPS);
    this.hasConnected = true;
  }

  /** Adds a snapshot, unless the store is as it was at this writer's last. With `isLast`, nothing is put off. */
  async snapshot(job: Job, isLast: boolean): Promise<Snapshot | undefined> {
    try {
      return await this.#snapshot(job, isLast);
    } catch (error) {
      const view = this.#view;
      if (!(error instanceof NoRoom && view && this.#isTimeToSweep(isLast))) throw error;
      // The sweep takes what was uploaded for the snapshot that failed, so that must be forgotten.
      await this.#sweep(view).finally(() => (this.#view = undefined));
      return this.#snapshot(job, isLast);
    }
  }

  /** Sweeps if a snapshot has expired. It must follow a call of `snapshot` that succeeded. */
  async expire(isLast: boolean): Promise<void> {
    const view = this.#view;
    if (!view) return;
    const isDue = expiredOf(view.entries, this.#site.clock.now(), this.#keepMs).length > 0;
    const isUrgent = [...view.markers].some((name) => name.endsWith(BEGUN)) || mayHoldPlainText(view);
    if (isUrgent || (isDue && this.#isTimeToSweep(isLast))) await this.#sweep(view);
  }

  async #snapshot(job: Job, isLast: boolean): Promise<Snapshot | undefined> {
    // During an outage, a try costs one request and no reading of the store.
    if (this.#hasFailed && this.#view) await this.#isUnswept(this.#view);
    this.#hasFailed = true;
    for (let round = 0; round < MAX_ROUNDS; round++) {
      const view = this.#view ?? (await this.#load());
      const began = this.#site.clock.now();
      // A sealed block is seldom replaced, so it is read ahead only once that has happened. Buffers that are held
      // through an upload make the engine mark the application's whole heap.
      const has: Uploader["has"] = (file, stream) =>
        file.grows || round > 0 ? this.#uploader.has(file, stream) : file.length;
      const taken = await this.#source.take({ has, signal: job.signal });
      const outcome = await this.#add(view, taken, began, job, isLast).finally(() => taken.close());
      if (outcome === "again") continue;
      this.#hasFailed = false;
      return outcome;
    }
    throw tooBusy();
  }

  /**
   * An idle store's last snapshot is taken again before it expires. Otherwise the next change, which may be a mistaken
   * purge, would leave no earlier one.
   */
  #isAgeing({ entries }: View, now: number): boolean {
    return now - (entries.at(-1)?.time ?? now) >= Math.max(HOUR_MS, this.#keepMs / 2);
  }

  #isTimeToSweep(isLast: boolean): boolean {
    return isLast || Math.abs(this.#site.clock.now() - this.#sweptAt) >= Math.min(SWEEP_MS, this.#keepMs);
  }

  async #sweep(view: View): Promise<void> {
    const [target, now] = [this.#target, this.#site.clock.now()];
    if (!(await this.#isUnswept(view))) return;
    const entries = await listEntries(target);
    this.#checkOwner(entries, view);
    const known = new Set(view.entries.map(({ stamp }) => stamp));
    const isAlone = entries.every(({ stamp }) => known.has(stamp));
    // Another writer's snapshots stay until one of this writer's has taken their sequences into account.
    const expired = expiredOf(entries, now, this.#keepMs).filter(
      (entry) => known.has(entry.stamp) && !view.tips.some(({ name }) => name === manifestName(entry)),
    );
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
    const known = new Map<string, Uploaded>();
    for (const [path, archived] of last?.files ?? []) {
      // What the archive has lost is uploaded again.
      if (archived.pieces.every(({ object }) => objects.has(object))) known.set(path, { archived, id: archived.id });
    }
    this.#uploader.known = known;
    this.#order = Math.max(this.#order, seen, ...[...markers].map(orderOf));
    this.#view = { entries, markers, last, tips, seen, firstStamp: objects.size > 0 ? "" : undefined };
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

  async #add(
    view: View,
    taken: StoreSnapshot,
    began: number,
    job: Job,
    isLast: boolean,
  ): Promise<Snapshot | "again" | undefined> {
    const [{ contents }, uploader, time] = [taken, this.#uploader, this.#site.clock.now()];
    const mayMoveAll = isLast || Math.abs(time - this.#movedAt) >= HOUR_MS;
    const isAgeing = this.#isAgeing(view, time);
    if (contents === view.contents && !isAgeing && !(this.#owesMove && mayMoveAll)) return undefined;
    const { checksum: _, encryption, ...store } = parseObject(contents.storeJson);
    this.#checkOwner(view.entries, view, contents);
    if (encryption && !this.#site.key())
      throw new StoreError("KEY_REQUIRED", "The store has been encrypted. Open it with its secret, and archive that.");
    await this.#ensureMarker(view);
    // Of two openers that archive at once, the one that began later has all that the other was asked to save.
    const [stamp, keyId] = [this.#nextStamp(began), keyIdOf(encryption)];
    view.firstStamp ??= stamp;
    const packer = new Packer(this.#target.put, stamp, !encryption);
    const uploaded = await uploader.upload(taken, packer, (done, total) => {
      job.signal?.throwIfAborted();
      job.onProgress?.(done, total);
    });
    if (!uploaded) return "again";

    this.#owesMove ||= hasLostBlock(view.last, uploaded);
    const moving = this.#owesMove ? piecesInSpoiltPacks(uploaded) : [];
    const moves = this.#owesMove && (mayMoveAll || lengthOf(moving) <= MAX_PROMPT_MOVE_BYTES);
    if (moves && !(await uploader.move(taken, uploaded, new Set(moving), packer))) return "again";
    const files = new Map([...uploaded].map(([path, { archived }]) => [path, archived]));
    const isSame =
      !view.unsure &&
      !isAgeing &&
      view.contents?.storeJson === contents.storeJson &&
      changesBetween(view.last?.files, files).length === 0;
    let bytes = 2 * Buffer.byteLength(contents.storeJson);
    for (const { pieces } of files.values()) bytes += lengthOf(pieces);
    if (!isSame) {
      await this.#saveKey(view, stamp, encryption);
      const entry = { stamp, time, bytes, storeId: contents.id ?? NONE, keyId };
      if (!(await this.#commit(view, entry, { store, files }, packer))) return "again";
    }
    uploader.known = uploaded;
    view.contents = contents;
    if (moves) this.#owesMove = false;
    if (moves && lengthOf(moving) > MAX_PROMPT_MOVE_BYTES) this.#movedAt = time;
    return isSame ? undefined : { time, bytes };
  }

  /** Returns false if another writer's sweep may have taken objects that the snapshot needs. */
  async #commit(view: View, entry: Entry, body: Pick<Manifest, "store" | "files">, packer: Packer): Promise<boolean> {
    const [name, { time, keyId }, { files }] = [manifestName(entry), entry, body];
    const others = view.unsure ? [...view.tips, view.unsure] : view.tips;
    const orders = { oldest: orderOf(view.entries[0]?.stamp ?? "0"), now: this.#order };
    const reached = reachedBeyond(files, view.last, others, orders, this.#site.key());
    const earlier = view.last?.keyId === keyId ? view.last.base : undefined;
    const changes = changesBetween(earlier?.files, files).length + changesBetween(earlier?.reached, reached).length;
    const base = earlier && changes <= 8 + Math.sqrt(files.size) ? earlier : { name, files, reached };
    const manifest = { ...body, name, time, keyId, reached, seen: view.seen, base };
    // A base outlives its snapshot, so it must hold no message.
    await this.#target.put(name, await encodeManifest(manifest, await packer.finish(base === earlier)));
    if (!(await this.#isUnswept(view))) return false;
    view.unsure = manifest;
    await this.#target.put(entryName(entry), Buffer.alloc(0));
    view.entries.push(entry);
    Object.assign(view, { last: manifest, tips: [], unsure: undefined });
    this.snapshots++;
    return true;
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

  #nextStamp(time = this.#site.clock.now()): string {
    this.#order = Math.max(this.#order + 1, time);
    return stampOf(this.#order, this.#id);
  }
}

/** After `encrypt`, the plain snapshots must go at once, and so must any plain upload that was never committed. */
function mayHoldPlainText({ entries, markers, firstStamp }: View): boolean {
  const stamp = entries.find(({ keyId }) => keyId !== NONE)?.stamp;
  if (!stamp) return false;
  const isSwept = [...markers].some((name) => name > `${SWEEPS}/${stamp}`);
  return entries.some(({ keyId }) => keyId === NONE) || (!isSwept && (firstStamp ?? stamp) < stamp);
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
