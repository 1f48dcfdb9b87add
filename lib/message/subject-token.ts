// Turns any text into one literal token of a subject, and back, so that an id can never act as a wildcard.

import { quote, StoreError } from "./errors.js";
import { checkValue, string } from "./options.js";

// The escape character is "=", as in quoted-printable, because NATS allows it in the keys of a bucket. Only ASCII is
// kept, because the set of Unicode letters grows from one version of Node to the next, and a token must never change.
const NEEDS_ESCAPE = /[^\w-]/gu;
const ESCAPES = /=u([0-9A-F]{4})|(?:=[0-9A-F]{2})+/g;
const LONE_SURROGATE = /\p{Cs}/u;
const EMPTY_TEXT = "=";

/** Any text, the empty string too, as one literal subject token. ASCII letters, digits, `_` and `-` stay as they are. */
export function subjectToken(text: string): string {
  checkValue(text, string, "text for subjectToken");
  return text === "" ? EMPTY_TEXT : text.replace(NEEDS_ESCAPE, escapeCharacter);
}

/** The text from which `subjectToken` made this token. */
export function parseSubjectToken(token: string): string {
  checkValue(token, string, "token for parseSubjectToken");
  const text = textOfToken(token);
  if (text !== undefined) return text;
  const wayOut = 'Pass one token of the subject, such as subject.split(".")[1].';
  throw new StoreError("INVALID_ARGUMENT", `${quote(token)} is not a token that subjectToken makes. ${wayOut}`);
}

/** Like `parseSubjectToken`, but returns undefined for a token that `subjectToken` does not make. */
export function textOfToken(token: string): string | undefined {
  if (token === EMPTY_TEXT) return "";
  const text = token.replace(ESCAPES, (run, surrogate?: string) =>
    surrogate
      ? String.fromCharCode(Number.parseInt(surrogate, 16))
      : Buffer.from(run.replaceAll("=", ""), "hex").toString(),
  );
  // Each text has one spelling, so two different tokens never stand for the same id.
  return subjectToken(text) === token ? text : undefined;
}

function escapeCharacter(character: string): string {
  // UTF-8 has no bytes for half of a surrogate pair.
  if (LONE_SURROGATE.test(character)) return `=u${character.charCodeAt(0).toString(16).toUpperCase()}`;
  return Buffer.from(character).toString("hex").toUpperCase().replace(/../g, "=$&");
}
