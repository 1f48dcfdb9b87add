// Connects the producer to a stream of the cluster.

import type { NewMessage } from "../../api/message.js";
import type { BatchOptions, BatchResult, ProducerOptions, ProducerStamp } from "../../api/producer.js";
import { codeOf, StoreError } from "../../message/errors.js";
import { logicalSize } from "../../message/message.js";
import { type BufferedProducer, openProducer, type ProducerHost } from "../../producer/index.js";
import { settingsFrom } from "../../producer/settings.js";
import { checkMessage } from "../../stream/write/validate.js";
import { NANOS_PER_MS } from "../config.js";
import { unsupported } from "./errors.js";
import { checkSize, toOutgoing } from "./outgoing.js";
import type { Publisher } from "./publisher.js";
import type { Remote } from "./remote.js";

/**
 * Opens the usual producer on a stream of the cluster. JetStream knows nothing of producers' sequences,
 * so idempotence comes from one batch in flight, under an id that outlives all its retries.
 */
export async function openRemoteProducer(
  remote: Remote,
  publisher: Publisher,
  options: ProducerOptions | undefined,
  closed: ProducerHost["closed"],
): Promise<BufferedProducer> {
  const { compression, idempotent, deliveryTimeoutMs } = settingsFrom(options);
  if (compression) throw unsupported("a producer's compression", "Set the stream's instead");
  const windowMs = remote.config.duplicate_window / NANOS_PER_MS;
  if (idempotent && (options?.maxInFlight ?? 1) > 1) {
    throw unsupported("idempotence with maxInFlight above 1", "Leave it out, or pass idempotent: false");
  }
  if (idempotent && (options?.deliveryTimeoutMs ?? 0) > windowMs) {
    throw unsupported("idempotence for longer than duplicateWindowMs", "Raise that, or lower deliveryTimeoutMs");
  }

  const host: ProducerHost = {
    clock: remote.connection.clock,
    closed,
    raiseEpoch: () =>
      Promise.reject(unsupported("a named producer", "Leave out id, and give each message an id instead")),
    checkMessage(message) {
      checkMessage(message);
      return logicalSize(Buffer.byteLength(message.subject), 0, 0, checkSize(remote, toOutgoing(remote, message)));
    },
    async appendBatch(messages: NewMessage[], { producer }: BatchOptions = {}): Promise<BatchResult> {
      try {
        return await publisher.appendBatch(messages, producer ? retryIdsFor(messages, producer) : []);
      } catch (cause) {
        if (messages.length === 1 || codeOf(cause) !== "UNSUPPORTED") throw cause;
        // At this code the producer halves a batch, until the server can take its parts.
        throw new StoreError("MESSAGE_TOO_LARGE", (cause as Error).message, { cause });
      }
    },
  };
  const safe = { maxInFlight: 1, deliveryTimeoutMs: Math.min(deliveryTimeoutMs, windowMs) };
  return openProducer(host, idempotent ? { ...options, ...safe } : options);
}

// One id marks a whole batch. Where the first message has its own, only an id on each tells a retry from an overlap.
function retryIdsFor(messages: NewMessage[], { id, epoch, sequence }: ProducerStamp): string[] {
  const marked = messages[0].id === undefined ? 1 : messages.length;
  return Array.from({ length: marked }, (_, index) => `${id}.${epoch}.${sequence + index}`);
}
