// What a bucket may hold after crashes: the outcome of some prefix of its writes, which includes every durable one.

import { demand } from "./events.js";

export interface BucketWrite {
  changes: { key: string; value: string | null; expiresAt: number }[];
  /** It resolved, and was durable then or has been flushed since. */
  durable: boolean;
}

type Contents = Map<string, { value: string; expiresAt: number; lapsed?: boolean }>;

export class BucketModel {
  #known: Contents = new Map();
  /** The writes since the last observation, which made all before it durable. */
  #writes: BucketWrite[] = [];
  #hasRestarted = false;
  #latestNow = 0;

  copy() {
    const copy = new BucketModel();
    copy.#known = this.#known;
    copy.#writes = this.#writes.map((write) => ({ ...write }));
    copy.#hasRestarted = this.#hasRestarted;
    copy.#latestNow = this.#latestNow;
    return copy;
  }

  /** Writes are made one at a time, and an observation follows every restart. */
  begin(changes: BucketWrite["changes"]) {
    const write = { changes, durable: false };
    this.#writes.push(write);
    return write;
  }

  note(type: "flushed" | "timePassed" | "restart", now: number) {
    this.#latestNow = Math.max(this.#latestNow, now);
    this.#hasRestarted ||= type === "restart";
  }

  judge(seen: Map<string, string>, now: number) {
    this.note("timePassed", now);
    const least = this.#hasRestarted ? this.#writes.findLastIndex(({ durable }) => durable) + 1 : this.#writes.length;
    const candidates: Contents[] = [];
    for (let count = this.#writes.length; count >= least; count--) candidates.push(this.#after(count));
    const found = candidates.find((contents) => this.#couldShow(contents, seen, now));
    const describe = (values: Iterable<[string, string]>) =>
      [...values].map(([key, text]) => `${key}=${text.slice(0, 10)}`);
    const wanted = [...candidates[0]].map(([key, { value }]): [string, string] => [key, value]);
    demand(
      found,
      () => `the bucket shows [${describe(seen)}], and with every write it would hold [${describe(wanted)}]`,
    );
    for (const entry of found.values()) entry.lapsed ||= entry.expiresAt <= this.#latestNow;
    this.#known = found;
    this.#writes = [];
    this.#hasRestarted = false;
    this.#latestNow = now;
  }

  #after(count: number) {
    const contents: Contents = structuredClone(this.#known);
    for (const { key, value, expiresAt } of this.#writes.slice(0, count).flatMap(({ changes }) => changes)) {
      if (value === null) contents.delete(key);
      else contents.set(key, { value, expiresAt });
    }
    return contents;
  }

  /** A value whose time was up before the clock went back may show or not, but an older value never may. */
  #couldShow(contents: Contents, seen: Map<string, string>, now: number) {
    const isRight = ([key, text]: [string, string]) =>
      contents.get(key)?.value === text && (contents.get(key)?.expiresAt ?? 0) > now;
    const noneIsLost = [...contents].every(
      ([key, { expiresAt, lapsed }]) => seen.has(key) || lapsed || expiresAt <= this.#latestNow,
    );
    return noneIsLost && [...seen].every(isRight);
  }
}
