// A consumer of a shared store. Its state is with the holder, and its workers may be in any number of processes.

import type {
  Consumer,
  ConsumerConfig,
  ConsumerState,
  Delivery,
  NakOptions,
  WorkHandler,
  WorkOptions,
} from "../../api/consumer.js";
import type { Lease } from "../../local/backend.js";
import { closedError, codeOf } from "../../message/errors.js";
import { StoredMessage } from "../../message/message.js";
import { checkOptions, signal as signalRule } from "../../message/options.js";
import { drained } from "../../queue/drained.js";
import { FETCH_RULES, type ReleaseOptions } from "../../queue/rules.js";
import { work } from "../../queue/work.js";
import { HeldLeases } from "../wire/leases.js";
import {
  type Fetched,
  INTERRUPTED,
  type Method,
  type Reply,
  type Request,
  type StreamAddress,
} from "../wire/protocol.js";
import { Outage } from "./calls.js";
import type { Client } from "./client.js";

type FetchOptions = NonNullable<Parameters<Consumer["fetch"]>[0]>;

const DONE = { value: undefined, done: true } as const;

export class SharedConsumer implements Consumer {
  readonly name: string;
  readonly #client: Client;
  readonly #stream: StreamAddress;
  readonly #held: HeldLeases;
  #config: Readonly<ConsumerConfig>;
  #loops = 0;

  constructor(client: Client, stream: StreamAddress, name: string, config: ConsumerConfig) {
    this.name = name;
    this.#client = client;
    this.#stream = stream;
    this.#held = new HeldLeases(client.clock);
    this.#config = Object.freeze(config);
  }

  get config(): Readonly<ConsumerConfig> {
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
    const self = this;
    const source = {
      get config() {
        return self.config;
      },
      closing: this.#client.closing,
      fetch: (fetchOptions: FetchOptions = {}) => this.#fetch(fetchOptions).catch(noneInOutage),
    };
    return work(source, this.#client.clock, handler, options);
  }

  drained(options?: { signal?: AbortSignal }): Promise<void> {
    return drained(this, this.#client.clock, options);
  }

  async reset(deliver?: ConsumerConfig["deliver"]): Promise<void> {
    this.setConfig(await this.#client.call(this.#request("consumer.reset", deliver)));
  }

  state(): Promise<ConsumerState> {
    return this.#client.call(this.#request("consumer.state"));
  }

  setConfig(config: ConsumerConfig | undefined): void {
    if (config) this.#config = Object.freeze(config);
  }

  /** Asks for the config again, since another opener may have changed it. */
  refresh(): void {
    this.#tell<ConsumerConfig>(this.#request("consumer.describe"), (config) => this.setConfig(config));
  }

  /** Tells a new holder which deliveries are still being worked on here, so that it does not give them to another. */
  resumeLeases(): void {
    const leases = this.#held.list();
    if (leases.length > 0) this.#tell(this.#request("consumer.reclaim", leases));
  }

  /** Sends a worker's reply. Its promise does not have to be awaited. */
  reply(lease: Lease, subject: string, reply: Reply, detail?: unknown): Promise<void> {
    if (reply === "working" && this.#held.has(lease)) this.#held.start(lease, this.#config);
    const stored = this.#client.call<void>(this.#request("consumer.reply", lease, subject, reply, detail));
    stored.then(() => reply !== "working" && this.#held.end(lease), ignore);
    return stored;
  }

  async #fetch({ signal, waitMs = 0, ...options }: FetchOptions): Promise<Delivery[]> {
    const client = this.#client;
    if (client.isClosing) throw closedError();
    const deadline = client.clock.now() + waitMs;
    for (let leftMs = waitMs; ; leftMs = Math.min(waitMs, Math.max(0, deadline - client.clock.now()))) {
      const request = this.#request("consumer.fetch", { ...options, waitMs: leftMs });
      const fetched = await client.wait<Fetched[]>(request, [signal], (late) => this.#giveBack(late));
      if (fetched !== INTERRUPTED) return fetched.map((each) => this.#deliver(each));
      signal?.throwIfAborted();
      if (client.isClosing) return [];
    }
  }

  #deliver([message, lease]: Fetched): Delivery {
    this.#held.start(lease, this.#config);
    return new SharedDelivery(message, lease, this);
  }

  #giveBack(fetched: Fetched[]): void {
    const leases = fetched.map(([, lease]) => lease);
    if (leases.length > 0) this.#tell(this.#request("consumer.giveBack", leases));
  }

  /** The holder reads ahead. This asks it for one message at a time, so no lease runs on one that only waits its turn. */
  #loop(signal: AbortSignal | undefined): AsyncIterator<Delivery> {
    const client = this.#client;
    const stop = new AbortController();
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
            .wait<Fetched[]>(this.#request("consumer.next"), [signal, stop.signal], (late) => this.#giveBack(late))
            .catch(noneInOutage);
          isFirst = false;
          if (fetched !== INTERRUPTED && fetched.length > 0) return { value: this.#deliver(fetched[0]), done: false };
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

  constructor(message: Fetched[0], lease: Lease, consumer: SharedConsumer) {
    super(message.seq, message.subject, message.timestamp, message.data, message.tombstone, message.batchLastSeq);
    Object.assign(this, message);
    this.#lease = lease;
    this.#consumer = consumer;
  }

  ack(): Promise<void> {
    return this.#consumer.reply(this.#lease, this.subject, "ack");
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
    void this.#consumer.reply(this.#lease, this.subject, "working");
  }
}

function noneInOutage(error: unknown): never[] {
  if (error instanceof Outage) return [];
  throw error;
}

function ignore(): void {}
