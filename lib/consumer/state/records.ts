// Encodes a consumer's ack state as journal records, and replays those records.
//
// A journal is one snapshot followed by changes, or one placeholder. Numbers are varints. Each list is a
// count and then items in ascending order, whose sequences are gaps from the one before.
//
//   snapshot     | 5 | settings as JSON text | id | deferred | exhausted | initialSeqsTo | initialSeqs | progress |
//                | 6 | the same, with madeDue after exhausted; it is used only if that set has members
//   changes      | 2 | progress |
//   placeholder  | 3: vacant |   or   | 4: deleted |
//
//   progress  | next | delivered | readAheadTo | entries |
//   entry     | gap | 0: settled |            | gap | 1: leased  | count |
//             | gap | 3: exhausted |          | gap | 2: waiting | count | dueAt | waitMs |
//             | gap | 4: deferred |
//
// If the message has been released, 128 is added to the state 1 or 2, and the number of releases comes before the count.
//
// A snapshot of format 1 begins with 1, and has no id, deferred or exhausted. The name then serves as the id.

import { ByteReader, ByteWriter, malformed } from "../../util/bytes.js";
import { AckState } from "./ack-state.js";

const [FORMAT_1_SNAPSHOT, CHANGES, SNAPSHOT, SNAPSHOT_WITH_MADE_DUE] = [1, 2, 5, 6];
const PLACEHOLDERS = { vacant: 3, deleted: 4 };
const [SETTLED, LEASED, WAITING, EXHAUSTED, DEFERRED] = [0, 1, 2, 3, 4];
const RELEASED = 128;

/**
 * A placeholder stands in for a consumer's state. `"vacant"` means that repair gave the state up. `"deleted"` means that the
 * consumer was deleted, and that the messages which only it needed may still have to be removed.
 */
export type Placeholder = keyof typeof PLACEHOLDERS;

export function placeholderRecord(placeholder: Placeholder): Uint8Array {
  return Uint8Array.of(PLACEHOLDERS[placeholder]);
}

/** Encodes the whole ack state, which then counts as unchanged. */
export function takeSnapshot(ackState: AckState): Uint8Array {
  ackState.pruneMadeDue();
  const kind = ackState.madeDue.size > 0 ? SNAPSHOT_WITH_MADE_DUE : SNAPSHOT;
  const writer = new ByteWriter().u8(kind).text(JSON.stringify(ackState.settings)).text(ackState.id);
  ackState.deferred.write(writer);
  ackState.exhausted.write(writer);
  if (kind === SNAPSHOT_WITH_MADE_DUE) ackState.madeDue.write(writer);
  writer.varint(ackState.initialSeqsTo);
  writeSequences(writer, ackState.initialSeqsFrom(ackState.next), () => {});
  return writeProgress(writer, ackState, [...ackState.pending.keys()]);
}

/** Encodes the changes to the ack state since the last record. The state then counts as unchanged. */
export function takeChanges(ackState: AckState): Uint8Array {
  return writeProgress(new ByteWriter().u8(CHANGES), ackState, ackState.changedSeqs());
}

/** Rebuilds the ack state, or returns the journal's placeholder. Throws `CORRUPT` for records that make no sense. */
export function replay(name: string, records: Uint8Array[]): AckState | Placeholder {
  const first = new ByteReader(records[0] ?? new Uint8Array());
  const kind = first.u8();
  if (kind === PLACEHOLDERS.vacant) return "vacant";
  if (kind === PLACEHOLDERS.deleted) return "deleted";
  if (![FORMAT_1_SNAPSHOT, SNAPSHOT, SNAPSHOT_WITH_MADE_DUE].includes(kind))
    throw malformed("a consumer's journal does not begin with a snapshot");
  const ackState = ackStateWith(name, first.text());
  if (kind !== FORMAT_1_SNAPSHOT) {
    ackState.id = first.text();
    ackState.deferred.read(first);
    ackState.exhausted.read(first);
  }
  if (kind === SNAPSHOT_WITH_MADE_DUE) ackState.madeDue.read(first);
  ackState.initialSeqsTo = first.varint();
  readSequences(first, (seq) => ackState.initialSeqs.push(seq));
  readProgress(first, ackState);
  for (const record of records.slice(1)) {
    const reader = new ByteReader(record);
    if (reader.u8() !== CHANGES) throw malformed("a consumer's journal holds a record of an unknown kind");
    readProgress(reader, ackState);
  }
  return ackState;
}

function ackStateWith(id: string, json: string): AckState {
  try {
    return new AckState(id, JSON.parse(json));
  } catch {
    throw malformed("a consumer's settings cannot be read");
  }
}

function writeProgress(writer: ByteWriter, ackState: AckState, seqs: number[]): Uint8Array {
  writer.varint(ackState.next).varint(ackState.delivered).varint(ackState.readAheadTo);
  seqs.sort((a, b) => a - b);
  writeSequences(writer, seqs, (seq) => {
    const entry = ackState.pending.get(seq);
    if (!entry)
      return void writer.u8(ackState.deferred.has(seq) ? DEFERRED : ackState.exhausted.has(seq) ? EXHAUSTED : SETTLED);
    entry.recorded = true;
    const state = entry.state === "waiting" ? WAITING : LEASED;
    if (entry.releases === 0) writer.u8(state);
    else writer.u8(RELEASED + state).varint(entry.releases);
    writer.varint(entry.count);
    if (state === WAITING) writer.varint(clamped(entry.dueAt)).varint(clamped(entry.waitMs));
  });
  ackState.markRecorded();
  return writer.finish();
}

function readProgress(reader: ByteReader, ackState: AckState): void {
  ackState.next = reader.varint();
  ackState.delivered = reader.varint();
  ackState.readAheadTo = reader.varint();
  readSequences(reader, (seq) => {
    const byte = reader.u8();
    const wasReleased = byte === RELEASED + LEASED || byte === RELEASED + WAITING;
    const state = wasReleased ? byte - RELEASED : byte;
    if (state > DEFERRED) throw malformed("a consumer's journal gives a message an unknown state");
    if (state === EXHAUSTED) ackState.exhausted.add(seq);
    else ackState.exhausted.delete(seq);
    if (state === DEFERRED) ackState.deferred.add(seq);
    else ackState.deferred.delete(seq);
    if (state !== LEASED && state !== WAITING) return ackState.untrack(seq);
    const entry = ackState.track(seq);
    entry.recorded = true;
    entry.state = state === LEASED ? "interrupted" : "waiting";
    if (wasReleased) entry.releases = reader.varint();
    entry.count = reader.varint();
    if (state === LEASED) return;
    entry.dueAt = reader.varint();
    entry.waitMs = reader.varint();
  });
}

function clamped(ms: number): number {
  return Math.min(Math.max(ms, 0), Number.MAX_SAFE_INTEGER);
}

function writeSequences(writer: ByteWriter, seqs: number[], writeRest: (seq: number) => void): void {
  let previous = 0;
  writer.list(seqs, (seq) => {
    writer.varint(seq - previous);
    previous = seq;
    writeRest(seq);
  });
}

function readSequences(reader: ByteReader, readRest: (seq: number) => void): void {
  for (let left = reader.count(), seq = 0; left > 0; left--) {
    seq += reader.varint();
    readRest(seq);
  }
}
