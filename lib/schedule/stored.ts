// Checks a schedule, and turns it into the JSON that its stream keeps and back again.

import { isUint8Array } from "node:util/types";
import type { Schedule } from "../api/schedule.js";
import { encodeHeaders } from "../message/headers.js";
import { checkOptions, checkValue, object, type Rules, rule, string, text } from "../message/options.js";
import { APPEND_RULES } from "../stream/write/validate.js";

export interface StoredSchedule extends Omit<Schedule, "data"> {
  name: string;
  /** The id of the producer whose cursor in the log says which times have had their message. */
  producer: string;
  /** When the expression and the zone were set. */
  since: number;
  text?: string;
  base64?: string;
}

const RULES: Rules<Schedule> = {
  cron: text(1, 1024),
  timezone: text(1, 255),
  subject: string,
  data: rule("a string or a Uint8Array", (value) => typeof value === "string" || isUint8Array(value)),
  key: APPEND_RULES.key,
  headers: APPEND_RULES.headers,
};

/** Checks the fields that do not depend on the stream, and returns a copy that the caller cannot change. */
export function checkSchedule(schedule: Schedule): Schedule {
  checkValue(schedule, object, "schedule");
  checkOptions(schedule, RULES, "the schedule");
  const { cron, timezone, subject, data, key, headers } = schedule;
  checkValue(cron, RULES.cron, "cron in the schedule");
  checkValue(subject, RULES.subject, "subject in the schedule");
  if (headers) encodeHeaders(headers);
  const copy = isUint8Array(data) ? new Uint8Array(data) : data;
  return { cron, timezone, subject, data: copy, key, headers: headers && JSON.parse(JSON.stringify(headers)) };
}

export function toStored(
  { data, ...fields }: Schedule,
  own: Pick<StoredSchedule, "name" | "producer" | "since">,
): StoredSchedule {
  const payload = isUint8Array(data) ? { base64: Buffer.from(data).toString("base64") } : { text: data };
  return JSON.parse(JSON.stringify({ ...own, ...fields, ...payload }));
}

/** Returns a copy, with the fields that were given. */
export function fromStored({ producer, since, text, base64, ...fields }: StoredSchedule): Schedule & { name: string } {
  const data = base64 === undefined ? text : Buffer.from(base64, "base64");
  return { ...JSON.parse(JSON.stringify(fields)), ...(data !== undefined && { data }) };
}
