// Puts the forecast into words, for the terminal and the page.

import { counted, formatSize } from "../units.js";
import type { Cells } from "./cells.js";
import type { Forecast, Growth, Limit } from "./forecast.js";
import { largestFirst, type Report } from "./model.js";

const LIMITS: Record<Limit, string> = {
  maxAgeMs: "max age",
  ttlMs: "TTL",
  maxMessages: "max messages",
  maxBytes: "max bytes",
  maxDiskBytes: "max disk bytes",
  budget: "the budget",
};

const NO_FORECAST: Record<Exclude<Growth["trend"], "growing" | "steady" | "full">, string> = {
  queue: "depends on its backlog",
  keyed: "depends on its keys",
  thinned: "unknown: many messages are gone",
  empty: "empty",
  damaged: "unknown: damaged",
  future: "unknown: dated in the future",
  idle: "idle",
  short: "unknown: under a day of history",
  uneven: "unknown: came in bursts",
};

const HORIZON_DAYS = 5 * 365;
const NAMES_SHOWN = 3;

/** Undefined if the streams' times are not known. */
export function growthTable(report: Report): Cells | undefined {
  const rows = largestFirst(report).flatMap(({ name }) => {
    const growth = report.forecast?.streams.get(name);
    if (!growth) return [];
    const { keptDays, diskBytesPerDay, isUpperBound } = growth;
    const perDay = diskBytesPerDay === undefined ? "-" : `${isUpperBound ? "<" : ""}${formatSize(diskBytesPerDay)}`;
    return [[name, keptDays === undefined ? "-" : formatDays(keptDays), perDay, trendCell(growth)]];
  });
  return rows.length > 0 ? { align: "lrrl", heading: ["Stream", "Keeps", "Disk a day", "Outlook"], rows } : undefined;
}

function trendCell({ trend, limit, daysToLimit }: Growth): string {
  if (trend !== "growing" && trend !== "steady" && trend !== "full") return NO_FORECAST[trend];
  if (!limit) return "grows, with no limit of its own";
  if (trend === "growing") return `at ${LIMITS[limit]} ${within(daysToLimit ?? 0)}`;
  if (trend === "full") return `full at ${LIMITS[limit]}`;
  return limit === "budget" ? "evicted by the budget" : `steady at ${LIMITS[limit]}`;
}

/** What will become of the whole store, and then what that rests on. */
export function outlook({ forecast }: Report): string[] {
  if (!forecast || forecast.streams.size === 0) return [];
  const named = (test: (growth: Growth) => unknown): string =>
    listed([...forecast.streams].filter(([, growth]) => test(growth)).map(([name]) => name));
  const evicted = named(({ limit }) => limit === "budget");
  const full = named(({ trend }) => trend === "full");
  const unknown = named(
    ({ trend, growthBytesPerDay }) => growthBytesPerDay === undefined && trend !== "empty" && trend !== "idle",
  );
  const imported = named(({ isImported }) => isImported);
  const trimmed = named(({ wasTrimmed }) => wasTrimmed);
  const isGrowing = forecast.growthBytesPerDay > 0;
  const isHeld = forecast.budget === "evicting" || forecast.budget === "full";
  const free = `${formatSize(forecast.freeBytes)} free`;
  return [
    evicted && `The budget is evicting the oldest messages of ${evicted} to make room for new ones.`,
    forecast.budget === "full" && "The budget is used up, so further appends evict old messages or are refused.",
    full && `Appends to ${full} are refused until there is room.`,
    isGrowing && growthSentence(forecast) + (unknown && ` That leaves out ${unknown}, whose growth is not known.`),
    !isGrowing && `${unknown || isHeld ? "The" : "No stream is growing. The"} disk has ${free}.`,
    imported &&
      `The timestamps of ${imported} predate their files, as after an import or a copy. These figures hold only if new messages come at the same pace.`,
    isGrowing && trimmed && `Old messages were removed from ${trimmed}. The forecast assumes that no more will be.`,
  ].filter((sentence): sentence is string => Boolean(sentence));
}

function growthSentence({ streams, growthBytesPerDay, freeBytes, daysToBudget, daysToFullDisk }: Forecast): string {
  const growing = [...streams.values()].filter((growth) => growth.growthBytesPerDay);
  const days = Math.min(...growing.map(({ historyDays = 0 }) => historyDays));
  const about = growing.some(({ isUpperBound }) => isUpperBound) ? "at most" : "about";
  const pace = `At the pace of the last ${formatDays(days)}, the store grows by ${about} ${formatSize(growthBytesPerDay)} a day`;
  const disk = `the disk (${formatSize(freeBytes)} free)`;
  if (daysToFullDisk !== undefined && daysToFullDisk < (daysToBudget ?? Infinity))
    return `${pace}, and would fill ${disk} ${within(daysToFullDisk)}.`;
  if (daysToBudget !== undefined) return `${pace}, and would reach its budget ${within(daysToBudget)}.`;
  return `${pace}, until its streams reach their limits. It would not fill ${disk}.`;
}

/** A forecast is given to two figures at most, since a pace is known no better. */
function within(days: number): string {
  if (days > HORIZON_DAYS) return `in over ${formatDays(HORIZON_DAYS)}`;
  return days < 1 ? "within a day" : `in about ${formatDays(Number(days.toPrecision(2)))}`;
}

function formatDays(days: number): string {
  const [hours, minutes] = [days * 24, days * 24 * 60];
  if (days >= 2 * 365) return counted(Number((days / 365).toFixed(1)), "year");
  if (hours >= 47.5) return counted(Math.round(days), "day");
  if (minutes >= 59.5) return counted(Math.round(hours), "hour");
  return minutes >= 1 ? `${Math.round(minutes)} min` : "<1 min";
}

function listed(names: string[]): string {
  const rest = names.length - NAMES_SHOWN;
  const shown = rest > 1 ? [...names.slice(0, NAMES_SHOWN), counted(rest, "other")] : names;
  return shown.length > 1 ? `${shown.slice(0, -1).join(", ")} and ${shown.at(-1)}` : shown.join("");
}
