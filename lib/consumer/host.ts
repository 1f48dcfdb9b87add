import type { Message, NewMessage } from "../api/message.js";
import type { StoreEvent } from "../api/store.js";
import type { ReadOptions, StreamState } from "../api/stream.js";
import type { Clock } from "../disk/clock.js";
import type { SubjectFilter } from "../message/subjects.js";
import type { Journals } from "./state/journal.js";

/** All that consumers need of their stream. Whatever it reports is durable, so they are never ahead of the log. */
export interface ConsumerHost {
  readonly streamName: string;
  readonly streamId: string;
  readonly readOnly: boolean;
  readonly clock: Clock;
  /** One checksummed, encrypted, append-only file a consumer. */
  readonly journals: Journals;
  retention(): "limits" | "interest" | "workqueue";
  /** The size past which a journal should be started afresh from a snapshot, unless the snapshot is as large. */
  journalBudget(): number;
  emit(event: StoreEvent): void;

  /** Resolves once every append admitted so far has been committed or refused. */
  flush(): Promise<void>;
  state(): Promise<StreamState>;
  get(seq: number): Promise<Message | undefined>;
  /**
   * Up to `limit` matches at or after `from`, fewer past a few MiB, with the sequence to go on from. No matches
   * means none below `next`, the end of the stream. Throws `CORRUPT` at damage unless `onDamage` is given.
   */
  scan(
    from: number,
    filter: SubjectFilter | undefined,
    limit: number,
    onDamage?: ReadOptions["onDamage"],
  ): Promise<{ messages: Message[]; next: number }>;
  /** Visits live messages from `from` to `to` without their payloads, until `visit` returns false. */
  visit(
    range: { from: number; to: number; filter?: SubjectFilter; reverse?: boolean },
    visit: (seq: number, subject: string) => boolean,
  ): Promise<void>;
  /** The number of live matches at or after `from`. */
  count(from: number, filter: SubjectFilter | undefined): Promise<number>;
  /** The first sequence stamped at or after this time, or `lastSeq + 1`. */
  firstSeqSince(time: number): Promise<number>;
  /** Those of the sequences whose messages still live. */
  living(seqs: number[]): Promise<number[]>;
  /** Removes messages, durably in every sync mode. Calls made together share a sync. */
  remove(seqs: number[]): Promise<void>;
  /** Appends durably to another stream of the store, which is created if need be. */
  appendTo(stream: string, message: NewMessage): Promise<void>;
  /** Calls back after each commit that appended or removed messages. Returns the way to stop. */
  watch(listener: (change: { appended: boolean; removed: boolean }) => void): () => void;
}
