// The times that a cron expression names in a time zone.

import { quote, StoreError } from "../message/errors.js";

const DAY_MS = 86_400_000;

/** Returns the first time after the one given, or Infinity if there is none. */
export type NextTime = (after: number) => number;

let library: typeof import("croner") | undefined;
const formats = new Map<string, Intl.DateTimeFormat>();

/**
 * An expression for every hour keeps its rhythm through a change to or from daylight saving. Any other names times of
 * day, each of which comes once: when the clocks first show it, or else when they jump past it.
 */
export async function parseCron(expression: string, timezone = "UTC"): Promise<NextTime> {
  library ??= await import("croner");
  const format = formatFor(timezone);
  const isEveryHour = /^@hourly$|(^|\s)\*(\s+\S+){3}$/i.test(expression.trim());
  // The library drops a skipped time of day, and repeats a repeated one, if the expression names several a day.
  const next = parse(library, expression, isEveryHour ? timezone : "UTC");
  if (isEveryHour || timezone === "UTC") return next;
  return (after) => {
    for (let local = next(after + offsetAt(format, after)); local < Infinity; local = next(local)) {
      const time = firstReaches(format, local);
      if (time > after) return time;
    }
    return Infinity;
  };
}

function parse({ Cron }: NonNullable<typeof library>, expression: string, timezone: string): NextTime {
  try {
    // The library would take this for a single date.
    if (expression.includes(":")) throw new Error("it has a colon");
    const zone = timezone === "UTC" ? { utcOffset: 0 } : { timezone };
    const cron = new Cron(expression, { ...zone, mode: "5-or-6-parts", sloppyRanges: true });
    return (after) => cron.nextRun(new Date(after))?.getTime() ?? Infinity;
  } catch (cause) {
    const reason = (cause as Error).message.replace(/^CronPattern: |\.$/g, "");
    const wayOut = 'Give the minute, hour, day, month and weekday, as in "30 9 * * 1-5"';
    throw new StoreError("INVALID_ARGUMENT", `${quote(expression)} is not a cron expression: ${reason}. ${wayOut}.`, {
      cause,
    });
  }
}

function formatFor(timeZone: string): Intl.DateTimeFormat {
  try {
    const format = formats.get(timeZone) ?? new Intl.DateTimeFormat("en-US", { timeZone, timeZoneName: "longOffset" });
    formats.set(timeZone, format);
    return format;
  } catch (cause) {
    const problem = `${quote(timeZone)} is not a time zone that this runtime knows`;
    throw new StoreError("INVALID_ARGUMENT", `${problem}. Pass an IANA name, such as "Europe/Berlin".`, { cause });
  }
}

/** How far the zone's clocks are ahead of UTC at a time. */
function offsetAt(format: Intl.DateTimeFormat, time: number): number {
  const [, sign, hours = 0, minutes = 0] = /GMT(\D)(\d+):(\d+)/.exec(format.format(time)) ?? [];
  return (sign === "+" ? 60_000 : -60_000) * (60 * Number(hours) + Number(minutes));
}

/** The first time at which the zone's clocks show this local time or a later one. */
function firstReaches(format: Intl.DateTimeFormat, local: number): number {
  const [before, after] = [offsetAt(format, local - DAY_MS), offsetAt(format, local + DAY_MS)];
  for (const offset of [before, after]) if (offsetAt(format, local - offset) === offset) return local - offset;
  // The clocks skip it, and they jump on a whole minute.
  let time = Math.ceil((local - after) / 60_000) * 60_000;
  while (time + offsetAt(format, time) < local) time += 60_000;
  return time;
}
