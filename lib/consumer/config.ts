// Checks a consumer's config, and turns it into the settings that the consumer's journal stores.

import type { ConsumerConfig, ConsumerSettings } from "../api/consumer.js";
import { quote, StoreError } from "../message/errors.js";
import { checkName, checkNameIsDistinct } from "../message/names.js";
import {
  boolean,
  checkOptions,
  checkValue,
  either,
  integer,
  listOf,
  nullable,
  oneOf,
  type Rule,
  type Rules,
  rule,
  string,
  time,
} from "../message/options.js";
import { checkFilter, filtersOverlap } from "../message/subjects.js";
import { DEFAULT_ACK_WAIT_MS } from "../queue/work.js";
import { sameJson } from "../util/same-json.js";

const MAX_LIST_LENGTH = 1024;

/** Where a consumer starts. */
export type Start = ConsumerSettings["deliver"];

/** What a consumer's journal holds of its config. */
export type Settings = ConsumerSettings;

const DEFAULTS: Settings = { deliver: "all", ack: "explicit", ackWaitMs: DEFAULT_ACK_WAIT_MS, maxAckPending: 1000 };

const only = (field: string, inner: Rule): Rule =>
  rule(`{ ${field} } with ${inner.expected}`, (value) => {
    const entries = Object.entries(value ?? {});
    return entries.length === 1 && entries[0][0] === field && inner.accepts(entries[0][1]);
  });

const shortListOf = (item: Rule, min: number): Rule =>
  rule(
    `an array of ${min} to ${MAX_LIST_LENGTH} items, each ${item.expected}`,
    (value) =>
      Array.isArray(value) && value.length >= min && value.length <= MAX_LIST_LENGTH && listOf(item).accepts(value),
  );

const RULES: Rules<ConsumerConfig> = {
  subjects: nullable(either(string, shortListOf(string, 1))),
  deliver: either(oneOf("all", "new", "last", "lastPerSubject"), only("from", integer(0)), only("since", time)),
  ack: oneOf("explicit", "all", "none"),
  ackWaitMs: nullable(integer(1)),
  backoffMs: nullable(shortListOf(integer(0), 0)),
  maxDeliver: nullable(integer(1)),
  maxAckPending: nullable(integer(1)),
  deadLetter: nullable(string),
  ordered: nullable(boolean),
  paused: nullable(boolean),
};

/** Checks each field by itself, and returns a copy in the stored form. Null stands for a field's default. */
export function checkConsumerConfig(config: ConsumerConfig = {}): ConsumerConfig {
  checkOptions(config, RULES, "the consumer's config", "INVALID_CONFIG");
  const { subjects, deliver, backoffMs, deadLetter } = config;
  const copy = { ...config };
  if (subjects !== undefined && subjects !== null) {
    copy.subjects = [subjects].flat();
    for (const filter of copy.subjects) checkFilter(filter);
  }
  if (deliver !== undefined) copy.deliver = startOf(deliver);
  if (backoffMs) copy.backoffMs = [...backoffMs];
  if (typeof deadLetter === "string") checkName(deadLetter, "stream");
  return copy;
}

/** Checks the argument of `reset`, and returns it in the stored form. */
export function checkStart(deliver: NonNullable<ConsumerConfig["deliver"]>): Start {
  checkValue(deliver, RULES.deliver, "start of reset");
  return startOf(deliver);
}

function startOf(deliver: NonNullable<ConsumerConfig["deliver"]>): Start {
  if (typeof deliver === "string") return deliver;
  return "since" in deliver ? { since: Number(deliver.since) } : { ...deliver };
}

/** Applies a checked config to a consumer's settings, or to the defaults for a new consumer, and returns the result. */
export function applyConfig(current: Settings | undefined, config: ConsumerConfig, streamName: string): Settings {
  const next: Settings = { ...(current ?? DEFAULTS) };
  const defaults: Record<string, unknown> = { ...DEFAULTS };
  for (const [field, value] of Object.entries(config)) {
    if (value !== undefined) Object.assign(next, { [field]: value ?? defaults[field] });
  }
  // A consumer that was resumed has the same settings as one that was never paused.
  if (!next.paused) delete next.paused;
  for (const field of ["deliver", "ack"] as const) {
    if (!current || sameJson(current[field], next[field])) continue;
    const problem = `${field} is fixed at creation, and is ${JSON.stringify(current[field])}`;
    throw invalid(`${problem}. Leave it out, or delete the consumer and create it again`);
  }
  if (next.backoffMs && next.backoffMs.length > (next.maxDeliver ?? Number.POSITIVE_INFINITY)) {
    throw invalid("backoffMs has more waits than maxDeliver has deliveries. Shorten the first or raise the second");
  }
  if (next.ordered && next.ack !== "explicit")
    throw invalid('ordered needs ack "explicit", because only an ack lets the next message of a key go. Leave out ack');
  if (next.deadLetter === streamName) {
    throw invalid("deadLetter names the consumer's own stream, so a failed message would come back. Name another");
  }
  if (next.deadLetter !== undefined) {
    checkNameIsDistinct(next.deadLetter, [streamName], "stream");
    if (next.ack === "none") throw invalid('with ack "none" no delivery can fail. Leave out deadLetter or ack');
  }
  return next;
}

/** Returns a copy of the settings for the application, without the fields that are not set. */
export function configOf(settings: Settings): Readonly<Settings> {
  return Object.freeze(JSON.parse(JSON.stringify(settings)));
}

/** A workqueue removes a message at its ack, so each message must have one consumer that will ack it. */
export function checkFitsWorkqueue(settings: Settings, others: Iterable<[name: string, settings: Settings]>): void {
  if (settings.ack !== "explicit") throw invalid('a workqueue needs ack "explicit". Leave out ack');
  if (settings.deliver !== "all") throw invalid('a workqueue needs deliver "all". Leave out deliver');
  for (const [name, other] of others) {
    for (const theirs of other.subjects ?? [">"]) {
      const ours = (settings.subjects ?? [">"]).find((filter) => filtersOverlap(filter, theirs));
      if (ours === undefined) continue;
      const problem = `in a workqueue, ${quote(ours)} may not overlap ${quote(theirs)} of the consumer ${quote(name)}`;
      throw invalid(`${problem}. Let the workers share that consumer, or give each its own subjects`);
    }
  }
}

function invalid(problem: string): StoreError {
  return new StoreError("INVALID_CONFIG", `Invalid consumer config: ${problem}.`);
}
