// Reads the header of a block or a checkpoint, which says whose file it is, without opening a log.

import { decodeUnverified, type FileHeader, HEADER_BYTES } from "../block/header.js";
import { decodeTrailer, tailBytes } from "../block/sealed/trailer.js";
import { readAroundBadSectors } from "../disk/bad-sectors.js";
import { type Files, isMissing, readFully } from "../disk/files.js";
import { asStoreError, quote } from "../message/errors.js";

/** Reads a block's header from whichever of its two copies `decode` accepts. */
export async function readHeader(
  files: Files,
  path: string,
  decode: (bytes: Buffer) => FileHeader | undefined = decodeUnverified,
): Promise<FileHeader | undefined> {
  const pooled = files.pooled(path, "read");
  try {
    return await pooled.use(async (file) => {
      const read = (position: number, length: number): Promise<Buffer> =>
        readAroundBadSectors(
          (at, count) => readFully(file, at, count),
          () => file.length(),
          position,
          length,
        );
      const start = await read(0, 2 * HEADER_BYTES);
      const header = decode(start) ?? decode(start.subarray(HEADER_BYTES));
      if (header) return header;
      const length = await file.length();
      const trailer = decodeTrailer(await read(length - tailBytes(length), tailBytes(length)), length);
      return trailer && decode(trailer.header);
    });
  } catch (error) {
    if (isMissing(error)) return undefined;
    throw asStoreError(error, `reading ${quote(path)}`);
  } finally {
    await pooled.close();
  }
}
