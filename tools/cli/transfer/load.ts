// Stores the records of `put`, so that a later run can tell exactly how far this one came.
//
// Each message is sent with a cursor: the number of records up to it, and their checksum. The stream commits
// the cursor with the message, so not even a kill can part the two. The producer is named after the first
// record rather than the file, since a corrected file may have another name, and a pipe has none.
import { createHash } from "node:crypto";
import { crc32 } from "node:zlib";
import type { Producer, Stream } from "../../../lib/index.js";
import { BadLine, Failure, messageOf } from "../failure.js";
import { peek } from "../input/peek.js";
import { codeOf } from "../internal.js";
import { counted, formatCount } from "../units.js";
import { keepHeapSmall } from "./heap.js";

/** A record, ready to store. */
export interface Entry {
  line: number;
  subject: string;
  key: string | undefined;
  payload: string | Buffer;
}

// One retry, so that a full stream or disk is reported rather than waited for.
const SENDING = { bufferBytes: 1024 * 1024, retries: 1 };
const MAX_BATCH_BYTES = 128 * 1024;
const FROM_THE_TOP = "Leave out --resume to store all of it.";

/** One run of `put`. */
export class Load {
  readonly outcome: { stream: string; stored: number; skipped: number; firstSeq?: number; lastSeq?: number };
  #lastStoredLine = 0;
  #refused: { line: number; error: unknown } | undefined;
  #stopWaiting: (() => void) | undefined;
  #records = 0;
  #checksum = 0;

  constructor(stream: string) {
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
    // A batch never spans blocks, so small blocks need small batches.
    const batchSize = Math.min(MAX_BATCH_BYTES, (await stream.usage()).blockSize >> 2);
    const producer = await stream.producer({ ...SENDING, batchSize, id: producerId(first[0]) });
    try {
      if (resume && !producer.cursor && (await stream.state()).lastSeq > 0) {
        throw new Failure(
          `There is nothing to resume: no put into ${stream.name} began with this record. ${FROM_THE_TOP}`,
        );
      }
      await this.#send(producer, groups, resume ? producer.cursor : undefined);
    } finally {
      // Whatever went wrong, the records before it are stored. A send that fails has said so itself.
      await producer.close().catch(() => {});
      this.#throwIfRefused();
    }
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

  async #send(producer: Producer, groups: AsyncIterable<Entry[]>, resumeAt: string | undefined): Promise<void> {
    const toSkip = Number.parseInt(resumeAt ?? "0", 10);
    const changed = (): Failure =>
      new Failure(
        `Cannot resume: the input no longer starts with the ${counted(toSkip, "record")} stored earlier. Undo any change to those records or to the options. ${FROM_THE_TOP}`,
      );
    const input = groups[Symbol.asyncIterator]();
    for (let entries = await this.#next(input); entries; entries = await this.#next(input)) {
      for (const entry of entries) {
        const cursor = this.#cursorAfter(entry);
        if (this.#records > toSkip) {
          await producer.ready();
          this.#sendOne(producer, entry, cursor);
        } else if (this.#records === toSkip) {
          if (cursor !== resumeAt) throw changed();
          this.outcome.skipped = toSkip;
          this.#lastStoredLine = entry.line;
        }
      }
    }
    if (this.#records < toSkip) throw changed();
  }

  /** Undefined at the end of the input, and as soon as a send fails, even while a pipe is silent. */
  #next(input: AsyncIterator<Entry[]>): Promise<Entry[] | undefined> | undefined {
    if (this.#refused) return undefined;
    return new Promise((resolve, reject) => {
      this.#stopWaiting = () => resolve(undefined);
      input.next().then(({ value }) => resolve(value), reject);
    });
  }

  #cursorAfter({ subject, key, payload }: Entry): string {
    this.#checksum =
      typeof payload === "string"
        ? crc32(`${subject} ${key ?? ""}\n${payload}\n`, this.#checksum)
        : crc32("\n", crc32(payload, crc32(`${subject} ${key ?? ""}\n`, this.#checksum)));
    return `${++this.#records}:${this.#checksum}`;
  }

  #sendOne(producer: Producer, { line, subject, key, payload }: Entry, cursor: string): void {
    producer.send(subject, payload, { key, cursor }).then(
      ({ seq }) => {
        this.outcome.stored++;
        this.outcome.firstSeq ??= seq;
        this.outcome.lastSeq = seq;
        this.#lastStoredLine = line;
      },
      (error) => {
        if (!this.#refused || line < this.#refused.line) this.#refused = { line, error };
        this.#stopWaiting?.();
      },
    );
  }

  /** A send that failed comes before whatever else went wrong, since reading runs ahead of storing. */
  #throwIfRefused(): void {
    if (!this.#refused) return;
    const { line, error } = this.#refused;
    // The producer's advice on a write in doubt is for programs. Here --resume settles it.
    const cause = codeOf(error) === "DELIVERY_TIMEOUT" ? ((error as Error).cause ?? error) : error;
    throw new BadLine(line, messageOf(cause));
  }
}

function producerId({ payload }: Entry): string {
  return `put:${createHash("sha256").update(payload).digest("hex").slice(0, 16)}`;
}
