// Gathers the appends that are made together into one call. Each still succeeds or fails alone.

import { isUint8Array } from "node:util/types";
import type { Data } from "../../api/message.js";
import type { AppendResult } from "../../api/producer.js";
import { MAX_RUN_APPENDS, type RunOutcome, type StreamAddress } from "../wire/protocol.js";
import { EncodedAppends } from "../wire/values.js";

/** A run goes out at this size without waiting for the tick to end, so that both sides work at once. */
const RUN_BYTES = 30 * 1024;

/** Whether an append with this data, and about so many other bytes, is small enough to gain from sharing a call. */
export function fitsRun(data: unknown, otherBytes: number): data is Data {
  // An empty array may have been detached. Copying it would then throw, and leave half an append in the run.
  const isData = data === null || typeof data === "string" || (isUint8Array(data) && data.length > 0);
  return isData && (data?.length ?? 0) + otherBytes <= RUN_BYTES / 4;
}

export class AppendRun {
  readonly stream: StreamAddress;
  readonly appends = new EncodedAppends();
  readonly #resolves: ((result: AppendResult) => void)[] = [];
  readonly #rejects: ((error: unknown) => void)[] = [];

  constructor(stream: StreamAddress) {
    this.stream = stream;
  }

  get isFull(): boolean {
    return this.appends.count >= MAX_RUN_APPENDS || this.appends.bytes >= RUN_BYTES;
  }

  /** Copies an append. `options` are encoded already. */
  add(subject: string, data: Data, options: Uint8Array | undefined): Promise<AppendResult> {
    this.appends.add(subject, data, options);
    return new Promise(this.#keep);
  }

  readonly resolve = (outcome: RunOutcome): void => {
    for (let at = 0; at < this.#resolves.length; at++) {
      const each = typeof outcome === "number" ? outcome + at : outcome[at];
      if (each instanceof Error) this.#rejects[at](each);
      else this.#resolves[at](typeof each === "number" ? { seq: each, duplicate: false } : each);
    }
  };

  readonly reject = (error: unknown): void => {
    for (const reject of this.#rejects) reject(error);
  };

  readonly #keep = (resolve: (result: AppendResult) => void, reject: (error: unknown) => void): void => {
    this.#resolves.push(resolve);
    this.#rejects.push(reject);
  };
}
