// A mirror's target that is reached through the public interface alone.

import type { Message } from "../../api/message.js";
import type { MessageStream } from "../../api/stream.js";
import { OURS } from "../envelope.js";
import { type MirrorTarget, notOurs, originOf, type Position, parseOrigin } from "./target.js";

/** A target known only by its public calls, such as another local stream. Its newest copy is its only record. */
export class AnyTarget implements MirrorTarget {
  readonly #stream: MessageStream;
  readonly #sourceId: string;

  constructor(stream: MessageStream, sourceId: string) {
    this.#stream = stream;
    this.#sourceId = sourceId;
  }

  async position(): Promise<Position> {
    const { lastSeq } = await this.#stream.state();
    if (lastSeq === 0) return { targetSeq: 0, sourceSeq: 0 };
    const last = await this.#stream.get(lastSeq);
    if (!last) throw notOurs(this.#stream.name, "a message that has been removed");
    const origin = parseOrigin(last.headers?.[OURS.origin], this.#sourceId, this.#stream.name);
    return { targetSeq: lastSeq, sourceSeq: origin.seq, origin };
  }

  async store(messages: Message[], at: Position): Promise<void> {
    // Ids stay behind: the target's window may be longer than the source's, and would drop a message for its id.
    const batch = messages.map((message) => ({
      subject: message.subject,
      data: message.tombstone ? null : message.data,
      key: message.key,
      ttlMs: message.ttlMs,
      deliverAt: message.deliverAt,
      headers: { ...message.headers, [OURS.origin]: originOf(this.#sourceId, message) },
      expectLastSeq: at.targetSeq,
    }));
    await this.#stream.appendBatch(batch);
  }
}
