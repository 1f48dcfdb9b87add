// What a schedule for every minute may have done. Its next time moves on exactly when it appends, and only forward.

import { demand } from "./events.js";

export const MINUTE_MS = 60_000;
const DAY_MS = 86_400_000;

export interface Ticks {
  /** Without a schedule, there is neither of these. */
  data?: string;
  nextAt?: number;
  lastSeq: number;
}

export class ScheduleModel {
  #known: Ticks = { lastSeq: 0 };
  /** The data that the schedule may have. There are several while a change has no answer. */
  #allowed: (string | undefined)[] = [undefined];
  /** The schedule has been removed or made anew since it was last seen. */
  #isNew = false;
  #latestEver = Number.NEGATIVE_INFINITY;
  /** The clock has been so far behind that the schedule may have started afresh. */
  #wasFarBehind = false;

  copy() {
    const copy = new ScheduleModel();
    copy.#known = this.#known;
    copy.#allowed = this.#allowed;
    copy.#isNew = this.#isNew;
    copy.#latestEver = this.#latestEver;
    copy.#wasFarBehind = this.#wasFarBehind;
    return copy;
  }

  /** Returns a function to call when the change has resolved. */
  begin(data: string | undefined) {
    this.#allowed = [...this.#allowed, data];
    this.#isNew ||= this.#allowed.includes(undefined);
    return () => {
      this.#allowed = [data];
    };
  }

  note(now: number) {
    this.#latestEver = Math.max(this.#latestEver, now);
    this.#wasFarBehind ||= this.#latestEver - now >= DAY_MS;
  }

  judge(seen: Ticks, now: number) {
    this.note(now);
    const [before, appended] = [this.#known, seen.lastSeq - this.#known.lastSeq];
    const story = () => `the schedule went from ${JSON.stringify(before)} to ${JSON.stringify(seen)} by ${now}`;
    demand(this.#allowed.includes(seen.data), () => `${story()}, and was last set to ${this.#allowed}`);
    demand(appended >= 0, () => `${story()}, and so lost a message`);
    if (!this.#isNew && seen.nextAt === undefined) demand(appended === 0, () => `${story()}, though it was removed`);
    if (!this.#isNew && !this.#wasFarBehind && seen.nextAt !== undefined) {
      const times = (seen.nextAt - before.nextAt) / MINUTE_MS;
      demand(appended <= times, () => `${story()}, and so repeated a time`);
      demand(appended > 0 || times === 0, () => `${story()}, and so left a time out`);
      demand(seen.nextAt <= this.#latestEver + MINUTE_MS, () => `${story()}, and so is early`);
    }
    this.#known = seen;
    this.#allowed = [seen.data];
    this.#isNew = false;
    this.#wasFarBehind = this.#latestEver - now >= DAY_MS;
  }
}
