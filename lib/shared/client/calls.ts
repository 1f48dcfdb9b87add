// One opener's calls on their way to the holder. It keeps each until it is answered, and repeats it after a takeover.

import type { AppendOptions, Data } from "../../api/message.js";
import type { AppendResult } from "../../api/producer.js";
import type { StoreEvent } from "../../api/store.js";
import { borrow, giveBack } from "../../disk/buffers.js";
import type { CancelTimer } from "../../disk/clock.js";
import { asUncertain } from "../../disk/files.js";
import { RECEIPT_LIFE_MS } from "../../local/backend.js";
import { closedError, StoreError } from "../../message/errors.js";
import { malformed } from "../../util/bytes.js";
import type { SharedEnv } from "../env.js";
import type { Channel } from "../wire/channel.js";
import {
  INTERRUPTED,
  MAX_VALUE_BYTES,
  METHODS,
  MessageType,
  type MethodKind,
  type Removal,
  type Renewal,
  type Request,
  type StreamAddress,
  WINDOW_BYTES,
  WINDOW_CALLS,
} from "../wire/protocol.js";
import { decode, encode, isWellFormed, KEPT_BUFFER_BYTES, type LiveArguments } from "../wire/values.js";
import { AppendRun, fitsRun } from "./append-run.js";
import type { Connector } from "./connector.js";

/** The most that an opener's unanswered calls may take, which is also the limit of a store that is not shared. */
const MAX_PENDING_BYTES = 128 * 1024 * 1024;
const TICK_MS = 1000;
const CALL_OVERHEAD_BYTES = 512;
/** A call of this size lies in a borrowed buffer, since a stream of new ones would keep the garbage collector busy. */
const BORROWED_BYTES = 8 * 1024;

/** What an opener hears from the holder besides answers. */
export interface Notices {
  event(event: StoreEvent): void;
  /** With no name, any stream's or consumer's config may have changed. */
  changed(stream: string | undefined): void;
  /** Messages have gone from a page that a read holds. With no `removal`, any of them may have. */
  removed(stream: string, removal?: Removal): void;
  /** Messages that were delivered to this client have been deleted. */
  deleted(stream: string, seqs: number[]): void;
  /** There is a new connection. What is told from here goes ahead of those that are repeated. */
  reconnected(): void;
}

/** For a call whose result must not be dropped, even if it was already on its way when the call was cancelled. */
export interface LateResult<T> {
  /** The cancelled call waits this long for the holder's answer, or else as long as any call. */
  waitMs?: number;
  /** Gets the result whenever it comes, and returns what the call resolves to. */
  take(result: T): T | typeof INTERRUPTED;
}

/** The error of a call that changed nothing, because the holder is silent. A loop without end waits that out. */
export class Outage extends StoreError {}

/** One call, from when it is made until it is answered. */
class Call implements LiveArguments {
  readonly id: number;
  readonly kind: MethodKind;
  readonly bytes: Buffer;
  /** How many of the application's calls it carries, which is more than one for a run of appends. */
  readonly count: number;
  /** The memory that it takes until it ends. */
  readonly weight: number;
  callbacks: LiveArguments["callbacks"];
  /** Its number among the client's changes, or 0. A run has a number for each append, and this is the first. */
  number = 0;
  /** When it was first sent, if it has been. */
  sentAt: number | undefined;
  /** Its caller has had the outcome, or has stopped waiting for it. */
  hasEnded = false;
  resolve: (result: never) => void = ignore;
  reject: (error: unknown) => void = ignore;

  constructor(id: number, request: Request, count = 1) {
    this.id = id;
    this.kind = METHODS[request[0]];
    this.bytes = encode(request, this, allocate);
    this.count = count;
    const { length, buffer } = this.bytes;
    const isBorrowed = length >= BORROWED_BYTES && length <= KEPT_BUFFER_BYTES;
    this.weight = (isBorrowed ? buffer.byteLength : length) + count * CALL_OVERHEAD_BYTES;
  }

  get changesStore(): boolean {
    return this.kind === "once" || this.kind === "barrier";
  }
}

export class Calls {
  readonly #env: SharedEnv;
  readonly #connector: Connector;
  readonly #notices: Notices;
  #channel: Channel | undefined;
  /** The connection to a holder that fell silent. Closing it would tell the holder that this opener's workers are dead. */
  #givenUp: Channel | undefined;
  #connecting: Promise<void> | undefined;
  /** The calls that have not been sent on this connection, from `#next` on. */
  #queue: Call[] = [];
  #next = 0;
  /** The appends that are being gathered. They go ahead of any later call. */
  #run: AppendRun | undefined;
  readonly #sent = new Map<number, Call>();
  /** What the sent calls count for against the window, and how many of them are changes and barriers. */
  #window = { calls: 0, bytes: 0, changes: 0, barriers: 0 };
  readonly #pending = { calls: 0, bytes: 0, changes: 0 };
  #lastId = 0;
  #lastNumber = 0;
  /** Every change below this number has had its answer, and so have the calls in `#answeredEarly`. */
  #answered = 1;
  /** From the first number of a call to the one after its last. */
  readonly #answeredEarly = new Map<number, number>();
  #silentMs = 0;
  #cancelTick: CancelTimer | undefined;
  #onIdle: (() => void) | undefined;
  #isClosed = false;

  constructor(env: SharedEnv, connector: Connector, channel: Channel, notices: Notices) {
    this.#env = env;
    this.#connector = connector;
    this.#notices = notices;
    this.#attach(channel);
  }

  get isConnected(): boolean {
    return this.#channel !== undefined;
  }

  /** Whether a change that bypassed the connection would overtake one that is on it. */
  get hasChanges(): boolean {
    return this.#pending.changes > 0 || this.#run !== undefined;
  }

  /** Copies the arguments before it returns, and resolves to what the method returns in the holder. */
  call<T>(request: Request): Promise<T> {
    return new Promise<T>((resolve, reject) => {
      this.#add(request, resolve, reject);
      this.#advance();
    });
  }

  /** Appends one message. It shares a call with the appends to the same stream that are made straight after it. */
  append(stream: StreamAddress, subject: string, data: Data, options?: AppendOptions): Promise<AppendResult> {
    let encoded: Buffer | undefined;
    try {
      if (options !== undefined) encoded = encode(options);
    } catch (error) {
      return Promise.reject(error);
    }
    if (!isWellFormed(subject) || !fitsRun(data, subject.length + (encoded?.length ?? 0)))
      return this.call(["stream.append", stream.name, stream.id, subject, data, options]);
    if (this.#run?.stream !== stream) this.#endRun();
    if (!this.#run) {
      this.#run = new AppendRun(stream);
      void Promise.resolve().then(this.#endRun);
    }
    const result = this.#run.add(subject, data, encoded);
    if (this.#run.isFull) this.#endRun();
    return result;
  }

  /** Makes a call that nobody waits for, so that it keeps nothing alive. It is neither repeated nor told of a failure. */
  tell<T>(request: Request, then: (result: T) => void): void {
    if (!this.#channel) return;
    const call = new Call(++this.#lastId, request);
    call.hasEnded = true;
    call.resolve = (result: T | typeof INTERRUPTED) => result !== INTERRUPTED && then(result);
    this.#send(call, this.#channel);
  }

  /** Writes at once, since a worker that is busy with its job may not give the event loop a turn for a long time. */
  renew(renewal: Renewal): void {
    const channel = this.#channel ?? this.#givenUp;
    channel?.send(MessageType.renewal, 0, encode(renewal));
    channel?.flush();
  }

  /** Makes a call that can be cancelled. It then resolves to `INTERRUPTED`, at once unless `late` is given. */
  wait<T>(request: Request, late?: LateResult<T>): { result: Promise<T | typeof INTERRUPTED>; cancel(): void } {
    let cancel = ignore;
    const result = new Promise<T | typeof INTERRUPTED>((resolve, reject) => {
      const call = this.#add(request, resolve, reject);
      const interrupt = (): void => {
        resolve(INTERRUPTED);
        this.#cancel(call, undefined);
      };
      cancel = () => {
        cancel = ignore;
        if (!late || !this.#sent.has(call.id)) return interrupt();
        this.#channel?.send(MessageType.cancel, call.id);
        const cancelTimer = late.waitMs === undefined ? ignore : this.#env.transport.after(late.waitMs, interrupt);
        call.resolve = (answer: T | typeof INTERRUPTED) => {
          cancelTimer();
          resolve(answer === INTERRUPTED ? answer : late.take(answer));
        };
        call.reject = () => {
          cancelTimer();
          resolve(INTERRUPTED);
        };
      };
      this.#advance();
    });
    return { result, cancel: () => cancel() };
  }

  /** Resolves when every call has ended, and so have those that their answers led to. */
  async idle(): Promise<void> {
    this.#endRun();
    while (this.#pending.calls > 0) {
      await new Promise<void>((resolve) => {
        this.#onIdle = resolve;
      });
    }
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    this.#connector.stop();
    this.#failAll(closedError);
    this.#channel?.close();
    this.#givenUp?.close();
    await this.#connecting;
  }

  readonly #endRun = (): void => {
    const run = this.#run;
    if (!run) return;
    this.#run = undefined;
    const { stream, appends } = run;
    try {
      this.#add(["stream.appendEach", stream.name, stream.id, appends], run.resolve, run.reject, appends.count);
      this.#advance();
    } catch (error) {
      run.reject(error);
    }
  };

  #add(request: Request, resolve: Call["resolve"], reject: Call["reject"], count = 1): Call {
    this.#endRun();
    if (this.#isClosed) throw closedError();
    const call = new Call(++this.#lastId, request, count);
    const { weight } = call;
    if (call.bytes.length > MAX_VALUE_BYTES) throw tooLarge();
    if (call.changesStore && this.#pending.changes > 0 && this.#pending.bytes + weight > MAX_PENDING_BYTES)
      throw backlogged();
    call.resolve = resolve;
    call.reject = reject;
    if (call.changesStore) {
      call.number = this.#lastNumber + 1;
      this.#lastNumber += count;
      this.#pending.changes++;
    }
    this.#pending.calls++;
    this.#pending.bytes += weight;
    // A reply goes past a barrier, which may take longer than a lease lasts.
    const isBlocked = this.#window.barriers > 0 || this.#queue[this.#next]?.kind === "barrier";
    if (this.#channel && isBlocked && request[0] === "consumer.reply") this.#send(call, this.#channel);
    else this.#queue.push(call);
    // No socket keeps the process alive, so this timer does for as long as an answer is awaited.
    this.#cancelTick ??= this.#env.transport.after(TICK_MS, this.#tick, true);
    return call;
  }

  /** Sends the calls that may go now. */
  #advance(): void {
    const channel = this.#channel;
    if (!channel) {
      if (this.#pending.calls > 0) this.#reconnect();
      return;
    }
    for (; this.#next < this.#queue.length; this.#next++) {
      const call = this.#queue[this.#next];
      if (call.hasEnded) continue;
      if (!this.#maySend(call)) break;
      this.#send(call, channel);
    }
    if (2 * this.#next < this.#queue.length) return;
    this.#queue.splice(0, this.#next);
    this.#next = 0;
  }

  #maySend({ kind, count, bytes: { length } }: Call): boolean {
    const { calls, bytes, changes, barriers } = this.#window;
    if (barriers > 0 || (kind === "barrier" && changes > 0)) return false;
    return kind === "waiting" || calls === 0 || (calls + count <= WINDOW_CALLS && bytes + length <= WINDOW_BYTES);
  }

  #send(call: Call, channel: Channel): void {
    const isRepeat = call.sentAt !== undefined;
    call.sentAt ??= call.changesStore ? this.#env.clock.now() : 0;
    this.#sent.set(call.id, call);
    this.#count(call, 1);
    channel.send(MessageType.call, call.id, call.bytes, [call.number, this.#answered, Number(isRepeat)]);
  }

  #count(call: Call, sign: 1 | -1): void {
    if (call.kind === "waiting") return;
    const window = this.#window;
    window.calls += sign * call.count;
    window.bytes += sign * call.bytes.length;
    if (call.changesStore) window.changes += sign;
    if (call.kind === "barrier") window.barriers += sign;
  }

  #receive(type: number, id: number, bytes: Buffer): void {
    this.#silentMs = 0;
    if (type === MessageType.heartbeat) return;
    const value = type === MessageType.interrupted ? INTERRUPTED : decode(bytes);
    // The holder has proved who it is, so what it sends is taken to have the type that the protocol gives it.
    if (type === MessageType.event) this.#notices.event(value as StoreEvent);
    else if (type === MessageType.changed) this.#notices.changed(value as string | undefined);
    else if (type === MessageType.deleted) this.#notices.deleted(...(value as [string, number[]]));
    else if (type === MessageType.removed) this.#notices.removed(...(value as [string, Removal?]));
    else if (type === MessageType.callback) this.#callBack(this.#sentCall(id), value as [number, ...unknown[]]);
    else this.#complete(this.#sentCall(id), type, value);
  }

  #sentCall(id: number): Call {
    const call = this.#sent.get(id);
    if (!call) throw malformed("an answer has no call");
    return call;
  }

  #complete(call: Call, type: number, value: unknown): void {
    this.#sent.delete(call.id);
    this.#count(call, -1);
    this.#end(call);
    // The holder has read all of the call, so no socket still needs its bytes.
    giveBack(call.bytes);
    if (type === MessageType.failure) call.reject(value);
    else call.resolve(value as never);
    if (this.#next < this.#queue.length) this.#advance();
  }

  #callBack(call: Call, [index, ...args]: [number, ...unknown[]]): void {
    try {
      if (!call.hasEnded) call.callbacks?.[index](...args);
    } catch (error) {
      this.#cancel(call, error);
    }
  }

  /** Ends a call for its caller. If it has been sent, it keeps its place in the window until the holder answers. */
  #cancel(call: Call, reason: unknown): void {
    if (call.hasEnded || call.changesStore) return;
    if (this.#sent.has(call.id)) this.#channel?.send(MessageType.cancel, call.id);
    this.#end(call);
    call.reject(reason);
  }

  /** Stops counting a call as pending. */
  #end(call: Call): void {
    if (call.hasEnded) return;
    call.hasEnded = true;
    const pending = this.#pending;
    pending.bytes -= call.weight;
    if (call.changesStore) {
      pending.changes--;
      const early = this.#answeredEarly.set(call.number, call.number + call.count);
      for (let next = early.get(this.#answered); next !== undefined; next = early.get(next)) {
        early.delete(this.#answered);
        this.#answered = next;
      }
    }
    if (--pending.calls > 0) return;
    this.#cancelTick?.();
    this.#cancelTick = undefined;
    this.#silentMs = 0;
    this.#onIdle?.();
  }

  #attach(channel: Channel): void {
    this.#channel = channel;
    this.#silentMs = 0;
    channel.receive({
      message: (type, id, bytes) => this.#receive(type, id, bytes),
      closed: () => this.#detach(),
    });
  }

  #detach(): void {
    const unanswered = this.#takeAll();
    this.#channel = undefined;
    for (const call of unanswered) {
      if (call.kind !== "waiting" || call.sentAt === undefined) this.#queue.push(call);
      else {
        this.#end(call);
        call.resolve(INTERRUPTED as never);
      }
    }
    // An idle opener reconnects too, because someone has to go on with the store's upkeep.
    this.#reconnect();
  }

  /** Empties the window and the queue, and returns the pending calls in the order in which they were made. */
  #takeAll(): Call[] {
    const all = [...this.#sent.values(), ...this.#queue.slice(this.#next)];
    this.#sent.clear();
    this.#window = { calls: 0, bytes: 0, changes: 0, barriers: 0 };
    [this.#queue, this.#next] = [[], 0];
    return all.filter((call) => !call.hasEnded).sort((a, b) => a.id - b.id);
  }

  #reconnect(): void {
    if (this.#isClosed) return;
    this.#connecting ??= this.#connector.connect().then(
      (channel) => {
        this.#connecting = undefined;
        if (this.#isClosed) channel.close();
        else this.#resume(channel);
      },
      (error) => {
        this.#connecting = undefined;
        this.#failAll((mayBeStored) => (mayBeStored ? asUncertain(error, "taking over the store") : error));
      },
    );
  }

  #resume(channel: Channel): void {
    const oldest = this.#queue.find((call) => call.changesStore)?.sentAt;
    // This opener has been asleep for so long that the holder may have forgotten what its calls did.
    if (oldest !== undefined && this.#env.clock.now() - oldest > RECEIPT_LIFE_MS / 2) this.#timeOut();
    this.#channel = channel;
    this.#notices.reconnected();
    this.#advance();
    this.#attach(channel);
  }

  /** The silence is counted in ticks, so that an opener that was itself paused does not blame the holder. */
  readonly #tick = (): void => {
    this.#cancelTick = this.#env.transport.after(TICK_MS, this.#tick, true);
    this.#silentMs += TICK_MS;
    if (this.#silentMs <= this.#connector.timeoutMs) return;
    const channel = this.#channel;
    for (const { id, kind } of this.#sent.values()) if (kind === "waiting") channel?.send(MessageType.cancel, id);
    this.#timeOut();
    if (!channel) return;
    this.#givenUp?.close();
    this.#givenUp = channel;
    channel.receive({ message: ignore, closed: ignore });
    this.#detach();
  };

  #timeOut(): void {
    const problem = `The process that holds the shared store has not answered for ${this.#connector.timeoutMs} ms`;
    const wayOut = "It may be paused, or may not have passed shared: let it go on or end it, or raise lockWaitMs.";
    this.#failAll((mayBeStored) =>
      mayBeStored
        ? new StoreError("DELIVERY_TIMEOUT", `${problem}, so this call may yet take effect. ${wayOut}`)
        : new Outage("LOCKED", `${problem}. ${wayOut}`),
    );
  }

  #failAll(errorFor: (mayBeStored: boolean) => unknown): void {
    for (const call of this.#takeAll()) {
      this.#end(call);
      call.reject(errorFor(call.sentAt !== undefined && call.kind !== "read" && call.kind !== "waiting"));
    }
  }
}

function allocate(length: number): Buffer {
  return length < BORROWED_BYTES ? Buffer.allocUnsafe(length) : borrow(length);
}

function ignore(): void {}

function tooLarge(): StoreError {
  const problem = `A call to a shared store may carry at most ${MAX_VALUE_BYTES / 2 ** 20} MiB`;
  return new StoreError("MESSAGE_TOO_LARGE", `${problem}. Split it.`);
}

function backlogged(): StoreError {
  const problem = `Over ${MAX_PENDING_BYTES / 2 ** 20} MiB of calls are waiting for the store's holder`;
  const wayOut = "Await earlier appends, or use a producer and await its ready().";
  return new StoreError("BACKPRESSURE", `${problem}, so this one was refused. ${wayOut}`);
}
