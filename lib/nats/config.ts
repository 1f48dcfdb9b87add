// Translates a JetStream stream's config into ours, for the cluster store and for the import.

import type { StreamConfig } from "../api/config.js";
import { isWaitingSubject } from "./schedules.js";

export const NANOS_PER_MS = 1_000_000;

/** In a stream's metadata, this says `"new"` where `discard` had to be `"old"` for the sake of schedules. */
export const OWN_DISCARD = "blkstore.discard";

/** In a stream's metadata, this holds `maxBytes` while `max_bytes` is raised to let a deletion in. */
export const OWN_MAX_BYTES = "blkstore.maxBytes";

/** Our limits, each with JetStream's name for it and how many of its units make one of ours. */
export const LIMITS = [
  ["maxMessages", "max_msgs", 1],
  ["maxBytes", "max_bytes", 1],
  ["maxAgeMs", "max_age", NANOS_PER_MS],
  ["maxMessagesPerSubject", "max_msgs_per_subject", 1],
  ["maxMessageSize", "max_msg_size", 1],
  ["duplicateWindowMs", "duplicate_window", NANOS_PER_MS],
  ["expiryMarkerTtlMs", "subject_delete_marker_ttl", NANOS_PER_MS],
] as const;

/** JetStream writes "no limit" as zero or less. */
export function limitOf(value: unknown): number | undefined {
  return typeof value === "number" && value > 0 ? value : undefined;
}

/** Where a stream that takes any subject listens. A transform strips the prefix before the message is stored. */
export function privatePrefixOf(stream: string): string {
  return `$BLK.${stream}.`;
}

/** Whether the stream listens only on its private prefix. */
export function takesAnySubject(nats: Record<string, unknown>): boolean {
  const transform = nats.subject_transform as { src?: unknown; dest?: unknown } | undefined;
  return transform?.src === `${privatePrefixOf(String(nats.name))}>` && transform.dest === ">";
}

/** Whether the stream listens on the subjects where the delayed messages of a `NatsStore` wait. */
export function takesDelayedMessages(nats: Record<string, unknown>): boolean {
  return takesAnySubject(nats) || (Array.isArray(nats.subjects) && nats.subjects.some(isWaitingSubject));
}

/** Every setting of a JetStream stream that has a counterpart here. */
export function fromNatsConfig(nats: Record<string, unknown>): StreamConfig {
  const config: StreamConfig = {};
  if (Array.isArray(nats.subjects) && nats.subjects.length > 0 && !takesAnySubject(nats)) {
    config.subjects = nats.subjects.filter((filter) => !isWaitingSubject(filter));
  }
  config.compression = nats.compression === "s2" ? "s2" : "none";
  config.retention = nats.retention === "interest" || nats.retention === "workqueue" ? nats.retention : "limits";
  const metadata = nats.metadata as Record<string, unknown> | undefined;
  config.discard = (metadata?.[OWN_DISCARD] ?? nats.discard) === "new" ? "new" : "old";
  for (const [ours, theirs, units] of LIMITS) {
    const limit = limitOf((ours === "maxBytes" && Number(metadata?.[OWN_MAX_BYTES])) || nats[theirs]);
    if (limit !== undefined) config[ours] = Math.min(Math.ceil(limit / units), Number.MAX_SAFE_INTEGER);
  }
  return config;
}
