// Sweeps expired messages, and appends the tombstones that `expiryMarkerTtlMs` asks for when there is room for them.

import type { Row } from "../block/columns/row.js";
import type { WritableLog } from "../log/writable-log.js";
import type { Transaction } from "../log/write/transaction.js";
import { encodeHeaders, MARKER_REASON } from "../message/headers.js";
import type { Policies } from "../policy/policies.js";
import type { Account } from "../space/account.js";
import { measureRow } from "./write/validate.js";

/** For how long a restore, or a write that met a full disk, is taken to be still the state of things. */
const PAUSE_MS = 10_000;
const FRAME_BYTES = 64 * 1024;
const HEADERS = encodeHeaders({ [MARKER_REASON]: "MaxAge" });
/** The subject had a message, so it gets its marker even if the stream's rules have changed since. */
const NO_RULES = { subjects: undefined, maxMessageSize: Number.POSITIVE_INFINITY };

/** What it takes to append markers. A read-only store has none of it. */
interface MarkerWriter {
  log: WritableLog;
  account: Account;
  place(transaction: Transaction, rows: readonly Row[], now: number): void;
}

export class ExpiryMarkers {
  readonly #writer: MarkerWriter | undefined;
  #restoredAt = Number.NEGATIVE_INFINITY;
  #diskWasFullAt = Number.NEGATIVE_INFINITY;

  constructor(writer?: MarkerWriter) {
    this.#writer = writer;
  }

  /** A marker would take a sequence that the next restored message needs, so sweeps wait until the restores end. */
  noteRestore(now: number): void {
    this.#restoredAt = now;
  }

  noteRestoreEnded(): void {
    this.#restoredAt = Number.NEGATIVE_INFINITY;
  }

  /** Expiry may be what frees the disk, so the next sweeps go without markers. */
  noteFullDisk(now: number): void {
    this.#diskWasFullAt = now;
  }

  /** Removes what has expired. It does so without markers in a stream that asks for none. */
  async sweep(transaction: Transaction, { expiry }: Policies, now: number): Promise<void> {
    const { markerTtlMs } = expiry;
    if (markerTtlMs === undefined) return expiry.sweep(transaction, now);
    // The writing process appends the markers, and a read-only one sees them then.
    if (!this.#writer) return expiry.sweep(transaction, now, () => true);
    const { log, account, place } = this.#writer;
    // Reads skip expired messages, so a sweep can wait until its markers can be appended.
    if (log.mustRotate || Math.abs(now - this.#restoredAt) < PAUSE_MS) return;

    const diskIsFull = Math.abs(now - this.#diskWasFullAt) < PAUSE_MS;
    let frameBytes = 0;
    let missedAny = false;
    await expiry.sweep(transaction, now, (subject) => {
      const row = measureRow(subject, null, { headers: HEADERS, ttlMs: markerTtlMs }, NO_RULES);
      if (missedAny) return false;
      missedAny = diskIsFull || !account.forMarkers(transaction.addedBytes + row.size);
      if (missedAny) {
        transaction.appendGap();
        return false;
      }
      if (frameBytes >= FRAME_BYTES) {
        transaction.cutFrame();
        frameBytes = 0;
      }
      frameBytes += row.size;
      place(transaction, [row], now);
      return true;
    });
  }
}
