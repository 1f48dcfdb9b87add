// Sockets in memory between simulated processes. Bytes arrive late and in pieces, as the seed decides.

import { join } from "node:path";
import type { Disk } from "../../lib/disk/disk.js";
import type { Socket, SocketEvents, Transport } from "../../lib/disk/transport.js";
import { StoreError } from "../../lib/message/errors.js";
import type { Random } from "./random.js";

/** One end of a connection. */
export class SimulatedSocket implements Socket {
  peer: SimulatedSocket = this;
  isClosed = false;
  readonly #random: Random;
  readonly #incoming: Buffer[] = [];
  #events: SocketEvents | undefined;
  #isPaused = false;
  #isScheduled = false;

  constructor(random: Random) {
    this.#random = random;
  }

  static pair(random: Random) {
    const [one, other] = [new SimulatedSocket(random), new SimulatedSocket(random)];
    [one.peer, other.peer] = [other, one];
    return [one, other];
  }

  get unsentBytes() {
    return this.peer.#incoming.reduce((total, bytes) => total + bytes.length, 0);
  }

  start(events: SocketEvents) {
    this.#events = events;
    this.#schedule();
  }

  write(bytes: Uint8Array) {
    if (this.isClosed || this.peer.isClosed) return;
    this.peer.#incoming.push(Buffer.from(bytes));
    this.peer.#schedule();
  }

  pause() {
    this.#isPaused = true;
  }

  resume() {
    this.#isPaused = false;
    this.#schedule();
  }

  /** Any part of what has been written may be lost, as when a process dies with bytes still in its own buffers. */
  close() {
    if (this.isClosed) return;
    this.isClosed = true;
    this.#incoming.length = 0;
    this.peer.#incoming.length = this.#random.below(this.peer.#incoming.length + 1);
    this.peer.#schedule();
  }

  /** Ends the connection from outside, so that both ends hear of it. */
  break() {
    this.close();
    this.#events?.closed();
  }

  #schedule() {
    if (this.#isScheduled) return;
    this.#isScheduled = true;
    setImmediate(() => {
      this.#isScheduled = false;
      if (this.#events && !this.isClosed && !this.#isPaused) this.#step(this.#events);
    });
  }

  #step(events: SocketEvents) {
    const [first] = this.#incoming;
    if (first || this.peer.isClosed) this.#schedule();
    if (this.#random.chance(0.5)) return;
    if (first) {
      const length = this.#random.chance(0.3) ? 1 + this.#random.below(first.length) : first.length;
      this.#incoming.splice(0, 1, ...(length < first.length ? [first.subarray(length)] : []));
      events.data(first.subarray(0, length));
      if (length === first.length && !this.peer.isClosed) this.peer.#events?.sent();
    } else if (this.peer.isClosed) {
      this.close();
      events.closed();
    }
  }
}

export class SimulatedNetwork {
  readonly #random: Random;
  readonly #listeners = new Map<string, (socket: SimulatedSocket) => void>();

  constructor(random: Random) {
    this.#random = random;
  }

  /** The transport of one process. `kill` ends its sockets, and leaves their names in the folder. */
  transportFor(disk: Disk, after: Transport["after"]) {
    const [sockets, paths] = [[] as SimulatedSocket[], [] as string[]];
    let isDead = false;
    return {
      after,
      sockets,
      listen: async (folder: string, name: string, accept: (socket: Socket) => void) => {
        const path = join(folder, name);
        await disk
          .open(path, "create")
          .then((file) => file.close())
          .catch((cause) => Promise.reject(new StoreError("IO", `No socket can be made at ${path}.`, { cause })));
        paths.push(path);
        if (!isDead) this.#listeners.set(path, (socket) => sockets.push(socket) && accept(socket));
        return { close: () => disk.unlink(path).finally(() => this.#listeners.delete(path)) };
      },
      connect: async (folder: string, name: string) => {
        const accept = this.#listeners.get(join(folder, name));
        if (!accept || isDead) return undefined;
        const [own, theirs] = SimulatedSocket.pair(this.#random);
        sockets.push(own);
        accept(theirs);
        return own;
      },
      kill: () => {
        isDead = true;
        for (const path of paths) this.#listeners.delete(path);
        for (const socket of sockets) socket.close();
      },
    };
  }
}
