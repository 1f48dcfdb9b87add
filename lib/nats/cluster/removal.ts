// Implements `delete` and `purge` on a stream of the cluster.

import type { PurgeOptions } from "../../api/stream.js";
import { StoreError } from "../../message/errors.js";
import { filtersOverlap } from "../../message/subjects.js";
import { waitingFilterOf } from "../schedules.js";
import { REFUSED, refusalOf, refuseOptions } from "./errors.js";
import { readRemote } from "./reading.js";
import type { Remote } from "./remote.js";

const NO_ERASE = { erase: "Copies stay in its replication log and in messages removed earlier, so leave it out" };

/** Whether there was such a message to delete. */
export async function deleteRemote(remote: Remote, seq: number, options: { erase?: boolean } = {}): Promise<boolean> {
  refuseOptions(options, NO_ERASE);
  // A replicated stream of 2.10 never answers a request to delete what is gone.
  return (await remote.get(seq)) !== undefined && deleteSeen(remote, seq);
}

async function deleteSeen(remote: Remote, seq: number): Promise<boolean> {
  try {
    await remote.connection.api(
      `STREAM.MSG.DELETE.${remote.name}`,
      { seq, no_erase: true },
      remote.doing("deleting from"),
    );
    return true;
  } catch (error) {
    // One number covers both a message that is gone and a stream that forbids deletes.
    const mayBeGone = refusalOf(error) === REFUSED.deleteFailed || refusalOf(error) === REFUSED.sequenceNotFound;
    if (mayBeGone && !(await remote.get(seq))) return false;
    throw error;
  }
}

/** Purges a stream on the cluster. The options have been checked. */
export async function purgeRemote(remote: Remote, options: PurgeOptions): Promise<number> {
  refuseOptions(options, NO_ERASE);
  const matches = { subjects: options.subject, key: options.key };
  const { last_seq, consumer_count } = (await remote.info()).state;
  const end = last_seq + 1;
  if ((options.beforeSeq ?? 0) > end) {
    const problem = `beforeSeq ${options.beforeSeq} is past the end of the stream`;
    throw new StoreError("INVALID_ARGUMENT", `${problem}. Pass ${end} at most.`);
  }

  // JetStream takes one bound, so every condition becomes a sequence. Below 2 it would take it for none.
  let before = options.beforeSeq ?? end;
  if (options.olderThan !== undefined) before = Math.min(before, await remote.firstSeqSince(Number(options.olderThan)));
  if (options.keep && before > 1) {
    const spared = readRemote(remote, { ...matches, from: end - 1, reverse: true, limit: options.keep });
    for await (const { seq } of spared) before = Math.min(before, seq);
  }
  if (before <= 1) return 0;

  const filters = options.subject === undefined ? [undefined] : remote.storedFilters(options.subject);
  // A filter that starts with a wildcard could match the subject on which some other message waits for its time.
  const isExact = filters.length === 1 || !filtersOverlap(options.subject ?? ">", waitingFilterOf(remote.name));
  // A purge by subject leaves consumers waiting for what it removed, and on older servers moves them past other messages.
  const suitsConsumers = options.subject === undefined || consumer_count === 0;
  let removed = 0;
  if (options.key === undefined && isExact && suitsConsumers) {
    const [verb, doing] = [`STREAM.PURGE.${remote.name}`, remote.doing("purging")];
    for (const filter of filters)
      removed += (await remote.connection.api<{ purged: number }>(verb, { filter, seq: before }, doing)).purged;
    return removed;
  }
  for await (const { seq } of readRemote(remote, { ...matches, to: before - 1 })) {
    if (await deleteSeen(remote, seq)) removed++;
  }
  return removed;
}
