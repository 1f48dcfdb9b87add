// The write path of a stream. Every append and every other change to the log passes through this queue.

import type { AppendResult, BatchResult } from "../../api/producer.js";
import type { CancelTimer } from "../../disk/clock.js";
import { asUncertain } from "../../disk/files.js";
import type { WritableLog } from "../../log/writable-log.js";
import type { Transaction } from "../../log/write/transaction.js";
import { closedError } from "../../message/errors.js";
import { invariant } from "../../util/invariant.js";
import type { StreamContext, TransactOptions, WriteQueue } from "../context.js";
import type { Admission } from "./admission.js";
import type { Arena } from "./arena.js";
import { Backlog, CONTROL_COST, costOf } from "./backlog.js";
import { CommitGroup } from "./commit-group.js";
import type { AppendRequest } from "./request.js";
import type { SpaceManager } from "./space.js";
import { type Task, TaskQueue, type ToResult } from "./task-queue.js";

/** The most bytes that a store may have acknowledged and not yet written. On a full disk they fit in the reserve. */
const MAX_UNWRITTEN_BYTES = 64 * 1024;
const LARGE_APPEND_BYTES = 256 * 1024;
const RETRY_MS = 1000;

/** Takes a stream's appends and transactions in call order, and commits neighbours together. */
export class CommitQueue implements WriteQueue {
  readonly #stream: StreamContext<WritableLog>;
  readonly #admission: Admission;
  readonly #space: SpaceManager;
  readonly #arena: Arena;
  readonly #backlog: Backlog;
  readonly #tasks: TaskQueue;
  #running = false;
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

  constructor(stream: StreamContext<WritableLog>, admission: Admission, space: SpaceManager, arena: Arena) {
    this.#stream = stream;
    this.#admission = admission;
    this.#space = space;
    this.#arena = arena;
    this.#backlog = new Backlog(stream.log.env.backlog);
    this.#tasks = new TaskQueue(this.#backlog);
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
    if (passesHold) this.#wakeHold?.();
    return new Promise((resolve, reject) =>
      this.#enqueue({ type: "transact", work, passesHold, ...CONTROL_COST, resolve, reject }),
    );
  }

  exclusive<T>(work: () => Promise<T> | T): Promise<T> {
    return new Promise((resolve, reject) =>
      this.#enqueue({ type: "exclusive", work, ...CONTROL_COST, resolve, reject }),
    );
  }

  /** Keeps later calls waiting until `work` resolves. Only transactions with `passesHold` are committed meanwhile. */
  hold(work: () => Promise<void>): Promise<void> {
    return this.exclusive(async () => {
      let isOver = false;
      void work().then(() => {
        isOver = true;
        this.#wakeHold?.();
      });
      while (!isOver) {
        const task = this.#tasks.takePassingHold();
        if (task) await this.#performAlone(task);
        else {
          await new Promise<void>((resolve) => {
            this.#wakeHold = resolve;
          });
        }
      }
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
    this.#backlog.check(CONTROL_COST);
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
    const cost = costOf(request);
    const { weight, heapBytes } = cost;
    this.#backlog.check(cost);
    return new Promise((resolve, reject) =>
      this.#enqueue({ type: "append", request, toResult, weight, heapBytes, resolve, reject }),
    );
  }

  #enqueue(task: Task): void {
    if (this.#stopped) throw closedError();
    this.#tasks.add(task);
    if (!this.#running) void this.#run();
  }

  async #run(): Promise<void> {
    const { log } = this.#stream;
    const { clock, pacer, syncIntervalMs } = log.env;
    this.#running = true;
    while (!this.#tasks.isEmpty) {
      // Whatever else arrives in this turn of the event loop shares the sync.
      if (syncIntervalMs === undefined || this.#tasks.first.type === "transact")
        await (this.#isBulkWriter() ? undefined : clock.nextTurn());
      let pause: Promise<void> | undefined;
      for (let task = this.#tasks.take(); task; task = this.#tasks.take()) {
        try {
          if (task.type !== "append" || !this.#performPlain(task)) await this.#perform(task);
        } catch (error) {
          task.reject(log.failure(error, "committing"));
        }
        pause = pacer.spend(task.weight / 4);
        if (pause && !this.#tasks.isEmpty) await pause;
      }
      if (this.#group?.kind !== "writeBehind") await this.#commit().catch(() => {});
      if (pause) await pause;
    }
    this.#backlog.finishStarted();
    this.#running = false;
  }

  /**
   * Whether a single caller is making large appends. They do not wait for a turn of the event loop, so that
   * sealing runs during their sync and not ahead of it.
   */
  #isBulkWriter(): boolean {
    return !this.#lastWasShared && this.#tasks.first.weight >= LARGE_APPEND_BYTES;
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
    if (this.#stream.log.totalsAreStale || request.conditions || this.#stream.policies.limits.perSubject)
      return undefined;
    return this.#ensureGroup(this.#kindFor(request));
  }

  #kindFor(request: AppendRequest): CommitGroup["kind"] {
    return this.#mayAcknowledge(request) ? "writeBehind" : "awaited";
  }

  #goesStraightIn(group: CommitGroup, request: AppendRequest): boolean {
    if (group.closed || !this.#takes(group, request)) return false;
    if (!this.#admission.isPlain(group.transaction, request, group.kind === "awaited")) return false;
    return group.frameHasRoomFor(request, "none") && this.#space.fits(group, request);
  }

  #takes(group: CommitGroup, request: AppendRequest): boolean {
    if (this.#stream.log.isHalted) return false;
    // A sweep sees only what is stored, so a row that has expired in the transaction must be written first.
    if (request.time >= group.transaction.nextExpiry) return false;
    return group.kind === "awaited" || (group.kind === "writeBehind" && this.#mayAcknowledge(request));
  }

  #mayAcknowledge(request: AppendRequest): boolean {
    const { syncIntervalMs, backlog } = this.#stream.log.env;
    return syncIntervalMs !== undefined && backlog.unwrittenBytes + request.fileBytes <= MAX_UNWRITTEN_BYTES;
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

  async #perform(task: Task): Promise<void> {
    if (task.type === "append") return this.#performAppend(task);
    if (task.type === "exclusive" || this.#group?.kind !== "control") await this.#commitForOthers();
    if (task.type === "exclusive") {
      invariant(!this.#group, "exclusive work runs with no transaction open");
      return task.resolve(await task.work());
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

  async #performAlone(task: Task): Promise<void> {
    await this.#perform(task).catch((error) => task.reject(this.#stream.log.failure(error, "committing")));
    await this.#commit().catch(() => {});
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
      const group = await this.#open(this.#kindFor(request));
      // These are for earlier appends, so a failure must refuse those too, and not this one alone.
      if (group.kind === "awaited" && group.transaction.pendingRemovals) {
        await group.transaction.pendingRemovals().catch((cause) => {
          const error = log.failure(cause, "appending");
          this.#abandon(group, error);
          throw error;
        });
      }
      const verdict = await this.#admission.judge(group.transaction, request).catch((error) => {
        // The refusal waits for the commit, so that a caller who then reads sees what it was refused over.
        group.answer({ resolve: task.reject, reject: task.reject }, log.failure(error, "appending"));
      });
      if (!verdict) return;
      if (
        (verdict.rows.length > 0 || (request.conditions?.producer && !verdict.isRetry)) &&
        !this.#space.fits(group, request)
      ) {
        await this.#commit();
        await this.#space.makeRoom(request).catch((error) => {
          if (error.code !== "STREAM_FULL" && error.code !== "MESSAGE_TOO_LARGE") this.#tasks.refuseAppends(error);
          throw error;
        });
        continue;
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

  /** Returns the open group, or else opens one of this kind. */
  async #open(kind: CommitGroup["kind"]): Promise<CommitGroup> {
    const { log } = this.#stream;
    if (!this.#group && this.#stream.policies.expiry.markerTtlMs) await this.#space.prepareForMarkers();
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

  async #commit(): Promise<void> {
    const group = this.#group;
    if (!group) return;
    const { log } = this.#stream;
    const { reserve, syncIntervalMs, clock } = log.env;
    try {
      if (!group.closed) await group.cutFrame();
      group.closed = true;
      if (group.kind === "control") await this.#space.commitControl(group.transaction);
      else if (group.kind === "writeBehind") await reserve.spend(() => log.commit(group.transaction, false));
      else await log.commit(group.transaction, syncIntervalMs === undefined);
    } catch (cause) {
      const error = log.failure(cause, "committing");
      if (group.kind !== "writeBehind") this.#abandon(group, error);
      else {
        this.#tasks.refuseAppends(error);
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
    this.#arena.release(group.transaction.rows);
    group.succeed();
  }

  #abandon(group: CommitGroup, error: unknown): void {
    group.transaction.abort();
    this.#forgetGroup();
    group.fail(error);
    if (group.kind === "awaited") this.#tasks.refuseAppends(error);
  }

  #forgetGroup(): void {
    this.#group = undefined;
    this.#backlog.finishStarted();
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
