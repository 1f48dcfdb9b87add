import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { BinaryFile, HEADER, readKeys, readMeta, readTrailer } from "./containers.js";
import {
  readChunk,
  readControlRecord,
  readFrame,
  readIndex,
  readSection,
  readState,
  readSubjectPage,
  readSubjects,
} from "./records.js";

const namesIn = (folder) => (existsSync(folder) ? readdirSync(folder).filter((name) => !name.endsWith(".tmp")) : []);
const endOf = ({ offset, length }) => offset + length;

/** Every stream of a store, by name. */
export function readStore(dir, secret = undefined) {
  const keys = readKeys(dir, secret);
  const names = namesIn(join(dir, "streams"));
  return Object.fromEntries(names.map((name) => [name, readStream(join(dir, "streams", name), name, keys)]));
}

function readStream(folder, name, keys) {
  const { id, config } = readMeta(folder, name, keys);
  const open = (...path) => {
    const file = new BinaryFile(readFileSync(join(folder, ...path)), path.at(-1));
    file.authenticate(keys);
    assert.equal(file.header.streamId, id);
    return { file, envelopes: file.envelopes().map((each) => ({ ...each, body: file.body(each, keys) })) };
  };

  const blocks = [];
  const indexes = namesIn(join(folder, "msgs")).map((each) => Number.parseInt(each, 10));
  for (const index of indexes.sort((a, b) => a - b)) {
    if (index <= blocks.at(-1)?.header.lastIndex) continue;
    const { file, envelopes } = open("msgs", `${index}.blk`);
    assert.equal(file.header.index, index);
    const read = { active: readActive, sealed: readSealed }[file.header.kind];
    blocks.push({ header: file.header, fileBytes: file.bytes.length, ...read(file, envelopes) });
  }

  const notes = blocks.flatMap((block) => block.notes);
  const removals = notes.filter(({ type }) => type === 1);
  const floor = Math.max(...[...blocks.map(({ header }) => header), ...removals].map((each) => each.floor));
  const removed = removals.flatMap((note) => note.removed);
  const lives = ({ seq }) => seq >= floor && !removed.some(([first, last]) => first <= seq && seq <= last);
  const records = (consumer) => open("consumers", consumer).envelopes.map(({ body }) => body);
  return {
    ...{ id, config, blocks, notes, floor },
    lastSeq: blocks.at(-1).lastSeq,
    messages: blocks.flatMap(({ runs }) => runs.flatMap((run) => run.messages)).filter(lives),
    journals: Object.fromEntries(namesIn(join(folder, "consumers")).map((each) => [each, records(each)])),
    checkpoint: existsSync(join(folder, "checkpoint")) ? readCheckpoint(open("checkpoint").envelopes) : undefined,
  };
}

function readActive({ bytes, header }, envelopes) {
  assert.deepEqual(bytes.subarray(HEADER, 2 * HEADER), bytes.subarray(0, HEADER));
  const runs = envelopes.map(({ body }) => readFrame(body));
  const tornBytes = bytes.length - Math.max(2 * HEADER, ...envelopes.map(endOf));
  return { runs, notes: runs.flatMap((run) => run.notes), lastSeq: (runs.at(-1) ?? header).lastSeq, tornBytes };
}

function readSealed({ bytes, header }, envelopes) {
  const { footerOffset, indexOffset, trailerOffset, hasParity } = readTrailer(bytes);
  const bodyAt = ({ offset, length }) =>
    envelopes.find((each) => each.offset === offset && each.length === length).body;
  const last = envelopes.at(-1);
  assert.equal(last.offset, indexOffset);
  assert(bytes.subarray(endOf(last), trailerOffset).every((byte) => hasParity && byte === 0));

  const index = readSection(last.body, 1, readIndex);
  assert.equal(footerOffset, Math.max(HEADER, ...index.spans.map(endOf)));
  const section = (type, read) => {
    const place = index.sections.find((each) => each.type === type);
    return place && readSection(bodyAt(place), type, read);
  };
  const runs = index.spans.map((span) => {
    const run = readChunk(bodyAt(span));
    assert.deepEqual(span, { offset: span.offset, length: span.length, ...summarise(run.messages) });
    assert(index.codecs & (1 << run.codec));
    return run;
  });
  assert.deepEqual(section(2, readSubjects), countSubjects(runs));
  const notes = section(3, (cursor) => cursor.list(() => readControlRecord(cursor))) ?? [];
  return { runs, notes, lastSeq: header.lastSeq, setting: index.setting, hasParity };
}

function summarise(messages) {
  return {
    firstSeq: messages[0].seq,
    lastSeq: messages.at(-1).seq,
    lastTime: messages.at(-1).timestamp,
    messages: messages.length,
    bytes: messages.reduce((sum, { size }) => sum + size, 0),
    nextExpiry: Math.min(...messages.map(({ timestamp, ttlMs }) => timestamp + (ttlMs ?? Number.POSITIVE_INFINITY))),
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

function readCheckpoint(envelopes) {
  readSection(envelopes.at(-1).body, 3, () => {});
  const subjects = envelopes.slice(1, -1).flatMap(({ body }) => readSection(body, 2, readSubjectPage));
  return { ...readSection(envelopes[0].body, 1, readState), subjects };
}
