// Puts a message into the form in which JetStream takes it.

import { randomBytes } from "node:crypto";
import type { NewMessage } from "../../api/message.js";
import { quote, StoreError } from "../../message/errors.js";
import { logicalSize } from "../../message/message.js";
import { SubjectFilter } from "../../message/subjects.js";
import { type Admissible, checkDelay, measureRow } from "../../stream/write/validate.js";
import { limitOf, NANOS_PER_MS, privatePrefixOf, takesAnySubject } from "../config.js";
import { escapeValue, MESSAGE_ID, OURS, TIME_TO_LIVE, wrap } from "../envelope.js";
import { isWaitingSubject, SCHEDULE, waitingSubjectOf } from "../schedules.js";
import { DEFAULT_API_PREFIX } from "./connect-options.js";
import type { Outgoing } from "./connection.js";
import { LATEST_TIME, refuseLongDurations, unsupported } from "./errors.js";
import type { Remote } from "./remote.js";

export const EXPECT_LAST_SEQ = "Nats-Expected-Last-Sequence";
export const EXPECT_LAST_SUBJECT_SEQ = "Nats-Expected-Last-Subject-Sequence";
export const EXPECT_ON_SUBJECT = "Nats-Expected-Last-Subject-Sequence-Subject";
export const ROLLUP = "Nats-Rollup";
export const EXPECT_LAST_ID = "Nats-Expected-Last-Msg-Id";

// The server drops a connection that sends a line of over 4,096 bytes, and a subject shares its line.
const MAX_SUBJECT_BYTES = 3800;
const MAX_HEADER_BYTES = 65_535;
// What every store asks of a message. The stream's own subjects and sizes are checked on the wire form.
const ANY_MESSAGE: Admissible = { subjects: undefined, maxMessageSize: Infinity };
const EMPTY_HEADERS_BYTES = "NATS/1.0\r\n\r\n".length;

/**
 * Puts a message whose options have been checked into JetStream's form, with a copy of its payload. With
 * `mayExpireFirst`, its delay may outlast it.
 */
export function toOutgoing(remote: Remote, message: NewMessage, mayExpireFirst = false): Outgoing {
  const { data, id, ttlMs, expectLastSeq, expectLastSubjectSeq } = message;
  measureRow(message.subject, data, message, ANY_MESSAGE);
  const expiry = { maxAgeMs: remote.config.max_age / NANOS_PER_MS || Infinity };
  if (!mayExpireFirst) checkDelay(message, { expiry }, remote.connection.clock.now());
  const headers = wrap(message.key, data === null, message.headers);
  if (id !== undefined) headers.set(MESSAGE_ID, [escapeValue(id)]);
  if (expectLastSeq !== undefined) headers.set(EXPECT_LAST_SEQ, [String(expectLastSeq)]);
  if (expectLastSubjectSeq !== undefined) {
    headers.set(EXPECT_LAST_SUBJECT_SEQ, [String(expectLastSubjectSeq)]);
    if (remote.config.num_replicas > 1 && takesAnySubject({ ...remote.config })) {
      // Left to itself, an older leader would look the subject up with its private prefix still on.
      remote.connection.require(11, "expectLastSubjectSeq on a replicated stream without subjects");
      headers.set(EXPECT_ON_SUBJECT, [message.subject]);
    }
  }
  if (message.rollup) headers.set(ROLLUP, ["sub"]);
  if (ttlMs !== undefined) {
    remote.connection.require(11, "ttlMs");
    refuseLongDurations({ ttlMs });
    if (ttlMs % 1000 !== 0) throw unsupported(`a ttlMs of ${ttlMs}`, "Pass whole seconds");
    const shortestMs =
      remote.config.max_msgs_per_subject === 1 ? 0 : (remote.config.subject_delete_marker_ttl ?? 0) / NANOS_PER_MS;
    if (ttlMs < shortestMs)
      throw unsupported(
        `a ttlMs below the stream's expiryMarkerTtlMs of ${shortestMs}`,
        "Raise the one or lower the other",
      );
    headers.set(TIME_TO_LIVE, [String(ttlMs / 1000)]);
  }
  checkListensOn(remote, message.subject);
  const subject = addDelay(remote, message, headers);
  return { subject: routeOf(remote, subject), data: Buffer.from(data ?? ""), headers };
}

/** Adds the headers of a delayed message, and returns the subject on which the message is to be stored. */
function addDelay(remote: Remote, message: NewMessage, headers: Outgoing["headers"]): string {
  const { subject, delayMs, deliverAt, id, ttlMs } = message;
  if (delayMs === undefined && deliverAt === undefined) return subject;
  const now = remote.connection.clock.now();
  const dueAt = Math.ceil(delayMs === undefined ? Number(deliverAt) : now + delayMs);
  headers.set(OURS.deliverAt, [String(dueAt)]);
  if (delayMs === 0 || dueAt <= now) return subject;

  remote.connection.require(12, "a delayed message");
  if (remote.config.retention === "interest")
    throw unsupported('a delayed message under "interest" retention', "Use another retention");
  if (message.rollup) throw unsupported("a delayed rollup", "Leave out the delay or the rollup");
  if (dueAt > LATEST_TIME) throw unsupported("a delay that ends after the year 2261", "Pass an earlier time");
  headers
    .set(SCHEDULE, [`@at ${new Date(dueAt).toISOString()}`])
    .set("Nats-Schedule-Target", [routeOf(remote, subject)]);
  // The copy that the server appends loses the id and the time to live, unless they are given again.
  if (id !== undefined) headers.set(OURS.id, [escapeValue(id)]);
  if (ttlMs !== undefined)
    headers.set("Nats-Schedule-TTL", [String(Math.max(1, Math.ceil((now + ttlMs - dueAt) / 1000)))]);
  if (headers.has(EXPECT_LAST_SUBJECT_SEQ)) headers.set(EXPECT_ON_SUBJECT, [subject]);
  return waitingSubjectOf(remote.name, randomBytes(12).toString("base64url"), subject);
}

/** The size of a message's headers and payload. Throws if the server or the stream would refuse it. */
export function checkSize({ connection, config }: Remote, { subject, data, headers }: Outgoing): number {
  let headerBytes = headers.size > 0 ? EMPTY_HEADERS_BYTES : 0;
  for (const [name, values] of headers) {
    for (const value of values) headerBytes += name.length + ": \r\n".length + Buffer.byteLength(value);
  }
  const bytes = headerBytes + data.length;
  const check = (size: number, limit: number | undefined, whose: string, wayOut: string): void => {
    if (limit === undefined || size <= limit) return;
    const problem = `A message on ${quote(subject.replace(privatePrefixOf(config.name), ""))} needs ${size} bytes`;
    throw new StoreError("MESSAGE_TOO_LARGE", `${problem}, over ${whose} of ${limit}. ${wayOut}.`);
  };
  check(bytes, connection.maxPayload, "the server's max_payload", "Send less, or raise it in the server's config");
  check(bytes, limitOf(config.max_msg_size), "the stream's maxMessageSize", "Send less, or raise it");
  const stored = logicalSize(Buffer.byteLength(subject), 0, 0, bytes);
  check(stored, limitOf(config.max_bytes), "the stream's maxBytes", "Send less, or raise it");
  check(headerBytes, MAX_HEADER_BYTES, "JetStream's limit on headers", "Move some of them to the payload");
  return bytes;
}

// A subject that the stream does not listen on would reach whatever else does, the server's own API included.
function checkListensOn({ config, name }: Remote, subject: string): void {
  if (isWaitingSubject(subject))
    throw unsupported(`the subject ${quote(subject)}`, "Delayed messages wait there, so use another");
  if (!takesAnySubject({ ...config }) && !new SubjectFilter(config.subjects ?? []).matches(subject)) {
    const problem = `The subject ${quote(subject)} matches none of the subjects of ${quote(name)}`;
    throw new StoreError("INVALID_SUBJECT", `${problem}. Use one that does, or update the stream.`);
  }
}

/** The subject on which the stream stores a message that is published on this route. */
export function storedSubjectOf({ config, name, connection }: Remote, route: string): string {
  const prefix = takesAnySubject({ ...config }) ? privatePrefixOf(name) : `${connection.apiPrefix}.`;
  return route.startsWith(prefix) ? route.slice(prefix.length) : route;
}

/** Where to publish a message, so that the stream stores it on this subject. */
function routeOf({ config, name, connection }: Remote, subject: string): string {
  // A bucket's subjects do not cross from one domain to another, so the server also takes them under its API's prefix.
  const isRemoteKey = subject.startsWith("$KV.") && connection.apiPrefix !== DEFAULT_API_PREFIX;
  const prefix = takesAnySubject({ ...config }) ? privatePrefixOf(name) : isRemoteKey ? `${connection.apiPrefix}.` : "";
  const route = prefix + subject;
  if (Buffer.byteLength(route) > MAX_SUBJECT_BYTES) throw unsupported("a subject this long", "Keep it to 3,500 bytes");
  return route;
}
