// Decodes the bodies of envelopes: frames, chunks, control records and sections.

import assert from "node:assert/strict";
import { HEADER, POSITION } from "./containers.js";
import { readFields } from "./fields.js";
import { Cursor, decodeElements, times, unpack } from "./values.js";

/** Reads columns, and then takes the bodies from what `bodiesOf` gives for the positions of their subjects. */
function readMessages(cursor, bodiesOf) {
  const { present, count, firstSeq } = cursor.varints("present", "count", "firstSeq");
  if (count === 0) return { messages: [], lastSeq: firstSeq - 1, present };
  const column = (bit, length = count, read = () => cursor.varint()) => (present & bit ? times(length, read) : []);
  const firstTime = cursor.varint();
  const names = cursor.text().split("\n");
  const lengths = times(count, () => cursor.varint());
  const subjectIds = column(1);
  const timeDeltas = column(2, count - 1);
  const batchEnds = column(4);
  const keys = column(8, count, () => cursor.optionalText());
  const headerLengths = column(16);
  const ids = column(32, count, () => cursor.optionalText());
  const ttls = column(64);
  const seqGaps = column(128, count - 1);
  const nanos = column(256);
  const delays = column(512);
  const skews = column(1024);
  assert(present < 2048);

  let namesUsed = 0;
  const subjects = times(count, (at) => (subjectIds[at] ? subjectIds[at] - 1 : namesUsed++));
  const bodies = bodiesOf(subjects);
  let [seq, timestamp, batchLastSeq] = [firstSeq - 1, firstTime, 0];
  const messages = times(count, (at) => {
    seq += 1 + (seqGaps[at - 1] ?? 0);
    timestamp += timeDeltas[at - 1] ?? 0;
    if (batchEnds[at] !== 0) batchLastSeq = seq + (batchEnds[at] ?? 1) - 1;
    const subject = names[subjects[at]];
    const wire = bodies.take(headerLengths[at] ?? 0);
    const data = bodies.take(Math.max(0, lengths[at] - 1));
    const headerSize = wire.length > 0 ? 4 + wire.length : 0;
    return {
      ...{ seq, subject, timestamp, batchLastSeq, data, key: keys[at], id: ids[at] },
      tombstone: lengths[at] === 0,
      headers: wire.length > 0 ? parseHeaders(wire.toString()) : undefined,
      ttlMs: ttls[at] || undefined,
      nanos: nanos[at] || undefined,
      deliverAt: delays[at] ? readDeliverAt(delays[at], timestamp) : undefined,
      arrival: timestamp - (skews[at] ?? 0),
      size: 30 + Buffer.byteLength(subject + (keys[at] ?? "")) + data.length + headerSize,
    };
  });
  bodies.end();
  return { messages, lastSeq: seq, present };
}

function readDeliverAt(stored, timestamp) {
  const most = 2 ** 53 - 1;
  return stored > most - timestamp ? most - stored : timestamp + stored - 1;
}

function parseHeaders(wire) {
  const headers = {};
  for (const [, name, value] of wire.matchAll(/\r\n([^:\r]+): ?([^\r]*)/g))
    headers[name] = name in headers ? [headers[name], value].flat() : value;
  return headers;
}

export function readControlRecord(cursor) {
  const type = cursor.u8();
  if (type === 1) return { type, ...cursor.varints("floor", "gapSeq"), removed: cursor.ranges() };
  if (type === 2 || type === 3) return { type, id: cursor.text(), ...cursor.varints("firstSeq", "more", "time") };
  if (type === 4) {
    return {
      ...{ type, serial: cursor.varint(), id: cursor.text(), named: cursor.u8() === 1 },
      ...cursor.varints("epoch", "sequence", "count", "firstSeq", "lastSeq", "time"),
      cursor: cursor.optionalText(),
      skipped: cursor.list(() => cursor.varints("place", "seq")),
    };
  }
  if (type === 6) return { type, serial: cursor.varint(), totals: cursor.list(() => [cursor.text(), cursor.varint()]) };
  if (type === 7) {
    return {
      ...{ type, client: cursor.text() },
      ...cursor.varints("call", "calls", "answered", "firstSeq", "lastSeq", "removed", "time"),
      skipped: cursor.list(() => cursor.varints("place", "seq")),
    };
  }
  assert.equal(type, 5);
  const horizon = () => ({ lastSeq: cursor.varint(), time: cursor.deadline() });
  return { type, ...cursor.varints("serial", "cleanSeq"), horizons: cursor.list(horizon) };
}

export function readFrame(body) {
  const cursor = new Cursor(body);
  const head = cursor.varint();
  const notes = head % 2 === 1 ? cursor.list(() => readControlRecord(cursor)) : [];
  const codec = Math.floor(head / 2) % 8;
  const run = new Cursor(codec === 0 ? cursor.rest() : unpack(cursor.rest()));
  return { unsynced: Math.floor(head / 16), notes, ...readMessages(run, () => run) };
}

export function readChunk(body) {
  const cursor = new Cursor(body);
  assert.equal(cursor.u8(), 0);
  const codec = cursor.u8();
  const columns = new Cursor(unpack(cursor.take(cursor.varint())));
  const isSplit = codec === 128 + 6;
  const run = readMessages(
    columns,
    (subjects) => new Cursor(isSplit ? Buffer.concat(readFields(cursor.rest(), subjects)) : unpack(cursor.rest())),
  );
  columns.end();
  return { codec: isSplit ? 6 : codec, isSplit, ...run };
}

export function readSmallChunk(body, dictionary) {
  const cursor = new Cursor(body.subarray(1));
  const { length, columnBytes } = cursor.varints("length", "columnBytes");
  const plain = new Cursor(decodeElements(length, cursor.rest(), dictionary));
  const columns = new Cursor(plain.take(columnBytes));
  const run = readMessages(columns, () => plain);
  columns.end();
  return { codec: 1, ...run };
}

/** Reads a section of this type with `read`, which must use all of it. */
export function readSection(body, type, read) {
  assert.equal(body[0], type);
  const cursor = new Cursor(unpack(body.subarray(1)));
  const contents = read(cursor);
  cursor.end();
  return contents;
}

export function readContents(cursor, version) {
  const sections = () => cursor.list(() => ({ type: cursor.u8(), ...cursor.varints("offset", "length") }));
  const common = () => ({ setting: cursor.setting(), ...cursor.varints("codecs", "idsBefore") });
  if (version === 1) return { ...common(), spans: cursor.spans(HEADER, version), sections: sections() };
  return {
    ...{ sections: sections(), ...common(), ...cursor.varints("indexBytes", "lastDeliverAt") },
    spans: cursor.spans(cursor.varint(), version),
  };
}

export function readSubjects(cursor) {
  const names = cursor.text().split("\n").filter(Boolean);
  const [counts, starts, widths] = times(3, () => times(names.length, () => cursor.varint()));
  let firstChunk = 0;
  return names.map((subject, at) => {
    firstChunk += starts[at];
    return { subject, messages: counts[at], firstChunk, lastChunk: firstChunk + widths[at] };
  });
}

export function readState(cursor, version) {
  const block = () => {
    const flags = cursor.u8();
    return {
      ...{ flags, salt: cursor.take(16), position: cursor.varints(...POSITION), setting: cursor.setting() },
      spans: flags & 1 ? undefined : cursor.spans(2 * HEADER, version),
      ...cursor.varints("lastSeq", "lastTime", "fileBytes", "codecs", "messages", "bytes"),
      ...cursor.varints("storedMessages", "storedBytes", "idsBefore"),
      nextExpiry: cursor.deadline(),
      ...(version >= 2 && { oldestSkewed: cursor.deadline(), ...cursor.varints("indexBytes", "lastDeliverAt") }),
      ...{ dead: cursor.ranges(), removals: cursor.ranges() },
    };
  };
  return {
    clean: cursor.u8() === 1,
    ...cursor.varints("floor", "gapSeq", "oldestTime", "serial"),
    notes: cursor.list(() => ({ index: cursor.varint(), note: readControlRecord(cursor) })),
    blocks: cursor.list(block),
  };
}

export function readSubjectPage(cursor) {
  const rows = [];
  while (cursor.left > 0) rows.push({ subject: cursor.text(), ...cursor.varints("messages", "firstSeq", "more") });
  return rows;
}
