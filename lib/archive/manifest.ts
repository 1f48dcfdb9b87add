// A manifest lists the pieces of every file of one snapshot: in full, or as the changes since a full one, its base.
//
//   | small pieces | compressed JSON | u32: its length | its hash |

import type { Fields } from "../local/meta/mirrored-json.js";
import type { SequenceMark } from "../local/meta/sequence-mark.js";
import { type Entry, isObjectName, manifestName, orderOf, writerOf } from "./listing.js";
import { compress, DamagedObject, decompress, hashOf, type Piece } from "./pieces.js";
import type { Target } from "./target.js";

const [HASH_BYTES, TRAILER_BYTES] = [16, 20];

export interface ArchivedFile {
  pieces: Piece[];
  /** It is there if the file never changes, so that the file need not be read to be recognised. */
  id?: string;
  /** A stream's newest block has the stream's id, and the last sequence. */
  end?: [string, SequenceMark];
}

/** A sequence that the archive has seen and the snapshot's files do not show, and the order at which that began. */
export type Reached = [SequenceMark, number];

export interface Manifest extends Pick<Entry, "time" | "keyId"> {
  name: string;
  /** The members of `store.json`, without the wrapped key. */
  store: Fields;
  /** By the stream's name, a slash, and the path within its folder. */
  files: Map<string, ArchivedFile>;
  /** By the stream's id. */
  reached: Map<string, Reached>;
  /** The sequences of every snapshot up to this order have been taken into account. */
  seen: number;
  /** The full manifest that later ones may build on, which may be this one. */
  base: Base;
}

export type Base = Pick<Manifest, "name" | "files" | "reached">;

/** Null removes what the base has. */
type Changes<T> = [string, T | null][];

interface Stored extends Pick<Manifest, "time" | "keyId" | "store" | "seen"> {
  base?: string;
  files: Changes<ArchivedFile>;
  reached: Changes<Reached>;
}

/** Takes a key of `files`. */
export function streamOf(path: string): string {
  return path.slice(0, path.indexOf("/"));
}

/** Values are never changed in place, so they are compared by identity. */
export function changesBetween<T>(before: Map<string, T> | undefined, after: Map<string, T>): Changes<T> {
  const changes: Changes<T> = [...after].filter(([key, value]) => before?.get(key) !== value);
  for (const key of before?.keys() ?? []) if (!after.has(key)) changes.push([key, null]);
  return changes;
}

function applied<T>(before: Map<string, T> | undefined, changes: Changes<T>): Map<string, T> {
  const after = new Map(before);
  for (const [key, value] of changes) value ? after.set(key, value) : after.delete(key);
  return after;
}

export async function encodeManifest(manifest: Manifest, pieces: Buffer[]): Promise<Buffer> {
  const { name, base: full, files, reached, ...rest } = manifest;
  const base = full.name === name ? undefined : full;
  const stored: Stored = {
    ...rest,
    base: base?.name,
    files: changesBetween(base?.files, files),
    reached: changesBetween(base?.reached, reached),
  };
  const json = await compress(Buffer.from(JSON.stringify(stored)));
  const trailer = Buffer.alloc(TRAILER_BYTES);
  trailer.write(await hashOf(json), trailer.writeUInt32LE(json.length));
  return Buffer.concat([...pieces, json, trailer]);
}

/** The objects that a restore of this snapshot reads, apart from the key. */
export function objectsOf({ name, base, files }: Manifest): Set<string> {
  const objects = new Set([name, base.name]);
  for (const { pieces } of files.values()) for (const { object } of pieces) objects.add(object);
  return objects;
}

/** No name may lead out of the archive or the restored folder, and no manifest may build on itself. */
function hasSafeNames(name: string, { base, files }: Stored): boolean {
  const isSafe = ([path, file]: Stored["files"][number]): boolean =>
    !/(^|\/)\.\.(\/|$)|\\/.test(path) && (file?.pieces ?? []).every(({ object }) => isObjectName(object));
  return (!base || (isObjectName(base) && base < name)) && files.every(isSafe);
}

/** Reads manifests. Neighbours mostly share a base, so it keeps the last. */
export class Manifests {
  readonly #target: Target;
  #base: { name: string; manifest: Promise<Manifest> } | undefined;

  constructor(target: Target) {
    this.#target = target;
  }

  async read(name: string): Promise<Manifest> {
    const object = await this.#target.get(name);
    const end = (object?.length ?? 0) - TRAILER_BYTES;
    const json = object && end > 0 ? object.subarray(Math.max(0, end - object.readUInt32LE(end)), end) : undefined;
    const isSound = json && (await hashOf(json)) === object?.subarray(-HASH_BYTES).toString();
    const text = isSound && (await decompress(json));
    const stored: Stored | undefined = text ? JSON.parse(text.toString()) : undefined;
    if (!stored || !hasSafeNames(name, stored)) throw new DamagedObject(name, object);
    if (stored.base && stored.base !== this.#base?.name)
      this.#base = { name: stored.base, manifest: this.read(stored.base) };
    const base = stored.base ? (await this.#base?.manifest)?.base : undefined;
    const [files, reached] = [applied(base?.files, stored.files), applied(base?.reached, stored.reached)];
    return { ...stored, name, files, reached, base: base ?? { name, files, reached } };
  }

  readIfSound(name: string): Promise<Manifest | undefined> {
    return this.read(name).catch((error) => (error instanceof DamagedObject ? undefined : Promise.reject(error)));
  }

  /**
   * Returns manifests that between them know every sequence that the archive has seen, the newest first. Each is the
   * last sound one of a writer. There is more than one only if copies of the store were live together.
   */
  async tips(entries: readonly Entry[]): Promise<Manifest[]> {
    const tips = new Map<string, Manifest>();
    let seen = 0;
    for (const entry of entries.toReversed()) {
      if (orderOf(entry.stamp) <= seen || tips.has(writerOf(entry.stamp))) continue;
      const manifest = await this.readIfSound(manifestName(entry));
      if (manifest) tips.set(writerOf(entry.stamp), manifest);
      seen = Math.max(seen, manifest?.seen ?? 0);
    }
    return [...tips.values()];
  }
}

/** Every last sequence that a manifest knows, with its stream's id. */
export function marksOf({ files, reached }: Pick<Manifest, "files" | "reached">): [string, SequenceMark][] {
  const ends = [...files.values()].flatMap(({ end }) => (end ? [end] : []));
  return [...ends, ...[...reached].map(([id, [mark]]): [string, SequenceMark] => [id, mark])];
}
