// What a scan is looking for, as the terms under which indexes list it.

import type { Columns } from "../block/columns/reader.js";
import { Term } from "../block/index/term.js";
import type { SubjectFilter } from "../message/subjects.js";
import type { RangeSet } from "../util/range-set.js";

const NO_TERMS: readonly Term[] = [];
const FIRST_WILDCARD = /(?<=^|\.)[*>](?=\.|$)/;
// A wildcard's candidates take work to gather, so its query is kept from one page of a read to the next.
const keptQueries = new WeakMap<SubjectFilter, Query>();

export class Query {
  readonly filter: SubjectFilter | undefined;
  /** Every matching subject is one of these terms, or starts with one. No subject belongs to two. */
  readonly subjects: readonly Term[];
  readonly key: Term | undefined;
  /**
   * Whether to ask the indexes where to read. A wildcard may match most messages, and then reading on is cheaper, so
   * its query becomes selective only once a scan has read something in vain.
   */
  isSelective: boolean;
  /** The candidates in the sealed block that was last searched, and the salt that identifies its file. */
  lastFound: { salt: string; candidates: RangeSet } | undefined;

  constructor(filter: SubjectFilter | undefined, key?: string) {
    this.filter = filter;
    this.subjects = filter ? termsOf(filter) : NO_TERMS;
    this.key = key === undefined ? undefined : Term.key(key);
    this.isSelective = key !== undefined || !filter?.hasWildcards;
  }

  /** Whether message `i` is one of those looked for. */
  matches(columns: Columns, i: number): boolean {
    const { filter, key } = this;
    if (key && columns.keyAt(i) !== key.text) return false;
    if (filter?.literal !== undefined) return columns.subjects.isNamed(columns.subjectPosition(i), this.subjects[0]);
    return !filter || filter.matches(columns.subjectAt(i));
  }

  /** The query for a scan. It is undefined if every message matches. */
  static of(filter: SubjectFilter | undefined, key: string | undefined): Query | undefined {
    if (key !== undefined || filter?.literal !== undefined) return new Query(filter, key);
    if (!filter) return undefined;
    const query = keptQueries.get(filter) ?? new Query(filter);
    keptQueries.set(filter, query);
    return query;
  }
}

function termsOf({ literal, filters }: SubjectFilter): Term[] {
  if (literal !== undefined) return [Term.subject(literal)];
  const terms = filters.map((filter) => {
    const wildcard = FIRST_WILDCARD.exec(filter);
    return wildcard ? Term.prefix(filter.slice(0, wildcard.index)) : Term.subject(filter);
  });
  // In sorted order, the terms that a prefix covers come straight after it.
  terms.sort((a, b) => Buffer.compare(a.bytes, b.bytes));
  const distinct: Term[] = [];
  for (const term of terms) {
    const last = distinct.at(-1);
    if (!(last?.isPrefix ? term.text.startsWith(last.text) : term.text === last?.text)) distinct.push(term);
  }
  return distinct;
}
