// Sizes, times and counts, both as people type them and as they like to read them.
import { InvalidArgumentError } from "commander";

const NUMBER = String.raw`\d{1,3}(?:[,_]\d{3})+|\d+(?:\.\d+)?|\.\d+`;
const SIZE = new RegExp(`^(${NUMBER})\\s*(?:([kmgtp])(i?b|i)?|b|bytes?)?$`, "i");
const DURATION_PART = /(\d+(?:\.\d+)?|\.\d+)\s*([a-z]+)\s*/giy;
const ISO_TIME = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?)\s*(Z|UTC|[+-]\d\d(?::?\d\d)?)?)?$/i;
// A shorter number could be seconds, a date without its hyphens, or an age without its unit.
const MILLISECONDS = /^\d{12,13}$/;

const TIME_UNITS: readonly { symbol: string; ms: number; spellings: RegExp }[] = [
  { symbol: "y", ms: 365 * 86_400_000, spellings: /^(y|yrs?|years?)$/i },
  { symbol: "w", ms: 7 * 86_400_000, spellings: /^(w|wks?|weeks?)$/i },
  { symbol: "d", ms: 86_400_000, spellings: /^(d|days?)$/i },
  { symbol: "h", ms: 3_600_000, spellings: /^(h|hrs?|hours?)$/i },
  { symbol: "m", ms: 60_000, spellings: /^(m|mins?|minutes?)$/i },
  { symbol: "s", ms: 1000, spellings: /^(s|secs?|seconds?)$/i },
  { symbol: "ms", ms: 1, spellings: /^(ms|milliseconds?)$/i },
];

/** `512MiB`, `1.5 GB`, `4096`. KB is 1,000 bytes; KiB and a bare K are 1,024, as for `du`. */
export function parseSize(text: string): number {
  const [, digits, prefix, suffix] = SIZE.exec(text.trim()) ?? [];
  // "1,500 GB" is one and a half in much of the world, and "1.5" bytes is a unit left out.
  if (digits === undefined || digits.includes(prefix ? "," : ".")) {
    throw new InvalidArgumentError("Write a size such as 4096, 512MiB or 1.5GB.");
  }
  const base = suffix?.toLowerCase() === "b" ? 1000 : 1024;
  const power = prefix ? "kmgtp".indexOf(prefix.toLowerCase()) + 1 : 0;
  return whole(Number(digits.replace(/[,_]/g, "")) * base ** power);
}

/** `7d`, `1h30m`, `90 seconds`, in milliseconds. */
export function parseDuration(text: string): number {
  const ms = durationOf(text.trim());
  if (ms === undefined) throw new InvalidArgumentError("Write a time with its unit, such as 500ms, 30m, 1h30m or 7d.");
  return whole(ms);
}

/** An ISO 8601 date or time, in UTC unless it names a zone; milliseconds since 1970; or a duration, meaning so long ago. */
export function parseTime(text: string): Date {
  if (MILLISECONDS.test(text.trim())) return new Date(Number(text));
  const ago = durationOf(text.trim().replace(/\s+ago$/i, ""));
  const time = new Date(ago === undefined ? isoTime(text.trim()) : Date.now() - ago);
  if (!Number.isNaN(time.getTime())) return time;
  throw new InvalidArgumentError(
    "Write a date such as 2026-03-31 or 2026-03-31T14:00+02:00, milliseconds since 1970, or an age such as 7d.",
  );
}

/** `1000`, `1,000` or `1_000`. */
export function parseCount(text: string): number {
  if (!/^(\d+|\d{1,3}([,_]\d{3})+)$/.test(text.trim())) throw new InvalidArgumentError("Write a whole number.");
  return whole(Number(text.replace(/[,_]/g, "")));
}

/** A count of at least 1, such as a sequence or a line number. */
export function parseOrdinal(text: string): number {
  const count = parseCount(text);
  if (count < 1) throw new InvalidArgumentError("Write a whole number of at least 1.");
  return count;
}

/** `0.25` or `25%`. */
export function parseRatio(text: string): number {
  const [, digits, percent] = /^(\d+(?:\.\d+)?|\.\d+)\s*(%?)$/.exec(text.trim()) ?? [];
  const ratio = Number(digits) / (percent ? 100 : 1);
  if (!(ratio <= 1)) throw new InvalidArgumentError("Write a share such as 0.25 or 25%.");
  return ratio;
}

/** Words with commas between them. */
export function parseList(text: string): string[] {
  return text.split(",").map((item) => item.trim());
}

export function formatSize(bytes: number): string {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  let power = 0;
  while (bytes / 1024 ** power >= 1023.95 && power < units.length - 1) power++;
  return `${(bytes / 1024 ** power).toFixed(power === 0 ? 0 : 1)} ${units[power]}`;
}

/** Exact, in a form that `parseDuration` reads. */
export function formatDuration(ms: number): string {
  let text = "";
  let rest = ms;
  for (const unit of TIME_UNITS.slice(TIME_UNITS.findIndex(({ symbol }) => symbol === "d"))) {
    if (rest >= unit.ms) text += `${Math.floor(rest / unit.ms)}${unit.symbol}`;
    rest %= unit.ms;
  }
  return text || "0s";
}

export function formatCount(count: number): string {
  return count.toLocaleString("en-US");
}

/** `1 block`, `1,200 blocks`. */
export function counted(count: number, noun: string): string {
  return `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** Never rounds a part up to the whole, or down to nothing. */
export function formatPercent(share: number): string {
  if (share > 0 && share < 0.005) return "<1%";
  if (share >= 0.995 && share < 1) return `${Math.floor(share * 1000) / 10}%`;
  return `${Math.round(share * 100)}%`;
}

export function formatTime(timestamp: number): string {
  return new Date(timestamp).toISOString();
}

function durationOf(text: string): number | undefined {
  if (text === "0") return 0;
  let total = 0;
  let length = 0;
  for (const [part, digits, word] of text.matchAll(DURATION_PART)) {
    // A capital M means months to some people and minutes to others.
    const unit = word === "M" ? undefined : TIME_UNITS.find(({ spellings }) => spellings.test(word));
    if (!unit) return undefined;
    total += Number(digits) * unit.ms;
    length += part.length;
  }
  return length > 0 && length === text.length ? total : undefined;
}

/** NaN unless the text is an ISO 8601 date or time. With an empty `defaultZone`, it must name its own. */
export function isoTime(text: string, defaultZone = "Z"): number {
  const [, day, time = "00:00", zone = defaultZone] = ISO_TIME.exec(text) ?? [];
  // Date.parse would roll 30 February over into March.
  if (day === undefined || zone === "" || new Date(day).getUTCDate() !== Number(day.slice(-2))) return Number.NaN;
  return Date.parse(`${day}T${time.replace(",", ".")}${/^[+-]/.test(zone) ? zone.padEnd(5, "0") : "Z"}`);
}

function whole(value: number): number {
  if (!Number.isSafeInteger(Math.round(value))) throw new InvalidArgumentError("That is too large.");
  return Math.round(value);
}
