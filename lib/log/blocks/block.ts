// What the log knows of one block file, whichever its layout. Only its own methods change it.
// `views.ts` says what each property means.

import type { Damage } from "../../api/stream.js";
import { Chunk, type ChunkOrDamage, type DamagedRange } from "../../block/chunk.js";
import { WEIGHT_PER_MESSAGE } from "../../block/columns/reader.js";
import type { CompressionSetting } from "../../block/compression.js";
import type { ControlRecord } from "../../block/control-record.js";
import { Envelopes } from "../../block/envelope.js";
import type { FileHeader } from "../../block/header.js";
import type { Deadlines, Span } from "../../block/span.js";
import type { SubjectFilter } from "../../message/subjects.js";
import { RangeSet, type ReadonlyRangeSet } from "../../util/range-set.js";
import { Slot } from "../cache.js";
import type { StreamEnv } from "../environment.js";
import { blockPath } from "../filenames.js";
import { Query } from "../query.js";
import type { Amount, LiveCount } from "../state/live-count.js";
import type { BlockView } from "../views.js";
import { BlockFile } from "./block-file.js";
import { BlockFilter } from "./block-filter.js";
import { aboveFloor } from "./damage.js";
import type { ReadBuffer } from "./read-buffer.js";
import type { SubjectEntry } from "./sealed-index.js";

// Every follower of a stream reads its newest frames, so a span this short is always cached.
const ALWAYS_CACHED_BYTES = 4096;

/** The numbers that describe a block's contents. */
export type BlockTotals = Record<(typeof BLOCK_TOTALS)[number] | "indexBytes" | "lastDeliverAt", number> & Deadlines;
/** The totals that a checkpoint of any format stores as plain numbers, in its order. */
export const BLOCK_TOTALS = [
  "lastSeq",
  "lastTime",
  "fileBytes",
  "codecs",
  "messages",
  "bytes",
  "storedMessages",
  "storedBytes",
  "idsBefore",
] as const;

export abstract class Block implements BlockView {
  abstract readonly sealed: boolean;
  /** Only a sealed block's index loads these. While they are not loaded, they rule nothing out. */
  readonly subjectFilter: BlockFilter;
  readonly keyFilter: BlockFilter;
  readonly header: FileHeader;
  readonly path: string;
  readonly file: BlockFile;
  protected readonly env: StreamEnv;
  protected readonly totals: BlockTotals;
  #setting: CompressionSetting;
  #dead = new RangeSet();
  #removals = new RangeSet();
  #damage: readonly Damage[] = [];
  #totalsAreStale = false;
  #recordsLost = false;
  #retired = false;
  #envelopes: Envelopes | undefined;
  /** The places in the cache for decoded spans, and the reads under way that will fill them. */
  #slots: WeakMap<Span, Slot<ChunkOrDamage[]>> | undefined;
  #loads: Map<Span, Promise<ChunkOrDamage[]>> | undefined;

  constructor(env: StreamEnv, header: FileHeader, setting: CompressionSetting) {
    this.env = env;
    this.subjectFilter = new BlockFilter(env.cache);
    this.keyFilter = new BlockFilter(env.cache);
    this.header = header;
    this.#setting = setting;
    this.totals = {
      lastSeq: header.lastSeq,
      lastTime: header.lastTime,
      fileBytes: 0,
      indexBytes: 0,
      codecs: 0,
      messages: 0,
      bytes: 0,
      storedMessages: 0,
      storedBytes: 0,
      nextExpiry: Number.POSITIVE_INFINITY,
      oldestSkewed: Number.POSITIVE_INFINITY,
      idsBefore: 0,
      lastDeliverAt: 0,
    };
    this.path = blockPath(env.folder, header.number);
    this.file = new BlockFile(env.files, this.path);
  }

  get number(): number {
    return this.header.number;
  }

  get firstSeq(): number {
    return this.header.firstSeq;
  }

  get lastSeq(): number {
    return this.totals.lastSeq;
  }

  get lastTime(): number {
    return this.totals.lastTime;
  }

  get fileBytes(): number {
    return this.totals.fileBytes;
  }

  get indexBytes(): number {
    return this.totals.indexBytes;
  }

  get codecs(): number {
    return this.totals.codecs;
  }

  get messages(): number {
    return this.totals.messages;
  }

  get bytes(): number {
    return this.totals.bytes;
  }

  get storedMessages(): number {
    return this.totals.storedMessages;
  }

  get storedBytes(): number {
    return this.totals.storedBytes;
  }

  get nextExpiry(): number {
    return this.totals.nextExpiry;
  }

  get oldestSkewed(): number {
    return this.totals.oldestSkewed;
  }

  get idsBefore(): number {
    return this.totals.idsBefore;
  }

  get lastDeliverAt(): number {
    return this.totals.lastDeliverAt;
  }

  get setting(): CompressionSetting {
    return this.#setting;
  }

  get dead(): ReadonlyRangeSet {
    return this.#dead;
  }

  /** The removals from earlier blocks that this one records. */
  get removals(): ReadonlyRangeSet {
    return this.#removals;
  }

  get damage(): readonly Damage[] {
    return this.#damage;
  }

  get totalsAreStale(): boolean {
    return this.#totalsAreStale;
  }

  /** Recovery could not read all of the block's control records, and had no checkpoint that knew them. */
  get recordsLost(): boolean {
    return this.#recordsLost;
  }

  get retired(): boolean {
    return this.#retired;
  }

  /** The envelopes are seeded with this file's identity, so the bytes of one that has taken its path fail their checksums. */
  get envelopes(): Envelopes {
    this.#envelopes ??= new Envelopes(this.header, this.env.protection);
    return this.#envelopes;
  }

  abstract knownSpans(): readonly Span[] | undefined;
  abstract spans(): Promise<readonly Span[]>;
  abstract read(span: Span, buffer?: ReadBuffer): Promise<ChunkOrDamage[]>;
  /** The block's control records, or undefined if they are damaged. */
  abstract records(): Promise<ControlRecord[] | undefined>;
  abstract inspect(): Promise<Damage[]>;

  /** Sequences among which are all of the query's matches, as of the call. It is undefined if any may match. */
  abstract candidates(query: Query): RangeSet | undefined | Promise<RangeSet | undefined>;

  async mayMatch(filter: SubjectFilter | undefined, key?: string): Promise<boolean> {
    return (!filter && key === undefined) || (await this.candidates(new Query(filter, key)))?.isEmpty !== true;
  }

  /** The stored subjects that match, or undefined if only reading the messages would tell. */
  async subjects(_query: Query, _withSeqs: boolean): Promise<SubjectEntry[] | undefined> {
    return undefined;
  }

  /**
   * Reads only the small chunk that holds `seq`, or the nearest in the direction given. It gives undefined if there is
   * no such chunk or it is bad, and the caller then loads the whole span.
   */
  smallChunk(_seq: number, _step: 1 | -1): Promise<Chunk | undefined> | undefined {
    return undefined;
  }

  /** The same, if that needs no wait. The chunk is good only until the caller next waits or reads. */
  smallChunkNow(_seq: number, _step: 1 | -1): Chunk | undefined {
    return undefined;
  }

  /** The span's chunks, if they are in the cache. */
  cached(span: Span): ChunkOrDamage[] | undefined {
    // The totals leave out what is bad on disk, so a scan must not find it in the cache.
    const chunks = this.damage.length === 0 ? this.#slots?.get(span)?.get() : undefined;
    if (chunks) this.env.cache.hits++;
    return chunks;
  }

  /**
   * Reads a span through the cache. Readers that ask at the same time share one read. A `streaming` read takes no
   * free room in the cache. What will not be cached is read into `buffer`, if one is given.
   */
  async load(span: Span, streaming: boolean, buffer?: ReadBuffer): Promise<ChunkOrDamage[]> {
    const known = this.cached(span) ?? this.#loads?.get(span);
    if (known) return known;
    const { cache } = this.env;
    this.#slots ??= new WeakMap();
    const slot = this.#slots.get(span) ?? new Slot<ChunkOrDamage[]>();
    this.#slots.set(span, slot);
    cache.misses++;
    const weight = span.bytes + WEIGHT_PER_MESSAGE * span.messages;
    if (span.bytes > ALWAYS_CACHED_BYTES && !cache.wants(slot, weight, !streaming)) return this.read(span, buffer);
    const loading = this.read(span);
    this.#loads ??= new Map();
    this.#loads.set(span, loading);
    const chunks = await loading.finally(() => this.#loads?.delete(span));
    const actual = chunks.reduce((sum, chunk) => sum + (chunk instanceof Chunk ? chunk.weight : Number.NaN), 200);
    if (!Number.isNaN(actual) && !this.retired) cache.fill(slot, chunks, actual);
    return chunks;
  }

  /** Takes a span out of the cache. */
  protected uncache(span: Span): void {
    const slot = this.#slots?.get(span);
    if (slot) this.env.cache.empty(slot);
  }

  /** Checks the bytes that no read of a message touches. A block of frames has none worth checking. */
  async scrub(): Promise<void> {}

  /** Takes what a checkpoint, or the blocks that this one replaces, knew of it. The sets become its own. */
  restore(totals: Partial<BlockTotals>, dead: RangeSet, removals: RangeSet): void {
    Object.assign(this.totals, totals);
    this.#dead = dead;
    this.#removals = removals;
  }

  /** Records the compression that the block is sealed with, or will be. */
  useSetting(setting: CompressionSetting): void {
    this.#setting = setting;
  }

  /** Marks messages as removed, and returns whether any of them still lived. It changes no total. */
  markRemoved(seqs: RangeSet): boolean {
    const news = seqs.without(this.#dead);
    this.#dead.addAll(news);
    return !news.isEmpty;
  }

  /** Notes that this block records these removals from earlier blocks. */
  noteRemovals(seqs: RangeSet): void {
    this.#removals.addAll(seqs);
  }

  /** Takes removed messages off the live totals. */
  subtract({ messages, bytes }: Amount): void {
    this.totals.messages -= messages;
    this.totals.bytes -= bytes;
  }

  markTotalsStale(): void {
    this.#totalsAreStale = true;
  }

  /** Takes a new count of the live messages. */
  takeCount({ messages, bytes, storesRemoved, whole }: LiveCount): void {
    // Marks on messages that a rewrite has already left out would keep their removal records alive for nothing.
    if (!storesRemoved && whole) this.#dead = new RangeSet();
    this.totals.messages = messages;
    this.totals.bytes = bytes;
    this.#totalsAreStale = false;
  }

  /** Takes what a sweep has found. Spans that were read from the file again have forgotten earlier sweeps. */
  raiseDeadlines({ nextExpiry, oldestSkewed }: Deadlines): void {
    this.totals.nextExpiry = Math.max(this.nextExpiry, nextExpiry);
    this.totals.oldestSkewed = Math.max(this.oldestSkewed, oldestSkewed);
  }

  /** Records all that is now known to be wrong with the file. Unreadable messages are not counted as live. */
  markDamaged(damage: readonly Damage[]): void {
    this.#damage = damage;
    this.#totalsAreStale = true;
  }

  /** Forgets damage that cost no message, now that the file has been mended. */
  markHealed(): void {
    this.#damage = [];
  }

  markRecordsLost(): void {
    this.#recordsLost = true;
  }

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
    this.#retired = true;
    for (const span of this.knownSpans() ?? []) this.uncache(span);
    return this.file.close();
  }
}
