// One client's connection to the holder. It starts the calls in order, and keeps the memory that they take bounded.

import type { StoreEvent } from "../../api/store.js";
import type { CancelTimer } from "../../disk/clock.js";
import type { Transport } from "../../disk/transport.js";
import type { CallId } from "../../local/backend.js";
import { codeOf, StoreError } from "../../message/errors.js";
import { ByteReader, malformed } from "../../util/bytes.js";
import type { Channel } from "../wire/channel.js";
import type { Hello } from "../wire/handshake.js";
import {
  MAX_RUN_APPENDS,
  MAX_VALUE_BYTES,
  MAX_WAITING_CALLS,
  METHODS,
  MessageType,
  type Method,
  type MethodKind,
  type Renewal,
  type Request,
  TIMEOUT_MS,
  WINDOW_BYTES,
  WINDOW_CALLS,
} from "../wire/protocol.js";
import { asError, decode, encode, type StandIns } from "../wire/values.js";
import type { HostedStore, HostedStream } from "./hosted-store.js";
import { type CallContext, Service } from "./service.js";

/** While a client leaves this much unread, none of its calls is started, and it is sent nothing that can be spared. */
const MAX_UNSENT_BYTES = 8 * 1024 * 1024;
const READS_AT_ONCE = 8;
const HEARTBEAT_MS = 2000;
/** The ending of a lease waits this long for the rest of what a client has begun to send. */
const CATCH_UP_MS = 1000;

/** One call, from its arrival until its answer. */
class Call implements CallContext, StandIns {
  readonly id: number;
  readonly bytes: number;
  readonly callId: CallId;
  readonly request: Request;
  readonly kind: MethodKind;
  /** How many calls it counts for against the window. */
  readonly count: number;
  readonly #notify: (call: Call, index: number, args: unknown[]) => void;
  #stop: AbortController | undefined;

  /** It throws if the bytes are not a call. */
  constructor(client: string, id: number, bytes: Buffer, notify: (call: Call, index: number, args: unknown[]) => void) {
    const reader = new ByteReader(bytes);
    this.id = id;
    this.bytes = bytes.length;
    this.#notify = notify;
    this.callId = { client, call: reader.varint(), answered: reader.varint(), isRepeat: reader.varint() === 1 };
    const request = decode(reader.rest(), this);
    if (!isRequest(request)) throw malformed("a call has no method");
    this.request = request;
    this.kind = METHODS[request[0]];
    this.count = request[0] === "stream.appendEach" && Array.isArray(request[3]) ? Math.max(1, request[3].length) : 1;
    if (this.count > MAX_RUN_APPENDS) throw malformed("a run has too many appends");
  }

  get signal(): AbortSignal {
    this.#stop ??= new AbortController();
    return this.#stop.signal;
  }

  get isAborted(): boolean {
    return this.#stop?.signal.aborted ?? false;
  }

  get changesStore(): boolean {
    return this.kind === "once" || this.kind === "barrier";
  }

  callback(index: number): (...args: unknown[]) => void {
    return (...args) => this.#notify(this, index, args);
  }

  abort(): void {
    if (this.changesStore) return;
    this.#stop ??= new AbortController();
    this.#stop.abort();
  }
}

export class Session {
  readonly hello: Hello;
  /** Resolves when the connection has ended, its changes have finished, and its leases have been released. */
  readonly ended: Promise<void>;
  readonly #channel: Channel;
  readonly #hosted: HostedStore;
  readonly #service: Service;
  readonly #transport: Transport;
  readonly #running = new Map<number, Call>();
  readonly #counts: Record<MethodKind, number> = { once: 0, barrier: 0, plain: 0, read: 0, waiting: 0 };
  #runningBytes = 0;
  /** The call that could not be started yet. Nothing behind it is read meanwhile. */
  #held: Call | undefined;
  #isOpeningStream = false;
  #state: "open" | "handing over" | "closed" = "open";
  #wasCongested = false;
  #missedChange = false;
  #stalledMs = 0;
  #cancelTick: CancelTimer | undefined;
  /** It stays until the channel has caught up, so a client that is stuck is waited for only once. */
  #catchingUp: { done: Promise<void>; end(): void } | undefined;
  #onEnded = (): void => {};

  constructor(hello: Hello, channel: Channel, hosted: HostedStore, transport: Transport) {
    this.hello = hello;
    this.#channel = channel;
    this.#hosted = hosted;
    this.#service = new Service(
      hello.client,
      hosted,
      (...notice) => this.#sendNotice(MessageType.removed, notice),
      // Each delivery is deleted only once, so these are few enough to send past congestion.
      (...notice) => this.#send(MessageType.deleted, 0, encode(notice)),
    );
    this.#transport = transport;
    this.ended = new Promise((resolve) => {
      this.#onEnded = resolve;
    });
  }

  get holdsLeases(): boolean {
    return this.#service.holdsLeases;
  }

  /** Whether the client had an earlier connection, and has yet to name all the leases that it holds. */
  get isResumingLeases(): boolean {
    return this.hello.rejoining && this.#state === "open" && !this.#service.hasResumedLeases;
  }

  get isOpeningStream(): boolean {
    return this.#isOpeningStream;
  }

  /** Whether deliveries may be among the answers that the client has had no room for yet. */
  get isSendingDeliveries(): boolean {
    return this.#state !== "closed" && this.#channel.unsentBytes > 0 && this.holdsLeases;
  }

  /** Resolves when the messages that have begun to arrive have been read, and so have any renewals behind them. */
  async catchUp(): Promise<void> {
    if (this.#state !== "open" || !this.#channel.isBehind) return;
    if (!this.#catchingUp) {
      let finish = (): void => {};
      const done = new Promise<void>((resolve) => {
        finish = resolve;
      });
      this.#catchingUp = { done: done.then(this.#transport.after(CATCH_UP_MS, finish)), end: finish };
    }
    await this.#catchingUp.done;
  }

  start(): void {
    this.#channel.receive({
      message: (type, id, bytes) => this.#receive(type, id, bytes),
      sent: () => this.#sent(),
      caughtUp: () => this.#caughtUp(),
      closed: () => this.#closed(),
    });
  }

  sendEvent(event: StoreEvent): void {
    if (this.hello.wantsEvents && !this.#isCongested()) this.#send(MessageType.event, 0, encode(event));
  }

  sendChange(stream: string | undefined): void {
    this.#sendNotice(MessageType.changed, stream);
  }

  /** Starts no more calls. Those that the store's closing cuts short get no answer, so the client repeats them. */
  handOver(): void {
    if (this.#state === "open") this.#state = "handing over";
    this.#channel.pause();
    this.#caughtUp();
    for (const call of this.#running.values()) call.abort();
  }

  close(): void {
    this.#channel.close();
  }

  /** Closes the connection of a client that has made a new one, on which it will resume its leases. */
  replace(): void {
    this.#service.keepLeases();
    this.close();
  }

  #caughtUp(): void {
    this.#catchingUp?.end();
    this.#catchingUp = undefined;
  }

  #renew(renewal: Renewal): void {
    // A worker that is busy with its job reads nothing, and is not stalled.
    this.#stalledMs = 0;
    this.#service.renew(renewal);
  }

  #receive(type: number, id: number, bytes: Buffer): void {
    if (type === MessageType.cancel) this.#running.get(id)?.abort();
    else if (type === MessageType.renewal) this.#renew(decode(bytes) as Renewal);
    else if (type !== MessageType.call || this.#running.has(id)) throw malformed("a message is out of place");
    else this.#accept(new Call(this.hello.client, id, bytes, this.#notify));
  }

  #accept(call: Call): void {
    if (!this.#tryToStart(call)) {
      this.#held = call;
      this.#channel.pause();
    }
    this.#cancelTick ??= this.#transport.after(HEARTBEAT_MS, this.#tick);
  }

  #startHeld(): void {
    const call = this.#held;
    if (!call || !this.#tryToStart(call)) return;
    this.#held = undefined;
    this.#channel.resume();
  }

  #tryToStart(call: Call): boolean {
    if (this.#state !== "open" || this.#isOpeningStream || !this.#hasRoomFor(call)) return false;
    const [method, name, id] = call.request;
    const stream = this.#hosted.get(id);
    if (method.startsWith("store.")) this.#run(call, undefined);
    else if (stream) this.#run(call, stream);
    else {
      void this.#openAndRun(call, name, id);
      return false;
    }
    return true;
  }

  #hasRoomFor({ kind, count, bytes }: Call): boolean {
    if (this.#isCongested() || (kind === "read" && this.#counts.read >= READS_AT_ONCE)) return false;
    if (kind === "waiting") return true;
    const calls = this.#counts.once + this.#counts.barrier + this.#counts.plain + this.#counts.read;
    return calls === 0 || (calls + count <= WINDOW_CALLS && this.#runningBytes + bytes <= WINDOW_BYTES);
  }

  /** The calls behind this one wait, so that they keep their order. */
  async #openAndRun(call: Call, name: string, id: string): Promise<void> {
    this.#isOpeningStream = true;
    try {
      const stream = await this.#hosted.reopen(name, id);
      stream.backend.closing.throwIfAborted();
      if (this.#state === "open") this.#run(call, stream);
    } catch (error) {
      if (this.#state === "open") this.#send(MessageType.failure, call.id, encode(asError(error)));
    }
    this.#isOpeningStream = false;
    this.#held = undefined;
    if (this.#state === "open") this.#channel.resume();
  }

  #run(call: Call, stream: HostedStream | undefined): void {
    this.#running.set(call.id, call);
    this.#counts[call.kind] += call.count;
    if (call.kind !== "waiting") this.#runningBytes += call.bytes;
    let outcome: unknown;
    try {
      if (call.kind === "waiting" && this.#counts.waiting > MAX_WAITING_CALLS) throw tooManyWaiting();
      outcome = this.#service.perform(call.request[0], stream, call, call.request.slice(3));
    } catch (error) {
      outcome = Promise.reject(error);
    }
    Promise.resolve(outcome).then(
      (result) => this.#finish(call, MessageType.result, result),
      (error) => this.#finish(call, MessageType.failure, asError(error)),
    );
  }

  #finish(call: Call, type: number, value: unknown): void {
    this.#running.delete(call.id);
    this.#counts[call.kind] -= call.count;
    if (call.kind !== "waiting") this.#runningBytes -= call.bytes;
    const failed = type === MessageType.failure;
    const foundNothing = Array.isArray(value) && value.length === 0;
    if (this.#state === "closed") this.#endIfIdle();
    else if (call.kind === "waiting" && call.isAborted && (failed || foundNothing))
      this.#send(MessageType.interrupted, call.id);
    else if (this.#state === "open" || !failed || (call.changesStore && codeOf(value) !== "CLOSED"))
      this.#answer(call, type, value);
    this.#startHeld();
  }

  #answer(call: Call, type: number, value: unknown): void {
    try {
      const bytes = encode(value);
      if (bytes.length > MAX_VALUE_BYTES) throw answerTooLarge();
      this.#send(type, call.id, bytes);
    } catch (error) {
      this.#send(MessageType.failure, call.id, encode(asError(error)));
    }
  }

  #send(type: number, id: number, bytes?: Buffer): void {
    this.#channel.send(type, id, bytes);
    if (this.#channel.unsentBytes > 0) this.#cancelTick ??= this.#transport.after(HEARTBEAT_MS, this.#tick);
    if (this.#wasCongested || !this.#isCongested()) return;
    this.#wasCongested = true;
    // Otherwise each follower and fetch could add an answer of its own to what the client is not reading.
    for (const call of this.#running.values()) if (call.kind === "waiting") call.abort();
  }

  readonly #notify = (call: Call, index: number, args: unknown[]): void => {
    if (this.#running.has(call.id) && !this.#isCongested())
      this.#send(MessageType.callback, call.id, encode([index, ...args]));
  };

  /** A congested client is only told that anything may have changed: at once, and again when it has room. */
  #sendNotice(type: number, notice: unknown): void {
    const isCongested = this.#isCongested();
    if (!isCongested) this.#send(type, 0, encode(notice));
    else if (!this.#missedChange) this.#send(MessageType.changed, 0, encode(undefined));
    this.#missedChange ||= isCongested;
  }

  #isCongested(): boolean {
    return this.#channel.unsentBytes >= MAX_UNSENT_BYTES;
  }

  #sent(): void {
    this.#stalledMs = 0;
    if (!this.#wasCongested || this.#isCongested()) return;
    this.#wasCongested = false;
    if (this.#missedChange) this.sendChange(undefined);
    this.#missedChange = false;
    this.#startHeld();
  }

  /** Tells a waiting client that the holder lives, and hangs up on one that reads nothing. An idle session has no timer. */
  readonly #tick = (): void => {
    this.#cancelTick = undefined;
    if (this.#channel.unsentBytes === 0) {
      if (this.#running.size > 0 || this.#held) this.#send(MessageType.heartbeat, 0);
      return;
    }
    this.#stalledMs += HEARTBEAT_MS;
    if (this.#stalledMs >= TIMEOUT_MS) this.close();
    else this.#cancelTick = this.#transport.after(HEARTBEAT_MS, this.#tick);
  };

  #closed(): void {
    const wasHandingOver = this.#state === "handing over";
    this.#state = "closed";
    this.#held = undefined;
    this.#cancelTick?.();
    this.#caughtUp();
    // The leases of a client that is handed over stay as they are, for it to resume with the next holder.
    if (wasHandingOver) this.#service.keepLeases();
    for (const call of this.#running.values()) call.abort();
    // This does not wait for a long erase. It happens again at the end, for a fetch that finishes meanwhile.
    this.#service.end();
    this.#endIfIdle();
  }

  #endIfIdle(): void {
    if (this.#counts.once + this.#counts.barrier + this.#counts.waiting > 0) return;
    this.#service.end();
    this.#onEnded();
  }
}

function isRequest(value: unknown): value is Request {
  if (!Array.isArray(value)) return false;
  const [method, name, id]: unknown[] = value;
  return isMethod(method) && typeof name === "string" && typeof id === "string";
}

function isMethod(name: unknown): name is Method {
  return typeof name === "string" && Object.hasOwn(METHODS, name);
}

function tooManyWaiting(): StoreError {
  const problem = `Over ${MAX_WAITING_CALLS} followers and fetches of this opener are waiting in the shared store`;
  return new StoreError("BACKPRESSURE", `${problem}. End some, or let one follower serve several listeners.`);
}

function answerTooLarge(): StoreError {
  const problem = `The answer has over ${MAX_VALUE_BYTES / 2 ** 20} MiB, which is more than a shared store sends at once`;
  return new StoreError("MESSAGE_TOO_LARGE", `${problem}. Ask for less, with a lower max or a narrower filter.`);
}
