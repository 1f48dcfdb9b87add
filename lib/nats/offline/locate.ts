import { basename, join, resolve } from "node:path";
import { printable, StoreError } from "../../message/errors.js";
import { isS2File } from "./compression.js";
import { namesIn, statIfAny } from "./files.js";

// Only root may look into this folder, which lies at the top of a volume.
const LOST_AND_FOUND = "lost+found";
const ARCHIVE_NAMES = ["stream.arc.s2", "stream.tar.s2"];

/** A stream's folder, with its account's name if the search began above the account. */
export interface Found {
  path: string;
  account?: string;
}

/** Whether this is a nats-server store, `jetstream`, account or stream folder. */
export async function isNatsFolder(path: string): Promise<boolean> {
  return (await streamFoldersIn(path)) !== undefined;
}

/** The stream folders at or below a path; undefined if the path is none of a server's. */
export async function streamFoldersIn(path: string): Promise<Found[] | undefined> {
  if (await isStreamFolder(path)) return [{ path }];
  const own = [...(await streamsAmong(path)), ...(await streamsAmong(join(path, "streams")))];
  if (own.length > 0) return own;

  const names = await namesIn(path);
  const root = names.includes("jetstream") ? join(path, "jetstream") : path;
  const found: Found[] = [];
  for (const account of await candidatesIn(root)) {
    for (const stream of await streamsAmong(join(root, account, "streams"))) found.push({ ...stream, account });
  }
  if (found.length > 0) return found;
  return (await isUnusedRoot(root)) ? [] : undefined;
}

/** The archive at a path, in a backup folder, or in each folder of an account's backup. */
export async function archivesIn(path: string): Promise<string[]> {
  if ((await statIfAny(path))?.isFolder === false) return (await isS2File(path)) ? [path] : [];
  const archiveIn = async (folder: string): Promise<string[]> => {
    const name = (await namesIn(folder)).find((each) => ARCHIVE_NAMES.includes(each));
    return name ? [join(folder, name)] : [];
  };
  const archives = await archiveIn(path);
  if (archives.length > 0) return archives;
  for (const name of await candidatesIn(path)) archives.push(...(await archiveIn(join(path, name))));
  return archives;
}

/** The error for a path that holds nothing of the kind `wanted`. */
export async function notFromNats(path: string, wanted: string): Promise<StoreError> {
  const wayOut = `Give the path of ${wanted}.`;
  return (await statIfAny(path))
    ? new StoreError("UNSUPPORTED_FORMAT", `${printable(path)} holds no stream written by nats-server. ${wayOut}`)
    : new StoreError("NOT_FOUND", `There is nothing at ${printable(path)}. ${wayOut}`);
}

/** Any other folder that cannot be read may be a stream or an account, so it is an error and is not passed over. */
async function candidatesIn(folder: string): Promise<string[]> {
  return (await namesIn(folder)).filter((name) => name !== LOST_AND_FOUND);
}

async function streamsAmong(folder: string): Promise<Found[]> {
  const found: Found[] = [];
  for (const name of await candidatesIn(folder)) {
    // The server puts a dot before a stream that it is deleting.
    if (!name.startsWith(".") && (await isStreamFolder(join(folder, name)))) found.push({ path: join(folder, name) });
  }
  return found;
}

// Either file will do, so that a stream that has lost the other is reported as damaged and not passed over.
async function isStreamFolder(path: string): Promise<boolean> {
  return !!((await statIfAny(join(path, "meta.inf"))) ?? (await statIfAny(join(path, "meta.sum"))));
}

// A server that has no streams leaves a "jetstream" folder with no file directly in it.
async function isUnusedRoot(root: string): Promise<boolean> {
  if (basename(resolve(root)) !== "jetstream" || !(await statIfAny(root))?.isFolder) return false;
  for (const name of await namesIn(root)) if (!(await statIfAny(join(root, name)))?.isFolder) return false;
  return true;
}
