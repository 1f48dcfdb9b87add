// What the streams, reads and consumers of one opener need in order to reach the store.

import type { Stream } from "../../api/stream.js";
import type { Clock } from "../../disk/clock.js";
import { closedError } from "../../message/errors.js";
import { INTERRUPTED, type Request } from "../wire/protocol.js";
import type { Calls } from "./calls.js";
import type { Connector } from "./connector.js";

export class Link {
  readonly calls: Calls;
  readonly clock: Clock;
  readonly #connector: Connector;
  readonly #isGuest: boolean;
  /** Cancels each call that waits, by the signal that its caller gave. Node warns of a signal with many listeners. */
  readonly #waits = new Map<AbortSignal | undefined, Set<() => void>>();
  #isClosing = false;

  constructor(calls: Calls, clock: Clock, connector: Connector, isGuest: boolean) {
    this.calls = calls;
    this.clock = clock;
    this.#connector = connector;
    this.#isGuest = isGuest;
  }

  get isClosing(): boolean {
    return this.#isClosing;
  }

  /** Makes a call of the application's, which is refused once the store is closing. */
  call<T>(request: Request): Promise<T> {
    return this.#isClosing ? Promise.reject(closedError()) : this.calls.call(request);
  }

  /** The stream itself, if this opener is the holder and an append to it would overtake none of the opener's calls. */
  toAppendTo(id: string): Stream | undefined {
    return this.calls.hasChanges ? undefined : this.#connector.holder?.hosted.get(id)?.stream;
  }

  /** The same for a read. A guest may hand the store over at any moment, which would cut a read short. */
  toReadFrom(id: string): Stream | undefined {
    return this.#isGuest || this.#isClosing ? undefined : this.toAppendTo(id);
  }

  /** Makes a call that an abort of either signal, or the store's closing, ends at once with `INTERRUPTED`. */
  async wait<T>(
    request: Request,
    signals: (AbortSignal | undefined)[],
    onLate?: (result: T) => void,
  ): Promise<T | typeof INTERRUPTED> {
    if (this.#isClosing || signals.some((signal) => signal?.aborted)) return INTERRUPTED;
    const { result, cancel } = this.calls.wait(request, onLate);
    const keys = [undefined, ...signals];
    for (const signal of keys) this.#listen(signal, cancel);
    try {
      return await result;
    } finally {
      for (const signal of keys) this.#unlisten(signal, cancel);
    }
  }

  /** Ends the calls that wait, and refuses new ones. */
  startClosing(): void {
    this.#isClosing = true;
    for (const cancel of this.#waits.get(undefined) ?? []) cancel();
  }

  #listen(signal: AbortSignal | undefined, cancel: () => void): void {
    const cancels = this.#waits.get(signal) ?? new Set();
    if (cancels.size === 0) signal?.addEventListener("abort", this.#onAbort);
    this.#waits.set(signal, cancels.add(cancel));
  }

  #unlisten(signal: AbortSignal | undefined, cancel: () => void): void {
    const cancels = this.#waits.get(signal);
    if (!cancels?.delete(cancel) || cancels.size > 0) return;
    this.#waits.delete(signal);
    signal?.removeEventListener("abort", this.#onAbort);
  }

  readonly #onAbort = ({ target }: Event): void => {
    if (target instanceof AbortSignal) for (const cancel of this.#waits.get(target) ?? []) cancel();
  };
}
