// What stands behind the public store and its streams: the files themselves, or the process that holds them. Apart from
// what opens a store, this file is all that `shared` may take from the layers that store messages.

import type { StreamConfig, StreamSettings } from "../api/config.js";
import type { AppendOptions, Data, Message, NewMessage, RestoredMessage } from "../api/message.js";
import type { AppendResult, BatchOptions, BatchResult } from "../api/producer.js";
import type { BackupOptions, Encryption, MessageStore, Secret, StoreEvent, StoreStats } from "../api/store.js";
import type { Job, PurgeOptions, ReadOptions, Stream } from "../api/stream.js";
import type { StoreUsage } from "../api/usage.js";
import type { Leases } from "../consumer/delivery/leases.js";
import type { StoreKey } from "../crypto/store-key.js";
import type { Clock } from "../disk/clock.js";
import type { Disk, WriterLock } from "../disk/disk.js";
import type { Change } from "../log/log.js";
import type { CallId } from "../log/state/receipts.js";
import { boolean, checkOptions, checkValue, integer } from "../message/options.js";
import type { ProducerHost } from "../producer/index.js";
import type { DeletionListener } from "../queue/work-source.js";
import type { KnownRemovals } from "../stream/read/cursor.js";
import type { Append } from "../stream/write/request.js";
import type { RestoreOptions } from "../stream/write/validate.js";
import type { SnapshotSource } from "./snapshot/source.js";

export { ownerOf } from "../consumer/consumer.js";
export { DeliveredMessage, type Lease } from "../consumer/delivery/delivered-message.js";
export { RECEIPT_LIFE_MS } from "../log/state/receipts.js";
export { checkConfig } from "../policy/config.js";
export { checkReadOptions } from "../stream/read/cursor.js";
export type { SnapshotWriter } from "./snapshot/snapshot.js";
export { SnapshotSource } from "./snapshot/source.js";
export type { Append, CallId, KnownRemovals, Leases, RestoreOptions };

/** The calls are described on `FileStore`, which has checked their arguments. */
export interface StoreBackend extends Pick<MessageStore, "streamNames" | "deleteStream" | "close"> {
  /** Without `fields`, the stream must exist. It gives the same object for as long as the stream is open. */
  stream(name: string, fields?: StreamConfig, configIfNew?: StreamConfig): Promise<StreamBackend>;
  stats(): Promise<StoreStats>;
  usage(): Promise<StoreUsage>;
  backup(toDir: string, options?: BackupOptions): Promise<void>;
  /** Each caller keeps a source of its own, which ends with the store. */
  snapshots(): SnapshotSource;
  site(): StoreSite;
  rotateKey(next: Secret): Promise<void>;
  encrypt(encryption: Encryption, options?: Job): Promise<void>;
}

/** Where an opener runs, for work that goes on beside it. */
export interface StoreSite {
  readonly dir: string;
  readonly disk: Disk;
  readonly clock: Clock;
  readonly closing: AbortSignal;
  key(): StoreKey | undefined;
  /** Tells this opener's `onEvent`. */
  emit(event: StoreEvent): void;
  /** Only a shared store has it. It throws `LOCKED` while another opener has the lock of this name. */
  lock?(name: string): Promise<WriterLock>;
}

type Lookups = "last" | "subjects" | "state" | "usage";
type Maintenance = "update" | "flush" | "seal" | "compact" | "reclaim" | "recompress" | "verify" | "repair";
type Consumers = "consumer" | "consumerNames" | "deleteConsumer";
type Schedules = "schedule" | "unschedule" | "schedules";

/**
 * The calls are described on `Stream`, which has checked their arguments, and may throw as well as reject. Only messages
 * and their options, and the options of a read or a purge, are checked here, as they are copied. A change with a
 * `CallId` is made once, however often it is repeated.
 */
export interface StreamBackend extends Pick<Stream, "name" | "id" | Lookups | Maintenance | Consumers | Schedules> {
  readonly configInForce: StreamSettings;
  readonly clock: Clock;
  readonly isReadOnly: boolean;
  /** Once the stream has started to close, this is the error that calls get. */
  readonly closeReason: Error | undefined;
  /** A close awaits this while `appendBatch` still works, so that producers can finish. */
  beforeClose: (() => Promise<unknown>) | undefined;
  append(subject: string, data: Data, options?: AppendOptions, callId?: CallId): Promise<AppendResult>;
  appendBatch(messages: NewMessage[], options?: BatchOptions, callId?: CallId): Promise<BatchResult>;
  restore(messages: RestoredMessage[], options?: RestoreOptions, callId?: CallId): Promise<void>;
  delete(seq: number, options?: { erase?: boolean }, callId?: CallId): Promise<boolean>;
  purge(options: PurgeOptions, callId?: CallId): Promise<number>;
  raiseEpoch: ProducerHost["raiseEpoch"];
  get(seq: number): Message | Promise<Message | undefined>;
  cursor(options: ReadOptions | undefined): Cursor;
  /** Present if another process moves the dead letters, so that the calls of all its clients take turns. */
  redrive?: Stream["redrive"];
}

export interface CursorPage {
  messages: Message[];
}

/** One pass of `read`. Bad options are reported by its first step. */
export interface Cursor<Page extends CursorPage = CursorPage> {
  /** Whether it is known, without a call of `next`, that there are no more pages. */
  readonly isAtEnd: boolean;
  /** Returns the next page that has messages, or undefined at the end. */
  next(): Promise<Page | undefined>;
  /** Whether a message of the last page may still be handed over. */
  isCurrent(page: Page, seq: number): boolean;
  /** Goes back, so that the messages of the last page are read again from this index on, which is not 0. */
  rewind(page: Page, at: number): void;
  stop(): void;
}

export interface ResumablePage extends CursorPage {
  next: number;
  expiresAt: number;
  /** While this holds, `isCurrent` gives the same answer for all of its messages. */
  readonly isUntouched: boolean;
}

/** A cursor that tells enough of its progress for another to go on from there. It can also `rewind` a whole page. */
export interface ResumableCursor extends Cursor<ResumablePage> {
  /** The page may be `scale` times the usual size. */
  next(scale?: number): Promise<ResumablePage | undefined>;
  readonly known: KnownRemovals | undefined;
  /** While a follower waits, this is the first sequence that it has not ruled out. */
  readonly waitsAt: number | undefined;
  /** Is called each time that a follower has come to the end of the log, and is about to wait. */
  onWait: (() => void) | undefined;
}

/** A stream whose files this process has open, with what the holder of a shared store needs to serve it. */
export interface LocalStreamBackend extends StreamBackend {
  /** Aborts, with `CLOSED`, when the stream starts to close. */
  readonly closing: AbortSignal;
  /** The last sequence, and the last that was removed in a way that a reader would call a gap. */
  readonly extent: { readonly lastSeq: number; readonly gapSeq: number };
  /** `known` is given if the cursor goes on with a read that another began. */
  cursor(options: ReadOptions | undefined, known?: KnownRemovals): ResumableCursor;
  /**
   * Stores separate appends as one request, which costs far less than one each. It returns undefined, and does
   * nothing, if any of them could be refused without the others.
   */
  appendRun(appends: Append[], callId: CallId): Promise<BatchResult> | undefined;
  /** Resolves when the appends that have been acknowledged are in the file, if perhaps not synced. */
  drain(): Promise<void>;
  /** Returns a promise if `extent` is behind what a caller has been told. */
  catchUp(): Promise<void> | undefined;
  /** Calls back at each change of the stream, until the function returned is called. */
  watch(listener: (change: Change) => void): () => void;
  watchDeletions(listener: DeletionListener): () => void;
  /** Returns undefined if there is no such consumer, or its state is damaged. */
  leasesOf(consumer: string): Leases | undefined;
  /** Forgets the receipts of a client that will repeat nothing. */
  forgetClient(client: string): void;
}

export const SEQUENCE = integer(0);

export function checkDelete(seq: number, options: { erase?: boolean } | undefined): void {
  checkValue(seq, SEQUENCE, "sequence");
  checkOptions(options, { erase: boolean }, "the options of delete");
}
