// Reads a stream in pages, through a temporary consumer.

import { codeOf } from "../../message/errors.js";
import { filtersOverlap } from "../../message/subjects.js";
import type { Incoming } from "./incoming.js";
import type { Puller } from "./pull.js";
import type { Remote } from "./remote.js";
import { createTemporary, deleteTemporary } from "./temporary-consumer.js";

const PAGE_MESSAGES = 1024;
const PAGE_BYTES = 4 * 1024 * 1024;

/**
 * The fast way through a stream: a temporary consumer that needs no acks. It may lag or fail,
 * so a reader takes an empty answer as "ask the leader" and never as the end.
 */
export class TemporaryReader {
  readonly #remote: Remote;
  readonly #filter: string | undefined;
  #consumer: Puller | undefined;
  #deliveries = 0;

  constructor(remote: Remote, filter: string | undefined) {
    this.#remote = remote;
    this.#filter = filter;
  }

  /** Under other retention a consumer would count as interest, or take a work queue's jobs. */
  static suits(remote: Remote): boolean {
    return remote.config.retention === "limits";
  }

  /** The next matches at or after `from`, none missed. Undefined if the consumer broke; the next call starts anew. */
  async take(from: number, waitMs: number, signal?: AbortSignal): Promise<Incoming[] | undefined> {
    try {
      this.#consumer ??= await this.#create(from);
      const maxBytes = PAGE_BYTES + this.#remote.connection.maxPayload;
      const request = { max: waitMs > 0 ? 1 : PAGE_MESSAGES, maxBytes, waitMs, signal };
      const pulled = await this.#consumer.pull(request);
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
    const consumer = this.#consumer;
    this.#consumer = undefined;
    if (consumer) await deleteTemporary(this.#remote.connection, consumer);
  }

  #create(from: number): Promise<Puller> {
    const filters = this.#filter === undefined ? [] : this.#remote.storedFilters(this.#filter);
    // The server refuses filters that overlap. The reader sifts what comes in any case.
    const overlap = filters.length > 1 && filtersOverlap(filters[0], filters[1]);
    this.#deliveries = 0;
    return createTemporary(this.#remote.connection, this.#remote.name, from, overlap ? [] : filters);
  }
}
