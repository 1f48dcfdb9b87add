// Tells clients how far their waiting followers have come. A follower with a filter passes messages without sending a
// page, and the next holder would take the loss of those messages for a gap.

import type { Log } from "../../log/log.js";
import type { ReadCursor } from "../../stream/read/iterator.js";
import type { Progress } from "../wire/protocol.js";

interface Watcher {
  readonly read: ReadCursor;
  readonly onProgress: (progress: Progress) => void;
  /** The sequence from which the client would go on. */
  reported: number;
}

/** The reports for one stream's followers. */
export class ProgressReports {
  readonly #log: Log;
  readonly #watchers = new Set<Watcher>();
  /** No client would go on from below this sequence. */
  #lowest = Number.POSITIVE_INFINITY;

  constructor(log: Log) {
    this.#log = log;
    log.watch(() => this.#onChange());
  }

  /** Reports on one step of a follower until `end` is called. `send` makes a report at once. */
  add(read: ReadCursor, from: number | undefined, onProgress: Watcher["onProgress"]): { send(): void; end(): void } {
    // A cursor that has yet to start must report what it finds removed, even if it does not move.
    const watcher = { read, onProgress, reported: read.known && typeof from === "number" ? from : 0 };
    read.onWait = () => this.#sendIfDue(watcher);
    this.#watchers.add(watcher);
    const end = (): void => {
      read.onWait = undefined;
      this.#watchers.delete(watcher);
    };
    return { send: () => send(watcher), end };
  }

  /** A report is due when removals have come half way, so it is early, and there are few however many commits come. */
  get #dueUpTo(): number {
    const { gapSeq, lastSeq } = this.#log.catalog;
    return (gapSeq + lastSeq) / 2;
  }

  #onChange(): void {
    if (this.#lowest > this.#dueUpTo) return;
    this.#lowest = Number.POSITIVE_INFINITY;
    for (const watcher of this.#watchers) this.#sendIfDue(watcher);
  }

  #sendIfDue(watcher: Watcher): void {
    if (watcher.reported <= this.#dueUpTo) send(watcher);
    this.#lowest = Math.min(this.#lowest, watcher.reported);
  }
}

/** A follower that is reading may have found messages that the client has yet to get, so only one that waits reports. */
function send(watcher: Watcher): void {
  const { waitsAt: next, known } = watcher.read;
  if (next === undefined || next === watcher.reported) return;
  watcher.reported = next;
  watcher.onProgress({ next, known });
}
