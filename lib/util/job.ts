// Support for the `Job` options of long operations, which let the application follow progress and abort.

import type { Job } from "../api/stream.js";
import { callback, checkOptions, type Rules, signal } from "../message/options.js";

export const JOB_RULES: Rules<Job> = { signal, onProgress: callback };

export function checkJob(job: Job | undefined): void {
  checkOptions(job, JOB_RULES, "the job's options");
  job?.signal?.throwIfAborted();
}

/** Works through the items in order, reporting progress and heeding an abort between them. */
export async function eachStep<T>(
  items: readonly T[],
  job: Job | undefined,
  step: (item: T) => Promise<unknown>,
): Promise<void> {
  job?.onProgress?.(0, items.length);
  for (const [at, item] of items.entries()) {
    job?.signal?.throwIfAborted();
    await step(item);
    job?.onProgress?.(at + 1, items.length);
  }
}
