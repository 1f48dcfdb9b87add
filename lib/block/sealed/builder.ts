// Builds the bytes of a sealed block from the messages and control records that it is to keep.

import type { Compression } from "../../codec/index.js";
import type { Protection } from "../../crypto/store-key.js";
import { borrow, giveBack } from "../../disk/buffers.js";
import type { Clock } from "../../disk/clock.js";
import { ByteWriter } from "../../util/bytes.js";
import type { Pacer } from "../../util/pacer.js";
import { RangeSet } from "../../util/range-set.js";
import { type Chunk, encodeChunk } from "../chunk.js";
import { arrivalOf, expiryOf } from "../columns/row.js";
import { ColumnsWriter } from "../columns/writer.js";
import { type CompressionSetting, withCodec } from "../compression.js";
import { type ControlRecord, writeControlRecords } from "../control-record.js";
import { Envelopes } from "../envelope.js";
import { encodeHeader, type FileHeader, HEADER_BYTES } from "../header.js";
import { type BlockIndex, encodeIndex, encodeSection, SECTIONS } from "./footer.js";
import { SubjectIndexWriter } from "./subject-index.js";
import { finishFile } from "./trailer.js";

// Larger chunks compress better; smaller ones make a read of one message cheaper.
const CHUNK_BODY_BYTES = 64 * 1024;
// This second limit keeps a chunk's columns small when payloads are tiny or subjects are long.
const CHUNK_LOGICAL_BYTES = 160 * 1024;

/** Lays a sealed block out in memory: | header | chunks | footer | trailer | parity |. */
export class SealedBlockBuilder {
  /** The sequences of the added messages that have an id. */
  readonly idSeqs = new RangeSet();
  readonly #index: BlockIndex;
  readonly #envelopes: Envelopes;
  readonly #clock: Clock;
  readonly #pieces: Buffer[];
  readonly #subjects = new SubjectIndexWriter();
  #length = HEADER_BYTES;
  // These fields hold the chunk that is being filled. Its bodies are the bytes gathered so far, followed by the runs,
  // which are views of the caller's memory.
  readonly #columns = new ColumnsWriter();
  readonly #gathered = borrow(CHUNK_BODY_BYTES);
  #gatheredBytes = 0;
  readonly #runs: Buffer[] = [];
  #codec: Compression = "none";
  #bodyBytes = 0;
  #logicalBytes = 0;
  #nextExpiry = Number.POSITIVE_INFINITY;
  #oldestSkewed = Number.POSITIVE_INFINITY;

  constructor(header: FileHeader, setting: CompressionSetting, protection: Protection, clock: Clock) {
    this.#index = { setting, codecs: 0, idsBefore: 0, spans: [], sections: [] };
    this.#envelopes = new Envelopes(header, protection);
    this.#clock = clock;
    this.#pieces = [encodeHeader(header, protection)];
  }

  /**
   * Takes the messages at these positions of a chunk, and keeps no view of its memory.
   * The "producer" setting keeps the codec that they came in.
   */
  async add(chunk: Chunk, positions: readonly number[]): Promise<void> {
    const { compression } = this.#index.setting;
    const codec = compression === "producer" ? chunk.codec : compression;
    if (positions.length === 0) return;
    if (codec !== this.#codec) await this.#closeChunk();
    this.#codec = codec;
    const bodies = await chunk.bodies(this.#clock);
    for (let at = 0; at < positions.length; ) {
      at = this.#fill(chunk, bodies, positions, at);
      if (at < positions.length || this.#bodyBytes > CHUNK_BODY_BYTES) await this.#closeChunk();
    }
    this.#gather();
  }

  /** Completes the block. The returned file is a buffer from `borrow`, which the caller may give back. */
  async finish(records: readonly ControlRecord[], pacer: Pacer): Promise<{ file: Buffer; index: BlockIndex }> {
    const index = this.#index;
    await this.#closeChunk();
    for (const record of records) {
      if (record.type === "batchId" || record.type === "messageId")
        index.idsBefore = Math.max(index.idsBefore, record.time + 1);
    }
    const footerOffset = this.#length;
    await this.#addSection(SECTIONS.subjects, this.#subjects.finish());
    if (records.length > 0)
      await this.#addSection(SECTIONS.records, writeControlRecords(new ByteWriter(), records).finish());
    const { offset } = this.#put(await encodeSection(SECTIONS.index, encodeIndex(index), this.#clock));
    const file = await finishFile(this.#pieces, footerOffset, offset, pacer);
    for (const piece of [this.#gathered, ...this.#pieces]) giveBack(piece);
    return { file, index };
  }

  /** Adds messages until the chunk is full, and returns how far it got. */
  #fill({ columns }: Chunk, bodies: Buffer, positions: readonly number[], from: number): number {
    const writer = this.#columns;
    let runStart = columns.bodyStart(positions[from]);
    let runEnd = runStart;
    let at = from;
    for (; at < positions.length; at++) {
      const row = columns.rowAt(positions[at], bodies, "");
      const bodyBytes = this.#bodyBytes + row.end - row.start;
      const logicalBytes = this.#logicalBytes + row.size;
      if (writer.count > 0 && (bodyBytes > CHUNK_BODY_BYTES || logicalBytes > CHUNK_LOGICAL_BYTES)) break;
      writer.add(row, this.#subjects.add(columns.subjects, columns.subjectPosition(positions[at]), writer.names));
      if (row.start !== runEnd) {
        this.#runs.push(bodies.subarray(runStart, runEnd));
        runStart = row.start;
      }
      runEnd = row.end;
      this.#bodyBytes = bodyBytes;
      this.#logicalBytes = logicalBytes;
      if (row.ttlMs !== undefined) this.#nextExpiry = Math.min(this.#nextExpiry, expiryOf(row));
      if (row.skewMs > 0) this.#oldestSkewed = Math.min(this.#oldestSkewed, arrivalOf(row));
      if (row.id === undefined) continue;
      this.idSeqs.add(row.seq);
      this.#index.idsBefore = arrivalOf(row) + 1;
    }
    if (runEnd > runStart) this.#runs.push(bodies.subarray(runStart, runEnd));
    return at;
  }

  #gather(): void {
    for (const run of this.#runs.splice(0)) {
      this.#gathered.set(run, this.#gatheredBytes);
      this.#gatheredBytes += run.length;
    }
  }

  /** A body too large to gather is alone in its chunk, and so a single run. */
  #takeBodies(): Buffer {
    if (this.#gatheredBytes === 0 && this.#runs.length === 1) return this.#runs.splice(0)[0];
    this.#gather();
    this.#gatheredBytes = 0;
    return this.#gathered.subarray(0, this.#bodyBytes);
  }

  async #closeChunk(): Promise<void> {
    const { count: messages, firstSeq, lastSeq, lastTime } = this.#columns;
    if (messages === 0) return;
    const index = this.#index;
    const [columns, bodies] = [this.#columns.finish(), this.#takeBodies()];
    const { parts, shrank } = await encodeChunk(columns, bodies, this.#codec, index.setting.level, this.#clock);
    const { offset, length } = this.#put(parts);
    const [bytes, nextExpiry] = [this.#logicalBytes, this.#nextExpiry];
    index.spans.push({
      offset,
      length,
      firstSeq,
      lastSeq,
      lastTime,
      messages,
      bytes,
      nextExpiry,
      oldestSkewed: this.#oldestSkewed,
    });
    this.#oldestSkewed = Number.POSITIVE_INFINITY;
    index.codecs = withCodec(index.codecs, this.#codec, shrank);
    this.#subjects.closeChunk();
    this.#bodyBytes = 0;
    this.#logicalBytes = 0;
    this.#nextExpiry = Number.POSITIVE_INFINITY;
    // The event loop gets a turn after every chunk, so that a finished sync never waits behind a seal.
    await this.#clock.nextTurn();
  }

  async #addSection(type: number, plain: Uint8Array): Promise<void> {
    this.#index.sections.push({ type, ...this.#put(await encodeSection(type, plain, this.#clock)) });
  }

  #put(parts: Uint8Array[]): { offset: number; length: number } {
    const offset = this.#length;
    const envelope = this.#envelopes.wrap(parts, offset, borrow(this.#envelopes.sizeOf(parts)));
    this.#pieces.push(envelope);
    this.#length += envelope.length;
    return { offset, length: envelope.length };
  }
}
