// The producer that an application holds. It buffers sends, and provides backpressure, `flush` and `close`.

import type { Data, MessageOptions, NewMessage } from "../api/message.js";
import type { AppendResult, BatchResult, Producer, ProducerLink } from "../api/producer.js";
import type { CancelTimer, Clock } from "../disk/clock.js";
import { asStoreError, StoreError } from "../message/errors.js";
import { HeapAccount, type HeapPool } from "../util/memory-limit.js";
import { Batch, type Deadline, Deferred, type Send } from "./batch.js";
import { stoppedBy } from "./failures.js";
import { prepareSend } from "./prepare.js";
import { type Identity, Sender } from "./sender.js";
import type { Settings } from "./settings.js";

/** A loop of `send` and `ready` would never yield to the event loop, so `ready` yields after this many bytes. */
const BYTES_A_TURN = 256 * 1024;

const BUFFERED_SENDS: HeapPool = { bytes: 0 };

/** All that a producer needs of its stream. */
export type ProducerHost = ProducerLink & {
  clock: Clock;
  /** Durably raises a named producer's epoch, which fences its earlier holder. */
  raiseEpoch(id: string): Promise<{ epoch: number; cursor?: string }>;
  /** Throws for a message that could never be stored; otherwise gives its logical size. */
  checkMessage(message: NewMessage): number;
  closed?(producer: BufferedProducer): void;
};

interface Flush {
  /** The number of sends that must have finished. */
  upTo: number;
  error?: StoreError;
  done: Deferred<void>;
}

/** Gathers sends into batches, within a bounded buffer, for a `Sender` to deliver. */
export class BufferedProducer implements Producer {
  /** The epoch in which it was opened. */
  readonly epoch: number;
  readonly #host: ProducerHost;
  readonly #settings: Settings;
  readonly #named: boolean;
  readonly #sender: Sender;
  #cursor: string | undefined;

  readonly #full: Batch[] = [];
  #filling: Batch | undefined;
  #lingered = false;
  #cancelLinger: CancelTimer | undefined;

  #bufferedBytes = 0;
  readonly #heap = new HeapAccount(BUFFERED_SENDS);
  #bytesThisTurn = 0;
  #room: Deferred<void> | undefined;
  /**
   * The number of sends to which `ready` has promised room. They are accepted even if the buffer has since filled,
   * because `ready` may have promised the same free space to several callers.
   */
  #promised = 0;

  #accepted = 0;
  #finished = 0;
  readonly #flushes: Flush[] = [];
  #stopped: StoreError | undefined;
  #closing: Promise<void> | undefined;

  constructor(host: ProducerHost, link: ProducerLink, settings: Settings, identity: Identity, cursor?: string) {
    this.#host = host;
    this.#settings = settings;
    this.#named = identity.named;
    this.epoch = identity.epoch;
    this.#cursor = cursor;
    this.#sender = new Sender(link, host.clock, settings, identity, {
      take: () => this.#full.shift() ?? (this.#lingered ? this.#takeFilling() : undefined),
      finished: (batch, outcome) => this.#finish(batch, outcome),
      stopped: (error) => this.#failTheRest(error),
    });
  }

  get cursor(): string | undefined {
    return this.#cursor;
  }

  send(subject: string, data: Data, options?: MessageOptions & { cursor?: string }): Promise<AppendResult> {
    if (this.#closing) return Promise.reject(closedError());
    let send: Send;
    try {
      if (this.#stopped) throw this.#stopped;
      this.#takeRoom();
      send = prepareSend(this.#host, this.#named, subject, data, options);
    } catch (error) {
      return this.#refuse(asStoreError(error, "checking a message"));
    }
    this.#add(send);
    return send.result.promise;
  }

  async ready(): Promise<void> {
    if (this.#bytesThisTurn >= BYTES_A_TURN) {
      await this.#host.clock.nextTurn();
      this.#bytesThisTurn = 0;
    }
    while (this.#isFull() && !this.#stopped && !this.#closing) {
      this.#room ??= new Deferred();
      await this.#room.promise;
    }
    if (this.#closing) throw closedError();
    if (this.#stopped) throw this.#stopped;
    this.#promised++;
  }

  async flush(): Promise<void> {
    const stopped = this.#stopped;
    if (this.#finished < this.#accepted) {
      const flush: Flush = { upTo: this.#accepted, done: new Deferred() };
      this.#flushes.push(flush);
      this.#stopLingering();
      await flush.done.promise;
      if (flush.error) throw flush.error;
    }
    if (stopped) throw stopped;
  }

  close(): Promise<void> {
    this.#closing ??= this.flush().finally(() => this.#host.closed?.(this));
    return this.#closing;
  }

  /**
   * Closes without waiting for any retry. The buffered batches are sent once more, and after the first failure the
   * remaining sends fail with `error`.
   */
  async abandon(error: StoreError): Promise<void> {
    const closing = this.close();
    this.#sender.abandon(error);
    // Each send that failed has already rejected its own promise.
    await closing.catch(() => {});
  }

  #isFull(): boolean {
    return this.#bufferedBytes >= this.#settings.bufferBytes || this.#heap.lacksRoomFor(0);
  }

  #takeRoom(): void {
    if (this.#promised > 0) this.#promised--;
    else if (this.#isFull()) {
      const { bufferBytes } = this.#settings;
      const [problem, limit] =
        this.#bufferedBytes >= bufferBytes
          ? [`The producer's buffer of ${bufferBytes} bytes is full`, "bufferBytes"]
          : ["The sends that producers have buffered fill a quarter of the heap", "--max-old-space-size"];
      throw new StoreError("BACKPRESSURE", `${problem}. Await ready() before each send, or raise ${limit}.`);
    }
  }

  #refuse(error: StoreError): Promise<never> {
    const refusal = Promise.reject(error);
    if (this.#named) {
      this.#stopped ??= stoppedBy(error);
      refusal.catch(() => {});
    }
    return refusal;
  }

  #add(send: Send): void {
    const { batchSize } = this.#settings;
    const fullBefore = this.#full.length;
    if (this.#filling && this.#filling.bytes + send.bytes > batchSize) this.#closeFilling();
    const batch = this.#filling ?? this.#startBatch();
    batch.add(send);
    this.#accepted++;
    this.#bufferedBytes += send.bytes;
    this.#heap.take(send.heapBytes);
    this.#bytesThisTurn += send.bytes;
    if (batch.bytes >= batchSize || this.#isFull()) this.#closeFilling();
    if (this.#full.length > fullBefore) this.#sender.advance();
  }

  #startBatch(): Batch {
    const { clock } = this.#host;
    const { lingerMs, deliveryTimeoutMs } = this.#settings;
    const expire = (): void => {
      deadline.passed = true;
      this.#sender.advance();
    };
    const deadline: Deadline = { passed: false, cancel: clock.after(deliveryTimeoutMs, expire, true) };
    const batch = new Batch(deadline);
    const release = (): void => {
      if (this.#filling === batch) this.#stopLingering();
    };
    this.#filling = batch;
    this.#lingered = false;
    if (lingerMs > 0) this.#cancelLinger = clock.after(lingerMs, release, true);
    else void clock.nextTurn().then(release);
    return batch;
  }

  /** Lets the sender take the batch that is filling. The batch goes on filling until the sender has room for it. */
  #stopLingering(): void {
    this.#lingered = true;
    this.#sender.advance();
  }

  #takeFilling(): Batch | undefined {
    const batch = this.#filling;
    this.#filling = undefined;
    this.#cancelLinger?.();
    return batch;
  }

  #closeFilling(): void {
    const batch = this.#takeFilling();
    if (batch) this.#full.push(batch);
  }

  #finish(batch: Batch, outcome: BatchResult | StoreError): void {
    let reported = this.#named;
    if (outcome instanceof StoreError) {
      for (const flush of this.#flushes) flush.error ??= outcome;
      reported ||= this.#flushes.length > 0;
    } else {
      this.#cursor = batch.cursor ?? this.#cursor;
    }
    batch.complete(outcome, reported);
    this.#finished += batch.sends.length;
    this.#bufferedBytes -= batch.bytes;
    for (const { heapBytes } of batch.sends) this.#heap.giveBack(heapBytes);
    while (this.#flushes[0]?.upTo <= this.#finished) this.#flushes.shift()?.done.resolve();
    this.#room?.resolve();
    this.#room = undefined;
  }

  #failTheRest(error: StoreError): void {
    this.#stopped = error;
    this.#closeFilling();
    for (const batch of this.#full.splice(0)) {
      batch.deadline.cancel();
      this.#finish(batch, error);
    }
  }
}

function closedError(): StoreError {
  return new StoreError("CLOSED", "The producer is closed. Open another with stream.producer().");
}
