// Turns JetStream's refusals into StoreErrors, and refuses what JetStream cannot honour.

import { type ErrorCode, printable, StoreError } from "../../message/errors.js";

/** What JetStream answers when it refuses. */
export interface Refusal {
  code: number;
  err_code?: number;
  description?: string;
}

/** JetStream's numbers for the refusals that are handled rather than passed on. */
export const REFUSED = {
  consumerNotFound: 10014,
  messageNotFound: 10037,
  sequenceNotFound: 10043,
  createFailed: 10049,
  deleteFailed: 10057,
  streamExists: 10058,
  streamNotFound: 10059,
  wrongLastSeq: 10071,
  consumerExists: 10148,
  duplicateInFlight: 10158,
  wrongLastSeqUnknown: 10164,
  duplicateInBatch: 10201,
} as const;

const MEANINGS: [code: ErrorCode, wayOut: string, numbers: number[]][] = [
  ["NOT_FOUND", "Open it again to create it", [REFUSED.streamNotFound, REFUSED.consumerNotFound]],
  ["WRONG_LAST_SEQ", "Read what is new, then try again", [REFUSED.wrongLastSeq, REFUSED.wrongLastSeqUnknown, 10070]],
  ["MESSAGE_TOO_LARGE", "Send less, or raise maxMessageSize", [10054, 10097]],
  ["DISK_FULL", "Free some space on the servers, or raise the account's limits", [10002, 10023, 10047]],
  ["UNSUPPORTED", "On a cluster a subject belongs to one stream: narrow subjects, or leave it out", [10065]],
  ["UNSUPPORTED", "Allow it in the stream's config on the server", [10109, 10110, 10111, 10166, 10174, 10057]],
  ["UNSUPPORTED", "Send a smaller batch", [10199]],
  ["UNSUPPORTED", "Enable JetStream for the account", [10039, 10076]],
  ["INVALID_CONFIG", "Change the config", [10005, 10012, 10026, 10052, 10069, 10074, 10098, 10099, 10100, 10101]],
  ["INVALID_ARGUMENT", "Give each message of a batch an id that is new", [REFUSED.duplicateInBatch]],
  // These pass once a leader is elected, or an earlier request has finished.
  ["IO", "Try again", [REFUSED.duplicateInFlight, 10176, 10210]],
];
/** Version 2.10 has some faults that 2.15 has not, and the versions between are taken to have them. */
export const FAULTS_MENDED_IN = 15;
const STORE_FAILED = 10077;
/** The server counts time in nanoseconds, of which 63 bits reach into the year 2262. */
export const LATEST_TIME = Date.UTC(2262, 0);
const LONGEST_DURATION_MS = 36_525 * 86_400_000;

/** Turns JetStream's refusal into a StoreError, whose `cause` is the refusal. */
export function refused(refusal: Refusal, doing: string): StoreError {
  const description = printable(refusal.description ?? "no reason given");
  const [code, wayOut] = meaningOf(refusal, description);
  const actual = /wrong last sequence: (\d+)/.exec(description)?.[1];
  const message = `JetStream refused while ${doing}: ${description}. ${wayOut}.`;
  return new StoreError(code, message, { cause: refusal, actualSeq: actual ? Number(actual) : undefined });
}

/** JetStream's number for the refusal behind an error, if there was one. */
export function refusalOf(error: unknown): number | undefined {
  return ((error as StoreError | undefined)?.cause as Refusal | undefined)?.err_code;
}

export function unsupported(what: string, wayOut: string): StoreError {
  return new StoreError("UNSUPPORTED", `JetStream cannot honour ${what}. ${wayOut}.`);
}

/** Throws `UNSUPPORTED` for the first of these durations that would overflow once the server adds it to the time. */
export function refuseLongDurations(durationsMs: Record<string, number | null | undefined>): void {
  for (const [name, ms] of Object.entries(durationsMs))
    if ((ms ?? 0) > LONGEST_DURATION_MS) throw unsupported(`${name} of over 100 years`, "Pass less, or leave it out");
}

/** Throws `UNSUPPORTED` for the first of these options that was asked for. Each comes with the way out. */
export function refuseOptions<Options extends object>(
  options: Options,
  waysOut: { [Name in keyof Options]?: string },
): void {
  for (const [name, wayOut] of Object.entries<string | undefined>(waysOut)) {
    const value = options[name as keyof Options];
    if (value !== undefined && value !== null && value !== false) throw unsupported(name, wayOut as string);
  }
}

function meaningOf({ code, err_code = 0 }: Refusal, description: string): [ErrorCode, string, ...unknown[]] {
  if (err_code === STORE_FAILED && /maximum (messages|bytes)/.test(description)) {
    return ["STREAM_FULL", "Remove some messages, or raise the limit"];
  }
  if (err_code === STORE_FAILED && /too? large/.test(description)) return ["MESSAGE_TOO_LARGE", "Send less"];
  const known = MEANINGS.find(([, , numbers]) => numbers.includes(err_code));
  if (known) return known;
  if (code === 429) return ["BACKPRESSURE", "Slow down, then try again"];
  return code === 400 ? ["INVALID_ARGUMENT", "Change the request"] : ["IO", "Check the servers, then try again"];
}
