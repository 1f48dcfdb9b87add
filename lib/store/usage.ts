// Reports how much disk a store takes, and where those bytes are.

import { join, sep } from "node:path";
import type { BlockUsage, StoreUsage, StreamUsage } from "../api/usage.js";
import { codecNames } from "../block/compression.js";
import { type Files, type Footprint, TEMP_SUFFIX } from "../disk/files.js";
import {
  BLOCKS_FOLDER,
  blockIndexes,
  blockPath,
  CHECKPOINT_FILE,
  CONSUMERS_FOLDER,
  META_FILE,
} from "../log/filenames.js";
import { readHeader } from "../log/recovery/inventory.js";
import { isName } from "../message/names.js";
import { DEFAULT_BLOCK_SIZE } from "../policy/config.js";
import { isOutdated } from "../stream/maintenance/operations.js";
import { STREAMS_FOLDER } from "./store-meta.js";
import type { StreamRuntime } from "./stream-runtime.js";

type Measured = Map<string, Footprint>;

const NOTHING: Footprint = { fileBytes: 0, diskBytes: 0 };
const METADATA = new Set(["", BLOCKS_FOLDER, CONSUMERS_FOLDER, CHECKPOINT_FILE, META_FILE, `${META_FILE}.copy`]);

/** Measures a stream's folder and matches its files with the catalog. It reads no block. */
export async function streamUsage({ log, policies }: StreamRuntime): Promise<StreamUsage> {
  const { files, folder, name } = log.env;
  const measured = await files.measure(folder);
  let reclaimableBytes = 0;
  const blocks = log.catalog.blocks.map((block): BlockUsage => {
    const { index, sealed, messages, bytes, storedBytes, header } = block;
    const footprint = measured.get(block.path) ?? NOTHING;
    if (storedBytes > bytes && !block.hasLoss(log.catalog.floor))
      reclaimableBytes += Math.ceil(footprint.fileBytes * (1 - bytes / storedBytes));
    const codecs = codecNames(block.codecs);
    return {
      index,
      sealed,
      codecs,
      encrypted: header.encrypted,
      messages,
      logicalBytes: bytes,
      ...footprint,
      outdated: isOutdated(block, policies),
    };
  });
  const { messages, bytes } = log.catalog;
  const { blockSize, compression } = policies;
  return {
    name,
    messages,
    logicalBytes: bytes,
    ...whereBytesAre(folder, measured, blocks),
    reclaimableBytes,
    blockSize,
    compression: compression.compression,
    blocks,
  };
}

/** Adds the store's own files, and whatever else lies in its folder, to its streams. */
export async function storeUsage(files: Files, dir: string, streams: StreamUsage[]): Promise<StoreUsage> {
  const counted = new Set(streams.map(({ name }) => join(dir, STREAMS_FOLDER, name)));
  const rest = await files.measure(dir, (path) => !counted.has(path));
  return {
    logicalBytes: streams.reduce((sum, stream) => sum + stream.logicalBytes, 0),
    ...total([...rest.values(), ...streams]),
    streams,
  };
}

/** Reports what can be told without the secret: the sizes of files, and what their headers say in clear. */
export async function physicalUsage(files: Files, dir: string): Promise<StoreUsage> {
  const streams: StreamUsage[] = [];
  for (const name of (await files.list(join(dir, STREAMS_FOLDER))).filter(isName)) {
    const folder = join(dir, STREAMS_FOLDER, name);
    if (!(await files.stat(folder))?.isFolder) continue;
    const measured = await files.measure(folder);
    const blocks: BlockUsage[] = [];
    for (const index of blockIndexes(await files.list(join(folder, BLOCKS_FOLDER)))) {
      const path = blockPath(folder, index);
      const header = await readHeader(files, path);
      const [sealed, encrypted] = [header?.kind === "sealed", header?.encrypted ?? false];
      blocks.push({
        index,
        sealed,
        codecs: [],
        encrypted,
        messages: 0,
        logicalBytes: 0,
        ...(measured.get(path) ?? NOTHING),
        outdated: false,
      });
    }
    const unknown = {
      messages: 0,
      logicalBytes: 0,
      reclaimableBytes: 0,
      blockSize: DEFAULT_BLOCK_SIZE,
      compression: "s2" as const,
    };
    streams.push({ name, ...unknown, ...whereBytesAre(folder, measured, blocks), blocks });
  }
  return storeUsage(files, dir, streams);
}

function whereBytesAre(
  folder: string,
  measured: Measured,
  blocks: BlockUsage[],
): Footprint & { metadataBytes: number; leftoverBytes: number } {
  const all = total([...measured.values()]);
  let metadataBytes = 0;
  for (const [path, { diskBytes }] of measured) {
    const name = path.slice(folder.length + 1);
    if (METADATA.has(name) || (name.startsWith(CONSUMERS_FOLDER + sep) && !name.endsWith(TEMP_SUFFIX)))
      metadataBytes += diskBytes;
  }
  return { ...all, metadataBytes, leftoverBytes: all.diskBytes - metadataBytes - total(blocks).diskBytes };
}

function total(parts: readonly Footprint[]): Footprint {
  return parts.reduce(
    (sum, part) => ({ fileBytes: sum.fileBytes + part.fileBytes, diskBytes: sum.diskBytes + part.diskBytes }),
    NOTHING,
  );
}
