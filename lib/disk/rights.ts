// Gives what is made within a store the rights and the owner of its folder, whatever the umask and whoever runs the
// process. A command that root runs then leaves nothing that the application cannot use.
//
// Another user may own the folder, so rights are changed only through a descriptor that followed no symbolic link.

import fs from "node:fs";
import { lstat, mkdir, stat } from "node:fs/promises";
import { dirname } from "node:path";
import { promisify } from "node:util";
import { codeOf } from "../message/errors.js";

const { O_CREAT, O_EXCL, O_NOFOLLOW, O_RDONLY, O_RDWR } = fs.constants;
const PRIVATE_FILE = 0o600;
export const PRIVATE_FOLDER = 0o700;
const [STICKY, SET_GROUP] = [0o1000, 0o2000];

type Rights = Pick<fs.Stats, "uid" | "gid" | "mode">;

/** Opens a file to read and write, and makes it if it is missing. One that is there is opened with `flags` added. */
export async function openOrCreate(path: string, flags: number): Promise<number> {
  const folder = await stat(dirname(path));
  try {
    const fd = await promisify(fs.open)(path, O_RDWR | O_CREAT | O_EXCL, PRIVATE_FILE);
    setRights(fd, { uid: folder.uid, gid: folder.gid, mode: PRIVATE_FILE | (sharedBits(folder) & 0o066) });
    return fd;
  } catch (error) {
    if (codeOf(error) !== "EEXIST") throw error;
    return promisify(fs.open)(path, O_RDWR | O_CREAT | flags, PRIVATE_FILE);
  }
}

/** Makes an empty file, which must not be there yet. */
export async function createEmpty(path: string): Promise<void> {
  fs.closeSync(await openOrCreate(path, O_EXCL));
}

export async function makeSubfolder(path: string): Promise<void> {
  const parent = await stat(dirname(path));
  await mkdir(path, PRIVATE_FOLDER);
  const mode = PRIVATE_FOLDER | sharedBits(parent) | (parent.mode & SET_GROUP);
  await setRightsAt(path, { uid: parent.uid, gid: parent.gid, mode });
}

/** Gives a file the rights and the owner of the one that it is about to replace, if there is one. */
export async function keepRights(replacement: string, path: string): Promise<void> {
  const old = await lstat(path).catch(() => undefined);
  if (old?.isFile()) await setRightsAt(replacement, { uid: old.uid, gid: old.gid, mode: old.mode & 0o777 });
}

/** In a sticky folder, such as /tmp, others may add files but may not change ours. */
function sharedBits({ mode }: Rights): number {
  return mode & (mode & STICKY ? 0o055 : 0o077);
}

async function setRightsAt(path: string, rights: Rights): Promise<void> {
  const { uid, gid, mode } = await lstat(path);
  if (uid === rights.uid && gid === rights.gid && (mode & 0o7777) === rights.mode) return;
  const fd = await promisify(fs.open)(path, O_RDONLY | O_NOFOLLOW);
  setRights(fd, rights);
  fs.closeSync(fd);
}

/** Only root may give a file away, only a member of a group may give a file to it, and some volumes have no rights. */
function setRights(fd: number, { uid, gid, mode }: Rights): void {
  succeeds(() => {
    const now = fs.fstatSync(fd);
    if (now.uid !== uid) succeeds(() => fs.fchownSync(fd, uid, gid));
    const hasGroup = now.gid === gid || succeeds(() => fs.fchownSync(fd, -1, gid));
    // Another group than the one that was meant gets no more than everyone does.
    const allowed = hasGroup ? mode : (mode & ~0o070) | ((mode & 0o007) << 3);
    if ((now.mode & 0o7777) !== allowed) fs.fchmodSync(fd, allowed);
  });
}

function succeeds(call: () => void): boolean {
  try {
    call();
    return true;
  } catch {
    return false;
  }
}
