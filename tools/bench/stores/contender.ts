import type { Stored, Tally } from "../checks.js";
import type { Sample } from "../workloads.js";

/** An open store, as the suites drive it. Sequences start at 1. A call that is synchronous returns no promise. */
export interface Contender {
  appendBatch(samples: Sample[]): Promise<unknown> | undefined;
  /** For many callers at once. */
  append(sample: Sample): Promise<unknown>;
  /** For one caller, where the store has a quicker way than `append`. */
  appendAlone?(sample: Sample): Promise<unknown> | undefined;
  /** Work that appends leave behind, counted in their time. */
  settle?(): Promise<void>;
  scan(tally: Tally): Promise<void> | void;
  get?(seq: number): Stored | undefined | Promise<Stored | undefined>;
  /** Where `get` is asynchronous and the store offers both. */
  getSync?(seq: number): Stored | undefined;
  close(): Promise<void> | void;
}

/** Opens the store in a folder. Appends are numbered from 1, so only an empty store takes them. */
export type Opener = (folder: string) => Promise<Contender>;

/** Gives a store group commit: appends that arrive together, or during a commit, go in one batch. */
export function withGroupCommit(store: Omit<Contender, "append">): Contender {
  let gathering: { samples: Sample[]; done: Promise<unknown> } | undefined;
  let last: Promise<unknown> = Promise.resolve();
  return {
    ...store,
    appendAlone: (sample) => store.appendBatch([sample]),
    append(sample) {
      if (!gathering) {
        const samples: Sample[] = [];
        last = last.then(async () => {
          await new Promise(setImmediate);
          gathering = undefined;
          await store.appendBatch(samples);
        });
        gathering = { samples, done: last };
      }
      gathering.samples.push(sample);
      return gathering.done;
    },
  };
}
