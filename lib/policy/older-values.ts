// In a compacted stream, a key's newest message takes the older ones with it when it goes. A pass may have removed them
// already, and the key's value must not depend on that.

import type { Entry } from "../block/columns/row.js";
import type { Transaction } from "../log/write/transaction.js";
import { SubjectFilter } from "../message/subjects.js";
import { identityOf } from "./compaction.js";

// Looking up one key costs about as much as reading this many messages in order.
const MESSAGES_A_LOOKUP = 256;

/**
 * Gives `remove` the entries, and the older messages of each key that they leave with no newer one, in order of sequence.
 * All is read before anything is removed, so a read that fails uncovers no value.
 */
export async function removeWithOlderValues(
  transaction: Transaction,
  entries: readonly Entry[],
  remove: (entry: Entry, isOlderValue: boolean) => void,
): Promise<void> {
  const going = new Set(entries.map(({ seq }) => seq));
  // A pass has left nothing older behind the messages that it has examined.
  const cleanSeq = transaction.controlState.compaction?.cleanSeq ?? 0;
  const newest = new Map<string, Entry>();
  for (const entry of entries) {
    const identity = identityOf(entry.subject, entry.key);
    if (entry.seq > (newest.get(identity)?.seq ?? cleanSeq)) newest.set(identity, entry);
  }

  const older: Entry[] = [];
  const meet = (entry: Entry): void => {
    const identity = identityOf(entry.subject, entry.key);
    const last = newest.get(identity);
    if (!last || going.has(entry.seq)) return;
    if (entry.seq > last.seq) newest.delete(identity);
    else older.push(entry);
  };
  if (newest.size > Math.max(1, transaction.messages / MESSAGES_A_LOOKUP)) {
    await transaction.visit({ reverse: true }, (entry) => {
      meet(entry);
      return newest.size > 0;
    });
  } else {
    for (const [identity, { subject, key }] of newest) {
      await transaction.visit({ reverse: true, filter: new SubjectFilter(subject), key }, (entry) => {
        meet(entry);
        return newest.has(identity);
      });
    }
  }
  for (const entry of [...older, ...entries].sort((a, b) => a.seq - b.seq)) remove(entry, !going.has(entry.seq));
}
