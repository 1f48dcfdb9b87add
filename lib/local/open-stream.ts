// Opens one stream from the bottom up: first its log, then its queue and reader, then its consumers.

import { setMaxListeners } from "node:events";
import type { StreamCompression } from "../api/config.js";
import { ConsumerRegistry } from "../consumer/registry.js";
import { Journals } from "../consumer/state/journal.js";
import type { StreamEnv } from "../log/environment.js";
import { ReadOnlyLog } from "../log/read-only-log.js";
import type { LogSettings } from "../log/settings.js";
import { WritableLog } from "../log/writable-log.js";
import { closedError } from "../message/errors.js";
import { StreamContext } from "../stream/context.js";
import { ExpiryMarkers } from "../stream/expiry-markers.js";
import { ReadOnlyQueue } from "../stream/read/read-only-queue.js";
import { Reader } from "../stream/read/reader.js";
import type { Arena } from "../stream/write/arena.js";
import { type AppendTo, consumerHost, journalAllowance } from "./consumer-host.js";
import { CurrentConfig } from "./meta/current-config.js";
import type { StreamMeta } from "./meta/stream-meta.js";
import type { StoreBudget } from "./store-budget.js";
import { StreamRuntime } from "./stream-runtime.js";
import { type ConsumerNeeds, StreamWriter } from "./stream-writer.js";

/** The store's settings that reach its streams. */
export interface StreamDefaults {
  compression: StreamCompression;
  keyMapBytes: number;
  /** In a read-only store, this is the budget that the writer last had. */
  maxDiskBytes: number | undefined;
  /** Only a store that writes keeps to it. */
  budget: StoreBudget | undefined;
}

export async function openStreamToRead(
  env: StreamEnv,
  meta: StreamMeta,
  defaults: StreamDefaults,
  appendTo: AppendTo,
): Promise<StreamRuntime> {
  const config = new CurrentConfig(meta, defaults.compression, defaults.maxDiskBytes);
  const closer = newCloser();
  const log = await ReadOnlyLog.open(env, () => logSettings(config, () => Number.POSITIVE_INFINITY));
  const stream = new StreamContext(log, config, closer.signal, new ExpiryMarkers(log, () => false));
  const queue = new ReadOnlyQueue(log, () => config.reload());
  const reader = new Reader(stream, queue);
  const journals = new Journals(env);
  try {
    const consumers = await ConsumerRegistry.open(consumerHost(reader, queue, journals, appendTo));
    return new StreamRuntime(stream, closer, config, reader, queue, journals, consumers);
  } catch (error) {
    closer.abort(closedError());
    await log.close();
    throw error;
  }
}

export async function openStreamToWrite(
  env: StreamEnv,
  meta: StreamMeta,
  defaults: StreamDefaults,
  appendTo: AppendTo,
  arena: Arena,
): Promise<StreamRuntime> {
  const config = new CurrentConfig(meta, defaults.compression, defaults.maxDiskBytes);
  const closer = newCloser();
  // The log is opened before there is a writer, and the writer is made before the consumers are loaded. Until then
  // the disk has no budget, and no message may be dropped for want of a consumer.
  let writer: StreamWriter | undefined;
  let consumers: ConsumerRegistry | undefined;
  const spareDiskBytes = (): number => writer?.spareDiskBytes() ?? Number.POSITIVE_INFINITY;
  const needs: ConsumerNeeds = {
    isWanted: (subject) => consumers?.wants(subject) ?? true,
    journalBytes: () => journalAllowance(config.policies, consumers?.count ?? 0),
  };

  const log = await WritableLog.open(env, () => {
    // This runs at every commit, and spreading an object into another takes a microsecond or two.
    const settings = logSettings(config, spareDiskBytes);
    settings.beforeReplacing = writer?.blockWatcher;
    settings.storeBudget = writer?.share;
    settings.consumers = consumers?.ackStates.size ? consumers.ackStates : undefined;
    return settings;
  });
  const markers = new ExpiryMarkers(log, (addedBytes) => writer?.hasRoomForMarkers(addedBytes) ?? false);
  const stream = new StreamContext(log, config, closer.signal, markers);
  writer = new StreamWriter(stream, config, needs, arena, defaults.keyMapBytes, defaults.budget);
  const reader = new Reader(stream, writer.queue);
  const journals = new Journals(env);
  try {
    await journals.recover();
    consumers = await ConsumerRegistry.open(consumerHost(reader, writer.queue, journals, appendTo));
    // What expired while the store was closed goes now, and the consumers must be there to count it as dropped.
    await writer.start();
    await consumers.finishRemovals();
    return new StreamRuntime(stream, closer, config, reader, writer, journals, consumers);
  } catch (error) {
    closer.abort(closedError());
    await consumers?.close().catch(() => {});
    await writer.stop(true);
    defaults.budget?.leave(env.name);
    await log.close();
    throw error;
  }
}

function newCloser(): AbortController {
  const closer = new AbortController();
  // Each follower adds a listener, and there may be any number of followers.
  setMaxListeners(0, closer.signal);
  return closer;
}

function logSettings({ policies }: CurrentConfig, spareDiskBytes: () => number): LogSettings {
  const { compression, blockSize, deduplication } = policies;
  return { compression, blockSize, duplicateWindowMs: deduplication.windowMs, spareDiskBytes };
}
