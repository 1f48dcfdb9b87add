// Once a day, takes what has been removed or has lapsed out of the files of every stream, whether or not it is open.

import type { Environment } from "../log/environment.js";
import { asStoreError, codeOf } from "../message/errors.js";
import { SCRUB_EVERY_MS } from "../policy/scrubbing.js";
import { Alarm } from "../util/alarm.js";
import type { StoreMeta } from "./meta/store-meta.js";
import type { StreamRegistry } from "./stream-registry.js";
import { WritableStream } from "./writable-stream.js";

/** An overdue scrub leaves the first moments after an opening to the application. */
const FIRST_LOOK_MS = 1000;

/** `store.json` records the last scrub, so that restarts neither put the next one off nor bring it forward. */
export class Scrubber {
  readonly #env: Environment;
  readonly #storeMeta: StoreMeta;
  readonly #streams: StreamRegistry;
  readonly #closing: AbortSignal;
  readonly #alarm: Alarm;
  #scrubbedAt: number;
  /** When each stream will next have something to scrub, unless it is opened. The first scrub lists them. */
  #dueAt: Map<string, number> | undefined;
  #running: Promise<void> | undefined;

  constructor(env: Environment, storeMeta: StoreMeta, streams: StreamRegistry, closing: AbortSignal) {
    this.#env = env;
    this.#storeMeta = storeMeta;
    this.#streams = streams;
    this.#closing = closing;
    this.#scrubbedAt = storeMeta.scrubbedAt ?? Number.NEGATIVE_INFINITY;
    // The alarm is always set, so a test that runs its fake timers until none is left must not see it.
    const { clock } = env;
    this.#alarm = new Alarm(clock.afterRealTime ? { after: clock.afterRealTime } : clock, () => {
      this.#running = this.#scrubIfDue();
    });
    this.#alarm.ringWithin(FIRST_LOOK_MS);
  }

  /** Resolves once the scrub under way has ended, which `closing` hastens. */
  async stop(): Promise<void> {
    this.#alarm.stop();
    await this.#running;
  }

  async #scrubIfDue(): Promise<void> {
    const { clock } = this.#env;
    let waitMs = SCRUB_EVERY_MS;
    try {
      const now = clock.now();
      // A clock that was ahead must not put the scrub off, in this opening or in the next.
      if (Math.abs(now - this.#scrubbedAt) >= SCRUB_EVERY_MS) await this.#scrub(now);
      this.#scrubbedAt = Math.min(this.#scrubbedAt, now);
      waitMs = this.#scrubbedAt + SCRUB_EVERY_MS - clock.now();
    } catch (error) {
      this.#report(error);
    }
    this.#alarm.ringWithin(Math.min(Math.max(FIRST_LOOK_MS, waitMs), clock.recheckMs ?? SCRUB_EVERY_MS));
  }

  async #scrub(now: number): Promise<void> {
    // A tail that was trimmed since the scrub fell due stays until the next, so that someone can look at it.
    const tailsBefore = Math.max(Math.min(now, this.#scrubbedAt + SCRUB_EVERY_MS), now - SCRUB_EVERY_MS);
    this.#scrubbedAt = now;
    let hasWorked = !this.#dueAt;
    this.#dueAt ??= new Map((await this.#streams.names()).map((name) => [name, now]));
    const dueAt = this.#dueAt;
    for (const { name } of this.#streams.opened()) dueAt.set(name, now);
    const names = [...dueAt].filter(([, time]) => time <= now).map(([name]) => name);
    // The start varies, so that processes which end before a scrub does still reach every stream between them.
    for (const name of [...names.splice(Math.abs(now) % names.length), ...names]) {
      this.#closing.throwIfAborted();
      try {
        await this.#streams.borrow(name, async (stream) => {
          if (!(stream instanceof WritableStream)) return;
          const { revision } = stream.log.catalog;
          dueAt.set(name, await stream.scrub(tailsBefore));
          hasWorked ||= stream.log.catalog.revision !== revision;
        });
      } catch (error) {
        if (codeOf(error) === "NOT_FOUND") dueAt.delete(name);
        else this.#report(error, name);
      }
    }
    this.#closing.throwIfAborted();
    if (hasWorked) await this.#storeMeta.recordScrub(now);
  }

  #report(error: unknown, stream?: string): void {
    if (codeOf(error) === "CLOSED") return;
    this.#env.emit({ type: "error", ...(stream && { stream }), error: asStoreError(error, "scrubbing") });
  }
}
