// Finds what a stronger codec and `cold` would save, by trying them on a sample in a store in memory.

import { randomBytes } from "node:crypto";
import {
  type Codec,
  FileStore,
  type Message,
  type Stream,
  type StreamConfig,
  type StreamUsage,
} from "../../../lib/index.js";
import { loadMessageSize } from "../internal.js";
import { liveBytes, sum, type Trial, warmBlocks } from "./model.js";

// The sample is as large as a default block, in runs that are long enough to fill large chunks.
const RUNS = 4;
const RUN_BYTES = 2 * 1024 * 1024;
const LOOKUPS = 9;
const MAX_MESSAGE_SIZE = 64 * 1024 * 1024;
const STRONGER: Record<string, Codec | undefined> = { none: "s2", s2: "zstd", snappy: "zstd", lz4: "zstd" };

/** It is undefined if the stream has no messages that are not cold already. */
export async function tryRewrites(source: Stream, usage: StreamUsage): Promise<Trial | undefined> {
  const messages = await sample(source, usage);
  if (messages.length === 0) return undefined;
  const { compression, blockSize } = usage;
  const { compressionLevel, cold } = source.config;
  // Encrypted blocks have chunks of another size.
  const encryption = usage.blocks.some(({ encrypted }) => encrypted) ? { key: randomBytes(32) } : undefined;
  const now = (): number => messages[messages.length - 1].timestamp + 1;
  const store = await FileStore.memory({ compression, encryption, now });
  try {
    const stream = await store.stream("SAMPLE", { blockSize, maxMessageSize: MAX_MESSAGE_SIZE });
    if (source.config.compression && compressionLevel) await stream.update({ compressionLevel });
    for (let at = 0, end = 0; at < messages.length; at = end) {
      for (let bytes = 0; end < messages.length && bytes < blockSize / 64; end++)
        bytes += 64 + messages[end].data.length;
      await stream.restore(messages.slice(at, end).map(copyOf));
    }
    await stream.seal();
    const { logicalBytes } = await stream.usage();
    const before = await measure(stream, messages);
    const rewrite = async (config: StreamConfig) => {
      await stream.update(config);
      await stream.recompress();
      await stream.reclaim();
      const { fileBytes, lookupMs } = await measure(stream, messages);
      const [saving, ratio] = [1 - fileBytes / before.fileBytes, fileBytes / logicalBytes];
      return { saving, ratio, lookupMs, savedBytes: savedOnWarmBlocks(usage, saving, ratio) };
    };
    // With cold blocks, the stream's own codec holds each message only for a while.
    const codec = cold ? undefined : STRONGER[compression];
    const stronger = codec && { codec, ...(await rewrite({ compression: codec })) };
    const { saving, savedBytes, ratio, lookupMs } = await rewrite({ cold: { ...cold, afterMs: 0 } });
    return {
      cold: { sampledBytes: logicalBytes, saving, savedBytes, lookupMs: before.lookupMs, coldLookupMs: lookupMs },
      presentRatio: before.fileBytes / logicalBytes,
      coldRatio: ratio,
      stronger,
    };
  } finally {
    await store.close();
  }
}

/** An outdated block is not in the codec that the sample started in, so only the size that it would end at is known. */
function savedOnWarmBlocks(usage: StreamUsage, saving: number, ratio: number): number {
  const warm = warmBlocks(usage);
  const [current, outdated] = [warm.filter((block) => !block.outdated), warm.filter((block) => block.outdated)];
  const onOutdated = liveBytes(usage, outdated) - ratio * sum(outdated, (block) => block.logicalBytes);
  return Math.max(0, Math.round(saving * liveBytes(usage, current) + onOutdated));
}

function copyOf({ seq, timestamp, subject, key, headers, id, nanos, data, tombstone }: Message) {
  return { seq, timestamp, subject, key, headers, id, nanos, data: tombstone ? null : data };
}

async function sample(stream: Stream, usage: StreamUsage): Promise<Message[]> {
  const { firstSeq, lastSeq, messages: count } = await stream.state();
  const coldCount = sum(usage.blocks, (block) => (block.cold ? block.messages : 0));
  if (coldCount >= count) return [];
  const sizeOf = await loadMessageSize();
  // Cold blocks are the oldest.
  const start = firstSeq + Math.floor(((lastSeq + 1 - firstSeq) * coldCount) / count);
  const messages: Message[] = [];
  for (let run = 0, from = start; run < RUNS && from <= lastSeq; run++) {
    from = Math.max(from, start + Math.floor(((lastSeq - start) * run) / RUNS));
    let bytes = 0;
    for await (const message of stream.read({ from, onDamage: () => {} })) {
      messages.push(message);
      from = message.seq + 1;
      bytes += sizeOf(message);
      if (bytes >= RUN_BYTES) break;
    }
  }
  return messages;
}

/** The lookups are few and far apart, so that the median is one whose chunk had to be decoded. */
async function measure(stream: Stream, messages: Message[]): Promise<{ fileBytes: number; lookupMs: number }> {
  const times: number[] = [];
  for (let n = 0; n < LOOKUPS; n++) {
    const start = performance.now();
    await stream.get(messages[Math.floor(((n + 0.5) * messages.length) / LOOKUPS)].seq);
    times.push(performance.now() - start);
  }
  const sealed = (await stream.usage()).blocks.filter((block) => block.sealed);
  return { fileBytes: sum(sealed, (block) => block.fileBytes), lookupMs: times.sort((a, b) => a - b)[LOOKUPS >> 1] };
}
