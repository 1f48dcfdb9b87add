// Works out how each stream will grow at its present pace, and when a limit, the budget or the disk will be reached.

import type { BlockUsage, StoreUsage, StreamConfig, StreamUsage } from "../../../lib/index.js";
import type { SpaceCosts } from "../internal.js";
import type { History, NoPace, Pace } from "./history.js";
import { DAY_MS, sum } from "./model.js";

export type Limit = "maxAgeMs" | "ttlMs" | "maxMessages" | "maxBytes" | "maxDiskBytes" | "budget";

/** One stream over time. */
export interface Growth {
  /**
   * A `steady` stream is at a limit that removes old messages, and a `full` one at a limit that refuses new ones. The
   * size of a `queue` follows its backlog, that of a `keyed` stream its keys, and a `thinned` one loses messages from
   * all along its length. None of those three can be told from a pace.
   */
  trend: "growing" | "steady" | "full" | "queue" | "keyed" | "thinned" | NoPace;
  keptDays?: number;
  /** The length of the history that the figures for a day were taken from. */
  historyDays?: number;
  isImported?: boolean;
  logicalBytesPerDay?: number;
  /** What a day's messages take once they are sealed, or cold if they go cold. */
  diskBytesPerDay?: number;
  /** No block has been compressed that far yet, so they will take less than that. */
  isUpperBound?: boolean;
  /** What is left of `diskBytesPerDay` after expiry. It is 0 in a stream that is at a limit. */
  growthBytesPerDay?: number;
  /** The limit that it is at, or will reach first. */
  limit?: Limit;
  daysToLimit?: number;
  /** Old messages were removed by something that the forecast cannot foresee, such as a purge. */
  wasTrimmed?: boolean;
}

/** The whole store over time. A number of days is undefined if the growth that is known never gets there. */
export interface Forecast {
  growthBytesPerDay: number;
  /** What the file system has left. */
  freeBytes: number;
  daysToFullDisk?: number;
  /** A budget that is `full` has been reached, and no stream has been evicted from. */
  budget?: "evicting" | "full" | "within";
  daysToBudget?: number;
  streams: Map<string, Growth>;
}

const RECENT_BLOCKS = 8;
// A stream that has lost its first messages is at a limit if it is this near.
const NEAR = 0.9;
// A pace wanders, so only one that is this far above the stream's average outruns expiry.
const SURGE = 1.25;

export function forecast(
  usage: StoreUsage,
  histories: Map<string, History>,
  freeBytes: number,
  costs: SpaceCosts,
): Forecast {
  const all = usage.streams.flatMap((stream) => {
    const history = histories.get(stream.name);
    return history ? { stream, history, growth: growthOf(stream, history, costs) } : [];
  });
  const room = roomInBudget(usage, costs);
  // The budget evicts from the largest streams, which leaves them about the same size.
  const evictable = all.filter(({ history }) => isEvictable(history.config));
  const largest = Math.max(0, ...evictable.map(({ stream }) => stream.diskBytes));
  const isReached = room !== undefined && room.bytes <= room.slackBytes;
  const evicted = evictable.filter(
    ({ stream, history, growth }) =>
      isReached && history.hasLostOldest && growth.trend !== "steady" && stream.diskBytes >= largest / 2,
  );
  for (const { growth } of evicted) Object.assign(growth, atLimit("steady", "budget"));

  const growths = all.map(({ growth }) => growth);
  const budget = room && (evicted.length > 0 ? "evicting" : room.bytes <= 0 ? "full" : "within");
  const isHeld = budget === "evicting" || budget === "full";
  const fitsDisk = usage.maxDiskBytes !== undefined && usage.maxDiskBytes - usage.diskBytes <= freeBytes;
  return {
    growthBytesPerDay: isHeld ? 0 : sum(growths, (growth) => growth.growthBytesPerDay ?? 0),
    freeBytes,
    daysToFullDisk: fitsDisk ? undefined : daysToGrow(growths, freeBytes),
    budget,
    daysToBudget: room && !isHeld ? daysToGrow(growths, room.bytes) : undefined,
    streams: new Map(all.map(({ stream, growth }) => [stream.name, growth])),
  };
}

function growthOf(stream: StreamUsage, history: History, costs: SpaceCosts): Growth {
  const { config, keptDays, pace, liveShare, hasLostOldest } = history;
  if (pace === "empty" || pace === "damaged") return { trend: pace, keptDays };
  const reached = limitReached(stream, history, costs);
  if (reached && refusesAtLimit(config) && reached !== "maxAgeMs" && reached !== "ttlMs")
    return { keptDays, ...atLimit("full", reached) };
  if ((config.retention ?? "limits") !== "limits") return { trend: "queue", keptDays };
  if (config.compaction || config.maxMessagesPerSubject) return { trend: "keyed", keptDays };
  if (typeof pace === "string" || liveShare < NEAR) {
    const trend = typeof pace === "string" && (liveShare >= NEAR || pace !== "uneven") ? pace : "thinned";
    return { keptDays, ...(reached ? atLimit("steady", reached) : { trend }) };
  }

  const rates = { keptDays, historyDays: pace.days, isImported: pace.isImported, ...bytesPerDay(stream, config, pace) };
  const expiry = expiryOf(history);
  const expiredShare = expiry && reached === expiry.limit ? stream.messages / expiry.days / pace.messagesPerDay : 0;
  const isSurging = expiredShare > 0 && expiredShare * SURGE < 1;
  if (reached && !isSurging) return { ...rates, ...atLimit("steady", reached) };

  const kept = 1 - expiredShare;
  const growthBytesPerDay = Math.round(rates.diskBytesPerDay * kept);
  const { maxMessages, maxBytes } = config;
  const days: [Limit, number | undefined][] = [
    ["maxMessages", maxMessages ? (maxMessages - stream.messages) / (pace.messagesPerDay * kept) : undefined],
    ["maxBytes", maxBytes ? (maxBytes - stream.logicalBytes) / (rates.logicalBytesPerDay * kept) : undefined],
    ["maxDiskBytes", stream.maxDiskBytes && roomInCap(stream, stream.maxDiskBytes, costs) / growthBytesPerDay],
    [expiry?.limit ?? "maxAgeMs", expiry && expiry.days - (isSurging ? pace.days : (keptDays ?? 0))],
  ];
  const [first] = days
    .flatMap(([limit, left]) => (left === undefined ? [] : { limit, daysToLimit: Math.max(0, left) }))
    .sort((a, b) => a.daysToLimit - b.daysToLimit);
  return { trend: "growing", ...rates, growthBytesPerDay, ...first, wasTrimmed: hasLostOldest && !reached };
}

function atLimit(trend: "steady" | "full", limit: Limit): Growth {
  return { trend, limit, growthBytesPerDay: 0, daysToLimit: undefined, wasTrimmed: undefined };
}

function refusesAtLimit({ discard, retention }: StreamConfig): boolean {
  return discard ? discard === "new" : retention === "workqueue";
}

function isEvictable(config: StreamConfig): boolean {
  return !refusesAtLimit(config) && config.retention !== "workqueue" && !config.compaction;
}

function expiryOf({ config, pace }: History): { limit: Limit; days: number } | undefined {
  const [maxAgeMs, ttlMs] = [config.maxAgeMs || Infinity, (typeof pace !== "string" && pace.ttlMs) || Infinity];
  const ms = Math.min(maxAgeMs, ttlMs);
  return ms < Infinity ? { limit: ms === maxAgeMs ? "maxAgeMs" : "ttlMs", days: ms / DAY_MS } : undefined;
}

function limitReached(stream: StreamUsage, history: History, costs: SpaceCosts): Limit | undefined {
  const { config, hasLostOldest, keptDays = 0 } = history;
  const { messages, logicalBytes, maxDiskBytes } = stream;
  const evicts = hasLostOldest && !refusesAtLimit(config);
  if (config.maxMessages && messages >= config.maxMessages) return "maxMessages";
  const hasRoom = (maxBytes: number): boolean => logicalBytes + logicalBytes / messages <= maxBytes;
  if (config.maxBytes && !hasRoom(config.maxBytes * (evicts ? NEAR : 1))) return "maxBytes";
  // An eviction frees a whole block.
  if (maxDiskBytes && roomInCap(stream, maxDiskBytes, costs) <= (evicts ? stream.blockSize : 0)) return "maxDiskBytes";
  const expiry = expiryOf(history);
  return expiry && hasLostOldest && keptDays >= expiry.days * NEAR ? expiry.limit : undefined;
}

/** A cap keeps room for a whole active block and for the rewrite of one. */
function roomInCap(stream: StreamUsage, maxDiskBytes: number, costs: SpaceCosts): number {
  return maxDiskBytes - peakBytes(stream, costs) - costs.rewriteRoom(stream.blockSize);
}

/** What a stream is charged for when its active block has filled. */
function peakBytes({ diskBytes, blocks, blockSize }: StreamUsage, { EMPTY_STREAM_BYTES }: SpaceCosts): number {
  return diskBytes + Math.max(0, blockSize - (blocks.at(-1)?.diskBytes ?? 0)) + EMPTY_STREAM_BYTES / 2;
}

/** `slackBytes` is the most that there can be just after an eviction. */
function roomInBudget(usage: StoreUsage, costs: SpaceCosts): { bytes: number; slackBytes: number } | undefined {
  const { maxDiskBytes, diskBytes, streams } = usage;
  if (!maxDiskBytes) return undefined;
  const blockSize = Math.max(0, ...streams.map((stream) => stream.blockSize));
  const headroom = costs.headroomOf(maxDiskBytes);
  const fixed = headroom + costs.rewriteRoom(blockSize) + (streams.length * costs.EMPTY_STREAM_BYTES) / 2;
  const busy = streams.filter(({ blocks }) => blocks.length > 1);
  const unfilled = sum(busy, (stream) => Math.max(0, stream.blockSize - (stream.blocks.at(-1)?.diskBytes ?? 0)));
  // The active blocks are seldom all full at once, nor all empty.
  return { bytes: maxDiskBytes - diskBytes - fixed - unfilled / 2, slackBytes: headroom + blockSize + unfilled / 2 };
}

function bytesPerDay({ blocks, compression }: StreamUsage, config: StreamConfig, { messagesPerDay, days }: Pace) {
  const filled = blocks.filter(({ messages }) => messages > 0);
  const recent: BlockUsage[] = [];
  for (let at = filled.length - 1, count = 0; at >= 0 && count < messagesPerDay * days; count += filled[at--].messages)
    recent.push(filled[at]);
  const logicalBytesPerDay = (messagesPerDay * logicalOf(recent)) / sum(recent, ({ messages }) => messages) || 0;

  // Once blocks go cold, the warm ones stay the same size, and all that the stream gains is cold.
  const sealed = filled.filter((block) => block.sealed);
  const cold = sealed.filter((block) => block.cold);
  const settled = [cold, sealed, filled].find((some) => some.length > 0) ?? [];
  // The oldest block may be mostly removed messages.
  const typical = settled.slice(Math.max(Math.min(1, settled.length - 1), settled.length - RECENT_BLOCKS));
  // Small cold blocks are merged, so the file system's rounding of them does not last.
  const diskBytes = sum(typical, (block) =>
    block.sealed && !block.cold ? block.diskBytes : block.fileBytes - block.zeroedBytes,
  );
  const compresses = compression !== "none" && compression !== "producer";
  return {
    logicalBytesPerDay: Math.round(logicalBytesPerDay),
    diskBytesPerDay: Math.ceil((logicalBytesPerDay * diskBytes) / logicalOf(typical)) || 0,
    isUpperBound: config.cold ? cold.length === 0 : compresses && sealed.length === 0,
  };
}

function logicalOf(blocks: BlockUsage[]): number {
  return sum(blocks, (block) => block.logicalBytes);
}

/** When the streams, each of which stops at its own limit, will have grown by so many bytes between them. */
function daysToGrow(growths: Growth[], bytes: number): number | undefined {
  const growing = growths
    .flatMap(({ growthBytesPerDay: rate, daysToLimit: end = Number.MAX_VALUE }) => (rate ? { rate, end } : []))
    .sort((a, b) => a.end - b.end);
  let [left, pace] = [bytes, sum(growing, ({ rate }) => rate)];
  for (const { rate, end } of growing) {
    if (left / pace <= end) return left / pace;
    left -= rate * end;
    pace -= rate;
  }
  return undefined;
}
