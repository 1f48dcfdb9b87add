// Builds the file of a sealed block in memory, from the live messages of the blocks that it replaces.
//
//   | header | dictionary | chunks | dictionary again | chunk table | indexes | records | contents | trailer | parity |
//                                  ^ footer

import type { Compression } from "../../codec/index.js";
import type { Protection } from "../../crypto/store-key.js";
import type { Clock } from "../../disk/clock.js";
import { Dictionary } from "../../s2-wasm/dictionary.js";
import { ByteWriter } from "../../util/bytes.js";
import type { Pacer } from "../../util/pacer.js";
import { RangeSet } from "../../util/range-set.js";
import { type Chunk, encodeChunk } from "../chunk.js";
import type { Columns } from "../columns/reader.js";
import { type CompressionSetting, hasLargeChunks, withCodec } from "../compression.js";
import { type ControlRecord, writeControlRecords } from "../control-record.js";
import type { FileHeader } from "../header.js";
import { IndexWriter } from "../index/writer.js";
import { type Span, spanOf, totalsOf } from "../span.js";
import { ChunkTableWriter } from "./chunk-table.js";
import { SealedFileWriter } from "./file-writer.js";
import { type Contents, encodeContents, encodeSection, SECTIONS } from "./footer.js";
import { LargeChunks } from "./large-chunks.js";
import { OpenChunk } from "./open-chunk.js";
import { encodeIndexPage, MAX_SMALL_MESSAGE_BYTES } from "./small-chunk.js";
import { SmallChunkEncoder } from "./small-chunk-encoder.js";

// An ordinary chunk is large enough to compress well alone. Its logical size is bounded too, which bounds the columns
// when payloads are tiny or subjects are long. A span of small chunks has the same bounds. A large chunk grows in
// steps of this size.
const SPAN_BODY_BYTES = 64 * 1024;
const SPAN_LOGICAL_BYTES = 160 * 1024;
// The indexes take this many messages at a time, so that a huge frame does not hold up the event loop.
const INDEXED_AT_ONCE = 1024;
// A dictionary that compresses less than this is not worth its two copies, as the messages will not match it either.
const MOST_DICTIONARY_SHARE = 0.9;

export class SealedBlockBuilder {
  /** The sequences of the added messages that have an id. */
  readonly idSeqs = new RangeSet();
  readonly #contents: Contents;
  readonly #file: SealedFileWriter;
  readonly #clock: Clock;
  readonly #subjects: IndexWriter;
  readonly #keys: IndexWriter;
  readonly #table: ChunkTableWriter;
  readonly #chunk = new OpenChunk();
  readonly #plain = new ByteWriter(8192);
  readonly #isEncrypted: boolean;
  #dictionarySection: Uint8Array[] | undefined;
  /** It is undefined if the block has only ordinary chunks. */
  #smallChunks: SmallChunkEncoder | undefined;
  #codec: Compression = "none";
  #isSmall = false;
  #span: Span | undefined;
  #spanBodyBytes = 0;
  #spanSteps = 1;
  readonly #largeChunks = new LargeChunks();

  constructor(header: FileHeader, setting: CompressionSetting, protection: Protection, clock: Clock) {
    this.#contents = { setting, codecs: 0, idsBefore: 0, lastDeliverAt: 0, indexBytes: 0, spans: [], sections: [] };
    this.#file = new SealedFileWriter(header, protection);
    this.#clock = clock;
    this.#subjects = new IndexWriter("subject", header.firstSeq);
    this.#keys = new IndexWriter("key", header.firstSeq);
    this.#table = new ChunkTableWriter(header.firstSeq);
    this.#isEncrypted = header.encrypted;
  }

  /**
   * Makes the block's S2 chunks small ones, compressed against this sample of its messages. It comes before any `add`.
   * The sample is stored, so it must hold no message that the block leaves out.
   */
  async useSmallChunks(sample: Uint8Array): Promise<void> {
    const level = this.#contents.setting.level === 2 ? 2 : 1;
    this.#smallChunks = new SmallChunkEncoder(level, await this.#addDictionary(sample), this.#isEncrypted);
  }

  /**
   * Adds the messages at these positions of a chunk, and keeps no view of the chunk's memory. Under the "producer"
   * setting, the messages keep the codec that they arrived in.
   */
  async add(chunk: Chunk, positions: readonly number[]): Promise<void> {
    const { compression } = this.#contents.setting;
    const codec = compression === "producer" ? chunk.codec : compression;
    if (positions.length === 0) return;
    if (codec !== this.#codec) await this.#closeSpan();
    this.#codec = codec;
    const bodies = await chunk.bodies(this.#clock);
    for (let from = 0; from < positions.length; from += INDEXED_AT_ONCE) {
      const some = positions.slice(from, from + INDEXED_AT_ONCE);
      const distances = this.#subjects.distancesOf(this.#subjects.add(chunk.columns, some));
      this.#keys.add(chunk.columns, some);
      for (let at = 0; at < some.length; ) {
        at = this.#fillSpan(chunk.columns, bodies, some, distances, at);
        if (at < some.length || (!this.#isSmall && this.#spanBodyBytes > SPAN_BODY_BYTES * this.#spanSteps))
          await (this.#growSpan() ? this.#clock.nextTurn() : this.#closeSpan());
      }
    }
    this.#chunk.gather();
  }

  /** Returns the whole file, in a borrowed buffer that the caller should give back. */
  async finish(
    records: readonly ControlRecord[],
    withIndexes: boolean,
    pacer: Pacer,
  ): Promise<{ file: Buffer; contents: Contents }> {
    const contents = this.#contents;
    await this.#closeSpan();
    for (const record of records) {
      if (record.type === "batchId" || record.type === "messageId")
        contents.idsBefore = Math.max(contents.idsBefore, record.time + 1);
    }
    const footerOffset = this.#file.length;
    // Losing the dictionary would lose every chunk, so its two copies lie on either side of them.
    if (this.#dictionarySection) this.#putSection(this.#dictionarySection);
    if (this.#table.count > contents.spans.length) await this.#addSection(SECTIONS.chunks, this.#table.finish());
    if (withIndexes) {
      await this.#addIndex(SECTIONS.subjects, this.#subjects, pacer);
      await this.#addIndex(SECTIONS.keys, this.#keys, pacer);
    }
    if (records.length > 0)
      await this.#addSection(SECTIONS.records, writeControlRecords(new ByteWriter(), records).finish());
    const { offset } = this.#file.put(await encodeSection(SECTIONS.contents, encodeContents(contents), this.#clock));
    return { file: await this.#file.finish(footerOffset, offset, pacer), contents };
  }

  get #isLarge(): boolean {
    return this.#codec === "fields" || hasLargeChunks(this.#contents.setting);
  }

  /** Gives a large chunk another step, and returns false if the span has to be closed instead. */
  #growSpan(): boolean {
    if (!this.#isLarge || !this.#span) return false;
    return this.#largeChunks.mayGrow(this.#chunk, SPAN_BODY_BYTES * ++this.#spanSteps, this.#codec);
  }

  async #addDictionary(sample: Uint8Array): Promise<Dictionary | undefined> {
    if (sample.length < 64) return undefined;
    const dictionary = new Dictionary(sample);
    const section = await encodeSection(SECTIONS.dictionary, dictionary.toBytes(), this.#clock);
    if (section[1].length > MOST_DICTIONARY_SHARE * sample.length) return undefined;
    this.#dictionarySection = section;
    this.#putSection(section);
    return dictionary;
  }

  /** Adds messages until the span is full, and returns the place in `positions` of the first one not added. */
  #fillSpan(
    columns: Columns,
    bodies: Buffer,
    positions: readonly number[],
    distances: Int32Array,
    from: number,
  ): number {
    const chunk = this.#chunk;
    const encoder = this.#codec === "s2" ? this.#smallChunks : undefined;
    for (let at = from; at < positions.length; at++) {
      const i = positions[at];
      const size = columns.sizeAt(i);
      const bodyBytes = columns.bodyEnd(i) - columns.bodyStart(i);
      const isSmall = encoder !== undefined && size <= MAX_SMALL_MESSAGE_BYTES;
      let span = this.#span;
      if (span) {
        const spanIsFull =
          this.#spanBodyBytes + bodyBytes > SPAN_BODY_BYTES * this.#spanSteps ||
          span.bytes + size > SPAN_LOGICAL_BYTES * this.#spanSteps;
        if (isSmall !== this.#isSmall || (spanIsFull && (!isSmall || chunk.isEmpty))) return at;
      }
      this.#isSmall = isSmall;
      span ??= this.#openSpan(columns.seqAt(i));
      this.#spanBodyBytes += bodyBytes;
      span.lastSeq = columns.seqAt(i);
      span.lastTime = columns.timeAt(i);
      span.messages++;
      span.bytes += size;
      if (columns.hasOtherTimes || columns.ids) this.#noteTimes(columns, i, span);
      chunk.add(columns, bodies, i, distances[at], size);
      if (isSmall && encoder.isFull(chunk.plainBytes, chunk.columns.count)) this.#closeSmallChunk(encoder);
    }
    return positions.length;
  }

  #openSpan(firstSeq: number): Span {
    const place = { offset: this.#file.length, length: 0, firstSeq, lastSeq: firstSeq, lastTime: 0 };
    this.#span = spanOf(totalsOf([]), place);
    return this.#span;
  }

  /** Keeps the times by which expiry, delays and the duplicate window find the message without reading the block. */
  #noteTimes(columns: Columns, i: number, span: Span): void {
    const contents = this.#contents;
    const arrival = columns.arrivalAt(i);
    span.nextExpiry = Math.min(span.nextExpiry, columns.expiryAt(i));
    if (arrival < columns.timeAt(i)) span.oldestSkewed = Math.min(span.oldestSkewed, arrival);
    contents.lastDeliverAt = Math.max(contents.lastDeliverAt, columns.deliverAtOf(i) ?? 0);
    if (!columns.ids?.has(i)) return;
    this.idSeqs.add(columns.seqAt(i));
    contents.idsBefore = arrival + 1;
  }

  #closeSmallChunk(encoder: SmallChunkEncoder): void {
    const { columns, plainBytes } = this.#chunk;
    const { firstSeq, lastSeq } = columns;
    const plain = this.#plain;
    plain.clear();
    const columnBytes = columns.writeTo(plain).length;
    plain.bytes(this.#chunk.takeBodies());
    const parts = encoder.encode(plain.finish(), columnBytes, plainBytes);
    const packedBytes = parts[1].length;
    // Columns nearly always shrink a little, which alone does not make the messages compressible.
    this.#putChunk(parts, firstSeq, lastSeq, plain.length - packedBytes > Math.min(columnBytes, plain.length / 8));
  }

  async #closeSpan(): Promise<void> {
    const span = this.#span;
    if (!span) return;
    if (!this.#isSmall) {
      const [columns, bodies] = [this.#chunk.columns.finish(), this.#chunk.takeBodies()];
      const { level } = this.#contents.setting;
      const { parts, shrank } = this.#isLarge
        ? await this.#largeChunks.encode(columns, bodies, this.#codec, level, this.#clock)
        : await encodeChunk(columns, bodies, this.#codec, level, this.#clock);
      this.#putChunk(parts, span.firstSeq, span.lastSeq, shrank);
    } else if (this.#smallChunks && !this.#chunk.isEmpty) this.#closeSmallChunk(this.#smallChunks);
    span.length = this.#file.length - span.offset;
    this.#contents.spans.push(span);
    this.#span = undefined;
    this.#spanBodyBytes = 0;
    this.#spanSteps = 1;
    // The event loop gets a turn after every span, so that a finished sync is never kept waiting behind a seal.
    await this.#clock.nextTurn();
  }

  #putChunk(parts: Uint8Array[], firstSeq: number, lastSeq: number, shrank: boolean): void {
    const { offset, length } = this.#file.put(parts);
    this.#table.add({ offset, length, firstSeq, lastSeq });
    this.#contents.codecs = withCodec(this.#contents.codecs, this.#codec, shrank);
  }

  async #addIndex(type: number, index: IndexWriter, pacer: Pacer): Promise<void> {
    if (index.isEmpty) return;
    const start = this.#file.length;
    const { spans, setting } = this.#contents;
    const messages = spans.reduce((sum, span) => sum + span.messages, 0);
    const isLarge = hasLargeChunks(setting);
    const directory = await index.finish(
      Math.ceil(messages / this.#table.count),
      (page) => this.#file.put(encodeIndexPage(page, isLarge)),
      pacer,
      isLarge ? spans : undefined,
    );
    await this.#addSection(type, directory);
    this.#contents.indexBytes += this.#file.length - start;
  }

  async #addSection(type: number, plain: Uint8Array): Promise<void> {
    this.#putSection(await encodeSection(type, plain, this.#clock));
  }

  #putSection(parts: Uint8Array[]): void {
    this.#contents.sections.push({ type: parts[0][0], ...this.#file.put(parts) });
  }
}
