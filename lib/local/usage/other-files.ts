// Measures what a store's folder holds beyond what its open streams account for, so that the budget counts that too.

import { join, relative, sep } from "node:path";
import { type Files, TEMP_SUFFIX } from "../../disk/files.js";
import { measure } from "../../disk/measure.js";
import { MANIFEST_FILE } from "../backup/manifest.js";
import { STREAMS_FOLDER } from "../stream-folders.js";
import { isBlockFile, isStoreMetadata, isStreamMetadata } from "./store-files.js";

export interface OtherFiles {
  /** Leftovers, wherever they lie. */
  leftoverBytes: number;
  /** The files of each stream that is not open, by its name. */
  closedStreams: Map<string, number>;
}

export async function measureOtherFiles(
  files: Files,
  dir: string,
  isOpen: (name: string) => boolean,
): Promise<OtherFiles> {
  /** Returns the stream whose own file this is, if it is one. */
  const ownerOf = (path: string): string | undefined => {
    const [top, stream, ...rest] = relative(dir, path).split(sep);
    const within = rest.join(sep);
    const isOwn = isBlockFile(within) || isStreamMetadata(within) || within.endsWith(TEMP_SUFFIX);
    return top === STREAMS_FOLDER && isOwn ? stream : undefined;
  };
  // A stream may have any number of blocks, and an open one knows their sizes.
  const wanted = (path: string): boolean => !(path.endsWith(".blk") && isOpen(ownerOf(path) ?? ""));
  const found: OtherFiles = { leftoverBytes: 0, closedStreams: new Map() };
  for (const [path, { diskBytes }] of await measure(files, dir, { wanted })) {
    const stream = ownerOf(path);
    if (stream === undefined) {
      if (!isStoreMetadata(relative(dir, path)) || path === join(dir, MANIFEST_FILE)) found.leftoverBytes += diskBytes;
    } else if (!isOpen(stream)) found.closedStreams.set(stream, (found.closedStreams.get(stream) ?? 0) + diskBytes);
  }
  return found;
}
