import type { StreamConfig } from "../../../lib/api/config.js";
import type { Message } from "../../../lib/api/message.js";
import { type AppendEvent, type ConsumerRules, demand, type Sent } from "./events.js";

/** A stored message that is not known to be gone. */
export interface Entry {
  seq: number;
  timestamp: number;
  /** What the clock said at the append. Ages count from here, even if the timestamp had to be later. */
  arrival: number;
  batchLastSeq: number;
  /** For a tombstone, the earliest horizon that a pass can have given it. A later config does not move it. */
  horizon: number;
  sent: Sent;
  bytes: number;
  /** Whether something was entitled to remove it, so that it may be there or not. */
  doubtful: boolean;
  /** Compaction may remove it, but only along with what it deletes. */
  spentTombstone?: boolean;
}

export interface ConsumerPlace {
  rules: ConsumerRules;
  paused: boolean;
  /** `retry` has made these due, or has given them their deliveries back. */
  retried: Set<number>;
  /** The last delivery count seen of each sequence. */
  counts: Map<number, number>;
  /** How many more deliveries of each sequence may have been counted, by calls whose answer never came. */
  unseenCounts: Map<number, number>;
  /** Handed back, and not delivered since. */
  released: Set<number>;
  /** A fetch whose answer never came may have delivered up to here. */
  unseenUpTo: number;
  acked: Set<number>;
  maybeAcked: Set<number>;
}

interface Remembered {
  time: number;
  /** Its time has been up, so the store may have forgotten it. */
  lapsed: boolean;
}

/** One state that a stream may be in. Where an answer never came there are several. */
export interface World {
  exists: boolean;
  config: StreamConfig;
  /** The store has a budget, which may evict from the stream or refuse its appends as its own cap would. */
  hasBudget: boolean;
  entries: Entry[];
  lastSeq: number;
  lastTime: number;
  ids: Map<string, Remembered & { firstSeq: number; arrival: number }>;
  producer?: Remembered & {
    epoch: number;
    next: number;
    recent: { sequence: number; count: number; firstSeq: number }[];
  };
  consumers: Map<string, ConsumerPlace>;
  /** An unsynced append is lost in the crash to come, and with it every later one. */
  cut: boolean;
  /** An append failed, so a refusal of a later one may rest on something that was never stored. */
  shaken: boolean;
  /** Appends that failed with IO and do not show, but that recovery may yet find. */
  limbo: (AppendEvent & { now: number })[];
}

export function emptyWorld(hasBudget: boolean): World {
  return {
    exists: false,
    config: {},
    hasBudget,
    entries: [],
    lastSeq: 0,
    lastTime: 0,
    ids: new Map(),
    consumers: new Map(),
    cut: false,
    shaken: false,
    limbo: [],
  };
}

export function fork(world: World): World {
  const { ids, producer, consumers } = world;
  return {
    ...world,
    ...structuredClone({ ids, producer, consumers }),
    entries: world.entries.map((entry) => ({ ...entry })),
    limbo: [...world.limbo],
  };
}

export function matches(filter: string, subject: string) {
  return filter === ">" || filter === subject || (filter.endsWith(".*") && subject.startsWith(filter.slice(0, -1)));
}

export function logicalBytes({ subject, key = "", data, headers }: Sent) {
  const lines = Object.entries(headers ?? {}).map(([name, value]) => `${name}: ${value}\r\n`);
  const headerBytes = headers ? 4 + `NATS/1.0\r\n${lines.join("")}\r\n`.length : 0;
  return 30 + subject.length + key.length + (data ?? "").length + headerBytes;
}

export function deliverAtOf({ sent, arrival }: Entry) {
  return sent.delayMs === undefined ? undefined : arrival + sent.delayMs;
}

export function demandSame(message: Message, entry: Entry) {
  const { seq, sent, timestamp, batchLastSeq } = entry;
  const deliverAt = deliverAtOf(entry);
  const { subject, key, id, ttlMs, headers, data } = sent;
  const expected = { subject, key, id, ttlMs, deliverAt, headers, timestamp, batchLastSeq, tombstone: data === null };
  for (const [field, value] of Object.entries(expected)) {
    const [found, wanted] = [JSON.stringify(message[field as keyof Message]), JSON.stringify(value)];
    demand(found === wanted, () => `${seq} has ${field} ${found}, not ${wanted}`);
  }
  demand(message.text() === (data ?? ""), () => `${seq} has another payload: ${message.text().slice(0, 20)}`);
}
