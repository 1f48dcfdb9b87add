// Counts live messages by subject. It goes by the indexes, and reads messages only where they cannot tell.

import { StoreError } from "../message/errors.js";
import { SubjectFilter } from "../message/subjects.js";
import { exceedsHeapShare } from "../util/memory-limit.js";
import { RangeSet } from "../util/range-set.js";
import { BlockSearch } from "./block-search.js";
import { ActiveBlock } from "./blocks/active-block.js";
import type { Block } from "./blocks/block.js";
import type { SubjectEntry } from "./blocks/sealed-index.js";
import { Query } from "./query.js";
import { Scanner, type ScanSource, UNINDEXED_RANGE } from "./scanner.js";

/** Just under what a Map can hold. */
const MAX_LISTED_SUBJECTS = 16_000_000;
/** The heap that a listed subject takes besides its characters, allowing for the growth of the Map. */
const LISTED_SUBJECT_BYTES = 100;
/** Adding a subject to a large Map is about as much work as decoding this many bytes. */
const WORK_A_SUBJECT = 512;
const NOTHING = new RangeSet();

export interface CountOptions {
  filter?: SubjectFilter;
  /** Messages below this sequence are left out. */
  from?: number;
  /** These count as removed too. */
  removed?: RangeSet;
}

/** Tells `add` of the matches that the log holds at the call. It may name a subject many times. */
export async function countBySubject(
  source: ScanSource,
  { filter, from = 0, removed = NOTHING }: CountOptions,
  add: (subject: string, messages: number) => void,
): Promise<void> {
  const query = new Query(filter ?? new SubjectFilter(">"));
  const search = new BlockSearch(query);
  const { lastSeq } = source.catalog;
  for (let position = Math.max(from, source.catalog.floor); position <= lastSeq; ) {
    const { blocks } = source.catalog;
    const at = search.first(blocks, source.catalog.positionOf(position), blocks.length - 1, 1);
    const block = blocks[at];
    const first = Math.max(position, block.firstSeq);
    const last = at === blocks.length - 1 ? lastSeq : Math.min(lastSeq, block.lastSeq);
    let entries: SubjectEntry[] | undefined;
    if (block instanceof ActiveBlock) entries = await literalEntry(source, block, query, first, last, removed);
    else if (last === block.lastSeq) entries = await liveEntries(source, block, query, first, removed);
    for (const { subject, messages } of entries ?? []) {
      if (messages > 0) add(subject, messages);
      const pause = source.env.pacer.spend(WORK_A_SUBJECT);
      if (pause) await pause;
    }
    if (!entries) {
      let matches = 0;
      const afterRead = (): boolean | Promise<boolean> => {
        const pause = source.env.pacer.spend(WORK_A_SUBJECT * matches);
        matches = 0;
        return pause?.then(() => true) ?? true;
      };
      await new Scanner(source, { from: first, to: last, filter, streaming: true, afterRead }, ({ columns }, i) => {
        matches++;
        if (!removed.has(columns.seqAt(i))) add(columns.subjectAt(i), 1);
        return true;
      }).run();
    }
    position = Math.max(position, last + 1);
  }
  await search.finish(source.catalog.blocks, source.env.pacer);
}

/** The number of matches on each subject that has any. */
export async function listSubjects(source: ScanSource, options: CountOptions): Promise<Map<string, number>> {
  const counts = new Map<string, number>();
  let heapBytes = 0;
  await countBySubject(source, options, (subject, messages) => {
    const known = counts.get(subject);
    counts.set(subject, (known ?? 0) + messages);
    if (known === undefined) heapBytes += LISTED_SUBJECT_BYTES + subject.length;
    // The list is the application's own answer, so it may take twice the share of a queue.
    if (counts.size <= MAX_LISTED_SUBJECTS && !exceedsHeapShare(heapBytes / 2)) return;
    const problem = `This stream has over ${counts.size - 1} matching subjects, too many to list in memory`;
    throw new StoreError("UNSUPPORTED", `${problem}. Use a narrower filter, or put the varying part in the key.`);
  });
  return counts;
}

/** A literal subject's live messages in a range of a block of frames, or undefined if they have to be read. */
async function literalEntry(
  source: ScanSource,
  block: ActiveBlock,
  { filter, subjects: terms }: Query,
  first: number,
  last: number,
  removed: RangeSet,
): Promise<SubjectEntry[] | undefined> {
  if (filter?.literal === undefined || last - first <= UNINDEXED_RANGE || block.damage.length > 0) return undefined;
  const stored = await block.seqsOn(terms[0]);
  if (!stored || block.retired) return undefined;
  const live = stored.within(Math.max(first, source.catalog.floor), last).without(block.dead).without(removed);
  return [{ subject: filter.literal, messages: live.size, seqs: live }];
}

/** A sealed block's matching subjects with their live messages from `first` on, or undefined if its index cannot tell. */
async function liveEntries(
  source: ScanSource,
  block: Block,
  query: Query,
  first: number,
  removed: RangeSet,
): Promise<SubjectEntry[] | undefined> {
  if (block.damage.length > 0 || block.totalsAreStale) return undefined;
  if (block.messages === 0) return [];
  const isWhole = (): boolean =>
    first <= block.firstSeq && block.messages === block.storedMessages && !removed.overlaps(first, block.lastSeq);
  const entries = await block.subjects(query, !isWhole());
  if (!entries || block.retired) return undefined;
  if (isWhole()) return entries;
  for (const entry of entries) {
    const { seqs, messages } = entry;
    if (!seqs) return undefined;
    const live = seqs.within(Math.max(first, source.catalog.floor)).without(block.dead).without(removed).size;
    // Ranges that hold other subjects' messages too tell only if none of them, or all, are live.
    if (seqs.size === messages || live === 0) entry.messages = live;
    else if (live !== seqs.size) return undefined;
    const pause = source.env.pacer.spend(256 + 32 * seqs.runs);
    if (pause) await pause;
  }
  return block.retired ? undefined : entries;
}
