// Carries out a client's calls that change messages, each exactly once however often a takeover makes it repeat them.

import type { AppendOptions, Data, NewMessage, RestoredMessage } from "../../api/message.js";
import type { AppendResult, BatchOptions, BatchResult } from "../../api/producer.js";
import type { PurgeOptions } from "../../api/stream.js";
import { asUncertain } from "../../disk/files.js";
import { checkDelete } from "../../local/file-stream.js";
import type { Outcome, Stamp } from "../../log/state/receipts.js";
import { codeOf } from "../../message/errors.js";
import { resultsOf } from "../../policy/deduplication.js";
import { Purge } from "../../policy/purge.js";
import { overtakenError } from "../../stream/write/admission.js";
import type { Append } from "../../stream/write/request.js";
import { checkRestoreOptions, type RestoreOptions } from "../../stream/write/validate.js";
import { malformed } from "../../util/bytes.js";
import type { RunOutcome } from "../wire/protocol.js";
import { asError } from "../wire/values.js";
import type { HostedStream } from "./hosted-store.js";

/** One stamped call. Each method stands for the `Stream` method of its name, and starts its work before it returns. */
export class StampedCall {
  readonly #hosted: HostedStream;
  readonly #stamp: Stamp;
  /** What the call did the first time, if this is a repeat and it did anything. */
  readonly #done: Outcome | undefined;

  constructor(hosted: HostedStream, stamp: Stamp, isRepeat: boolean) {
    const found = isRepeat ? hosted.runtime.log.receipts.find(stamp) : undefined;
    this.#hosted = hosted;
    this.#stamp = found === "overtaken" ? { ...stamp, isOvertaken: true } : stamp;
    this.#done = found === "overtaken" ? undefined : found;
  }

  append(subject: string, data: Data, options?: AppendOptions): Promise<AppendResult> {
    if (this.#done) return Promise.resolve({ seq: this.#done.firstSeq, duplicate: false });
    return written(this.#hosted, this.#hosted.runtime.append(subject, data, options, this.#stamp));
  }

  appendBatch(messages: NewMessage[], options?: BatchOptions): Promise<BatchResult> {
    if (!this.#done) return written(this.#hosted, this.#hosted.runtime.appendBatch(messages, options, this.#stamp));
    const { firstSeq, lastSeq, skipped } = this.#done;
    const result: BatchResult = { firstSeq, lastSeq, duplicate: false };
    if (skipped.length > 0) result.results = resultsOf(messages.length, firstSeq, new Map(skipped));
    return Promise.resolve(result);
  }

  restore(messages: RestoredMessage[], options?: RestoreOptions): Promise<void> {
    const { runtime } = this.#hosted;
    checkRestoreOptions(options);
    const done = this.#done;
    const rest = done ? messages.filter(({ seq }) => seq > done.lastSeq) : messages;
    return written(this.#hosted, runtime.track(runtime.restore(rest, options ?? {}, this.#stamp)));
  }

  async delete(seq: number, options?: { erase?: boolean }): Promise<boolean> {
    const { runtime } = this.#hosted;
    checkDelete(seq, options);
    if (this.#stamp.isOvertaken) throw overtakenError();
    if (!this.#done) return runtime.track(runtime.removals.delete(seq, options?.erase, this.#stamp));
    if (options?.erase) await runtime.track(runtime.maintenance.erase(seq, seq));
    return this.#done.removed > 0;
  }

  async purge(options: PurgeOptions): Promise<number> {
    const { runtime } = this.#hosted;
    const purge = new Purge(options);
    if (this.#stamp.isOvertaken) throw overtakenError();
    if (!this.#done) return runtime.track(runtime.removals.purge(purge, options.erase, this.#stamp));
    if (options.erase) await runtime.track(runtime.maintenance.erase(0, this.#done.lastSeq, purge.filter));
    return this.#done.removed;
  }
}

/** Carries out a run of appends, whose stamps rise from `stamp`. It starts them all before it returns. */
export function appendEach(
  hosted: HostedStream,
  stamp: Stamp,
  isRepeat: boolean,
  appends: Append[],
): Promise<RunOutcome> {
  if (!Array.isArray(appends)) throw malformed("a run is not a list");
  const together = isRepeat ? undefined : hosted.runtime.appendRun(appends, stamp);
  if (together) return written(hosted, together).then(({ firstSeq }) => firstSeq);
  const outcomes = appends.map(async (append, at) => {
    try {
      const call = new StampedCall(hosted, { ...stamp, call: stamp.call + at }, isRepeat);
      const result = await call.append(append.subject, append.data, append.options);
      return result.duplicate ? result : result.seq;
    } catch (error) {
      return asError(error);
    }
  });
  return Promise.all(outcomes).then((all) => {
    // If the holder is handing the store over, this makes the client repeat the run.
    for (const outcome of all) if (outcome instanceof Error && codeOf(outcome) === "CLOSED") throw outcome;
    return all;
  });
}

/** A client outlives its holder, so it is not told of an append that is only in the holder's memory. */
function written<T>({ writes }: HostedStream, append: Promise<T>): Promise<T> {
  if (!writes) return append;
  return append.then(async (result) => {
    await writes.next().catch((error) => {
      throw codeOf(error) === "CLOSED" ? error : asUncertain(error, "appending");
    });
    return result;
  });
}
