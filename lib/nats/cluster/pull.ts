// Asks a consumer on the server for messages, within the limits that the server sets on one request.

import type { ConsumerInfo, ConsumerConfig as JetStreamConfig } from "@nats-io/jetstream";
import type { Msg } from "@nats-io/transport-node";
import { printable, quote, StoreError } from "../../message/errors.js";
import { onAbort } from "../../util/abort-listeners.js";
import { limitOf, NANOS_PER_MS } from "../config.js";
import type { Connection } from "./connection.js";
import { type Incoming, wireOf } from "./incoming.js";

// The server's ways of saying "no more for now".
const NOTHING_THERE = 404;
const EXPIRED = 408;
const CUT_SHORT = 409;
const PAUSE_MS = 25;
/** Refusals that end with an election, a restart, or the end of other clients' requests. */
const WILL_PASS = /Leadership|Shutdown|MaxWaiting/i;
const OVER_LIMIT = /Exceeded MaxRequest/i;

/** A message that a consumer on the server handed out. */
export interface Pulled extends Incoming {
  /** Where its ack goes. */
  reply: string;
  deliveryCount: number;
  /** Counts the consumer's deliveries, so a jump shows that one was lost on the way. */
  deliverySeq: number;
}

export interface PullRequest {
  max: number;
  maxBytes?: number;
  /** 0 takes only what is there. Otherwise the server waits this long to reach `max`. */
  waitMs: number;
  signal?: AbortSignal;
  /** Asked when answers pause. At `maxAckPending` the server holds even a request that is not to wait. */
  isBlocked?: () => Promise<boolean>;
}

/** A pull consumer on the server. The client's own `fetch` would not do, since it waits a second at the least. */
export class Puller {
  readonly #connection: Connection;
  readonly stream: string;
  readonly name: string;
  /** The consumer's config as last seen. */
  config: JetStreamConfig;

  constructor(connection: Connection, { stream_name, name, config }: ConsumerInfo) {
    this.#connection = connection;
    this.stream = stream_name;
    this.name = name;
    this.config = config;
  }

  async info(): Promise<ConsumerInfo> {
    const doing = `looking at the consumer ${quote(this.name)} of ${quote(this.stream)}`;
    const info = await this.#connection.api<ConsumerInfo>(
      `CONSUMER.INFO.${this.stream}.${this.name}`,
      undefined,
      doing,
    );
    this.config = info.config;
    return info;
  }

  /** Replaces the consumer's config. The action says whether the consumer must exist already, or must not. */
  async configure(action: "create" | "update", config: object): Promise<void> {
    const doing = `updating the consumer ${quote(this.name)} of ${quote(this.stream)}`;
    const [verb, request] = [
      `CONSUMER.CREATE.${this.stream}.${this.name}`,
      { stream_name: this.stream, config, action },
    ];
    this.config = (await this.#connection.api<ConsumerInfo>(verb, request, doing)).config;
  }

  /** The most that one pull can bring. */
  get maxBatch(): number {
    return limitOf(this.config.max_batch) ?? Infinity;
  }

  /** Makes one request, which is cut down to the consumer's limits. */
  async pull(request: PullRequest): Promise<Pulled[]> {
    try {
      return await this.#pullWithinLimits(request);
    } catch (error) {
      if (!(error instanceof StoreError && OVER_LIMIT.test(error.message))) throw error;
      await this.info();
      return this.#pullWithinLimits(request);
    }
  }

  #pullWithinLimits(request: PullRequest): Promise<Pulled[]> {
    const { max_expires, max_bytes } = this.config;
    return pull(this.#connection, this.stream, this.name, {
      ...request,
      max: Math.min(request.max, this.maxBatch),
      maxBytes: request.maxBytes && Math.min(request.maxBytes, limitOf(max_bytes) ?? Infinity),
      waitMs: Math.min(request.waitMs, (limitOf(max_expires) ?? Infinity) / NANOS_PER_MS),
    });
  }
}

function pull(connection: Connection, stream: string, consumer: string, request: PullRequest): Promise<Pulled[]> {
  const { clock, closing } = connection;
  const { max, maxBytes, waitMs, signal, isBlocked } = request;
  const doing = `fetching from ${quote(stream)}`;
  const wait = waitMs > 0 ? { expires: Math.floor(waitMs * NANOS_PER_MS) } : { no_wait: true };
  const pulled: Pulled[] = [];

  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    // What has arrived counts as delivered, so it is handed on even if the rest fails.
    const finish = (error?: unknown): void => {
      subscription.unsubscribe();
      for (const stop of stops) stop();
      if (error === undefined || pulled.length > 0) resolve(pulled);
      else reject(error);
    };
    const onAnswer = (answer: Msg | StoreError): void => {
      if (answer instanceof StoreError) finish(answer);
      else if (!answer.reply) finish(failureIn(answer, doing));
      else if (pulled.push(toPulled(answer, answer.reply)) === max) finish();
    };
    const watchForPause = (): void => {
      const before = pulled.length;
      const look = async (): Promise<void> => {
        const blocked = pulled.length === before && (await isBlocked?.());
        if (subscription.isClosed()) return;
        if (!blocked) return watchForPause();
        await subscription.drain();
        finish();
      };
      stops.push(clock.after(PAUSE_MS, () => look().catch(finish)));
    };

    const verb = `CONSUMER.MSG.NEXT.${stream}.${consumer}`;
    const subscription = connection.listen(verb, { batch: max, max_bytes: maxBytes, ...wait }, doing, onAnswer);
    const stops = [
      clock.after(waitMs + connection.timeoutMs, () => finish(connection.unanswered(doing)), true),
      onAbort([signal, closing], () => finish(signal?.aborted ? signal.reason : closing.reason)),
    ];
    if (isBlocked && waitMs === 0) watchForPause();
  });
}

function failureIn({ headers }: Msg, doing: string): StoreError | undefined {
  const { code = 0, description = "" } = headers ?? {};
  if (code === NOTHING_THERE || code === EXPIRED) return undefined;
  if (code === CUT_SHORT && /Size Exceeds MaxBytes|Batch Completed/i.test(description)) return undefined;
  const problem = `JetStream answered ${code} ${printable(description)} while ${doing}`;
  if (/deleted/i.test(description))
    return new StoreError("NOT_FOUND", `${problem}. Open the consumer again to create it.`);
  if (code >= 500 || WILL_PASS.test(description)) {
    return new StoreError("IO", `${problem}. Check the servers and that the consumer exists, then try again.`);
  }
  return new StoreError("UNSUPPORTED", `${problem}. Change the consumer on the server, or use one of another name.`);
}

// $JS.ACK.[domain.account.]stream.consumer.deliveries.seq.deliverySeq.nanoseconds.pending
function toPulled({ subject, data, headers }: Msg, reply: string): Pulled {
  const tokens = reply.split(".");
  const [deliveries, seq, deliverySeq, nanos] = tokens.slice(tokens.length === 9 ? 4 : 6);
  return {
    seq: Number(seq),
    subject,
    timestamp: Number(nanos.slice(0, -6)),
    data,
    wire: headers && wireOf(headers),
    reply,
    deliveryCount: Number(deliveries),
    deliverySeq: Number(deliverySeq),
  };
}
