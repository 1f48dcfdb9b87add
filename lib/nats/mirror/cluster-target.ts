// A mirror's target on a JetStream cluster.

import { randomBytes } from "node:crypto";
import type { Message } from "../../api/message.js";
import { codeOf, StoreError } from "../../message/errors.js";
import type { Outgoing } from "../cluster/connection.js";
import type { Incoming } from "../cluster/incoming.js";
import { checkSize, EXPECT_LAST_ID, toOutgoing } from "../cluster/outgoing.js";
import { backwards } from "../cluster/pages.js";
import type { NatsStream } from "../cluster/stream.js";
import { escapeValue, firstValue, MESSAGE_ID, OURS, OWN_ID_PREFIX } from "../envelope.js";
import { SCHEDULE, SCHEDULER } from "../schedules.js";
import {
  expiresFirst,
  type MirrorTarget,
  notOurs,
  type Origin,
  originOf,
  type Position,
  parseOrigin,
  restOfTtl,
  type Source,
} from "./target.js";

const PLAN = "blkstore.mirror";
// Changing a stream's metadata is slow, so the plan's origin is let fall this far behind the source's timestamps.
const ORIGIN_LAG_MS = 10_000;

/**
 * Which source message each of the target's slots is for. From each anchor on, both count up together.
 * It is kept in the stream's metadata before those messages are sent, and so still tells the position
 * when the target has dropped its newest copy, as a work queue or an age limit will.
 *
 * The slots in use are the target's sequences, plus one for each delayed message that is still waiting. The server
 * appends such a message again when it is due, so counting that sequence in advance keeps the plan true meanwhile.
 */
interface Plan {
  source: string;
  anchors: [slot: number, sourceSeq: number][];
  /** A recent message of the source, by which a restore shows when the target has no copy left. */
  origin?: Origin;
}

/** A stream of a `NatsStore` as a mirror's target. */
export class ClusterTarget implements MirrorTarget {
  readonly #stream: NatsStream;
  readonly #source: Source;
  #plan: Plan | undefined;
  /** The highest of the target's slots that may hold a message of ours. Unknown until one has been stored. */
  #oursUpTo: number | undefined;
  /** How many delayed messages were waiting in the target at the last known position. */
  #waiting = 0;

  constructor(stream: NatsStream, source: Source) {
    this.#stream = stream;
    this.#source = source;
  }

  async position(): Promise<Position> {
    const { remote, name } = this.#stream;
    const targetSeq = await this.#look();
    const plan = parsePlan(remote.config.metadata?.[PLAN]);
    this.#plan = plan?.source === this.#source.id ? plan : undefined;

    const newest = await remote.last();
    let seen = 0;
    let origin = this.#plan?.origin;
    if (newest) {
      const copied = this.#originOf(newest);
      seen = copied.seq;
      if (seen >= (origin?.seq ?? 0) || (newest.seq >= targetSeq && !cameDue(newest))) origin = copied;
      if (newest.seq > targetSeq && remote.config.allow_msg_schedules) return this.position();
      if (cameDue(newest)) seen = await this.#highestCopyUpTo(newest.seq);
      else if (newest.seq >= targetSeq) return { targetSeq: newest.seq, sourceSeq: seen, origin };
    } else if (!this.#plan) {
      return { targetSeq, sourceSeq: 0 };
    }
    const slot = targetSeq + this.#waiting;
    const planned = slot <= (this.#oursUpTo ?? slot) ? plannedFor(this.#plan, slot) : undefined;
    // Removing a message that waits gives up a slot, so the copies that can be seen have the last word.
    if (planned === undefined && newest?.seq !== targetSeq)
      throw notOurs(name, "a removed message that may not be the mirror's");
    return { targetSeq, sourceSeq: Math.max(planned ?? 0, seen), origin };
  }

  async store(messages: Message[], at: Position): Promise<void> {
    const { chain, refusal } = this.#chain(messages, at);
    const slots = [at.targetSeq + this.#waiting];
    for (const { headers } of chain) slots.push(slots[slots.length - 1] + (headers.has(SCHEDULE) ? 2 : 1));
    await this.#keepPlan(slots, [at.sourceSeq, ...messages.map(({ seq }) => seq)], messages[messages.length - 1]);
    const outcomes = await Promise.allSettled(chain.map(async (link) => this.#stream.publisher.send(link)));
    const mayBeStored =
      outcomes.findLastIndex((each) => each.status === "fulfilled" || codeOf(each.reason) === "IO") + 1;
    if (mayBeStored > 0) this.#oursUpTo = Math.max(this.#oursUpTo ?? 0, slots[mayBeStored]);
    for (const outcome of outcomes) if (outcome.status === "rejected") throw outcome.reason;
    if (refusal) throw refusal;
    this.#waiting += chain.filter(({ headers }) => headers.has(SCHEDULE)).length;
  }

  /** Returns the target's last sequence, and counts what waits there. It looks until no message came due meanwhile. */
  async #look(): Promise<number> {
    const { remote } = this.#stream;
    for (let before = await remote.waiting(); ; ) {
      const after = remote.config.allow_msg_schedules ? await remote.waiting() : before;
      this.#waiting = after.count;
      if (after.count === before.count && after.lastSeq === before.lastSeq) return after.lastSeq;
      before = after;
    }
  }

  /** Messages that came due lie out of the source's order, so this looks back to the newest that the mirror stored. */
  async #highestCopyUpTo(high: number): Promise<number> {
    let highest = 0;
    for await (const page of backwards(this.#stream.remote, { low: 1, high, filter: undefined })) {
      for (const copy of page) {
        highest = Math.max(highest, this.#originOf(copy).seq);
        if (!cameDue(copy)) return highest;
      }
    }
    return highest;
  }

  #originOf({ wire = {} }: Incoming): Origin {
    return parseOrigin(firstValue(wire, OURS.origin), this.#source.id, this.#stream.name);
  }

  // Each link expects the sequence and the id of the one before, so none is stored unless all before it were.
  // The ids are new at each attempt, since a cluster may remember the id of a message that it refused.
  #chain(messages: Message[], at: Position): { chain: Outgoing[]; refusal?: StoreError } {
    const { remote } = this.#stream;
    const attempt = OWN_ID_PREFIX + randomBytes(9).toString("base64url");
    const now = remote.connection.clock.now();
    const chain: Outgoing[] = [];
    for (const message of messages) {
      const { subject, key, headers, id, deliverAt } = message;
      const ttlMs = restOfTtl(message, now);
      const copy = {
        subject,
        data: message.tombstone ? null : message.data,
        key,
        headers,
        deliverAt,
        ttlMs: ttlMs && 1000 * Math.ceil(ttlMs / 1000),
        expectLastSeq: at.targetSeq + chain.length,
      };
      try {
        const link = toOutgoing(remote, copy, expiresFirst(message, this.#source));
        link.headers.set(MESSAGE_ID, [attempt + chain.length]).set(OURS.origin, [originOf(this.#source.id, message)]);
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

  /** Makes sure that the plan gives each slot the source's sequence at the same index. */
  async #keepPlan(slots: number[], sourceSeqs: number[], { seq, timestamp }: Origin): Promise<void> {
    const { retention, max_age } = this.#stream.remote.config;
    const dropsCopies = retention !== "limits" || max_age > 0;
    const isOutdated = dropsCopies && timestamp - (this.#plan?.origin?.timestamp ?? 0) >= ORIGIN_LAG_MS;
    if (!isOutdated && slots.every((slot, i) => plannedFor(this.#plan, slot) === sourceSeqs[i])) return;
    const plan: Plan = { source: this.#source.id, anchors: [], origin: { seq, timestamp } };
    slots.forEach((slot, i) => {
      if (plannedFor(plan, slot) !== sourceSeqs[i]) plan.anchors.push([slot, sourceSeqs[i]]);
    });
    const metadata = { [PLAN]: JSON.stringify(plan) };
    await this.#stream.remote.reconfigure((config) => ({ ...config, metadata: { ...config.metadata, ...metadata } }));
    this.#plan = plan;
  }
}

function cameDue({ wire = {} }: Incoming): boolean {
  return Object.hasOwn(wire, SCHEDULER);
}

function plannedFor(plan: Plan | undefined, slot: number): number | undefined {
  const anchor = plan?.anchors.findLast(([start]) => start <= slot);
  return anchor && anchor[1] + slot - anchor[0];
}

function parsePlan(text: string | undefined): Plan | undefined {
  try {
    const plan: Plan = JSON.parse(text ?? "");
    return plan.anchors.every(([a, b]) => Number.isSafeInteger(a) && Number.isSafeInteger(b)) ? plan : undefined;
  } catch {
    return undefined;
  }
}
