// Works out when each of a stream's schedules is next due, from its files alone, and so alike in every role.

import type { MessageStream } from "../api/stream.js";
import type { Log } from "../log/log.js";
import { parseCron } from "./cron.js";
import { covering, firstUncovered, type Period, positionAt } from "./progress.js";
import { fromStored, type StoredSchedule } from "./stored.js";

/** Finding the next time of an expression is about as much work as decoding this many bytes. */
const PACED_BYTES = 128 * 1024;

interface Entry {
  cursor: string | undefined;
  periods: Period[];
  position: number;
  nextAt: number;
}

export class Timetable {
  readonly #log: Log;
  readonly #known = new WeakMap<StoredSchedule, Entry>();

  constructor(log: Log) {
    this.#log = log;
  }

  async list(schedules: readonly StoredSchedule[]): ReturnType<MessageStream["schedules"]> {
    const [now, list] = [this.#log.env.clock.now(), [] as Awaited<ReturnType<MessageStream["schedules"]>>];
    for (const each of schedules) list.push({ ...fromStored(each), nextAt: (await this.look(each, now)).nextAt });
    return list;
  }

  /** `nextAt` lies in the past if the message is overdue. */
  async look(schedule: StoredSchedule, now: number): Promise<Pick<Entry, "periods" | "nextAt">> {
    const cursor = this.#log.lastBatchOf(schedule.producer)?.cursor;
    const found = this.#known.get(schedule);
    const known = found?.cursor === cursor ? found : undefined;
    const periods = known?.periods ?? covering(JSON.parse(cursor ?? "[]"), schedule.since);
    // A clock that is behind every period starts the schedule afresh from where it was first seen.
    const position = positionAt(periods, now) ?? Math.min(known?.position ?? now, now);
    if (known?.position === position) return known;
    const nextAt = firstUncovered(periods, await parseCron(schedule.cron, schedule.timezone), position);
    this.#known.set(schedule, { cursor, periods, position, nextAt });
    await this.#log.env.pacer.spend(PACED_BYTES);
    return { periods, nextAt };
  }
}
