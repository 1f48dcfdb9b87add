// The half of a producer that talks to the stream. It keeps a window of batches in flight, as Kafka's producer does.

import type { BatchOptions, BatchResult, ProducerLink } from "../api/producer.js";
import type { Clock } from "../disk/clock.js";
import { StoreError } from "../message/errors.js";
import type { Batch } from "./batch.js";
import { classify, type Failure, stoppedBy, undelivered } from "./failures.js";
import type { Settings } from "./settings.js";

const MAX_BACKOFF_MS = 1000;
/** A stream remembers a producer without a name for a day, so after this much time it surely still does. */
const SURELY_REMEMBERED_MS = 3_600_000;

/** Who a producer is to its stream. */
export interface Identity {
  id: string;
  epoch: number;
  named: boolean;
}

/** The sender's view of the buffer that feeds it. */
export interface BatchSource {
  /** Removes and returns the oldest batch that is ready to be sent. */
  take(): Batch | undefined;
  /** The sender calls this once for each batch that it took, in the order in which it took them. */
  finished(batch: Batch, outcome: BatchResult | StoreError): void;
  /** The sender calls this when it has stopped, and will take no more batches. */
  stopped(error: StoreError): void;
}

/** Gets batches stored, in order: numbers them, retries them, and decides when one has failed for good. */
export class Sender {
  readonly #link: ProducerLink;
  readonly #clock: Clock;
  readonly #settings: Settings;
  readonly #identity: Identity;
  readonly #source: BatchSource;
  // Invariant: a batch stays in the window until all the batches before it are answered. If only unanswered batches
  // counted, later batches could make the stream forget one that still needs a retry.
  #window: Batch[] = [];
  #nextSequence = 0;
  #lastStoredAt = Number.NEGATIVE_INFINITY;
  #abandoned: StoreError | undefined;

  constructor(link: ProducerLink, clock: Clock, settings: Settings, identity: Identity, source: BatchSource) {
    this.#link = link;
    this.#clock = clock;
    this.#settings = settings;
    this.#identity = identity;
    this.#source = source;
  }

  /** Finishes the batches that have been answered, and sends those for which the window has room. */
  advance(): void {
    do this.#finishAnswered();
    while (this.#sendWhatMayGo());
  }

  /** Stops waiting for retries. After the next failure, all the remaining batches fail with `error`. */
  abandon(error: StoreError): void {
    this.#abandoned = error;
    for (const batch of this.#window) if (batch.phase === "backing off") requeue(batch);
    this.advance();
  }

  #finishAnswered(): void {
    while (this.#window.length > 0) {
      const [head] = this.#window;
      if (head.deadline.passed) {
        head.outcome ??= undelivered(`within deliveryTimeoutMs (${this.#settings.deliveryTimeoutMs})`, head.lastError);
      }
      if (!head.outcome) return;
      this.#window.shift();
      this.#finish(head, head.outcome);
      if (head.outcome instanceof StoreError) this.#goOnWithout(head, head.outcome);
    }
  }

  #finish(batch: Batch, outcome: BatchResult | StoreError): void {
    batch.outcome = outcome;
    batch.cancelTimer?.();
    if (!batch.isFront) batch.deadline.cancel();
    this.#source.finished(batch, outcome);
  }

  #goOnWithout(failed: Batch, error: StoreError): void {
    const stop = this.#abandoned ?? (this.#identity.named ? stoppedBy(error) : undefined);
    if (!stop && !this.#settings.idempotent) return;
    // The stream accepts no batch after a gap, so later batches can be stored only if the failed one may be.
    const gapIsCertain = this.#settings.idempotent && !failed.mayBeStored;
    const unsure = (batch: Batch): boolean => !gapIsCertain && (batch.mayBeStored || batch.outcome !== undefined);
    const ending = stop ? this.#window.length : this.#window.findLastIndex(unsure) + 1;
    for (const batch of this.#window.splice(0, ending)) {
      const failure = unsure(batch) ? undelivered("before an earlier one failed", error) : (stop ?? error);
      this.#finish(batch, batch.outcome ?? failure);
    }
    if (stop) this.#source.stopped(stop);
    else this.#startEpoch();
  }

  /** Starts a new epoch, which closes the gap that a failed batch left and fences any request still on its way. */
  #startEpoch(): void {
    this.#identity.epoch++;
    this.#nextSequence = 0;
    this.#lastStoredAt = Number.NEGATIVE_INFINITY;
    for (const batch of this.#window) {
      requeue(batch);
      batch.sequence = undefined;
      batch.inDoubt = false;
    }
  }

  /** Sends the batches that may go now. Returns true if it stopped because the first batch's deadline has passed. */
  #sendWhatMayGo(): boolean {
    let resending = false;
    for (let place = 0; place < this.#width(); place++) {
      if (place === this.#window.length) {
        const next = this.#source.take();
        if (!next) break;
        this.#window.push(next);
      }
      const batch = this.#window[place];
      if (batch.deadline.passed) return place === 0;
      if (!batch.outcome && batch.phase !== "flying") {
        if (batch.phase === "backing off" || (batch.phase === "held" && place > 0 && !resending)) break;
        resending = true;
        void this.#request(batch, place === 0);
      }
      if (batch.isFront) break;
    }
    return false;
  }

  /**
   * Returns how many batches may be in flight. A stream accepts any sequence from a producer that it does not know, so
   * until it knows this one, only one batch is sent, or a second could overtake the first.
   */
  #width(): number {
    const { idempotent, maxInFlight } = this.#settings;
    if (!idempotent || this.#identity.named) return maxInFlight;
    return Math.abs(this.#clock.now() - this.#lastStoredAt) < SURELY_REMEMBERED_MS ? maxInFlight : 1;
  }

  async #request(batch: Batch, isFirst: boolean): Promise<void> {
    const { epoch } = this.#identity;
    const { requestTimeoutMs } = this.#settings;
    const isMoot = (): boolean => batch.outcome !== undefined || epoch !== this.#identity.epoch;
    let failed = false;
    const fail = (thrown: unknown): void => {
      if (failed || isMoot()) return;
      failed = true;
      this.#failed(batch, classify(thrown), isFirst);
      this.advance();
    };
    batch.phase = "flying";
    const giveUp = (): void => fail(undelivered(`within requestTimeoutMs (${requestTimeoutMs})`));
    batch.cancelTimer = this.#clock.after(requestTimeoutMs, giveUp, true);
    try {
      const result = await this.#append(batch);
      // An answer that comes after the request's timeout is still used, unless the batch has finished or been fenced.
      if (isMoot()) return;
      if (!Number.isSafeInteger(result?.firstSeq)) throw new TypeError("appendBatch must return the stream's answer");
      batch.outcome = result;
      batch.cancelTimer();
    } catch (thrown) {
      return fail(thrown);
    }
    this.#lastStoredAt = this.#clock.now();
    this.advance();
  }

  // This method is async so that, if the link throws at once, the failure is handled only after the loop over the
  // window has ended.
  async #append(batch: Batch): Promise<BatchResult> {
    const { compression, idempotent } = this.#settings;
    const messages = batch.sends.map((send) => send.message);
    const options: BatchOptions = {};
    if (compression) options.compression = compression;
    if (messages.some((message) => message.id !== undefined)) options.skipDuplicates = true;
    if (idempotent) {
      if (batch.sequence === undefined) {
        batch.sequence = this.#nextSequence;
        this.#nextSequence += messages.length;
      }
      const { cursor, sequence } = batch;
      options.producer = { id: this.#identity.id, epoch: this.#identity.epoch, sequence };
      if (cursor !== undefined) options.producer.cursor = cursor;
    }
    return await this.#link.appendBatch(messages, options);
  }

  #failed(batch: Batch, failure: Failure, wasFirst: boolean): void {
    const { error } = failure;
    requeue(batch);
    batch.inDoubt ||= failure.inDoubt;
    if (this.#settings.idempotent && !wasFirst) {
      // An earlier batch most likely caused this failure. If not, this batch will fail again once it is first.
      batch.phase = "held";
      return;
    }
    batch.lastError = error;
    if (failure.divisible && batch.sends.length > 1 && !batch.inDoubt) {
      this.#window.splice(this.#window.indexOf(batch), 0, batch.splitFront());
    } else if (failure.retriable && batch.retries < this.#settings.retries && !this.#abandoned) {
      this.#backOff(batch);
    } else {
      // Any other code would promise that the batch was not stored.
      batch.outcome = batch.inDoubt && !failure.inDoubt ? undelivered("before its retry was refused", error) : error;
    }
  }

  #backOff(batch: Batch): void {
    const first = this.#settings.retryBackoffMs;
    const doubled = first * 2 ** Math.min(batch.retries++, 30) * (0.8 + 0.4 * Math.random());
    const retry = (): void => {
      requeue(batch);
      this.advance();
    };
    batch.phase = "backing off";
    const delayMs = first >= MAX_BACKOFF_MS ? first : Math.min(Math.round(doubled), MAX_BACKOFF_MS);
    batch.cancelTimer = this.#clock.after(delayMs, retry, true);
  }
}

function requeue(batch: Batch): void {
  batch.cancelTimer?.();
  batch.phase = "queued";
}
