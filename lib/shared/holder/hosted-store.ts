// The holder's open store, with what the connections of all its clients share.

import type { Consumer } from "../../api/consumer.js";
import type { Stream } from "../../api/stream.js";
import type { Leases } from "../../consumer/delivery/leases.js";
import type { LocalStore } from "../../local/local-store.js";
import type { WritableStream } from "../../local/writable-stream.js";
import { closedError, codeOf, quote, StoreError } from "../../message/errors.js";
import { Coalescer } from "../../util/coalescer.js";
import { sameJson } from "../../util/same-json.js";
import { Semaphore } from "../../util/semaphore.js";
import { ProgressReports } from "./progress-reports.js";

/** One open stream. */
export class HostedStream {
  readonly stream: Stream;
  readonly runtime: WritableStream;
  /** With interval sync, a run of this writes the appends that have been acknowledged, so that a kill cannot lose them. */
  readonly writes: Coalescer | undefined;
  readonly progress: ProgressReports;
  readonly #consumers = new Map<string, Consumer>();
  /** Keeps a consumer from being deleted between the check that it exists and its opening, which would create it. */
  readonly #consumerChanges = new Semaphore();
  readonly #consumersMayStart: Promise<void>;

  constructor(stream: Stream, runtime: WritableStream, consumersMayStart: Promise<void>) {
    this.stream = stream;
    this.runtime = runtime;
    this.progress = new ProgressReports(runtime.log);
    this.#consumersMayStart = consumersMayStart;
    if (runtime.log.env.syncIntervalMs !== undefined) this.writes = new Coalescer(() => runtime.queue.drain());
  }

  /** Runs something that opens or deletes a consumer. Such calls start in the order in which they are made. */
  async withConsumers<T>(name: string, work: () => Promise<T>): Promise<T> {
    await this.#consumersMayStart;
    return this.#consumerChanges.run(() => work().finally(() => this.#consumers.delete(name)));
  }

  /** Returns a consumer that exists. */
  async consumer(name: string): Promise<Consumer> {
    await this.#consumersMayStart;
    const open = async (): Promise<Consumer> => {
      this.leasesOf(name);
      const consumer = await this.stream.consumer(name);
      this.#consumers.set(name, consumer);
      return consumer;
    };
    return this.#consumers.get(name) ?? this.#consumerChanges.run(open);
  }

  /** Throws unless the consumer exists. */
  leasesOf(name: string): Leases {
    this.runtime.closing.throwIfAborted();
    const leases = this.runtime.consumers.leasesOf(name);
    if (leases) return leases;
    const problem = `The consumer ${quote(name)} of the stream ${quote(this.stream.name)} has been deleted or damaged`;
    throw new StoreError("NOT_FOUND", `${problem}. Open it again with stream.consumer().`);
  }
}

export class HostedStore {
  readonly store: LocalStore;
  readonly #consumersMayStart: Promise<void>;
  readonly #announceChange: (stream: string) => void;
  /** By id. */
  readonly #streams = new Map<string, HostedStream>();

  constructor(store: LocalStore, consumersMayStart: Promise<void>, announceChange: (stream: string) => void) {
    this.store = store;
    this.#consumersMayStart = consumersMayStart;
    this.#announceChange = announceChange;
  }

  /** Returns the stream with this id, if it is open. */
  get(id: string): HostedStream | undefined {
    return this.#streams.get(id);
  }

  /** Opens the stream that has this name now. */
  async open(name: string): Promise<HostedStream> {
    const { stream, runtime } = await this.store.existing(name);
    const known = this.#streams.get(stream.id);
    if (known?.runtime === runtime) return known;
    const hosted = new HostedStream(stream, runtime, this.#consumersMayStart);
    if (runtime.closing.aborted) return hosted;
    this.#streams.set(stream.id, hosted);
    runtime.closing.addEventListener("abort", () => this.#streams.delete(stream.id));
    return hosted;
  }

  /** Opens a stream that a client has had open. If it has been deleted since, that is `CLOSED`, as in any store. */
  async reopen(name: string, id: string): Promise<HostedStream> {
    const hosted = await this.open(name).catch((error) => {
      throw codeOf(error) === "NOT_FOUND" ? closedError() : error;
    });
    if (hosted.stream.id !== id) throw closedError();
    return hosted;
  }

  /** Runs `work`, and tells every client if a config of the stream is different afterwards. */
  async changing<T>(name: string, config: () => unknown, work: () => Promise<T>): Promise<T> {
    const before = config();
    try {
      return await work();
    } finally {
      if (!sameJson(before, config())) this.#announceChange(name);
    }
  }
}
