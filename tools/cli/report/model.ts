// Defines the data that every form of the disk report is drawn from.

import type {
  BlockUsage,
  Codec,
  Sizes,
  StoreUsage,
  StreamConfig,
  StreamUsage,
  SubjectUsage,
} from "../../../lib/index.js";
import type { Forecast } from "./forecast.js";

export const DAY_MS = 86_400_000;

/** What a codec made of a sample of one stream's payloads. */
export interface Estimate {
  codec: Codec;
  sampledBytes: number;
  compressedBytes: number;
}

/** What `cold` made of a sample of one stream's messages. */
export interface ColdEstimate {
  /** The sample's logical size. */
  sampledBytes: number;
  /** The share by which its sealed files shrank. */
  saving: number;
  /** What it would save on the stream's sealed blocks that are not cold yet. */
  savedBytes: number;
  /** The time of a `get` whose chunk is not in the cache, before and after. */
  lookupMs: number;
  coldLookupMs: number;
}

/** What rewriting a stream's sealed blocks would save, as found on a sample of its messages. */
export interface Trial {
  cold: ColdEstimate;
  /** The size of a sealed file for each logical byte, under the present setting and once cold. */
  presentRatio: number;
  coldRatio: number;
  /** The next codec up from the stream's, if there is one. */
  stronger?: { codec: Codec; saving: number; savedBytes: number };
}

/** What the blocks take apart from their removed messages, whose space is for `reclaim` to promise. */
export function liveBytes({ blocks, reclaimableBytes }: StreamUsage, some: BlockUsage[]): number {
  const written = (list: BlockUsage[]): number => sum(list, (block) => block.fileBytes - block.zeroedBytes);
  return written(some) * Math.max(0, 1 - reclaimableBytes / (written(blocks) || 1));
}

/** The sealed blocks that could still go cold. */
export function warmBlocks({ blocks }: StreamUsage): BlockUsage[] {
  return blocks.filter(({ sealed, cold, messages }) => sealed && !cold && messages > 0);
}

/** Everything that a report is drawn from. */
export interface Report {
  dir: string;
  /** Whose files these are, which decides what the user can do about them. */
  owner: "blkstore" | "nats-server";
  /** An encrypted store without its secret: counts, logical sizes and codecs are unknown. */
  physicalOnly: boolean;
  usage: StoreUsage;
  /** By stream name, if asked for. */
  estimates?: Map<string, Estimate[]>;
  trials?: Map<string, Trial | undefined>;
  /** By stream name. */
  configs?: Map<string, Readonly<StreamConfig>>;
  /** It is undefined if the messages' times cannot be read. */
  forecast?: Forecast;
  /** The file of the store's key, which the commands that are advised need too. */
  keyFile?: string;
  /** The format in which a rewrite would leave a block. */
  format?: number;
  /** By stream name, if asked for. */
  subjects?: Map<string, SubjectUsage[]>;
}

/** The places where bytes can be, in the order in which reports list them. */
export const PARTS = {
  active: "Active block",
  sealed: "Sealed blocks",
  removed: "Removed, not reclaimed",
  metadata: "Metadata",
  leftovers: "Leftovers",
};

export type Part = keyof typeof PARTS;
export const PART_NAMES = Object.keys(PARTS) as Part[];

/** Bytes that lie within the blocks, and so are counted among the parts too. */
export const DETAILS = {
  cold: "Cold blocks",
  index: "Indexes",
  zeroed: "Zeros written ahead",
};

export type Detail = keyof typeof DETAILS;
export const DETAIL_NAMES = Object.keys(DETAILS) as Detail[];

/** One row of a report: a stream, a block or the total. What cannot be known is undefined. */
export interface Figures {
  messages?: number;
  logicalBytes?: number;
  fileBytes: number;
  diskBytes: number;
  /** The share of the logical size that the disk is spared; below zero if it takes more. */
  saving?: number;
}

/** A stream or the total, whose `parts` add up to its `diskBytes`. */
export interface Summary extends Figures {
  name: string;
  parts: Record<Part, number>;
  /** They are undefined if they cannot be known. */
  details?: Record<Detail, number>;
}

export function sum<T>(items: readonly T[], valueFor: (item: T) => number): number {
  return items.reduce((total, item) => total + valueFor(item), 0);
}

export function figuresOf(report: Report, sizes: Sizes & { messages: number }): Figures {
  const { messages, logicalBytes, fileBytes, diskBytes } = sizes;
  if (report.physicalOnly) return { fileBytes, diskBytes };
  const saving = logicalBytes > 0 ? 1 - diskBytes / logicalBytes : undefined;
  return { messages, logicalBytes, fileBytes, diskBytes, saving };
}

function summaryOf(report: Report, stream: StreamUsage): Summary {
  const closed = sum(stream.blocks, (block) => (block.sealed ? block.diskBytes : 0));
  const open = sum(stream.blocks, (block) => block.diskBytes) - closed;
  // The library estimates one figure for the stream. Messages mostly go oldest first.
  const removed = Math.min(stream.reclaimableBytes, closed + open);
  const parts = {
    active: open - Math.max(0, removed - closed),
    sealed: Math.max(0, closed - removed),
    removed,
    metadata: stream.diskBytes - closed - open - stream.leftoverBytes,
    leftovers: stream.leftoverBytes,
  };
  return { name: stream.name, ...figuresOf(report, stream), parts, details: detailsOf(report, [stream]) };
}

function detailsOf(report: Report, streams: StreamUsage[]): Summary["details"] {
  if (report.physicalOnly || report.owner !== "blkstore") return undefined;
  const total = (detail: Detail): number => sum(streams, (stream) => stream[`${detail}Bytes`]);
  return { cold: total("cold"), index: total("index"), zeroed: total("zeroed") };
}

/** The streams that could be measured, the largest first. */
export function largestFirst({ usage }: Report): StreamUsage[] {
  return usage.streams.toSorted((a, b) => b.diskBytes - a.diskBytes);
}

/** Each stream, the largest first, and the total, which also counts what lies outside every stream. */
export function summarise(report: Report): { streams: Summary[]; total: Summary } {
  const { usage } = report;
  const streams = usage.streams.map((stream) => summaryOf(report, stream));
  // The store can make no use of a stream that it cannot open.
  for (const { name, diskBytes } of usage.unopened) {
    const parts = { active: 0, sealed: 0, removed: 0, metadata: 0, leftovers: diskBytes };
    streams.push({ name, fileBytes: diskBytes, diskBytes, parts });
  }
  streams.sort((a, b) => b.diskBytes - a.diskBytes);
  const entries = PART_NAMES.map((part) => [part, sum(streams, ({ parts }) => parts[part])]);
  const parts = Object.fromEntries(entries) as Summary["parts"];
  parts.leftovers += usage.leftoverBytes;
  parts.metadata += usage.diskBytes - usage.leftoverBytes - sum(streams, (stream) => stream.diskBytes);
  const messages = sum(usage.streams, (stream) => stream.messages);
  return {
    streams,
    total: {
      name: "Total",
      ...figuresOf(report, { ...usage, messages }),
      parts,
      details: detailsOf(report, usage.streams),
    },
  };
}

/** Without the secret, messages that were removed look like any others. */
export function isKnown(report: Report, part: Part): boolean {
  return !(report.physicalOnly && part === "removed");
}

export function stateOf(block: BlockUsage): string {
  return block.cold ? "cold" : block.sealed ? "sealed" : "active";
}
