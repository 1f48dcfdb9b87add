// Lists the block files on disk, and matches each with what the checkpoint says of it.

import { join } from "node:path";
import { decodeHeader, decodeUnverified, type FileHeader, HEADER_BYTES, isSameHeader } from "../../block/header.js";
import { StoreError } from "../../message/errors.js";
import type { Block } from "../blocks/block.js";
import type { StreamEnv } from "../environment.js";
import { BLOCKS_FOLDER, blockNumbers, blockPath } from "../filenames.js";
import { readHeader } from "../read-header.js";
import type { Catalog } from "../state/catalog.js";
import { revivesNothing } from "./older-copies.js";

const headerBytes = Buffer.alloc(HEADER_BYTES);

/** What stands at one number of a log. */
export interface BlockFileInfo {
  number: number;
  /** The file's header, if it has a sound one that belongs here. */
  header?: FileHeader;
  /** The checkpoint's block, unless the file has been replaced since. */
  known?: Block;
  present: boolean;
}

/** Matches the files on disk with the checkpoint's blocks. `superseded` are files that a merge has replaced. */
export async function listBlockFiles(
  env: StreamEnv,
  numbers: readonly number[],
  checkpointed: Catalog | undefined,
): Promise<{ infos: BlockFileInfo[]; superseded: number[] }> {
  const present = new Set(numbers);
  const blocks = new Map(checkpointed?.blocks.map((block) => [block.number, block]));
  const infos: BlockFileInfo[] = [];
  const superseded: number[] = [];
  let covered = 0;
  const pending = [...new Set([...numbers, ...blocks.keys()])].sort((a, b) => a - b);
  for (const number of pending) {
    if (number <= covered) {
      if (present.has(number) && infos.at(-1)?.header) superseded.push(number);
      continue;
    }
    const before = blocks.get(number);
    let header: FileHeader | undefined;
    if (before && present.has(number) && isUnchanged(env, before)) header = before.header;
    else if (present.has(number)) header = await readOwnHeader(env, number, before?.header.generation ?? 0);
    const copies = before?.sealed && !header ? await readHeadersWithin(env, before, numbers) : [];
    const areCopiesTaken =
      checkpointed && before && copies.length > 0 && (await revivesNothing(env, checkpointed, before, copies));
    if (areCopiesTaken && copies[0].number === number) header = copies[0];
    // A file that is not there to be read replaces no other, unless the others would bring removed messages back.
    const reach = header || (copies.length > 0 && !areCopiesTaken) ? number : (before?.header.lastNumber ?? number);
    const overtaken = reach > number && numbers.some((other) => other > number && other <= reach);
    if (overtaken && !present.has(number)) continue;
    const known =
      !overtaken && (!header || (header.salt === before?.header.salt && !before.recordsLost)) ? before : undefined;
    infos.push({ number, header, known, present: present.has(number) });
    covered = (header ?? known?.header)?.lastNumber ?? number;
    const pause = env.pacer.spend(header === before?.header ? 4096 : 16 * 1024);
    if (pause) await pause;
    if (!env.readOnly || header?.kind === "active" || covered < pending[pending.length - 1]) continue;
    // The writer has moved on since the listing.
    for (const later of blockNumbers(await env.files.list(join(env.folder, BLOCKS_FOLDER)))) {
      if (later > pending[pending.length - 1]) pending.push(later);
      present.add(later);
    }
  }
  return { infos, superseded };
}

/** The headers of the files that stand at a block's numbers, without those that a merge among them has replaced. */
async function readHeadersWithin(env: StreamEnv, { header }: Block, numbers: readonly number[]): Promise<FileHeader[]> {
  const found: FileHeader[] = [];
  for (const number of numbers) {
    if (number < header.number || number > header.lastNumber || number <= (found.at(-1)?.lastNumber ?? 0)) continue;
    const own = await readOwnHeader(env, number, 0);
    if (own) found.push(own);
  }
  return found;
}

/** Whether another sound file has taken the place of any of these blocks, as one from a backup may have. */
export async function isAnyReplaced(env: StreamEnv, blocks: readonly Block[]): Promise<boolean> {
  for (const block of blocks) {
    const found = isUnchanged(env, block) ? undefined : await readOwnHeader(env, block.number, 0);
    if (found && found.salt !== block.header.salt) return true;
    const pause = env.pacer.spend(4096);
    if (pause) await pause;
  }
  return false;
}

/** Whether a quick look shows that the block's file still has its header. After a crash, nearly every file has. */
export function isUnchanged({ files, protection }: StreamEnv, { path, header }: Block): boolean {
  return files.readStartNow(path, headerBytes) && isSameHeader(headerBytes, header, protection);
}

export function readOwnHeader(env: StreamEnv, number: number, generation: number): Promise<FileHeader | undefined> {
  return readHeader(env.files, blockPath(env.folder, number), (bytes) => {
    const header = decodeHeader(bytes, env.protection);
    if (!header && env.readOnly && !env.protection.key && decodeUnverified(bytes)?.streamId === env.id) {
      throw new StoreError(
        "KEY_REQUIRED",
        "The store has been encrypted since it was opened. Open it again with its secret.",
      );
    }
    const isBlock = header?.kind === "active" || header?.kind === "sealed";
    return isBlock && header.streamId === env.id && header.number === number && header.generation >= generation
      ? header
      : undefined;
  });
}
