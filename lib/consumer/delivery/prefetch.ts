// Reads messages from the stream ahead of their first delivery, and drops those that are removed meanwhile.

import type { Message } from "../../api/message.js";
import { Coalescer } from "../../util/coalescer.js";
import type { ConsumerHost } from "../host.js";
import type { AckState } from "../state/ack-state.js";

const MAX_READ_MESSAGES = 512;
const MAX_INITIAL_BYTES = 4 * 1024 * 1024;
/** A workqueue removes something at every ack, so only a few messages are checked again at a time. */
const CHECKED_AT_ONCE = 32;

/** Holds the messages read ahead. A message has no lease and no delivery counted while it is here. */
export class Prefetcher {
  readonly #host: ConsumerHost;
  readonly #ackState: AckState;
  readonly #loads = new Coalescer(() => this.#load());
  /** Both lists are stacks with the lowest sequence on top. Messages in `#unchecked` may have been removed since. */
  #ready: Message[] = [];
  #unchecked: Message[] = [];
  #from: number;
  #wanted = 0;
  #removals = 0;
  #restarts = 0;

  constructor(host: ConsumerHost, ackState: AckState) {
    this.#host = host;
    this.#ackState = ackState;
    this.#from = ackState.next;
  }

  /** Returns the next message, if it has been read and is known to be still in the stream. */
  get first(): Message | undefined {
    return this.#ready.at(-1);
  }

  /** Returns the highest sequence read ahead, or 0 if there is none. */
  get lastSeq(): number {
    return (this.#unchecked[0] ?? this.#ready[0])?.seq ?? 0;
  }

  shift(): void {
    this.#ready.pop();
  }

  /**
   * Reads or rechecks some messages. Call it until `first` is set, or until it returns false at the end of the stream.
   */
  load(wanted: number): Promise<boolean> {
    this.#wanted = Math.min(Math.max(this.#wanted, wanted), MAX_READ_MESSAGES);
    return this.#loads.next();
  }

  noteRemoval(): void {
    this.#removals++;
    this.#unchecked.push(...this.#ready.splice(0));
  }

  /** Drops the messages read ahead. Reading starts again at `from`, which by default is the first of those messages. */
  restart(from: number = (this.first ?? this.#unchecked.at(-1))?.seq ?? this.#from): void {
    this.#restarts++;
    this.#from = from;
    this.#ready = [];
    this.#unchecked = [];
  }

  async #load(): Promise<boolean> {
    const wanted = this.#wanted;
    this.#wanted = 0;
    if (this.first) return true;
    const [removals, restarts] = [this.#removals, this.#restarts];
    const checking = this.#unchecked.slice(-CHECKED_AT_ONCE);
    const { messages, next, atEnd } = await (checking.length > 0 ? this.#check(checking) : this.#read(wanted));
    if (restarts !== this.#restarts) return true;
    this.#from = next;
    this.#unchecked.length -= checking.length;
    // After its filter changes, a workqueue's consumer reads from the start again, and so meets its pending messages.
    this.#ready = messages.filter(({ seq }) => !this.#ackState.pending.has(seq)).reverse();
    // One message stays ready whatever was removed during the read, or steady removals could starve the consumer.
    if (removals !== this.#removals) this.#unchecked.push(...this.#ready.splice(0, this.#ready.length - 1));
    return !atEnd;
  }

  async #check(stack: Message[]): Promise<Loaded> {
    const messages = stack.toReversed();
    const living = new Set(await this.#host.living(messages.map(({ seq }) => seq)));
    return { messages: messages.filter(({ seq }) => living.has(seq)), next: this.#from };
  }

  async #read(limit: number): Promise<Loaded> {
    const ackState = this.#ackState;
    const initialSeqs = ackState.initialSeqsFrom(this.#from, limit);
    if (initialSeqs.length > 0) return this.#readInitial(initialSeqs);
    const from = Math.max(this.#from, ackState.tailStart);
    const { messages, next } = await this.#host.scan(from, ackState.filter, limit);
    return { messages, next: Math.max(from, next), atEnd: messages.length === 0 };
  }

  async #readInitial(initialSeqs: number[]): Promise<Loaded> {
    const loaded: Loaded = { messages: [], next: 0 };
    let bytes = 0;
    for (const seq of initialSeqs) {
      const message = await this.#host.get(seq);
      loaded.next = seq + 1;
      if (message) loaded.messages.push(message);
      bytes += message?.data.length ?? 0;
      if (bytes >= MAX_INITIAL_BYTES) break;
    }
    return loaded;
  }
}

interface Loaded {
  messages: Message[];
  next: number;
  atEnd?: boolean;
}
