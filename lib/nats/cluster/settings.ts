// Applies our stream config to a JetStream one. Only what the user set is sent, so the server's limits pick the rest.

import type { StreamConfig as JetStreamConfig } from "@nats-io/jetstream";
import type { StreamConfig, StreamSettings } from "../../api/config.js";
import { quote } from "../../message/errors.js";
import { filtersOverlap } from "../../message/subjects.js";
import { DEFAULT_DUPLICATE_WINDOW_MS, mergeConfig } from "../../policy/config.js";
import {
  fromNatsConfig,
  LIMITS,
  limitOf,
  NANOS_PER_MS,
  OWN_DISCARD,
  OWN_MAX_BYTES,
  privatePrefixOf,
  takesAnySubject,
} from "../config.js";
import { waitingFilterOf } from "../schedules.js";
import type { Connection } from "./connection.js";
import { refuseLongDurations, refuseOptions, unsupported } from "./errors.js";

/** JetStream fills in every default, so the stream's metadata lists the fields that were really set. */
const FIELDS_SET = "blkstore.fields";
const SHORTEST_DURATION_MS = 100;
const OWN_BLOCKS = "The server lays out its own blocks, so leave it out";
const LOCAL_ONLY = {
  compressionLevel: OWN_BLOCKS,
  blockSize: OWN_BLOCKS,
  cold: OWN_BLOCKS,
  maxBlockAgeMs: OWN_BLOCKS,
  maxDiskBytes: "Use maxBytes, which counts logical bytes",
  compaction: "Put the key in the subject, and set maxMessagesPerSubject to 1",
};

/** What a stream on the server must allow before a message may use it. */
export type Feature = "allow_msg_ttl" | "allow_atomic" | "allow_msg_schedules";

/** The fields that have been set: by us, or to something other than our default by anyone. */
export function configOf(nats: JetStreamConfig): StreamSettings {
  const all = fromNatsConfig({ ...nats });
  const defaults: Record<string, unknown> = defaultsFor(all);
  const set = nats.metadata?.[FIELDS_SET]?.split(",") ?? [];
  // A server's limit lowers its default window.
  if (isOurs(nats) && Number(all.duplicateWindowMs) < Number(defaults.duplicateWindowMs))
    defaults.duplicateWindowMs = all.duplicateWindowMs;
  const fields = Object.entries(all).filter(([field, value]) => set.includes(field) || value !== defaults[field]);
  return Object.freeze(Object.fromEntries(fields));
}

/** The JetStream config of a stream that has none of our fields set. */
export function blankConfig(connection: Connection, name: string, replicas: number): JetStreamConfig {
  const features = {
    allow_rollup_hdrs: true,
    allow_direct: true,
    ...(connection.isAtLeast(11) && { allow_msg_ttl: true }),
    ...(connection.isAtLeast(12) && { allow_atomic: true }),
  };
  return { name, storage: "file", compression: "s2", num_replicas: replicas, ...features } as JetStreamConfig;
}

/** A JetStream config with checked changes applied. Whatever they do not concern stays as it is. */
export function withChanges(connection: Connection, nats: JetStreamConfig, changes: StreamConfig): JetStreamConfig {
  refuseOptions(changes, LOCAL_ONLY);
  const merged = mergeConfig(isNew(nats) ? undefined : configOf(nats), changes, "s2");
  // A limit of 0 is its default.
  const wanted: StreamConfig = Object.fromEntries(Object.entries(merged).filter(([, value]) => value !== 0));
  refuseWhatCannotBe(connection, wanted, changes);

  const config = { ...defaultsFor(wanted), ...wanted };
  const next: Record<string, unknown> = { ...nats, ...routing(nats, changes) };
  for (const field of ["compression", "retention", "discard"] as const) next[field] = config[field];
  for (const [ours, theirs, units] of LIMITS) {
    const limit = wanted[ours];
    if (changes[ours] !== undefined) next[theirs] = limit ? limit * units : units === NANOS_PER_MS ? 0 : -1;
  }
  // At 0 the server picks a window that suits the new age limit and its own limits.
  if (next.max_age !== nats.max_age && wanted.duplicateWindowMs === undefined) next.duplicate_window = 0;
  if (changes.expiryMarkerTtlMs) next.allow_msg_ttl = true;
  const { [OWN_DISCARD]: _, ...metadata } = nats.metadata ?? {};
  if (changes.maxBytes !== undefined) delete metadata[OWN_MAX_BYTES];
  next.metadata = { ...metadata, [FIELDS_SET]: Object.keys(wanted).sort().join(",") };
  return fitForSchedules(next as JetStreamConfig);
}

/** A config that allows a feature too. Most cannot be turned off again, so another client's stream is refused. */
export function withFeature(nats: JetStreamConfig, feature: Feature): JetStreamConfig {
  if (nats[feature]) return nats;
  if (isOurs(nats)) return fitForSchedules({ ...nats, [feature]: true });
  throw unsupported(`this message on ${quote(nats.name)}, which another client made`, `Set ${feature} on the server`);
}

/** Whether a `NatsStore` has configured the stream. */
export function isOurs(nats: JetStreamConfig): boolean {
  return nats.metadata?.[FIELDS_SET] !== undefined;
}

/** A stream with schedules listens on the subjects where they wait, and may not say that it discards new messages. */
function fitForSchedules(nats: JetStreamConfig): JetStreamConfig {
  if (!nats.allow_msg_schedules) return nats;
  const subjects = takesAnySubject({ ...nats })
    ? nats.subjects
    : [...new Set([...nats.subjects, waitingFilterOf(nats.name)])];
  if (nats.discard !== "new") return { ...nats, subjects };
  // With no limit to reach, the two policies do the same.
  if (!limitOf(nats.max_msgs) && !limitOf(nats.max_bytes)) {
    return { ...nats, subjects, discard: "old", metadata: { ...nats.metadata, [OWN_DISCARD]: "new" } };
  }
  const what = 'delayed messages together with a maxMessages or maxBytes under discard "new"';
  throw unsupported(what, 'Remove the limit, or set discard to "old"');
}

// The server has not yet filled in a new stream's defaults.
function isNew(nats: JetStreamConfig): boolean {
  return nats.retention === undefined;
}

function defaultsFor({ retention, maxAgeMs }: StreamConfig): Record<string, unknown> & StreamConfig {
  return {
    compression: "s2",
    retention: "limits",
    discard: retention === "workqueue" ? "new" : "old",
    duplicateWindowMs: Math.min(DEFAULT_DUPLICATE_WINDOW_MS, maxAgeMs ?? Infinity),
  };
}

// No two streams may listen on one subject, so a stream that takes any gets a prefix of its own.
function routing(nats: JetStreamConfig, { subjects }: StreamConfig): object {
  if (subjects === undefined && !isNew(nats)) return {};
  if (subjects?.length && !subjects.includes(">")) {
    const transform = takesAnySubject({ ...nats }) ? undefined : nats.subject_transform;
    if (subjects.some((first, i) => subjects.slice(0, i).some((second) => filtersOverlap(first, second)))) {
      throw unsupported("subjects that overlap each other", "Leave out the narrower");
    }
    return { subjects, subject_transform: transform };
  }
  const own = `${privatePrefixOf(nats.name)}>`;
  return { subjects: [own], subject_transform: { src: own, dest: ">" } };
}

function refuseWhatCannotBe(connection: Connection, config: StreamConfig, changes: StreamConfig): void {
  // Whatever does not change is the server's already, and stands even if we would have refused it.
  const { compression, maxMessageSize, expiryMarkerTtlMs } = changes;
  const { maxAgeMs, duplicateWindowMs } = changes.maxAgeMs || changes.duplicateWindowMs ? config : changes;
  refuseLongDurations({ maxAgeMs: changes.maxAgeMs, duplicateWindowMs: changes.duplicateWindowMs, expiryMarkerTtlMs });
  if (expiryMarkerTtlMs) {
    connection.require(11, "expiryMarkerTtlMs");
    if (expiryMarkerTtlMs % 1000 !== 0)
      throw unsupported(`an expiryMarkerTtlMs of ${expiryMarkerTtlMs}`, "Pass whole seconds");
  }
  if (compression && compression !== "s2" && compression !== "none") {
    throw unsupported(`compression ${quote(compression)}`, 'Use "s2" or "none"');
  }
  if (Math.min(maxAgeMs || Infinity, duplicateWindowMs || Infinity) < SHORTEST_DURATION_MS) {
    throw unsupported("a maxAgeMs or duplicateWindowMs below 100", "Raise it");
  }
  if ((duplicateWindowMs ?? 0) > (maxAgeMs || Infinity)) {
    throw unsupported("a duplicateWindowMs above maxAgeMs", "Lower it, or leave it out");
  }
  if ((maxMessageSize ?? 0) > connection.maxPayload) {
    throw unsupported(
      `a maxMessageSize above the server's max_payload of ${connection.maxPayload}`,
      "Raise that first",
    );
  }
}
