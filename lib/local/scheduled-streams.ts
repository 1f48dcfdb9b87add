// Keeps the list, in `store.json`, of the streams that have schedules, so that an opening need not look into the others.

import type { Environment } from "../log/environment.js";
import { asStoreError, codeOf } from "../message/errors.js";
import { canonicalName } from "../message/names.js";
import { Alarm } from "../util/alarm.js";
import { Semaphore } from "../util/semaphore.js";
import type { StoreMeta } from "./meta/store-meta.js";

const RETRY_MS = 10_000;

/** A name is added before its stream's first schedule and removed after its last, so a crash can only leave one too many. */
export class ScheduledStreams {
  readonly #env: Environment;
  readonly #storeMeta: StoreMeta;
  readonly #mutex = new Semaphore();
  /** These are sure to be in the file. */
  readonly #listed: Set<string>;
  /** These were listed when the store was opened, and have been neither opened nor added since. */
  readonly #unopened: Set<string>;
  readonly #reported = new Set<string>();
  #retry: Alarm | undefined;
  #opening: Promise<void> | undefined;

  constructor(env: Environment, storeMeta: StoreMeta) {
    this.#env = env;
    this.#storeMeta = storeMeta;
    this.#listed = new Set(storeMeta.scheduled);
    this.#unopened = new Set(this.#listed);
  }

  /** Opens the listed streams in the background. `open` returns whether the stream has schedules. */
  start(open: (name: string) => Promise<boolean>, closing: AbortSignal): void {
    const openAll = (): void => {
      this.#opening = this.#openAll(open, closing);
    };
    this.#retry = new Alarm(this.#env.clock, openAll);
    openAll();
  }

  /** Resolves once no stream is being opened, which `closing` hastens. */
  async stop(): Promise<void> {
    this.#retry?.stop();
    await this.#opening;
    await this.#mutex.drained();
  }

  add(stream: string): Promise<void> {
    const name = canonicalName(stream);
    this.#unopened.delete(name);
    return this.#mutex.run(async () => {
      if (this.#listed.has(name)) return;
      await this.#storeMeta.recordScheduled([...this.#listed, name]);
      this.#listed.add(name);
    });
  }

  /** It never fails, since a name too many costs only the opening of a stream. */
  async remove(stream: string): Promise<void> {
    const name = canonicalName(stream);
    this.#unopened.delete(name);
    await this.#mutex
      .run(() => (this.#listed.delete(name) ? this.#storeMeta.recordScheduled([...this.#listed]) : undefined))
      .catch(() => {});
  }

  async #openAll(open: (name: string) => Promise<boolean>, closing: AbortSignal): Promise<void> {
    for (const name of this.#unopened) {
      if (closing.aborted) return;
      try {
        const hasSchedules = await open(name).catch((error) => codeOf(error) !== "NOT_FOUND" && Promise.reject(error));
        if (this.#unopened.delete(name) && !hasSchedules) await this.remove(name);
      } catch (error) {
        if (closing.aborted) return;
        this.#retry?.ringWithin(RETRY_MS);
        if (this.#reported.has(name)) continue;
        this.#reported.add(name);
        this.#env.emit({ type: "error", stream: name, error: asStoreError(error, "starting the stream's schedules") });
      }
    }
  }
}
