// The little that every part of one consumer shares.

import type { ConsumerStats } from "../api/store.js";
import type { StoreError } from "../message/errors.js";
import type { RemovalWatch } from "../stream/read/subscriptions.js";
import type { Condition } from "./delivery/condition.js";
import type { ConsumerSource } from "./source.js";
import type { AckState } from "./state/ack-state.js";
import type { JournalWriter } from "./state/journal-writer.js";

export type ConsumerCounts = Pick<ConsumerStats, "delivered" | "redelivered" | "acked" | "deadLettered">;

export interface ConsumerContext {
  readonly name: string;
  readonly source: ConsumerSource;
  readonly ackState: AckState;
  readonly journalWriter: JournalWriter;
  readonly condition: Condition;
  /** The counts since the store was opened. */
  readonly stats: ConsumerCounts;
  /** Is present once the consumer has been started. */
  removals: RemovalWatch | undefined;
  /** In a shared store, it resolves when the holder has read what the workers in other processes have sent. */
  beforeExpiry?: () => Promise<void>;
  /** The error for further calls, once the consumer is closed or deleted. */
  endReason: StoreError | undefined;
}
