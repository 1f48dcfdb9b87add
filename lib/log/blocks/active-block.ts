// A block of frames: the one that takes appends, or one that is closed and waits to be sealed.

import type { Damage } from "../../api/stream.js";
import type { ChunkOrDamage } from "../../block/chunk.js";
import { type CompressionSetting, withCodec } from "../../block/compression.js";
import type { ControlRecord, IdRecord } from "../../block/control-record.js";
import type { Piece } from "../../block/envelope.js";
import { type DecodedFrame, decodeFrame, type FrameContents } from "../../block/frame.js";
import { encodeHeader, FIRST_FRAME_OFFSET, type FileHeader } from "../../block/header.js";
import type { Term } from "../../block/index/term.js";
import { joinSpans, type Span, spanOf, type Totals, totalsOf } from "../../block/span.js";
import { withoutZeroedTail } from "../../disk/zeroed-tail.js";
import { isCorrupt } from "../../util/bytes.js";
import type { RangeSet } from "../../util/range-set.js";
import type { StreamEnv } from "../environment.js";
import type { Query } from "../query.js";
import { ActiveIndex } from "./active-index.js";
import { Block } from "./block.js";
import type { ReadBuffer } from "./read-buffer.js";

// Small frames are indexed together up to this size, which keeps the index small and reads few.
const SPAN_BYTES = 32 * 1024;
const SPAN_FRAMES = 64;

type FramePiece = Piece & { frame?: DecodedFrame };

/** What a replay found past the part of the file that was already known. */
export interface Replay {
  records: ControlRecord[];
  damaged: boolean;
  /** The offset up to which later frames prove that the file was synced. */
  knownSyncedTo: number;
  /** What a crash left of a write, past the last frame kept. A zeroed tail is no part of it. */
  torn: Buffer;
}

export class ActiveBlock extends Block {
  readonly sealed = false;
  readonly #spans: Span[];
  /** The spans from this position on are single frames, which have not yet been joined into a larger span. */
  #looseFrom: number;
  #index: ActiveIndex | undefined;

  constructor(env: StreamEnv, header: FileHeader, setting: CompressionSetting, spans: Span[] = []) {
    super(env, header, setting);
    this.totals.fileBytes = FIRST_FRAME_OFFSET;
    this.#spans = spans;
    this.#looseFrom = spans.length;
  }

  /** The file as it is before its first frame. */
  emptyFile(): Buffer {
    const header = encodeHeader(this.header, this.env.protection);
    return Buffer.concat([header, header]);
  }

  get isEmpty(): boolean {
    return this.#spans.length === 0;
  }

  knownSpans(): readonly Span[] {
    return this.#spans;
  }

  async spans(): Promise<readonly Span[]> {
    return [...this.#spans];
  }

  /** Takes account of a frame of `length` bytes at the end of the file. */
  addFrame(
    { lastSeq, records, codec }: Omit<FrameContents, "rows">,
    added: Totals,
    length: number,
    shrank: boolean,
  ): void {
    const span = spanOf(added, {
      offset: this.fileBytes,
      length,
      firstSeq: this.lastSeq + 1,
      lastSeq,
      lastTime: this.lastTime,
    });
    this.#addSpan(span);
    const { totals } = this;
    totals.fileBytes += length;
    totals.lastSeq = lastSeq;
    totals.lastTime = span.lastTime;
    totals.messages += span.messages;
    totals.storedMessages += span.messages;
    totals.bytes += span.bytes;
    totals.storedBytes += span.bytes;
    totals.nextExpiry = Math.min(totals.nextExpiry, span.nextExpiry);
    totals.oldestSkewed = Math.min(totals.oldestSkewed, span.oldestSkewed);
    if (span.messages > 0) totals.codecs = withCodec(totals.codecs, codec, shrank);
    const batchId = records.findLast((record): record is IdRecord => record.type === "batchId");
    totals.idsBefore = Math.max(added.idsBefore, batchId ? batchId.time + 1 : 0) || totals.idsBefore;
    totals.lastDeliverAt = Math.max(totals.lastDeliverAt, added.lastDeliverAt);
  }

  async read(span: Span, buffer?: ReadBuffer): Promise<ChunkOrDamage[]> {
    const parts: ChunkOrDamage[] = [];
    let nextSeq = span.firstSeq;
    let reason: string | undefined;
    const pieces = await this.#readFrames(span.offset, span.length, buffer?.take(span.length));
    for (const { frame, forged } of pieces) {
      if (!frame) {
        reason = forged ? "a frame is not authentic" : "a frame fails its checksum";
        continue;
      }
      const { columns } = frame.chunk;
      if (reason) parts.push({ firstSeq: nextSeq, lastSeq: columns.firstSeq - 1, reason });
      if (columns.count > 0) parts.push(frame.chunk);
      nextSeq = columns.lastSeq + 1;
      reason = undefined;
    }
    const last = pieces.at(-1);
    if (!last || last.offset + last.length < span.offset + span.length) reason = "the file is missing or cut short";
    if (reason) parts.push({ firstSeq: nextSeq, lastSeq: span.lastSeq, reason });
    return parts;
  }

  candidates(query: Query): RangeSet | undefined | Promise<RangeSet | undefined> {
    this.#index ??= new ActiveIndex(this, this.env.pacer);
    return this.#index.candidates(query);
  }

  /** Exactly the sequences stored on one subject, or undefined if some frames cannot be read. */
  seqsOn(subject: Term): Promise<RangeSet | undefined> {
    this.#index ??= new ActiveIndex(this, this.env.pacer);
    return this.#index.seqsOn(subject);
  }

  async records(): Promise<ControlRecord[]> {
    const pieces = await this.#readFrames(FIRST_FRAME_OFFSET, this.fileBytes - FIRST_FRAME_OFFSET);
    return pieces.flatMap((piece) => piece.frame?.records ?? []);
  }

  async inspect(): Promise<Damage[]> {
    await this.file.reopen();
    const damage = await this.findDamage();
    const headers = await this.readBytes(0, FIRST_FRAME_OFFSET);
    if (damage.length > 0 || headers.equals(this.emptyFile())) return damage;
    return [{ file: this.path, reason: "the header is damaged or missing", healable: true }];
  }

  /**
   * Reads the frames past those already known. A bad one is damage if a later frame or block says that it was
   * once synced, and otherwise the start of a torn tail. `next` is given for a closed block: all of it was synced.
   */
  async replay(next?: { previousLength?: number; firstSeq?: number }): Promise<Replay> {
    const start = this.fileBytes;
    const end = Math.min((await this.file.length()) ?? 0, next?.previousLength || Number.POSITIVE_INFINITY);
    const bytes = await this.readBytes(start, end - start);
    const pieces = await this.#decode(bytes, start);
    // A block gives its zeros back before the next is made, and format 1 has none.
    const mayEndInZeros = this.header.version >= 2 && !next?.previousLength;
    const dataEnd = start + (mayEndInZeros ? withoutZeroedTail(bytes, start) : bytes).length;
    let knownSyncedTo = next ? Number.POSITIVE_INFINITY : start;
    for (const { offset, length, frame, forged } of pieces) {
      knownSyncedTo = Math.max(knownSyncedTo, frame ? offset - frame.unsyncedBytes : forged ? offset + length : 0);
    }

    const replay: Replay = { records: [], damaged: false, knownSyncedTo, torn: Buffer.alloc(0) };
    let keptTo = start;
    for (const { offset, length, frame } of pieces) {
      if (!frame && offset >= Math.min(knownSyncedTo, dataEnd)) break;
      keptTo = offset + length;
      if (!frame) continue;
      const { columns, codec } = frame.chunk;
      if (offset > this.fileBytes) this.#addDamagedSpan(offset, columns.firstSeq - 1, replay);
      this.addFrame(
        { lastSeq: columns.lastSeq, records: frame.records, codec },
        columns.totals(),
        length,
        frame.shrank,
      );
      for (const record of frame.records) replay.records.push(record);
      const pause = this.env.pacer.spend(length + 1024);
      if (pause) await pause;
    }
    replay.torn = bytes.subarray(keptTo - start, dataEnd - start);
    // Nobody can say how many messages a forged last frame held. It stands for one, so that reads meet it.
    const endsForged = pieces.some(({ forged, offset }) => forged && offset >= this.fileBytes);
    const lastSeq = next?.firstSeq ? next.firstSeq - 1 : this.lastSeq + Number(endsForged);
    const length = Math.max(keptTo, next?.previousLength ?? 0);
    if (length > this.fileBytes || lastSeq > this.lastSeq) this.#addDamagedSpan(length, lastSeq, replay);
    return replay;
  }

  /** Makes the block stand for a file that is missing, so that reads up to `lastSeq` report damage. */
  markLost(lastSeq: number): void {
    this.#addDamagedSpan(0, lastSeq);
  }

  #addDamagedSpan(end: number, lastSeq: number, replay?: Replay): void {
    const range = { lastSeq: Math.max(lastSeq, this.lastSeq), records: [], codec: "none" as const };
    this.addFrame(range, totalsOf([]), Math.max(1, end - this.fileBytes), false);
    if (replay) replay.damaged = true;
  }

  #addSpan(span: Span): void {
    const spans = this.#spans;
    const looseBytes = span.offset - (spans[this.#looseFrom]?.offset ?? span.offset);
    const looseFrames = spans.length - this.#looseFrom;
    if (looseFrames >= SPAN_FRAMES || (looseFrames > 0 && looseBytes + span.length > SPAN_BYTES)) {
      if (looseFrames > 1) {
        const loose = spans.splice(this.#looseFrom);
        for (const each of loose) this.uncache(each);
        spans.push(joinSpans(loose));
      }
      this.#looseFrom = spans.length;
    }
    spans.push(span);
  }

  async #readFrames(offset: number, length: number, into?: Buffer): Promise<FramePiece[]> {
    return this.#decode(await this.readBytes(offset, length, into), offset);
  }

  async #decode(bytes: Buffer, offset: number): Promise<FramePiece[]> {
    const pieces: FramePiece[] = [];
    let reached = this.header.lastSeq;
    for (const piece of this.envelopes.split(bytes, offset) as Iterable<FramePiece>) {
      pieces.push(piece);
      if (!piece.body) continue;
      try {
        const frame = await decodeFrame(piece.body, this.env.clock);
        piece.forged = frame.chunk.columns.firstSeq <= reached;
        if (piece.forged) continue;
        piece.frame = frame;
        reached = frame.chunk.columns.lastSeq;
      } catch (error) {
        if (!isCorrupt(error)) throw error;
        piece.forged = true;
      }
      const pause = bytes.length > 8 * SPAN_BYTES && this.env.pacer.spend(piece.length + 1024);
      if (pause) await pause;
    }
    return pieces;
  }
}
