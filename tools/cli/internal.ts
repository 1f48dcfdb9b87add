// Everything that the commands take from the library other than through its public entry points.
// Every command loads this file at start-up, so it imports only small modules and loads the others on demand.

import { readdir } from "node:fs/promises";
import { dirname } from "node:path";
import type { Message, Producer, StreamConfig, StreamSettings } from "../../lib/index.js";
import type { BufferedProducer } from "../../lib/producer/index.js";

export { asBuffer } from "../../lib/codec/compressor.js";
// StoreError is public, but importing it from lib/index.ts would load the whole store, even for `--help`.
export { codeOf, printable, quote, StoreError } from "../../lib/message/errors.js";
export { checkName } from "../../lib/message/names.js";
export * as is from "../../lib/message/options.js";
export { checkSubject, MAX_SUBJECT_BYTES } from "../../lib/message/subjects.js";
export type { TimestampTally } from "../../lib/policy/timestamps.js";

/** Loads the list of codecs, and the functions that compress bytes as a block does. */
export async function loadCodecs() {
  const { CODECS, pack } = await import("../../lib/codec/index.js");
  const { encodeFields } = await import("../../lib/fields/index.js");
  return { CODECS, pack, encodeFields };
}

/** Loads the rules for the names, keys and streams of buckets. */
export async function loadBuckets() {
  const { checkBucketName, isBucket, STREAM_PREFIX } = await import("../../lib/kv/buckets.js");
  const { KeySpace } = await import("../../lib/kv/keys.js");
  return { checkBucketName, isBucket, KeySpace, STREAM_PREFIX };
}

/** The config that a stream would have after the changes. It throws if the store would refuse them. */
export async function changedConfig(current: StreamConfig | undefined, changes: StreamConfig): Promise<StreamConfig> {
  const { checkConfig, mergeConfig } = await import("../../lib/policy/config.js");
  // A command opens a store with the default codec.
  return mergeConfig(current, checkConfig(changes), "s2");
}

/** Loads the function that gives a message's logical size, which is what `maxBytes` counts. */
export async function loadMessageSize(): Promise<(message: Message) => number> {
  const { encodeHeaders } = await import("../../lib/message/headers.js");
  const { logicalSize } = await import("../../lib/message/message.js");
  return ({ subject, key = "", headers, data }) => {
    const headerBytes = (headers && encodeHeaders(headers)?.length) ?? 0;
    return logicalSize(Buffer.byteLength(subject), Buffer.byteLength(key), headerBytes, data.length);
  };
}

/** Loads the number of the format in which blocks are written. */
export async function loadFormatVersion(): Promise<number> {
  return (await import("../../lib/block/version.js")).FORMAT_VERSION;
}

export type SpaceCosts = Awaited<ReturnType<typeof loadSpaceCosts>>;

/** Loads the amounts of room that a `maxDiskBytes` keeps free. */
export async function loadSpaceCosts() {
  const { EMPTY_STREAM_BYTES, headroomOf, rewriteRoom } = await import("../../lib/space/costs.js");
  return { EMPTY_STREAM_BYTES, headroomOf, rewriteRoom };
}

/** Loads the real clock, which `pack` needs. */
export async function loadClock() {
  const { systemClock } = await import("../../lib/disk/clock.js");
  return systemClock();
}

/** Loads the check that a stream with these settings makes of each message. The check throws if it refuses one. */
export async function loadMessageCheck(config: StreamSettings) {
  const { Policies } = await import("../../lib/policy/policies.js");
  const { measureRow } = await import("../../lib/stream/write/validate.js");
  const rules = new Policies(config, "s2");
  return (subject: string, data: string | Buffer, key?: string) => void measureRow(subject, data, { key }, rules);
}

/** Starts a count of the timestamps that an import raises, or finds in the future. */
export async function newTimestampTally(lastTime: number) {
  const { TimestampTally } = await import("../../lib/policy/timestamps.js");
  return new TimestampTally(lastTime, Date.now());
}

/** The epoch that a named producer was given, with which `put` stamps batches of its own. */
export function epochOf(producer: Producer): number {
  return (producer as BufferedProducer).epoch;
}

/** Makes the names in a folder survive a power cut. */
export async function syncFolder(path: string): Promise<void> {
  const { nodeDisk } = await import("../../lib/disk/node-disk.js");
  await nodeDisk.syncFolder(path);
}

/** Renames a file over another, whose rights it takes, durably. */
export async function replaceFile(from: string, to: string): Promise<void> {
  const { nodeDisk } = await import("../../lib/disk/node-disk.js");
  await nodeDisk.rename(from, to);
  await nodeDisk.syncFolder(dirname(to));
}

/** Whether an application has the store in a folder open with `shared`, and this user can reach it. */
export async function hasHolder(dir: string): Promise<boolean> {
  const { SOCKET_PREFIX } = await import("../../lib/disk/lock-claim.js");
  const { nodeTransport } = await import("../../lib/disk/node-transport.js");
  // Whatever is wrong with the folder is for the opening of the store to report.
  for (const name of await readdir(dir).catch(() => [])) {
    const socket = name.startsWith(SOCKET_PREFIX) && (await nodeTransport.connect(dir, name).catch(() => undefined));
    if (!socket) continue;
    socket.close();
    return true;
  }
  return false;
}

/** The budget that the store in a folder was last opened with, if it is a store and had one. */
export async function recordedBudget(dir: string): Promise<number | undefined> {
  const { Files } = await import("../../lib/disk/files.js");
  const { nodeDisk } = await import("../../lib/disk/node-disk.js");
  const { StoreMeta } = await import("../../lib/local/meta/store-meta.js");
  const storeMeta = new StoreMeta(new Files(nodeDisk), dir);
  // Whatever is wrong with the folder is for the opening of the store to report.
  await storeMeta.load().catch(() => {});
  return storeMeta.maxDiskBytes;
}
