import type { AppendResult, BatchResult } from "../../api/producer.js";
import type { CancelTimer } from "../../disk/clock.js";
import { asUncertain } from "../../disk/files.js";
import type { Transaction } from "../../log/write/transaction.js";
import { asStoreError, closedError, StoreError } from "../../message/errors.js";
import type { WritableContext, WriteQueue } from "../context.js";
import type { Admission } from "./admission.js";
import { releaseBodies } from "./arena.js";
import { CommitGroup, type Waiter } from "./commit-group.js";
import type { AppendRequest } from "./request.js";
import type { SpaceManager } from "./space.js";

/** What may wait its turn in one store. */
const MAX_QUEUED_BYTES = 128 * 1024 * 1024;
const TASK_OVERHEAD_BYTES = 256;
/** What one store may have acknowledged and not yet written. The reserve has room for it on a full disk. */
const MAX_UNWRITTEN_BYTES = 64 * 1024;
const LARGE_APPEND_BYTES = 256 * 1024;
const RETRY_MS = 1000;

type Task = Waiter & { weight: number } & (
    | { type: "append"; request: AppendRequest }
    | { type: "change"; work: (transaction: Transaction) => unknown; needsSubjects: boolean }
    | { type: "exclusive"; work: () => unknown }
  );

/** Takes a stream's appends and changes in call order, and commits neighbours together. */
export class CommitQueue implements WriteQueue {
  readonly #stream: WritableContext;
  readonly #admission: Admission;
  readonly #space: SpaceManager;
  #queue: Task[] = [];
  #next = 0;
  #running = false;
  #group: CommitGroup | undefined;
  /** This stream's share of the store's unwritten bytes. */
  #unwrittenBytes = 0;
  #cancelRetry: CancelTimer | undefined;
  #lastWasShared = true;
  #stopped = false;

  constructor(stream: WritableContext, admission: Admission, space: SpaceManager) {
    this.#stream = stream;
    this.#admission = admission;
    this.#space = space;
  }

  append(request: AppendRequest): Promise<AppendResult | BatchResult> {
    // With interval sync, most appends need no more than this.
    const group = this.#group;
    if (group && !this.#running && this.#goesStraightIn(group, request))
      return Promise.resolve(this.#addPlain(group, request));
    const weight = request.fileBytes + TASK_OVERHEAD_BYTES * request.rows.length;
    this.checkBacklog(weight);
    return new Promise((resolve, reject) => this.#enqueue({ type: "append", request, weight, resolve, reject }));
  }

  transact<T>(work: (transaction: Transaction) => Promise<T> | T, { needsSubjects = false } = {}): Promise<T> {
    return new Promise((resolve, reject) =>
      this.#enqueue({ type: "change", work, needsSubjects, weight: 4 * TASK_OVERHEAD_BYTES, resolve, reject }),
    );
  }

  exclusive<T>(work: () => Promise<T> | T): Promise<T> {
    return new Promise((resolve, reject) =>
      this.#enqueue({ type: "exclusive", work, weight: 4 * TASK_OVERHEAD_BYTES, resolve, reject }),
    );
  }

  catchUp(): Promise<void> | undefined {
    // If they cannot be written, reading what is there is still better than not reading.
    return this.#unwrittenBytes > 0 ? this.exclusive(() => {}).catch(() => {}) : undefined;
  }

  checkBacklog(weight = 0): void {
    const { queuedBytes } = this.#stream.log.env.backlog;
    if (queuedBytes === 0 || queuedBytes + weight <= MAX_QUEUED_BYTES) return;
    const problem = `Over ${MAX_QUEUED_BYTES / 2 ** 20} MiB of calls are waiting for the disk, so this one was refused`;
    throw new StoreError("BACKPRESSURE", `${problem}. Await earlier appends, or use a producer and await its ready().`);
  }

  /** Commits what is queued and refuses anything later. Rejects if acknowledged appends could not be written. */
  async stop(): Promise<void> {
    const drained = this.exclusive(() => {});
    this.#stopped = true;
    try {
      await drained;
    } finally {
      this.#cancelRetry?.();
      this.#forgetGroup();
    }
  }

  #enqueue(task: Task): void {
    if (this.#stopped) throw closedError();
    this.#stream.log.env.backlog.queuedBytes += task.weight;
    this.#queue.push(task);
    if (!this.#running) void this.#run();
  }

  #take(): Task | undefined {
    const task = this.#queue[this.#next++];
    // Soon, and in place: a task that an old array points to outlives the young generation, with all its rows.
    if (2 * this.#next >= this.#queue.length) {
      this.#queue.splice(0, this.#next);
      this.#next = 0;
    }
    if (task) this.#stream.log.env.backlog.queuedBytes -= task.weight;
    return task;
  }

  async #run(): Promise<void> {
    const { clock, pacer, syncIntervalMs } = this.#stream.log.env;
    this.#running = true;
    while (this.#queue.length > 0) {
      // Whatever else arrives in this turn of the event loop shares the sync.
      if (syncIntervalMs === undefined || this.#queue[this.#next].type === "change")
        await (this.#isBulkWriter() ? undefined : clock.nextTurn());
      let pause: Promise<void> | undefined;
      for (let task = this.#take(); task; task = this.#take()) {
        const group = this.#group ?? (task.type === "append" ? this.#openAtOnce(task.request) : undefined);
        if (group && task.type === "append" && this.#goesStraightIn(group, task.request))
          group.answer(task, this.#addPlain(group, task.request));
        else
          await this.#perform(task).catch((error) =>
            task.reject(task.type === "exclusive" ? error : asStoreError(error, "committing")),
          );
        pause = pacer.spend(task.weight / 4);
        if (pause && this.#queue.length > 0) await pause;
      }
      if (this.#group?.kind !== "writeBehind") await this.#commit().catch(() => {});
      if (pause) await pause;
    }
    this.#running = false;
  }

  /** One caller's large appends wait only for their tick, so that sealing runs during their sync and not ahead of it. */
  #isBulkWriter(): boolean {
    return !this.#lastWasShared && this.#queue[this.#next].weight >= LARGE_APPEND_BYTES;
  }

  /** Spares the first plain append of a commit the long way round. */
  #openAtOnce(request: AppendRequest): CommitGroup | undefined {
    if (this.#stream.log.totalsAreStale || request.conditions || this.#admission.needsSubjects(request))
      return undefined;
    return this.#ensureGroup(this.#kindFor(request));
  }

  #kindFor(request: AppendRequest): CommitGroup["kind"] {
    return this.#mayAcknowledge(request) ? "writeBehind" : "awaited";
  }

  #goesStraightIn(group: CommitGroup, request: AppendRequest): boolean {
    if (group.closed || !this.#takes(group, request) || !this.#admission.isPlain(group.transaction, request))
      return false;
    return group.frameHasRoomFor(request, "none") && this.#space.fits(group, request);
  }

  #takes(group: CommitGroup, request: AppendRequest): boolean {
    // A sweep sees only what is stored, so a row that has expired in the transaction must be written first.
    if (request.time >= group.transaction.nextExpiry) return false;
    return group.kind === "awaited" || (group.kind === "writeBehind" && this.#mayAcknowledge(request));
  }

  #mayAcknowledge(request: AppendRequest): boolean {
    const { syncIntervalMs, backlog } = this.#stream.log.env;
    return syncIntervalMs !== undefined && backlog.unwrittenBytes + request.fileBytes <= MAX_UNWRITTEN_BYTES;
  }

  #addPlain(group: CommitGroup, request: AppendRequest): AppendResult | BatchResult {
    const result = this.#admission.addPlain(group.transaction, request);
    this.#count(group, request);
    return shaped(request, result);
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
    if (task.type === "exclusive") return task.resolve(await task.work());
    const group = await this.#open("control", task.needsSubjects);
    const before = group.transaction.changes;
    try {
      group.answer(task, await task.work(group.transaction));
    } catch (error) {
      // Half a change cannot be taken out of a transaction.
      if (group.transaction.changes !== before) this.#abandon(group, error);
      throw error;
    }
  }

  async #performAppend(task: Task & { type: "append" }): Promise<void> {
    const { request } = task;
    const { clock } = this.#stream.log.env;
    const codec = this.#admission.codecFor(request);
    for (;;) {
      const current = this.#group;
      if (current && (current.closed || !this.#takes(current, request))) {
        await (current.kind === "control" ? this.#commitForOthers() : this.#commit());
        if (current.kind === "writeBehind") await clock.nextTurn();
      }
      const group = await this.#open(this.#kindFor(request), this.#admission.needsSubjects(request));
      const verdict = await this.#admission.judge(group.transaction, request).catch((error) => {
        // The refusal waits for the commit, so that a caller who then reads sees what it was refused over.
        group.answer({ resolve: task.reject, reject: task.reject }, asStoreError(error, "appending"));
      });
      if (!verdict) return;
      if (
        (verdict.rows.length > 0 || (request.conditions?.producer && !verdict.isRetry)) &&
        !this.#space.fits(group, request)
      ) {
        await this.#commit();
        await this.#space.makeRoom(request).catch((error) => {
          if (error.code !== "STREAM_FULL" && error.code !== "MESSAGE_TOO_LARGE") this.#refuseQueuedAppends(error);
          throw error;
        });
        continue;
      }
      try {
        if (!group.frameHasRoomFor(request, codec)) await group.cutFrame();
        this.#count(group, request);
        return group.answer(task, shaped(request, await this.#admission.add(group.transaction, request, verdict)));
      } catch (error) {
        if (group.kind === "writeBehind") throw asUncertain(error, "appending");
        this.#abandon(group, error);
        throw error;
      }
    }
  }

  /** The open group, or else a new one of this kind. */
  async #open(kind: CommitGroup["kind"], needsSubjects: boolean): Promise<CommitGroup> {
    const { log } = this.#stream;
    if (needsSubjects && !this.#group?.transaction.knowsSubjects) {
      await (kind === "control" ? this.#commitForOthers() : this.#commit());
      await log.indexSubjects();
    }
    if (!this.#group && log.totalsAreStale) await log.recomputeTotals();
    return this.#ensureGroup(kind);
  }

  #ensureGroup(kind: CommitGroup["kind"]): CommitGroup {
    this.#group ??= new CommitGroup(kind, this.#stream.log.begin(), this.#stream, this.#admission);
    return this.#group;
  }

  /** Commits ahead of a task that does not share the group's fate, unless the group cannot be got out of the way. */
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
      if (group.kind === "control") await this.#space.commitChanges(group.transaction);
      else if (group.kind === "writeBehind") await reserve.spend(() => log.commit(group.transaction, false));
      else await log.commit(group.transaction, syncIntervalMs === undefined);
    } catch (cause) {
      const error = asStoreError(cause, "committing");
      if (group.kind !== "writeBehind") this.#abandon(group, error);
      else {
        this.#refuseQueuedAppends(error);
        log.report(error, "writing acknowledged appends");
        this.#cancelRetry?.();
        this.#cancelRetry = clock.after(RETRY_MS, () => void this.catchUp());
      }
      throw error;
    }
    this.#forgetGroup();
    if (group.kind === "awaited") this.#lastWasShared = group.isShared;
    releaseBodies(group.transaction.rows);
    group.succeed();
  }

  #abandon(group: CommitGroup, error: unknown): void {
    this.#forgetGroup();
    group.fail(error);
    if (group.kind === "awaited") this.#refuseQueuedAppends(error);
  }

  #forgetGroup(): void {
    this.#group?.transaction.abort();
    this.#group = undefined;
    this.#stream.log.env.backlog.unwrittenBytes -= this.#unwrittenBytes;
    this.#unwrittenBytes = 0;
  }

  /** An append must not be stored after one made before it was lost. */
  #refuseQueuedAppends(error: unknown): void {
    const waiting = this.#queue.slice(this.#next);
    this.#queue = waiting.filter((task) => task.type !== "append");
    this.#next = 0;
    for (const task of waiting.filter(({ type }) => type === "append")) {
      this.#stream.log.env.backlog.queuedBytes -= task.weight;
      task.reject(error);
    }
  }
}

function shaped(request: AppendRequest, result: BatchResult): AppendResult | BatchResult {
  return request.lone ? { seq: result.firstSeq, duplicate: result.duplicate } : result;
}
