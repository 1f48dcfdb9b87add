// Implements `lastPerSubject` on a stream of the cluster. It needs no consumer, so it works under every retention.

import type { ReadOptions } from "../../api/stream.js";
import { realSubjectOf } from "../schedules.js";
import { type Incoming, toMessage } from "./incoming.js";
import { backwards, forwards, type Span, WIDTH } from "./pages.js";
import { inOrder, type Remote } from "./remote.js";

/** Up to this many messages a subject, it is quicker to read them all than to ask for each subject's newest. */
const MOST_HISTORY_TO_SCAN = 8;

/** Yields each subject's newest message up to the sequence `end`, and with `follow` then the rest of the span. */
export async function* newestPerSubject(
  remote: Remote,
  span: Span,
  end: number,
  options: ReadOptions,
): AsyncGenerator<Incoming[]> {
  const present = { ...span, high: end };
  const later = { ...span, low: Math.max(span.low, end + 1) };
  const counts = await remote.subjects([options.subjects ?? ">"].flat());
  const total = [...counts.values()].reduce((sum, count) => sum + count, 0);
  const scans = total <= MOST_HISTORY_TO_SCAN * counts.size;
  const asked = [...counts.keys()].filter((subject) => !scans || counts.get(subject) !== 1);
  const newest = new Map<string, number>();
  for await (const { subject, seq } of newestOfEach(remote, asked, present, options))
    newest.set(realSubjectOf(subject), seq);

  const owed = new Set(counts.keys());
  const take = ({ subject: stored, seq }: Incoming): boolean => {
    const subject = realSubjectOf(stored);
    return (newest.get(subject) ?? seq) === seq && owed.delete(subject);
  };
  const pages = scans ? forwards(remote, present, { ...options, follow: false }) : pagesAt(remote, newest);
  for await (const page of pages) yield page.filter(take);

  if (options.follow) return yield* forwards(remote, later, options);
  if (later.low > later.high) return;
  // A subject whose message was replaced before its turn came is given once, by the replacement. That is held from the
  // moment it is found, since it too may be gone by the time of a second request.
  const replacements: Incoming[] = [];
  for await (const found of newestOfEach(remote, [...owed], later, options)) replacements.push(found);
  yield inOrder(replacements);
}

async function* newestOfEach(
  remote: Remote,
  subjects: string[],
  span: Span,
  options: ReadOptions,
): AsyncGenerator<Incoming> {
  for (let start = 0; start < subjects.length; start += WIDTH) {
    options.signal?.throwIfAborted();
    const asking = subjects.slice(start, start + WIDTH).map((filter) => newestOf(remote, { ...span, filter }, options));
    yield* inOrder(await Promise.all(asking));
  }
}

/** The newest message in a span whose filter is one subject. */
async function newestOf(
  remote: Remote,
  span: Span,
  { key, until = Infinity }: ReadOptions,
): Promise<Incoming | undefined> {
  const suits = (found: Incoming): boolean =>
    found.seq <= span.high &&
    found.timestamp <= Number(until) &&
    realSubjectOf(found.subject) === span.filter &&
    (key === undefined || toMessage(found).key === key);
  const last = await remote.last(span.filter);
  if (!last || last.seq < span.low) return undefined;
  if (suits(last)) return last;
  for await (const page of backwards(remote, { ...span, high: Math.min(span.high, last.seq - 1) })) {
    const found = page.find(suits);
    if (found) return found;
  }
  return undefined;
}

async function* pagesAt(remote: Remote, seqsBySubject: Map<string, number>): AsyncGenerator<Incoming[]> {
  const seqs = [...seqsBySubject.values()].sort((a, b) => a - b);
  for (let start = 0; start < seqs.length; start += WIDTH) {
    yield inOrder(await Promise.all(seqs.slice(start, start + WIDTH).map((seq) => remote.get(seq))));
  }
}
