// Which of a schedule's times have had their message, whichever way the clock has moved.

import type { NextTime } from "./cron.js";

/** The times after `from`, up to and including `to`, need no message. */
export type Period = readonly [from: number, to: number];

/** A clock that goes back by less than this gives no message until it has caught up. */
const DAY_MS = 86_400_000;
const MAX_PERIODS = 16;

/**
 * Returns the periods, in order, with the day before `now` added, and with all since `from` if that is earlier. What a
 * long leap passes over is left out, so that a clock which was far ahead, and is put right, stops no schedule.
 */
export function covering(periods: readonly Period[], now: number, from = now): Period[] {
  const merged: [number, number][] = [];
  for (const [start, end] of [...periods, [Math.min(from, now - DAY_MS), now]].sort((a, b) => a[0] - b[0])) {
    const last = merged.at(-1);
    if (last && start <= last[1]) last[1] = Math.max(last[1], end);
    else merged.push([start, end]);
  }
  // The oldest leaps are the least likely to be undone.
  while (merged.length > MAX_PERIODS) merged.splice(0, 2, [merged[0][0], merged[1][1]]);
  return merged;
}

/** The end of the latest period that has begun, which is where the schedule goes on from. */
export function positionAt(periods: readonly Period[], now: number): number | undefined {
  return periods.findLast(([from]) => from <= now)?.[1];
}

/** The first time after `position` that is in none of the periods. */
export function firstUncovered(periods: readonly Period[], next: NextTime, position: number): number {
  let time = next(position);
  for (const [from, to] of periods) if (from < time && time <= to) time = next(to);
  return time;
}

/** The periods once a message has been appended at `now` for the time `dueAt`, and for any that were missed since. */
export function afterFiring(periods: readonly Period[], dueAt: number, now: number): Period[] {
  return covering(periods, now, now - dueAt > DAY_MS ? now : (positionAt(periods, dueAt) ?? dueAt - 1));
}
