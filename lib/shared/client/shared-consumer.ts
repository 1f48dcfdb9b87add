// A consumer of a shared store. Its state is with the holder, and its workers may be in any number of processes.

import type {
  Consumer,
  ConsumerSettings,
  ConsumerState,
  Delivery,
  NakOptions,
  Unsettled,
  WorkHandler,
  WorkOptions,
} from "../../api/consumer.js";
import type { Lease } from "../../local/backend.js";
import { closedError, codeOf } from "../../message/errors.js";
import { StoredMessage } from "../../message/message.js";
import { checkOptions, signal as signalRule } from "../../message/options.js";
import { drained } from "../../queue/drained.js";
import { AckRepeater } from "../../queue/full-store.js";
import { FETCH_RULES, type ReleaseOptions } from "../../queue/rules.js";
import { checkRetry, listUnsettled, type UnsettledOptions } from "../../queue/unsettled.js";
import { work } from "../../queue/work.js";
import { type DeletionListener, setWorkSource } from "../../queue/work-source.js";
import { HeldLeases } from "../wire/leases.js";
import {
  type Fetched,
  INTERRUPTED,
  type Method,
  type Reply,
  type Request,
  type StreamAddress,
} from "../wire/protocol.js";
import { type LateResult, Outage } from "./calls.js";
import type { Client } from "./client.js";

type FetchOptions = NonNullable<Parameters<Consumer["fetch"]>[0]>;

const DONE = { value: undefined, done: true } as const;
/** A worker sends at most about this many renewals in the time of one lease, however often it calls `working`. */
const RENEWALS_PER_LEASE = 32;
/** An abort waits this long for deliveries that are on their way. Any that come later are released then. */
const LATE_DELIVERIES_MS = 1000;

export class SharedConsumer implements Consumer {
  readonly name: string;
  readonly #client: Client;
  readonly #stream: StreamAddress;
  readonly #held: HeldLeases;
  readonly #deletionListeners = new Set<DeletionListener>();
  #config: Readonly<ConsumerSettings>;
  #loops = 0;

  constructor(client: Client, stream: StreamAddress, name: string, config: ConsumerSettings) {
    this.name = name;
    this.#client = client;
    this.#stream = stream;
    this.#held = new HeldLeases(client.clock);
    this.#config = Object.freeze(config);
    setWorkSource(this, {
      clock: client.clock,
      closing: client.closing,
      fetch: (options = {}) => this.#fetch(options).catch(noneInOutage),
      changed: async (mark, signal) => {
        const next = await client.wait<number>(this.#request("consumer.changed", mark), [signal]);
        return next === INTERRUPTED ? undefined : next;
      },
      watchDeletions: (listener) => {
        this.#deletionListeners.add(listener);
        return () => this.#deletionListeners.delete(listener);
      },
    });
  }

  get config(): Readonly<ConsumerSettings> {
    return this.#config;
  }

  async fetch(options?: FetchOptions): Promise<Delivery[]> {
    checkOptions(options, FETCH_RULES, "the options of fetch");
    return this.#fetch({ ...options });
  }

  consume(options?: { signal?: AbortSignal }): AsyncIterable<Delivery> {
    checkOptions(options, { signal: signalRule }, "the options of consume");
    return { [Symbol.asyncIterator]: () => this.#loop(options?.signal) };
  }

  work(handler: WorkHandler, options?: WorkOptions): Promise<void> {
    return work([this], handler, options);
  }

  drained(options?: { signal?: AbortSignal }): Promise<void> {
    return drained(this, this.#client.clock, options);
  }

  async reset(deliver?: ConsumerSettings["deliver"]): Promise<void> {
    this.setConfig(await this.#client.call(this.#request("consumer.reset", deliver)));
  }

  state(): Promise<ConsumerState> {
    return this.#client.call(this.#request("consumer.state"));
  }

  unsettled(options?: UnsettledOptions): AsyncIterable<Unsettled> {
    return listUnsettled(options, () => (request) => this.#client.call(this.#request("consumer.unsettled", request)));
  }

  async retry(seq: number): Promise<boolean> {
    checkRetry(seq);
    return this.#client.call(this.#request("consumer.retry", seq));
  }

  noteDeleted(seqs: Set<number>): void {
    for (const listener of this.#deletionListeners) listener((seq) => seqs.has(seq));
  }

  setConfig(config: ConsumerSettings | undefined): void {
    if (config) this.#config = Object.freeze(config);
  }

  /** Asks for the config again, since another opener may have changed it. */
  refresh(): void {
    this.#tell<ConsumerSettings>(this.#request("consumer.describe"), (config) => this.setConfig(config));
  }

  /** Tells a new holder which deliveries are still being worked on here, so that it does not give them to another. */
  resumeLeases(): void {
    const leases = this.#held.list();
    if (leases.length > 0) this.#tell(this.#request("consumer.resumeLeases", leases));
  }

  /** Tells the holder which deliveries were left unanswered at a close. Any others never reached a worker. */
  abandonLeases(): void {
    const leases = this.#held.list();
    if (leases.length > 0) this.#tell(this.#request("consumer.abandonLeases", leases));
  }

  /** Renews a lease, unless the renewal that was sent at `sentAt` covers that. Returns when the last one was sent. */
  renew(lease: Lease, sentAt: number): number {
    if (this.#held.has(lease)) this.#held.start(lease, this.#config);
    const now = this.#client.clock.now();
    const slackMs = Math.floor(this.#config.ackWaitMs / RENEWALS_PER_LEASE);
    if (Math.abs(now - sentAt) <= slackMs) return sentAt;
    this.#client.calls.renew([this.#stream.id, this.name, lease, slackMs]);
    return now;
  }

  /** Sends a worker's reply. Its promise does not have to be awaited. */
  reply(lease: Lease, subject: string, reply: Reply, detail?: unknown): Promise<void> {
    const stored = this.#client.call<void>(this.#request("consumer.reply", lease, subject, reply, detail));
    stored.then(() => this.#held.end(lease), ignore);
    return stored;
  }

  async #fetch({ signal, waitMs = 0, ...options }: FetchOptions): Promise<Delivery[]> {
    const client = this.#client;
    if (client.isClosing) throw closedError();
    const deadline = client.clock.now() + waitMs;
    for (let leftMs = waitMs; ; leftMs = Math.min(waitMs, Math.max(0, deadline - client.clock.now()))) {
      const request = this.#request("consumer.fetch", { ...options, waitMs: leftMs });
      const fetched = await client.wait<Fetched[]>(request, [signal], this.#late());
      if (fetched !== INTERRUPTED) return fetched.map((each) => this.#deliver(each));
      signal?.throwIfAborted();
      if (client.isClosing) return [];
    }
  }

  #deliver([message, lease]: Fetched, acks?: AckRepeater): Delivery {
    this.#held.start(lease, this.#config);
    return new SharedDelivery(message, lease, this, acks);
  }

  /** Deals with deliveries that cross an abort or a close. Without acks they are settled, so they must be handed over. */
  #late(): LateResult<Fetched[]> {
    if (this.#config.ack === "none") return { take: (fetched) => (fetched.length > 0 ? fetched : INTERRUPTED) };
    const take = (fetched: Fetched[]): typeof INTERRUPTED => {
      for (const [{ subject }, lease] of fetched) {
        // If the holder goes meanwhile, the next must not take these for the deliveries of a dead worker.
        this.#held.start(lease, this.#config);
        const request = this.#request("consumer.reply", lease, subject, "release");
        this.#client.calls.call(request).then(() => this.#held.end(lease), ignore);
      }
      return INTERRUPTED;
    };
    return { waitMs: LATE_DELIVERIES_MS, take };
  }

  /** The holder reads ahead. This asks it for one message at a time, so no lease runs on one that only waits its turn. */
  #loop(signal: AbortSignal | undefined): AsyncIterator<Delivery> {
    const client = this.#client;
    const stop = new AbortController();
    const acks = new AckRepeater(client.clock, signal, client.closing);
    let isFirst = true;
    const finish = async (): Promise<IteratorResult<Delivery>> => {
      if (!stop.signal.aborted && --this.#loops === 0) this.#tell(this.#request("consumer.endLoops"));
      stop.abort();
      return DONE;
    };
    const next = async (): Promise<IteratorResult<Delivery>> => {
      try {
        while (!stop.signal.aborted && !signal?.aborted) {
          if (client.isClosing) throw closedError();
          const fetched = await client
            .wait<Fetched[]>(this.#request("consumer.next"), [signal, stop.signal], this.#late())
            .catch(noneInOutage);
          isFirst = false;
          if (fetched !== INTERRUPTED && fetched.length > 0)
            return { value: this.#deliver(fetched[0], acks), done: false };
        }
      } catch (error) {
        await finish();
        if (!signal?.aborted && (isFirst || codeOf(error) !== "CLOSED")) throw error;
      }
      return finish();
    };
    this.#loops++;
    return { next, return: finish };
  }

  /** Makes a call that the application is not waiting for. If it fails, so will the application's next. */
  #tell<T>(request: Request, then: (result: T) => void = ignore): void {
    this.#client.calls.tell(request, then);
  }

  #request(method: Method, ...args: unknown[]): Request {
    return [method, this.#stream.name, this.#stream.id, this.name, ...args];
  }
}

class SharedDelivery extends StoredMessage implements Delivery {
  declare deliveryCount: number;
  readonly #lease: Lease;
  readonly #consumer: SharedConsumer;
  readonly #acks: AckRepeater | undefined;
  #renewedAt = Number.NEGATIVE_INFINITY;

  constructor(message: Fetched[0], lease: Lease, consumer: SharedConsumer, acks: AckRepeater | undefined) {
    super(message.seq, message.subject, message.timestamp, message.data, message.tombstone, message.batchLastSeq);
    Object.assign(this, message);
    this.#lease = lease;
    this.#consumer = consumer;
    this.#acks = acks;
  }

  ack(): Promise<void> {
    const ack = (): Promise<void> => this.#consumer.reply(this.#lease, this.subject, "ack");
    return this.#acks ? this.#acks.repeat(ack(), ack) : ack();
  }

  nak(options?: number | NakOptions): Promise<void> {
    return this.#consumer.reply(this.#lease, this.subject, "nak", options);
  }

  release(options?: ReleaseOptions): Promise<void> {
    return this.#consumer.reply(this.#lease, this.subject, "release", options);
  }

  term(reason?: string): Promise<void> {
    return this.#consumer.reply(this.#lease, this.subject, "term", reason);
  }

  working(): void {
    this.#renewedAt = this.#consumer.renew(this.#lease, this.#renewedAt);
  }
}

function noneInOutage(error: unknown): never[] {
  if (error instanceof Outage) return [];
  throw error;
}

function ignore(): void {}
