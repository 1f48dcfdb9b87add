// The write path of a stream. Every append and every other change to the log passes through this queue.

import type { AppendResult, BatchResult } from "../../api/producer.js";
import type { Row } from "../../block/columns/row.js";
import type { CancelTimer } from "../../disk/clock.js";
import { asUncertain } from "../../disk/files.js";
import type { WritableLog } from "../../log/writable-log.js";
import type { Transaction } from "../../log/write/transaction.js";
import { closedError, codeOf, StoreError } from "../../message/errors.js";
import type { DedupResult } from "../../policy/deduplication.js";
import type { Account } from "../../space/account.js";
import { invariant } from "../../util/invariant.js";
import { HeapAccount, type HeapPool } from "../../util/memory-limit.js";
import type { StreamContext, TransactOptions, WriteQueue } from "../context.js";
import type { Reclaimer } from "../maintenance/reclaimer.js";
import type { Admission } from "./admission.js";
import type { Arena } from "./arena.js";
import { CommitGroup, FRAME_BYTES, type Waiter } from "./commit-group.js";
import type { AppendRequest } from "./request.js";
import { Rotation } from "./rotation.js";

/** The most bytes that a store may have acknowledged and not yet written. On a full disk they fit in the reserve. */
const MAX_UNWRITTEN_BYTES = 64 * 1024;
const LARGE_COMMIT_BYTES = 256 * 1024;
const RETRY_MS = 1000;
/** The most bytes that may wait in the queues of one store. */
const MAX_QUEUED_BYTES = 128 * 1024 * 1024;
const MESSAGE_OVERHEAD_BYTES = 256;
/** A call's task, request and promise, with the handlers that an application attaches to it. */
const CALL_HEAP_BYTES = 640;
/** The cost of a call that appends nothing. */
const CONTROL_COST = { weight: 4 * MESSAGE_OVERHEAD_BYTES, heapBytes: 3 * CALL_HEAP_BYTES };
const WAITING_CALLS: HeapPool = { bytes: 0 };

/** Runs and commits a transaction that adds no messages, and that never waits for room. */
export type Transact = (work: (transaction: Transaction) => Promise<unknown>) => Promise<void>;
/** Turns the outcome of an append into the result that its caller expects. */
type ToResult<R> = (outcome: BatchResult) => R;

/** A call that waits for its turn. Its `weight` is its bytes in the store's backlog, payloads included. */
type Task = Waiter & { weight: number; heapBytes: number } & (
    | { type: "append"; request: AppendRequest; toResult: ToResult<unknown> }
    | { type: "transact"; work: (transaction: Transaction) => unknown; passesHold: boolean }
    | { type: "exclusive"; work: () => unknown; passesHold: boolean }
  );

/** Takes a stream's appends and transactions in call order, and commits neighbours together. */
export class CommitQueue implements WriteQueue {
  /** Runs under a hold before an append is refused for want of room, and may remove messages to give it some. */
  beforeRefusal: (() => Promise<void>) | undefined;
  readonly #stream: StreamContext<WritableLog>;
  readonly #admission: Admission;
  readonly #account: Account;
  readonly #rotation: Rotation;
  readonly #arena: Arena;
  /** The calls in the order in which they were made. Those before `#next` have been taken. */
  #tasks: Task[] = [];
  #next = 0;
  /** The weight of the calls that have not been taken. */
  #waitingBytes = 0;
  /** The waiting tasks that may pass a hold, so that a hold need not search the others. */
  readonly #passing = new Set<Task>();
  readonly #heap = new HeapAccount(WAITING_CALLS);
  /** The heap of the calls that have left the queue, and are waiting for their commit. */
  #startedHeapBytes = 0;
  #running = false;
  /** Exclusive work has the turn. */
  #isExclusive = false;
  #isWaitingForRoom = false;
  #group: CommitGroup | undefined;
  /** This stream's share of the store's unwritten bytes. */
  #unwrittenBytes = 0;
  #cancelRetry: CancelTimer | undefined;
  #wakeHold: (() => void) | undefined;
  #lastWasShared = true;
  readonly #committed = { messages: 0, bytes: 0 };
  #stopped = false;
  /** The bug that kept acknowledged appends from being written, if there was one. */
  #lostTo: Error | undefined;

  constructor(
    stream: StreamContext<WritableLog>,
    admission: Admission,
    account: Account,
    reclaimer: Reclaimer,
    arena: Arena,
  ) {
    this.#stream = stream;
    this.#admission = admission;
    this.#account = account;
    this.#rotation = new Rotation(stream, reclaimer, account);
    this.#arena = arena;
  }

  /** The messages that have been committed or acknowledged since the stream was opened, and their logical bytes. */
  get appended(): { messages: number; bytes: number } {
    const { rows = [], addedBytes = 0 } = this.#group?.kind === "writeBehind" ? this.#group.transaction : {};
    return { messages: this.#committed.messages + rows.length, bytes: this.#committed.bytes + addedBytes };
  }

  /** Appends a request of one message. It throws, and does not reject, if the request cannot be queued. */
  append(request: AppendRequest): Promise<AppendResult> {
    const outcome = this.#addAtOnce(request);
    return outcome ? Promise.resolve(toAppendResult(outcome)) : this.#enqueueAppend(request, toAppendResult);
  }

  /** Appends a request atomically. It throws, and does not reject, if the request cannot be queued. */
  appendBatch(request: AppendRequest): Promise<BatchResult> {
    const outcome = this.#addAtOnce(request);
    return outcome ? Promise.resolve(outcome) : this.#enqueueAppend(request, toBatchResult);
  }

  transact<T>(work: (transaction: Transaction) => Promise<T> | T, options: TransactOptions = {}): Promise<T> {
    const { passesHold = false } = options;
    return new Promise((resolve, reject) =>
      this.#enqueue({ type: "transact", work, passesHold, ...CONTROL_COST, resolve, reject }),
    );
  }

  exclusive<T>(work: () => Promise<T> | T): Promise<T> {
    return new Promise((resolve, reject) =>
      this.#enqueue({ type: "exclusive", work, passesHold: false, ...CONTROL_COST, resolve, reject }),
    );
  }

  /** Keeps later calls waiting until `work` ends. Only `makeRoom` and transactions with `passesHold` run meanwhile. */
  hold(work: () => Promise<void>): Promise<void> {
    return this.exclusive(() => this.#hold(work));
  }

  /**
   * Runs exclusive work that frees space. It passes every hold, since a stream that waits for room holds its queue, and
   * two streams could otherwise wait for each other for ever.
   */
  makeRoom<T>(free: (transact: Transact) => Promise<T>): Promise<T> {
    const work = (): Promise<T> => {
      if (this.#refusesWork) throw closedError();
      return free((change) => this.#transactForRoom(change));
    };
    return new Promise((resolve, reject) =>
      this.#enqueue({ type: "exclusive", work, passesHold: true, ...CONTROL_COST, resolve, reject }),
    );
  }

  /** Closes the active block, if anything is in it, even on a full disk. */
  rotate(): Promise<void> {
    invariant(this.#isExclusive, "only exclusive work closes the active block");
    return this.#rotation.rotate();
  }

  /** Brings the stream within its own `maxDiskBytes`, by evicting if it discards old messages. */
  async keepWithinCap(): Promise<void> {
    if (!this.#stream.policies.config.maxDiskBytes) return;
    await this.exclusive(async () => {
      const { log, policies } = this.#stream;
      if (log.catalog.active.fileBytes > Math.max(policies.blockSize, this.#account.wholeBlockBytes))
        await this.rotate();
      await this.#waitForRoom(() => this.#account.keepWithinCap());
    });
  }

  /** Commits everything queued so far, and then runs `next`. Rejects if acknowledged appends were not written. */
  drain(next?: () => Promise<void>): Promise<void> {
    return this.exclusive(() => {
      if (this.#lostTo) throw this.#lostTo;
      return next?.();
    });
  }

  catchUp(): Promise<void> | undefined {
    // If the acknowledged appends cannot be written, reading what is there is still better than not reading.
    return this.#unwrittenBytes > 0 ? this.exclusive(() => {}).catch(() => {}) : undefined;
  }

  /** Throws `BACKPRESSURE` if there is no room for another transaction to wait. */
  checkBacklog(): void {
    this.#checkBacklog(CONTROL_COST.weight, CONTROL_COST.heapBytes);
  }

  /** Commits what is queued and refuses anything later. Rejects if acknowledged appends could not be written. */
  async stop(): Promise<void> {
    const drained = this.drain();
    this.#stopped = true;
    try {
      await drained;
    } finally {
      this.#cancelRetry?.();
      this.#group?.transaction.abort();
      this.#forgetGroup();
    }
  }

  /** With interval sync, most appends join the open write-behind group here, and never wait in the queue. */
  #addAtOnce(request: AppendRequest): BatchResult | undefined {
    const group = this.#group;
    if (!group || this.#running) return undefined;
    try {
      return this.#goesStraightIn(group, request) ? this.#addPlain(group, request) : undefined;
    } catch (error) {
      throw this.#stream.log.failure(error, "appending");
    }
  }

  #enqueueAppend<R>(request: AppendRequest, toResult: ToResult<R>): Promise<R> {
    const weight = request.fileBytes + MESSAGE_OVERHEAD_BYTES * request.rows.length;
    const heapBytes = CALL_HEAP_BYTES + request.heapBytes;
    this.#checkBacklog(weight, heapBytes);
    return new Promise((resolve, reject) => {
      const task: Task = { type: "append", request, toResult, weight, heapBytes, resolve, reject };
      if (!request.rows[0].tombstone) return this.#enqueue(task);
      // A full disk refuses every append behind this one too, so joining the queue again keeps the order of calls.
      const retry = (error: unknown): void =>
        codeOf(error) === "DISK_FULL" && !this.#stopped && this.#admission.mayBecomeGap(request)
          ? this.#enqueue(this.#asGap(task))
          : reject(error);
      this.#enqueue({ ...task, reject: retry });
    });
  }

  #checkBacklog(weight: number, heapBytes: number): void {
    const { queuedBytes } = this.#stream.log.env.backlog;
    if (queuedBytes > 0 && queuedBytes + weight > MAX_QUEUED_BYTES)
      refuse(`Over ${MAX_QUEUED_BYTES / 2 ** 20} MiB of calls are waiting for the disk`);
    if (this.#heap.lacksRoomFor(heapBytes))
      refuse("The calls that are waiting for the disk fill a quarter of the heap");
  }

  /** A queue that has been stopped still makes room for the calls that it is finishing. */
  get #refusesWork(): boolean {
    return this.#stopped && !this.#isWaitingForRoom;
  }

  get #isEmpty(): boolean {
    return this.#next >= this.#tasks.length;
  }

  #enqueue(task: Task): void {
    if (task.type === "exclusive" && task.passesHold ? this.#refusesWork : this.#stopped) throw closedError();
    this.#stream.log.env.backlog.queuedBytes += task.weight;
    this.#waitingBytes += task.weight;
    this.#heap.take(task.heapBytes);
    this.#tasks.push(task);
    if (task.type !== "append" && task.passesHold) {
      this.#passing.add(task);
      this.#wakeHold?.();
    }
    if (!this.#running) void this.#run();
  }

  #take(): Task | undefined {
    const task = this.#tasks[this.#next];
    // Committing a control group may wait for room, so what makes room stays where that wait can find it.
    if (!task || (task.type === "exclusive" && task.passesHold && this.#group?.kind === "control")) return undefined;
    this.#next++;
    // Finished tasks are dropped early and in place. A task that an old array still points to would survive the
    // young generation of the garbage collector, with all its rows.
    if (2 * this.#next >= this.#tasks.length) {
      this.#tasks.splice(0, this.#next);
      this.#next = 0;
    }
    return this.#start(task);
  }

  /** Takes the first task that may pass the hold. Only what makes room passes a wait for room. */
  #takePassing(): Task | undefined {
    const task = [...this.#passing].find(({ type }) => type === "exclusive" || !this.#isWaitingForRoom);
    if (task) this.#tasks.splice(this.#tasks.lastIndexOf(task), 1);
    return task && this.#start(task);
  }

  /** Records that a call has left the queue. Its heap counts until `#finishStarted`. */
  #start(task: Task): Task {
    if (task.type !== "append") this.#passing.delete(task);
    this.#stream.log.env.backlog.queuedBytes -= task.weight;
    this.#waitingBytes -= task.weight;
    this.#startedHeapBytes += task.heapBytes;
    return task;
  }

  #finishStarted(): void {
    this.#heap.giveBack(this.#startedHeapBytes);
    this.#startedHeapBytes = 0;
  }

  /** Once an append has failed, the appends queued behind it must fail too, or they would be stored out of order. */
  #refuseAppends(error: unknown): void {
    const waiting = this.#tasks.slice(this.#next);
    this.#tasks = waiting.filter(({ type }) => type !== "append");
    this.#next = 0;
    for (const task of waiting) if (task.type === "append") this.#start(task).reject(error);
  }

  async #run(): Promise<void> {
    const { log } = this.#stream;
    const { clock, pacer, syncIntervalMs } = log.env;
    this.#running = true;
    while (!this.#isEmpty) {
      // Whatever else arrives in this turn of the event loop shares the sync.
      if (syncIntervalMs === undefined || this.#tasks[this.#next].type === "transact")
        await (this.#isBulk() ? undefined : clock.nextTurn());
      let pause: Promise<void> | undefined;
      for (let task = this.#take(); task; task = this.#take()) {
        try {
          if (task.type !== "append" || !this.#performPlain(task)) await this.#perform(task);
        } catch (error) {
          task.reject(log.failure(error, "committing"));
        }
        pause = pacer.spend(task.weight / 4);
        if (pause && !this.#isEmpty) await pause;
      }
      if (this.#group?.kind !== "writeBehind") await this.#commit().catch(() => {});
      if (pause) await pause;
    }
    this.#finishStarted();
    this.#running = false;
  }

  /**
   * Whether a large commit is ready, of many calls or from a caller that has the stream to itself. It does not wait
   * for a turn of the event loop, so that sealing runs during its sync and not ahead of it.
   */
  #isBulk(): boolean {
    const hasCompany = this.#tasks.length - this.#next > 1;
    return this.#waitingBytes >= LARGE_COMMIT_BYTES && (hasCompany || !this.#lastWasShared);
  }

  /** Adds an append that needs no look-up and no waiting. Returns false if this append needs either. */
  #performPlain(task: Task & { type: "append" }): boolean {
    const group = this.#group ?? this.#openAtOnce(task.request);
    if (!group || !this.#goesStraightIn(group, task.request)) return false;
    group.answer(task, task.toResult(this.#addPlain(group, task.request)));
    return true;
  }

  /** Opens a group for the first append of a commit, unless the log has to be prepared for it first. */
  #openAtOnce(request: AppendRequest): CommitGroup | undefined {
    const { log, policies } = this.#stream;
    if (log.totalsAreStale || request.conditions || policies.limits.perSubject) return undefined;
    return this.#ensureGroup(this.#kindFor(request));
  }

  #kindFor(request: AppendRequest): CommitGroup["kind"] {
    return this.#mayAcknowledge(request) ? "writeBehind" : "awaited";
  }

  #goesStraightIn(group: CommitGroup, request: AppendRequest): boolean {
    if (group.closed || !this.#takes(group, request)) return false;
    if (!this.#admission.isPlain(group.transaction, request, group.kind === "awaited")) return false;
    return group.frameHasRoomFor(request, "none") && this.#rotation.fits(group, request);
  }

  #takes(group: CommitGroup, request: AppendRequest): boolean {
    if (this.#stream.log.isHalted) return false;
    // A sweep sees only what is stored, so a row that has expired in the transaction must be written first.
    if (request.time >= group.transaction.nextExpiry) return false;
    return group.kind === "awaited" || (group.kind === "writeBehind" && this.#mayAcknowledge(request));
  }

  #mayAcknowledge(request: AppendRequest): boolean {
    const { syncIntervalMs, backlog } = this.#stream.log.env;
    if (syncIntervalMs === undefined || backlog.writeBehindStops > 0) return false;
    return backlog.unwrittenBytes + request.fileBytes <= MAX_UNWRITTEN_BYTES;
  }

  #addPlain(group: CommitGroup, request: AppendRequest): BatchResult {
    const result = this.#admission.addPlain(group.transaction, request);
    this.#count(group, request);
    return result;
  }

  #count(group: CommitGroup, request: AppendRequest): void {
    group.count(request, this.#admission.codecFor(request));
    if (group.kind !== "writeBehind") return;
    const { log } = this.#stream;
    const first = this.#unwrittenBytes === 0;
    this.#unwrittenBytes += request.fileBytes;
    log.env.backlog.unwrittenBytes += request.fileBytes;
    if (!first) return;
    void log.env.clock.nextTurn().then(() => (this.#group === group && !group.closed ? this.catchUp() : undefined));
    log.notify({ appended: true, removed: false });
  }

  #perform(task: Task): Promise<void> {
    return task.type === "append" ? this.#performAppend(task) : this.#performWork(task);
  }

  async #performWork(task: Exclude<Task, { type: "append" }>): Promise<void> {
    if (task.type === "exclusive" || this.#group?.kind !== "control") await this.#commitForOthers();
    if (task.type === "exclusive") {
      invariant(!this.#group, "exclusive work runs with no transaction open");
      this.#isExclusive = true;
      try {
        return task.resolve(await task.work());
      } finally {
        this.#isExclusive = false;
      }
    }
    const group = await this.#open("control");
    const before = group.transaction.changes;
    try {
      group.answer(task, await task.work(group.transaction));
    } catch (cause) {
      const error = this.#stream.log.failure(cause, "committing");
      // Work that is half done cannot be taken out of a transaction, so the whole group fails.
      if (group.transaction.changes !== before) this.#abandon(group, error);
      throw error;
    }
  }

  /** Keeps the turn until `work` ends, and meanwhile performs the tasks that pass the hold, each by itself. */
  async #hold(work: () => Promise<void>): Promise<void> {
    invariant(this.#running && !this.#group, "the queue is held in its turn, with no transaction open");
    let isOver = false;
    const end = (): void => {
      isOver = true;
      this.#wakeHold?.();
    };
    this.#isExclusive = false;
    const outcome = work();
    outcome.then(end, end);
    while (!isOver) {
      const task = this.#takePassing();
      if (task) {
        await this.#perform(task).catch((error) => task.reject(this.#stream.log.failure(error, "committing")));
        await this.#commit().catch(() => {});
      } else {
        await new Promise<void>((resolve) => {
          this.#wakeHold = resolve;
        });
      }
    }
    return outcome;
  }

  async #waitForRoom(ask: () => Promise<void>): Promise<void> {
    if (!this.#account.isCapped) return;
    invariant(!this.#isWaitingForRoom, "what makes room does not wait for room");
    this.#isWaitingForRoom = true;
    try {
      await this.#hold(ask);
    } finally {
      this.#isWaitingForRoom = false;
    }
  }

  /** Rotates, reclaims or evicts until the request fits an empty group. */
  async #findRoom(request: AppendRequest): Promise<void> {
    invariant(!this.#group, "room is found with no transaction open");
    this.#account.checkCouldHold(request.fileBytes, request.bytes);
    request.makesRoom ||= this.#admission.onlyDeletes(request);
    await this.#rotation.prepareFor(request);
    const allot = (): Promise<void> =>
      this.#waitForRoom(() => this.#account.allot(request.fileBytes, request.makesRoom));
    await allot().catch(async (error) => {
      if (error.code !== "STREAM_FULL" || !this.beforeRefusal) throw error;
      await this.#hold(this.beforeRefusal);
      await allot();
    });
    await this.#rotation.restoreReserve(request.makesRoom);
  }

  async #transactForRoom(work: Parameters<Transact>[0]): Promise<void> {
    invariant(this.#isExclusive && !this.#group, "room is made by exclusive work, one transaction at a time");
    const { log } = this.#stream;
    if (log.totalsAreStale) await log.recomputeTotals();
    const group = this.#ensureGroup("control");
    try {
      await work(group.transaction);
    } catch (error) {
      this.#abandon(group, error);
      throw error;
    }
    await this.#commit({ makesRoom: true });
  }

  async #performAppend(task: Task & { type: "append" }): Promise<void> {
    const { request } = task;
    const { log } = this.#stream;
    const { clock } = log.env;
    const codec = this.#admission.codecFor(request);
    for (;;) {
      const current = this.#group;
      if (current && (current.closed || !this.#takes(current, request))) {
        await (current.kind === "control" ? this.#commitForOthers() : this.#commit());
        if (current.kind === "writeBehind") await clock.nextTurn();
      }
      const group = this.#group ?? (await this.#open(this.#kindFor(request)));
      // These are for earlier appends, so a failure must refuse those too, and not this one alone.
      if (group.kind === "awaited" && group.transaction.pendingRemovals) {
        await group.transaction.pendingRemovals().catch((cause) => {
          const error = log.failure(cause, "appending");
          this.#abandon(group, error);
          throw error;
        });
      }
      let verdict: DedupResult;
      try {
        verdict = await this.#admission.judge(group.transaction, request, () => this.#nextRows());
      } catch (error) {
        // The refusal waits for the commit, so that a caller who then reads sees what it was refused over.
        return group.answer({ resolve: task.reject, reject: task.reject }, log.failure(error, "appending"));
      }
      if (
        (verdict.rows.length > 0 || (request.conditions?.producer && !verdict.isRetry)) &&
        !this.#rotation.fits(group, request)
      ) {
        await this.#commit();
        try {
          await this.#findRoom(request);
          continue;
        } catch (error) {
          const code = codeOf(error);
          if (code === "STREAM_FULL" && this.#admission.mayBecomeGap(request)) return this.#perform(this.#asGap(task));
          if (code === "STREAM_FULL" || code === "MESSAGE_TOO_LARGE") throw error;
          task.reject(log.failure(error, "committing"));
          return this.#refuseAppends(error);
        }
      }
      try {
        if (!group.frameHasRoomFor(request, codec)) await group.cutFrame();
        this.#count(group, request);
        return group.answer(task, task.toResult(await this.#admission.add(group.transaction, request, verdict)));
      } catch (cause) {
        const error = log.failure(cause, "appending");
        if (group.kind === "writeBehind") throw log.isHalted ? error : asUncertain(error, "appending");
        this.#abandon(group, error);
        throw error;
      }
    }
  }

  /** The rows of the appends that come next, up to a frame of them. */
  #nextRows(): Row[] {
    const rows: Row[] = [];
    for (let at = this.#next, bytes = 0; ; at++) {
      const task = this.#tasks[at];
      if (task?.type !== "append") return rows;
      bytes += task.request.fileBytes;
      if (bytes > FRAME_BYTES) return rows;
      rows.push(...task.request.rows);
    }
  }

  /** The transaction that stands in for a deletion whose tombstones have no room. */
  #asGap(task: Task & { type: "append" }): Task {
    const work = (transaction: Transaction): unknown =>
      this.#admission.addAsGap(transaction, task.request).then(task.toResult);
    return { ...task, type: "transact", work, passesHold: false };
  }

  /** Returns the open group, or else opens one of this kind. */
  async #open(kind: CommitGroup["kind"]): Promise<CommitGroup> {
    const { log, policies } = this.#stream;
    // Any transaction of a stream with expiry markers may add rows, after which it is too late to make room.
    if (!this.#group && policies.expiry.markerTtlMs) {
      if (this.#rotation.activeIsSpent) await this.#rotation.rotate();
      if (policies.expiry.dueAt(log.catalog) <= log.env.clock.now())
        await this.#waitForRoom(() => this.#account.allotForMarkers());
    }
    if (!this.#group && log.totalsAreStale) await log.recomputeTotals();
    return this.#ensureGroup(kind);
  }

  #ensureGroup(kind: CommitGroup["kind"]): CommitGroup {
    this.#group ??= new CommitGroup(kind, this.#stream.log.begin(), this.#stream, this.#admission);
    return this.#group;
  }

  /** Commits the group ahead of an unrelated task. A failure reaches that task only if the group stays open. */
  async #commitForOthers(): Promise<void> {
    await this.#commit().catch((error) => {
      if (this.#group) throw error;
    });
  }

  async #commit(options?: { makesRoom: boolean }): Promise<void> {
    const group = this.#group;
    if (!group) return;
    const { log } = this.#stream;
    const { reserve, syncIntervalMs, clock } = log.env;
    try {
      if (!group.closed) await group.cutFrame();
      group.closed = true;
      if (group.kind === "control") await this.#rotation.commitControl(group.transaction);
      else if (group.kind === "writeBehind") await reserve.spend(() => log.commit(group.transaction, false));
      else await log.commit(group.transaction, syncIntervalMs === undefined);
    } catch (cause) {
      const error = log.failure(cause, "committing");
      if (group.kind !== "writeBehind") this.#abandon(group, error);
      else {
        this.#refuseAppends(error);
        log.report(error, "writing acknowledged appends");
        this.#cancelRetry?.();
        if (log.isHalted) {
          // A bug is never retried, and the open transaction must not keep reads waiting.
          this.#lostTo = error;
          this.#abandon(group, error);
        } else this.#cancelRetry = clock.after(RETRY_MS, () => void this.catchUp());
      }
      throw error;
    }
    this.#forgetGroup();
    this.#committed.messages += group.transaction.rows.length;
    this.#committed.bytes += group.transaction.addedBytes;
    if (group.kind === "awaited") this.#lastWasShared = group.isShared;
    const owesRoom = group.kind === "control" && !options?.makesRoom && group.transaction.frames.length > 0;
    this.#arena.release(group.transaction.rows);
    if (owesRoom) await this.#waitForRoom(() => this.#account.payForRecords());
    group.succeed();
  }

  #abandon(group: CommitGroup, error: unknown): void {
    group.transaction.abort();
    this.#forgetGroup();
    group.fail(error);
    if (group.kind === "awaited") this.#refuseAppends(error);
  }

  #forgetGroup(): void {
    this.#group = undefined;
    this.#finishStarted();
    this.#stream.log.env.backlog.unwrittenBytes -= this.#unwrittenBytes;
    this.#unwrittenBytes = 0;
  }
}

function toAppendResult({ firstSeq, duplicate }: BatchResult): AppendResult {
  return { seq: firstSeq, duplicate };
}

function toBatchResult(outcome: BatchResult): BatchResult {
  return outcome;
}

function refuse(problem: string): never {
  const wayOut = "Await earlier appends, or use a producer and await its ready().";
  throw new StoreError("BACKPRESSURE", `${problem}, so this one was refused. ${wayOut}`);
}
