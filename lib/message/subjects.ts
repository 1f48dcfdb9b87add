// The rules for subjects and subject filters, and the matching of one against the other, as in NATS.

import { quote, StoreError } from "./errors.js";

export const MAX_SUBJECT_BYTES = 4096;

// Nearly every subject is printable ASCII with no wildcard character, and this pattern accepts those in one step.
const PLAIN_SUBJECT = /^[!-)+-\-/-=?-~]+(?:\.[!-)+-\-/-=?-~]+)*$/;
// NATS splits its protocol only at ASCII whitespace, so other kinds of space, such as U+3000, are ordinary characters.
const FORBIDDEN = /[ \p{Cc}\p{Cs}]/u;

/** Returns true for a valid ASCII subject. Other subjects may be valid too, which `checkSubject` decides. */
export function isPlainSubject(subject: unknown): subject is string {
  return typeof subject === "string" && subject.length <= MAX_SUBJECT_BYTES && PLAIN_SUBJECT.test(subject);
}

/** Throws `INVALID_SUBJECT` unless a message may carry this subject. */
export function checkSubject(subject: unknown): asserts subject is string {
  if (isPlainSubject(subject)) return;
  if (tokensOf(subject, "subject").some(isWildcard)) {
    throw invalid("subject", subject, "wildcards belong in filters; name one concrete subject");
  }
}

/** Throws `INVALID_SUBJECT` unless this is a subject, or one with `*` for a token or a final `>`. */
export function checkFilter(filter: unknown): asserts filter is string {
  if (isPlainSubject(filter)) return;
  if (tokensOf(filter, "filter").slice(0, -1).includes(">")) {
    throw invalid("filter", filter, '">" may only be the last token; use "*" for one token');
  }
}

/** A test of subjects against one or more filters. */
export class SubjectFilter {
  /** The subject that the filter names, if it names exactly one and has no wildcard. */
  readonly literal: string | undefined;
  /** The filters as they were given. */
  readonly filters: string[];
  readonly #literals: Set<string> | undefined;
  readonly #patterns: string[][] = [];

  constructor(filters: string | readonly string[]) {
    // Every lookup by subject makes a filter, so that case does no more than it must.
    if (isPlainSubject(filters)) {
      this.literal = filters;
      this.filters = [filters];
      return;
    }
    const all: readonly unknown[] = Array.isArray(filters) ? filters : [filters];
    this.filters = [];
    this.#literals = new Set();
    for (const filter of all) {
      checkFilter(filter);
      this.filters.push(filter);
      const tokens = filter.split(".");
      if (tokens.some(isWildcard)) this.#patterns.push(tokens);
      else this.#literals.add(filter);
    }
    this.literal = all.length === 1 && this.#patterns.length === 0 ? this.filters[0] : undefined;
  }

  get hasWildcards(): boolean {
    return this.#patterns.length > 0;
  }

  matches(subject: string): boolean {
    if (this.literal !== undefined) return subject === this.literal;
    return this.#literals?.has(subject) || this.#patterns.some((tokens) => matchesTokens(tokens, subject));
  }
}

/** Whether some subject matches both filters. */
export function filtersOverlap(first: string, second: string): boolean {
  const [a, b] = [first.split("."), second.split(".")];
  for (let i = 0; i < Math.min(a.length, b.length); i++) {
    if (a[i] === ">" || b[i] === ">") return true;
    if (a[i] !== b[i] && a[i] !== "*" && b[i] !== "*") return false;
  }
  return a.length === b.length;
}

function matchesTokens(tokens: string[], subject: string): boolean {
  let start = 0;
  for (const token of tokens) {
    if (start > subject.length) return false;
    if (token === ">") return true;
    const dot = subject.indexOf(".", start);
    const end = dot < 0 ? subject.length : dot;
    if (token !== "*" && (end - start !== token.length || !subject.startsWith(token, start))) return false;
    start = end + 1;
  }
  return start > subject.length;
}

function isWildcard(token: string): boolean {
  return token === "*" || token === ">";
}

function tokensOf(text: unknown, kind: string): string[] {
  if (typeof text !== "string") throw invalid(kind, text, 'pass a string such as "orders.eu.42"');
  if (Buffer.byteLength(text) > MAX_SUBJECT_BYTES) throw invalid(kind, text, `keep it to ${MAX_SUBJECT_BYTES} bytes`);
  if (FORBIDDEN.test(text)) throw invalid(kind, text, "leave out spaces, control characters and lone surrogates");
  const tokens = text.split(".");
  if (tokens.includes("")) throw invalid(kind, text, "a token is empty; write tokens joined by single dots");
  return tokens;
}

function invalid(kind: string, text: unknown, reason: string): StoreError {
  return new StoreError("INVALID_SUBJECT", `${quote(text)} is not a valid ${kind}: ${reason}.`);
}
