import { randomUUID } from "node:crypto";
import { codeOf } from "../../message/errors.js";
import { NANOS_PER_MS } from "../config.js";
import type { Incoming } from "./incoming.js";
import { pull } from "./pull.js";
import type { Remote } from "./remote.js";

const PAGE_MESSAGES = 1024;
const PAGE_BYTES = 4 * 1024 * 1024;
/** The server deletes a feed's consumer this long after its last use, should the reader die. */
const ABANDONED_AFTER_MS = 30_000;
const NAME_PREFIX = "blkstore-read-";

/** Whether a consumer of this name belongs to a read in progress. */
export function isFeed(consumer: string): boolean {
  return consumer.startsWith(NAME_PREFIX);
}

/**
 * The fast way through a stream: a temporary consumer that needs no acks. It may lag or fail,
 * so a reader takes an empty answer as "ask the leader" and never as the end.
 */
export class Feed {
  readonly #remote: Remote;
  readonly #filter: string | undefined;
  #consumer: string | undefined;
  #deliveries = 0;

  constructor(remote: Remote, filter: string | undefined) {
    this.#remote = remote;
    this.#filter = filter;
  }

  /** Under other retention a consumer would count as interest, or take a work queue's jobs. */
  static suits(remote: Remote): boolean {
    return remote.config.retention === "limits";
  }

  /** The next matches at or after `from`, none missed. Undefined if the feed broke; the next call starts anew. */
  async take(from: number, waitMs: number, signal?: AbortSignal): Promise<Incoming[] | undefined> {
    try {
      this.#consumer ??= await this.#create(from);
      const maxBytes = PAGE_BYTES + this.#remote.connection.maxPayload;
      const request = { max: waitMs > 0 ? 1 : PAGE_MESSAGES, maxBytes, waitMs, signal };
      const pulled = await pull(this.#remote, this.#consumer, request);
      if (pulled.every(({ deliverySeq }) => deliverySeq === ++this.#deliveries)) {
        return pulled.filter(({ seq }) => seq >= from);
      }
    } catch (error) {
      if (signal?.aborted || codeOf(error) === "CLOSED") throw error;
    }
    await this.close();
    return undefined;
  }

  async close(): Promise<void> {
    if (this.#consumer === undefined) return;
    const { connection, name } = this.#remote;
    const verb = `CONSUMER.DELETE.${name}.${this.#consumer}`;
    this.#consumer = undefined;
    await connection.apiWhileClosing(verb, undefined, this.#remote.doing("reading")).catch(() => {});
  }

  async #create(from: number): Promise<string> {
    const { connection, name: stream } = this.#remote;
    const name = NAME_PREFIX + randomUUID();
    const config = {
      name,
      deliver_policy: "by_start_sequence",
      opt_start_seq: from,
      filter_subject: this.#filter,
      ack_policy: "none",
      inactive_threshold: ABANDONED_AFTER_MS * NANOS_PER_MS,
      num_replicas: 1,
      mem_storage: true,
    };
    this.#deliveries = 0;
    await connection.api(
      `CONSUMER.CREATE.${stream}.${name}`,
      { stream_name: stream, config },
      this.#remote.doing("reading"),
    );
    return name;
  }
}
