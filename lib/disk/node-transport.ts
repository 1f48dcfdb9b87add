// The real transport of a shared store: a Unix socket in the store's folder or, on Windows, a named pipe.

import { existsSync } from "node:fs";
import { chmod, lchown, mkdtemp, open, rm, stat, symlink, writeFile } from "node:fs/promises";
import net from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { asStoreError, codeOf, quote, StoreError } from "../message/errors.js";
import type { WriterLock } from "./disk.js";
import { after, repeat } from "./real-timers.js";
import type { Listener, Socket, SocketEvents, Transport } from "./transport.js";

/** macOS allows a socket's path 103 bytes and Linux 107. A longer path may be cut short without an error. */
const MAX_PATH_BYTES = 103;
/** A removed socket is back well within the second that a new opener waits for a holder to listen. */
const CHECK_NAME_MS = 250;
const IS_WINDOWS = process.platform === "win32";
const NOBODY_LISTENS = new Set(["ENOENT", "ECONNREFUSED", "ENOTSOCK", "ECONNRESET", "EAGAIN", "EBUSY", "ETIMEDOUT"]);
const NO_SOCKETS_HERE = new Set(["EPERM", "ENOTSUP", "EOPNOTSUPP", "EINVAL"]);

export const nodeTransport: Transport = { listen, connect, after };

async function listen(
  folder: string,
  name: string,
  accept: (socket: Socket) => void,
  lock: WriterLock,
): Promise<Listener> {
  const path = join(folder, name);
  let server: net.Server | undefined;
  const bind = (address: string): Promise<void> =>
    new Promise((resolve, reject) => {
      // The connections that the last server accepted stay open.
      server?.close();
      server = net.createServer((socket) => accept(new NodeSocket(socket))).unref();
      // Without `exclusive`, a worker of node:cluster would have its primary listen in its stead.
      server.on("error", reject).listen({ path: address, exclusive: true }, resolve);
    });
  const appear = async (): Promise<void> => {
    if (!IS_WINDOWS || !server) await withAddress(folder, name, bind);
    // A pipe is not in the file system, so an empty file tells the others its name.
    await (IS_WINDOWS ? writeFile(path, "") : copyAccess(folder, path));
  };
  const disappear = async (): Promise<void> => {
    server?.close();
    await rm(path, { force: true });
  };
  try {
    await appear();
  } catch (cause) {
    await disappear().catch(() => {});
    if (!NO_SOCKETS_HERE.has(codeOf(cause) ?? "")) throw asStoreError(cause, `making a socket in ${quote(folder)}`);
    const wayOut = "Move the store to a local file system, or open it without shared.";
    throw new StoreError("UNSUPPORTED", `No socket can be made in ${quote(folder)}. ${wayOut}`, { cause });
  }
  const restore = (): Promise<void> | undefined => {
    if (existsSync(path)) return undefined;
    lock.check();
    return appear();
  };
  let restored = Promise.resolve();
  const stopChecking = repeat(CHECK_NAME_MS, () => {
    // The next check tries again after a failure.
    restored = restored.then(restore).catch(() => {});
  });
  return {
    close() {
      stopChecking();
      return restored.then(disappear);
    },
  };
}

async function connect(folder: string, name: string): Promise<Socket | undefined> {
  const dial = (address: string): Promise<Socket> =>
    new Promise((resolve, reject) => {
      const socket = net.connect(address, () => resolve(new NodeSocket(socket))).on("error", reject);
    });
  try {
    return await withAddress(folder, name, dial);
  } catch (error) {
    if (NOBODY_LISTENS.has(codeOf(error) ?? "")) return undefined;
    throw asStoreError(error, `connecting to the process that holds ${quote(folder)}`);
  }
}

/** Runs `use` with an address for the name. If the folder's path is too long, a short way to it lasts for the call. */
async function withAddress<T>(folder: string, name: string, use: (address: string) => Promise<T>): Promise<T> {
  if (IS_WINDOWS) return use(`\\\\.\\pipe\\blkstore.${name}`);
  if (Buffer.byteLength(join(folder, name)) <= MAX_PATH_BYTES) return use(join(folder, name));
  if (existsSync("/proc/self/fd")) {
    const handle = await open(folder, "r");
    return use(`/proc/self/fd/${handle.fd}/${name}`).finally(() => handle.close());
  }
  const fits = Buffer.byteLength(join(tmpdir(), "XXXXXXX", "s", name)) <= MAX_PATH_BYTES;
  const temp = await mkdtemp(join(fits ? tmpdir() : "/tmp", "b"));
  try {
    await symlink(folder, join(temp, "s"));
    return await use(join(temp, "s", name));
  } finally {
    await rm(temp, { recursive: true, force: true });
  }
}

/** Connecting takes the right to write to the socket, so the socket is given the folder's owners and rights. */
async function copyAccess(folder: string, path: string): Promise<void> {
  const { uid, gid, mode } = await stat(folder);
  // Only root may give a file away, and only a member of a group may give a file to it. Some volumes refuse both
  // calls. The handshake checks the right to write in any case.
  await chmod(path, 0o600 | (mode & 0o022)).catch(() => {});
  await lchown(path, uid, gid).catch(() => lchown(path, -1, gid).catch(() => {}));
}

class NodeSocket implements Socket {
  readonly #socket: net.Socket;
  #sent: (() => void) | undefined;

  constructor(socket: net.Socket) {
    // Every error is followed by a close, which is all that the other code needs to hear of.
    this.#socket = socket.on("error", () => {}).unref();
  }

  get unsentBytes(): number {
    return this.#socket.writableLength;
  }

  start({ data, sent, closed }: SocketEvents): void {
    this.#sent = sent;
    if (this.#socket.destroyed) closed();
    else this.#socket.on("data", data).on("end", closed).on("close", closed);
  }

  write(bytes: Uint8Array): void {
    this.#socket.write(bytes, this.#sent);
  }

  pause(): void {
    this.#socket.pause();
  }

  resume(): void {
    this.#socket.resume();
  }

  close(): void {
    this.#socket.destroy();
  }
}
