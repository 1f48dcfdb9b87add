import type { SubjectFilter } from "../message/subjects.js";
import { ByteReader, ByteWriter, malformed } from "./bytes.js";
import type { SubjectDictionary } from "./columns.js";
import { Numbering } from "./numbering.js";
import type { Row } from "./row.js";

// A sealed block's subjects, in order of first appearance, in columns. Chunks are counted from 0.
//
//   | names, joined by line feeds | messages | first chunk, less the one before | last chunk, less the first |

/** Gathers a block's subjects chunk by chunk. */
export class SubjectSummaryWriter {
  readonly #numbering = new Numbering();
  readonly #messages: number[] = [];
  readonly #firstChunks: number[] = [];
  readonly #lastChunks: number[] = [];
  /** Each subject's id in the last chunk that had it. */
  readonly #ids: number[] = [];

  /** Returns the chunk's own dictionary, which comes of the same lookups. */
  add(rows: readonly Row[], chunk: number): SubjectDictionary {
    const names: string[] = [];
    const ids = new Array<number>(rows.length);
    for (let i = 0; i < rows.length; i++) {
      const { subject } = rows[i];
      const at = this.#numbering.numberOf(subject);
      if (at === this.#messages.length) {
        this.#messages.push(0);
        this.#firstChunks.push(chunk);
        this.#lastChunks.push(-1);
        this.#ids.push(0);
      }
      this.#messages[at]++;
      if (this.#lastChunks[at] === chunk) ids[i] = this.#ids[at];
      else {
        ids[i] = 0;
        this.#ids[at] = names.push(subject);
        this.#lastChunks[at] = chunk;
      }
    }
    return { names, ids };
  }

  finish(): Buffer {
    const firsts = this.#firstChunks;
    const writer = new ByteWriter(firsts.length * 32).text(this.#numbering.names.join("\n"));
    for (const messages of this.#messages) writer.varint(messages);
    for (let at = 0; at < firsts.length; at++) writer.varint(firsts[at] - (at > 0 ? firsts[at - 1] : 0));
    for (let at = 0; at < firsts.length; at++) writer.varint(this.#lastChunks[at] - firsts[at]);
    return writer.finish();
  }
}

export class SubjectSummary {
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

  /** The first and last chunk with a match, if any has one. */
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
