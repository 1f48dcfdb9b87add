// The rules of fetching and replying that every kind of store follows: the arguments, the backoff and the wording.

import type { Consumer, ConsumerConfig, Delivery, NakOptions } from "../api/consumer.js";
import { StoreError } from "../message/errors.js";
import { checkOptions, checkValue, integer, object, type Rules, rule, signal, string } from "../message/options.js";
import { MAX_REASON_LENGTH } from "./dead-letter.js";

export type FetchOptions = NonNullable<Parameters<Consumer["fetch"]>[0]>;
export type ReleaseOptions = Parameters<Delivery["release"]>[0];

export const FETCH_RULES: Rules<FetchOptions> = { max: integer(1), waitMs: integer(0), lingerMs: integer(0), signal };
/** A message whose dead letter could not be stored is dealt with again after this long, or `ackWaitMs` if that is less. */
export const DEAD_LETTER_RETRY_MS = 5000;

const FIRST_BACKOFF_MS = 1000;
const LONGEST_BACKOFF_MS = 600_000;
/** A default backoff is longer by up to this share, so that jobs which failed together do not come back together. */
const JITTER = 0.25;

const FAILURES = {
  nak: "was refused with nak",
  timeout: "was not acked within ackWaitMs",
  crash: "ended in a crash",
  unknown: "was not acked",
};
/** How a delivery came to fail. */
export type Failure = keyof typeof FAILURES;

const DELAY = rule(
  "milliseconds, from 0 up",
  (value) => typeof value === "number" && Number.isFinite(value) && value >= 0,
);

/** Returns the options as an object, with the delay in whole milliseconds and the reason cut to length. */
export function checkNak(given: number | NakOptions | undefined): NakOptions {
  if (given !== undefined && !object.accepts(given)) checkValue(given, DELAY, "delay of nak");
  const options = typeof given === "object" ? given : { delayMs: given };
  checkOptions(options, { delayMs: DELAY, reason: string }, "the options of nak");
  const { delayMs, reason } = options;
  return { delayMs: delayMs && Math.ceil(delayMs), reason: reason?.slice(0, MAX_REASON_LENGTH) };
}

/** Returns the delay in whole milliseconds. */
export function checkRelease(options: ReleaseOptions): number {
  checkOptions(options, { delayMs: DELAY }, "the options of release");
  return Math.ceil(options?.delayMs ?? 0);
}

/** Refuses a start that a work queue's consumer may not be reset to. */
export function checkWorkqueueStart(start: ConsumerConfig["deliver"]): void {
  if (start === undefined || start === "all") return;
  const problem = "A workqueue's consumer cannot start past a job, as no other consumer could take it";
  throw new StoreError("INVALID_ARGUMENT", `${problem}. Call reset with no argument, or purge the jobs.`);
}

/** The wait after so many failed deliveries. The last step of `backoffMs` stands for all later ones. */
export function backoffAfter(deliveries: number, backoffMs: readonly number[] = []): number {
  return backoffMs[Math.min(deliveries, backoffMs.length) - 1] ?? 0;
}

/** The wait that `work` asks for after so many failed deliveries, if the consumer has no `backoffMs`. */
export function defaultBackoff(deliveries: number): number {
  const least = Math.min(FIRST_BACKOFF_MS * 2 ** (deliveries - 1), LONGEST_BACKOFF_MS / (1 + JITTER));
  return Math.round(least * (1 + JITTER * Math.random()));
}

/** The reason of a failure for which no worker gave one. */
export function describeDelivery(failure: Failure): string {
  return `A delivery ${FAILURES[failure]}`;
}

/** The reason of a dead letter that ran out of deliveries, where no worker gave one. */
export function spentReason(deliveries: number, failure: Failure): string {
  return `maxDeliver reached: delivery ${deliveries} ${FAILURES[failure]}`;
}
