// Gives the messages of `put --time-field` the times of their records.
//
// Timestamps never decrease along a stream. So a time that is a little early is raised, and one that is far out of
// order is refused: to raise it would falsify it, and one in the future would falsify every time after it.
import type { BatchOptions, NewMessage, Stream } from "../../../lib/index.js";
import { BadLine } from "../failure.js";
import { quote } from "../internal.js";
import { notify } from "../terminal/output.js";
import { counted, formatCount, formatDuration, formatTime, isoTime } from "../units.js";

export interface TimeOptions {
  timeUnit?: keyof typeof UNITS;
  /** `Z`, or an offset such as `+02:00`. */
  timeZone?: string;
  timeTolerance?: number;
}

/** An entry without a time is a line that was kept though it is bad. */
interface Timed {
  line: number;
  time?: number;
}

/** The digits that a time from September 2001 to 2286 has in each unit. No two can be taken for each other. */
const UNITS = { s: 10, ms: 13, us: 16, ns: 19 };
const EPOCH = /^(\d{1,20})(?:\.(\d+))?$/;
const DEFAULT_TOLERANCE_MS = 60_000;
// The clocks of two sound machines are closer than this.
const MAX_AHEAD_MS = 60_000;

export class RecordTimes {
  /** How many stored messages have a later time than their records, and how many were past the stream's maximum age. */
  readonly outcome = { raised: 0, expired: 0 };
  readonly #options: TimeOptions;
  readonly #toleranceMs: number;
  #newestRead = { line: 0, time: 0 };
  #lastStored: number | undefined;

  constructor(options: TimeOptions) {
    this.#options = options;
    this.#toleranceMs = options.timeTolerance ?? DEFAULT_TOLERANCE_MS;
  }

  get summary(): string {
    const { raised, expired } = this.outcome;
    const early = raised > 0 ? ` Raised ${counted(raised, "time")} to the one before.` : "";
    return early + (expired > 0 ? ` Past the stream's maximum age already: ${formatCount(expired)}.` : "");
  }

  /** The time of the next record of the input. The stream has no say in it, so `--resume` meets the same records. */
  read(text: string, line: number): number {
    const time = this.#parse(text.trim(), line);
    if (time > Date.now() + MAX_AHEAD_MS) {
      const problem = `the time ${quote(text)} is in the future, and every later message would carry it`;
      throw new BadLine(line, `${problem}. Check it, its zone and its unit.`);
    }
    const newest = this.#newestRead;
    if (time < newest.time - this.#toleranceMs) {
      const problem = `its time is ${formatDuration(newest.time - time)} before that of line ${newest.line}`;
      throw new BadLine(
        line,
        `${problem}. Sort the input, oldest first, or pass --time-tolerance to raise such times.`,
      );
    }
    if (time >= newest.time) this.#newestRead = { line, time };
    return time;
  }

  /** Appends the messages under the times of their entries, unless the stream has gone too far past one. */
  async append(stream: Stream, entries: Timed[], messages: NewMessage[], options: BatchOptions) {
    const { lastSeq, lastTime = 0 } = await stream.state();
    const now = Date.now();
    const { maxAgeMs } = stream.config;
    let previous = Math.max(lastTime, this.#lastStored ?? entries.find((each) => each.time !== undefined)?.time ?? now);
    let { raised, expired } = this.outcome;
    const timestamps = entries.map(({ line, time = previous }) => {
      if (time < lastTime - this.#toleranceMs) throw behind(stream, line, time, lastTime);
      if (time < previous) raised++;
      else previous = time;
      if (maxAgeMs && previous <= now - maxAgeMs) expired++;
      return previous;
    });
    // If an application appended first, these old times would all be raised to the present.
    if (entries.some(({ time = now }) => time < now - this.#toleranceMs)) messages[0].expectLastSeq = lastSeq;
    const result = await stream.appendBatch(messages, { ...options, timestamps });
    if (expired > 0 && this.outcome.expired === 0)
      notify(`Records older than ${formatDuration(maxAgeMs ?? 0)} expire at once, by the --max-age of ${stream.name}.`);
    Object.assign(this.outcome, { raised, expired });
    this.#lastStored = previous;
    return result;
  }

  #parse(text: string, line: number): number {
    const { timeUnit, timeZone } = this.#options;
    const [, whole, fraction = ""] = EPOCH.exec(text) ?? [];
    if (whole !== undefined) {
      const digits = timeUnit ? UNITS[timeUnit] : whole.length;
      if (!Object.values(UNITS).includes(digits))
        throw new BadLine(line, `the unit of the time ${text.slice(0, 40)} is not clear. Pass --time-unit.`);
      // The point is moved in the text, because a number would round nanoseconds.
      const length = Math.max(0, whole.length + UNITS.ms - digits);
      const time = Number((whole + fraction).padEnd(length, "0").slice(0, length));
      if (time >= 365 * 86_400_000) return time;
      throw new BadLine(line, `the time ${text.slice(0, 40)} would be in 1970. Check it, and --time-unit.`);
    }
    const time = isoTime(text, timeZone ?? (text.length === "2026-03-31".length ? "Z" : ""));
    if (time >= 0) return time;
    if (isoTime(text) >= 0)
      throw new BadLine(line, `the time ${quote(text)} names no zone. Pass --time-zone, with UTC or such as +02:00.`);
    const wanted = "a time since 1970 such as 2026-03-31T14:00:00Z, or a count of seconds or milliseconds";
    throw new BadLine(line, `${quote(text)} is not ${wanted}.`);
  }
}

function behind({ name }: Stream, line: number, time: number, lastTime: number): BadLine {
  const problem = `its time, ${formatTime(time)}, is before ${name}'s newest, ${formatTime(lastTime)}`;
  return new BadLine(line, `${problem}. Put older records into a new stream, or pass --time-tolerance to raise them.`);
}
