// The calls that wait for their turn in a stream's commit queue, in the order in which they were made.

import type { BatchResult } from "../../api/producer.js";
import type { Transaction } from "../../log/write/transaction.js";
import type { Backlog, Cost } from "./backlog.js";
import type { Waiter } from "./commit-group.js";
import type { AppendRequest } from "./request.js";

/** Turns the outcome of an append into the result that its caller expects. */
export type ToResult<R> = (outcome: BatchResult) => R;

export type Task = Waiter &
  Cost &
  (
    | { type: "append"; request: AppendRequest; toResult: ToResult<unknown> }
    | { type: "transact"; work: (transaction: Transaction) => unknown; passesHold: boolean }
    | { type: "exclusive"; work: () => unknown }
  );

/** It tells the backlog of each task that comes and goes. */
export class TaskQueue {
  readonly #backlog: Backlog;
  #tasks: Task[] = [];
  /** The tasks before this position have been taken. */
  #next = 0;

  constructor(backlog: Backlog) {
    this.#backlog = backlog;
  }

  get isEmpty(): boolean {
    return this.#next >= this.#tasks.length;
  }

  /** The next task of a queue that is not empty. */
  get first(): Task {
    return this.#tasks[this.#next];
  }

  add(task: Task): void {
    this.#backlog.add(task);
    this.#tasks.push(task);
  }

  take(): Task | undefined {
    const task = this.#tasks[this.#next++];
    // Finished tasks are dropped early and in place. A task that an old array still points to would survive the
    // young generation of the garbage collector, with all its rows.
    if (2 * this.#next >= this.#tasks.length) {
      this.#tasks.splice(0, this.#next);
      this.#next = 0;
    }
    if (task) this.#backlog.start(task);
    return task;
  }

  /** Takes the first transaction that may be committed while the other tasks are held back. */
  takePassingHold(): Task | undefined {
    const at = this.#tasks.findIndex((task, at) => at >= this.#next && task.type === "transact" && task.passesHold);
    if (at < 0) return undefined;
    const [task] = this.#tasks.splice(at, 1);
    this.#backlog.start(task);
    return task;
  }

  /** Once an append has failed, the appends queued behind it must fail too, or they would be stored out of order. */
  refuseAppends(error: unknown): void {
    const waiting = this.#tasks.slice(this.#next);
    this.#tasks = waiting.filter((task) => task.type !== "append");
    this.#next = 0;
    for (const task of waiting.filter(({ type }) => type === "append")) {
      this.#backlog.start(task);
      task.reject(error);
    }
  }
}
