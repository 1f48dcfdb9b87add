import { isUtf8 } from "node:buffer";
import type { StreamConfig } from "../../api/config.js";
import type { Headers, RestoredMessage } from "../../api/message.js";
import { isBucket, MARKER_TTL_MS } from "../../kv/buckets.js";
import { codeOf, quote } from "../../message/errors.js";
import { decodeHeaders } from "../../message/headers.js";
import { checkFilter, checkSubject } from "../../message/subjects.js";
import { MAX_MESSAGE_SIZE } from "../../policy/config.js";
import { APPEND_RULES } from "../../stream/write/validate.js";
import { fromNatsConfig, limitOf, NANOS_PER_MS, takesAnySubject, takesDelayedMessages } from "../config.js";
import { firstValue, MESSAGE_ID, OURS, ttlOf, unwrap } from "../envelope.js";
import { realSubjectOf } from "../schedules.js";
import type { NatsMessage } from "./records.js";
import type { NatsConfig } from "./source.js";

const NANOS = BigInt(NANOS_PER_MS);

/** Settings that change what a stream does, and that have no counterpart here. */
const LEFT_BEHIND = [
  "description",
  "max_consumers",
  "placement",
  "mirror",
  "sources",
  "subject_transform",
  "republish",
  "discard_new_per_subject",
  "sealed",
  "deny_delete",
  "deny_purge",
  "no_ack",
  "allow_msg_counter",
  "allow_msg_schedules",
  "persist_mode",
];

/** The config for a stream's copy, and what it leaves out. */
export function translateConfig(nats: NatsConfig): { config: StreamConfig; remarks: string[] } {
  const { compression, ...config }: StreamConfig = fromNatsConfig(nats);
  const remarks: string[] = [];
  const isKeyValue = isBucket(nats.name, config);
  // These are only the means by which the server does what the copy does anyway.
  const implied = [
    takesAnySubject(nats) && "subject_transform",
    takesDelayedMessages(nats) && "allow_msg_schedules",
    isKeyValue && "deny_delete",
  ];
  const lost = LEFT_BEHIND.filter((field) => nats[field] && nats[field] !== -1 && !implied.includes(field));
  if (isKeyValue) {
    config.discard = "new";
    config.expiryMarkerTtlMs = Math.max(config.expiryMarkerTtlMs ?? 0, MARKER_TTL_MS);
  }
  if ((limitOf(nats.num_replicas) ?? 1) > 1) lost.push("num_replicas");
  if (Object.keys(nats.metadata ?? {}).some((name) => !/^(_nats|blkstore)\./.test(name))) lost.push("metadata");
  if (config.subjects && !config.subjects.every((filter) => passes(() => checkFilter(filter)))) {
    delete config.subjects;
    lost.push("subjects");
  }
  if (lost.length > 0) remarks.push(`These settings were not carried over: ${lost.join(", ")}.`);

  if (config.retention === "interest") {
    config.retention = "limits";
    const why = 'Retention is now "limits", since "interest" would keep nothing without consumers.';
    remarks.push(`${why} Create them, then set it back.`);
  }
  if (config.maxMessageSize) config.maxMessageSize = Math.min(config.maxMessageSize, MAX_MESSAGE_SIZE);
  // "none" is only the server's default, so such a stream follows the store's setting.
  return { config: compression === "s2" ? { compression, ...config } : config, remarks };
}

/** Turns one stream's messages into ours, and keeps count of what does not survive that. */
export class MessageTranslator {
  readonly #config: NatsConfig;
  #refused = 0;
  #firstRefused = "";
  #immortal = 0;
  #restamped = 0;
  #latestTime = 0;

  constructor(config: NatsConfig) {
    this.#config = config;
  }

  get remarks(): string[] {
    const remarks: string[] = [];
    if (this.#refused > 0) {
      const why =
        "a subject here cannot hold a wildcard, an empty token, a space, a control character or invalid UTF-8, or pass 4,096 bytes";
      remarks.push(`Messages left out: ${this.#refused}, because ${why}. The first is ${this.#firstRefused}.`);
    }
    if (this.#immortal > 0 && limitOf(this.#config.max_age)) {
      remarks.push(`Messages marked "Nats-TTL: never" that maxAgeMs now applies to: ${this.#immortal}.`);
    }
    if (this.#restamped > 0) {
      const why = "their own would be out of order, or would make maxAgeMs remove them early";
      remarks.push(
        `Mirrored messages that keep the server's time: ${this.#restamped}, because ${why}. Their own is in ${OURS.origin}.`,
      );
    }
    return remarks;
  }

  /** Undefined for a message that no stream of ours can hold. */
  translate({ seq, time, subject: subjectBytes, headers, data }: NatsMessage): RestoredMessage | undefined {
    const subject = realSubjectOf(subjectBytes.toString());
    if (!passes(() => checkSubject(subject)) || !isUtf8(subjectBytes)) {
      if (this.#refused++ === 0) this.#firstRefused = `sequence ${seq} on ${quote(subject)}`;
      return undefined;
    }
    const since1970 = time < 0n ? 0n : time;
    const message = { seq, subject, timestamp: Number(since1970 / NANOS), nanos: Number(since1970 % NANOS), data };
    const translated = headers.length === 0 ? message : this.#withHeaders(message, headers);
    this.#latestTime = Math.max(this.#latestTime, translated.timestamp);
    return translated;
  }

  /** Gives a mirrored message the time that it had at its source. It expires when it would have on the server. */
  #withOrigin(message: RestoredMessage, origin: string): RestoredMessage {
    const timestamp = Number(/^\S+ \d+ (\d{1,15})$/.exec(origin)?.[1]);
    if (timestamp >= this.#latestTime && !limitOf(this.#config.max_age)) {
      const ttlMs = message.ttlMs && Math.max(1, message.timestamp + message.ttlMs - timestamp);
      return { ...message, timestamp, ttlMs };
    }
    this.#restamped++;
    return { ...message, headers: { ...(message.headers as Headers), [OURS.origin]: origin } };
  }

  #withHeaders(message: RestoredMessage, headers: Buffer): RestoredMessage {
    const wire = decodeHeaders(headers.toString());
    if (Object.values(OURS).some((name) => Object.hasOwn(wire, name))) {
      // It reached the server through NatsStore or mirror, and comes back as it was given to them.
      const { tombstone, batchRest, ...options } = unwrap(wire);
      const data = tombstone ? null : message.data;
      const given = { ...message, ...options, data, batchLastSeq: message.seq + batchRest };
      const origin = firstValue(wire, OURS.origin);
      return origin === undefined ? given : this.#withOrigin(given, origin);
    }
    message.headers = headers;
    const id = firstValue(wire, MESSAGE_ID);
    // One that is too long to be an id here is still in the headers.
    if (APPEND_RULES.id.accepts(id)) message.id = id;
    const ttlMs = this.#config.allow_msg_ttl ? ttlOf(wire) : undefined;
    if (ttlMs === "never") this.#immortal++;
    else if (ttlMs) message.ttlMs = ttlMs;
    return message;
  }
}

function passes(check: () => void): boolean {
  try {
    check();
    return true;
  } catch (error) {
    if (codeOf(error) === "INVALID_SUBJECT") return false;
    throw error;
  }
}
