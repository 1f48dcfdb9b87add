// Turns the records of an input into the messages that `put` stores, and deals with the bad ones.

import type { StreamSettings } from "../../../lib/index.js";
import { BadLine, messageOf } from "../failure.js";
import { collect } from "../input/peek.js";
import { type InputOptions, type InputRecord, unlessBad } from "../input/record.js";
import { loadMessageCheck, quote } from "../internal.js";
import { notify } from "../terminal/output.js";
import { counted } from "../units.js";
import type { Entry } from "./load.js";
import { type SubjectOptions, type SubjectRule, subjectRule } from "./subjects.js";
import { RecordTimes, type TimeOptions } from "./times.js";

export interface EntryOptions extends SubjectOptions, TimeOptions {
  key?: string;
  keyField?: string;
  timeField?: string;
  skipBad?: boolean;
  /** The subject for bad lines. */
  keepBad?: string;
}

export class Entries {
  /** These count the records of the input, including those that `--resume` passes over. */
  readonly counts = { bad: 0, kept: 0, keyless: 0 };
  readonly times: RecordTimes | undefined;
  /** What is asked of the reader of the input. */
  readonly reading: Omit<InputOptions, "format">;
  readonly #options: EntryOptions;
  readonly #subjects: SubjectRule;

  constructor(options: EntryOptions) {
    const { subject, timeField, keyField, skipBad, keepBad } = options;
    this.#options = options;
    this.#subjects = subjectRule(options);
    this.times = timeField === undefined ? undefined : new RecordTimes(options);
    const skip = (error: BadLine): void => {
      this.counts.bad++;
      notify(`Skipped a bad record. ${error.message}`);
    };
    this.reading = {
      fields: [...this.#subjects.fields, timeField, keyField].filter((field) => field !== undefined),
      isLastOptional: keyField !== undefined,
      allowsEmpty: subject !== undefined,
      keepsBad: keepBad !== undefined,
      onNotice: notify,
      onBad: skipBad ? skip : undefined,
    };
  }

  get summary(): string {
    const { bad, kept, keyless } = this.counts;
    return [
      bad > 0 ? ` Skipped ${counted(bad, "bad record")}.` : "",
      kept > 0 ? ` Kept ${counted(kept, "line")} as text.` : "",
      keyless > 0 ? ` Found no key in ${counted(keyless, "record")}.` : "",
      this.times?.summary,
    ].join("");
  }

  async *of(groups: AsyncIterable<InputRecord[]>): AsyncGenerator<Entry[]> {
    const { keepsBad, onBad } = this.reading;
    for await (const records of groups) {
      yield* collect<Entry>((entries) => {
        for (const record of records) {
          try {
            entries.push(record.fault ? this.#kept(record, record.fault) : this.#entryOf(record));
          } catch (error) {
            if (!(error instanceof BadLine) || !(keepsBad || onBad)) throw error;
            if (keepsBad) entries.push(this.#kept(record, error));
            else onBad?.(error);
          }
        }
      });
    }
  }

  /** Skips the entries that the stream's settings would refuse, if bad records are skipped. */
  async *admitted(groups: AsyncIterable<Entry[]>, config: StreamSettings): AsyncGenerator<Entry[]> {
    if (!this.reading.onBad) return yield* groups;
    const check = await loadMessageCheck(config);
    const checked = (entry: Entry): Entry => {
      try {
        check(entry.subject, entry.data, entry.key);
        return entry;
      } catch (error) {
        throw new BadLine(entry.line, messageOf(error));
      }
    };
    for await (const entries of groups) {
      yield* collect<Entry>((good) => {
        for (const entry of entries) unlessBad(this.reading, () => good.push(checked(entry)));
      });
    }
  }

  #entryOf(record: InputRecord): Entry {
    const { line, payload: data, values } = record;
    const subject = this.#subjects.subjectOf(record);
    const time = this.times?.read(values[this.#subjects.fields.length], line);
    const { key, keyField } = this.#options;
    if (keyField === undefined) return { line, subject, data, key, time };
    const found = values[values.length - 1] || undefined;
    if (!found && this.counts.keyless++ === 0)
      notify(`Line ${line} has no value for ${quote(keyField)}. Such records are stored without a key.`);
    return { line, subject, data, key: found, time };
  }

  #kept(record: InputRecord, fault: BadLine): Entry {
    const subject = this.#options.keepBad ?? this.#subjects.subjectOf(record);
    if (this.counts.kept++ === 0) notify(`Lines such as this are kept as text, on ${quote(subject)}. ${fault.message}`);
    return { line: record.line, subject, data: record.payload, key: this.#options.key, time: undefined };
  }
}
