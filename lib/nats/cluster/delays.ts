// Keeps from an application the delayed messages that are not due yet, and counts them.
//
// They wait in the stream on subjects of their own, which a consumer with no filter matches too. Such a consumer acks
// them unseen where it can. In a work queue an ack would cancel the message, and under ack "all" it would settle
// others, so there the consumer holds them unsettled, and raises the server's limit on that by as many.

import type { ConsumerInfo } from "@nats-io/jetstream";
import { codeOf } from "../../message/errors.js";
import { filtersOverlap } from "../../message/subjects.js";
import { isWaitingSubject, SCHEDULER, waitingFilterOf } from "../schedules.js";
import { extraRoomOf, withExtraRoom } from "./consumer-settings.js";
import { toMessage } from "./incoming.js";
import type { Pulled, Puller } from "./pull.js";
import type { Remote } from "./remote.js";
import type { Replies } from "./replies.js";

/** A held message would come again this long after it is due, by when the server has replaced it with its copy. */
const HOLD_PAST_DUE_MS = 1000;
const LOWER_ROOM_EVERY_MS = 1000;
/** The server cannot count the messages in a range, so they are visited one by one, and no more than this. */
const MOST_VISITED = 256;
const MOST_RECOUNTS = 3;

/** A consumer's state on the server, with the messages that wait for their time told apart. */
export interface Counts {
  info: ConsumerInfo;
  /** Matches that are not due yet. */
  delayed: number;
  /** Of the server's `num_pending`, those that are not due yet. */
  ahead: number;
  /** Of the server's `num_ack_pending`, those that are not due yet. */
  held: number;
}

export class Delays {
  readonly #remote: Remote;
  readonly consumer: Puller;
  readonly #replies: Replies;
  #lowersRoomAt = 0;

  constructor(remote: Remote, consumer: Puller, replies: Replies) {
    this.#remote = remote;
    this.consumer = consumer;
    this.#replies = replies;
  }

  /** Answers for the messages that are not due yet, and returns the others. */
  async sift(pulled: Pulled[]): Promise<Pulled[]> {
    const now = this.#remote.connection.clock.now();
    const waiting = pulled.filter(({ subject }) => isWaitingSubject(subject));
    const hold = (each: Pulled): Promise<void> =>
      this.#replies.putOff(each, Math.max(0, (toMessage(each).deliverAt ?? 0) - now) + HOLD_PAST_DUE_MS);
    await Promise.allSettled(waiting.map((each) => (this.#holds ? hold(each) : this.#replies.ack(each))));
    const cameDue =
      now >= this.#lowersRoomAt &&
      extraRoomOf(this.consumer.config) > 0 &&
      pulled.some(({ wire }) => wire?.[SCHEDULER]);
    // The messages in hand must not be lost to a failure here, and a consumer that is short of room tries again.
    if (this.#holds && (waiting.length > 0 || cameDue)) await this.fitRoom().catch(() => {});
    return pulled.filter(({ subject }) => !isWaitingSubject(subject));
  }

  /** Gives the consumer room for the messages that it holds. Returns whether that changed anything. */
  async fitRoom(): Promise<boolean> {
    if (!this.#holds || !this.#matchesWaiting) return false;
    this.#lowersRoomAt = this.#remote.connection.clock.now() + LOWER_ROOM_EVERY_MS;
    const { info, held } = await this.count();
    const config = withExtraRoom(info.config, held);
    if (extraRoomOf(config) === extraRoomOf(info.config)) return false;
    try {
      await this.consumer.configure("update", config);
      return true;
    } catch (error) {
      // The server's own limit leaves no more room.
      if (codeOf(error) === "INVALID_ARGUMENT") return false;
      throw error;
    }
  }

  /** The counts come from several answers, so they are taken again if the stream grew meanwhile. */
  async count(): Promise<Counts> {
    for (let recounts = 0; ; recounts++) {
      const all = await this.#remote.waiting();
      const info = await this.consumer.info();
      if (all.count === 0) return { info, delayed: 0, ahead: 0, held: 0 };
      const { subjects } = this.#replies.settings;
      const matching = subjects ? await Promise.all(subjects.map((filter) => this.#remote.waiting(filter))) : [all];
      const counts = { info, delayed: matching.reduce((sum, { count }) => sum + count, 0), ahead: 0, held: 0 };
      if (this.#matchesWaiting) {
        counts.ahead = Math.min(info.num_pending, await this.#countAfter(info.delivered.stream_seq, all.count));
        const unsettled = this.#holds ? await this.#countAfter(info.ack_floor.stream_seq, all.count) : 0;
        counts.held = Math.min(info.num_ack_pending, Math.max(0, unsettled - counts.ahead));
      }
      if (recounts === MOST_RECOUNTS || (await this.#remote.info()).state.last_seq === all.lastSeq) return counts;
    }
  }

  get #holds(): boolean {
    return this.#remote.config.retention !== "limits" || this.#replies.settings.ack === "all";
  }

  get #matchesWaiting(): boolean {
    const { subjects = [">"] } = this.#replies.settings;
    return subjects.some((filter) => filtersOverlap(filter, waitingFilterOf(this.#remote.name)));
  }

  /** How many of the `total` waiting messages lie after a sequence. */
  async #countAfter(seq: number, total: number): Promise<number> {
    const next = async (after: number): Promise<number | undefined> =>
      (await this.#remote.nextStored(after + 1, waitingFilterOf(this.#remote.name)))?.seq;
    if (((await next(0)) ?? 0) > seq) return total;
    let count = 0;
    for (let at = await next(seq); at !== undefined && count < MOST_VISITED; at = await next(at)) count++;
    return count;
  }
}
