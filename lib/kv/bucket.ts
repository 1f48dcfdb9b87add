// A bucket as a thin layer on any `MessageStream`: a key is a subject, and a revision is a sequence.

import { isUint8Array } from "node:util/types";
import type { Bucket, BucketChange, BucketEntry, WatchOptions } from "../api/bucket.js";
import type { NewMessage } from "../api/message.js";
import type { MessageStream } from "../api/stream.js";
import { codeOf, quote, StoreError } from "../message/errors.js";
import {
  boolean,
  checkConditions,
  checkOptions,
  checkValue,
  integer,
  nullable,
  object,
  rule,
  string,
} from "../message/options.js";
import { DELETED, isDeletion, PURGED, StoredEntry } from "./entry.js";
import type { KeySpace } from "./keys.js";
import { type CheckResume, Watch } from "./watch.js";

const VALUE = rule("a string or a Uint8Array", (value) => typeof value === "string" || isUint8Array(value));
const CHANGES = rule("an array of one or more changes", (value) => Array.isArray(value) && value.length > 0);
const CONDITIONS = ["ifRevision"];
const PUT_RULES = { ifRevision: integer(0), ttlMs: integer(1) };
const DELETE_RULES = { ifRevision: integer(0), erase: boolean };
const CHANGE_RULES = { key: string, value: nullable(VALUE), ...PUT_RULES };

/** What the streams of a store can do for its buckets. */
export interface BucketSupport {
  /** Streams accept `expiryMarkerTtlMs`. */
  expiryMarkers: boolean;
  /** With `expiryMarkerTtlMs`, a message that expires as its subject's newest takes the older ones with it. */
  expiryTakesHistory: boolean;
  /** `purge` accepts `erase`. */
  erase: boolean;
  /** A store whose `read` lacks `onGap: "throw"` has this instead. It rejects if a watch could miss a deletion. */
  checkResume?: CheckResume;
}

/** For each subject, the last write that later ones have to wait for. Every handle of a bucket shares its stream's. */
const slowWrites = new WeakMap<MessageStream, Map<string, Promise<unknown>>>();

export class StreamBucket implements Bucket {
  readonly name: string;
  readonly #stream: MessageStream;
  readonly #keys: KeySpace;
  readonly #support: BucketSupport;
  readonly #slowWrites: Map<string, Promise<unknown>>;

  constructor(name: string, stream: MessageStream, keys: KeySpace, support: BucketSupport) {
    this.name = name;
    this.#stream = stream;
    this.#keys = keys;
    this.#support = support;
    this.#slowWrites = slowWrites.get(stream) ?? new Map();
    slowWrites.set(stream, this.#slowWrites);
  }

  async get(key: string): Promise<BucketEntry | undefined> {
    const message = await this.#stream.last(this.#keys.subjectOf(key));
    return message && !isDeletion(message) ? new StoredEntry(key, message) : undefined;
  }

  async put(
    key: string,
    value: string | Uint8Array,
    options?: { ifRevision?: number; ttlMs?: number },
  ): Promise<number> {
    checkValue(value, VALUE, "value");
    if (options === undefined && this.#slowWrites.size === 0) {
      try {
        return (await this.#stream.append(this.#keys.subjectOf(key), value)).seq;
      } catch (cause) {
        throw this.#explain(cause);
      }
    }
    checkOptions(options, PUT_RULES, "the options of put");
    checkConditions(options, CONDITIONS, "the options of put");
    return await this.#write([this.#messageOf({ key, value, ifRevision: options?.ifRevision, ttlMs: options?.ttlMs })]);
  }

  async delete(key: string, options?: { ifRevision?: number; erase?: boolean }): Promise<void> {
    checkOptions(options, DELETE_RULES, "the options of delete");
    checkConditions(options, CONDITIONS, "the options of delete");
    const marker = this.#messageOf({ key, value: null, ifRevision: options?.ifRevision });
    if (!options?.erase) return void (await this.#write([marker]));
    if (!this.#support.erase) {
      const problem = "This store cannot promise that no file holds a value";
      throw new StoreError("UNSUPPORTED", `${problem}. Delete the key without erase.`);
    }
    // The rollup removes the values, so the purge leaves no gap for watchers. It only rewrites the files.
    const ttlMs = this.#stream.config.expiryMarkerTtlMs || undefined;
    const revision = await this.#write([{ ...marker, headers: PURGED, rollup: true, ttlMs }]);
    await this.#stream.purge({ subject: marker.subject, beforeSeq: revision, erase: true });
    // With interval sync, a purge that finds nothing syncs nothing, and an erasure is durable whatever it found.
    await this.#stream.flush();
  }

  async batch(changes: BucketChange[]): Promise<number> {
    checkValue(changes, CHANGES, "batch");
    const messages = Array.from(changes, (change) => {
      checkValue(change, object, "change in a batch");
      checkOptions(change, CHANGE_RULES, "a batch's change");
      checkConditions(change, CONDITIONS, "a batch's change");
      checkValue(change.value, CHANGE_RULES.value, "value in a batch's change");
      if (change.value === null && change.ttlMs !== undefined)
        throw new StoreError("INVALID_ARGUMENT", `The deletion of ${quote(change.key)} has a ttlMs. Leave that out.`);
      return this.#messageOf(change);
    });
    return this.#write(messages);
  }

  keys(filter?: string): AsyncIterable<string> {
    return { [Symbol.asyncIterator]: () => this.#present(filter, ({ key }) => key) };
  }

  entries(filter?: string): AsyncIterable<BucketEntry> {
    return { [Symbol.asyncIterator]: () => this.#present(filter, (entry) => entry) };
  }

  async history(key: string): Promise<BucketEntry[]> {
    const subject = this.#keys.subjectOf(key);
    // The newest revision is read first, so that a key that is being overwritten never seems to have no history.
    const newest = await this.#stream.last(subject);
    if (!newest) return [];
    const entries: BucketEntry[] = [];
    if (this.#keepsHistory) {
      for await (const message of this.#stream.read({ subjects: subject, to: newest.seq - 1 }))
        entries.push(new StoredEntry(key, message));
    }
    return [...entries, new StoredEntry(key, newest)];
  }

  watch(options?: WatchOptions): AsyncIterable<BucketEntry> {
    return { [Symbol.asyncIterator]: () => new Watch(this.#stream, this.#keys, this.#support.checkResume, options) };
  }

  get #keepsHistory(): boolean {
    return this.#stream.config.maxMessagesPerSubject !== 1;
  }

  async *#present<T>(filter: string | undefined, pick: (entry: BucketEntry) => T): AsyncGenerator<T> {
    for await (const message of this.#stream.read({ subjects: this.#keys.filterOf(filter), lastPerSubject: true })) {
      if (!isDeletion(message)) yield pick(new StoredEntry(this.#keys.keyOf(message.subject), message));
    }
  }

  #messageOf({ key, value, ifRevision, ttlMs }: BucketChange): NewMessage {
    const subject = this.#keys.subjectOf(key);
    const message: NewMessage = { subject, data: value };
    if (ifRevision !== undefined) message.expectLastSubjectSeq = ifRevision;
    if (value !== null && ttlMs === undefined) return message;
    // Where expiry would bring an older value back, a value with a ttlMs replaces the history, and a marker stays.
    const markerTtlMs = this.#stream.config.expiryMarkerTtlMs || undefined;
    const mayExpire = (this.#support.expiryTakesHistory && markerTtlMs !== undefined) || !this.#keepsHistory;
    if (value === null) message.headers = DELETED;
    else if (!mayExpire) message.rollup = true;
    message.ttlMs = value === null && mayExpire ? markerTtlMs : ttlMs;
    return message;
  }

  /** A creation may take a second attempt, so later writes to its keys wait, or they would overtake it. */
  #write(messages: NewMessage[]): Promise<number> {
    const creations = messages.filter(({ expectLastSubjectSeq }) => expectLastSubjectSeq === 0);
    const waiting = messages.filter(({ subject }) => this.#slowWrites.size > 0 && this.#slowWrites.has(subject));
    const earlier = waiting.map(({ subject }) => this.#slowWrites.get(subject));
    if (creations.length === 0 && earlier.length === 0) return this.#append(messages, creations);
    // By the time of the append, the caller could have changed the bytes.
    for (const message of messages) if (isUint8Array(message.data)) message.data = Buffer.from(message.data);
    const append = (): Promise<number> => this.#append(messages, creations);
    const write = earlier.length > 0 ? Promise.allSettled(earlier).then(append) : append();
    for (const { subject } of messages) this.#slowWrites.set(subject, write);
    return write.finally(() => {
      for (const { subject } of messages) if (this.#slowWrites.get(subject) === write) this.#slowWrites.delete(subject);
    });
  }

  /** Appends the messages atomically, and returns the last sequence. */
  async #append(messages: NewMessage[], creations: NewMessage[]): Promise<number> {
    for (let unexplained = 0; ; ) {
      try {
        if (messages.length > 1) return (await this.#stream.appendBatch(messages)).lastSeq;
        const { subject, data, ...options } = messages[0];
        return (await this.#stream.append(subject, data, options)).seq;
      } catch (cause) {
        if (codeOf(cause) !== "WRONG_LAST_SEQ") throw this.#explain(cause);
        // A refusal with no visible cause may have been over a marker that has just expired, which cannot recur.
        if (!(await this.#reviseExpectations(messages, new Set(creations), cause)) && ++unexplained > 1) throw cause;
      }
    }
  }

  /** A disk budget's refusal names its own way out. That of the stream's limits would advise evicting. */
  #explain(cause: unknown): unknown {
    if (codeOf(cause) !== "STREAM_FULL" || (cause as Error).message.includes("maxDiskBytes")) return cause;
    const wayOut = "Delete keys (with erase, if the bucket keeps history), or raise the limit.";
    return new StoreError("STREAM_FULL", `The bucket ${quote(this.name)} is full. ${wayOut}`, { cause });
  }

  /**
   * Throws for the first condition that does not hold. A deleted key counts as absent, but the stream expects the
   * sequence of its marker, so that is put in place of 0 for the next attempt. Returns whether any was.
   */
  async #reviseExpectations(messages: NewMessage[], creations: Set<NewMessage>, cause: unknown): Promise<boolean> {
    let revised = false;
    for (const message of messages.filter(({ expectLastSubjectSeq }) => expectLastSubjectSeq !== undefined)) {
      const newest = await this.#stream.last(message.subject);
      const actualSeq = newest?.seq ?? 0;
      const isAbsent = !newest || isDeletion(newest);
      if (creations.has(message) && isAbsent) {
        revised ||= message.expectLastSubjectSeq !== actualSeq;
        message.expectLastSubjectSeq = actualSeq;
      } else if (creations.has(message) || actualSeq !== message.expectLastSubjectSeq) {
        const wanted = creations.has(message) ? "absent" : `at revision ${message.expectLastSubjectSeq}`;
        const found = isAbsent ? "has no value" : `is at revision ${actualSeq}`;
        const problem = `The key ${quote(this.#keys.keyOf(message.subject))} was to be ${wanted}, but it ${found}`;
        throw new StoreError("WRONG_LAST_SEQ", `${problem}. Get it again, then retry.`, { cause, actualSeq });
      }
    }
    // Only a creation can be mended. Any other refusal stands, even if the key has since reached the revision named.
    if (creations.size === 0) throw cause;
    return revised;
  }
}
