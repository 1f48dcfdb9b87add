// Checks a producer's options and fills in their defaults.

import type { Codec } from "../api/config.js";
import type { ProducerOptions } from "../api/producer.js";
import { CODECS } from "../codec/codecs.js";
import { StoreError } from "../message/errors.js";
import { boolean, callback, checkOptions, integer, oneOf, type Rules, text } from "../message/options.js";

/** How many of a producer's batches a stream remembers, and so how many may be unanswered at once. */
const REMEMBERED_BATCHES = 5;

/** A producer's options with every default filled in. */
export interface Settings {
  lingerMs: number;
  batchSize: number;
  maxInFlight: number;
  bufferBytes: number;
  compression: Codec | undefined;
  retries: number;
  retryBackoffMs: number;
  requestTimeoutMs: number;
  deliveryTimeoutMs: number;
  idempotent: boolean;
}

const RULES: Rules<ProducerOptions> = {
  id: text(1, 1024),
  lingerMs: integer(0),
  batchSize: integer(0),
  maxInFlight: integer(1),
  bufferBytes: integer(1),
  compression: oneOf("none", ...CODECS),
  retries: integer(0),
  retryBackoffMs: integer(0),
  requestTimeoutMs: integer(1),
  deliveryTimeoutMs: integer(1),
  idempotent: boolean,
  link: callback,
};

/** Checks the options. A default adapts to the options that were given, but two options that conflict are refused. */
export function settingsFrom(options: ProducerOptions = {}): Settings {
  checkOptions(options, RULES, "the producer's options", "INVALID_CONFIG");
  const contradiction = contradictionIn(options);
  if (contradiction) throw new StoreError("INVALID_CONFIG", `The producer's options conflict: ${contradiction}.`);

  const { lingerMs = 0, requestTimeoutMs = 30_000, batchSize = 16 * 1024 } = options;
  return {
    lingerMs,
    batchSize,
    requestTimeoutMs,
    maxInFlight: options.maxInFlight ?? REMEMBERED_BATCHES,
    bufferBytes: options.bufferBytes ?? Math.max(32 * 1024 * 1024, batchSize),
    compression: options.compression === "none" ? undefined : options.compression,
    retries: options.retries ?? Number.POSITIVE_INFINITY,
    retryBackoffMs: options.retryBackoffMs ?? 100,
    deliveryTimeoutMs: options.deliveryTimeoutMs ?? Math.max(120_000, lingerMs + requestTimeoutMs),
    idempotent: options.idempotent ?? true,
  };
}

function contradictionIn(options: ProducerOptions): string | undefined {
  const { idempotent, maxInFlight = 1, batchSize = 0, bufferBytes, lingerMs = 0, deliveryTimeoutMs } = options;
  if (idempotent === false && options.id !== undefined) {
    return "a named producer needs idempotence to fence and to resume. Leave out id or idempotent";
  }
  if (idempotent !== false && maxInFlight > REMEMBERED_BATCHES) {
    const reason = `a stream remembers ${REMEMBERED_BATCHES} batches, so idempotence allows no more in flight`;
    return `${reason}. Lower maxInFlight, or pass idempotent: false`;
  }
  if (idempotent === true && options.retries === 0) {
    return "idempotence exists to make retries safe, and retries is 0. Allow a retry, or leave out idempotent";
  }
  if (bufferBytes !== undefined && batchSize > bufferBytes) {
    return "a batch of batchSize would not fit in bufferBytes. Lower the first or raise the second";
  }
  if (deliveryTimeoutMs !== undefined && deliveryTimeoutMs < lingerMs + (options.requestTimeoutMs ?? 1)) {
    return "deliveryTimeoutMs would run out within lingerMs and requestTimeoutMs. Raise it, or lower them";
  }
  return undefined;
}
