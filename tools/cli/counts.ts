// Counts the messages that a read would give, or that a purge or a change of settings would remove. Nothing here writes.

import type { PurgeOptions, ReadOptions, Stream, StreamConfig } from "../../lib/index.js";
import { loadMessageSize } from "./internal.js";

/** Damage must not stop a removal, which may be the very way to be rid of it. */
const PAST_DAMAGE: ReadOptions = { onDamage: () => {} };

export async function countMatches(stream: Stream, selection: ReadOptions): Promise<number> {
  let count = 0;
  for await (const batch of stream.read(selection).batches()) count += batch.length;
  return count;
}

export async function countPurged(stream: Stream, options: PurgeOptions & { seq?: number }): Promise<number> {
  const { seq, subject: subjects, key, beforeSeq, olderThan, keep } = options;
  if (seq) return countMatches(stream, { ...PAST_DAMAGE, from: seq, to: seq });
  if (beforeSeq === 1) return 0;
  const filters = { ...PAST_DAMAGE, subjects, key };
  const countAll = async (): Promise<number> =>
    subjects === undefined && key === undefined ? (await stream.state()).messages : countMatches(stream, filters);
  if (!beforeSeq && !olderThan) return Math.max(0, (await countAll()) - (keep ?? 0));
  const ends = { to: beforeSeq && beforeSeq - 1, until: olderThan && new Date(olderThan.getTime() - 1) };
  const oldEnough = await countMatches(stream, { ...filters, ...ends });
  // `keep` spares the newest matches of the subject and key, wherever the other conditions end.
  return keep ? Math.max(0, Math.min(oldEnough, (await countAll()) - keep)) : oldEnough;
}

/** Counts the messages that the limits of `config` on age, number and logical size leave no room for. */
export async function countOverLimits(stream: Stream, config: StreamConfig): Promise<number> {
  const { messages, bytes, firstTime = Number.POSITIVE_INFINITY } = await stream.state();
  const evicts = (config.discard ?? (config.retention === "workqueue" ? "new" : "old")) === "old";
  const maxMessages = (evicts && config.maxMessages) || Number.POSITIVE_INFINITY;
  const maxBytes = (evicts && config.maxBytes) || Number.POSITIVE_INFINITY;
  const perSubject = config.maxMessagesPerSubject || Number.POSITIVE_INFINITY;
  const cutoff = config.maxAgeMs ? Date.now() - config.maxAgeMs : Number.NEGATIVE_INFINITY;
  const trimsSubjects = perSubject < (stream.config.maxMessagesPerSubject || Number.POSITIVE_INFINITY);
  if (bytes <= maxBytes && firstTime > cutoff && !trimsSubjects) return Math.max(0, messages - maxMessages);

  // The store applies the limits of the whole stream first, and the limit for each subject to what they leave.
  const sizeOf = await loadMessageSize();
  const bySubject = new Map<string, number>();
  let [seen, seenBytes, kept] = [0, 0, 0];
  for await (const message of stream.read({ ...PAST_DAMAGE, reverse: true })) {
    seenBytes += sizeOf(message);
    if (++seen > maxMessages || seenBytes > maxBytes || message.timestamp <= cutoff) break;
    const newer = bySubject.get(message.subject) ?? 0;
    if (trimsSubjects) bySubject.set(message.subject, newer + 1);
    if (newer < perSubject) kept++;
  }
  return Math.max(0, messages - kept);
}
