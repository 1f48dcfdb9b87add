// A compressed, immutable block: its spans for scans, its small chunks for lookups, and its index.

import type { Damage } from "../../api/stream.js";
import { type Chunk, type ChunkOrDamage, decodeChunk } from "../../block/chunk.js";
import type { CompressionSetting } from "../../block/compression.js";
import { type ControlRecord, readControlRecords } from "../../block/control-record.js";
import { type FileHeader, MAX_FILE_BYTES } from "../../block/header.js";
import { type DecodedDirectory, decodeDirectory, type PagePlace } from "../../block/index/directory.js";
import type { IndexedField } from "../../block/index/writer.js";
import { type ChunkPlace, ChunkTable } from "../../block/sealed/chunk-table.js";
import { type Contents, SECTIONS } from "../../block/sealed/footer.js";
import {
  decodeIndexPage,
  decodeLargeIndexPage,
  decodeSmallChunk,
  openSmallChunk,
  plainLengthOf,
} from "../../block/sealed/small-chunk.js";
import type { Span } from "../../block/span.js";
import { Dictionary } from "../../s2-wasm/dictionary.js";
import type { Decoding } from "../../s2-wasm/dictionary-decoder.js";
import { ByteReader, isCorrupt } from "../../util/bytes.js";
import type { RangeSet } from "../../util/range-set.js";
import { LoadingSlot } from "../cache.js";
import type { StreamEnv } from "../environment.js";
import type { Query } from "../query.js";
import { Block } from "./block.js";
import { ChunkCopies } from "./chunk-copies.js";
import { indexesAgree } from "./index-check.js";
import type { ReadBuffer } from "./read-buffer.js";
import { SealedFile, SHORT_READ_BYTES } from "./sealed-file.js";
import { type IndexSource, SealedIndex, type SubjectEntry } from "./sealed-index.js";
import {
  checkFooter,
  decodeAnyChunk,
  type Layout,
  readLayout,
  readSectionList,
  salvageLayout,
  unlessCorrupt,
} from "./sealed-reader.js";

// The small chunk that was opened last serves the next lookup too, if that wants the same one.
let lastOpened: { table: ChunkTable; offset: number; chunk: Chunk; decoding: Decoding } | undefined;

export class SealedBlock extends Block implements IndexSource {
  readonly sealed = true;
  readonly #bytes: SealedFile;
  readonly #index: SealedIndex;
  readonly #layout: LoadingSlot<Layout>;
  /** These hold null if the block has no such section, or it is damaged. */
  readonly #dictionary: LoadingSlot<Dictionary | null>;
  readonly #chunkTable: LoadingSlot<ChunkTable | null>;
  readonly #copies: ChunkCopies;
  #sections: Pick<Layout, "sections" | "salvaged"> | undefined;
  #isScrubbed = false;

  constructor(env: StreamEnv, header: FileHeader, setting: CompressionSetting) {
    super(env, header, setting);
    this.#bytes = new SealedFile(this, env);
    this.#index = new SealedIndex(this, env);
    this.#layout = new LoadingSlot(env.cache, () => this.#loadLayout(), layoutWeight);
    this.#dictionary = new LoadingSlot(env.cache, () => this.#loadDictionary(), dictionaryWeight);
    this.#chunkTable = new LoadingSlot(env.cache, () => this.#loadChunkTable(), tableWeight);
    this.#copies = new ChunkCopies(env.cache);
  }

  /** The mended file, while it is not yet back on disk. */
  get healed(): Buffer | undefined {
    return this.#bytes.healed;
  }

  /** Has the listener called whenever parity mends a page, and at once if it already has. */
  onHealed(listener: () => void): void {
    this.#bytes.onHealed = listener;
    if (this.healed) listener();
  }

  /** Takes its totals from its table of contents, as if nothing were removed. */
  describe(contents: Contents, fileBytes: number): void {
    this.useSetting(contents.setting);
    const { totals } = this;
    totals.codecs = contents.codecs;
    totals.idsBefore = contents.idsBefore;
    totals.lastDeliverAt = contents.lastDeliverAt;
    totals.indexBytes = contents.indexBytes;
    totals.fileBytes = fileBytes;
    for (const span of contents.spans) {
      totals.storedMessages += span.messages;
      totals.storedBytes += span.bytes;
      totals.nextExpiry = Math.min(totals.nextExpiry, span.nextExpiry);
      totals.oldestSkewed = Math.min(totals.oldestSkewed, span.oldestSkewed);
    }
    totals.messages = totals.storedMessages;
    totals.bytes = totals.storedBytes;
  }

  knownSpans(): readonly Span[] | undefined {
    return this.#layout.get()?.spans;
  }

  async spans(): Promise<readonly Span[]> {
    return (await this.#layout.load()).spans;
  }

  async layout(): Promise<Layout> {
    return this.#layout.load();
  }

  async read(span: Span, buffer?: ReadBuffer): Promise<ChunkOrDamage[]> {
    return (await this.#bytes.withHealing(() => this.#readWhole(span, buffer))) ?? this.#readAroundDamage(span);
  }

  override smallChunkNow(seq: number, step: 1 | -1): Chunk | undefined {
    const table = this.#chunkTable.get();
    const dictionary = this.#dictionary.get();
    if (!table || dictionary === undefined || this.damage.length > 0) return undefined;
    try {
      const place = table.find(seq, step);
      if (!place) return undefined;
      if (lastOpened?.table === table && lastOpened.offset === place.offset && lastOpened.decoding.isCurrent) {
        this.env.cache.hits++;
        return lastOpened.chunk;
      }
      const copy = this.#copies.bodyAt(place);
      const body = copy ?? this.#bytes.readEnvelopeNow(place.offset, place.length);
      const start = body?.position ?? 0;
      if (!body?.takes(SECTIONS.smallChunk)) return undefined;
      const opened = openSmallChunk(body, dictionary ?? undefined);
      if (!opened || !isAt(opened.chunk, place)) return undefined;
      if (copy) this.env.cache.hits++;
      else {
        this.env.cache.misses++;
        if (this.#copies.wants(place, table.endOffset)) this.#copies.keep(place, body.buffer.subarray(start));
      }
      lastOpened = { table, offset: place.offset, chunk: opened.chunk, decoding: opened.decoding };
      return opened.chunk;
    } catch (error) {
      // Reading the whole span will heal the chunk, or report it.
      if (isCorrupt(error)) return undefined;
      throw error;
    }
  }

  override smallChunk(seq: number, step: 1 | -1): Promise<Chunk | undefined> | undefined {
    if (this.#chunkTable.value === null || this.damage.length > 0) return undefined;
    return unlessCorrupt(async () => {
      const place = (await this.#chunkTable.load())?.find(seq, step);
      if (!place || place.length > SHORT_READ_BYTES) return undefined;
      const dictionary = (await this.#dictionary.load()) ?? undefined;
      const body = await this.#bytes.readEnvelope(place);
      if (body?.[0] !== SECTIONS.smallChunk) return undefined;
      this.env.cache.misses++;
      const chunk = await decodeAnyChunk(body, dictionary, this.env.clock);
      return isAt(chunk, place) ? chunk : undefined;
    });
  }

  async records(): Promise<ControlRecord[] | undefined> {
    const { salvaged, sections } = await this.layout();
    if (!salvaged && !sections.some(({ type }) => type === SECTIONS.records)) return [];
    return this.#bytes.readSection(sections, SECTIONS.records, (bytes) => readControlRecords(new ByteReader(bytes)));
  }

  candidates(query: Query): RangeSet | Promise<RangeSet> {
    return this.#index.candidates(query);
  }

  override subjects(query: Query, withSeqs: boolean): Promise<SubjectEntry[] | undefined> {
    return this.#index.subjects(query, withSeqs);
  }

  async readDirectory(field: IndexedField): Promise<DecodedDirectory | "empty" | undefined> {
    const { salvaged, sections } = await this.#sectionList();
    const type = field === "subject" ? SECTIONS.subjects : SECTIONS.keys;
    const directory = await this.#bytes.readSection(sections, type, decodeDirectory);
    // Every message has a subject, so a block that lists no index of subjects was written with no indexes.
    const wouldBeListed = !salvaged && sections.some((section) => section.type === SECTIONS.subjects);
    return wouldBeListed && !sections.some((section) => section.type === type) ? "empty" : directory;
  }

  readPageNow({ offset, length }: PagePlace): Buffer | undefined {
    return decodePage(this.#bytes.readEnvelopeNow(offset, length));
  }

  readPage(place: PagePlace): Promise<Buffer | undefined> {
    return this.#bytes.withHealing(async () => {
      const body = await this.#bytes.readEnvelope(place);
      return decodePage(body && new ByteReader(body));
    });
  }

  /** The first scan to cross the block calls this, so that parity mends a bad page in the footer before a second goes bad. */
  override async scrub(): Promise<void> {
    if (this.#isScrubbed) return;
    this.#isScrubbed = true;
    const layout = await this.layout();
    await this.#bytes.withHealing(async () => (await this.#isSoundAroundChunks(layout)) || undefined);
  }

  async inspect(): Promise<Damage[]> {
    // This is a second view of the file, since the first may be reading from the cache or from a mended copy.
    const view = new SealedBlock(this.env, this.header, this.setting);
    view.totals.fileBytes = this.fileBytes;
    try {
      const damage = await view.findDamage();
      const layout = await readLayout(view, this.env);
      await view.scrub();
      if (damage.length > 0) return damage;
      if (view.healed)
        return [{ file: this.path, reason: "one page is damaged, which parity can mend", healable: true }];
      if (!layout || !(await view.#isSoundAroundChunks(layout)))
        return [{ file: this.path, reason: "the header or footer is damaged", healable: true }];
      if (await indexesAgree(view, this.env)) return [];
      this.#index.forget(true);
      return [{ file: this.path, reason: "an index does not match the messages", healable: true }];
    } finally {
      await view.retire();
    }
  }

  /** Reads from the disk afresh, and returns whether parity mended a page. */
  async heal(): Promise<boolean> {
    await this.forget();
    return this.#bytes.heal();
  }

  /** Drops what was read from the file, the mended copy included. */
  forget(): Promise<void> {
    this.#forgetSections();
    return this.#bytes.reopen();
  }

  override readBytes(offset: number, length: number, into?: Buffer): Promise<Buffer> {
    return this.#bytes.read(offset, length, into);
  }

  override async retire(): Promise<void> {
    const closed = super.retire();
    this.#forgetSections();
    await closed;
  }

  #forgetSections(): void {
    this.#sections = undefined;
    for (const span of this.#layout.value?.spans ?? []) this.uncache(span);
    for (const part of [this.#layout, this.#dictionary, this.#chunkTable, this.#copies, this.#index]) part.forget();
  }

  /** The span's chunks, or undefined if anything is wrong with any of them. */
  async #readWhole(span: Span, buffer: ReadBuffer | undefined): Promise<Chunk[] | undefined> {
    const bytes = await this.readBytes(span.offset, span.length, buffer?.take(span.length));
    const bodies = bytes.length === span.length ? this.envelopes.readers(bytes, span.offset) : undefined;
    if (!bodies?.length) return undefined;
    let chunks: Chunk[];
    if (bodies[0].takes(SECTIONS.smallChunk)) {
      if (!bodies.every((body, at) => at === 0 || body.takes(SECTIONS.smallChunk))) return undefined;
      const dictionary = (await this.#dictionary.load()) ?? undefined;
      const lengths = bodies.map(plainLengthOf);
      const total = lengths.reduce((sum, length) => sum + length);
      if (total > MAX_FILE_BYTES) return undefined;
      const memory = buffer?.take(total) ?? Buffer.allocUnsafeSlow(total);
      let end = 0;
      chunks = bodies.map((body, at) => {
        end += lengths[at];
        return decodeSmallChunk(body, memory, end - lengths[at], dictionary);
      });
    } else chunks = [await decodeChunk(bodies[0].rest(), this.env.clock)];
    const isInOrder = chunks.every(({ columns }, at) => at === 0 || columns.firstSeq > chunks[at - 1].columns.lastSeq);
    const [first, last] = [chunks[0].columns, chunks[chunks.length - 1].columns];
    return isInOrder && first.firstSeq === span.firstSeq && last.lastSeq === span.lastSeq ? chunks : undefined;
  }

  /** The small chunks of a damaged span that are still sound, and the ranges between them that are not. */
  async #readAroundDamage(span: Span): Promise<ChunkOrDamage[]> {
    const length = await this.file.length();
    const isShort = length !== undefined && length < Math.max(this.fileBytes, span.offset + span.length);
    const reason =
      length === undefined ? "the file is missing" : isShort ? "the file is cut short" : "a chunk fails its checks";
    // A dictionary that was unreadable may be readable now, and without it every sound chunk would count as lost.
    if (this.#dictionary.value === null) this.#dictionary.forget();
    const dictionary = (await this.#dictionary.load()) ?? undefined;
    const found: ChunkOrDamage[] = [];
    let [next, mayHaveLost] = [span.firstSeq, true];
    for (const { body } of this.envelopes.split(await this.readBytes(span.offset, span.length), span.offset)) {
      const isSmall = body?.[0] === SECTIONS.smallChunk;
      const chunk = isSmall ? await unlessCorrupt(() => decodeAnyChunk(body, dictionary, this.env.clock)) : undefined;
      if (!chunk || chunk.columns.firstSeq < next || chunk.columns.lastSeq > span.lastSeq) {
        mayHaveLost = true;
        continue;
      }
      const { firstSeq, lastSeq } = chunk.columns;
      if (mayHaveLost && firstSeq > next) found.push({ firstSeq: next, lastSeq: firstSeq - 1, reason });
      found.push(chunk);
      [next, mayHaveLost] = [lastSeq + 1, false];
    }
    if (next <= span.lastSeq || found.length === 0) found.push({ firstSeq: next, lastSeq: span.lastSeq, reason });
    return found;
  }

  /** Where the sections lie. Unless the footer is damaged, this does not decode the rest of the layout. */
  async #sectionList(): Promise<Pick<Layout, "sections" | "salvaged">> {
    const known = this.#layout.value ?? this.#sections;
    if (known) return known;
    const sections = await unlessCorrupt(() => readSectionList(this, this.env.clock));
    if (!sections) return this.layout();
    this.#sections = { sections };
    return this.#sections;
  }

  async #loadLayout(): Promise<Layout> {
    return (await this.#bytes.withHealing(() => readLayout(this, this.env))) ?? (await salvageLayout(this, this.env));
  }

  async #loadDictionary(): Promise<Dictionary | null> {
    const { sections } = await this.#sectionList();
    return (await this.#bytes.readSection(sections, SECTIONS.dictionary, (bytes) => Dictionary.parse(bytes))) ?? null;
  }

  async #loadChunkTable(): Promise<ChunkTable | null> {
    const { sections } = await this.#sectionList();
    return (
      (await this.#bytes.readSection(sections, SECTIONS.chunks, (bytes) => new ChunkTable(bytes, this.firstSeq))) ??
      null
    );
  }

  /** Checks the footer, and the copy of the dictionary that comes before the chunks. */
  async #isSoundAroundChunks({ fileLength, sections: [first] }: Layout): Promise<boolean> {
    if (first?.type === SECTIONS.dictionary && !(await this.#bytes.readEnvelope(first))) return false;
    return checkFooter(this, fileLength);
  }
}

function layoutWeight({ spans }: Layout): number {
  return 500 + 160 * spans.length;
}

/** The codec keeps a second copy of a dictionary that is in use. */
function dictionaryWeight(dictionary: Dictionary | null): number {
  return 100 + 2 * (dictionary?.size ?? 0);
}

function tableWeight(table: ChunkTable | null): number {
  return table?.weight ?? 100;
}

function isAt({ columns }: Chunk, { firstSeq, lastSeq }: ChunkPlace): boolean {
  return columns.firstSeq === firstSeq && columns.lastSeq === lastSeq;
}

/** An index page in memory of its own, or undefined if the body of its envelope is missing or bad. */
function decodePage(body: ByteReader | undefined): Buffer | undefined {
  try {
    if (body?.takes(SECTIONS.largeIndexPage)) return decodeLargeIndexPage(body);
    return body?.takes(SECTIONS.indexPage) ? decodeIndexPage(body) : undefined;
  } catch (error) {
    if (isCorrupt(error)) return undefined;
    throw error;
  }
}
