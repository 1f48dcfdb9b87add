// What each method of the protocol does in the holder. One service belongs to one connection.

import type { StreamConfig } from "../../api/config.js";
import type { Consumer, ConsumerConfig } from "../../api/consumer.js";
import type { AppendOptions, Data, NewMessage, RestoredMessage } from "../../api/message.js";
import type { BatchOptions } from "../../api/producer.js";
import type { PurgeOptions } from "../../api/stream.js";
import type { WrappedKey } from "../../crypto/secret.js";
import {
  type Append,
  type CallId,
  checkConfig,
  checkDelete,
  type Lease,
  ownerOf,
  type RestoreOptions,
} from "../../local/backend.js";
import { codeOf } from "../../message/errors.js";
import { checkName } from "../../message/names.js";
import { checkOptions, checkValue, text } from "../../message/options.js";
import { PAGE_RULES, type PageRequest as UnsettledRequest } from "../../queue/unsettled.js";
import type { Method, Renewal, Reply, StreamDescription } from "../wire/protocol.js";
import { Cursors, type PageRequest, type TellRemoval } from "./cursors.js";
import type { HostedStore, HostedStream } from "./hosted-store.js";
import { type TellDeletion, Workers } from "./workers.js";

/** What a method needs to know of its call. */
export interface CallContext {
  readonly callId: CallId;
  /** It aborts when the client cancels the call or goes. */
  readonly signal: AbortSignal;
}

/** The arguments are whatever the client sent, and the functions that they are passed to check them. */
type Handler<Target> = (target: Target, call: CallContext, ...args: never[]) => unknown;

export class Service {
  readonly #client: string;
  readonly #hosted: HostedStore;
  readonly #cursors: Cursors;
  readonly #workers: Workers;
  /** What `end` does with the client's leases. Unless the client has said otherwise, its workers are taken to be dead. */
  #leasesAtEnd: "interrupt" | "giveBack" | "keep" = "interrupt";
  #hasResumedLeases = false;
  #writeBehindStops = 0;

  constructor(client: string, hosted: HostedStore, tellRemoval: TellRemoval, tellDeletion: TellDeletion) {
    this.#workers = new Workers(tellDeletion);
    this.#client = client;
    this.#cursors = new Cursors(tellRemoval);
    this.#hosted = hosted;
  }

  get holdsLeases(): boolean {
    return this.#workers.holdsLeases;
  }

  get hasResumedLeases(): boolean {
    return this.#hasResumedLeases;
  }

  renew([streamId, name, lease, slackMs]: Renewal): void {
    const hosted = this.#hosted.get(streamId);
    if (hosted) this.#workers.renew(hosted, name, lease, slackMs);
  }

  /** Starts a call, and returns its result or the promise of it. `stream` is undefined for a method of the store. */
  perform(method: Method, stream: HostedStream | undefined, call: CallContext, args: unknown[]): unknown {
    const handlers: Partial<Record<Method, Handler<never>>> = stream ? this.#ofStream : this.#ofStore;
    const handler = handlers[method];
    if (handler) return Reflect.apply(handler, undefined, [stream ?? this.#hosted, call, ...args]);
    // Every other method is passed on as it is, with whatever arguments it has.
    const [kind, name] = method.split(".");
    if (kind === "consumer" && stream) return this.#toConsumer(stream, name, args);
    return invoke(stream?.stream ?? this.#hosted.store, name, args);
  }

  /** Makes `end` leave the leases running. */
  keepLeases(): void {
    this.#leasesAtEnd = "keep";
  }

  /** Lets go of what the client held. */
  end(): void {
    this.#cursors.forgetAll();
    while (this.#writeBehindStops > 0) this.#stopWriteBehind(false);
    this.#workers.stopWatching();
    if (this.#leasesAtEnd !== "keep") this.#workers.endAll(this.#leasesAtEnd);
  }

  /** A client that has followed a takeover may end a stop that the last holder began. */
  #stopWriteBehind(isStopped: boolean): void {
    if (!isStopped && this.#writeBehindStops === 0) return;
    this.#writeBehindStops += isStopped ? 1 : -1;
    this.#hosted.store.stopWriteBehind(isStopped);
  }

  readonly #ofStore: Partial<Record<Method, Handler<HostedStore>>> = {
    "store.stream": openStream,
    "store.configure": openStream,
    "store.endRead": (_, __, id: number) => this.#cursors.forget(id),
    "store.find": (hosted, _, name: string) => findStream(hosted, name),
    "store.deleteStream": async (hosted, { callId }, name: string, id: string) => {
      checkName(name, "stream");
      // A repeat must spare a stream that another client has since created under the same name.
      if (!callId.isRepeat || (await findStream(hosted, name)) === id) return hosted.store.deleteStream(name);
      return true;
    },
    "store.saveKey": ({ store }, _, wrapped: WrappedKey) => store.saveKey(() => wrapped),
    "store.stopWriteBehind": (_, __, isStopped: boolean) => this.#stopWriteBehind(isStopped),
    "store.leasesResumed": () => {
      this.#hasResumedLeases = true;
    },
    "store.leave": (hosted, _, ids: string[]) => {
      for (const id of ids) hosted.get(id)?.backend.forgetClient(this.#client);
      // The client has abandoned the deliveries that it had, so the others never reached it.
      this.#leasesAtEnd = "giveBack";
      this.end();
    },
  };

  readonly #ofStream: Partial<Record<Method, Handler<HostedStream>>> = {
    "stream.append": (hosted, { callId }, subject: string, data: Data, options?: AppendOptions) =>
      hosted.written(hosted.backend.append(subject, data, options, callId)),
    "stream.appendEach": (hosted, { callId }, appends: Append[]) => hosted.appendEach(appends, callId),
    "stream.appendBatch": (hosted, { callId }, messages: NewMessage[], options?: BatchOptions) =>
      hosted.written(hosted.backend.appendBatch(messages, options, callId)),
    "stream.restore": (hosted, { callId }, messages: RestoredMessage[], options?: RestoreOptions) =>
      hosted.written(hosted.backend.restore(messages, options, callId)),
    "stream.delete": ({ backend }, { callId }, seq: number, options?: { erase?: boolean }) => {
      checkDelete(seq, options);
      return backend.delete(seq, options, callId);
    },
    "stream.purge": ({ backend }, { callId }, options: PurgeOptions) => backend.purge(options, callId),
    "stream.describe": describe,
    "stream.update": async (hosted, _, config: StreamConfig) => {
      const { stream } = hosted;
      await this.#hosted.changing(
        stream.name,
        () => stream.config,
        () => stream.update(config),
      );
      return describe(hosted);
    },
    "stream.claim": ({ backend }, _, id: string) => {
      checkValue(id, text(1, 1024), "producer's id");
      return backend.raiseEpoch(id);
    },
    "stream.page": (hosted, { signal }, ...args: PageRequest) => this.#cursors.next(hosted, signal, ...args),
    "stream.follow": (hosted, { signal }, ...args: PageRequest) => this.#cursors.next(hosted, signal, ...args),
    "stream.consumer": (hosted, _, name: string, config: ConsumerConfig) =>
      hosted.withConsumers(name, async () => {
        const consumer = await this.#changingConsumer(hosted, name, () => hosted.stream.consumer(name, config));
        return consumer.config;
      }),
    "stream.deleteConsumer": (hosted, { callId }, name: string) =>
      // The client has seen that the consumer exists, so if a repeat finds none, it was the first attempt that deleted it.
      hosted.withConsumers(name, async () => (await hosted.stream.deleteConsumer(name)) || callId.isRepeat),
    "stream.unschedule": async ({ stream }, { callId }, name: string) =>
      // As with a consumer, the client has seen that the schedule exists.
      (await stream.unschedule(name)) || Boolean(callId.isRepeat),
    "consumer.describe": ({ backend }, _, name: string) => backend.leasesOf(name)?.config(),
    "consumer.reset": async (hosted, _, name: string, ...args: Parameters<Consumer["reset"]>) => {
      const consumer = await hosted.consumer(name);
      await this.#changingConsumer(hosted, name, () => consumer.reset(...args));
      return consumer.config;
    },
    "consumer.fetch": (hosted, { signal }, name: string, options: Parameters<Consumer["fetch"]>[0]) =>
      this.#workers.fetch(hosted, name, options, signal),
    "consumer.next": (hosted, { signal }, name: string) => this.#workers.next(hosted, name, signal),
    "consumer.changed": async (hosted, { signal }, name: string, mark: number | undefined) =>
      ownerOf(await hosted.consumer(name)).changed(mark, signal),
    "consumer.unsettled": async (hosted, _, name: string, request: UnsettledRequest) => {
      checkOptions(request, PAGE_RULES, "the request for a page");
      return ownerOf(await hosted.consumer(name)).unsettledPage(request);
    },
    "consumer.endLoops": (hosted, _, name: string) => this.#workers.endLoops(hosted, name),
    "consumer.reply": (hosted, _, name: string, lease: Lease, subject: string, reply: Reply, detail: unknown) =>
      this.#workers.reply(hosted, name, lease, subject, reply, detail),
    "consumer.resumeLeases": (hosted, _, name: string, leases: Lease[]) =>
      this.#workers.resumeLeases(hosted, name, leases),
    "consumer.abandonLeases": (hosted, _, name: string, leases: Lease[]) =>
      this.#workers.abandonLeases(hosted, name, leases),
  };

  async #toConsumer(hosted: HostedStream, method: string, [name, ...args]: unknown[]): Promise<unknown> {
    return invoke(await hosted.consumer(String(name)), method, args);
  }

  #changingConsumer<T>(hosted: HostedStream, name: string, work: () => Promise<T>): Promise<T> {
    return this.#hosted.changing(hosted.stream.name, () => hosted.backend.leasesOf(name)?.config(), work);
  }
}

function invoke(target: object, method: string, args: unknown[]): unknown {
  return Reflect.apply(Reflect.get(target, method), target, args);
}

function describe({ stream: { name, id, config } }: HostedStream): StreamDescription {
  return { name, id, config };
}

async function openStream(
  hosted: HostedStore,
  _: CallContext,
  name: string,
  config: StreamConfig,
  configIfNew?: StreamConfig,
) {
  const existing = await hosted.open(name).catch((error) => {
    if (!configIfNew || codeOf(error) !== "NOT_FOUND") throw error;
  });
  await hosted.changing(
    name,
    () => existing?.stream.config,
    () => hosted.store.stream(name, checkConfig(config), configIfNew && checkConfig(configIfNew)),
  );
  return describe(await hosted.open(name));
}

/** Returns the stream's id, "" if it is too damaged to open, or undefined if there is no such stream. */
async function findStream(hosted: HostedStore, name: string): Promise<string | undefined> {
  checkName(name, "stream");
  if (!(await hosted.store.hasStream(name))) return undefined;
  return hosted.open(name).then(
    ({ stream }) => stream.id,
    (error) => (codeOf(error) === "CLOSED" ? Promise.reject(error) : ""),
  );
}
