// The bytes of a sealed block and the sections of its footer. A read that meets a bad page tries the parity first.

import type { Envelopes } from "../../block/envelope.js";
import { encodeHeader, type FileHeader, HEADER_BYTES, MAX_FILE_BYTES } from "../../block/header.js";
import type { PagePlace } from "../../block/index/directory.js";
import { decodeSection, type SectionPlace } from "../../block/sealed/footer.js";
import { healPage } from "../../block/sealed/trailer.js";
import { readAroundBadSectors } from "../../disk/bad-sectors.js";
import type { ByteReader } from "../../util/bytes.js";
import type { StreamEnv } from "../environment.js";
import type { BlockFile } from "./block-file.js";
import { ReadBuffer } from "./read-buffer.js";
import { unlessCorrupt } from "./sealed-reader.js";

/** Only envelopes up to this length are read on the main thread, without waiting. */
export const SHORT_READ_BYTES = 32 * 1024;
// Such a read is used before the next begins, so the whole process needs only one buffer for them.
const scratch = Buffer.allocUnsafeSlow(SHORT_READ_BYTES);

/** The block, as far as its file needs it. */
interface Owner {
  readonly header: FileHeader;
  readonly file: BlockFile;
  readonly envelopes: Envelopes;
  readonly retired: boolean;
  readonly damage: readonly unknown[];
}

export class SealedFile {
  /** The mended file, which serves reads until it is back on disk. */
  healed: Buffer | undefined;
  onHealed: (() => void) | undefined;
  readonly #block: Owner;
  readonly #env: StreamEnv;
  #healing: Promise<boolean> | undefined;

  constructor(block: Owner, env: StreamEnv) {
    this.#block = block;
    this.#env = env;
  }

  read(offset: number, length: number, into?: Buffer): Promise<Buffer> {
    if (this.healed) return Promise.resolve(this.healed.subarray(offset, offset + length));
    const { file } = this.#block;
    return readAroundBadSectors(
      (at, count) => file.read(at, count, count === length ? into : undefined),
      async () => (await file.length()) ?? 0,
      offset,
      length,
    );
  }

  /** The body of an envelope, or undefined if it is bad. */
  async readEnvelope({ offset, length }: PagePlace, into?: Buffer): Promise<Buffer | undefined> {
    return this.#block.envelopes.unwrap(await this.read(offset, length, into), offset);
  }

  /** The body of a short envelope, good until the next call, if it is sound and can be read without waiting. */
  readEnvelopeNow(offset: number, length: number): ByteReader | undefined {
    if (this.healed || length > SHORT_READ_BYTES || !this.#block.file.readNow(scratch, offset, length))
      return undefined;
    return this.#block.envelopes.reader(scratch, offset, length);
  }

  /** Decodes the first sound one among the sections of a type. It is undefined if there is none. */
  async readSection<T>(
    sections: readonly SectionPlace[],
    type: number,
    decode: (bytes: Buffer) => T | undefined,
  ): Promise<T | undefined> {
    for (const place of sections) {
      if (place.type !== type) continue;
      const decoded = await this.withHealing(async () => {
        // A first lookup reads a section of every block, and touching new memory for each would cost more than the read.
        const buffer = new ReadBuffer();
        const body = await this.readEnvelope(place, buffer.take(place.length));
        const plain = body?.[0] === type ? await decodeSection(body, this.#env.clock) : undefined;
        buffer.end();
        return plain && decode(plain);
      });
      if (decoded !== undefined) return decoded;
    }
    return undefined;
  }

  /** The result is undefined if the read fails its checks even after healing. */
  async withHealing<T>(read: () => Promise<T | undefined>): Promise<T | undefined> {
    return (await unlessCorrupt(read)) ?? ((await this.heal()) ? unlessCorrupt(read) : undefined);
  }

  /** Returns whether parity has mended a page. A failure may be a passing one until it is known as damage. */
  async heal(): Promise<boolean> {
    this.#healing ??= this.#mendFromParity();
    let mended = false;
    try {
      mended = await this.#healing;
      return mended;
    } finally {
      if (!mended && this.#block.damage.length === 0) this.#healing = undefined;
    }
  }

  /** Drops the mended copy, and makes the next read open the path anew. */
  reopen(): Promise<void> {
    this.healed = undefined;
    this.#healing = undefined;
    return this.#block.file.reopen();
  }

  async #mendFromParity(): Promise<boolean> {
    const block = this.#block;
    const length = (await block.file.length()) ?? 0;
    if (block.retired || length > MAX_FILE_BYTES) return false;
    const file = await this.read(0, length);
    if (!(await healPage(file, this.#env.pacer))) return false;
    if (!file.subarray(0, HEADER_BYTES).equals(encodeHeader(block.header, this.#env.protection))) return false;
    this.healed = file;
    this.onHealed?.();
    return true;
  }
}
