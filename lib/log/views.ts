// The log's state as the rest of the library sees it. Nothing here can change it: only `log/` does that.

import type { Damage } from "../api/stream.js";
import type { ChunkOrDamage } from "../block/chunk.js";
import type { CompressionSetting } from "../block/compression.js";
import type { ControlRecord } from "../block/control-record.js";
import type { FileHeader } from "../block/header.js";
import type { Deadlines, Span } from "../block/span.js";
import type { SubjectFilter } from "../message/subjects.js";
import type { ReadonlyRangeSet } from "../util/range-set.js";
import type { ReadBuffer } from "./blocks/read-buffer.js";

/** One block file. A file that replaces it is another block. */
export interface BlockView {
  readonly sealed: boolean;
  readonly header: Readonly<FileHeader>;
  readonly path: string;
  readonly number: number;
  readonly firstSeq: number;
  readonly lastSeq: number;
  readonly lastTime: number;
  /** The compression that the block was sealed with, or will be. */
  readonly setting: CompressionSetting;
  readonly fileBytes: number;
  /** The part of `fileBytes` that is the index of subjects and keys. */
  readonly indexBytes: number;
  /** The codecs in the file, as the set of bits that `withCodec` builds. */
  readonly codecs: number;
  /** The live messages that can be read, and their logical bytes. */
  readonly messages: number;
  readonly bytes: number;
  /** All the messages in the file, removed or not, and their logical bytes. */
  readonly storedMessages: number;
  readonly storedBytes: number;
  /** No `ttlMs` of a live message here runs out before this time. */
  readonly nextExpiry: number;
  /** No live message here whose timestamp was ahead of the clock arrived before this time. */
  readonly oldestSkewed: number;
  /** Every message id and batch id here arrived before this time. It is 0 if there are none. */
  readonly idsBefore: number;
  /** Every message here is due by this time. It is 0 if none was delayed. */
  readonly lastDeliverAt: number;
  /** The block's removed messages, apart from those that are simply below the floor. */
  readonly dead: ReadonlyRangeSet;
  /** What reads have found wrong with the file. */
  readonly damage: readonly Damage[];
  /** The live totals have to be recomputed before they are trusted. */
  readonly totalsAreStale: boolean;
  /** The file has been replaced or unlinked, so whoever was reading it must look in the catalog again. */
  readonly retired: boolean;

  /** The block's spans, if getting them needs no read. */
  knownSpans(): readonly Readonly<Span>[] | undefined;
  spans(): Promise<readonly Readonly<Span>[]>;
  /**
   * Reads a span, past the cache. Bad bytes come back as damaged ranges; only a failing disk throws.
   * If `buffer` is given, the chunks are good only until it is ended.
   */
  read(span: Span, buffer?: ReadBuffer): Promise<ChunkOrDamage[]>;
  /** The control records in the file, or undefined if they are damaged. */
  records(): Promise<ControlRecord[] | undefined>;
  /** Gives fewer bytes than asked for at the end of the file, and none if the file is missing. */
  readBytes(offset: number, length: number): Promise<Buffer>;
  /** False only if no message in the file, removed or not, has a matching subject and key. */
  mayMatch(filter: SubjectFilter | undefined, key?: string): Promise<boolean>;
  /** Checks every byte on disk, and changes nothing. */
  inspect(): Promise<Damage[]>;
  /** Whether the block has lost something that was not removed anyway. Only `repair` may then rewrite it. */
  hasLoss(floor: number): boolean;
  isLoss(damage: Damage, floor: number): boolean;
}

/** The block that takes appends. */
export interface ActiveBlockView extends BlockView {
  readonly isEmpty: boolean;
  knownSpans(): readonly Readonly<Span>[];
}

/** The blocks of a log, and which of their messages live. It shows only what has been written. */
export interface CatalogView {
  /** In order. Their sequence ranges meet, except below the floor. The last is always the active block. */
  readonly blocks: readonly BlockView[];
  readonly active: ActiveBlockView;
  /** Every block but the active one. It is a copy, so the path of an append or a rotation must not ask for it. */
  readonly closed: readonly BlockView[];
  /** The closed blocks that are not sealed yet, in order. */
  readonly unsealed: readonly BlockView[];
  readonly lastSeq: number;
  /** Every sequence below this one is removed. */
  readonly floor: number;
  /** The highest sequence that limits, a purge or tombstone expiry took. */
  readonly gapSeq: number;
  readonly messages: number;
  readonly bytes: number;
  /** No live message has an earlier timestamp. It is only a bound, which expiry tightens. */
  readonly oldestTime: number;
  /** No `ttlMs` of a live message runs out before this time. */
  readonly nextExpiry: number;
  /** No live message whose timestamp was ahead of the clock arrived before this time. */
  readonly oldestSkewed: number;
  /** This rises whenever blocks come or go. */
  readonly revision: number;
  /** This rises with every record of a removal. */
  readonly removalCount: number;

  /** The position in `blocks` of the first block that reaches `seq`, or else of the active block. */
  positionOf(seq: number): number;
  blockAt(seq: number): BlockView;
  /** The blocks in which either deadline is at or before its cutoff, in order. */
  blocksDueBy(cutoffs: Deadlines): BlockView[];
}
