import type { StreamConfig as JetStreamConfig, StreamInfo } from "@nats-io/jetstream";
import { quote } from "../../message/errors.js";
import { decodeHeaders } from "../../message/headers.js";
import { Semaphore } from "../../util/semaphore.js";
import type { Connection } from "./connection.js";
import { REFUSED } from "./errors.js";
import type { Incoming } from "./incoming.js";

interface Stored {
  message: { seq: number; subject: string; time: string; data?: string; hdrs?: string };
}

/** One stream on the cluster: the calls that its leader answers, and its config as last seen. */
export class Remote {
  readonly connection: Connection;
  readonly name: string;
  config: JetStreamConfig;
  readonly #changes = new Semaphore();

  constructor(connection: Connection, config: JetStreamConfig) {
    this.connection = connection;
    this.name = config.name;
    this.config = config;
  }

  /** Words for an error, such as `reading "ORDERS"`. */
  doing(verb: string): string {
    return `${verb} ${quote(this.name)}`;
  }

  async info(request?: { subjects_filter: string; offset: number }): Promise<StreamInfo & { total?: number }> {
    const info = await this.connection.api<StreamInfo>(`STREAM.INFO.${this.name}`, request, this.doing("looking at"));
    this.config = info.config;
    return info;
  }

  /** JetStream replaces a config whole, so changes are made one at a time, each to the config that it has now. */
  reconfigure(change: (current: JetStreamConfig) => JetStreamConfig): Promise<void> {
    return this.#changes.run(async () => {
      const { config } = await this.info();
      const next = change(config);
      if (JSON.stringify(next) === JSON.stringify(config)) return;
      const verb = `STREAM.UPDATE.${this.name}`;
      this.config = (await this.connection.api<StreamInfo>(verb, next, this.doing("updating"))).config;
    });
  }

  get(seq: number): Promise<Incoming | undefined> {
    return this.#message({ seq });
  }

  /** The first match at or after a sequence. */
  next(seq: number, filter = ">"): Promise<Incoming | undefined> {
    return this.#message({ seq, next_by_subj: filter });
  }

  last(filter = ">"): Promise<Incoming | undefined> {
    return this.#message({ last_by_subj: filter });
  }

  /** The first sequence from which every message is stamped at or after this time. */
  async firstSeqSince(time: number): Promise<number> {
    const { state } = await this.info();
    let [low, high] = [Math.max(state.first_seq, 1), state.last_seq + 1];
    while (low < high) {
      const middle = Math.floor((low + high) / 2);
      const found = await this.next(middle);
      if (found && found.timestamp < time) low = found.seq + 1;
      else high = middle;
    }
    return low;
  }

  async #message(query: object): Promise<Incoming | undefined> {
    const verb = `STREAM.MSG.GET.${this.name}`;
    const found = await this.connection.apiUnless<Stored>(
      [REFUSED.messageNotFound],
      verb,
      query,
      this.doing("reading"),
    );
    if (!found) return undefined;
    const { seq, subject, time, data = "", hdrs } = found.message;
    const wire = hdrs ? decodeHeaders(Buffer.from(hdrs, "base64").toString()) : undefined;
    return { seq, subject, timestamp: Date.parse(time), data: Buffer.from(data, "base64"), wire };
  }
}
