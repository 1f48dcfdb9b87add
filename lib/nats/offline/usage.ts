import { dirname, join } from "node:path";
import type { BlockUsage, StoreUsage, StreamUsage } from "../../api/usage.js";
import { systemClock } from "../../disk/clock.js";
import { decodeHeaders } from "../../message/headers.js";
import { checkOptions, checkValue, string } from "../../message/options.js";
import { limitOf } from "../config.js";
import { ttlOf } from "../envelope.js";
import { namesIn, sizeOf, statIfAny } from "./files.js";
import { notFromNats, streamFoldersIn } from "./locate.js";
import type { NatsRecord } from "./records.js";
import type { NatsConfig } from "./source.js";
import { StreamFolder } from "./stream-folder.js";

const MIB = 1024 * 1024;
const METADATA = /^(meta\.(inf|sum|key)|obs|\d+\.(key|idx|fss)|(index|thw|sched|sources)\.db)$/;

/**
 * Measures a nats-server store, account or stream folder as `FileStore.usage` measures ours. It never writes there.
 * Where the folder holds several accounts, streams are named `ACCOUNT/STREAM`.
 */
export async function natsUsage(path: string, options: { natsKey?: string | undefined } = {}): Promise<StoreUsage> {
  checkValue(path, string, "path");
  checkOptions(options, { natsKey: string }, "the options of natsUsage");
  const found = await streamFoldersIn(path);
  if (!found) throw await notFromNats(path, "a server's store folder, or of an account or stream in it");
  const severalAccounts = new Set(found.map(({ account }) => account)).size > 1;
  const streams: StreamUsage[] = [];
  for (const { path: folder, account } of found) {
    const usage = await streamUsage(await StreamFolder.open(folder, options.natsKey));
    streams.push(severalAccounts ? { ...usage, name: `${account}/${usage.name}` } : usage);
  }
  return {
    logicalBytes: sum(streams, "logicalBytes"),
    ...(await sizeOf(path)),
    streams,
    unopened: [],
    leftoverBytes: 0,
    leftovers: [],
  };
}

async function streamUsage(folder: StreamFolder): Promise<StreamUsage> {
  const { config, path } = folder;
  const now = systemClock().now();
  const blocks: BlockUsage[] = [];
  let blockFolder = join(path, "msgs");
  let reclaimableBytes = 0;
  for await (const { block, live } of (await folder.liveMessages()).liveBlocks()) {
    const unexpired = live.filter((record) => !isExpired(record, config, now));
    const logicalBytes = sum(unexpired, "length");
    const sizes = await sizeOf(block.file);
    if (block.bytes.length > 0)
      reclaimableBytes += Math.floor(sizes.diskBytes * (1 - logicalBytes / block.bytes.length));
    blockFolder = dirname(block.file);
    blocks.push({
      index: block.number,
      sealed: true,
      codecs: [block.compressed ? "s2" : "none"],
      encrypted: block.encrypted,
      messages: unexpired.length,
      // The server cannot recompress.
      outdated: false,
      format: 0,
      cold: false,
      indexBytes: 0,
      zeroedBytes: 0,
      logicalBytes,
      ...sizes,
    });
  }
  if (blocks.length > 0) blocks[blocks.length - 1].sealed = false;

  const sizes = await sizeOf(path);
  const metadataBytes = (await metadataIn(path)) + (await metadataIn(blockFolder));
  return {
    name: config.name,
    messages: sum(blocks, "messages"),
    logicalBytes: sum(blocks, "logicalBytes"),
    ...sizes,
    reclaimableBytes,
    metadataBytes,
    leftoverBytes: Math.max(0, sizes.diskBytes - metadataBytes - sum(blocks, "diskBytes")),
    leftovers: [],
    indexBytes: 0,
    zeroedBytes: 0,
    coldBytes: 0,
    blockSize: blockSizeOf(config, blocks[0]?.encrypted),
    compression: config.compression === "s2" ? "s2" : "none",
    blocks,
  };
}

function isExpired({ time, headers }: NatsRecord, config: NatsConfig, now: number): boolean {
  const ttlMs = config.allow_msg_ttl && headers.length > 0 ? ttlOf(decodeHeaders(headers.toString())) : undefined;
  if (ttlMs === "never") return false;
  const lifeMs = Math.min(ttlMs ?? Infinity, (limitOf(config.max_age) ?? Infinity) / 1e6);
  return lifeMs !== Infinity && Number(time) / 1e6 + lifeMs <= now;
}

async function metadataIn(folder: string): Promise<number> {
  let total = (await statIfAny(folder))?.diskBytes ?? 0;
  for (const name of await namesIn(folder)) {
    if (METADATA.test(name)) total += (await sizeOf(join(folder, name))).diskBytes;
  }
  return total;
}

// The server does not record a block size; it derives one from the config each time it starts.
function blockSizeOf(config: NatsConfig, encrypted = false): number {
  const largestRecord = 34 + 256 + (limitOf(config.max_msg_size) ?? MIB);
  const expectedBytes = limitOf(config.max_bytes) ?? (limitOf(config.max_msgs) ?? 0) * largestRecord;
  if (expectedBytes > 0) return expectedBytes / 4 < 32_000 ? 32_000 : expectedBytes / 4 < 8 * MIB ? 4 * MIB : 8 * MIB;
  if (limitOf(config.max_msgs_per_subject)) return 4 * MIB;
  if (encrypted) return 2 * MIB;
  return config.retention === "limits" ? 8 * MIB : 4 * MIB;
}

function sum<Field extends string>(items: Record<Field, number>[], field: Field): number {
  return items.reduce((total, item) => total + item[field], 0);
}
