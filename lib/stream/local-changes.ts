import { Draft } from "../log/draft.js";
import type { ReadOnlyLog } from "../log/read-only-log.js";
import { Lane } from "../tasks/lane.js";
import type { Changes } from "./parts.js";

/** The queue of a read-only stream: its changes stay in memory, and catching up means looking at the disk. */
export class LocalChanges implements Changes {
  readonly #log: ReadOnlyLog;
  readonly #reloadConfig: () => Promise<boolean>;
  readonly #lane = new Lane();

  /** `reloadConfig` returns whether the writer has changed it. */
  constructor(log: ReadOnlyLog, reloadConfig: () => Promise<boolean>) {
    this.#log = log;
    this.#reloadConfig = reloadConfig;
  }

  change<T>(work: (draft: Draft) => Promise<T> | T): Promise<T> {
    return this.#lane.run(async () => {
      const draft = new Draft(this.#log);
      const result = await work(draft);
      draft.cutFrame();
      await this.#log.commit(draft);
      return result;
    });
  }

  exclusive<T>(work: () => Promise<T> | T): Promise<T> {
    return this.#lane.run(work);
  }

  catchUp(fully = false): Promise<void> {
    // What was expired in memory under the old config may live under the new.
    return this.#lane.run(async () => this.#log.refresh((await this.#reloadConfig()) || fully));
  }
}
