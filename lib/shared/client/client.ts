// What the streams, reads and consumers of one opener need in order to reach the store.

import type { Clock } from "../../disk/clock.js";
import type { StreamBackend } from "../../local/backend.js";
import { closedError } from "../../message/errors.js";
import { onAbort } from "../../util/abort-listeners.js";
import { INTERRUPTED, type Request } from "../wire/protocol.js";
import type { Calls, LateResult } from "./calls.js";
import type { Connector } from "./connector.js";

export class Client {
  readonly calls: Calls;
  readonly clock: Clock;
  readonly #connector: Connector;
  readonly #isGuest: boolean;
  readonly #closing = new AbortController();
  /** Every append checks for a close, and a plain field is faster to read than the signal. */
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

  /** It aborts at the last moment at which calls are taken. */
  get closing(): AbortSignal {
    return this.#closing.signal;
  }

  /** Makes a call of the application's, which is refused once the store is closing. */
  call<T>(request: Request): Promise<T> {
    return this.#isClosing ? Promise.reject(closedError()) : this.calls.call(request);
  }

  /** The stream itself, if this opener is the holder and an append to it would overtake none of the opener's calls. */
  toAppendTo(id: string): StreamBackend | undefined {
    return this.calls.hasChanges ? undefined : this.#connector.holder?.hosted.get(id)?.backend;
  }

  /** The same for a read. A guest may hand the store over at any moment, which would cut a read short. */
  toReadFrom(id: string): StreamBackend | undefined {
    return this.#isGuest || this.#isClosing ? undefined : this.toAppendTo(id);
  }

  /** Makes a call that an abort of either signal, or the store's closing, ends with `INTERRUPTED`. */
  async wait<T>(
    request: Request,
    signals: (AbortSignal | undefined)[],
    late?: LateResult<T>,
  ): Promise<T | typeof INTERRUPTED> {
    if (this.#isClosing || signals.some((signal) => signal?.aborted)) return INTERRUPTED;
    const { result, cancel } = this.calls.wait(request, late);
    const stopListening = onAbort([this.#closing.signal, ...signals], cancel);
    try {
      return await result;
    } finally {
      stopListening();
    }
  }

  /** Ends the calls that wait, and refuses new ones. */
  startClosing(): void {
    this.#closing.abort(closedError());
    this.#isClosing = true;
  }
}
