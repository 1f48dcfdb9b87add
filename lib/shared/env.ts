// The folder of a shared store, and the means by which one opener reaches it.

import type { Stream } from "../api/stream.js";
import { type Clock, systemClock } from "../disk/clock.js";
import type { Disk } from "../disk/disk.js";
import { Files } from "../disk/files.js";
import { nodeDisk } from "../disk/node-disk.js";
import { nodeTransport } from "../disk/node-transport.js";
import type { Transport } from "../disk/transport.js";
import type { StoreBackend, StreamBackend } from "../local/backend.js";
import type { Dependencies } from "../local/open.js";

/** Gives the public object over a back end. A holder needs it to check what clients send, and for `redrive`. */
export type PublicStream = (store: StoreBackend, backend: StreamBackend) => Stream;

export class SharedEnv {
  readonly folder: string;
  readonly disk: Disk;
  readonly files: Files;
  readonly transport: Transport;
  readonly clock: Clock;
  readonly publicStream: PublicStream;

  constructor(
    folder: string,
    { disk = nodeDisk, transport = nodeTransport, clock }: Dependencies,
    publicStream: PublicStream,
    now?: () => number,
  ) {
    this.folder = folder;
    this.disk = disk;
    this.files = new Files(disk);
    this.transport = transport;
    this.clock = clock ?? systemClock(now);
    this.publicStream = publicStream;
  }

  /** The names in the store's folder. */
  names(): Promise<string[]> {
    return this.files.list(this.folder);
  }
}
