// Translates a consumer's settings to JetStream's config and back. Those that JetStream lacks go in its metadata.

import { randomUUID } from "node:crypto";
import type { ConsumerInfo, ConsumerConfig as JetStreamConfig } from "@nats-io/jetstream";
import type { ConsumerConfig } from "../../api/consumer.js";
import { applyConfig, checkConsumerConfig, type Settings, type Start } from "../../consumer/config.js";
import { StoreError } from "../../message/errors.js";
import { limitOf, NANOS_PER_MS } from "../config.js";
import { LATEST_TIME, refuseLongDurations, refuseOptions, unsupported } from "./errors.js";
import { filterFields } from "./temporary-consumer.js";

const POLICIES = { all: "all", new: "new", last: "last", lastPerSubject: "last_per_subject" } as const;

/** Holds `deadLetter`, `backoffMs` and whatever else the server's config cannot say, as JSON. */
const OWN_SETTINGS = "blkstore.settings";
/** Tells a consumer from every other that has had its name, and by what follows a dot, from itself before a reset. */
const ID = "blkstore.id";
/** How far `max_ack_pending` has been raised for the delayed messages that the consumer holds. */
const EXTRA_ROOM = "blkstore.room";

/** Present once the server has been given a `max_deliver`, since what that exhausted stays so. */
const EXHAUSTS = "blkstore.exhausts";

/** JetStream pauses a consumer only until some time. */
export const PAUSED_UNTIL = "2200-01-01T00:00:00Z";

/** A consumer's JetStream config once a checked config of ours is applied, by the same rules as for a local one. */
export function consumerConfigFor(
  stream: string,
  name: string,
  existing: JetStreamConfig | undefined,
  config: ConsumerConfig,
): object {
  refuseOptions(config, { ordered: "Set maxAckPending to 1, or give each subject its own consumer" });
  // JetStream has no sequence 0 to start from.
  const isFromZero = typeof config.deliver === "object" && "from" in config.deliver && config.deliver.from === 0;
  const changes = isFromZero ? { ...config, deliver: { from: 1 } } : config;
  const settings = applyConfig(existing && settingsOf(existing), changes, stream);
  // A consumer whose filter is taken away no longer hears of appends, so it keeps one that matches everything.
  const hasFilter = Boolean(existing?.filter_subject ?? existing?.filter_subjects);
  const needsFilter = existing ? hasFilter : settings.deliver === "lastPerSubject";
  const { subjects = needsFilter ? [">"] : [], backoffMs, deadLetter, maxDeliver } = settings;
  refuseLongDurations({ "ackWaitMs with backoffMs": settings.ackWaitMs + Math.max(0, ...(backoffMs ?? [])) });
  if (deadLetter !== undefined && settings.ack === "all")
    throw unsupported('deadLetter with ack "all", as giving a message up would settle earlier ones', "Leave out ack");
  const next: Record<string, unknown> = {
    ...(existing ?? { durable_name: name, ack_policy: settings.ack, ...policyFor(settings.deliver) }),
    ...filterFields(subjects),
    ...(!existing && settings.paused && { pause_until: PAUSED_UNTIL }),
    // The server would stop silently at its own limit, so with a dead-letter stream it is the client that counts.
    max_deliver: deadLetter === undefined ? (maxDeliver ?? -1) : -1,
  };
  // A field that the user has not set is not sent, so that the server picks a default within its limits.
  if (config.ackWaitMs !== undefined || config.backoffMs !== undefined) {
    // The server's backoff is the whole time from one delivery to the next, so each step includes the lease.
    const steps = backoffMs?.map((waitMs) => (settings.ackWaitMs + waitMs) * NANOS_PER_MS) ?? [];
    next.ack_wait = steps[0] ?? settings.ackWaitMs * NANOS_PER_MS;
    next.backoff = steps.length > 0 ? steps : undefined;
  }
  if (config.maxAckPending !== undefined && settings.ack !== "none") {
    next.max_ack_pending = config.maxAckPending ? config.maxAckPending + extraRoomOf(existing) : undefined;
  }
  const own = { ...ownSettingsOf(existing), backoffMs, deadLetter, maxDeliver: deadLetter && maxDeliver };
  own.subjects = needsFilter && !settings.subjects ? null : undefined;
  next.metadata = {
    ...(!existing && { [ID]: randomUUID() }),
    ...existing?.metadata,
    ...(config.maxAckPending === null && { [EXTRA_ROOM]: "0" }),
    ...(limitOf(existing?.max_deliver) && { [EXHAUSTS]: "1" }),
    [OWN_SETTINGS]: JSON.stringify(own),
  };
  return next;
}

/** Throws if the consumer's filter is to change in a way that the server would apply only to later messages. */
export function checkFilterChange(info: ConsumerInfo, { subjects }: ConsumerConfig, isWorkQueue: boolean): void {
  const sorted = (filters: ConsumerConfig["subjects"]): string => [filters ?? ">"].flat().sort().join(" ");
  if (subjects === undefined || sorted(subjects) === sorted(settingsOf(info.config).subjects)) return;
  if (isWorkQueue) {
    const wayOut = "Delete the consumer, which removes no job, and create it again";
    throw unsupported("a change to the subjects of a work queue's consumer", wayOut);
  }
  if (info.num_ack_pending > 0)
    throw unsupported("a change to a consumer's subjects while it has unsettled messages", "Settle those first");
}

/** The server's count of such a consumer's pending messages can be far too low. */
export function startsPerSubject(config: JetStreamConfig): boolean {
  return config.deliver_policy === POLICIES.lastPerSubject;
}

export function mayHaveExhausted(config: JetStreamConfig): boolean {
  return limitOf(config.max_deliver) !== undefined || config.metadata?.[EXHAUSTS] !== undefined;
}

export function settingsOf(config: JetStreamConfig): Settings {
  const { backoffMs, deadLetter, maxDeliver, deliver, subjects } = ownSettingsOf(config);
  // Where the server needs a filter, as it does with "lastPerSubject", a consumer that was given none has ">".
  const filter = subjects === null && config.filter_subject === ">" ? undefined : config.filter_subject;
  return {
    subjects: filter ? [filter] : config.filter_subjects,
    deliver: (deliver as Start | undefined) ?? startOf(config),
    ack: config.ack_policy as Settings["ack"],
    ackWaitMs: (config.ack_wait ?? 0) / NANOS_PER_MS - (backoffMs?.[0] ?? 0),
    backoffMs: backoffMs ?? undefined,
    maxDeliver: maxDeliver ?? limitOf(config.max_deliver),
    maxAckPending: (config.max_ack_pending ?? -1) - extraRoomOf(config),
    deadLetter: deadLetter ?? undefined,
    paused: Date.parse(config.pause_until ?? "") > Date.now() || undefined,
  };
}

export function consumerIdOf(config: JetStreamConfig): string {
  return config.metadata?.[ID] ?? "";
}

/** The part of a consumer's id that a reset keeps. */
export function firstIdOf(id: string): string {
  return id.split(".")[0];
}

/** The config with a new id, for a consumer that has been reset. */
export function withNewId(config: JetStreamConfig): JetStreamConfig {
  const id = `${firstIdOf(consumerIdOf(config))}.${randomUUID()}`;
  return { ...config, metadata: { ...config.metadata, [ID]: id } };
}

/** The config of a consumer that starts at another place, and still reports the `deliver` that it was created with. */
export function withStart(config: JetStreamConfig, start: Start): object {
  const { opt_start_seq: _seq, opt_start_time: _time, ...rest } = withNewId(withExtraRoom(config, 0));
  const needsFilter = start === "lastPerSubject" && !settingsOf(config).subjects;
  const own = { ...ownSettingsOf(config), deliver: settingsOf(config).deliver, ...(needsFilter && { subjects: null }) };
  const metadata = { ...rest.metadata, [OWN_SETTINGS]: JSON.stringify(own) };
  return { ...rest, ...policyFor(start), ...(needsFilter && filterFields([">"])), metadata };
}

export function extraRoomOf(config: JetStreamConfig | undefined): number {
  return Number(config?.metadata?.[EXTRA_ROOM]) || 0;
}

/** The config with room for this many unsettled messages beyond the user's `maxAckPending`. */
export function withExtraRoom(config: JetStreamConfig, extra: number): JetStreamConfig {
  const limit = limitOf(config.max_ack_pending);
  if (limit === undefined) return config;
  const metadata = { ...config.metadata, [EXTRA_ROOM]: String(extra) };
  return { ...config, max_ack_pending: limit - extraRoomOf(config) + extra, metadata };
}

function ownSettingsOf(config: JetStreamConfig | undefined): ConsumerConfig {
  try {
    return checkConsumerConfig(JSON.parse(config?.metadata?.[OWN_SETTINGS] ?? "{}"));
  } catch (cause) {
    const problem = `The consumer's metadata ${OWN_SETTINGS} is not as blkstore wrote it`;
    throw new StoreError("INVALID_CONFIG", `${problem}. Remove that entry on the server.`, { cause });
  }
}

function startOf({ deliver_policy, opt_start_seq, opt_start_time }: JetStreamConfig): Start {
  if (deliver_policy === "by_start_sequence") return { from: opt_start_seq ?? 1 };
  if (deliver_policy === "by_start_time") return { since: Date.parse(opt_start_time ?? "") };
  return deliver_policy === POLICIES.lastPerSubject ? "lastPerSubject" : deliver_policy;
}

function policyFor(start: Start): object {
  if (typeof start === "string") return { deliver_policy: POLICIES[start] };
  if ("from" in start) return { deliver_policy: "by_start_sequence", opt_start_seq: Math.max(1, start.from) };
  if (start.since > LATEST_TIME) throw unsupported("a start after the year 2261", "Pass an earlier time");
  return { deliver_policy: "by_start_time", opt_start_time: new Date(start.since).toISOString() };
}
