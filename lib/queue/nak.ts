// Checks the argument of `Delivery.nak`, which every kind of store takes in the same two forms.

import type { NakOptions } from "../api/consumer.js";
import { checkOptions, checkValue, object, rule, string } from "../message/options.js";
import { MAX_REASON_LENGTH } from "./dead-letter.js";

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
