import type { Damage } from "../../api/stream.js";
import { Chunk, type ChunkOrDamage, type DamagedRange } from "../../block/chunk.js";
import type { CompressionSetting } from "../../block/compression.js";
import type { ControlRecord } from "../../block/control-record.js";
import { Envelopes } from "../../block/envelope.js";
import type { FileHeader } from "../../block/header.js";
import type { Span } from "../../block/span.js";
import type { PooledFile } from "../../disk/file-pool.js";
import { isMissing, readFully } from "../../disk/files.js";
import { asStoreError, quote } from "../../message/errors.js";
import { RangeSet } from "../../util/range-set.js";
import type { StreamEnv } from "../environment.js";
import { blockPath } from "../filenames.js";
import { aboveFloor } from "./damage.js";

/** No block file is larger, so a longer one is never read into memory. */
export const MAX_FILE_BYTES = 512 * 1024 * 1024;

/** One block file and what the log knows of it. A file that replaces it gets a new Block. */
export abstract class Block {
  abstract readonly sealed: boolean;
  readonly header: FileHeader;
  readonly path: string;
  /** How it was sealed, or will be. */
  setting: CompressionSetting;
  lastSeq: number;
  lastTime: number;
  fileBytes = 0;
  /** See `withCodec`. */
  codecs = 0;
  /** Live messages that can be read, and their logical bytes. */
  messages = 0;
  bytes = 0;
  /** The same for all that the file holds, removed or not. */
  storedMessages = 0;
  storedBytes = 0;
  /** No `ttlMs` of a live message here runs out before this. */
  nextExpiry = Number.POSITIVE_INFINITY;
  /** Every message or batch id here is older than this; 0 if there is none. */
  idsBefore = 0;
  /** Its messages that are removed, other than by the floor. */
  dead = new RangeSet();
  /** The removals from earlier blocks that this one records. */
  removals = new RangeSet();
  /** What reads have found wrong with it. */
  damage: Damage[] = [];
  /** Recovery could not read all its records, and had no checkpoint that knew them. */
  recordsLost = false;
  /** Its live totals are out of date. */
  totalsAreStale = false;
  /** Replaced or unlinked: whoever was reading it must look again. */
  retired = false;

  protected readonly env: StreamEnv;
  readonly #file: PooledFile;
  #envelopes: Envelopes | undefined;

  constructor(env: StreamEnv, header: FileHeader, setting: CompressionSetting) {
    this.env = env;
    this.header = header;
    this.setting = setting;
    this.lastSeq = header.lastSeq;
    this.lastTime = header.lastTime;
    this.path = blockPath(env.folder, header.index);
    this.#file = env.files.pooled(this.path, "read");
  }

  get index(): number {
    return this.header.index;
  }

  get firstSeq(): number {
    return this.header.firstSeq;
  }

  /** Seeded with this file's identity, so the bytes of one that has taken its path fail their checksums. */
  get envelopes(): Envelopes {
    this.#envelopes ??= new Envelopes(this.header, this.env.protection);
    return this.#envelopes;
  }

  /** The index, if that needs no read. */
  abstract knownSpans(): readonly Span[] | undefined;
  abstract spans(): Promise<readonly Span[]>;
  /**
   * Reads past the cache. Bad bytes come back as holes; only a failing disk throws.
   * Given `into`, of the span's length, the parts are good only until that is used again.
   */
  abstract read(span: Span, into?: Buffer): Promise<ChunkOrDamage[]>;
  /** Undefined if they are damaged. */
  abstract records(): Promise<ControlRecord[] | undefined>;
  /** Checks every byte on disk, and changes nothing. */
  abstract inspect(): Promise<Damage[]>;

  /** Whether it has lost something that is not removed anyway. Only `repair` may then rewrite it. */
  hasLoss(floor: number): boolean {
    return this.damage.some((damage) => this.isLoss(damage, floor));
  }

  isLoss({ healable, firstSeq, lastSeq }: Damage, floor: number): boolean {
    if (healable) return false;
    if (firstSeq === undefined || lastSeq === undefined) return this.lastSeq >= floor || this.lastSeq < this.firstSeq;
    return this.dead.skip(Math.max(firstSeq, floor)) <= lastSeq;
  }

  /** What an inspection's findings mean: which are losses, of what, and whether records went with them. */
  assess(found: readonly Damage[], floor: number): Damage[] {
    // Bad bytes that held only removed messages cost nothing to rewrite away.
    const damage = found.map((each) =>
      this.isLoss(each, floor) ? aboveFloor(each, floor) : { ...each, healable: true },
    );
    const records = { file: this.path, reason: "its record of removals and producers is lost", healable: false };
    const isTold = !this.sealed && damage.some(({ healable }) => !healable);
    return this.recordsLost && !isTold && this.isLoss(records, floor) ? [...damage, records] : damage;
  }

  damageAt({ firstSeq, lastSeq, reason }: DamagedRange): Damage {
    const range = firstSeq <= lastSeq ? { firstSeq, lastSeq } : {};
    return { file: this.path, ...range, reason, healable: false };
  }

  /** The damage that reading every span meets. */
  async holes(): Promise<Damage[]> {
    const found: Damage[] = [];
    for (const span of await this.spans()) {
      for (const part of await this.read(span)) if (!(part instanceof Chunk)) found.push(this.damageAt(part));
      await this.env.pacer.spend(span.length);
    }
    return found;
  }

  /** Fewer bytes than asked at the end of the file, and none if it is missing. */
  async readBytes(offset: number, length: number, into?: Buffer): Promise<Buffer> {
    try {
      return await this.#file.use((file) =>
        readFully(file, offset, Math.max(0, Math.min(length, MAX_FILE_BYTES)), into),
      );
    } catch (error) {
      return this.#ifMissing(error, Buffer.alloc(0));
    }
  }

  /** Undefined if it is missing. */
  lengthOnDisk(): Promise<number | undefined> {
    return this.#file.use((file) => file.length()).catch((error) => this.#ifMissing(error, undefined));
  }

  /** Makes the next read open the path anew. */
  reopen(): Promise<void> {
    return this.#file.closeDescriptor();
  }

  retire(): Promise<void> {
    this.retired = true;
    for (const span of this.knownSpans() ?? []) this.env.cache.delete(span);
    return this.#file.close();
  }

  #ifMissing<T>(error: unknown, fallback: T): T {
    if (isMissing(error)) return fallback;
    throw asStoreError(error, `reading ${quote(this.path)}`);
  }
}
