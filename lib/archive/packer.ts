// Puts the pieces of one snapshot into objects: a large piece into its own, and small ones together into packs.

import { manifestName } from "./listing.js";
import { compress, hashOf, type Piece } from "./pieces.js";
import type { Target } from "./target.js";

const MAX_SMALL_BYTES = 64 * 1024;
const PACK_BYTES = 512 * 1024;

interface Pack {
  pieces: Piece[];
  parts: Buffer[];
  bytes: number;
}

export class Packer {
  readonly #put: Target["put"];
  readonly #manifest: string;
  readonly #compresses: boolean;
  #objects = 0;
  /** New pieces are soon replaced, and those that are being moved have lasted, so the two are not packed together. */
  readonly #packs: Record<"fresh" | "moved", Pack> = { fresh: newPack(), moved: newPack() };

  constructor(put: Target["put"], stamp: string, compresses: boolean) {
    this.#put = put;
    this.#manifest = manifestName({ stamp });
    this.#compresses = compresses;
  }

  /** A small piece has no object until its pack is written. */
  async add(bytes: Buffer, kind: "fresh" | "moved" = "fresh"): Promise<Piece> {
    const hash = await hashOf(bytes);
    const compressed = this.#compresses ? await compress(bytes) : bytes;
    const stored = compressed.length < bytes.length ? compressed : bytes;
    const piece: Piece = { object: "", offset: 0, stored: stored.length, length: bytes.length, hash };
    if (stored.length > MAX_SMALL_BYTES) {
      piece.object = this.#nextName();
      await this.#put(piece.object, stored);
      return piece;
    }
    const pack = this.#packs[kind];
    piece.offset = pack.bytes;
    pack.pieces.push(piece);
    // A copy lets go of the larger buffer that the bytes may lie in.
    pack.parts.push(Buffer.from(stored));
    pack.bytes += stored.length;
    if (pack.bytes >= PACK_BYTES) await this.#write(kind);
    return piece;
  }

  /** Writes the last packs. With `inManifest`, it returns the new pieces for the manifest's object to start with. */
  async finish(inManifest: boolean): Promise<Buffer[]> {
    await this.#write("moved");
    if (!inManifest) await this.#write("fresh");
    return this.#close("fresh", this.#manifest);
  }

  async #write(kind: "fresh" | "moved"): Promise<void> {
    if (this.#packs[kind].pieces.length === 0) return;
    const name = this.#nextName();
    await this.#put(name, Buffer.concat(this.#close(kind, name)));
  }

  #close(kind: "fresh" | "moved", object: string): Buffer[] {
    const { pieces, parts } = this.#packs[kind];
    this.#packs[kind] = newPack();
    for (const piece of pieces) Object.assign(piece, { object, of: pieces.length });
    return parts;
  }

  #nextName(): string {
    return `${this.#manifest}.${++this.#objects}`;
  }
}

function newPack(): Pack {
  return { pieces: [], parts: [], bytes: 0 };
}
