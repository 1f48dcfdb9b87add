// A pool of workers on one or more consumers. It serves every kind of store.

import type { Consumer, Delivery, NakOptions, WorkHandler, WorkOptions } from "../api/consumer.js";
import type { CancelTimer, Clock } from "../disk/clock.js";
import { codeOf, StoreError } from "../message/errors.js";
import { callback, checkOptions, checkValue, integer, object, type Rules, rule, signal } from "../message/options.js";
import { onAbort } from "../util/abort-listeners.js";
import { warnOnce } from "../util/warn.js";
import { MAX_REASON_LENGTH } from "./dead-letter.js";
import { AckRepeater, isFull } from "./full-store.js";
import { Intake, type Lane } from "./intake.js";
import { describeFailure } from "./reason.js";
import { defaultBackoff } from "./rules.js";
import { type DeletionListener, workSourceOf } from "./work-source.js";

export const DEFAULT_ACK_WAIT_MS = 30_000;
const RENEWALS_PER_LEASE = 3;
/** A job is on its way only at the end of a fetch, so the deletions during a long wait need not all be kept. */
const MAX_KEPT_DELETIONS = 1024;
/** Only such a function surely cannot see a second argument. Its `length` would miss a default, a rest and `arguments`. */
const ARROW_OF_ONE = /^(async\s*)?(\w+|\(\w*\))\s*=>/;
const RULES: Rules<WorkOptions> = {
  concurrency: integer(1),
  signal,
  timeoutMs: integer(1),
  graceMs: integer(0),
  onError: callback,
};
const CONSUMERS = rule(
  "an array of one or more consumers from stream.consumer(), the most urgent first",
  (value) => Array.isArray(value) && value.length > 0 && [...value].every((each) => callback.accepts(each?.fetch)),
);

/** `Consumer.work` with one pool of handlers for several consumers. A free handler takes from the first that has a job. */
export async function work(consumers: Consumer[], handler: WorkHandler, options?: WorkOptions): Promise<void> {
  checkValue(consumers, CONSUMERS, "list of consumers of work");
  checkValue(handler, callback, "handler of work");
  checkOptions(options, RULES, "the options of work");
  if (consumers.some(({ config }) => config.ack === "all")) {
    const problem =
      'With ack "all", the ack of one job would settle an earlier one that had failed or was still running';
    throw new StoreError("INVALID_ARGUMENT", `${problem}. Give work a consumer with explicit acks, or use consume.`);
  }
  await new WorkerPool([...new Set(consumers)], handler, { ...options }).run();
}

interface WorkedLane extends Lane {
  /** The newest run on each sequence. */
  readonly runs: Map<number, Run>;
  /** What has been deleted during the last fetch, which may have had such a job on its way. */
  deletions: Parameters<DeletionListener>[0][];
}

/** One delivery, from the start of its handler until its reply is stored. */
class Run {
  readonly lane: WorkedLane;
  readonly delivery: Delivery;
  /** The delivery's own method, whose call does not count as the handler's reply. */
  readonly release: Delivery["release"];
  isHandling = true;
  /** The last reply made to the delivery, if there has been one, and whether that settles the message. */
  reply: Promise<void> | undefined;
  settles = false;
  /** It resolves at the end of the run, with whether the message was settled. */
  outcome: Promise<boolean> | undefined;
  /** Why its signal has aborted. */
  cause: "stop" | "timeout" | "deletion" | undefined;
  #controller: AbortController | undefined;

  constructor(lane: WorkedLane, delivery: Delivery) {
    this.lane = lane;
    this.delivery = delivery;
    this.release = delivery.release;
  }

  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    return this.#controller.signal;
  }

  abort(cause: Run["cause"], reason: unknown): void {
    if (!this.isHandling) return;
    this.cause ??= cause;
    this.#controller ??= new AbortController();
    this.#controller.abort(reason);
  }

  noteReply(reply: Promise<void>, settles: boolean): Promise<void> {
    this.reply = reply;
    this.settles = settles;
    return reply;
  }
}

/** Fetches only as many deliveries as it has free handlers for, so no lease runs on a message that waits its turn. */
class WorkerPool {
  readonly #lanes: WorkedLane[];
  readonly #clock: Clock;
  readonly #handler: WorkHandler;
  /** A run makes its signal on first use, which on Node 20 costs a tenth as much as all else about a job. */
  readonly #ignoresSignal: boolean;
  readonly #options: WorkOptions;
  /** It aborts when no more jobs are to be fetched. */
  readonly #draining = new AbortController();
  /** It aborts when the handlers are to stop too. */
  readonly #stopping = new AbortController();
  readonly #held = new Set<Run>();
  readonly #warn = warnOnce();
  readonly #acks: AckRepeater;
  #busyHandlers = 0;
  #isFetching = false;
  #failure: { error: unknown } | undefined;
  #cancelRenewal: CancelTimer | undefined;
  #cancelGrace: CancelTimer | undefined;
  #wake: (() => void) | undefined;

  constructor(consumers: Consumer[], handler: WorkHandler, options: WorkOptions) {
    this.#lanes = consumers.map((each) => ({
      consumer: each,
      source: workSourceOf(each),
      runs: new Map(),
      deletions: [],
    }));
    this.#clock = this.#lanes[0].source.clock;
    this.#handler = handler;
    this.#ignoresSignal = ARROW_OF_ONE.test(Function.prototype.toString.call(handler));
    this.#options = options;
    this.#acks = new AckRepeater(this.#clock, this.#stopping.signal);
  }

  /** It rejects if a fetch fails, unless the store is full or closing. */
  async run(): Promise<void> {
    const { signal } = this.#options;
    if (signal?.aborted) return;
    const watches = this.#lanes.flatMap((lane) => [
      onAbort([lane.source.closing], () => this.#releaseRunning(lane)),
      lane.source.watchDeletions?.((isDeleted) => this.#abortDeleted(lane, isDeleted)),
    ]);
    watches.push(onAbort([signal], () => this.#drain(signal?.reason)));
    await this.#fetchUntilDraining();
    while (this.#held.size > 0) await this.#nextChange();
    for (const end of [...watches, this.#cancelRenewal, this.#cancelGrace]) end?.();
    if (this.#failure) throw this.#failure.error;
    for (const { source } of this.#lanes) source.checkEnd?.();
  }

  async #fetchUntilDraining(): Promise<void> {
    const { concurrency = 1 } = this.#options;
    const { signal } = this.#draining;
    const intake = new Intake(this.#lanes, signal);
    let hasFetched = false;
    const start = (lane: WorkedLane, deliveries: Delivery[]): void => {
      for (const delivery of deliveries) this.#start(lane, delivery);
      hasFetched ||= deliveries.length > 0 || lane === this.#lanes.at(-1);
    };
    try {
      while (!signal.aborted) {
        // A handler is free before its reply is stored, so that the reply and the next fetch can share a sync.
        const max = Math.min(concurrency - this.#busyHandlers, 2 * concurrency - this.#held.size);
        this.#isFetching = max > 0;
        for (const lane of this.#lanes) lane.deletions = [];
        await (max > 0 ? intake.take(max, start) : this.#nextChange());
        // Handlers that end in the same turn of the event loop share the next fetch.
        await this.#clock.nextTurn();
      }
    } catch (error) {
      if (signal.aborted) return;
      // Closing the store ends the work quietly, as it ends a `consume` loop.
      if (hasFetched && codeOf(error) === "CLOSED") this.#stop(error);
      else this.#fail(error);
    }
  }

  #start(lane: WorkedLane, delivery: Delivery): void {
    const { seq } = delivery;
    const run = new Run(lane, delivery);
    const earlier = lane.runs.get(seq);
    lane.runs.set(seq, run);
    this.#held.add(run);
    this.#scheduleRenewal();
    this.#watchReplies(run);
    if (this.#stopping.signal.aborted) run.abort("stop", this.#stopping.signal.reason);
    if (lane.deletions.some((isDeleted) => isDeleted(seq))) abortAsDeleted(run);
    run.outcome = this.#handle(run, seq, earlier);
  }

  /** Wraps a delivery's reply methods, so that the pool can tell whether the handler has used them. */
  #watchReplies(run: Run): void {
    const { lane, delivery } = run;
    const { ack, nak, release, term } = delivery;
    delivery.ack = () => run.noteReply(this.#ack(delivery, ack.bind(delivery)), true);
    delivery.nak = (options) => run.noteReply(nak.call(delivery, withBackoff(lane.consumer, delivery, options)), false);
    delivery.release = (options) => run.noteReply(release.call(delivery, options), false);
    delivery.term = (reason) => run.noteReply(term.call(delivery, reason), true);
  }

  /** Runs the handler and replies for it. Returns whether the message was settled, and never rejects. */
  async #handle(run: Run, seq: number, earlier: Run | undefined): Promise<boolean> {
    const { lane, delivery } = run;
    let cancelTimeout: CancelTimer | undefined;
    this.#busyHandlers++;
    try {
      // A message comes again during a run if its handler has naked it, or has blocked the event loop past the lease.
      if (!earlier || !(await earlier.outcome)) {
        cancelTimeout = this.#startTimeout(run);
        await this.#handler(delivery, (this.#ignoresSignal ? this.#stopping : run).signal);
      }
      if (run.cause === "timeout") throw run.signal.reason;
      if (!run.reply) void delivery.ack();
    } catch (thrown) {
      this.#replyToThrow(run, thrown);
    }
    cancelTimeout?.();
    run.isHandling = false;
    this.#busyHandlers--;
    this.#wake?.();
    try {
      await run.reply;
      return run.settles;
    } catch (error) {
      this.#report(error, delivery);
      return false;
    } finally {
      if (lane.runs.get(seq) === run) lane.runs.delete(seq);
      this.#held.delete(run);
      this.#wake?.();
    }
  }

  #replyToThrow(run: Run, thrown: unknown): void {
    const { lane, delivery, signal } = run;
    const isAbort = isAbortOf(signal, thrown);
    const error = isAbort ? signal.reason : thrown;
    const hasFailed = run.cause === undefined || run.cause === "timeout";
    if (hasFailed) void (run.reply ?? delivery.nak({ reason: describeFailure(error).reason }));
    else if (!lane.source.closing?.aborted) run.reply ??= handBack(delivery);
    if (hasFailed || !isAbort) this.#report(error, delivery);
  }

  #startTimeout(run: Run): CancelTimer | undefined {
    const { timeoutMs } = this.#options;
    if (timeoutMs === undefined) return undefined;
    const timeOut = (): void =>
      run.abort("timeout", new DOMException(`The job timed out after timeoutMs, ${timeoutMs} ms`, "TimeoutError"));
    return this.#clock.after(timeoutMs, timeOut, true);
  }

  #abortDeleted(lane: WorkedLane, isDeleted: (seq: number) => boolean): void {
    if (this.#isFetching && lane.deletions.push(isDeleted) > MAX_KEPT_DELETIONS) lane.deletions.shift();
    for (const run of this.#held) if (run.lane === lane && isDeleted(run.delivery.seq)) abortAsDeleted(run);
  }

  /** A job that is done must not run again only because the store was full for a while. */
  #ack(delivery: Delivery, ack: () => Promise<void>): Promise<void> {
    const first = ack();
    first.catch((error) => isFull(error) && !this.#stopping.signal.aborted && this.#report(error, delivery));
    return this.#acks.repeat(first, ack);
  }

  /** A close ends the leases of the jobs that are running, and those jobs have not failed. */
  #releaseRunning(closed: WorkedLane): void {
    const reason: unknown = closed.source.closing?.reason;
    for (const { lane, isHandling, reply, release, delivery } of this.#held)
      if (lane === closed && isHandling) void (reply ?? release.call(delivery));
    if (codeOf(reason) === "CLOSED") this.#stop(reason);
    else this.#fail(reason);
  }

  #drain(reason: unknown): void {
    const { graceMs = 0 } = this.#options;
    this.#draining.abort(reason);
    if (graceMs === 0) this.#stop(reason);
    else this.#cancelGrace = this.#clock.after(graceMs, () => this.#stop(reason), true);
  }

  #stop(reason: unknown): void {
    this.#draining.abort(reason);
    this.#stopping.abort(reason);
    for (const run of this.#held) run.abort("stop", reason);
  }

  #scheduleRenewal(): void {
    if (this.#cancelRenewal) return;
    const ackWaitMs = Math.min(...this.#lanes.map(({ consumer }) => consumer.config.ackWaitMs ?? DEFAULT_ACK_WAIT_MS));
    this.#cancelRenewal = this.#clock.after(Math.ceil(ackWaitMs / RENEWALS_PER_LEASE), () => {
      this.#cancelRenewal = undefined;
      try {
        for (const { delivery } of this.#held) delivery.working();
      } catch (error) {
        this.#fail(error);
      }
      if (this.#held.size > 0) this.#scheduleRenewal();
    });
  }

  #report(error: unknown, delivery: Delivery): void {
    try {
      if (this.#options.onError) return void this.#options.onError(error, delivery);
      const { kind, reason } = describeFailure(error);
      const wayOut = "Give work an onError to hear of every failure.";
      this.#warn(
        kind,
        `Job ${delivery.seq} on ${delivery.subject} failed: ${reason.slice(0, MAX_REASON_LENGTH)}. ${wayOut}`,
      );
    } catch (thrown) {
      this.#fail(thrown);
    }
  }

  #fail(error: unknown): void {
    this.#failure ??= { error };
    this.#stop(error);
  }

  #nextChange(): Promise<void> {
    return new Promise((resolve) => {
      this.#wake = resolve;
    });
  }
}

/** A job that has been settled, by its handler or for want of acks, is no longer one that could be cancelled. */
function abortAsDeleted(run: Run): void {
  if (run.settles || run.lane.consumer.config.ack === "none") return;
  const problem = `Job ${run.delivery.seq} was deleted while it ran`;
  run.abort("deletion", new StoreError("NOT_FOUND", `${problem}. Stop working on it.`));
}

function withBackoff(consumer: Consumer, delivery: Delivery, options: number | NakOptions = {}): number | NakOptions {
  if (consumer.config.backoffMs?.length || typeof options === "number" || !object.accepts(options)) return options;
  return options.delayMs === undefined ? { ...options, delayMs: defaultBackoff(delivery.deliveryCount) } : options;
}

/** Returns a job whose handler was told to stop. A NATS server may be unable to leave its delivery uncounted. */
function handBack(delivery: Delivery): Promise<void> {
  return delivery
    .release()
    .catch((error) => (codeOf(error) === "UNSUPPORTED" ? delivery.nak(0) : Promise.reject(error)));
}

/** Whether an error only says that the signal has aborted, as Node's own calls say it. */
function isAbortOf({ aborted, reason }: AbortSignal, error: unknown): boolean {
  return aborted && (error === reason || (error as Error | undefined)?.name === "AbortError");
}
