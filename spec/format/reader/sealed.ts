// Reads a sealed block of either format, and checks everything that its footer says against its messages.

import assert from "node:assert/strict";
import { HEADER, readTrailer } from "./containers.js";
import { checkChunkTable, checkIndex } from "./indexes.js";
import { readChunk, readContents, readControlRecord, readSection, readSmallChunk, readSubjects } from "./records.js";

const NEVER = Number.POSITIVE_INFINITY;

export const endOf = ({ offset, length }) => offset + length;

export function readSealed({ bytes, header }, envelopes) {
  const { footerOffset, contentsOffset, trailerOffset, hasParity } = readTrailer(bytes);
  const bodyAt = ({ offset, length }) =>
    envelopes.find((each) => each.offset === offset && each.length === length).body;
  const last = envelopes.at(-1);
  assert.equal(last.offset, contentsOffset);
  assert(bytes.subarray(endOf(last), trailerOffset).every((byte) => hasParity && byte === 0));

  const contents = readSection(last.body, 1, (cursor) => readContents(cursor, header.version));
  const { spans, sections } = contents;
  assert.equal(footerOffset, Math.max(HEADER, ...spans.map(endOf)));
  const all = (type, read) =>
    sections.filter((each) => each.type === type).map((place) => readSection(bodyAt(place), type, read));

  const [dictionary, ...copies] = all(5, (cursor) => cursor.rest());
  assert.deepEqual(copies, dictionary ? [dictionary] : []);
  const runs = spans.flatMap((span) => {
    const within = envelopes.filter(({ offset }) => offset >= span.offset && offset < endOf(span));
    const chunks = within.map(({ offset, length, body }) => {
      const isSmall = header.version >= 2 && body[0] === 4;
      assert(isSmall || within.length === 1);
      return { offset, length, isSmall, ...(isSmall ? readSmallChunk(body, dictionary) : readChunk(body)) };
    });
    const place = { offset: within[0].offset, length: endOf(within.at(-1)) - within[0].offset };
    assert.deepEqual(span, { ...place, ...summarise(chunks.flatMap((chunk) => chunk.messages)) });
    assert(chunks.every(({ codec }) => contents.codecs & (1 << codec)));
    return chunks;
  });
  const messages = runs.flatMap((run) => run.messages);
  const [notes = []] = all(3, (cursor) => cursor.list(() => readControlRecord(cursor)));
  const idTimes = [messages.findLast(({ id }) => id)?.arrival, ...notes.map((note) => note.type < 4 && note.time)];
  assert.equal(contents.idsBefore, Math.max(-1, ...idTimes.filter(Number.isInteger)) + 1);

  const block = { runs, notes, lastSeq: header.lastSeq, setting: contents.setting, hasParity, dictionary, indexes: [] };
  if (header.version === 1) {
    assert.deepEqual(all(2, readSubjects), [countSubjects(runs)]);
    return block;
  }
  const tables = all(6, (cursor) => checkChunkTable(cursor, runs, header.firstSeq));
  assert.equal(tables.length, Number(runs.length > spans.length));
  const isLarge = contents.setting.isCold || contents.setting.compression === "fields";
  const isIndexed = sections.some(({ type }) => type === 8);
  for (const [at, field] of ["subject", "key"].entries()) {
    const found = all(8 + at, (cursor) =>
      checkIndex(cursor, field, messages, header.firstSeq, bodyAt, isLarge ? spans : []),
    );
    assert.equal(found.length, Number(isIndexed && messages.some((message) => message[field] !== undefined)));
    block.indexes.push(...found);
  }
  const directories = sections.filter(({ type }) => type === 8 || type === 9);
  const sizes = [...directories.map(({ length }) => length), ...block.indexes.map(({ pageBytes }) => pageBytes)];
  assert.equal(contents.indexBytes, sum(sizes));
  assert.equal(contents.lastDeliverAt, Math.max(0, ...messages.map(({ deliverAt }) => deliverAt ?? 0)));
  assert.equal(envelopes.length, runs.length + sections.length + sum(block.indexes.map(({ pages }) => pages)) + 1);
  return { ...block, indexBytes: contents.indexBytes };
}

function sum(numbers) {
  return numbers.reduce((total, each) => total + each, 0);
}

function summarise(messages) {
  return {
    firstSeq: messages[0].seq,
    lastSeq: messages.at(-1).seq,
    lastTime: messages.at(-1).timestamp,
    messages: messages.length,
    bytes: sum(messages.map(({ size }) => size)),
    nextExpiry: Math.min(...messages.map(({ arrival, ttlMs }) => arrival + (ttlMs ?? NEVER))),
    oldestSkewed: Math.min(...messages.map(({ arrival, timestamp }) => (arrival < timestamp ? arrival : NEVER))),
  };
}

function countSubjects(chunks) {
  const found = new Map();
  for (const [at, { messages }] of chunks.entries()) {
    for (const { subject } of messages) {
      const known = found.get(subject) ?? { subject, messages: 0, firstChunk: at };
      found.set(subject, { ...known, messages: known.messages + 1, lastChunk: at });
    }
  }
  return [...found.values()];
}
