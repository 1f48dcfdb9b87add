// Writes transactions at the end of the active block, syncs them, and starts the next block.

import type { CompressionSetting } from "../../block/compression.js";
import { encodeFrame } from "../../block/frame.js";
import { HEADER_BYTES, newHeader } from "../../block/header.js";
import { totalsOf } from "../../block/span.js";
import { FORMAT_VERSION } from "../../block/version.js";
import { AppendFile } from "../../disk/append-file.js";
import { borrow } from "../../disk/buffers.js";
import type { CancelTimer } from "../../disk/clock.js";
import { asStoreError, codeOf } from "../../message/errors.js";
import { invariant } from "../../util/invariant.js";
import { ActiveBlock } from "../blocks/active-block.js";
import type { StreamEnv } from "../environment.js";
import type { LogSettings } from "../settings.js";
import type { Catalog } from "../state/catalog.js";
import { type ControlState, idRecordOf } from "../state/control-state.js";
import type { Transaction } from "./transaction.js";

// With interval sync, this much starts a sync early: it is all held in memory until then.
const EARLY_SYNC_BYTES = 1024 * 1024;
// Thousands of small commits may be held until then, and those are better packed into shared memory.
const LEAST_BORROWED_BYTES = 4096;

interface EncodedFrame {
  parts: Uint8Array[];
  shrank: boolean;
  /** Of its envelope, within the write. */
  start: number;
  length: number;
}

/** Commits and rotations come one at a time. */
export class Writer {
  /** Bytes written since the log was opened. */
  written = 0;
  /** The syncs that have made commits durable since then. */
  syncs = 0;
  /** Nothing more may go into the active block: its file is unfit or of an older format, or a next block may already vouch for its length. */
  mustRotate: boolean;
  readonly #env: StreamEnv;
  readonly #catalog: Catalog;
  readonly #controlState: ControlState;
  readonly #settings: LogSettings;
  /** Undefined while the active block's file is unfit to append to. */
  #file: AppendFile | undefined;
  #durableSeq: number;
  /** Commits that held records, and how many of them are known to be durable. */
  #recordCommits = 0;
  #durableRecordCommits = 0;
  #cancelTimer: CancelTimer | undefined;
  #syncingEarly = false;
  #closed = false;

  /** `activeHead` is the start of the active block's file, or undefined if the file is unfit to append to. */
  constructor(
    env: StreamEnv,
    catalog: Catalog,
    controlState: ControlState,
    settings: LogSettings,
    activeHead: Uint8Array | undefined,
  ) {
    this.#env = env;
    this.#catalog = catalog;
    this.#controlState = controlState;
    this.#settings = settings;
    // A file holds only what its own format version describes.
    this.mustRotate = !activeHead || catalog.active.header.version < FORMAT_VERSION;
    this.#file = activeHead && this.#openActive(activeHead);
    this.#durableSeq = catalog.lastSeq;
  }

  /** Whether messages up to `seq`, and every removal so far, would survive a power cut. */
  isDurable(seq: number): boolean {
    return seq <= this.#durableSeq && this.#recordCommits === this.#durableRecordCommits;
  }

  /** Makes one write and, if `durable`, one sync. The catalog changes only if they succeed. */
  async commit(transaction: Transaction, durable: boolean): Promise<void> {
    const { active } = this.#catalog;
    const file = this.#file;
    invariant(file, "a block that is unfit to append to is rotated before the next commit");
    const { bytes, frames } = await this.#encode(transaction, file);
    await file.append(bytes, durable, () => this.#zeroLimit(transaction));

    for (const [at, frame] of transaction.frames.entries())
      active.addFrame(frame, totalsOf(frame.rows), frames[at].length, frames[at].shrank);
    this.#record(transaction);
    this.written += bytes.length;
    if (durable) this.#markDurable(this.#catalog.lastSeq, this.#recordCommits);
    else this.#syncInTime();
  }

  /** Makes all that is committed durable. */
  async sync(): Promise<void> {
    const [lastSeq, recordCommits] = [this.#catalog.lastSeq, this.#recordCommits];
    await this.#file?.sync();
    this.#markDurable(lastSeq, recordCommits);
  }

  /** Throws unless the active block's file is still the one at its path, and so the stream's folder too. */
  async checkInPlace(): Promise<void> {
    await this.#file?.checkInPlace();
  }

  /** Cuts off the active block's zeroed tail. */
  async giveBackZeros(): Promise<void> {
    await this.#file?.giveBackZeros();
  }

  /** Closes the active block, to be sealed with `setting`, and starts the next, whose time is at least `lastTime`. */
  async rotate(setting: CompressionSetting, lastTime: number): Promise<void> {
    const { files, protection, id } = this.#env;
    const catalog = this.#catalog;
    const { active: full, lastSeq, floor, gapSeq } = catalog;
    // Invariant: a block is synced before the next exists, so only the newest can have a torn tail.
    await this.#file?.finish();
    this.#markDurable(lastSeq, this.#recordCommits);
    const number = full.header.lastNumber + 1;
    const position = {
      number,
      lastNumber: number,
      firstSeq: lastSeq + 1,
      lastSeq,
      lastTime: Math.max(lastTime, full.lastTime),
      floor,
      gapSeq,
      previousLength: full.fileBytes,
    };
    const next = new ActiveBlock(this.#env, newHeader("active", id, protection, position), setting);
    const emptyFile = next.emptyFile();
    await files.replace(next.path, emptyFile, {
      onRenamed: () => {
        this.mustRotate = true;
      },
    });
    const closing = this.#file?.close();
    full.useSetting(setting);
    catalog.add(next);
    this.#file = this.#openActive(emptyFile.subarray(0, HEADER_BYTES));
    this.mustRotate = false;
    await closing;
    await this.open();
  }

  /** Opens the active block, which is known by its descriptor from then on. It never rejects. */
  async open(): Promise<void> {
    await this.#file?.open();
  }

  async close(): Promise<void> {
    this.#closed = true;
    this.#cancelTimer?.();
    await this.#file?.close();
  }

  /** The transaction's frames for the end of the file. The bytes may be borrowed. */
  async #encode(transaction: Transaction, file: AppendFile): Promise<{ bytes: Buffer; frames: EncodedFrame[] }> {
    const { clock, pacer } = this.#env;
    const { envelopes } = this.#catalog.active;
    const isLong = transaction.frames.length > 8;
    const frames: EncodedFrame[] = [];
    let end = 0;
    for (const frame of transaction.frames) {
      const { parts, shrank } = await encodeFrame(frame, file.unsyncedBytes + end, clock);
      const length = envelopes.sizeOf(parts);
      frames.push({ parts, shrank, start: end, length });
      end += length;
      if (isLong) await pacer.spend(length / 2);
    }
    const bytes = end < LEAST_BORROWED_BYTES ? Buffer.allocUnsafe(end) : borrow(end);
    for (const { parts, start, length } of frames) {
      envelopes.wrap(parts, file.length + start, bytes.subarray(start, start + length));
      if (isLong) await pacer.spend(length / 2);
    }
    return { bytes, frames };
  }

  #openActive(head: Uint8Array): AppendFile {
    const { files, clock, syncMode } = this.#env;
    const { active } = this.#catalog;
    const onReplaced = (): void => void active.file.reopen();
    return new AppendFile(files, clock, active.path, { length: active.fileBytes, head, syncMode, onReplaced });
  }

  #zeroLimit(transaction: Transaction): number {
    const { blockSize, room } = this.#settings;
    return Math.min(blockSize, room.forZeros(transaction.rows.length > 0));
  }

  #record(transaction: Transaction): void {
    const { active } = this.#catalog;
    for (const { rows, records } of transaction.frames) {
      for (const row of active.idsBefore > 0 ? rows : []) {
        const record = idRecordOf(row);
        if (record) this.#controlState.apply(record, active.number);
      }
      for (const record of records) {
        if (record.type === "removal") this.#catalog.markRemoved(record, active);
        else this.#controlState.apply(record, active.number);
      }
      if (records.length > 0) this.#recordCommits++;
    }
    transaction.apply();
  }

  #markDurable(lastSeq: number, recordCommits: number): void {
    if (lastSeq > this.#durableSeq || recordCommits > this.#durableRecordCommits) this.syncs++;
    this.#durableSeq = Math.max(this.#durableSeq, lastSeq);
    this.#durableRecordCommits = Math.max(this.#durableRecordCommits, recordCommits);
  }

  #syncInTime(): void {
    if (this.#closed || !this.#file) return;
    if (this.#file.unsyncedBytes >= EARLY_SYNC_BYTES && !this.#syncingEarly) {
      this.#syncingEarly = true;
      void this.#syncInBackground().then((synced) => {
        this.#syncingEarly = !synced;
      });
    }
    this.#cancelTimer ??= this.#env.clock.after(this.#env.syncIntervalMs ?? 0, () => {
      this.#cancelTimer = undefined;
      void this.#syncInBackground().then((synced) => {
        this.#syncingEarly &&= !synced;
      });
    });
  }

  async #syncInBackground(): Promise<boolean> {
    try {
      await this.sync();
      return true;
    } catch (error) {
      this.#env.emit({ type: "error", stream: this.#env.name, error: asStoreError(error, "syncing") });
      // No later sync can succeed if the file has gone. Appends must then meet the refusal before they are acknowledged.
      if (this.#file?.isLost || codeOf(error) === "LOCKED") this.mustRotate = true;
      else this.#syncInTime();
      return false;
    }
  }
}
