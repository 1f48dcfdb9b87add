import { asStoreError } from "../message/errors.js";
import type { ConsumerHost } from "./host.js";

/** Tells the application of a failure that it may not be awaiting. */
export function report(host: ConsumerHost, error: unknown): void {
  host.emit({ type: "error", stream: host.streamName, error: asStoreError(error, "keeping a consumer's state") });
}

/** The same promise, made safe to ignore. */
export function ignorable<T>(promise: Promise<T>): Promise<T> {
  promise.catch(() => {});
  return promise;
}
