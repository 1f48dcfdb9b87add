import type { Message } from "../../api/message.js";
import { Coalescer } from "../../util/coalescer.js";
import type { ConsumerHost } from "../host.js";
import type { AckState } from "../state/ack-state.js";

const MAX_READ_MESSAGES = 512;
const MAX_PICKED_BYTES = 4 * 1024 * 1024;
/** A workqueue removes something at every ack, so only a few messages are checked again at a time. */
const CHECKED_AT_ONCE = 32;

/** Messages read ahead for their first delivery. Being here costs a message no lease and no count. */
export class Feed {
  readonly #host: ConsumerHost;
  readonly #ackState: AckState;
  readonly #loads = new Coalescer(() => this.#load());
  /** Both are stacks with the lowest sequence on top. A removal may have hit those in `#unchecked`. */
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

  /** The next message, if it is at hand and known to live. */
  get first(): Message | undefined {
    return this.#ready.at(-1);
  }

  /** The highest sequence read ahead, or 0. */
  get lastSeq(): number {
    return (this.#unchecked[0] ?? this.#ready[0])?.seq ?? 0;
  }

  shift(): void {
    this.#ready.pop();
  }

  /** Works towards having a `first`. False when the stream has nothing more. */
  load(wanted: number): Promise<boolean> {
    this.#wanted = Math.min(Math.max(this.#wanted, wanted), MAX_READ_MESSAGES);
    return this.#loads.next();
  }

  noteRemoval(): void {
    this.#removals++;
    this.#unchecked.push(...this.#ready.splice(0));
  }

  /** Lets go of what was read ahead, and goes on from there or from another place. */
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
    // After its filter changes, a workqueue's consumer goes over old ground.
    this.#ready = messages.filter(({ seq }) => !this.#ackState.pending.has(seq)).reverse();
    // One goes out now whatever was removed meanwhile, or steady removals could starve the consumer.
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
    const picks = ackState.picksFrom(this.#from, limit);
    if (picks.length > 0) return this.#readPicks(picks);
    const from = Math.max(this.#from, ackState.tailStart);
    const { messages, next } = await this.#host.scan(from, ackState.filter, limit);
    return { messages, next: Math.max(from, next), atEnd: messages.length === 0 };
  }

  async #readPicks(picks: number[]): Promise<Loaded> {
    const loaded: Loaded = { messages: [], next: 0 };
    let bytes = 0;
    for (const seq of picks) {
      const message = await this.#host.get(seq);
      loaded.next = seq + 1;
      if (message) loaded.messages.push(message);
      bytes += message?.data.length ?? 0;
      if (bytes >= MAX_PICKED_BYTES) break;
    }
    return loaded;
  }
}

interface Loaded {
  messages: Message[];
  next: number;
  atEnd?: boolean;
}
