// Sets up the store's budget: its terms, the streams that are under it, and the files that belong to none of them.

import type { Environment } from "../log/environment.js";
import { StoreError } from "../message/errors.js";
import { blockSizeOf } from "../policy/config.js";
import type { Policies } from "../policy/policies.js";
import type { Account } from "../space/account.js";
import { Budget, type Evictor, type Member, type RoomRequest } from "../space/budget.js";
import { checkBudget, EMPTY_STREAM_BYTES, headroomOf, STORE_BYTES } from "../space/costs.js";
import type { StoreMeta } from "./meta/store-meta.js";
import { OtherFiles } from "./usage/other-files.js";

export class StoreSpace {
  readonly budget: Budget;
  readonly otherFiles: OtherFiles;
  readonly #env: Environment;
  readonly #maxDiskBytes: number;
  readonly #streams = new Map<string, { member: Member; account: Account; stream: { policies: Policies } }>();

  constructor(env: Environment, dir: string, maxDiskBytes: number, storeMeta: StoreMeta) {
    this.#env = env;
    this.#maxDiskBytes = maxDiskBytes;
    this.otherFiles = new OtherFiles(env, dir, storeMeta);
    this.budget = new Budget(env.clock, {
      maxDiskBytes,
      headroomBytes: headroomOf(maxDiskBytes),
      evictsRegardless: false,
      others: this.otherFiles,
      reserve: env.reserve,
      refusal: (request) => this.#refusal(request),
    });
  }

  /**
   * Has the streams opened, and brings the store within the budget. A budget that `isNew` is refused if it is too
   * small, before any message is evicted. One that the store has worked under is not, so that a full store opens.
   */
  start(openStreams: () => Promise<unknown>, isNew: boolean): Promise<void> {
    return this.budget.start(
      () => this.otherFiles.measure().then(openStreams),
      () => isNew && this.#check(),
      (error) => this.#env.emit({ type: "error", error }),
    );
  }

  join(name: string, stream: { policies: Policies }, account: Account, evictor: Evictor): void {
    this.#streams.set(name, { member: account.join(this.budget, evictor), account, stream });
    this.otherFiles.opened(name);
  }

  leave(name: string): void {
    const { member } = this.#streams.get(name) ?? {};
    if (!member) return;
    this.otherFiles.closed(name, member.charge().bytes);
    this.budget.remove(member);
    this.#streams.delete(name);
  }

  #refusal(request: RoomRequest): StoreError {
    const maxDiskBytes = this.#maxDiskBytes;
    const cap = `the store's maxDiskBytes (${maxDiskBytes})`;
    const isOverAnyBlockSize = request.blockBytes() > blockSizeOf({ blockSize: maxDiskBytes }, maxDiskBytes);
    if (isOverAnyBlockSize && !this.budget.couldHold(request)) {
      const problem = `This append, and a copy while it is sealed, do not fit ${cap}`;
      return new StoreError("MESSAGE_TOO_LARGE", `${problem}. Append less at a time, or raise it.`);
    }
    const problem = `There is no room under ${cap}, and what is left is never evicted`;
    const what =
      'workqueues, dead letters, buckets, compacted streams, streams with discard: "new", and files that are not the store\'s';
    return new StoreError("STREAM_FULL", `${problem}: ${what}. Consume or remove messages, or raise it.`);
  }

  #check(): void {
    const streams = [...this.#streams.values()];
    let [streamBytes, journalBytes, largestBlockBytes] = [0, 0, 0];
    for (const { member, account } of streams) {
      const charge = member.charge();
      journalBytes += account.journalBytes;
      streamBytes += (charge.mayEvict ? charge.emptyBytes : charge.bytes) - account.journalBytes;
      if (!charge.mayEvict) largestBlockBytes = Math.max(largestBlockBytes, charge.largestBlockBytes);
    }
    checkBudget(this.#maxDiskBytes, {
      bytes: this.otherFiles.bytes - STORE_BYTES + Math.max(EMPTY_STREAM_BYTES, streamBytes),
      journalBytes,
      largestBlockBytes,
      blockSizeUnder: (cap) =>
        streams.reduce(
          (most, { stream }) => Math.max(most, blockSizeOf(stream.policies.config, cap)),
          blockSizeOf({}, cap),
        ),
    });
  }
}
