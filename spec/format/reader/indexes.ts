// Checks a sealed block's chunk table, indexes and Bloom filters against the messages that its chunks hold.

import assert from "node:assert/strict";
import { brotliDecompressSync } from "node:zlib";
import { Cursor, decodeElements, times } from "./values.js";

const INDEXED_KEY_BYTES = 128;

/** Terms are held as Latin-1 strings, which have a character for each byte and so sort as the bytes do. */
const termOf = (bytes) => Buffer.from(bytes).toString("latin1");

/** `chunks` are the block's own, each with its place and its messages. */
export function checkChunkTable(cursor, chunks, firstSeq) {
  let [offset, last, left] = [cursor.varint(), firstSeq - 1, chunks];
  for (const { size, length, seqs } of cursor.list(() => cursor.varints("size", "length", "seqs"))) {
    const end = [offset + length, last + seqs];
    for (const entries = new Cursor(cursor.take(size)); entries.left > 0; left = left.slice(1)) {
      const entry = entries.varints("length", "skipped", "width");
      const [first, { messages, ...chunk }] = [last + 1 + entry.skipped, left[0]];
      last = first + entry.width;
      assert.deepEqual([offset, entry.length], [chunk.offset, chunk.length]);
      assert.deepEqual([first, last], [messages[0].seq, messages.at(-1).seq]);
      offset += entry.length;
    }
    assert.deepEqual([offset, last], end);
  }
  assert.equal(left.length, 0);
}

/** Reads the directory at the cursor and its pages, and returns what kinds of thing it met. */
export function checkIndex(cursor, field, messages, firstSeq, bodyAt, spans) {
  let offset = cursor.varint();
  const pages = cursor.list(() => {
    const length = cursor.varint();
    offset += length;
    const entries = readPage(bodyAt({ offset: offset - length, length }), firstSeq);
    assert.equal(termOf(cursor.take(cursor.varint())), entries[0].term);
    return { length, entries };
  });
  const entries = pages.flatMap((page) => page.entries);

  const seqsByTerm = new Map();
  for (const message of messages.filter((each) => each[field] !== undefined)) {
    const term = termOf(message[field]).slice(0, field === "key" ? INDEXED_KEY_BYTES : undefined);
    if (!seqsByTerm.get(term)?.push(message.seq)) seqsByTerm.set(term, [message.seq]);
  }
  const terms = [...seqsByTerm.keys()].sort();
  assert.deepEqual(
    entries.map(({ term }) => term),
    terms,
  );
  const chunkEnds = new Set(spans.flatMap((span) => [span.firstSeq, span.lastSeq]));
  for (const { term, count, ranges } of entries) {
    const seqs = seqsByTerm.get(term);
    assert.equal(count, seqs.length);
    assert(seqs.every((seq) => ranges.some(([first, last]) => first <= seq && seq <= last)));
    assert(ranges.flat().every((seq) => seqs.includes(seq) || chunkEnds.has(seq)));
  }

  const filter = cursor.rest();
  const prefixes = (term) => [...term.matchAll(/\./g)].map(({ index }) => term.slice(0, index + 1));
  assert.deepEqual(filter, bloomFilter([...terms, ...(field === "subject" ? terms.flatMap(prefixes) : [])], filter));
  const pageBytes = pages.reduce((sum, { length }) => sum + length, 0);
  return { pages: pages.length, pageBytes, hasRanges: entries.some(({ isRanges }) => isRanges) };
}

function readPage(body, firstSeq) {
  const stored = new Cursor(body);
  const [type, length] = [stored.u8(), stored.varint()];
  assert(type === 7 || type === 10);
  const cursor = new Cursor(type === 7 ? decodeElements(length, stored.rest()) : brotliDecompressSync(stored.rest()));
  assert.equal(cursor.left, length);
  const entries = [];
  for (let before = ""; cursor.left > 0; before = entries.at(-1).term) {
    const [shared, rest, head] = [cursor.varint(), termOf(cursor.take(cursor.varint())), cursor.varint()];
    assert(shared <= before.length && (rest === "" || rest[0] !== before[shared]));
    const [postings, isRanges, ranges] = [new Cursor(cursor.take(Math.floor(head / 2))), head % 2 === 1, []];
    const count = isRanges ? postings.varint() : undefined;
    for (let last = firstSeq - 1; postings.left > 0; ) {
      const first = last + 1 + postings.varint();
      last = first + (isRanges ? postings.varint() : 0);
      ranges.push([first, last]);
    }
    entries.push({ term: before.slice(0, shared) + rest, count: count ?? ranges.length, ranges, isRanges });
  }
  return entries;
}

/** Builds the filter of these terms, in as many bytes as the one given. */
function bloomFilter(terms, { length }) {
  assert(length > 0 && length % 32 === 0);
  const filter = Buffer.alloc(length);
  for (const term of terms) {
    const hash = Buffer.from(term, "latin1").reduce((sum, byte) => Math.imul(sum ^ byte, 0x01000193), 0x811c9dc5);
    const bucket = (mix(hash) >>> 1) % (length / 32);
    let bits = mix(mix(hash));
    for (const at of times(8, (word) => 32 * bucket + 4 * word)) {
      filter.writeInt32LE(filter.readInt32LE(at) | (1 << (bits >>> 27)), at);
      bits = Math.imul(bits, 0x9e3779b1);
    }
  }
  return filter;
}

function mix(value) {
  let x = Math.imul(value ^ (value >>> 16), 0x85ebca6b);
  x = Math.imul(x ^ (x >>> 13), 0xc2b2ae35);
  return x ^ (x >>> 16);
}
