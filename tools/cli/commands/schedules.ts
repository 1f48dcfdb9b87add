// Shows a stream's schedules beside its settings.

import type { Stream } from "../../../lib/index.js";
import { printable } from "../internal.js";
import { section, table } from "../terminal/layout.js";
import { type ScheduleLine, scheduleLine } from "../transfer/format.js";
import { formatTime } from "../units.js";

type Report = ScheduleLine & { nextAt: number };

/** The schedules in a form that JSON can hold. */
export async function scheduleReports(stream: Stream): Promise<Report[]> {
  return (await stream.schedules()).map((schedule) => ({ ...scheduleLine(schedule), nextAt: schedule.nextAt }));
}

export function scheduleLines(schedules: Report[]): string[] {
  const rows = schedules.map(({ name, cron, timezone = "UTC", subject, nextAt }) => [
    ...[name, cron, timezone, subject].map((text) => printable(text)),
    Number.isFinite(nextAt) ? formatTime(nextAt) : "never",
  ]);
  return rows.length === 0
    ? []
    : section("Schedules", table("lllll", ["Name", "Cron", "Zone", "Subject", "Next"], rows));
}
