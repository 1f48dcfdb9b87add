// Opens a producer, which batches an application's sends and retries them without storing duplicates.

import { randomBytes } from "node:crypto";
import type { ProducerLink, ProducerOptions } from "../api/producer.js";
import { checkValue, rule } from "../message/options.js";
import { BufferedProducer, type ProducerHost } from "./producer.js";
import { settingsFrom } from "./settings.js";

export type { BufferedProducer, ProducerHost };

const LINK = rule("an object with appendBatch", (link) => typeof Object(link).appendBatch === "function");

/** Opens a producer on a stream. A named producer first fences the earlier holder of its name. */
export async function openProducer(host: ProducerHost, options?: ProducerOptions): Promise<BufferedProducer> {
  const settings = settingsFrom(options);
  const direct: ProducerLink = { appendBatch: (messages, batchOptions) => host.appendBatch(messages, batchOptions) };
  const link = options?.link ? options.link(direct) : direct;
  checkValue(link, LINK, "result of the producer's link option", "INVALID_CONFIG");

  const id = options?.id;
  if (id === undefined) {
    const identity = { id: randomBytes(12).toString("base64url"), epoch: 0, named: false };
    return new BufferedProducer(host, link, settings, identity);
  }
  const { epoch, cursor } = await host.raiseEpoch(id);
  return new BufferedProducer(host, link, settings, { id, epoch, named: true }, cursor);
}
