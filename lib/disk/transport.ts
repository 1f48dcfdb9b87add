// The interface through which the openers of a shared store reach each other, so that tests can simulate it.

import type { Clock } from "./clock.js";
import type { WriterLock } from "./disk.js";

/** Local sockets that are found by a name in the store's folder. None of them keeps the process alive. */
export interface Transport {
  /**
   * Listens, and makes `name` appear in the folder. The name stays behind if the process is killed. If it is removed,
   * it comes back, unless the lock has been lost: then another holder may have removed it.
   */
  listen(folder: string, name: string, accept: (socket: Socket) => void, lock: WriterLock): Promise<Listener>;
  /** Resolves to undefined if nobody listens under that name. */
  connect(folder: string, name: string): Promise<Socket | undefined>;
  /** A timer for retries and time-outs. These wait for other processes, so an application's fake timers miss it. */
  after: Clock["after"];
}

export interface Listener {
  /** Stops listening, and removes the name from the folder. */
  close(): Promise<void>;
}

export interface SocketEvents {
  data(bytes: Buffer): void;
  /** One write has been handed to the system in full. */
  sent(): void;
  /** The connection has ended, for whatever reason. */
  closed(): void;
}

export interface Socket {
  /** The bytes that have been written, and that the other side has had no room for yet. */
  readonly unsentBytes: number;
  /** No event comes before this call. */
  start(events: SocketEvents): void;
  write(bytes: Uint8Array): void;
  pause(): void;
  resume(): void;
  /** Closes at once. The other side still gets what has been sent. */
  close(): void;
}
