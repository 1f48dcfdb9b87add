// Checks the options that an application passes against tables of rules, and words the error for a bad option.

import { isDate } from "node:util/types";
import { type ErrorCode, quote, StoreError } from "./errors.js";

/** A test of one option's value, with the words in which an error describes a valid value. */
export interface Rule {
  accepts(value: unknown): boolean;
  expected: string;
}

/** A rule for every field of an options type. */
export type Rules<T> = { [Field in keyof Required<T>]: Rule };

export const rule = (expected: string, accepts: (value: unknown) => boolean): Rule => ({ expected, accepts });

export const integer = (min: number, max: number = Number.MAX_SAFE_INTEGER): Rule =>
  rule(
    max === Number.MAX_SAFE_INTEGER ? `a whole number of at least ${min}` : `a whole number from ${min} to ${max}`,
    (value) => typeof value === "number" && Number.isSafeInteger(value) && value >= min && value <= max,
  );

export const oneOf = (...choices: readonly unknown[]): Rule =>
  rule(choices.map(quote).join(" or "), (value) => choices.includes(value));

export const either = (...rules: Rule[]): Rule =>
  rule(rules.map((each) => each.expected).join(", or "), (value) => rules.some((each) => each.accepts(value)));

export const nullable = ({ expected, accepts }: Rule): Rule =>
  rule(`${expected}, or null`, (value) => value === null || accepts(value));

export const listOf = (item: Rule): Rule =>
  rule(`an array of which each is ${item.expected}`, (value) => Array.isArray(value) && [...value].every(item.accepts));

/** Accepts a string that survives encoding as UTF-8 unchanged, which means that it has no lone surrogate. */
export const text = (minBytes: number, maxBytes: number): Rule =>
  rule(`a well-formed string of ${minBytes} to ${maxBytes} bytes`, (value) => {
    if (typeof value !== "string" || value.length < minBytes) return false;
    return (value.length * 3 <= maxBytes || Buffer.byteLength(value) <= maxBytes) && !/\p{Cs}/u.test(value);
  });

export const boolean: Rule = oneOf(true, false);
export const string: Rule = rule("a string", (value) => typeof value === "string");
export const callback: Rule = rule("a function", (value) => typeof value === "function");
export const object: Rule = rule("an object", (value) => typeof value === "object" && !!value && !Array.isArray(value));
// Under Jest, and in any `vm` context, a value may come from another realm, where `instanceof` does not know it.
export const signal: Rule = rule("an AbortSignal", (value) => {
  const { aborted, addEventListener, throwIfAborted } = (value ?? {}) as Partial<AbortSignal>;
  return typeof aborted === "boolean" && typeof addEventListener === "function" && typeof throwIfAborted === "function";
});
export const time: Rule = rule("a Date or milliseconds since 1970", (value) =>
  Number.isFinite(isDate(value) ? value.getTime() : value),
);

/** Throws unless `options` is undefined, or an object whose every field is known and valid or undefined. */
export function checkOptions(
  options: unknown,
  rules: Record<string, Rule>,
  what: string,
  code: ErrorCode = "INVALID_ARGUMENT",
): void {
  if (options === undefined) return;
  checkValue(options, object, what, code);
  for (const name in options as object) {
    if (!Object.hasOwn(rules, name)) {
      throw new StoreError(code, `Unknown field ${quote(name)} in ${what}. ${suggest(name, Object.keys(rules))}`);
    }
    const value = (options as Record<string, unknown>)[name];
    if (value !== undefined && !rules[name].accepts(value)) checkValue(value, rules[name], `${name} in ${what}`, code);
  }
}

/** Throws if one of these conditions is present and undefined, since to ignore it would destroy more than was meant. */
export function checkConditions(options: object | undefined, conditions: readonly string[], what: string): void {
  const name = conditions.find((each) => options && each in options && Reflect.get(options, each) === undefined);
  if (name === undefined) return;
  const problem = `The condition ${name} in ${what} is undefined, so nothing was changed`;
  throw new StoreError("INVALID_ARGUMENT", `${problem}. Give it a value, or leave the field out.`);
}

export function checkValue(value: unknown, wanted: Rule, what: string, code: ErrorCode = "INVALID_ARGUMENT"): void {
  if (!wanted.accepts(value))
    throw new StoreError(code, `Invalid ${what}: pass ${wanted.expected}, not ${quote(value)}.`);
}

function suggest(name: string, known: string[]): string {
  const bare = (word: string): string => word.toLowerCase().replaceAll("_", "");
  const near = known.find((each) => bare(each) === bare(name) || bare(each) === `${bare(name)}ms`);
  return near ? `Did you mean ${near}?` : `The fields are ${known.join(", ")}.`;
}
