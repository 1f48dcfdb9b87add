// `NatsStore`: opens streams and buckets on a JetStream cluster.

import type { StreamInfo } from "@nats-io/jetstream";
import type { Bucket, BucketConfig } from "../../api/bucket.js";
import type { StreamConfig } from "../../api/config.js";
import type { MessageStore } from "../../api/store.js";
import type { MessageStream } from "../../api/stream.js";
import { Buckets, MARKER_TTL_MS } from "../../kv/buckets.js";
import { quote } from "../../message/errors.js";
import { checkName } from "../../message/names.js";
import { checkConfig } from "../../policy/config.js";
import { checkConnectOptions, type NatsStoreOptions } from "./connect-options.js";
import { Connection } from "./connection.js";
import { REFUSED } from "./errors.js";
import { Remote } from "./remote.js";
import { checkResume } from "./resume.js";
import { blankConfig, withChanges } from "./settings.js";
import { NatsStream } from "./stream.js";

/** The server raises a shorter `ttlMs` to the life of the expiry markers, unless a subject keeps only one message. */
const MARKER_TTL_WITH_HISTORY_MS = 1000;
/**
 * After it has deleted an account's last stream, the server removes two empty folders in the background. Each removal
 * can make the creation of a stream fail once.
 */
const CREATE_RETRIES = 2;

/** A `MessageStore` on a JetStream cluster. What JetStream cannot honour is `UNSUPPORTED` when it is asked for. */
export class NatsStore implements MessageStore {
  readonly #connection: Connection;
  readonly #replicas: number;
  readonly #streams = new Map<string, NatsStream>();
  readonly #buckets: Buckets;
  #closing: Promise<void> | undefined;

  private constructor(connection: Connection, replicas: number) {
    this.#connection = connection;
    this.#replicas = replicas;
    this.#buckets = new Buckets(
      {
        stream: async (name, config = {}) =>
          this.stream(name, withMarkerLife(config, (await this.stream(name)).config)),
        openOrCreate: (name, config) => this.#open(name, {}, withMarkerLife(config, config)),
      },
      {
        expiryMarkers: connection.isAtLeast(11),
        expiryTakesHistory: false,
        erase: false,
        checkResume: (stream, from) => checkResume(stream as NatsStream, from),
      },
    );
  }

  /** Connects through the official client, which must be installed. Needs nats-server 2.10 or later. */
  static async connect(options: NatsStoreOptions): Promise<NatsStore> {
    const { replicas, ...settings } = checkConnectOptions(options);
    const connection = await Connection.open(settings);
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
    return this.#open(name, changes, changes);
  }

  bucket(name: string, config?: BucketConfig): Promise<Bucket> {
    return this.#buckets.open(name, config);
  }

  streamNames(): Promise<string[]> {
    return this.#connection.names("STREAM.NAMES", "streams", "listing streams");
  }

  async deleteStream(name: string): Promise<boolean> {
    checkName(name, "stream");
    await this.#streams.get(name)?.publisher.outbox.outcomes();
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

  async #open(name: string, changes: StreamConfig, configIfNew: StreamConfig): Promise<MessageStream> {
    const connection = this.#connection;
    const doing = `opening ${quote(name)}`;
    const absent = [REFUSED.streamNotFound];
    const found = await connection.apiUnless<StreamInfo>(absent, `STREAM.INFO.${name}`, undefined, doing);
    const info = found ?? (await this.#create(name, configIfNew, doing));
    if (!info) return this.#open(name, changes, configIfNew);
    const stream = this.#streams.get(name) ?? new NatsStream(new Remote(connection, info.config), this);
    this.#streams.set(name, stream);
    stream.remote.config = info.config;
    if (!found) stream.publisher.startAfresh();
    if (found && Object.keys(changes).length > 0) await stream.update(changes);
    return stream;
  }

  async #close(): Promise<void> {
    const streams = [...this.#streams.values()];
    await Promise.all(streams.map((stream) => stream.closeProducers()));
    await this.#connection.refuseNewWork();
    await Promise.all(streams.map((stream) => stream.publisher.outbox.outcomes()));
    await this.#connection.disconnect();
  }

  /** Returns undefined if another opener has just created the stream, with other settings. */
  async #create(name: string, changes: StreamConfig, doing: string): Promise<StreamInfo | undefined> {
    const connection = this.#connection;
    const config = withChanges(connection, blankConfig(connection, name, this.#replicas), changes);
    const call = [`STREAM.CREATE.${name}`, config, doing] as const;
    for (let retries = 0; retries < CREATE_RETRIES; retries++) {
      const info = await connection.apiUnless<StreamInfo>([REFUSED.createFailed, REFUSED.streamExists], ...call);
      if (info) return info;
    }
    return connection.apiUnless([REFUSED.streamExists], ...call);
  }
}

/** Gives a bucket's expiry markers the life that suits a new history, unless its owner has chosen one. */
function withMarkerLife(changes: StreamConfig, { expiryMarkerTtlMs: present }: StreamConfig): StreamConfig {
  const history = changes.maxMessagesPerSubject;
  if (!history || (present !== MARKER_TTL_MS && present !== MARKER_TTL_WITH_HISTORY_MS)) return changes;
  return { ...changes, expiryMarkerTtlMs: history === 1 ? MARKER_TTL_MS : MARKER_TTL_WITH_HISTORY_MS };
}
