// An export is JSON Lines:
//
//   {"blkstore":1,"stream":"ORDERS","config":{...},"schedules":[...]}
//   {"seq":1,"timestamp":1767225600000,"subject":"orders.eu","data":"..."}     a line for each message
//   {"end":true,"messages":1,"lastSeq":1,"lastTime":1767225600000}
//
// The last line tells a whole export from one cut short, and keeps the numbering past removed messages.
import { isUtf8 } from "node:buffer";
import type { Message, RestoredMessage, Schedule, StreamConfig, StreamState } from "../../../lib/index.js";
import { Failure } from "../failure.js";
import { asBuffer, is, printable } from "../internal.js";

const VERSION = 1;

export type NamedSchedule = Schedule & { name: string };
/** A schedule as JSON holds it. */
export type ScheduleLine = Omit<NamedSchedule, "data"> & { data?: string; base64?: string };

export type ExportLine =
  | { kind: "start"; config: StreamConfig; schedules: NamedSchedule[] }
  | { kind: "message"; message: RestoredMessage }
  | { kind: "end"; messages: number; lastSeq: number; lastTime?: number };

const TIME = { ...is.integer(0), expected: "a whole number of milliseconds since 1970" };
const START_RULES = {
  blkstore: is.oneOf(VERSION),
  stream: is.string,
  config: is.object,
  schedules: is.listOf(is.object),
};
const SCHEDULE_RULES: is.Rules<ScheduleLine> = {
  name: is.string,
  cron: is.string,
  timezone: is.string,
  subject: is.string,
  key: is.string,
  headers: is.object,
  data: is.string,
  base64: is.string,
};
const END_RULES = { end: is.oneOf(true), messages: is.integer(0), lastSeq: is.integer(0), lastTime: TIME };
const MESSAGE_RULES: is.Rules<RestoredMessage & { base64: string }> = {
  seq: is.integer(1),
  timestamp: TIME,
  nanos: is.integer(0, 999_999),
  subject: is.string,
  key: is.string,
  headers: is.object,
  id: is.string,
  ttlMs: is.integer(1),
  deliverAt: TIME,
  batchLastSeq: is.integer(1),
  data: is.either(is.string, is.oneOf(null)),
  base64: is.string,
};

export function startLine(stream: string, config: StreamConfig, schedules: NamedSchedule[]): string {
  const lines = schedules.length > 0 ? schedules.map(scheduleLine) : undefined;
  return inert({ blkstore: VERSION, stream, config, schedules: lines });
}

export function scheduleLine({ name, cron, timezone, subject, key, headers, data }: NamedSchedule): ScheduleLine {
  const payload = typeof data === "object" ? { base64: asBuffer(data).toString("base64") } : { data };
  return { name, cron, timezone, subject, key, headers, ...payload };
}

export function endLine(messages: number, { lastSeq, lastTime }: StreamState): string {
  return inert({ end: true, messages, lastSeq, lastTime });
}

export function messageLine(message: Message): string {
  const { seq, timestamp, nanos, subject, key, headers, id, ttlMs, deliverAt, tombstone } = message;
  const bytes = asBuffer(message.data);
  const isText = isUtf8(bytes) && !bytes.includes(0);
  const batchLastSeq = message.batchLastSeq === seq ? undefined : message.batchLastSeq;
  const data = tombstone ? null : isText ? bytes.toString() : undefined;
  const base64 = isText ? undefined : bytes.toString("base64");
  return inert({ seq, timestamp, nanos, subject, key, headers, id, ttlMs, deliverAt, batchLastSeq, data, base64 });
}

/** Checks the JSON of one line. */
export function readExportLine(value: unknown): ExportLine {
  is.checkValue(value, is.object, "line");
  const fields = value as Record<string, unknown>;
  if ("blkstore" in fields) {
    is.checkOptions(fields, START_RULES, "the first line of an export");
    const schedules = ((fields.schedules ?? []) as Record<string, unknown>[]).map((schedule) => {
      checkRequired(schedule, SCHEDULE_RULES, ["name", "cron", "subject"]);
      return decoded<NamedSchedule>(schedule);
    });
    return { kind: "start", config: (fields.config ?? {}) as StreamConfig, schedules };
  }
  if (fields.end === true) {
    checkRequired(fields, END_RULES, ["messages", "lastSeq"]);
    return { ...fields, kind: "end" } as ExportLine;
  }
  if (!("seq" in fields))
    throw new Failure('this is not a line of an export. To store other JSON, use "blkstore put".');
  checkRequired(fields, MESSAGE_RULES, ["seq", "timestamp", "subject", "base64" in fields ? "base64" : "data"]);
  return { kind: "message", message: decoded<RestoredMessage>(fields) };
}

/** The checked fields of a message or a schedule, with any `base64` turned into `data`. */
function decoded<T>(fields: Record<string, unknown>): T {
  if (fields.base64 === undefined) return fields as T;
  const { base64, ...others } = fields;
  const data = Buffer.from(base64 as string, "base64");
  // Buffer.from skips whatever is not base64.
  if ("data" in others || data.toString("base64") !== base64) {
    throw new Failure("base64 must be valid, and stand in place of data.");
  }
  return { ...others, data } as T;
}

function checkRequired(fields: Record<string, unknown>, rules: Record<string, is.Rule>, required: string[]): void {
  is.checkOptions(fields, rules, "an export");
  for (const name of required) is.checkValue(fields[name], rules[name], `${name} in an export`);
}

/** JSON that is safe on a terminal too. */
function inert(value: unknown): string {
  const json = JSON.stringify(value);
  return /[^ -~]/.test(json) ? printable(json) : json;
}
