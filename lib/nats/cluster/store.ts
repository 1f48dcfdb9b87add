import type { StreamInfo } from "@nats-io/jetstream";
import type { Bucket, BucketConfig } from "../../api/bucket.js";
import type { StreamConfig } from "../../api/config.js";
import type { MessageStore } from "../../api/store.js";
import type { MessageStream } from "../../api/stream.js";
import { Buckets } from "../../kv/buckets.js";
import { quote } from "../../message/errors.js";
import { checkName } from "../../message/names.js";
import { checkValue, integer, object, rule } from "../../message/options.js";
import { checkConfig } from "../../policy/config.js";
import { Connection } from "./connection.js";
import { REFUSED, refuseOptions } from "./errors.js";
import { Remote } from "./remote.js";
import { blankConfig, withChanges } from "./settings.js";
import { NatsStream } from "./stream.js";

/** Options of `NatsStore.connect`. */
export interface NatsStoreOptions {
  /** Such as `"nats://10.0.0.5:4222"`. There is no default. */
  servers: string | string[];
  /** For the streams that it creates. Default 1. */
  replicas?: number;
  /** How long an answer may take before the call fails with `IO`. Default 5,000. */
  requestTimeoutMs?: number;
  /** Anything else goes to the client's own `connect`: `user`, `pass`, `token`, `tls`, `authenticator` and so on. */
  [clientOption: string]: unknown;
}

// The client takes an empty address for its default one.
const isAddress = (value: unknown): boolean =>
  typeof value === "string" && /^[^\s:/@]|^::/.test(value.replace(/^.*(:\/\/|@)/, ""));
const SERVERS = rule('an address such as "nats://10.0.0.5:4222", or several in an array', (value) => {
  const all = [value].flat();
  return all.length > 0 && all.every(isAddress);
});
const SERVER_SIDE = "That is for the servers' own config, so leave it out";
const FILE_STORE_OPTIONS = {
  sync: SERVER_SIDE,
  encryption: SERVER_SIDE,
  cacheBytes: SERVER_SIDE,
  compression: "Set it on each stream",
  readOnly: "Connect as a user who may not write",
  now: "The servers stamp messages, so leave it out",
  onEvent: "Leave it out",
};

/** A `MessageStore` on a JetStream cluster. What JetStream cannot honour is `UNSUPPORTED` when it is asked for. */
export class NatsStore implements MessageStore {
  readonly #connection: Connection;
  readonly #replicas: number;
  readonly #streams = new Map<string, NatsStream>();
  readonly #buckets = new Buckets(this, { expiryMarkers: false, expiryTakesHistory: false, erase: false, gaps: false });
  #closing: Promise<void> | undefined;

  private constructor(connection: Connection, replicas: number) {
    this.#connection = connection;
    this.#replicas = replicas;
  }

  /** Connects through the official client, which must be installed. Needs nats-server 2.10 or later. */
  static async connect(options: NatsStoreOptions): Promise<NatsStore> {
    checkValue(options, object, "options of NatsStore.connect, which must name servers");
    const { servers, replicas = 1, requestTimeoutMs = 5000, ...clientOptions } = options;
    checkValue(servers, SERVERS, "servers");
    checkValue(replicas, integer(1, 5), "replicas");
    checkValue(requestTimeoutMs, integer(1, 2 ** 31 - 1), "requestTimeoutMs");
    refuseOptions(clientOptions, FILE_STORE_OPTIONS);
    if (clientOptions.create === false) refuseOptions({ create: true }, { create: "Look in streamNames() first" });

    const connection = await Connection.open([servers].flat(), requestTimeoutMs, clientOptions);
    try {
      connection.require(10, "NatsStore");
      await connection.requireJetStream();
    } catch (error) {
      await connection.disconnect();
      throw error;
    }
    return new NatsStore(connection, replicas);
  }

  async stream(name: string, config?: StreamConfig): Promise<MessageStream> {
    checkName(name, "stream");
    const changes = checkConfig(config);
    const connection = this.#connection;
    const doing = `opening ${quote(name)}`;
    const found = await connection.apiUnless<StreamInfo>(
      [REFUSED.streamNotFound],
      `STREAM.INFO.${name}`,
      undefined,
      doing,
    );
    const create = (): Promise<StreamInfo> => {
      const blank = blankConfig(connection, name, this.#replicas);
      return connection.api(`STREAM.CREATE.${name}`, withChanges(connection, blank, changes), doing);
    };
    const info = found ?? (await create());
    const stream = this.#streams.get(name) ?? new NatsStream(new Remote(connection, info.config));
    this.#streams.set(name, stream);
    stream.remote.config = info.config;
    if (!found) stream.publisher.startAfresh();
    if (found && Object.keys(changes).length > 0) await stream.update(changes);
    return stream;
  }

  bucket(name: string, config?: BucketConfig): Promise<Bucket> {
    return this.#buckets.open(name, config);
  }

  streamNames(): Promise<string[]> {
    return this.#connection.names("STREAM.NAMES", "streams", "listing streams");
  }

  async deleteStream(name: string): Promise<boolean> {
    checkName(name, "stream");
    await this.#streams.get(name)?.publisher.outbox.settled();
    const [verb, doing] = [`STREAM.DELETE.${name}`, `deleting ${quote(name)}`];
    return (await this.#connection.apiUnless([REFUSED.streamNotFound], verb, undefined, doing)) !== undefined;
  }

  /** Finishes pending appends, then disconnects. */
  close(): Promise<void> {
    this.#closing ??= this.#close();
    return this.#closing;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #close(): Promise<void> {
    const streams = [...this.#streams.values()];
    await Promise.all(streams.map((stream) => stream.closeProducers()));
    this.#connection.refuseNewWork();
    await Promise.all(streams.map((stream) => stream.publisher.outbox.settled()));
    await this.#connection.disconnect();
  }
}
