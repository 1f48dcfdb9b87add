import type { StreamConfig, StreamSettings } from "./config.js";
import type { Consumer, ConsumerConfig } from "./consumer.js";
import type { AppendOptions, Data, Message, NewMessage, RestoredMessage } from "./message.js";
import type { AppendResult, BatchOptions, BatchResult, Producer, ProducerOptions } from "./producer.js";
import type { Schedule } from "./schedule.js";
import type { StreamUsage, UsageOptions } from "./usage.js";

/** Control of long work. An abort rejects with the signal's reason and leaves the store sound. */
export interface Job {
  signal?: AbortSignal | undefined;
  onProgress?: ((done: number, total: number) => void) | undefined;
}

/** Stored bytes that fail their checks. */
export interface Damage {
  file: string;
  /** The sequences that cannot be read, where any are affected. */
  firstSeq?: number;
  lastSeq?: number;
  reason: string;
  /** Whether it can be mended with nothing lost. */
  healable: boolean;
}

/** Which messages to remove. Conditions combine; with none, `all: true` is required. */
export interface PurgeOptions {
  subject?: string;
  key?: string;
  /** Above `lastSeq + 1` is `INVALID_ARGUMENT`. */
  beforeSeq?: number;
  olderThan?: Date;
  /** Spares the newest so many matches. */
  keep?: number;
  all?: true | undefined;
  /** Also rewrites every file that holds a match's bytes, those removed earlier included. */
  erase?: boolean | undefined;
}

/** Which messages to read, and how. */
export interface ReadOptions {
  /** Where to start, inclusive; a removed sequence gives the next that lives. */
  from?: number | undefined;
  /** Where to stop, inclusive. */
  to?: number | undefined;
  since?: number | Date | undefined;
  /** Nothing stamped after this time. A follower ends once it has passed. */
  until?: number | Date | undefined;
  /** Each subject's newest message as of the start, in order of sequence; with `follow`, then all that comes. */
  lastPerSubject?: boolean | undefined;
  subjects?: string | string[] | undefined;
  key?: string | undefined;
  limit?: number | undefined;
  /** Newest first: `from` is then the higher sequence. Given both ends, their order does not matter. */
  reverse?: boolean | undefined;
  /** Waits for more; otherwise the read ends at what was last when it began. */
  follow?: boolean | undefined;
  /** `"throw"`: `GAP` if limits, a purge or tombstone expiry overtook this position, or it is beyond the end. */
  onGap?: "skip" | "throw" | undefined;
  /** Given: report damage and go on. Otherwise `CORRUPT` is thrown. */
  onDamage?: ((damage: Damage) => void) | undefined;
  signal?: AbortSignal | undefined;
}

/** Messages one at a time, or faster in arrays. */
export type MessageReader = AsyncIterable<Message> & { batches(): AsyncIterable<Message[]> };

/** What a stream holds. When it has been emptied, `firstSeq` is `lastSeq + 1`. */
export interface StreamState {
  messages: number;
  /** Logical bytes. */
  bytes: number;
  firstSeq: number;
  lastSeq: number;
  firstTime?: number;
  lastTime?: number;
}

/** Which dead letters to move back. Both ends of the range are inclusive. */
export interface RedriveOptions {
  subjects?: string | string[];
  from?: number;
  to?: number;
  limit?: number;
}

/** What a local stream and a stream on a JetStream cluster have in common. */
export interface MessageStream {
  readonly name: string;
  /** The fields that have been set. */
  readonly config: StreamSettings;
  update(config: StreamConfig): Promise<void>;

  /** Sequences follow call order. `data` is copied before the call returns; null is a tombstone. */
  append(subject: string, data: Data, options?: AppendOptions): Promise<AppendResult>;
  /** All or nothing, through a crash too. Expectations see the state before the batch. */
  appendBatch(messages: NewMessage[], options?: BatchOptions): Promise<BatchResult>;
  /** Resolves when everything appended so far is durable. */
  flush(): Promise<void>;

  get(seq: number): Promise<Message | undefined>;
  /** The newest match, which may be a tombstone. */
  last(subjectFilter?: string, options?: { key?: string | undefined }): Promise<Message | undefined>;
  read(options?: ReadOptions): MessageReader;
  /** The number of live messages on each matching subject. */
  subjects(filter?: string): Promise<Map<string, number>>;

  /** Whether there was such a message to remove. */
  delete(seq: number, options?: { erase?: boolean | undefined }): Promise<boolean>;
  /** The number of messages removed. */
  purge(options: PurgeOptions): Promise<number>;
  state(): Promise<StreamState>;

  producer(options?: ProducerOptions): Promise<Producer>;
  /** Opens the consumer, creating it if need be, and applies the config fields given. */
  consumer(name: string, config?: ConsumerConfig): Promise<Consumer>;
  consumerNames(): Promise<string[]>;
  deleteConsumer(name: string): Promise<boolean>;
  /** On a dead-letter stream: gives matches back to the consumers that gave them up, and removes them here. Returns how many. */
  redrive(options?: RedriveOptions): Promise<number>;

  /** Appends this message at each time that `cron` names. It replaces a schedule of the same name. */
  schedule(name: string, schedule: Schedule): Promise<void>;
  /** Whether there was such a schedule to remove. */
  unschedule(name: string): Promise<boolean>;
  /** In order of name. `nextAt` lies in the past while a message is overdue. */
  schedules(): Promise<(Schedule & { name: string; nextAt: number })[]>;
}

/** A stream of a `FileStore`. */
export interface Stream extends MessageStream {
  /** Random at creation: tells a recreated stream from the old one. */
  readonly id: string;
  usage(options?: UsageOptions): Promise<StreamUsage>;

  /**
   * Appends messages under their own sequences and times, for imports. Sequences must rise from above `lastSeq`;
   * a time that runs backwards is raised to the one before. After a failure a prefix is stored.
   * `lastSeq` and `lastTime` in the options then move the stream on, past messages that no longer exist.
   */
  restore(
    messages: RestoredMessage[],
    options?: { lastSeq?: number | undefined; lastTime?: number | undefined },
  ): Promise<void>;

  /** Closes the active block; resolves when every closed block is sealed. */
  seal(): Promise<void>;
  /** Seals, runs a full pass at any dirty ratio, and reclaims. Needs `compaction`; lags hold. */
  compact(options?: Job): Promise<void>;
  /** Gives back the space of removed messages; removes none. */
  reclaim(options?: Job): Promise<void>;
  /** Rewrites older blocks in the current codec. */
  recompress(options?: Job): Promise<void>;
  /** Checks every stored byte and changes none. */
  verify(options?: Job): Promise<{ ok: boolean; damage: Damage[] }>;
  /** Heals what it can and gives up what it cannot. */
  repair(options?: Job): Promise<{ lost: Damage[] }>;
}
