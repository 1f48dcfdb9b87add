// Restores a stream from a file that `export` wrote.

import type { Job, Message, RestoredMessage, Stream, StreamConfig } from "../../../lib/index.js";
import { BadLine, Failure, messageOf } from "../failure.js";
import { parseJsonLine } from "../input/json-lines.js";
import { readLines } from "../input/lines.js";
import { collect } from "../input/peek.js";
import { MAX_RECORD_BYTES } from "../input/record.js";
import { readBytes } from "../input/source.js";
import { readText } from "../input/text.js";
import { newTimestampTally, StoreError, type TimestampTally } from "../internal.js";
import { notify } from "../terminal/output.js";
import { counted, formatCount, formatDuration, formatTime } from "../units.js";
import { type ExportLine, type NamedSchedule, readExportLine } from "./format.js";
import { keepHeapSmall } from "./heap.js";
import { pump } from "./pump.js";

type NumberedLine = ExportLine & { line: number };

// JSON may spell a byte with six characters.
const MAX_LINE_LENGTH = 7 * MAX_RECORD_BYTES;
const TO_KEEP_ALL = "To keep every message, import into a new stream with --no-settings.";

/** The checked lines of an export, in groups. */
export async function* readExport(file: string, job: Job): AsyncGenerator<NumberedLine[]> {
  for await (const { first, texts } of readLines(readText(readBytes(file, job)), MAX_LINE_LENGTH)) {
    yield* collect<NumberedLine>((group) => {
      for (const [at, text] of texts.entries()) {
        if (text.trim() === "") continue;
        const line = first + at;
        const value = parseJsonLine(text, line, "Put each value on one line, as jq -c does.");
        try {
          group.push(Object.assign(readExportLine(value), { line }));
        } catch (error) {
          throw new BadLine(line, messageOf(error));
        }
      }
    });
  }
}

/** One run of `import`. Messages that an earlier run stored are passed over, so it can be run again. */
export class Import {
  readonly outcome: { stream: string; stored: number; skipped: number; removed?: number; schedules?: number };
  readonly #withSettings: boolean;
  readonly #stream: Stream;
  /** Where the stream stood before this run. */
  #before: { lastSeq: number; last?: Message } = { lastSeq: 0 };
  #sameHistory = false;
  #config: StreamConfig | undefined;
  #schedules: NamedSchedule[] = [];
  #ended = false;
  #previousSeq = 0;
  #read = 0;
  #batch: { line: number; message: RestoredMessage }[] = [];
  readonly #timestamps: TimestampTally;

  private constructor(stream: Stream, timestamps: TimestampTally, withSettings: boolean) {
    this.#withSettings = withSettings;
    this.#timestamps = timestamps;
    this.#stream = stream;
    this.outcome = { stream: stream.name, stored: 0, skipped: 0 };
  }

  static async into(stream: Stream, withSettings: boolean): Promise<Import> {
    return new Import(stream, await newTimestampTally((await stream.state()).lastTime ?? 0), withSettings);
  }

  get summary(): string {
    const { stream, stored, skipped, removed, schedules } = this.outcome;
    const earlier = skipped > 0 ? `, after ${formatCount(skipped)} that it had already` : "";
    const loss = removed ? ` The export's settings then removed ${formatCount(removed)}. ${TO_KEEP_ALL}` : "";
    const also = schedules ? ` and ${counted(schedules, "schedule")}` : "";
    return `Imported ${counted(stored, "message")}${also} into ${stream}${earlier}.${loss}`;
  }

  async run(groups: AsyncIterable<NumberedLine[]>): Promise<void> {
    keepHeapSmall();
    this.#before = { lastSeq: (await this.#stream.state()).lastSeq, last: await this.#stream.last() };
    try {
      await pump(groups, bytesOf, (lines) => this.#take(lines));
      if (this.#config && !this.#ended) throw new Failure("The export is cut short: its last line is missing.");
      this.#checkHistory();
    } catch (error) {
      const again = this.outcome.stored > 0 ? " An import of the whole export goes on from there." : "";
      if (error instanceof Error) error.message += ` ${this.summary.replace(/, after.*/, ".")}${again}`;
      throw error;
    } finally {
      for (const remark of this.#timestamps.remarks) notify(remark);
    }
  }

  async #take(lines: NumberedLine[]): Promise<void> {
    try {
      for (const line of lines) {
        if (this.#ended) throw new BadLine(line.line, "the export has ended, yet more follows. Import one at a time.");
        if (line.kind === "start") await this.#start(line);
        else if (line.kind === "end") await this.#end(line);
        else this.#add(line);
      }
    } finally {
      await this.#store();
    }
  }

  /** Only the settings that shape blocks apply from the start. Limits and filters could turn old messages away. */
  async #start({ line, config, schedules }: NumberedLine & { kind: "start" }): Promise<void> {
    if (this.#config || this.#read > 0) throw new BadLine(line, "another export starts here. Import one at a time.");
    this.#config = config;
    this.#schedules = schedules;
    if (this.#before.lastSeq > 0 || !this.#withSettings) return;
    const { compression, compressionLevel, blockSize } = config;
    await this.#stream.update({ compression, compressionLevel, blockSize, ...this.#stream.config });
  }

  #add({ line, message }: NumberedLine & { kind: "message" }): void {
    if (message.seq <= this.#previousSeq) {
      throw new BadLine(line, `sequence ${message.seq} follows ${this.#previousSeq}, but sequences must rise.`);
    }
    this.#previousSeq = message.seq;
    this.#read++;
    const { lastSeq, last } = this.#before;
    if (message.seq <= lastSeq) {
      this.outcome.skipped++;
      if (message.seq === last?.seq) this.#sameHistory = isSame(message, last);
      return;
    }
    this.#checkHistory();
    if (this.#read === this.outcome.skipped + 1) this.#warnOfExpiry(message);
    this.#batch.push({ line, message });
  }

  /** A stream that had other messages keeps its settings: the export's limits might remove them. */
  get #takesSettings(): boolean {
    return this.#withSettings && (this.#before.lastSeq === 0 || this.#sameHistory);
  }

  /** Time has passed since the export, so its age limit may now remove messages that it then allowed. */
  #warnOfExpiry({ timestamp }: RestoredMessage): void {
    const maxAgeMs = this.#config?.maxAgeMs;
    if (!this.#takesSettings || !maxAgeMs || "maxAgeMs" in this.#stream.config) return;
    const cutoff = Date.now() - maxAgeMs;
    if (timestamp >= cutoff) return;
    const limit = `The export sets a maximum age of ${formatDuration(maxAgeMs)}`;
    notify(`${limit}, which will remove its messages from before ${formatTime(cutoff)}. ${TO_KEEP_ALL}`);
  }

  async #end({ line, messages, lastSeq, lastTime }: NumberedLine & { kind: "end" }): Promise<void> {
    this.#ended = true;
    this.#checkHistory();
    await this.#store();
    if (messages !== this.#read) {
      const counts = `${counted(messages, "message")}, but holds ${formatCount(this.#read)}`;
      throw new BadLine(line, `the export should hold ${counts}. If you edited it, correct that count.`);
    }
    if (lastSeq > (await this.#stream.state()).lastSeq) await this.#stream.restore([], { lastSeq, lastTime });
    if (lastTime !== undefined && lastTime > this.#timestamps.lastTime) this.#timestamps.add(lastTime);
    if (this.#takesSettings) await this.#applySettings();
    if (this.#withSettings) await this.#addSchedules();
  }

  async #applySettings(): Promise<void> {
    const { retention, ...others } = this.#config ?? {};
    if (retention === "interest") {
      notify(
        "Consumers are not exported, and without them interest retention keeps nothing. Create them, then set it.",
      );
    }
    const { messages: held } = await this.#stream.state();
    await this.#stream.update({ ...(retention === "interest" ? others : this.#config), ...this.#stream.config });
    const removed = held - (await this.#stream.state()).messages;
    if (removed > 0) this.outcome.removed = removed;
  }

  /** They come last, because a message of theirs would take a sequence that the export needs. */
  async #addSchedules(): Promise<void> {
    const own = new Set((await this.#stream.schedules()).map(({ name }) => name));
    for (const { name, ...schedule } of this.#schedules) {
      if (own.has(name)) continue;
      await this.#stream.schedule(name, schedule);
      this.outcome.schedules = (this.outcome.schedules ?? 0) + 1;
    }
  }

  #checkHistory(): void {
    if (this.outcome.skipped === 0 || this.#sameHistory) return;
    const problem = `${this.#stream.name} has used sequences up to ${this.#before.lastSeq} for other messages`;
    throw new Failure(`${problem}. Import into a new stream.`);
  }

  async #store(): Promise<void> {
    const batch = this.#batch.splice(0);
    if (batch.length === 0) return;
    try {
      await this.#stream.restore(batch.map(({ message }) => message));
      this.outcome.stored += batch.length;
      for (const { message } of batch) this.#timestamps.add(message.timestamp);
    } catch (error) {
      if (!(error instanceof StoreError) || !/^INVALID|^MESSAGE_TOO_LARGE/.test(error.code)) throw error;
      // To name the line, go over what was not stored one message at a time.
      const { lastSeq } = await this.#stream.state();
      for (const { line, message } of batch) {
        if (message.seq > lastSeq) {
          await this.#stream.restore([message]).catch((cause) => Promise.reject(new BadLine(line, messageOf(cause))));
        }
        this.outcome.stored++;
        this.#timestamps.add(message.timestamp);
      }
    }
  }
}

function bytesOf(line: NumberedLine): number {
  return 100 + (line.kind === "message" ? (line.message.data?.length ?? 0) : 0);
}

function isSame({ subject, timestamp, data }: RestoredMessage, stored: Message): boolean {
  return subject === stored.subject && timestamp === stored.timestamp && Buffer.from(data ?? "").equals(stored.data);
}
