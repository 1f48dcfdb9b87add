// A mirror's target that is reached through the public interface alone.

import type { Message } from "../../api/message.js";
import type { MessageStream, Stream } from "../../api/stream.js";
import { systemClock } from "../../disk/clock.js";
import { OURS } from "../envelope.js";
import {
  expiresFirst,
  type MirrorTarget,
  notOurs,
  originOf,
  type Position,
  parseOrigin,
  restOfTtl,
  type Source,
} from "./target.js";

/** A target known only by its public calls, such as another local stream. Its newest copy is its only record. */
export class AnyTarget implements MirrorTarget {
  readonly #stream: MessageStream;
  readonly #source: Source;

  constructor(stream: MessageStream, source: Source) {
    this.#stream = stream;
    this.#source = source;
  }

  async position(): Promise<Position> {
    const { lastSeq } = await this.#stream.state();
    if (lastSeq === 0) return { targetSeq: 0, sourceSeq: 0 };
    const last = await this.#stream.get(lastSeq);
    if (!last) throw notOurs(this.#stream.name, "a message that has been removed");
    const origin = parseOrigin(last.headers?.[OURS.origin], this.#source.id, this.#stream.name);
    return { targetSeq: lastSeq, sourceSeq: origin.seq, origin };
  }

  async store(messages: Message[], at: Position): Promise<void> {
    const now = systemClock().now();
    // Ids stay behind: the target's window may be longer than the source's, and would drop a message for its id.
    const batch = messages.map((message) => ({
      subject: message.subject,
      data: message.tombstone ? null : message.data,
      key: message.key,
      ttlMs: restOfTtl(message, now),
      deliverAt: message.deliverAt,
      headers: { ...message.headers, [OURS.origin]: originOf(this.#source.id, message) },
    }));
    const local = this.#stream as Partial<Stream>;
    if (local.restore && messages.some((message) => expiresFirst(message, this.#source))) {
      // Only a restore takes such a message. Like the expectation below, it fails if another writer has got there first.
      const restored = batch.map((copy, i) => ({ ...copy, seq: at.targetSeq + 1 + i, timestamp: now }));
      return local.restore(restored, { lastSeq: at.targetSeq + batch.length });
    }
    await this.#stream.appendBatch(batch.map((copy) => ({ ...copy, expectLastSeq: at.targetSeq })));
  }
}
