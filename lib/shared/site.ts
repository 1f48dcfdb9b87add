// The folder of a shared store, and the means by which one opener reaches it.

import { type Clock, systemClock } from "../disk/clock.js";
import type { Disk } from "../disk/disk.js";
import { Files } from "../disk/files.js";
import { nodeDisk } from "../disk/node-disk.js";
import { nodeTransport } from "../disk/node-transport.js";
import type { Transport } from "../disk/transport.js";
import type { Dependencies } from "../local/open.js";

export class Site {
  readonly folder: string;
  readonly disk: Disk;
  readonly files: Files;
  readonly transport: Transport;
  readonly clock: Clock;

  constructor(folder: string, { disk = nodeDisk, transport = nodeTransport, clock }: Dependencies, now?: () => number) {
    this.folder = folder;
    this.disk = disk;
    this.files = new Files(disk);
    this.transport = transport;
    this.clock = clock ?? systemClock(now);
  }

  /** The names in the store's folder. */
  names(): Promise<string[]> {
    return this.files.list(this.folder);
  }
}
