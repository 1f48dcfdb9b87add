// Replays the records of a consumer's journal, as docs/format.md describes them.

import assert from "node:assert/strict";
import { Cursor, times } from "./values.js";

const STATES = ["settled", "leased", "waiting", "exhausted", "deferred"];

/** Returns the settings, the position and the state of each message that is not settled; or else the marker. */
export function readJournal(records, name) {
  const [first, ...changes] = records.map((record) => new Cursor(record));
  const kind = first.u8();
  if (kind === 3 || kind === 4) return { marker: kind === 3 ? "vacant" : "deleted" };
  assert.ok([1, 5, 6].includes(kind));
  const journal = { kind, settings: JSON.parse(first.text()), id: name, entries: {} };
  if (kind !== 1) {
    journal.id = first.text();
    for (const state of ["deferred", "exhausted"]) for (const seq of readSet(first)) journal.entries[seq] = { state };
  }
  if (kind === 6) Object.assign(journal, { madeDue: readSet(first) });
  journal.picksTo = first.varint();
  journal.picks = readSequences(first, (seq) => seq);
  readProgress(first, journal);
  for (const cursor of changes) {
    assert.equal(cursor.u8(), 2);
    readProgress(cursor, journal);
  }
  return journal;
}

function readSet(cursor) {
  let end = 0;
  const readRun = () => {
    const [first, length] = [end + cursor.varint(), cursor.varint()];
    assert.ok(length <= 1024);
    end = first + length;
    return times(length, (at) => first + at);
  };
  return cursor.list(readRun).flat();
}

function readSequences(cursor, readRest) {
  let seq = 0;
  return cursor.list(() => {
    seq += cursor.varint();
    return readRest(seq);
  });
}

function readProgress(cursor, journal) {
  Object.assign(journal, cursor.varints("next", "delivered", "reservedTo"));
  readSequences(cursor, (seq) => {
    const byte = cursor.u8();
    const wasReleased = byte === 129 || byte === 130;
    const state = STATES[wasReleased ? byte - 128 : byte];
    assert.ok(state && (journal.kind !== 1 || state !== "deferred"));
    const fields = { leased: ["deliveries"], waiting: ["deliveries", "dueAt", "waitMs"] }[state] ?? [];
    if (wasReleased) fields.unshift("releases");
    if (state === "settled") delete journal.entries[seq];
    else journal.entries[seq] = { state, ...cursor.varints(...fields) };
  });
  cursor.end();
}
