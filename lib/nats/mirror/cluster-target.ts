import { randomBytes } from "node:crypto";
import type { Message } from "../../api/message.js";
import { codeOf, StoreError } from "../../message/errors.js";
import type { Outgoing } from "../cluster/connection.js";
import { checkSize, EXPECT_LAST_ID, toOutgoing } from "../cluster/outgoing.js";
import type { NatsStream } from "../cluster/stream.js";
import { escapeValue, firstValue, MESSAGE_ID, OURS, OWN_ID_PREFIX } from "../envelope.js";
import { type MirrorTarget, notOurs, originOf, type Position, sourceSeqIn } from "./target.js";

const PLAN = "blkstore.mirror";

/**
 * Which source message each of the target's sequences is for. From each anchor on, both count up together.
 * It is kept in the stream's metadata before those messages are sent, and so still tells the position
 * when the target has dropped its newest copy, as a work queue or an age limit will.
 */
interface Plan {
  source: string;
  anchors: [targetSeq: number, sourceSeq: number][];
}

/** A stream of a `NatsStore` as a mirror's target. */
export class ClusterTarget implements MirrorTarget {
  readonly #stream: NatsStream;
  readonly #sourceId: string;
  #plan: Plan | undefined;
  /** The highest of the target's sequences that may hold a message of ours. Unknown until one has been stored. */
  #oursUpTo: number | undefined;

  constructor(stream: NatsStream, sourceId: string) {
    this.#stream = stream;
    this.#sourceId = sourceId;
  }

  async position(): Promise<Position> {
    const { remote, name } = this.#stream;
    const { state, config } = await remote.info();
    const targetSeq = state.last_seq;
    const plan = parsePlan(config.metadata?.[PLAN]);
    this.#plan = plan?.source === this.#sourceId ? plan : undefined;

    const newest = state.messages > 0 ? await remote.last() : undefined;
    if (newest) {
      const sourceSeq = sourceSeqIn(firstValue(newest.wire ?? {}, OURS.origin), this.#sourceId, name);
      if (newest.seq >= targetSeq) return { targetSeq: newest.seq, sourceSeq };
    } else if (!this.#plan) {
      return { targetSeq, sourceSeq: 0 };
    }
    const sourceSeq = targetSeq <= (this.#oursUpTo ?? targetSeq) ? plannedFor(this.#plan, targetSeq) : undefined;
    if (sourceSeq === undefined) throw notOurs(name, "a removed message that may not be the mirror's");
    return { targetSeq, sourceSeq };
  }

  async store(messages: Message[], at: Position): Promise<void> {
    const { chain, refusal } = this.#chain(messages, at);
    await this.#keepPlan(messages.slice(0, chain.length), at);
    const outcomes = await Promise.allSettled(chain.map(async (link) => this.#stream.publisher.send(link)));
    const mayBeStored =
      outcomes.findLastIndex((each) => each.status === "fulfilled" || codeOf(each.reason) === "IO") + 1;
    if (mayBeStored > 0) this.#oursUpTo = Math.max(this.#oursUpTo ?? 0, at.targetSeq + mayBeStored);
    for (const outcome of outcomes) if (outcome.status === "rejected") throw outcome.reason;
    if (refusal) throw refusal;
  }

  // Each link expects the sequence and the id of the one before, so none is stored unless all before it were.
  // The ids are new at each attempt, since a cluster may remember the id of a message that it refused.
  #chain(messages: Message[], at: Position): { chain: Outgoing[]; refusal?: StoreError } {
    const { remote } = this.#stream;
    const attempt = OWN_ID_PREFIX + randomBytes(9).toString("base64url");
    const now = remote.connection.clock.now();
    const chain: Outgoing[] = [];
    for (const message of messages) {
      const { subject, key, headers, id, ttlMs, timestamp } = message;
      try {
        const link = toOutgoing(remote, {
          subject,
          data: message.tombstone ? null : message.data,
          key,
          headers,
          ttlMs: ttlMs && 1000 * Math.max(1, Math.ceil(Math.min(ttlMs, timestamp + ttlMs - now) / 1000)),
          expectLastSeq: at.targetSeq + chain.length,
        });
        link.headers.set(MESSAGE_ID, [attempt + chain.length]).set(OURS.origin, [originOf(this.#sourceId, message)]);
        if (chain.length > 0) link.headers.set(EXPECT_LAST_ID, [attempt + (chain.length - 1)]);
        if (id !== undefined) link.headers.set(OURS.id, [escapeValue(id)]);
        checkSize(remote, link);
        chain.push(link);
      } catch (cause) {
        if (!(cause instanceof StoreError)) throw cause;
        const stop = `The mirror stopped at message ${message.seq}; delete it from the source to go on without it.`;
        return { chain, refusal: new StoreError(cause.code, `${cause.message} ${stop}`, { cause }) };
      }
    }
    return { chain };
  }

  async #keepPlan(messages: Message[], at: Position): Promise<void> {
    const sourceSeqs = [at.sourceSeq, ...messages.map(({ seq }) => seq)];
    if (sourceSeqs.every((seq, i) => plannedFor(this.#plan, at.targetSeq + i) === seq)) return;
    const plan: Plan = { source: this.#sourceId, anchors: [] };
    sourceSeqs.forEach((seq, i) => {
      if (seq !== sourceSeqs[i - 1] + 1) plan.anchors.push([at.targetSeq + i, seq]);
    });
    const metadata = { [PLAN]: JSON.stringify(plan) };
    await this.#stream.remote.reconfigure((config) => ({ ...config, metadata: { ...config.metadata, ...metadata } }));
    this.#plan = plan;
  }
}

function plannedFor(plan: Plan | undefined, targetSeq: number): number | undefined {
  const anchor = plan?.anchors.findLast(([start]) => start <= targetSeq);
  return anchor && anchor[1] + targetSeq - anchor[0];
}

function parsePlan(text: string | undefined): Plan | undefined {
  try {
    const plan: Plan = JSON.parse(text ?? "");
    return plan.anchors.every(([a, b]) => Number.isSafeInteger(a) && Number.isSafeInteger(b)) ? plan : undefined;
  } catch {
    return undefined;
  }
}
