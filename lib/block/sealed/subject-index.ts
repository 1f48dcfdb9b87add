// The subject index of a sealed block says how many messages each subject has, and which chunks can hold them.
//
// The subjects are stored in columns, in order of first appearance. Chunks are counted from 0.
//
//   | names, joined by line feeds | messages | first chunk, less the one before | last chunk, less the first |

import type { SubjectFilter } from "../../message/subjects.js";
import { ByteReader, ByteWriter, malformed } from "../../util/bytes.js";
import type { SubjectList } from "../columns/subject-list.js";
import type { SubjectListWriter } from "../columns/subject-list-writer.js";
import { Interner } from "./interner.js";

// For each subject, the writer keeps its message count, its first and last chunk, and its id in that last chunk.
const [MESSAGES, FIRST_CHUNK, LAST_CHUNK, ID, FIELDS] = [0, 1, 2, 3, 4];

/** Gathers a block's subjects message by message. The same lookups build each chunk's own list of subjects. */
export class SubjectIndexWriter {
  readonly #numbering = new Interner();
  #subjects = new Int32Array(FIELDS * 64);
  #chunk = 0;
  #namesInChunk = 0;

  /** Returns the subject's id in the chunk. A subject that is new to the chunk is added to `chunkNames`, and gets 0. */
  add(list: SubjectList, position: number, chunkNames: SubjectListWriter): number {
    const { words, starts } = list;
    const start = starts[position];
    const end = starts[position + 1] - 1;
    const at = FIELDS * this.#numbering.numberOf(words, start, end);
    if (at === this.#subjects.length) {
      const larger = new Int32Array(4 * at);
      larger.set(this.#subjects);
      this.#subjects = larger;
    }
    const subjects = this.#subjects;
    const isNew = subjects[at + MESSAGES]++ === 0;
    if (!isNew && subjects[at + LAST_CHUNK] === this.#chunk) return subjects[at + ID];
    if (isNew) subjects[at + FIRST_CHUNK] = this.#chunk;
    subjects[at + LAST_CHUNK] = this.#chunk;
    subjects[at + ID] = ++this.#namesInChunk;
    chunkNames.copy(words, start, end);
    return 0;
  }

  closeChunk(): void {
    this.#namesInChunk = 0;
    this.#chunk++;
  }

  finish(): Buffer {
    const { count, names } = this.#numbering;
    const { text } = names;
    const subjects = this.#subjects;
    const writer = new ByteWriter(text.length + 6 * count + 8).varint(text.length).bytes(text);
    const end = FIELDS * count;
    for (let at = 0; at < end; at += FIELDS) writer.varint(subjects[at + MESSAGES]);
    for (let at = 0; at < end; at += FIELDS) {
      writer.varint(subjects[at + FIRST_CHUNK] - (at > 0 ? subjects[at - FIELDS + FIRST_CHUNK] : 0));
    }
    for (let at = 0; at < end; at += FIELDS) writer.varint(subjects[at + LAST_CHUNK] - subjects[at + FIRST_CHUNK]);
    return writer.finish();
  }
}

export class SubjectIndex {
  readonly names: string[];
  readonly messages: number[];
  readonly firstChunks: number[];
  readonly lastChunks: number[];
  readonly weight: number;

  constructor(bytes: Buffer, chunks: number) {
    const reader = new ByteReader(bytes);
    const text = reader.text();
    let chunk = 0;
    this.names = text === "" ? [] : text.split("\n");
    this.messages = this.names.map(() => reader.varint());
    this.firstChunks = this.names.map(() => {
      chunk += reader.varint();
      return chunk;
    });
    this.lastChunks = this.firstChunks.map((first) => first + reader.varint());
    if (this.lastChunks.some((last) => last >= chunks)) throw malformed("a subject lies in no chunk");
    this.weight = text.length + this.names.length * 72;
  }

  /** Returns the first and last chunk that hold a subject matching the filter, or undefined if none does. */
  chunksOf(filter: SubjectFilter): [number, number] | undefined {
    if (filter.literal !== undefined) {
      const at = this.names.indexOf(filter.literal);
      return at < 0 ? undefined : [this.firstChunks[at], this.lastChunks[at]];
    }
    let range: [number, number] | undefined;
    for (const [at, name] of this.names.entries()) {
      if (!filter.matches(name)) continue;
      range ??= [this.firstChunks[at], 0];
      range[1] = Math.max(range[1], this.lastChunks[at]);
    }
    return range;
  }
}
