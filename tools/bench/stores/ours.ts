import { resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { FileStore, type NewMessage, type StoreOptions, type Stream, type StreamConfig } from "../../../lib/index.js";
import type { Tally } from "../checks.js";
import { batchesOf, type Sample } from "../workloads.js";
import type { Contender, Opener } from "./contender.js";

export const OURS = "blkstore";
export const BASELINE = "blkstore, the baseline";
export const STREAM = "BENCH";

export interface Setup {
  /** The class of another version. */
  Store?: typeof FileStore;
  store?: StoreOptions;
  stream?: StreamConfig;
}

/** The store of the version that is built in a folder. */
export async function storeIn(checkout: string): Promise<typeof FileStore> {
  return (await import(pathToFileURL(resolve(checkout, "dist/lib/index.js")).href)).FileStore;
}

export async function withStream<Result>(
  folder: string,
  setup: Setup,
  use: (stream: Stream) => Promise<Result>,
): Promise<Result> {
  const store = await (setup.Store ?? FileStore).open(folder, setup.store);
  try {
    return await use(await store.stream(STREAM, setup.stream));
  } finally {
    await store.close();
  }
}

/** Appends in batches of 1,000, and seals. */
export async function fill(stream: Stream, samples: Sample[]): Promise<void> {
  for (const batch of batchesOf(samples)) await stream.appendBatch(batch);
  await stream.seal();
}

/** Appends `count` messages that are made as they are needed, in batches of 1,000. */
export async function fillWith(stream: Stream, count: number, make: (at: number) => NewMessage): Promise<void> {
  for (let at = 0; at < count; at += 1000)
    await stream.appendBatch(Array.from({ length: Math.min(1000, count - at) }, (_, i) => make(at + i)));
}

export async function scanMessages(stream: Stream, tally: Tally): Promise<void> {
  for await (const message of stream.read()) tally.add(message.subject, message.data);
}

export async function scanBatches(stream: Stream, tally: Tally): Promise<void> {
  for await (const batch of stream.read().batches()) {
    for (const message of batch) tally.add(message.subject, message.data);
  }
}

/** `Store` may be the class of another version. */
export function ours(options?: StoreOptions, Store: typeof FileStore = FileStore): Opener {
  return async (folder): Promise<Contender> => {
    const store = await Store.open(folder, options);
    const stream = await store.stream(STREAM);
    return {
      appendBatch: (samples) => stream.appendBatch(samples),
      append: ({ subject, data }) => stream.append(subject, data),
      settle: () => stream.seal(),
      scan: (tally) => scanMessages(stream, tally),
      get: (seq) => stream.get(seq),
      close: () => store.close(),
    };
  };
}
