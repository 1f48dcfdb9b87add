// What the writer stores. Each message follows from its sequence, so a checker needs no copy of it.

import { createHash } from "node:crypto";
import type { StreamConfig } from "../../lib/api/config.js";
import type { StoreOptions } from "../../lib/api/store.js";

export const STREAMS = {
  LOG: { blockSize: 32_768 },
  TABLE: { blockSize: 16_384, compaction: { minDirtyRatio: 0.1 } },
  JOBS: { blockSize: 8192, retention: "workqueue" },
} satisfies Record<string, StreamConfig>;
export type StreamName = keyof typeof STREAMS;
export const STREAM_NAMES = Object.keys(STREAMS) as StreamName[];

/** Keys go round, so compaction may remove all but this many of the newest messages. */
export const KEYS = 50;
const GROUP = 10;
const LONE_IN_GROUP = 4;

/** What the writer tells the checker. "removing" comes before the call, and the others after it has resolved. */
export type Report = [
  fact: "stored" | "removing" | "removed" | "delivered" | "acked",
  stream: StreamName,
  firstSeq: number,
  lastSeq: number,
];

export const SYNC_MODES = ["always", "inline", "interval"] as const;

export interface Settings {
  folder: string;
  encrypted: boolean;
  syncMode: (typeof SYNC_MODES)[number];
}

export function storeOptions({ encrypted, syncMode }: Settings): StoreOptions {
  return {
    sync: syncMode === "interval" ? { intervalMs: 20 } : syncMode,
    ...(encrypted && { encryption: { key: new Uint8Array(32).fill(7) } }),
  };
}

export function messageAt(stream: StreamName, seq: number): { subject: string; key: string; data: string } {
  const digest = createHash("sha256").update(`${stream} ${seq}`).digest("hex");
  return { subject: `s.${seq % 5}`, key: `k${seq % KEYS}`, data: digest.repeat(seq % 97 === 0 ? 100 : 1 + (seq % 7)) };
}

/** Each ten messages are four lone ones and a batch of six. */
export function batchEnd(seq: number): number {
  return (seq - 1) % GROUP < LONE_IN_GROUP ? seq : Math.ceil(seq / GROUP) * GROUP;
}
