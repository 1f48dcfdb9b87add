// What the log knows of one block file, whichever its layout. `views.ts` describes the public fields.

import type { Damage } from "../../api/stream.js";
import { Chunk, type ChunkOrDamage, type DamagedRange } from "../../block/chunk.js";
import type { CompressionSetting } from "../../block/compression.js";
import type { ControlRecord } from "../../block/control-record.js";
import { Envelopes } from "../../block/envelope.js";
import type { FileHeader } from "../../block/header.js";
import type { Span } from "../../block/span.js";
import type { SubjectFilter } from "../../message/subjects.js";
import { RangeSet } from "../../util/range-set.js";
import type { StreamEnv } from "../environment.js";
import { blockPath } from "../filenames.js";
import type { SubjectState } from "../state/subject-table.js";
import type { BlockView } from "../views.js";
import { BlockFile } from "./block-file.js";
import { aboveFloor } from "./damage.js";

export abstract class Block implements BlockView {
  abstract readonly sealed: boolean;
  readonly header: FileHeader;
  readonly path: string;
  readonly file: BlockFile;
  setting: CompressionSetting;
  lastSeq: number;
  lastTime: number;
  fileBytes = 0;
  codecs = 0;
  messages = 0;
  bytes = 0;
  storedMessages = 0;
  storedBytes = 0;
  nextExpiry = Number.POSITIVE_INFINITY;
  oldestSkewed = Number.POSITIVE_INFINITY;
  idsBefore = 0;
  dead = new RangeSet();
  damage: Damage[] = [];
  totalsAreStale = false;
  retired = false;
  /** The removals from earlier blocks that this one records. */
  removals = new RangeSet();
  /** Recovery could not read all of the block's control records, and had no checkpoint that knew them. */
  recordsLost = false;

  protected readonly env: StreamEnv;
  #envelopes: Envelopes | undefined;

  constructor(env: StreamEnv, header: FileHeader, setting: CompressionSetting) {
    this.env = env;
    this.header = header;
    this.setting = setting;
    this.lastSeq = header.lastSeq;
    this.lastTime = header.lastTime;
    this.path = blockPath(env.folder, header.index);
    this.file = new BlockFile(env.files, this.path);
  }

  get index(): number {
    return this.header.index;
  }

  get firstSeq(): number {
    return this.header.firstSeq;
  }

  /** The envelopes are seeded with this file's identity, so the bytes of one that has taken its path fail their checksums. */
  get envelopes(): Envelopes {
    this.#envelopes ??= new Envelopes(this.header, this.env.protection);
    return this.#envelopes;
  }

  abstract knownSpans(): readonly Span[] | undefined;
  abstract spans(): Promise<readonly Span[]>;
  abstract read(span: Span, into?: Buffer): Promise<ChunkOrDamage[]>;
  /** The block's control records, or undefined if they are damaged. */
  abstract records(): Promise<ControlRecord[] | undefined>;
  abstract inspect(): Promise<Damage[]>;

  /** The sequences between which all the filter's matches lie. If there are none, the first is past the last. */
  async seqsMatching(_filter: SubjectFilter): Promise<[number, number]> {
    return [this.firstSeq, this.lastSeq];
  }

  async mayMatch(filter: SubjectFilter): Promise<boolean> {
    const [first, last] = await this.seqsMatching(filter);
    return first <= last;
  }

  /** Every stored subject with its number of messages, or undefined if only reading the messages would tell. */
  async subjectCounts(): Promise<Iterable<[subject: string, state: SubjectState]> | undefined> {
    return undefined;
  }

  /** Checks the bytes that no read of a message touches. A block of frames has none worth checking. */
  async scrub(): Promise<void> {}

  hasLoss(floor: number): boolean {
    return this.damage.some((damage) => this.isLoss(damage, floor));
  }

  isLoss({ healable, firstSeq, lastSeq }: Damage, floor: number): boolean {
    if (healable) return false;
    if (firstSeq === undefined || lastSeq === undefined) return this.lastSeq >= floor || this.lastSeq < this.firstSeq;
    return this.dead.skip(Math.max(firstSeq, floor)) <= lastSeq;
  }

  /** Works out which of an inspection's findings are losses, and adds one if control records were lost. */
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

  /** Reads every span, and returns the damage that it meets. */
  async findDamage(): Promise<Damage[]> {
    const found: Damage[] = [];
    for (const span of await this.spans()) {
      for (const part of await this.read(span)) if (!(part instanceof Chunk)) found.push(this.damageAt(part));
      await this.env.pacer.spend(span.length);
    }
    return found;
  }

  readBytes(offset: number, length: number, into?: Buffer): Promise<Buffer> {
    return this.file.read(offset, length, into);
  }

  retire(): Promise<void> {
    this.retired = true;
    for (const span of this.knownSpans() ?? []) this.env.cache.delete(span);
    return this.file.close();
  }
}
