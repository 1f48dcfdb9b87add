// Makes the subject of each record of `put`.

import { subjectToken } from "../../../lib/index.js";
import { BadLine, messageOf, UsageError } from "../failure.js";
import type { InputRecord } from "../input/record.js";
import { checkSubject, MAX_SUBJECT_BYTES, quote } from "../internal.js";

export interface SubjectOptions {
  subject?: string;
  subjectField?: string;
  subjectPrefix?: string;
  subjectToken?: boolean;
}

export interface SubjectRule {
  /** The fields that a subject is made of, whose values come first in a record's `values`. */
  fields: string[];
  subjectOf(record: InputRecord): string;
}

export function subjectRule({ subject, subjectField, subjectPrefix, subjectToken }: SubjectOptions): SubjectRule {
  if (subject !== undefined) return fromTemplate(subject);
  if (subjectField === undefined) throw new UsageError("Give the messages a subject: --subject or --subject-field.");
  const prefix = subjectPrefix?.replace(/\.?$/, ".") ?? "";
  const subjectOf = ({ values, line }: InputRecord): string =>
    subjectToken
      ? checked(prefix + tokenOf(values[0]), line, "")
      : checked(prefix + values[0], line, " To make a subject of any text, pass --subject-token.");
  return { fields: [subjectField], subjectOf };
}

/** In `logs.{service}`, the braces stand for a field's value as one token. Doubled braces stand for themselves. */
function fromTemplate(template: string): SubjectRule {
  const fields: string[] = [];
  const texts = [""];
  for (const [part, field] of template.matchAll(/\{\{|\}\}|\{([^{}]+)\}|./gs)) {
    if (part === "{" || part === "}") {
      const wayOut = "Write a field as in logs.{service}, or double a brace that is only text.";
      throw new UsageError(`A brace in the subject ${quote(template)} encloses no field. ${wayOut}`);
    }
    if (field === undefined) texts[texts.length - 1] += part[0];
    else {
      fields.push(field);
      texts.push("");
    }
  }
  checkSubject(texts.join("{}"));
  if (fields.length === 0) return { fields, subjectOf: () => texts[0] };
  const subjectOf = ({ values, line }: InputRecord): string => {
    let subject = texts[0];
    for (let at = 0; at < fields.length; at++) subject += tokenOf(values[at]) + texts[at + 1];
    return checked(subject, line, "");
  };
  return { fields, subjectOf };
}

/** A value that is too long for any subject is cut to one that still is, so that it is refused quickly. */
function tokenOf(value: string): string {
  return subjectToken(value.slice(0, MAX_SUBJECT_BYTES + 1));
}

function checked(subject: string, line: number, wayOut: string): string {
  try {
    checkSubject(subject);
    return subject;
  } catch (error) {
    throw new BadLine(line, messageOf(error) + wayOut);
  }
}
