// Gets one message from a stream on the cluster.
//
// Only the leader is sure to have every message, but it answers in base64, a third larger than the message. An answer
// of over `max_payload` makes a leaf node drop its link. So across such a link a message is first got as it is, and
// the leader is asked only if that message is small and may have come from a replica that lags.

import type { StreamConfig as JetStreamConfig, StreamInfo } from "@nats-io/jetstream";
import { printable, quote, StoreError } from "../../message/errors.js";
import { decodeHeaders } from "../../message/headers.js";
import { pause } from "../../util/alarm.js";
import { limitOf } from "../config.js";
import type { Connection } from "./connection.js";
import { REFUSED } from "./errors.js";
import { type Incoming, wireOf } from "./incoming.js";
import { createTemporary, deleteTemporary } from "./temporary-consumer.js";

/** The leader's answer holds the subject too, which JSON's escapes may make six times as long. */
const MOST_BYTES_AROUND_MESSAGE = 6 * 4096 + 256;
/** After our own large append, the replicas get this long to store it before one of them is asked. */
const REPLICA_LAG_MS = 250;
const NOT_FOUND = 404;

export type Query = { seq: number; next_by_subj?: string } | { last_by_subj: string };

interface Stored {
  message: { seq: number; subject: string; time: string; data?: string; hdrs?: string };
}

export class Getter {
  readonly #connection: Connection;
  readonly #stream: string;
  readonly #doing: string;
  #replicatedBy = 0;

  constructor(connection: Connection, stream: string) {
    this.#connection = connection;
    this.#stream = stream;
    this.#doing = `reading ${quote(stream)}`;
  }

  /** Hears of each append as it is sent, and passes its answer on. */
  noteAppend<T>(bytes: number, answer: Promise<T>): Promise<T> {
    if (!this.#isTooLarge(bytes)) return answer;
    return answer.finally(() => {
      this.#replicatedBy = this.#connection.clock.now() + REPLICA_LAG_MS;
    });
  }

  async get(config: JetStreamConfig, query: Query): Promise<Incoming | undefined> {
    const { clock } = this.#connection;
    if (!this.#isTooLarge(limitOf(config.max_msg_size) ?? Infinity)) return this.#fromLeader(query);
    if (!config.allow_direct && !(await this.#needsConsumer(config))) return this.#fromLeader(query);
    const isReplicated = config.num_replicas > 1;
    if (isReplicated && clock.now() < this.#replicatedBy) await pause(clock, this.#replicatedBy - clock.now());
    const found = await (config.allow_direct ? this.#direct(query) : this.#throughConsumer(query));
    const bytes = found ? found.data.length + Buffer.byteLength(JSON.stringify(found.wire ?? {})) : 0;
    return isReplicated && !this.#isTooLarge(bytes) ? this.#fromLeader(query) : found;
  }

  /** Whether the leader's answer with a message of this size might break a link. */
  #isTooLarge(bytes: number): boolean {
    const { crossesLeaf, maxPayload } = this.#connection;
    return crossesLeaf && bytes > 0 && (bytes * 4) / 3 + MOST_BYTES_AROUND_MESSAGE > maxPayload;
  }

  /** Under other retention than "limits", a consumer would count as interest, or take a work queue's jobs. */
  async #needsConsumer({ retention }: JetStreamConfig): Promise<boolean> {
    if (retention !== "limits") return false;
    const { state } = await this.#connection.api<StreamInfo>(`STREAM.INFO.${this.#stream}`, undefined, this.#doing);
    return this.#isTooLarge(state.bytes);
  }

  async #fromLeader(query: Query): Promise<Incoming | undefined> {
    const verb = `STREAM.MSG.GET.${this.#stream}`;
    const found = await this.#connection.apiUnless<Stored>([REFUSED.messageNotFound], verb, query, this.#doing);
    if (!found) return undefined;
    const { seq, subject, time, data = "", hdrs } = found.message;
    const wire = hdrs ? decodeHeaders(Buffer.from(hdrs, "base64").toString()) : undefined;
    return { seq, subject, timestamp: Date.parse(time), data: Buffer.from(data, "base64"), wire };
  }

  async #direct(query: Query): Promise<Incoming | undefined> {
    const connection = this.#connection;
    connection.checkOpen();
    const subject = `${connection.apiPrefix}.DIRECT.GET.${this.#stream}`;
    const request = { subject, data: Buffer.from(JSON.stringify(query)), headers: new Map() };
    const { headers, data } = await connection.onceHeard(() => connection.request(request, this.#doing));
    if (headers?.code === NOT_FOUND) return undefined;
    if (!headers || headers.code > 0) {
      const problem = `JetStream answered ${printable(headers?.status ?? "without headers")} while ${this.#doing}`;
      throw new StoreError("IO", `${problem}. Check the servers, then try again.`);
    }
    // The server adds its own values after any that the message has under the same names.
    const wire = new Map(headers);
    const [, stored, seq, time] = ["Stream", "Subject", "Sequence", "Time-Stamp"].map(
      (name) => wire.get(`Nats-${name}`)?.pop() ?? "",
    );
    const own = [...wire].filter(([, values]) => values.length > 0);
    return { seq: Number(seq), subject: stored, timestamp: Date.parse(time), data, wire: wireOf(own) };
  }

  async #throughConsumer(query: Query): Promise<Incoming | undefined> {
    const connection = this.#connection;
    const [from, filter] = "seq" in query ? [query.seq, query.next_by_subj] : (["last", query.last_by_subj] as const);
    const consumer = await createTemporary(connection, this.#stream, from, [filter ?? ">"]);
    try {
      const [found] = await connection.onceHeard(() => consumer.pull({ max: 1, waitMs: 0 }));
      if (!found || from === "last") return found;
      return (filter === undefined ? found.seq === from : found.seq >= from) ? found : undefined;
    } finally {
      await deleteTemporary(connection, consumer);
    }
  }
}
