// The manifest of a backup, which lists its files, and the step that puts a committed backup's files in place.
//
// A backup first writes each new file beside its place, under a staged name that a store ignores. Writing the manifest
// as `backup.json.next` commits it. The files are then renamed in, the ones that went are removed, and the manifest
// becomes `backup.json`. Whoever finds `backup.json.next` after a crash does those last steps again.

import { createHash } from "node:crypto";
import { basename, dirname, join } from "node:path";
import { type Files, TEMP_SUFFIX } from "../../disk/files.js";
import { BLOCKS_FOLDER, CONSUMERS_FOLDER, TRIMMED_FOLDER } from "../../log/filenames.js";
import { quote, StoreError } from "../../message/errors.js";
import { isName } from "../../message/names.js";
import { MirroredJson } from "../meta/mirrored-json.js";
import { STORE_META_FILE } from "../meta/store-meta.js";
import { STREAMS_FOLDER } from "../stream-folders.js";

export const MANIFEST_FILE = "backup.json";
export const NEXT_MANIFEST_FILE = "backup.json.next";
export const STORE_FILES = [`${STORE_META_FILE}.copy`, STORE_META_FILE];
/** The folders of a stream that a backup holds files in, from the stream's own folder. */
export const SUBFOLDERS = ["", BLOCKS_FOLDER, CONSUMERS_FOLDER];

const STAGED_NAME = /^[0-9a-f]{32}\.new$/;

/** One stream of a backup. */
export interface StreamEntry {
  /** It is empty if the stream could not be opened. */
  id: string;
  /** What identifies the contents of each file, by its path within the stream's folder, which has forward slashes. */
  files: Map<string, string>;
}

export interface Manifest {
  /** A store in format 1 has no id. */
  storeId: string | undefined;
  streams: Map<string, StreamEntry>;
}

/** The name is a hash, because a stream's or a consumer's name may already be as long as a file name can be. */
export function stagedPath(path: string): string {
  return join(dirname(path), `${createHash("sha256").update(basename(path)).digest("hex").slice(0, 32)}.new`);
}

export function isStaged(name: string): boolean {
  return STAGED_NAME.test(name);
}

export function encodeManifest({ storeId, streams }: Manifest): Buffer {
  const listed = [...streams].map(([name, { id, files }]) => ({ name, id, files: Object.fromEntries(files) }));
  return Buffer.from(MirroredJson.format({ storeId, streams: listed }));
}

/** Returns undefined if there is no such file. */
export async function readManifest(files: Files, path: string): Promise<Manifest | undefined> {
  const { text, fields, failure } = await new MirroredJson(files, path).readOne(path);
  if (failure) throw failure;
  if (text === undefined) return undefined;
  const listed: { name?: unknown; id?: unknown; files?: object }[] = Array.isArray(fields?.streams)
    ? fields.streams
    : [{}];
  const streams = new Map<string, StreamEntry>();
  for (const entry of listed) {
    const contents = new Map<string, string>(Object.entries(entry?.files ?? {}));
    if (!isName(entry?.name) || ![...contents.keys()].every(isStreamFile))
      throw new StoreError("CORRUPT", `${quote(path)} is damaged. Make a new backup in another folder.`);
    streams.set(entry.name, { id: String(entry.id), files: contents });
  }
  return { storeId: typeof fields?.storeId === "string" ? fields.storeId : undefined, streams };
}

/** Whether a path stays within the folders of one stream. */
function isStreamFile(path: string): boolean {
  const [, subfolder = "", name] = /^(?:([^/]+)\/)?([^/\\]+)$/.exec(path) ?? [];
  return name !== undefined && name !== "." && name !== ".." && SUBFOLDERS.includes(subfolder);
}

/** Puts the files of a committed backup in place, if there is one. It can be run again after a crash at any step. */
export async function finishBackup(files: Files, dir: string): Promise<void> {
  const next = await readManifest(files, join(dir, NEXT_MANIFEST_FILE));
  if (!next) return;
  // A process that was killed may not have made the commit durable.
  await files.syncFolder(dir);
  const earlier = await readManifest(files, join(dir, MANIFEST_FILE));
  const streamsFolder = join(dir, STREAMS_FOLDER);
  // Streams go before others come, because a new name may differ only by case from one that went.
  for (const name of await files.listComposed(streamsFolder))
    if (earlier?.streams.has(name) && !next.streams.has(name)) await files.remove(join(streamsFolder, name));
  for (const [name, entry] of next.streams) {
    await renameIn(files, join(streamsFolder, name));
    await finishStream(files, join(streamsFolder, name), entry, earlier?.streams.get(name));
  }
  await files.syncFolder(streamsFolder);
  for (const name of STORE_FILES) await renameIn(files, join(dir, name));
  await files.syncFolder(dir);
  await files.rename(join(dir, NEXT_MANIFEST_FILE), join(dir, MANIFEST_FILE));
  await files.syncFolder(dir);
}

async function finishStream(files: Files, folder: string, next: StreamEntry, earlier?: StreamEntry): Promise<void> {
  for (const subfolder of SUBFOLDERS) {
    if (!(await files.stat(join(folder, subfolder)))) continue;
    const names = new Set(await files.listComposed(join(folder, subfolder)));
    const prefix = subfolder && `${subfolder}/`;
    for (const name of names) {
      // Opening the copy may have left temporary files and trimmed tails, which could hold erased messages.
      const isOurs =
        earlier?.files.has(prefix + name) || name.endsWith(TEMP_SUFFIX) || prefix + name === TRIMMED_FOLDER;
      if (isOurs && !next.files.has(prefix + name)) await files.remove(join(folder, subfolder, name));
    }
    for (const file of next.files.keys()) {
      const [path, staged] = [join(folder, file), stagedPath(join(folder, file))];
      if (file === prefix + basename(file) && names.has(basename(staged))) await files.rename(staged, path);
    }
    await files.syncFolder(join(folder, subfolder));
  }
}

async function renameIn(files: Files, path: string): Promise<void> {
  if (await files.stat(stagedPath(path))) await files.rename(stagedPath(path), path);
}
