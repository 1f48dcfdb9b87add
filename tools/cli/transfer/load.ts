// Stores the records of `put`, so that a later run can tell exactly how far this one came.
//
// Each batch is sent with a cursor: the number of records up to its end, and their checksum. The stream commits
// the cursor with the batch, so not even a kill can part the two. The producer is named after the first
// record rather than the file, since a corrected file may have another name, and a pipe has none.
import { createHash } from "node:crypto";
import { crc32 } from "node:zlib";
import type { ProducerStamp, Stream } from "../../../lib/index.js";
import { BadLine, Failure, messageOf } from "../failure.js";
import { peek } from "../input/peek.js";
import { codeOf, epochOf } from "../internal.js";
import { counted, formatCount } from "../units.js";
import { keepHeapSmall } from "./heap.js";
import { pump } from "./pump.js";
import type { RecordTimes } from "./times.js";

/** A record, ready to store. */
export interface Entry {
  line: number;
  subject: string;
  key: string | undefined;
  data: string | Buffer;
  time: number | undefined;
}

/** After one of these, the records before the one to blame can still be stored. */
const REFUSAL = /^(INVALID_|MESSAGE_TOO_LARGE|STREAM_FULL)/;
const FROM_THE_TOP = "Leave out --resume to store all of it.";

/** The records that have been stored or passed over. */
interface Progress {
  records: number;
  checksum: number;
}

/** One run of `put`. */
export class Load {
  readonly outcome: { stream: string; stored: number; skipped: number; firstSeq?: number; lastSeq?: number };
  #lastStoredLine = 0;
  #progress: Progress = { records: 0, checksum: 0 };

  readonly #times: RecordTimes | undefined;

  constructor(stream: string, times: RecordTimes | undefined) {
    this.#times = times;
    this.outcome = { stream, stored: 0, skipped: 0 };
  }

  get summary(): string {
    const { stream, stored, skipped, firstSeq = 0, lastSeq = 0 } = this.outcome;
    const range = stored === 1 ? `sequence ${firstSeq}` : `sequences ${firstSeq} to ${lastSeq}`;
    const earlier = skipped > 0 ? `, after ${formatCount(skipped)} stored earlier` : "";
    return `Stored ${counted(stored, "message")} in ${stream}${stored > 0 ? ` (${range})` : ""}${earlier}.`;
  }

  async run(stream: Stream, input: AsyncIterable<Entry[]>, resume = false): Promise<void> {
    const [[first], groups] = await peek(input, () => true);
    if (!first) return;
    keepHeapSmall();
    const id = producerId(first[0]);
    // Opening the producer fences an earlier run. Its buffer is of no use to records that come in batches already.
    const producer = await stream.producer({ id });
    await producer.close();
    if (resume && !producer.cursor && (await stream.state()).lastSeq > 0) {
      const problem = `There is nothing to resume: no put into ${stream.name} began with this record`;
      throw new Failure(`${problem}. ${FROM_THE_TOP}`);
    }
    const stamp = { id, epoch: epochOf(producer), sequence: 0 };
    // A batch never spans blocks, so small blocks need small batches.
    const batchBytes = (await stream.usage()).blockSize >> 2;
    await pump(resume && producer.cursor ? this.#after(producer.cursor, groups) : groups, bytesOf, async (entries) => {
      for (const batch of batchesOf(entries, batchBytes)) await this.#store(stream, batch, stamp);
    });
  }

  /** Adds to an error what was stored before it, and how to go on. */
  explain(error: unknown): unknown {
    const { stored, skipped } = this.outcome;
    if (!(error instanceof Error)) return error;
    if (stored + skipped > 0) {
      const next = `${error instanceof BadLine ? "Put that right, then run" : "Run"} the same command with --resume`;
      error.message += ` ${this.summary} The last record stored is on line ${this.#lastStoredLine}. ${next} to go on.`;
    } else if (error instanceof Failure) error.message += " Nothing was stored.";
    return error;
  }

  /** Passes over the records that an earlier run stored, and checks that they are the same. */
  async *#after(cursor: string, groups: AsyncIterable<Entry[]>): AsyncGenerator<Entry[]> {
    const toSkip = Number.parseInt(cursor, 10);
    for await (const entries of groups) {
      if (this.outcome.skipped === 0) {
        const passed = entries.splice(0, toSkip - this.#progress.records);
        this.#progress = advance(this.#progress, passed);
        if (this.#progress.records < toSkip) continue;
        if (cursorOf(this.#progress) !== cursor) break;
        this.outcome.skipped = toSkip;
        this.#lastStoredLine = passed[passed.length - 1].line;
      }
      yield entries;
    }
    if (this.outcome.skipped > 0) return;
    const problem = `Cannot resume: the input no longer starts with the ${counted(toSkip, "record")} stored earlier`;
    throw new Failure(`${problem}. Undo any change to those records or to the options. ${FROM_THE_TOP}`);
  }

  /** A batch that is refused is stored by halves, until the record to blame is alone. */
  async #store(stream: Stream, entries: Entry[], stamp: ProducerStamp): Promise<void> {
    const progress = advance(this.#progress, entries);
    const messages = entries.map(({ subject, data, key }) =>
      key === undefined ? { subject, data } : { subject, data, key },
    );
    try {
      const options = { producer: { ...stamp, cursor: cursorOf(progress) } };
      const { firstSeq, lastSeq } = await (this.#times?.append(stream, entries, messages, options) ??
        stream.appendBatch(messages, options));
      this.outcome.firstSeq ??= firstSeq;
      this.outcome.lastSeq = lastSeq;
    } catch (error) {
      // An application has appended meanwhile, so the times must be judged again.
      if (codeOf(error) === "WRONG_LAST_SEQ") return this.#store(stream, entries, stamp);
      if (entries.length === 1 || !(error instanceof BadLine || REFUSAL.test(codeOf(error) ?? "")))
        throw error instanceof BadLine ? error : new BadLine(entries[0].line, messageOf(error));
      await this.#store(stream, entries.slice(0, entries.length >> 1), stamp);
      return this.#store(stream, entries.slice(entries.length >> 1), stamp);
    }
    stamp.sequence += entries.length;
    this.outcome.stored += entries.length;
    this.#lastStoredLine = entries[entries.length - 1].line;
    this.#progress = progress;
  }
}

/** About the logical size of a record's message. */
function bytesOf({ subject, key, data }: Entry): number {
  return 40 + subject.length + (key?.length ?? 0) + data.length;
}

function* batchesOf(entries: Entry[], maxBytes: number): Generator<Entry[]> {
  let [start, bytes] = [0, 0];
  for (let at = 0; at < entries.length; at++) {
    bytes += bytesOf(entries[at]);
    if (bytes < maxBytes && at + 1 < entries.length) continue;
    yield entries.slice(start, at + 1);
    [start, bytes] = [at + 1, 0];
  }
}

function advance({ records, checksum }: Progress, entries: Entry[]): Progress {
  // A call costs more than the bytes of a record do, so text is gathered until bytes or the end come.
  let text = "";
  for (const { subject, key = "", data, time } of entries) {
    if (time !== undefined) text += `${time} `;
    text += `${subject} ${key}\n`;
    if (typeof data === "string") text += `${data}\n`;
    else [checksum, text] = [crc32(data, crc32(text, checksum)), "\n"];
  }
  return { records: records + entries.length, checksum: crc32(text, checksum) };
}

function cursorOf({ records, checksum }: Progress): string {
  return `${records}:${checksum}`;
}

function producerId({ data }: Entry): string {
  return `put:${createHash("sha256").update(data).digest("hex").slice(0, 16)}`;
}
