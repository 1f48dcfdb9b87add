// Sets the schedules of a stream that this process writes, and appends their messages.
//
// Each schedule is a named producer. Its cursor commits with the message and outlives it, so neither a crash nor a
// purge can make a time come twice.

import { randomBytes } from "node:crypto";
import type { NewMessage } from "../api/message.js";
import type { BatchOptions } from "../api/producer.js";
import type { Schedule } from "../api/schedule.js";
import type { Log } from "../log/log.js";
import { asStoreError, type ErrorCode, quote, StoreError } from "../message/errors.js";
import type { Policies } from "../policy/policies.js";
import { measureRow } from "../stream/write/validate.js";
import { Alarm } from "../util/alarm.js";
import { sameJson } from "../util/same-json.js";
import { Semaphore } from "../util/semaphore.js";
import { parseCron } from "./cron.js";
import { afterFiring, type Period } from "./progress.js";
import { fromStored, type StoredSchedule, toStored } from "./stored.js";
import type { Timetable } from "./timetable.js";

/** Each change writes all of a stream's schedules again. */
const MAX_STORED_BYTES = 1024 * 1024;
const RETRY_MS = 1000;

/** What schedules need of their stream. */
export interface ScheduleHost {
  readonly log: Log;
  readonly timetable: Timetable;
  readonly closing: AbortSignal;
  policies(): Policies;
  stored(): readonly StoredSchedule[];
  save(schedules: StoredSchedule[]): Promise<void>;
  appendBatch(messages: NewMessage[], options: BatchOptions): Promise<unknown>;
  raiseEpoch(id: string): Promise<unknown>;
  /** Lets the log forget a named producer. */
  retire(id: string): Promise<void>;
  /** Resolves when all that has been appended is durable, and the log shows it. */
  sync(): Promise<void>;
}

export class Schedules {
  readonly #host: ScheduleHost;
  /** No schedule changes while messages are being appended, so none comes after its `unschedule`. */
  readonly #mutex = new Semaphore();
  readonly #alarm: Alarm;
  /** The code of each failure that has been reported and has not passed, so that the retries say nothing more. */
  readonly #failures = new WeakMap<StoredSchedule, ErrorCode>();
  /** A save has failed, so the file may hold either list. */
  #isInDoubt = false;

  constructor(host: ScheduleHost) {
    this.#host = host;
    this.#alarm = new Alarm(host.log.env.clock, () => this.wake());
  }

  /** Appends the messages that are due, and goes on doing so until the stream closes. */
  wake(): void {
    if (this.#host.stored().length > 0) void this.#mutex.run(() => this.#fireDue());
  }

  /** Resolves once the work under way has ended. */
  stop(): Promise<void> {
    this.#alarm.stop();
    return this.#mutex.drained();
  }

  /** Runs `work` when no message is on its way. */
  whenIdle<T>(work: () => Promise<T>): Promise<T> {
    return this.#mutex.run(work);
  }

  set(name: string, schedule: Schedule): Promise<void> {
    return this.#mutex.run(async () => {
      const [all, now] = [this.#host.stored(), this.#host.log.env.clock.now()];
      const { cron, timezone = "UTC", subject, data = "" } = schedule;
      measureRow(subject, data, schedule, this.#host.policies());
      if ((await parseCron(cron, timezone))(now) === Infinity)
        throw new StoreError(
          "INVALID_ARGUMENT",
          `${quote(cron)} names no time that will come. Check its day and month.`,
        );
      const old = all.find((each) => each.name === name);
      // A new message for the same times takes over one that is overdue.
      const since = old?.cron === cron && (old.timezone ?? "UTC") === timezone ? old.since : now;
      const stored = toStored(schedule, { name, since, producer: old?.producer ?? randomBytes(12).toString("hex") });
      if (sameJson(stored, old) && !this.#isInDoubt) return;
      const next = [...all.filter((each) => each !== old), stored].sort((a, b) => (a.name < b.name ? -1 : 1));
      checkSize(next);
      await this.#save(next);
    });
  }

  delete(name: string): Promise<boolean> {
    return this.#mutex.run(async () => {
      const { log, stored, retire } = this.#host;
      const old = stored().find((each) => each.name === name);
      if (old || this.#isInDoubt) await this.#save(stored().filter((each) => each !== old));
      // If the log keeps the producer, that costs only a few bytes.
      if (old && log.lastBatchOf(old.producer)) await retire(old.producer).catch(() => {});
      return old !== undefined;
    });
  }

  async #save(schedules: StoredSchedule[]): Promise<void> {
    this.#isInDoubt = true;
    await this.#host.save(schedules);
    this.#isInDoubt = false;
    this.#alarm.ringWithin(0);
  }

  async #fireDue(): Promise<void> {
    const { log, timetable, closing, stored } = this.#host;
    const { clock } = log.env;
    this.#alarm.clear();
    let wakeAt = Infinity;
    let hasFailed = false;
    const fail = (schedule: StoredSchedule, error: unknown): void => {
      hasFailed = true;
      this.#report(schedule, error);
    };
    const firing: Promise<void>[] = [];
    for (const schedule of stored()) {
      if (closing.aborted) break;
      try {
        const now = clock.now();
        const { periods, nextAt } = await timetable.look(schedule, now);
        wakeAt = Math.min(wakeAt, nextAt);
        // The messages are not awaited one by one, so that they share a commit.
        if (nextAt <= now)
          firing.push(this.#fire(schedule, afterFiring(periods, nextAt, now)).catch((error) => fail(schedule, error)));
      } catch (error) {
        fail(schedule, error);
      }
    }
    await Promise.all(firing);
    if (stored().length === 0) return;
    try {
      this.#alarm.ringWithin(Math.min(hasFailed ? RETRY_MS : wakeAt - clock.now(), clock.recheckMs ?? Infinity));
    } catch {
      // The application's clock has thrown, which the next round reports.
      this.#alarm.ringWithin(RETRY_MS);
    }
  }

  /** If an earlier try was stored after all, this one has the same epoch, and is a duplicate. */
  async #fire(schedule: StoredSchedule, periods: Period[]): Promise<void> {
    const { log, appendBatch, raiseEpoch, sync } = this.#host;
    const { subject, data = "", key, headers } = fromStored(schedule);
    const id = schedule.producer;
    if (!log.lastBatchOf(id)) await raiseEpoch(id).then(sync);
    const epoch = (log.lastBatchOf(id)?.epoch ?? 0) + 1;
    await appendBatch([{ subject, data, key, headers }], {
      producer: { id, epoch, sequence: 0, cursor: JSON.stringify(periods) },
    });
    await sync();
    this.#failures.delete(schedule);
  }

  #report(schedule: StoredSchedule, cause: unknown): void {
    const { code, message } = asStoreError(cause, "running a schedule");
    if (code === "CLOSED" || this.#failures.get(schedule) === code) return;
    this.#failures.set(schedule, code);
    const problem = `The schedule ${quote(schedule.name)} could not append its message, and will keep trying`;
    this.#host.log.report(new StoreError(code, `${problem}. ${message}`, { cause }), "running a schedule");
  }
}

function checkSize(schedules: StoredSchedule[]): void {
  const bytes = Buffer.byteLength(JSON.stringify(schedules));
  if (bytes <= MAX_STORED_BYTES) return;
  const problem = `The stream's schedules would take ${bytes} bytes, over the limit of ${MAX_STORED_BYTES}`;
  throw new StoreError("MESSAGE_TOO_LARGE", `${problem}. Give them less data, or spread them over more streams.`);
}
