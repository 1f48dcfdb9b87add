// Carries in headers what JetStream has no field for, and takes it out again.

import type { Headers, MessageOptions } from "../api/message.js";
import { decodeHeaders, MARKER_REASON } from "../message/headers.js";
import { SCHEDULER } from "./schedules.js";

/** The headers in which what JetStream has no field for travels. */
export const OURS = {
  key: "Blkstore-Key",
  tombstone: "Blkstore-Tombstone",
  /** An id that is carried along, but that the server is not to deduplicate by. */
  id: "Blkstore-Id",
  /** How many messages of the same batch follow. */
  batchRest: "Blkstore-Batch-Rest",
  /** The user's own headers, where they could not travel as they are. */
  headers: "Blkstore-Headers",
  /** The stream id, sequence and timestamp that a mirrored message had at its source. */
  origin: "Blkstore-Origin",
  /** The sequence that an imported message had on the server, where it could not keep that. */
  serverSeq: "Blkstore-Server-Seq",
  /** When a delayed message is due, in milliseconds since 1970. */
  deliverAt: "Blkstore-Deliver-At",
} as const;

export const MESSAGE_ID = "Nats-Msg-Id";
export const TIME_TO_LIVE = "Nats-TTL";
/** Starts the ids that we make up for batches and retries. No user's id starts so once it is escaped. */
export const OWN_ID_PREFIX = "%blkstore:";

const INSTRUCTION = /^(Blkstore-|Nats-(Msg-Id$|TTL$|Rollup$|Expected-|Batch-))/;
const SCHEDULING = /^Nats-Schedule/;
const NANOS_PER_UNIT: Record<string, number> = { ns: 1, us: 1e3, µs: 1e3, ms: 1e6, s: 1e9, m: 6e10, h: 3.6e12 };

/** What the headers of a JetStream message say in our terms. */
export interface Envelope extends Omit<MessageOptions, "rollup" | "delayMs" | "deliverAt"> {
  tombstone: boolean;
  batchRest: number;
  deliverAt?: number;
}

/** Makes any text safe as a header's value, and leaves plain ASCII readable. */
export function escapeValue(text: string): string {
  return text.replace(/[^!-$&-~]|(?<=Nats)-/gu, (each) => (each === "-" ? "%2D" : encodeURIComponent(each)));
}

/** The headers that carry a message's key, tombstone mark and own headers. */
export function wrap(key: string | undefined, tombstone: boolean, headers: Headers | undefined): Map<string, string[]> {
  const wire = new Map<string, string[]>();
  if (key !== undefined) wire.set(OURS.key, [escapeValue(key)]);
  if (tombstone) wire.set(OURS.tombstone, ["1"]);
  const own = Object.entries(headers ?? {})
    .map(([name, values]): [string, string[]] => [name, [values].flat()])
    .filter(([, values]) => values.length > 0);
  // The server would obey a name of its own, and the client trims values.
  const travels = ([name, values]: [string, string[]]): boolean =>
    !/Nats-|^Blkstore-/.test(name) && values.every((value) => value === value.trim() && !value.includes("Nats-"));
  for (const [name, values] of own.filter(travels)) wire.set(name, values);
  const held = own.filter((header) => !travels(header));
  if (held.length > 0) {
    const lines = held.flatMap(([name, values]) => values.map((value) => `\r\n${name}: ${value}`));
    wire.set(OURS.headers, [escapeValue(lines.join(""))]);
  }
  return wire;
}

/** Undoes `wrap`, and takes out the headers that were instructions to the server. */
export function unwrap(wire: Headers): Envelope {
  const text = (name: string): string | undefined => {
    const value = firstValue(wire, name);
    return value === undefined ? undefined : unescapeValue(value);
  };
  const envelope: Envelope = {
    tombstone: (firstValue(wire, OURS.tombstone) ?? firstValue(wire, MARKER_REASON)) !== undefined,
    batchRest: Number(/^\d{1,9}$/.exec(firstValue(wire, OURS.batchRest) ?? "")?.[0] ?? 0),
  };
  const deliverAt = /^\d{1,16}$/.exec(firstValue(wire, OURS.deliverAt) ?? "");
  if (deliverAt) envelope.deliverAt = Number(deliverAt[0]);
  // The copy of a delayed message stands alone, though it has the headers of the batch that the message came in.
  if (Object.hasOwn(wire, SCHEDULER)) envelope.batchRest = 0;
  const key = text(OURS.key);
  if (key !== undefined) envelope.key = key;
  const id = text(OURS.id) ?? (firstValue(wire, MESSAGE_ID)?.startsWith(OWN_ID_PREFIX) ? undefined : text(MESSAGE_ID));
  if (id) envelope.id = id;
  const ttlMs = ttlOf(wire);
  if (typeof ttlMs === "number") envelope.ttlMs = ttlMs;
  const own = Object.entries(wire).filter(([name]) => !INSTRUCTION.test(name) && !(deliverAt && SCHEDULING.test(name)));
  own.push(...Object.entries(decodeHeaders(text(OURS.headers) ?? "")));
  if (own.length > 0) envelope.headers = Object.fromEntries(own);
  return envelope;
}

/** The server takes the first of a repeated header. */
export function firstValue(wire: Headers, name: string): string | undefined {
  const values = Object.hasOwn(wire, name) ? wire[name] : undefined;
  return Array.isArray(values) ? values[0] : values;
}

/** A message's time to live in milliseconds. The header holds seconds, a Go duration such as `1m30s`, or `never`. */
export function ttlOf(wire: Headers): number | "never" | undefined {
  const text = firstValue(wire, TIME_TO_LIVE)?.slice(0, 64) ?? "";
  if (text.toLowerCase() === "never") return "never";
  let nanos = /^\d+$/.test(text) ? Number(text) * 1e9 : 0;
  for (const [, amount, unit] of text.matchAll(/([\d.]+)(ns|us|µs|ms|s|m|h)/g)) {
    nanos += Number(amount) * NANOS_PER_UNIT[unit];
  }
  const ttlMs = Math.floor(nanos / 1e9) * 1000;
  return ttlMs > 0 && Number.isSafeInteger(ttlMs) ? ttlMs : undefined;
}

// Other publishers' ids are not escaped, and may hold a bare percent sign.
function unescapeValue(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}
