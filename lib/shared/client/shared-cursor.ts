// `read` in a shared store. It pulls pages from the holder, and after a takeover goes on from the last message it had.

import type { Message } from "../../api/message.js";
import type { ReadOptions } from "../../api/stream.js";
import { nowForCaller } from "../../disk/clock.js";
import { type Cursor, checkReadOptions, type KnownRemovals } from "../../local/backend.js";
import { closedError, codeOf } from "../../message/errors.js";
import { SubjectFilter } from "../../message/subjects.js";
import { INTERRUPTED, type Page, type Progress, type Removal, type StreamAddress } from "../wire/protocol.js";
import { Outage } from "./calls.js";
import type { Client } from "./client.js";

const REMEMBERED_DELETES = 1024;

let lastCursorId = 0;

/** What is known to have gone from a stream, so that its reads do not hand that over from a page that they hold. */
export class Removals {
  /** It rises when messages may have gone that `has` does not know of. */
  revision = 0;
  readonly #deleted = new Set<number>();
  #floor = 0;

  has(seq: number): boolean {
    return seq < this.#floor || this.#deleted.has(seq);
  }

  /** With no argument, any message may have gone. */
  note(removal?: Removal): void {
    const count = removal?.runs.reduce((sum, [first, last]) => sum + last - first + 1, this.#deleted.size) ?? 0;
    if (removal && count <= REMEMBERED_DELETES) {
      this.#floor = Math.max(this.#floor, removal.floor);
      for (const [first, last] of removal.runs) for (let seq = first; seq <= last; seq++) this.#deleted.add(seq);
      return;
    }
    this.revision++;
    this.#deleted.clear();
    this.#floor = 0;
  }
}

interface SharedPage extends Pick<Page, "messages" | "currentUntil"> {
  /** The revision of the removals when the page was asked for. */
  revision: number;
}

/** One pass of `read`. The holder has a cursor of its own, but this one alone knows what has been handed over. */
export class SharedCursor implements Cursor<SharedPage> {
  isAtEnd = false;
  readonly #client: Client;
  readonly #stream: StreamAddress;
  readonly #removals: Removals;
  readonly #given: ReadOptions | undefined;
  readonly #stop = new AbortController();
  #options: ReadOptions | undefined;
  #id = ++lastCursorId;
  #startedAt: number | undefined;
  #lastSeq: number | undefined;
  /** The sequence to go on from, once the holder has said. The first step of a read with `lastPerSubject` has none. */
  #next: number | undefined;
  #known: KnownRemovals | undefined;
  #passed = 0;
  #hasAsked = false;
  /** Whether the holder may have a cursor under `#id`. */
  #isInHolder = false;
  /** A follower with `lastPerSubject` has given the newest messages as of its start. */
  #isPastStart = false;
  /** The subjects that any other read with `lastPerSubject` has given. A new cursor in the holder does not know them. */
  #subjects: Set<string> | undefined;

  constructor(client: Client, stream: StreamAddress, removals: Removals, options: ReadOptions | undefined) {
    this.#client = client;
    this.#stream = stream;
    this.#removals = removals;
    this.#given = options;
  }

  isCurrent(page: SharedPage, seq: number): boolean {
    if (page.revision !== this.#removals.revision || this.#removals.has(seq)) return false;
    if (page.currentUntil < Number.POSITIVE_INFINITY && page.currentUntil <= nowForCaller(this.#client.clock))
      return false;
    return !this.#options?.signal?.aborted && !(this.#client.isClosing && this.#options?.follow);
  }

  async next(): Promise<SharedPage | undefined> {
    if (this.isAtEnd) return undefined;
    const { revision } = this.#removals;
    this.#options ??= this.#start();
    const { follow, lastPerSubject, signal, onGap, onDamage } = this.#options;
    const { name, id } = this.#stream;
    for (let rest = this.#rest(); rest && !this.#stop.signal.aborted; rest = this.#rest()) {
      signal?.throwIfAborted();
      // Closing is how a follower is meant to end. Any other read would be cut short.
      if (this.#client.isClosing && follow) break;
      if (this.#client.isClosing) throw closedError();
      const method = rest.follow ? "stream.follow" : "stream.page";
      const onProgress = rest.follow && onGap === "throw" ? this.#noteProgress : undefined;
      this.#isInHolder = true;
      const page = await this.#client
        .wait<Page>([method, name, id, this.#id, rest, this.#known, onProgress], [signal, this.#stop.signal])
        .catch((error) => this.#survive(error));
      this.#hasAsked = true;
      if (page === INTERRUPTED) {
        this.#restart();
        continue;
      }
      if (!page) break;
      this.#isInHolder &&= page.messages.length > 0;
      const knewStart = this.#startedAt !== undefined;
      this.#startedAt ??= page.startedAt;
      this.#known ??= page.known;
      if (page.messages.length > 0 && (rest.follow || !lastPerSubject)) this.#next = page.next;
      for (const damage of page.damage) onDamage?.(damage);
      const messages = this.#notYetGiven(page.messages);
      this.isAtEnd = page.isLast && !follow;
      if (messages.length > 0) return { messages: this.#pass(messages), currentUntil: page.currentUntil, revision };
      if (page.messages.length > 0) continue;
      if (!follow || rest.follow) break;
      // A follower with `lastPerSubject` has ended one of its steps, and takes the next with a new cursor.
      this.#isPastStart = knewStart;
      this.#restart();
    }
    return undefined;
  }

  rewind({ messages }: SharedPage, at: number): void {
    this.isAtEnd = false;
    this.#lastSeq = messages[at - 1].seq;
    this.#passed -= messages.length - at;
    for (const { subject } of messages.slice(at)) this.#subjects?.delete(subject);
    if (this.#next !== undefined) this.#next = messages[at].seq;
    this.#restart();
  }

  stop(): void {
    this.#stop.abort();
    this.#restart();
  }

  /** Counts these messages as handed over, until `rewind` says otherwise. */
  #pass(messages: Message[]): Message[] {
    this.#lastSeq = messages[messages.length - 1].seq;
    this.#passed += messages.length;
    if (this.#subjects) for (const { subject } of messages) this.#subjects.add(subject);
    return messages;
  }

  /** Ends the holder's cursor, so that a new one starts where this has come to. */
  #restart(): void {
    if (this.#isInHolder && !this.#client.isClosing)
      this.#client.calls.tell(["store.endRead", "", "", this.#id], () => {});
    this.#isInHolder = false;
    this.#id = ++lastCursorId;
  }

  readonly #noteProgress = ({ next, known }: Progress): void => {
    this.#next = next;
    this.#known ??= known;
  };

  #start(): ReadOptions {
    checkReadOptions(this.#given);
    const options = { ...this.#given };
    if (options.subjects !== undefined) void new SubjectFilter(options.subjects);
    if (this.#client.isClosing) throw closedError();
    if (options.lastPerSubject && !options.follow) this.#subjects = new Set();
    return options;
  }

  #notYetGiven(messages: Message[]): Message[] {
    const given = this.#subjects;
    if (!given) return messages;
    const room = (this.#options?.limit ?? Number.POSITIVE_INFINITY) - this.#passed;
    return messages.filter(({ subject }) => !given.has(subject)).slice(0, room);
  }

  /** A follower outlasts a silent holder, and ends quietly if its stream is deleted. */
  #survive(error: unknown): typeof INTERRUPTED | undefined {
    if (this.#options?.follow && error instanceof Outage) return INTERRUPTED;
    if (this.#options?.follow && this.#hasAsked && codeOf(error) === "CLOSED") return undefined;
    throw error;
  }

  /** The options of a read that would give what this one has yet to give, or undefined if that is nothing. */
  #rest(): ReadOptions | undefined {
    const { signal: _, ...options } = this.#options ?? {};
    const [last, next, startedAt = 0] = [this.#lastSeq, this.#next, this.#startedAt];
    const { from, to, reverse, follow, lastPerSubject, limit } = options;
    if (limit !== undefined) options.limit = limit - this.#passed;
    if (last !== undefined && options.limit === 0) return undefined;
    if (follow && lastPerSubject) return this.#stepOfNewestThenAll(options);
    // A subject's newest message may have been replaced by now, so that read has no end before the stream's. The
    // holder would count the subjects that come a second time, so the limit is applied here.
    if (lastPerSubject && last !== undefined) return { ...options, from: last + 1, limit: undefined };
    if (next === undefined) return options;
    if (reverse) {
      const lowest = Math.max(1, to === undefined ? 0 : Math.min(to, from ?? to));
      return next >= lowest ? { ...options, from: next, to: lowest } : undefined;
    }
    if (follow) return { ...options, from: next };
    return { ...options, from: next, to: Math.min(to ?? Number.POSITIVE_INFINITY, Math.max(startedAt, next - 1)) };
  }

  /**
   * A follower with `lastPerSubject` learns the last sequence, reads the newest messages up to it, and follows from
   * there. As one read, it would take a later start with each holder, and skip the messages in between.
   */
  #stepOfNewestThenAll(options: ReadOptions): ReadOptions {
    const startedAt = this.#startedAt;
    if (startedAt === undefined) return { limit: 0, from: options.from, onGap: options.onGap };
    const from = Math.max(options.from ?? 0, (this.#lastSeq ?? 0) + 1);
    if (this.#isPastStart)
      return { ...options, from: this.#next ?? Math.max(from, startedAt + 1), lastPerSubject: false };
    return { ...options, from, to: Math.min(options.to ?? startedAt, startedAt), follow: false };
  }
}
