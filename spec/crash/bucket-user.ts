// The part of the application that keeps a bucket, and a copy of it that a watch brings up to date after each crash.

import { isDeepStrictEqual } from "node:util";
import type { Bucket } from "../../lib/index.js";
import type { Application } from "./application.js";
import type { StepOf } from "./history.js";
import { MARK } from "./mark.js";
import { demand } from "./model/events.js";
import { BUCKET } from "./picture.js";

const DAY_MS = 86_400_000;

export class BucketUser {
  readonly #app: Application;
  /** The marks of every value that each key has been given. */
  readonly #marks = new Map<string, string[]>();
  #isUsed = false;
  #copy = new Map<string, string>();
  #nextRevision = 1;
  #earliestNow = Number.POSITIVE_INFINITY;
  /** A marker may have been dropped, for its age or for want of room. */
  #mayHaveGap = false;

  constructor(app: Application) {
    this.#app = app;
  }

  /** How many revisions of each key the bucket keeps. */
  get history() {
    return 1 + (this.#app.history.seed % 3);
  }

  noteTime() {
    const { clock, troubled } = this.#app.machine;
    this.#app.model.bucket.note("timePassed", clock.now());
    this.#earliestNow = Math.min(this.#earliestNow, clock.now());
    this.#mayHaveGap ||=
      troubled || this.#app.history.maxDiskBytes !== undefined || clock.now() - this.#earliestNow >= DAY_MS;
  }

  async write({ changes: plans, erase, flush }: StepOf<"bucket">) {
    const app = this.#app;
    const { bucket, stream } = await this.#open();
    this.noteTime();
    const changes = (erase ? [{ ...plans[0], size: null }] : plans).map(({ key, size, ttlMs }) => {
      if (size === null) return { key, value: null };
      const mark = `${MARK}${++app.messagesMade}#>`;
      this.#marks.set(key, [...(this.#marks.get(key) ?? []), mark]);
      return { key, value: mark.padEnd(size, "v"), ttlMs };
    });
    const now = app.machine.clock.now();
    const write = app.model.bucket.begin(
      changes.map(({ key, value, ttlMs }) => ({ key, value, expiresAt: now + (ttlMs ?? Number.POSITIVE_INFINITY) })),
    );
    app.backups.noteInstant();
    await app.persist<unknown>(() => (erase ? bucket.delete(changes[0].key, { erase }) : bucket.batch(changes)));
    if (erase) app.model.erased.push(...(this.#marks.get(changes[0].key) ?? []));
    if (flush) await app.persist(() => stream.flush());
    write.durable = Boolean(app.history.syncMode !== "interval" || erase || flush);
  }

  async flush() {
    if (!this.#isUsed) return;
    const { stream } = await this.#open();
    this.noteTime();
    await this.#app.persist(() => stream.flush());
  }

  /** Every other way of asking must agree with the entries that the model has judged. */
  async check(seen: Map<string, string>) {
    if (!this.#isUsed) return;
    const app = this.#app;
    const { bucket } = await this.#open();
    for (const key of this.#marks.keys()) {
      const value = (await app.persist(() => bucket.get(key)))?.text();
      demand(value === seen.get(key), () => `get gives ${value?.slice(0, 10)} for ${key}, and entries does not`);
    }
    // While the disk fails, a value may have expired whose marker cannot be written yet.
    if (app.machine.troubled) return;
    await app.machine.call(this.#catchUp(bucket, this.#nextRevision)).catch((error) => {
      if (error.code !== "GAP" || !this.#mayHaveGap) throw error;
      return app.machine.call(this.#catchUp(bucket, undefined));
    });
    demand(
      isDeepStrictEqual(this.#copy, seen),
      () => `a watch has [${[...this.#copy.keys()]}], not [${[...seen.keys()]}]`,
    );
  }

  async #open() {
    const app = this.#app;
    this.#isUsed = true;
    const bucket = await app.persist(() => app.store.bucket(BUCKET, { history: this.history }));
    return { bucket, stream: await app.persist(() => app.store.stream(`KV_${BUCKET}`, { blockSize: 4096 })) };
  }

  /** The copy and its position change together, as they would in an application that saves both. */
  async #catchUp(bucket: Bucket, from: number | undefined) {
    const copy = new Map(from === undefined ? [] : this.#copy);
    let next = from ?? 1;
    const stop = new AbortController();
    try {
      for await (const entry of bucket.watch({ from, signal: stop.signal, onCaughtUp: () => stop.abort() })) {
        demand(entry.revision >= next, () => `a watch gave revision ${entry.revision} again`);
        next = entry.revision + 1;
        if (entry.deleted) copy.delete(entry.key);
        else copy.set(entry.key, entry.text());
      }
    } catch (error) {
      if (error !== stop.signal.reason) throw error;
    }
    [this.#copy, this.#nextRevision] = [copy, next];
  }
}
