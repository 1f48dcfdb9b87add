import type { StreamConfig as JetStreamConfig } from "@nats-io/jetstream";
import type { StreamConfig } from "../../api/config.js";
import { quote } from "../../message/errors.js";
import { filtersOverlap } from "../../message/subjects.js";
import { DEFAULT_DUPLICATE_WINDOW_MS, mergeConfig } from "../../policy/config.js";
import { fromNatsConfig, LIMITS, NANOS_PER_MS, privatePrefixOf, takesAnySubject } from "../config.js";
import type { Connection } from "./connection.js";
import { refuseOptions, unsupported } from "./errors.js";

/** JetStream fills in every default, so the stream's metadata lists the fields that were really set. */
const FIELDS_SET = "blkstore.fields";
const SHORTEST_DURATION_MS = 100;
const OWN_BLOCKS = "The server lays out its own blocks, so leave it out";
const LOCAL_ONLY = {
  compressionLevel: OWN_BLOCKS,
  blockSize: OWN_BLOCKS,
  maxBlockAgeMs: OWN_BLOCKS,
  maxDiskBytes: "Use maxBytes, which counts logical bytes",
  expiryMarkerTtlMs: "Leave it out",
  compaction: "Put the key in the subject, and set maxMessagesPerSubject to 1",
};

/** The fields that have been set: by us, or to something other than our default by anyone. */
export function configOf(nats: JetStreamConfig): Readonly<StreamConfig> {
  const all = fromNatsConfig({ ...nats });
  const defaults: Record<string, unknown> = defaultsFor(all);
  const set = nats.metadata?.[FIELDS_SET]?.split(",") ?? [];
  const fields = Object.entries(all).filter(([field, value]) => set.includes(field) || value !== defaults[field]);
  return Object.freeze(Object.fromEntries(fields));
}

/** The JetStream config of a stream that has none of our fields set. */
export function blankConfig(connection: Connection, name: string, replicas: number): JetStreamConfig {
  const features = {
    allow_rollup_hdrs: true,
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
  refuseWhatCannotBe(connection, wanted);

  const config = { ...defaultsFor(wanted), ...wanted };
  const next: Record<string, unknown> = { ...nats, ...routing(nats, changes) };
  for (const field of ["compression", "retention", "discard"] as const) next[field] = config[field];
  for (const [ours, theirs, units] of LIMITS) {
    const limit = config[ours];
    next[theirs] = limit ? limit * units : units === NANOS_PER_MS ? 0 : -1;
  }
  next.metadata = { ...nats.metadata, [FIELDS_SET]: Object.keys(wanted).sort().join(",") };
  return next as JetStreamConfig;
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

function refuseWhatCannotBe(connection: Connection, config: StreamConfig): void {
  const { compression, maxAgeMs, duplicateWindowMs, maxMessageSize } = config;
  if (compression && compression !== "s2" && compression !== "none") {
    throw unsupported(`compression ${quote(compression)}`, 'Use "s2" or "none"');
  }
  if (Math.min(maxAgeMs ?? Infinity, duplicateWindowMs ?? Infinity) < SHORTEST_DURATION_MS) {
    throw unsupported("a maxAgeMs or duplicateWindowMs below 100", "Raise it");
  }
  if ((duplicateWindowMs ?? 0) > (maxAgeMs ?? Infinity)) {
    throw unsupported("a duplicateWindowMs above maxAgeMs", "Lower it, or leave it out");
  }
  if ((maxMessageSize ?? 0) > connection.maxPayload) {
    throw unsupported(
      `a maxMessageSize above the server's max_payload of ${connection.maxPayload}`,
      "Raise that first",
    );
  }
}
