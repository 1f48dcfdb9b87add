import type { Compression } from "../codec/index.js";
import type { Protection } from "../crypto/store-key.js";
import type { Clock } from "../disk/clock.js";
import type { Pacer } from "../tasks/pacer.js";
import { ByteWriter } from "./bytes.js";
import { type Chunk, encodeChunk } from "./chunk.js";
import { type CompressionSetting, withCodec } from "./compression.js";
import { Envelopes } from "./envelope.js";
import { type BlockIndex, encodeIndex, encodeSection, SECTIONS } from "./footer.js";
import { encodeHeader, type FileHeader, HEADER_BYTES } from "./header.js";
import { type Note, writeNotes } from "./notes.js";
import type { Row } from "./row.js";
import { spanOf } from "./span.js";
import { SubjectSummaryWriter } from "./subject-summary.js";
import { finishFile } from "./trailer.js";

// Larger chunks compress better; smaller ones make a read of one message cheaper.
const CHUNK_BODY_BYTES = 64 * 1024;
// Bounds the columns too, where payloads are tiny or subjects long.
const CHUNK_LOGICAL_BYTES = 160 * 1024;

/** Lays a sealed block out in memory: | header | chunks | footer | trailer | parity |. */
export class SealedWriter {
  readonly #index: BlockIndex;
  readonly #envelopes: Envelopes;
  readonly #clock: Clock;
  readonly #pieces: Buffer[];
  readonly #subjects = new SubjectSummaryWriter();
  #length = HEADER_BYTES;
  #rows: Row[] = [];
  #codec: Compression = "none";
  #bodyBytes = 0;
  #logicalBytes = 0;

  constructor(header: FileHeader, setting: CompressionSetting, protection: Protection, clock: Clock) {
    this.#index = { setting, codecs: 0, idsBefore: 0, spans: [], sections: [] };
    this.#envelopes = new Envelopes(header, protection);
    this.#clock = clock;
    this.#pieces = [encodeHeader(header, protection)];
  }

  /** Takes the messages at these positions of a chunk. The "producer" setting keeps the codec that they came in. */
  async add(chunk: Chunk, positions: readonly number[]): Promise<void> {
    const { compression } = this.#index.setting;
    const codec = compression === "producer" ? chunk.codec : compression;
    if (positions.length === 0) return;
    if (codec !== this.#codec) await this.#closeChunk();
    this.#codec = codec;
    const bodies = await chunk.bodies(this.#clock);
    for (
      let at = this.#fill(chunk, bodies, positions, 0);
      at < positions.length;
      at = this.#fill(chunk, bodies, positions, at)
    ) {
      await this.#closeChunk();
    }
  }

  async finish(notes: readonly Note[], pacer: Pacer): Promise<{ file: Buffer; index: BlockIndex }> {
    const index = this.#index;
    await this.#closeChunk();
    for (const note of notes) {
      if (note.type === "batchId" || note.type === "messageId")
        index.idsBefore = Math.max(index.idsBefore, note.time + 1);
    }
    const footerOffset = this.#length;
    await this.#addSection(SECTIONS.subjects, this.#subjects.finish());
    if (notes.length > 0) await this.#addSection(SECTIONS.notes, writeNotes(new ByteWriter(), notes).finish());
    const { offset } = this.#put(await encodeSection(SECTIONS.index, encodeIndex(index), this.#clock));
    return { file: await finishFile(this.#pieces, footerOffset, offset, pacer), index };
  }

  /** Adds messages until the chunk is full, and returns how far it got. */
  #fill({ columns }: Chunk, bodies: Buffer, positions: readonly number[], from: number): number {
    for (let at = from; at < positions.length; at++) {
      const row = columns.rowAt(positions[at], bodies, "");
      const bodyBytes = this.#bodyBytes + row.end - row.start;
      const logicalBytes = this.#logicalBytes + row.size;
      if (this.#rows.length > 0 && (bodyBytes > CHUNK_BODY_BYTES || logicalBytes > CHUNK_LOGICAL_BYTES)) return at;
      this.#rows.push(row);
      this.#subjects.add(columns.subjects, columns.subjectPosition(positions[at]));
      this.#bodyBytes = bodyBytes;
      this.#logicalBytes = logicalBytes;
      if (row.id !== undefined) this.#index.idsBefore = row.time + 1;
    }
    return positions.length;
  }

  async #closeChunk(): Promise<void> {
    const rows = this.#rows;
    if (rows.length === 0) return;
    const index = this.#index;
    const dictionary = this.#subjects.closeChunk();
    const { parts, shrank } = await encodeChunk(rows, dictionary, this.#codec, index.setting.level, this.#clock);
    index.codecs = withCodec(index.codecs, this.#codec, shrank);
    index.spans.push(
      spanOf(rows, { ...this.#put(parts), firstSeq: rows[0].seq, lastSeq: rows[rows.length - 1].seq, lastTime: 0 }),
    );
    this.#rows = [];
    this.#bodyBytes = 0;
    this.#logicalBytes = 0;
    // A turn after every chunk, so that a finished sync is never kept waiting behind a seal.
    await this.#clock.nextTurn();
  }

  async #addSection(type: number, plain: Uint8Array): Promise<void> {
    this.#index.sections.push({ type, ...this.#put(await encodeSection(type, plain, this.#clock)) });
  }

  #put(parts: Uint8Array[]): { offset: number; length: number } {
    const offset = this.#length;
    const envelope = this.#envelopes.wrap(parts, offset);
    this.#pieces.push(envelope);
    this.#length += envelope.length;
    return { offset, length: envelope.length };
  }
}
