import type { ConsumerConfig as JetStreamConfig } from "@nats-io/jetstream";
import type { ConsumerConfig } from "../../api/consumer.js";
import { applyConfig, type Settings, type Start } from "../../consumer/config.js";
import { limitOf, NANOS_PER_MS } from "../config.js";
import { refuseOptions } from "./errors.js";

const POLICIES = { all: "all", new: "new", last: "last", lastPerSubject: "last_per_subject" } as const;

/** A consumer's JetStream config once a checked config of ours is applied, by the same rules as for a local one. */
export function consumerConfigFor(
  stream: string,
  name: string,
  existing: JetStreamConfig | undefined,
  config: ConsumerConfig,
): object {
  refuseOptions(
    { ...config, ordered: config.ordered || undefined },
    {
      ordered: "Set maxAckPending to 1, or give each subject its own consumer",
      backoffMs: "Its own backoff replaces the lease instead of following it. Pass a delay to nak",
      deadLetter: "Append to that stream yourself before calling term",
    },
  );
  // JetStream has no sequence 0 to start from.
  const isFromZero = typeof config.deliver === "object" && "from" in config.deliver && config.deliver.from === 0;
  const changes = isFromZero ? { ...config, deliver: { from: 1 } } : config;
  const settings = applyConfig(existing && settingsOf(existing), changes, stream);
  const { subjects = settings.deliver === "lastPerSubject" ? [">"] : [] } = settings;
  return {
    ...(existing ?? { durable_name: name, ack_policy: settings.ack, ...policyFor(settings.deliver) }),
    filter_subject: subjects.length === 1 ? subjects[0] : undefined,
    filter_subjects: subjects.length > 1 ? subjects : undefined,
    ack_wait: settings.ackWaitMs * NANOS_PER_MS,
    max_deliver: settings.maxDeliver ?? -1,
    max_ack_pending: settings.ack === "none" ? undefined : settings.maxAckPending,
  };
}

export function settingsOf(config: JetStreamConfig): Settings {
  return {
    subjects: config.filter_subject ? [config.filter_subject] : config.filter_subjects,
    deliver: startOf(config),
    ack: config.ack_policy as Settings["ack"],
    ackWaitMs: (config.ack_wait ?? 0) / NANOS_PER_MS,
    maxDeliver: limitOf(config.max_deliver),
    maxAckPending: config.max_ack_pending ?? -1,
  };
}

function startOf({ deliver_policy, opt_start_seq, opt_start_time }: JetStreamConfig): Start {
  if (deliver_policy === "by_start_sequence") return { from: opt_start_seq ?? 1 };
  if (deliver_policy === "by_start_time") return { since: Date.parse(opt_start_time ?? "") };
  return deliver_policy === POLICIES.lastPerSubject ? "lastPerSubject" : deliver_policy;
}

function policyFor(start: Start): object {
  if (typeof start === "string") return { deliver_policy: POLICIES[start] };
  if ("from" in start) return { deliver_policy: "by_start_sequence", opt_start_seq: start.from };
  return { deliver_policy: "by_start_time", opt_start_time: new Date(start.since).toISOString() };
}
