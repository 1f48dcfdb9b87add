import type { Delivery } from "../../api/consumer.js";
import type { Message } from "../../api/message.js";
import { DeliveredMessage } from "../delivery.js";
import type { Leases } from "../leases.js";
import type { Parts } from "../parts.js";
import type { Settler } from "../settler.js";
import type { Pending } from "../state/ack-state.js";
import { Feed } from "./prefetch.js";

/** One fetch, or one step of a loop. */
export interface Request {
  max: number;
  /** A loop will be back for more, so reading ahead pays. */
  looping: boolean;
  isCancelled(): boolean;
}

/** A message on its way to a worker, and its state before, in case it never gets there. */
interface Claim {
  message: Message;
  entry: Pending;
  was: Pending["state"];
}

// A delivery is normally synced to the journal before the worker sees it, so that a crash counts it.
// A loop would pay a sync a message for that. Instead it syncs a reservation of what it has read
// ahead, hands those messages out in order, and lets the journal catch up. After a crash, the
// reserved messages are not counted, since few or none were seen, but each is then synced first.

/** Chooses what each worker gets next. */
export class Dispatcher {
  readonly #parts: Parts;
  readonly #settler: Settler;
  readonly #leases: Leases;
  readonly #feed: Feed;
  /** The part of the ackState's reservation that is durable and this process's own. */
  #reservedTo = 0;
  /** The end of the reservation that a crash left. */
  #suspectTo: number;
  #crashIsUnexplained: boolean;
  #recovery: Promise<void> | undefined;
  /** Something in its process crashed, and this is its last delivery: nothing else goes out beside it. */
  #onTrial: Pending | undefined;

  constructor(parts: Parts, settler: Settler, leases: Leases) {
    const { host, ackState } = parts;
    this.#parts = parts;
    this.#settler = settler;
    this.#leases = leases;
    this.#feed = new Feed(host, ackState);
    this.#suspectTo = ackState.reservedTo;
    this.#crashIsUnexplained = ackState.reservedTo >= ackState.next;
  }

  /** Queues what was pending before the restart. Whoever held a lease is gone, so those are due at once. */
  resume(): void {
    const { ackState, timetable } = this.#parts;
    const now = timetable.now();
    for (const entry of ackState.pending.values()) {
      entry.dueAt = Math.min(entry.dueAt, now + entry.waitMs);
      this.#requeue(entry);
    }
  }

  noteRemoval(): void {
    this.#feed.noteRemoval();
  }

  /** A loop's next delivery, if that takes no I/O. */
  takeAtOnce(): Delivery | undefined {
    const { ackState, recorder, timetable, ended } = this.#parts;
    const message = this.#feed.first;
    if (!message || ended || message.seq > this.#reservedTo) return undefined;
    const now = timetable.now();
    this.#leases.expire(now);
    if (recorder.isBehind(now) || timetable.firstRetry(now) || this.#isTrialOn() || this.#isFull()) return undefined;
    recorder.soon();
    const claim = this.#claimFirst(message);
    if (ackState.settings.ack !== "none") this.#leases.start(claim.entry, now);
    return this.#deliver(claim);
  }

  /** Whatever can be delivered now: redeliveries, then new messages. */
  async take(request: Request): Promise<Delivery[]> {
    if (this.#crashIsUnexplained) await this.#recover();
    const claims: Claim[] = [];
    try {
      const atOnce = await this.#gather(claims, request);
      if (atOnce) return [atOnce];
    } catch (error) {
      // The next call meets the same fault, once these are out.
      if (claims.length === 0) throw error;
    }
    if (claims.length > 0) return this.#handOver(claims, request);
    await this.#leases.idle();
    return [];
  }

  /** Lets go of what was read ahead, and starts again at `from` if given. Returns whether the journal must hear. */
  rest(from?: number): boolean {
    const { ackState } = this.#parts;
    this.#feed.restart(from);
    this.#reservedTo = 0;
    if (this.#crashIsUnexplained || ackState.reservedTo === 0) return false;
    ackState.reserve(0);
    return true;
  }

  #recover(): Promise<void> {
    this.#recovery ??= this.#blameCrash().finally(() => {
      this.#recovery = undefined;
    });
    return this.#recovery;
  }

  /** If the journal shows no message in a worker's hands, the worker had gone on to the first reserved one. */
  async #blameCrash(): Promise<void> {
    const { ackState } = this.#parts;
    await this.#settler.forgetRemoved();
    const explained = [...ackState.pending.values()].some((entry) => entry.state === "interrupted");
    // A guess must never use up a message's only delivery.
    if (!explained && ackState.maxDeliver > 1) {
      while (!this.#feed.first && (await this.#feed.load(1)));
      const message = this.#feed.first;
      if (message && message.seq <= this.#suspectTo) {
        const { entry } = this.#claimFirst(message);
        ackState.set(entry, "interrupted");
        this.#requeue(entry);
      }
    }
    ackState.reserve(0);
    this.#crashIsUnexplained = false;
  }

  /** Fills `claims`, or returns a delivery that needs no sync. */
  async #gather(claims: Claim[], request: Request): Promise<Delivery | undefined> {
    const { timetable } = this.#parts;
    while (claims.length < request.max && !request.isCancelled()) {
      const now = timetable.now();
      this.#leases.expire(now);
      const retry = timetable.firstRetry(now);
      const message = this.#feed.first;
      if (this.#isTrialOn() || (!retry && this.#isFull())) {
        this.#parts.blocked = true;
        if (claims.length > 0 || !(await this.#settler.forgetRemoved())) break;
      } else if (retry) {
        if (this.#needsTrial(retry)) this.#onTrial = retry;
        await this.#claimAgain(retry, claims);
      } else if (message) {
        const atOnce = request.looping ? this.takeAtOnce() : undefined;
        if (atOnce) return atOnce;
        claims.push(this.#claimFirst(message));
      } else if (!(await this.#feed.load(request.looping ? Number.POSITIVE_INFINITY : request.max - claims.length))) {
        break;
      }
    }
    return undefined;
  }

  #claimFirst(message: Message): Claim {
    const { ackState } = this.#parts;
    this.#feed.shift();
    ackState.pass(message.seq);
    const entry = ackState.track(message.seq, message.subject);
    ackState.set(entry, "leased", 1);
    if (ackState.settings.ack === "none") this.#settler.settleSoon(message.seq, message.subject);
    return { message, entry, was: "waiting" };
  }

  async #claimAgain(entry: Pending, claims: Claim[]): Promise<void> {
    const { host, ackState, timetable } = this.#parts;
    const was = entry.state;
    timetable.delete(entry);
    ackState.set(entry, "leased", entry.count + 1);
    try {
      const message = await host.get(entry.seq);
      if (!message) return this.#settler.drop(entry.seq);
      entry.subject = message.subject;
      claims.push({ message, entry, was });
    } catch (error) {
      this.#unclaim({ entry, was });
      throw error;
    }
  }

  async #handOver(claims: Claim[], request: Request): Promise<Delivery[]> {
    const { ackState, recorder, timetable } = this.#parts;
    const needsAcks = ackState.settings.ack !== "none";
    const mayReserve = request.looping && ackState.maxDeliver > 1 && ackState.next > this.#suspectTo;
    const reservedTo = mayReserve ? this.#feed.lastSeq : 0;
    if (needsAcks && reservedTo > 0) ackState.reserve(reservedTo);
    try {
      // Earlier acks become durable too, so that a crash in this delivery is not counted against them.
      await Promise.all([recorder.sync(), this.#settler.idle()]);
    } catch (error) {
      if (!needsAcks) return claims.map((claim) => this.#deliver(claim));
      for (const claim of claims) this.#unclaim(claim);
      throw error;
    }
    if (reservedTo > 0 && (!needsAcks || ackState.reservedTo >= reservedTo)) this.#reservedTo = reservedTo;
    if (!needsAcks) return claims.map((claim) => this.#deliver(claim));
    if (request.isCancelled()) {
      for (const claim of claims) this.#unclaim(claim);
      return [];
    }
    const now = timetable.now();
    const open = claims.filter(({ entry }) => this.#isOpen(entry));
    for (const { entry } of open) this.#leases.start(entry, now);
    return open.map((claim) => this.#deliver(claim));
  }

  #deliver({ message, entry }: Claim): Delivery {
    return new DeliveredMessage(message, entry.count, this.#leases);
  }

  #unclaim({ entry, was }: Omit<Claim, "message">): void {
    if (!this.#isOpen(entry)) return;
    const { ackState, recorder, bell } = this.#parts;
    ackState.set(entry, was, entry.count - 1);
    this.#requeue(entry);
    recorder.soon();
    bell.ring();
  }

  #requeue(entry: Pending): void {
    this.#parts.timetable.retry(entry, this.#needsTrial(entry) ? -1 : entry.dueAt);
  }

  /** False once an earlier delivery's late reply has settled it. */
  #isOpen(entry: Pending): boolean {
    return this.#parts.ackState.pending.get(entry.seq) === entry && !entry.leaving;
  }

  #needsTrial(entry: Pending): boolean {
    return entry.state === "interrupted" && entry.count + 1 >= this.#parts.ackState.maxDeliver;
  }

  #isTrialOn(): boolean {
    const entry = this.#onTrial;
    if (entry && !(entry.state === "leased" && this.#isOpen(entry))) this.#onTrial = undefined;
    return this.#onTrial !== undefined;
  }

  #isFull(): boolean {
    const { pending, settings } = this.#parts.ackState;
    return pending.size >= settings.maxAckPending;
  }
}
