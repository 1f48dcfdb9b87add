// Reads the stored form of a list of subjects, in which the subjects are joined by line feeds.

import { malformed } from "../../util/bytes.js";
import { splitLines } from "../../util/lines.js";
import { LINE_FEED, wordsOf } from "./subject-list-writer.js";

// Up to this many lookups, finding one name is cheaper than making strings of them all.
const LOOKUPS_BEFORE_SPLITTING = 2;

// Lookups decode their chunks into the same memory, and making a view of it takes as long as a search does.
let searched: { memory: Buffer; words: DataView } | undefined;

/** The subjects of one chunk. Only the subjects that are asked for are decoded. */
export class SubjectList {
  /** The length of the list in bytes. */
  readonly length: number;
  readonly #memory: Buffer;
  readonly #start: number;
  #words: DataView | undefined;
  #starts: number[] | undefined;
  #names: string[] | undefined;
  #lookups = 0;
  #foundAt = -1;
  #found = "";

  constructor(memory: Buffer, start = 0, length: number = memory.length) {
    this.#memory = memory;
    this.#start = start;
    this.length = length;
  }

  get words(): DataView {
    this.#words ??= new DataView(this.#memory.buffer, this.#memory.byteOffset + this.#start, this.length);
    return this.#words;
  }

  /** The offset at which each name starts, followed by the offset at which one more name would start. */
  get starts(): number[] {
    if (!this.#starts) {
      // Latin-1 gives one character for each byte, so the engine's own string search can find the offsets.
      const text = this.#memory.toString("latin1", this.#start, this.#start + this.length);
      const starts = [0];
      for (let at = text.indexOf("\n"); at >= 0; at = text.indexOf("\n", at + 1)) starts.push(at + 1);
      starts.push(text.length + 1);
      this.#starts = starts;
    }
    return this.#starts;
  }

  byteLength(position: number): number {
    const { starts } = this;
    if (position + 1 >= starts.length) throw malformed("a message has no subject");
    return starts[position + 1] - starts[position] - 1;
  }

  name(position: number): string {
    // A filter asks for a name, and then the message that it has matched asks for the same one.
    if (position === this.#foundAt) return this.#found;
    if (!this.#names && ++this.#lookups <= LOOKUPS_BEFORE_SPLITTING) {
      this.#found = this.#find(position);
      this.#foundAt = position;
      return this.#found;
    }
    const name = this.decodeAll()[position];
    if (name === undefined) throw malformed("a message has no subject");
    return name;
  }

  /** Whether the name at a position is this one. Comparing bytes spares making a string, which `name` then gives too. */
  isNamed(position: number, name: { text: string; bytes: Uint8Array }): boolean {
    if (this.#names || ++this.#lookups > LOOKUPS_BEFORE_SPLITTING) return this.name(position) === name.text;
    const memory = this.#memory;
    const { bytes } = name;
    const start = this.#startOf(position);
    const end = start + bytes.length;
    const listEnd = this.#start + this.length;
    if (end > listEnd || (end < listEnd && memory[end] !== LINE_FEED)) return false;
    for (let at = start; at < end; at++) if (memory[at] !== bytes[at - start]) return false;
    this.#found = name.text;
    this.#foundAt = position;
    return true;
  }

  /** A caller that is about to ask for most of the names can call this first, to spare the searches for single ones. */
  decodeAll(): readonly string[] {
    this.#names ??= splitLines(this.#memory.toString("utf8", this.#start, this.#start + this.length));
    return this.#names;
  }

  #find(position: number): string {
    const bytes = this.#memory;
    const listEnd = this.#start + this.length;
    const start = this.#startOf(position);
    let end = start;
    while (end < listEnd && bytes[end] !== LINE_FEED) end++;
    return bytes.toString("utf8", start, end);
  }

  #startOf(position: number): number {
    const bytes = this.#memory;
    const listEnd = this.#start + this.length;
    let start = this.#start;
    let passed = 0;
    if (searched?.memory !== bytes) searched = { memory: bytes, words: wordsOf(bytes) };
    const { words } = searched;
    // This goes four bytes at a time, up to the word that holds the line feed before the name.
    for (; start + 4 <= listEnd; start += 4) {
      const reached = passed + lineFeedsIn(words.getInt32(start, true));
      if (reached >= position) break;
      passed = reached;
    }
    for (; passed < position; start++) {
      if (start >= listEnd) throw malformed("a message has no subject");
      if (bytes[start] === LINE_FEED) passed++;
    }
    return start;
  }
}

function lineFeedsIn(word: number): number {
  const zeroed = word ^ (LINE_FEED * 0x01010101);
  // This sets the top bit of each byte that is zero, and the next line adds up those bits.
  const marks = ~(((zeroed & 0x7f7f7f7f) + 0x7f7f7f7f) | zeroed | 0x7f7f7f7f);
  return Math.imul(marks >>> 7, 0x01010101) >>> 24;
}
