// Reads a whole store: its streams' blocks, live messages, journals and checkpoints.

import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { BinaryFile, HEADER, PAGE, readKeys, readMeta } from "./containers.js";
import { readFrame, readSection, readState, readSubjectPage } from "./records.js";
import { endOf, readSealed } from "./sealed.js";

const namesIn = (folder) =>
  (existsSync(folder) ? readdirSync(folder) : []).filter(
    (name) => !name.endsWith(".tmp") && name !== ".deleted" && !existsSync(join(folder, ".deleted", name)),
  );

/** Every stream of a store, by name. */
export function readStore(dir, secret = undefined) {
  const keys = readKeys(dir, secret);
  const names = namesIn(join(dir, "streams"));
  return Object.fromEntries(names.map((name) => [name, readStream(join(dir, "streams", name), name, keys)]));
}

function readStream(folder, name, keys) {
  const { id, config: stored } = readMeta(folder, name, keys);
  const { schedules = [], ...config } = stored;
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
    ...{ id, config, schedules, blocks, notes, floor },
    lastSeq: blocks.at(-1).lastSeq,
    messages: blocks.flatMap(({ runs }) => runs.flatMap((run) => run.messages)).filter(lives),
    journals: Object.fromEntries(namesIn(join(folder, "consumers")).map((each) => [each, records(each)])),
    checkpoint: existsSync(join(folder, "checkpoint")) ? readCheckpoint(open("checkpoint")) : undefined,
  };
}

function readActive({ bytes, header }, envelopes) {
  assert.deepEqual(bytes.subarray(HEADER, 2 * HEADER), bytes.subarray(0, HEADER));
  const runs = envelopes.map(({ body }) => readFrame(body));
  const tail = bytes.subarray(Math.max(2 * HEADER, ...envelopes.map(endOf)));
  const mayEndInZeros = header.version >= 2 && bytes.length % PAGE === 0;
  const tornBytes = mayEndInZeros ? tail.findLastIndex((byte) => byte !== 0) + 1 : tail.length;
  const { lastSeq } = runs.at(-1) ?? header;
  return { runs, notes: runs.flatMap((run) => run.notes), lastSeq, tornBytes, zeroedBytes: tail.length - tornBytes };
}

function readCheckpoint({ file: { header }, envelopes }) {
  readSection(envelopes.at(-1).body, 3, () => {});
  assert(header.version === 1 || envelopes.length === 2);
  const subjects = envelopes.slice(1, -1).flatMap(({ body }) => readSection(body, 2, readSubjectPage));
  return { ...readSection(envelopes[0].body, 1, (cursor) => readState(cursor, header.version)), subjects };
}
