import type { NewMessage } from "../../api/message.js";
import { quote, StoreError } from "../../message/errors.js";
import { SubjectFilter } from "../../message/subjects.js";
import { type Admissible, measureRow } from "../../stream/write/validate.js";
import { limitOf, privatePrefixOf, takesAnySubject } from "../config.js";
import { escapeValue, MESSAGE_ID, TIME_TO_LIVE, wrap } from "../envelope.js";
import type { Outgoing } from "./connection.js";
import { unsupported } from "./errors.js";
import type { Remote } from "./remote.js";

export const EXPECT_LAST_SEQ = "Nats-Expected-Last-Sequence";
export const EXPECT_LAST_SUBJECT_SEQ = "Nats-Expected-Last-Subject-Sequence";
export const EXPECT_ON_SUBJECT = "Nats-Expected-Last-Subject-Sequence-Subject";
export const EXPECT_LAST_ID = "Nats-Expected-Last-Msg-Id";

// The server drops a connection that sends a line of over 4,096 bytes, and a subject shares its line.
const MAX_SUBJECT_BYTES = 3800;
const MAX_HEADER_BYTES = 65_535;
// What every store asks of a message. The stream's own subjects and sizes are checked on the wire form.
const ANY_MESSAGE: Admissible = { subjects: undefined, maxMessageSize: Infinity };
const EMPTY_HEADERS_BYTES = "NATS/1.0\r\n\r\n".length;

/** Puts a message whose options have been checked into JetStream's form, with a copy of its payload. */
export function toOutgoing(remote: Remote, message: NewMessage): Outgoing {
  const { data, id, ttlMs, expectLastSeq, expectLastSubjectSeq } = message;
  measureRow(message.subject, data, message, ANY_MESSAGE);
  if (message.delayMs !== undefined || message.deliverAt !== undefined)
    throw unsupported("a delayed message", "Leave out delayMs and deliverAt");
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
  if (message.rollup) headers.set("Nats-Rollup", ["sub"]);
  if (ttlMs !== undefined) {
    remote.connection.require(11, "ttlMs");
    if (ttlMs % 1000 !== 0) throw unsupported(`a ttlMs of ${ttlMs}`, "Pass whole seconds");
    headers.set(TIME_TO_LIVE, [String(ttlMs / 1000)]);
  }
  return { subject: routeOf(remote, message.subject), data: Buffer.from(data ?? ""), headers };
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
  check(headerBytes, MAX_HEADER_BYTES, "JetStream's limit on headers", "Move some of them to the payload");
  return bytes;
}

// A subject that the stream does not listen on would reach whatever else does, the server's own API included.
function routeOf({ config, name }: Remote, subject: string): string {
  const isPrivate = takesAnySubject({ ...config });
  if (!isPrivate && !new SubjectFilter(config.subjects ?? []).matches(subject)) {
    const problem = `The subject ${quote(subject)} matches none of the subjects of ${quote(name)}`;
    throw new StoreError("INVALID_SUBJECT", `${problem}. Use one that does, or update the stream.`);
  }
  const route = isPrivate ? privatePrefixOf(name) + subject : subject;
  if (Buffer.byteLength(route) > MAX_SUBJECT_BYTES) throw unsupported("a subject this long", "Keep it to 3,500 bytes");
  return route;
}
