import { damaged } from "./faults.js";
import type { NatsMessage } from "./records.js";

/** A stream's config as the server writes it. Only the name has been checked. */
export type NatsConfig = { name: string } & Record<string, unknown>;

/** One stream of a server's folder or of a backup. */
export interface NatsSource {
  config: NatsConfig;
  /** Works out which messages live. */
  liveMessages(signal?: AbortSignal): Promise<LiveMessages>;
}

export interface LiveMessages {
  /** The highest sequence ever given out. */
  lastSeq: number;
  consumers: string[];
  /** What a user should know about how the live messages were worked out. */
  remarks: string[];
  /** The live messages in order, a block or less at a time. */
  batches(): AsyncIterable<NatsMessage[]>;
}

export function asNatsConfig(value: unknown, file: string): NatsConfig {
  if (typeof (value as NatsConfig | null)?.name !== "string") throw damaged(file, "it holds no stream config");
  return value as NatsConfig;
}
