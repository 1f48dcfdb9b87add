import type { PurgeOptions } from "../api/stream.js";
import type { Entry } from "../block/row.js";
import type { Draft } from "../log/draft.js";
import { StoreError } from "../message/errors.js";
import { boolean, checkOptions, integer, oneOf, type Rules, string, time } from "../message/options.js";
import { SubjectFilter } from "../message/subjects.js";

const PURGE_RULES: Rules<PurgeOptions> = {
  subject: string,
  key: string,
  beforeSeq: integer(1),
  olderThan: time,
  keep: integer(0),
  all: oneOf(true),
  erase: boolean,
};

export function checkPurge(options: PurgeOptions): void {
  checkOptions(options, PURGE_RULES, "the purge's options");
  const { subject, key, beforeSeq, olderThan, keep, all } = options ?? {};
  if ([subject, key, beforeSeq, olderThan, keep, all].every((condition) => condition === undefined)) {
    throw new StoreError("INVALID_ARGUMENT", "A purge needs a condition. To remove every message, pass { all: true }.");
  }
}

/** One purge: which messages its conditions, taken together, pick out. */
export class Purge {
  readonly filter: SubjectFilter | undefined;
  /** No match lies above this, once it has been carried out. */
  lastSeq = 0;
  readonly #key: string | undefined;
  readonly #beforeSeq: number | undefined;
  readonly #beforeTime: number;
  readonly #keep: number;

  constructor(options: PurgeOptions) {
    checkPurge(options);
    this.filter =
      options.subject === undefined || options.subject === ">" ? undefined : new SubjectFilter(options.subject);
    this.#key = options.key;
    this.#beforeSeq = options.beforeSeq;
    this.#beforeTime = Number(options.olderThan ?? Number.POSITIVE_INFINITY);
    this.#keep = options.keep ?? 0;
  }

  /** Comes before any change to the draft, so that a refusal does not fail the calls that share it. */
  checkAgainst(draft: Draft): void {
    const beforeSeq = this.#beforeSeq ?? draft.lastSeq + 1;
    if (beforeSeq > draft.lastSeq + 1) {
      const problem = `beforeSeq is ${beforeSeq}, but the stream ends at ${draft.lastSeq}`;
      throw new StoreError("INVALID_ARGUMENT", `${problem}. Pass at most ${draft.lastSeq + 1}, or { all: true }.`);
    }
  }

  /** Returns the number removed. */
  async carryOut(draft: Draft): Promise<number> {
    const beforeSeq = this.#beforeSeq ?? draft.lastSeq + 1;
    this.lastSeq = Math.min(beforeSeq - 1, await this.#lastOldEnough(draft), await this.#lastNotKept(draft));
    const { filter, lastSeq } = this;
    const before = draft.removedMessages;
    if (filter || this.#key !== undefined) {
      await draft.visit({ to: lastSeq, filter }, (entry) => {
        if (this.#hasKey(entry)) draft.remove(entry, true);
        return true;
      });
    } else {
      // Building the subject table again later is cheaper than reading most of the log to keep it up.
      if (lastSeq - draft.floor >= draft.lastSeq - lastSeq) draft.subjects = undefined;
      await draft.removeBelow(lastSeq + 1);
    }
    return draft.removedMessages - before;
  }

  #hasKey(entry: Entry): boolean {
    return this.#key === undefined || entry.key === this.#key;
  }

  async #lastOldEnough(draft: Draft): Promise<number> {
    const block = draft.catalog.blocks.find(({ lastTime }) => lastTime >= this.#beforeTime);
    if (!block) return draft.lastSeq;
    let last = draft.lastSeq;
    let damagedFrom = Number.POSITIVE_INFINITY;
    // What cannot be read may be newer than it looks, so a purge by time stops short of it.
    const onDamage = ({ firstSeq = damagedFrom }): void => {
      damagedFrom = Math.min(damagedFrom, firstSeq);
    };
    await draft.visit({ from: block.firstSeq, onDamage }, ({ seq, time }) => {
      if (time >= this.#beforeTime) last = seq - 1;
      else damagedFrom = Number.POSITIVE_INFINITY;
      return time < this.#beforeTime;
    });
    return Math.min(last, damagedFrom - 1);
  }

  /** `keep` spares the newest messages of the subject and key, wherever the other conditions end. */
  async #lastNotKept(draft: Draft): Promise<number> {
    let [last, kept] = [draft.lastSeq, 0];
    if (this.#keep === 0) return last;
    await draft.visit({ reverse: true, filter: this.filter }, (entry) => {
      if (!this.#hasKey(entry)) return true;
      last = entry.seq - 1;
      return ++kept < this.#keep;
    });
    return last;
  }
}
