// Reports how much disk a store takes, and where those bytes are.

import { dirname, join, relative } from "node:path";
import type { BlockUsage, Leftover, StoreUsage, StreamUsage, UnopenedStream } from "../../api/usage.js";
import { codecNames } from "../../block/compression.js";
import type { Files, Footprint } from "../../disk/files.js";
import { measure } from "../../disk/measure.js";
import { BLOCKS_FOLDER, blockNumbers, blockPath } from "../../log/filenames.js";
import { readHeader } from "../../log/read-header.js";
import { codeOf, StoreError } from "../../message/errors.js";
import { DEFAULT_BLOCK_SIZE } from "../../policy/config.js";
import { isOutdated } from "../../policy/recompression.js";
import type { StreamContext } from "../../stream/context.js";
import { STREAMS_FOLDER, streamFolders } from "../stream-folders.js";
import { isBlockFile, isStoreMetadata, isStreamMetadata } from "./store-files.js";

type OpenStream = Pick<StreamContext, "log" | "policies" | "closing"> & { refreshFiles(): Promise<void> };
type Unopened = { name: string; error: StoreError };
type Measured = Map<string, Footprint>;
type Leftovers = Pick<StoreUsage, "leftoverBytes" | "leftovers">;

const NOTHING: Footprint = { fileBytes: 0, diskBytes: 0 };
const LEFTOVERS_NAMED = 10;

/** Measures a stream's folder and matches its files with the catalog. It reads no block. */
export async function streamUsage({ log, policies }: OpenStream, linksSeen?: Set<string>): Promise<StreamUsage> {
  const { files, folder, name } = log.env;
  const measured = await measureStream(files, folder, linksSeen);
  let reclaimableBytes = 0;
  const blocks = log.catalog.blocks.map((block): BlockUsage => {
    const { number, sealed, messages, bytes, storedBytes, header } = block;
    const footprint = measured.get(block.path) ?? NOTHING;
    if (storedBytes > bytes && !block.hasLoss(log.catalog.floor))
      reclaimableBytes += Math.ceil(Math.min(footprint.fileBytes, block.fileBytes) * (1 - bytes / storedBytes));
    return {
      index: number,
      sealed,
      codecs: codecNames(block.codecs),
      encrypted: header.encrypted,
      messages,
      logicalBytes: bytes,
      ...footprint,
      outdated: isOutdated(block, policies, log.env.clock.now()),
      format: header.version,
      cold: messages > 0 && (policies.cold?.holds(block) ?? false),
      indexBytes: block.indexBytes,
      zeroedBytes: block === log.catalog.active ? Math.max(0, footprint.fileBytes - block.fileBytes) : 0,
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
    maxDiskBytes: policies.config.maxDiskBytes || undefined,
    blockSize,
    compression: compression.compression,
    blocks,
  };
}

/** Measures every stream, and whatever else lies in the store's folder. */
export async function storeUsage(
  files: Files,
  dir: string,
  { open, unopened }: { open: OpenStream[]; unopened: Unopened[] },
): Promise<StoreUsage> {
  const [streams, failed, linksSeen]: [StreamUsage[], Unopened[], Set<string>] = [[], [...unopened], new Set()];
  for (const stream of open) {
    if (stream.closing.aborted) continue;
    try {
      await stream.refreshFiles();
      streams.push(await streamUsage(stream, linksSeen));
    } catch (error) {
      if (!(error instanceof StoreError) || error.code === "KEY_REQUIRED") throw error;
      if (error.code !== "NOT_FOUND" && error.code !== "CLOSED") failed.push({ name: stream.log.env.name, error });
    }
  }
  return withTheRest(files, dir, streams, failed, linksSeen);
}

/** Reports what can be told without the secret: the sizes of files, and what their headers say in clear. */
export async function physicalUsage(files: Files, dir: string): Promise<StoreUsage> {
  const [streams, failed, linksSeen]: [StreamUsage[], Unopened[], Set<string>] = [[], [], new Set()];
  for (const name of await streamFolders(files, join(dir, STREAMS_FOLDER))) {
    try {
      streams.push(await physicalStreamUsage(files, dir, name, linksSeen));
    } catch (error) {
      if (!(error instanceof StoreError) || codeOf(error) === "UNSUPPORTED_FORMAT") throw error;
      failed.push({ name, error });
    }
  }
  return withTheRest(files, dir, streams, failed, linksSeen);
}

async function physicalStreamUsage(
  files: Files,
  dir: string,
  name: string,
  linksSeen: Set<string>,
): Promise<StreamUsage> {
  const folder = join(dir, STREAMS_FOLDER, name);
  const numbers = blockNumbers(await files.list(join(folder, BLOCKS_FOLDER)));
  const measured = await measureStream(files, folder, linksSeen);
  const blocks: BlockUsage[] = [];
  for (const number of numbers) {
    const path = blockPath(folder, number);
    const header = await readHeader(files, path);
    blocks.push({
      index: number,
      sealed: header?.kind === "sealed",
      codecs: [],
      encrypted: header?.encrypted ?? false,
      messages: 0,
      logicalBytes: 0,
      ...(measured.get(path) ?? NOTHING),
      outdated: false,
      format: header?.version ?? 0,
      cold: false,
      indexBytes: 0,
      zeroedBytes: 0,
    });
  }
  const unknown = {
    messages: 0,
    logicalBytes: 0,
    reclaimableBytes: 0,
    blockSize: DEFAULT_BLOCK_SIZE,
    compression: "s2" as const,
  };
  return { name, ...unknown, ...whereBytesAre(folder, measured, blocks), blocks };
}

/** Adds the streams that could not be opened, the store's own files and the leftovers to the streams. */
async function withTheRest(
  files: Files,
  dir: string,
  streams: StreamUsage[],
  failed: Unopened[],
  linksSeen: Set<string>,
): Promise<StoreUsage> {
  const folderOf = ({ name }: { name: string }): string => join(dir, STREAMS_FOLDER, name);
  const sizes: Footprint[] = [...streams];
  const unopened: UnopenedStream[] = [];
  for (const stream of failed) {
    const size = total([...(await measure(files, folderOf(stream), { linksSeen })).values()]);
    sizes.push(size);
    unopened.push({ name: stream.name, reason: stream.error.message, diskBytes: size.diskBytes });
  }
  const counted = new Set([...streams, ...failed].map(folderOf));
  const isOwn = (path: string): boolean => isStoreMetadata(relative(dir, path));
  const rest = await measure(files, dir, { wanted: (path) => !counted.has(path), preferred: isOwn, linksSeen });
  return {
    logicalBytes: streams.reduce((sum, stream) => sum + stream.logicalBytes, 0),
    ...total([...rest.values(), ...sizes]),
    streams,
    unopened,
    ...leftoversIn(dir, rest, isOwn),
  };
}

function measureStream(files: Files, folder: string, linksSeen: Set<string> | undefined): Promise<Measured> {
  const isOwn = (path: string): boolean => isBlockFile(path) || isStreamMetadata(path);
  return measure(files, folder, { preferred: (path) => isOwn(relative(folder, path)), linksSeen });
}

function whereBytesAre(
  folder: string,
  measured: Measured,
  blocks: BlockUsage[],
): Footprint & Leftovers & Pick<StreamUsage, "metadataBytes" | "indexBytes" | "zeroedBytes" | "coldBytes"> {
  const all = total([...measured.values()]);
  const blockPaths = new Set(blocks.map((block) => blockPath(folder, block.index)));
  // A folder is measured with a length of 0, which no journal has.
  const isOwn = (path: string): boolean =>
    blockPaths.has(path) || isStreamMetadata(relative(folder, path), measured.get(path)?.fileBytes === 0);
  const leftovers = leftoversIn(folder, measured, isOwn);
  return {
    ...all,
    metadataBytes: all.diskBytes - leftovers.leftoverBytes - total(blocks).diskBytes,
    ...leftovers,
    indexBytes: blocks.reduce((sum, block) => sum + block.indexBytes, 0),
    zeroedBytes: blocks.reduce((sum, block) => sum + block.zeroedBytes, 0),
    coldBytes: total(blocks.filter(({ cold }) => cold)).diskBytes,
  };
}

/** Adds up what is not the store's own. A foreign folder is named once, with all that is in it. */
function leftoversIn(root: string, measured: Measured, isOwn: (path: string) => boolean): Leftovers {
  const sizes = new Map<string, number>();
  let leftoverBytes = 0;
  for (const [path, { diskBytes }] of measured) {
    if (diskBytes === 0 || isOwn(path)) continue;
    let top = path;
    while (!isOwn(dirname(top))) top = dirname(top);
    sizes.set(top, (sizes.get(top) ?? 0) + diskBytes);
    leftoverBytes += diskBytes;
  }
  const all = [...sizes].map(([path, diskBytes]): Leftover => ({ path: relative(root, path), diskBytes }));
  all.sort((a, b) => b.diskBytes - a.diskBytes || (a.path < b.path ? -1 : 1));
  return { leftoverBytes, leftovers: all.slice(0, LEFTOVERS_NAMED) };
}

function total(parts: readonly Footprint[]): Footprint {
  return parts.reduce(
    (sum, part) => ({ fileBytes: sum.fileBytes + part.fileBytes, diskBytes: sum.diskBytes + part.diskBytes }),
    NOTHING,
  );
}
