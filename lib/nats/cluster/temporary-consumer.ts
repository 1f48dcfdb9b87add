// Creates and deletes the consumers through which a stream is read, and which no application sees.

import { randomUUID } from "node:crypto";
import type { ConsumerInfo } from "@nats-io/jetstream";
import { quote } from "../../message/errors.js";
import { NANOS_PER_MS } from "../config.js";
import type { Connection } from "./connection.js";
import { Puller } from "./pull.js";

/** The server deletes the consumer this long after its last use, should the reader die. */
const ABANDONED_AFTER_MS = 30_000;
const NAME_PREFIX = "blkstore-read-";

/** Whether a consumer of this name belongs to a read in progress. */
export function isTemporary(consumer: string): boolean {
  return consumer.startsWith(NAME_PREFIX);
}

/** The fields of a consumer's config that hold these filters. */
export function filterFields(filters: string[]): { filter_subject?: string; filter_subjects?: string[] } {
  return {
    filter_subject: filters.length === 1 ? filters[0] : undefined,
    filter_subjects: filters.length > 1 ? filters : undefined,
  };
}

/** Creates a consumer that needs no acks, and starts at a sequence or at the newest match. */
export async function createTemporary(
  connection: Connection,
  stream: string,
  from: number | "last",
  filters: string[],
): Promise<Puller> {
  const name = NAME_PREFIX + randomUUID();
  const config = {
    name,
    ...(from === "last" ? { deliver_policy: "last" } : { deliver_policy: "by_start_sequence", opt_start_seq: from }),
    ...filterFields(filters),
    ack_policy: "none",
    inactive_threshold: ABANDONED_AFTER_MS * NANOS_PER_MS,
    num_replicas: 1,
    mem_storage: true,
  };
  const [verb, doing] = [`CONSUMER.CREATE.${stream}.${name}`, `reading ${quote(stream)}`];
  return new Puller(connection, await connection.api<ConsumerInfo>(verb, { stream_name: stream, config }, doing));
}

export async function deleteTemporary(connection: Connection, { stream, name }: Puller): Promise<void> {
  await connection
    .apiWhileClosing(`CONSUMER.DELETE.${stream}.${name}`, undefined, `reading ${quote(stream)}`)
    .catch(() => {});
}
