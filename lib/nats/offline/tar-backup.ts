import { checksumFor } from "./checksum.js";
import { expandBlock, expandFile } from "./compression.js";
import { damaged, parseJson } from "./faults.js";
import { readBlockIndex, readStreamIndex } from "./indexes.js";
import { Intake } from "./intake.js";
import { type BlockFiles, findLiveMessages, type PlainBlock } from "./live-set.js";
import { asNatsConfig, type NatsConfig, type NatsSource } from "./source.js";
import { blockNumberOf, checkMeta } from "./stream-folder.js";

const TAR_BLOCK_BYTES = 512;

interface Entry {
  name: string;
  bytes: Buffer;
}

/** A backup from a server up to 2.14: a tar of the stream's folder, decrypted, with dead records still in it. */
export async function openTarBackup(archive: string): Promise<NatsSource> {
  const config = await configIn(archive);
  return { config, liveMessages: async (signal) => findLiveMessages(await filesIn(archive, config, signal), signal) };
}

async function configIn(archive: string): Promise<NatsConfig> {
  let meta: Buffer | undefined;
  for await (const { name, bytes } of entriesOf(archive)) {
    if (name === "meta.inf") meta = bytes;
    if (name !== "meta.sum" || !meta) continue;
    const config = asNatsConfig(parseJson(meta, archive), archive);
    await checkMeta(meta, bytes, config.name, `${archive}: meta.inf`);
    return config;
  }
  throw damaged(archive, "it holds no stream config");
}

// The indexes follow the blocks, so the archive is read through once for them.
async function filesIn(archive: string, config: NatsConfig, signal?: AbortSignal): Promise<BlockFiles> {
  const files: BlockFiles = {
    path: archive,
    config,
    consumers: [],
    blockIndexes: new Map(),
    blockNumbers: [],
    async *blocks() {
      for await (const entry of entriesOf(archive)) {
        const block = asBlock(entry, archive);
        if (block) yield block;
      }
    },
  };
  for await (const entry of entriesOf(archive)) {
    signal?.throwIfAborted();
    const { name, bytes } = entry;
    const file = `${archive}: ${name}`;
    const block = asBlock(entry, archive);
    const indexed = numberOf(name, "idx");
    const consumer = /^obs\/(.+)\/meta\.inf$/.exec(name)?.[1];
    if (block) {
      if (block.number <= (files.lastBlock?.number ?? -1)) throw damaged(archive, "its blocks are out of order");
      files.blockNumbers.push(block.number);
      files.lastBlock = block;
    } else if (indexed !== undefined) {
      const index = readBlockIndex(bytes, file);
      if (index) files.blockIndexes.set(indexed, index);
    } else if (name === "msgs/index.db") {
      files.streamIndex = readStreamIndex(bytes, file, await checksumFor(config.name));
    } else if (consumer !== undefined) {
      files.consumers.push(consumer);
    } else if (name === "errors.txt") {
      throw damaged(archive, "the server failed while it wrote this backup");
    }
  }
  return files;
}

function numberOf(name: string, extension: "blk" | "idx"): number | undefined {
  return name.startsWith("msgs/") ? blockNumberOf(name.slice("msgs/".length), extension) : undefined;
}

function asBlock({ name, bytes }: Entry, archive: string): PlainBlock | undefined {
  const number = numberOf(name, "blk");
  const file = `${archive}: ${name}`;
  return number === undefined ? undefined : { number, file, bytes: expandBlock(bytes, file) ?? bytes };
}

// Names are only ever matched, never used as paths.
async function* entriesOf(archive: string): AsyncGenerator<Entry> {
  const intake = new Intake(expandFile(archive), archive);
  try {
    let longName: string | undefined;
    for (;;) {
      const header = await intake.take(TAR_BLOCK_BYTES);
      if (header.every((byte) => byte === 0)) return;
      const field = (start: number, end: number): string => header.toString("utf8", start, end).split("\0", 1)[0];
      const size = field(124, 136).trim();
      if (!field(257, 263).startsWith("ustar") || !/^[0-7]+$/.test(size)) {
        throw damaged(archive, "it is not a stream's backup, or an entry in it is malformed");
      }
      const bytes = await intake.take(Number.parseInt(size, 8));
      await intake.take(-bytes.length & (TAR_BLOCK_BYTES - 1));
      if (field(156, 157) === "x") {
        longName = /^\d+ path=(.*)$/m.exec(bytes.toString())?.[1];
        continue;
      }
      const prefix = field(345, 500);
      yield { name: longName ?? (prefix ? `${prefix}/` : "") + field(0, 100), bytes };
      longName = undefined;
    }
  } finally {
    await intake.close();
  }
}
