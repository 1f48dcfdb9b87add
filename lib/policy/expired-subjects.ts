// The rule of `expiryMarkerTtlMs`: a subject whose newest message expires is emptied, and is owed a marker.

import type { Entry } from "../block/columns/row.js";
import type { Transaction } from "../log/write/transaction.js";
import { SubjectFilter } from "../message/subjects.js";

/** Appends a marker on a subject to the transaction. Returns false if there is no room for one. */
export type AddMarker = (subject: string) => boolean;

/** Removes the messages that one sweep finds expired. */
export class ExpiredSubjects {
  readonly #transaction: Transaction;
  readonly #addMarker: AddMarker;
  /** Each subject's last expired message is kept until `finish`, so that it goes in the same frame as its marker. */
  readonly #last = new Map<string, Entry>();

  constructor(transaction: Transaction, addMarker: AddMarker) {
    this.#transaction = transaction;
    this.#addMarker = addMarker;
  }

  /** Takes expired messages in order of sequence. A message may be given twice. */
  add(entry: Entry): void {
    const earlier = this.#last.get(entry.subject);
    if (earlier && earlier.seq < entry.seq) this.#transaction.evict(earlier, false);
    this.#last.set(entry.subject, entry);
  }

  /** A reader has met a gap only if nothing later tells it of the subject's state: no newer message, and no marker. */
  async finish(): Promise<void> {
    const transaction = this.#transaction;
    // The markers come after every search, which would otherwise have to pass over them.
    const emptied: Entry[] = [];
    for (const entry of this.#last.values()) {
      const filter = new SubjectFilter(entry.subject);
      let isNewest = true;
      const meetNewer = (): false => {
        isNewest = false;
        return false;
      };
      // Damage may hide a newer message, which a marker would delete.
      await transaction.visit({ from: entry.seq + 1, filter, onDamage: meetNewer }, meetNewer);
      if (!isNewest) {
        transaction.evict(entry, false);
        continue;
      }
      await transaction.visit({ to: entry.seq - 1, filter }, (older) => {
        transaction.evict(older, false);
        return true;
      });
      emptied.push(entry);
    }
    for (const entry of emptied) transaction.evict(entry, entry.tombstone || !this.#addMarker(entry.subject));
  }
}
