// Sweeps expired messages, and appends the tombstones that `expiryMarkerTtlMs` asks for when there is room for them.

import type { Log } from "../log/log.js";
import { WritableLog } from "../log/writable-log.js";
import type { Transaction } from "../log/write/transaction.js";
import { encodeHeaders, MARKER_REASON } from "../message/headers.js";
import type { Policies } from "../policy/policies.js";
import { place } from "./write/place.js";
import { measureRow } from "./write/validate.js";

/** For how long a restore, or a write that met a full disk, is taken to be still the state of things. */
const PAUSE_MS = 10_000;
const FRAME_BYTES = 64 * 1024;
const HEADERS = encodeHeaders({ [MARKER_REASON]: "MaxAge" });
/** The subject had a message, so it gets its marker even if the stream's rules have changed since. */
const NO_RULES = { subjects: undefined, maxMessageSize: Number.POSITIVE_INFINITY };

export class ExpiryMarkers {
  readonly #log: Log;
  readonly #hasRoom: (addedBytes: number) => boolean;
  #restoredAt = Number.NEGATIVE_INFINITY;
  #diskWasFullAt = Number.NEGATIVE_INFINITY;

  /** `hasRoom` tells whether the disk budgets allow a transaction that adds so many bytes. */
  constructor(log: Log, hasRoom: (addedBytes: number) => boolean) {
    this.#log = log;
    this.#hasRoom = hasRoom;
  }

  /** A marker would take a sequence that the next restored message needs, so sweeps wait until the restores end. */
  noteRestore(now: number): void {
    this.#restoredAt = now;
  }

  noteRestoreEnded(): void {
    this.#restoredAt = Number.NEGATIVE_INFINITY;
  }

  /** Expiry may be what frees the disk, so the next sweeps go without markers. */
  noteFullDisk(): void {
    this.#diskWasFullAt = this.#log.env.clock.now();
  }

  /** Removes what has expired. It does so without markers in a stream that asks for none. */
  async sweep(transaction: Transaction, { expiry }: Policies, now: number): Promise<void> {
    const { markerTtlMs } = expiry;
    if (markerTtlMs === undefined) return expiry.sweep(transaction, now);
    // The writing process appends the markers, and a read-only one sees them then.
    if (!(this.#log instanceof WritableLog)) return expiry.sweep(transaction, now, () => true);
    // Reads skip expired messages, so a sweep can wait until its markers can be appended.
    if (this.#log.mustRotate || Math.abs(now - this.#restoredAt) < PAUSE_MS) return;

    const diskIsFull = Math.abs(now - this.#diskWasFullAt) < PAUSE_MS;
    let frameBytes = 0;
    let missedAny = false;
    await expiry.sweep(transaction, now, (subject) => {
      const row = measureRow(subject, null, { headers: HEADERS, ttlMs: markerTtlMs }, NO_RULES);
      if (missedAny) return false;
      missedAny = diskIsFull || !this.#hasRoom(transaction.addedBytes + row.size);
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
