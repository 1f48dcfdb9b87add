// The holder's open store, with what the connections of all its clients share.

import type { Consumer } from "../../api/consumer.js";
import type { Stream } from "../../api/stream.js";
import { asUncertain } from "../../disk/files.js";
import type { Append, CallId, Leases, LocalStreamBackend } from "../../local/backend.js";
import type { LocalStore } from "../../local/local-store.js";
import { closedError, codeOf, quote, StoreError } from "../../message/errors.js";
import { checkName } from "../../message/names.js";
import { malformed } from "../../util/bytes.js";
import { Coalescer } from "../../util/coalescer.js";
import { sameJson } from "../../util/same-json.js";
import { Semaphore } from "../../util/semaphore.js";
import type { PublicStream } from "../env.js";
import type { RunOutcome } from "../wire/protocol.js";
import { asError } from "../wire/values.js";
import { ProgressReports } from "./cursors.js";

/** What the holder tells its store and streams. */
interface Hosting {
  publicStream: PublicStream;
  syncsAtIntervals: boolean;
  consumersMayStart: Promise<void>;
  /** Resolves when the renewals that clients have sent so far have been read. */
  readRenewals(): Promise<void>;
  announceChange(stream: string): void;
}

/** One open stream. */
export class HostedStream {
  /** The public object, which checks a client's arguments as it would an application's. */
  readonly stream: Stream;
  readonly backend: LocalStreamBackend;
  readonly progress: ProgressReports;
  readonly readRenewals: Hosting["readRenewals"];
  /** With interval sync, a run of this writes the appends that have been acknowledged, so that a kill cannot lose them. */
  readonly #writes: Coalescer | undefined;
  readonly #consumers = new Map<string, Consumer>();
  /** Keeps a consumer from being deleted between the check that it exists and its opening, which would create it. */
  readonly #consumerChanges = new Semaphore();
  readonly #consumersMayStart: Promise<void>;

  constructor(
    stream: Stream,
    backend: LocalStreamBackend,
    { consumersMayStart, readRenewals, syncsAtIntervals }: Hosting,
  ) {
    this.stream = stream;
    this.backend = backend;
    this.progress = new ProgressReports(backend);
    this.readRenewals = readRenewals;
    this.#consumersMayStart = consumersMayStart;
    if (syncsAtIntervals) this.#writes = new Coalescer(() => backend.drain());
  }

  /** A client outlives its holder, so it is not told of an append that is only in the holder's memory. */
  written<T>(append: Promise<T>): Promise<T> {
    const writes = this.#writes;
    if (!writes) return append;
    return append.then(async (result) => {
      await writes.next().catch((error) => {
        throw codeOf(error) === "CLOSED" ? error : asUncertain(error, "appending");
      });
      return result;
    });
  }

  /** Carries out a run of appends, whose numbers rise from that of `callId`. It starts them all before it returns. */
  appendEach(appends: Append[], callId: CallId): Promise<RunOutcome> {
    if (!Array.isArray(appends)) throw malformed("a run is not a list");
    const together = callId.isRepeat ? undefined : this.backend.appendRun(appends, callId);
    if (together) return this.written(together).then(({ firstSeq }) => firstSeq);
    const { client, call, answered, isRepeat } = callId;
    const outcomes = appends.map(async (append, at) => {
      try {
        const own = { client, call: call + at, answered, isRepeat };
        const result = await this.written(this.backend.append(append.subject, append.data, append.options, own));
        return result.duplicate ? result : result.seq;
      } catch (error) {
        return asError(error);
      }
    });
    return Promise.all(outcomes).then((all) => {
      // If the holder is handing the store over, this makes the client repeat the run.
      for (const outcome of all) if (outcome instanceof Error && codeOf(outcome) === "CLOSED") throw outcome;
      return all;
    });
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
      this.leasesOf(name).expireAfter(this.readRenewals);
      const consumer = await this.stream.consumer(name);
      this.#consumers.set(name, consumer);
      return consumer;
    };
    return this.#consumers.get(name) ?? this.#consumerChanges.run(open);
  }

  /** Throws unless the consumer exists. */
  leasesOf(name: string): Leases {
    this.backend.closing.throwIfAborted();
    const leases = this.backend.leasesOf(name);
    if (leases) return leases;
    const problem = `The consumer ${quote(name)} of the stream ${quote(this.stream.name)} has been deleted or damaged`;
    throw new StoreError("NOT_FOUND", `${problem}. Open it again with stream.consumer().`);
  }
}

export class HostedStore {
  readonly store: LocalStore;
  readonly #hosting: Hosting;
  /** By id. */
  readonly #streams = new Map<string, HostedStream>();

  constructor(store: LocalStore, hosting: Hosting) {
    this.store = store;
    this.#hosting = hosting;
  }

  /** Returns the stream with this id, if it is open. */
  get(id: string): HostedStream | undefined {
    return this.#streams.get(id);
  }

  /** Opens the stream that has this name now. */
  async open(name: string): Promise<HostedStream> {
    checkName(name, "stream");
    const backend = await this.store.stream(name);
    const stream = this.#hosting.publicStream(this.store, backend);
    const known = this.#streams.get(stream.id);
    if (known?.backend === backend) return known;
    const hosted = new HostedStream(stream, backend, this.#hosting);
    if (backend.closing.aborted) return hosted;
    this.#streams.set(stream.id, hosted);
    backend.closing.addEventListener("abort", () => this.#streams.delete(stream.id));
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
      if (!sameJson(before, config())) this.#hosting.announceChange(name);
    }
  }
}
