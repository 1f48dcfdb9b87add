// Maps a bucket's keys to subjects and back, in the layout that NATS uses.

import { quote, StoreError } from "../message/errors.js";
import { checkValue, rule } from "../message/options.js";
import { subjectToken, textOfToken } from "../message/subject-token.js";
import { MAX_SUBJECT_BYTES } from "../message/subjects.js";

// A key's tokens stay as they are if NATS's clients accept them. Any other token becomes "=" and its subject token,
// which those clients accept too. A token that looks like the outcome of that is escaped in its turn.
const NATS_TOKEN = /^[-/=\w]+$/;
const PLAIN_KEY = /^[-/\w]+(?:\.[-/\w]+)*$/;
const NOT_EMPTY = rule("a string that is not empty", (value) => typeof value === "string" && value !== "");

/** The subjects of one bucket. */
export class KeySpace {
  /** The filter that matches every key. */
  readonly all: string;
  readonly #prefix: string;

  constructor(bucket: string) {
    this.#prefix = `$KV.${bucket}.`;
    this.all = `${this.#prefix}>`;
  }

  subjectOf(key: string): string {
    this.#check(key, "key");
    return this.#withPrefix(key, PLAIN_KEY.test(key) ? key : key.split(".").map(escapeToken).join("."));
  }

  filterOf(filter: string | undefined): string {
    if (filter === undefined) return this.all;
    this.#check(filter, "filter");
    const tokens = filter.split(".");
    if (tokens.slice(0, -1).includes(">")) {
      const reason = '">" may only be the last token; use "*" for one token';
      throw new StoreError("INVALID_SUBJECT", `${quote(filter)} is not a valid filter: ${reason}.`);
    }
    const escaped = tokens.map((token) => (token === "*" || token === ">" ? token : escapeToken(token)));
    return this.#withPrefix(filter, escaped.join("."));
  }

  keyOf(subject: string): string {
    const stored = subject.slice(this.#prefix.length);
    if (!stored.includes("=")) return stored;
    const tokens = stored.split(".").map((token) => unescapeToken(token) ?? token);
    return tokens.join(".");
  }

  #check(text: string, what: string): void {
    checkValue(text, NOT_EMPTY, what);
    // Escaping never shortens a text, so a huge one is refused before any work is spent on it.
    if (text.length > MAX_SUBJECT_BYTES) throw this.#tooLong(text);
  }

  #withPrefix(given: string, escaped: string): string {
    if (this.#prefix.length + escaped.length > MAX_SUBJECT_BYTES) throw this.#tooLong(given);
    return this.#prefix + escaped;
  }

  #tooLong(key: string): StoreError {
    const limit = `${MAX_SUBJECT_BYTES - this.#prefix.length} bytes, and a byte that is escaped counts as three`;
    const problem = `The key ${quote(key)} is too long: this bucket's keys may have ${limit}`;
    return new StoreError("INVALID_ARGUMENT", `${problem}. Use a shorter key, or a hash of this one.`);
  }
}

function needsEscape(token: string): boolean {
  return !NATS_TOKEN.test(token) || unescapeToken(token) !== undefined;
}

function escapeToken(token: string): string {
  return needsEscape(token) ? `=${subjectToken(token)}` : token;
}

/** Returns undefined unless `escapeToken` makes this token from a different one. */
function unescapeToken(token: string): string | undefined {
  const text = token.startsWith("=") ? textOfToken(token.slice(1)) : undefined;
  return text !== undefined && !text.includes(".") && needsEscape(text) ? text : undefined;
}
