// The reads that one client has under way, which it pulls a page at a time, and the reports of their progress.

import type { Message } from "../../api/message.js";
import type { Damage, ReadOptions } from "../../api/stream.js";
import type { KnownRemovals, LocalStreamBackend, ResumableCursor, ResumablePage } from "../../local/backend.js";
import type { Page, Progress, Removal } from "../wire/protocol.js";

/** An application may drop a read without ending it. Past this many, the oldest is forgotten and its client resumes it. */
const MAX_IDLE_CURSORS = 1024;
/** A round trip costs as much as reading a usual page, so the pages of a read that goes on double, up to this scale. */
const MAX_PAGE_SCALE = 8;
/** With more reads than this left idle, none is read ahead, so that few pages wait here. */
const MAX_READS_AHEAD = 4;

/** If the read is not known, `options` and `known` say where it has come to. */
export type PageRequest = [
  id: number,
  options: ReadOptions,
  known?: KnownRemovals,
  onProgress?: (progress: Progress) => void,
];

interface Cursor {
  read: ResumableCursor;
  stop: AbortController;
  damage: Damage[];
  startedAt: number;
  stream: string;
  /** The size of the next page, as a multiple of the usual. */
  scale: number;
  /** The next page, which is read while the client works through the last. */
  ahead?: Promise<ResumablePage | undefined>;
  /** Present while the client has messages of the last page still to hand over. */
  unwatch?: () => void;
}

/** Tells the client of removals from a stream. With no `removal`, any of its messages may have gone. */
export type TellRemoval = (stream: string, removal?: Removal) => void;

export class Cursors {
  readonly #tell: TellRemoval;
  /** The reads that wait for their client to ask again, by the client's number for them, oldest first. */
  readonly #idle = new Map<number, Cursor>();

  constructor(tell: TellRemoval) {
    this.#tell = tell;
  }

  async next(
    hosted: { backend: LocalStreamBackend; progress: ProgressReports },
    signal: AbortSignal,
    ...[id, options, known, onProgress]: PageRequest
  ): Promise<Page> {
    const cursor = this.#idle.get(id) ?? (await start(hosted.backend, options, known));
    const { read, startedAt } = cursor;
    this.#take(id);
    signal.throwIfAborted();
    const reports = typeof onProgress === "function" ? hosted.progress.add(read, options.from, onProgress) : undefined;
    signal.addEventListener("abort", () => {
      reports?.send();
      cursor.stop.abort();
    });
    let page: ResumablePage | undefined;
    try {
      page = await nextPage(cursor);
    } finally {
      reports?.end();
      if (!page || signal.aborted) read.stop();
    }
    signal.throwIfAborted();
    const { messages = [], next = 0, expiresAt = 0 } = page ?? {};
    const currentUntil = page && isCurrent(read, page) ? expiresAt : 0;
    if (messages.length > 1) cursor.unwatch = this.#watch(hosted.backend, messages);
    if (page) this.#keep(id, cursor);
    const damage = cursor.damage.splice(0);
    cursor.scale = Math.min(2 * cursor.scale, MAX_PAGE_SCALE);
    const isLast = read.isAtEnd;
    // A follower's next page may be long in coming, and it has to report its progress meanwhile.
    if (page && !options.follow && cursor.scale === MAX_PAGE_SCALE && this.#idle.size <= MAX_READS_AHEAD) {
      // The turn lets this page be sent first. A failure is the answer to the next request, if one comes.
      cursor.ahead = hosted.backend.clock.nextTurn().then(() => read.next(MAX_PAGE_SCALE));
      cursor.ahead.catch(() => {});
    }
    return { messages, isLast, next, known: read.known, damage, startedAt, currentUntil };
  }

  forget(id: number): void {
    this.#take(id)?.read.stop();
  }

  forgetAll(): void {
    for (const id of this.#idle.keys()) this.forget(id);
  }

  #keep(id: number, cursor: Cursor): void {
    this.#idle.set(id, cursor);
    if (this.#idle.size <= MAX_IDLE_CURSORS) return;
    const [[oldest, { stream, unwatch }]] = this.#idle;
    if (unwatch) this.#tell(stream);
    this.forget(oldest);
  }

  #take(id: number): Cursor | undefined {
    const cursor = this.#idle.get(id);
    if (!cursor) return undefined;
    this.#idle.delete(id);
    cursor.unwatch?.();
    cursor.unwatch = undefined;
    return cursor;
  }

  /** Tells of the removals that fall within a page, until the function returned is called. */
  #watch(backend: LocalStreamBackend, messages: Message[]): () => void {
    const ends = [messages[0].seq, messages[messages.length - 1].seq];
    let [low, high] = [Math.min(...ends), Math.max(...ends)];
    return backend.watch(({ removal }) => {
      if (!removal || low > high) return;
      const runs: Removal["runs"] = [];
      removal.seqs.eachRun((first, last) => {
        if (first <= high && last >= low) runs.push([Math.max(first, low), Math.min(last, high)]);
      });
      if (runs.length > 0 || removal.floor > low) this.#tell(backend.name, { floor: removal.floor, runs });
      low = Math.max(low, removal.floor);
    });
  }
}

async function start(backend: LocalStreamBackend, options: ReadOptions, known?: KnownRemovals): Promise<Cursor> {
  await backend.catchUp();
  const [stop, damage] = [new AbortController(), [] as Damage[]];
  const onDamage = options.onDamage && ((found: Damage) => void damage.push(found));
  const read = backend.cursor({ ...options, onDamage, signal: stop.signal }, known);
  return { read, stop, damage, startedAt: backend.extent.lastSeq, stream: backend.name, scale: 1 };
}

/** A page that was read ahead is read again if any of its messages may have gone since. */
async function nextPage(cursor: Cursor): Promise<ResumablePage | undefined> {
  const { read, ahead, scale } = cursor;
  cursor.ahead = undefined;
  const page = await ahead;
  if (page && isCurrent(read, page)) return page;
  if (page) read.rewind(page, 0);
  return read.next(scale);
}

function isCurrent(read: ResumableCursor, page: ResumablePage): boolean {
  if (page.isUntouched) return read.isCurrent(page, page.messages[0].seq);
  return page.messages.every(({ seq }) => read.isCurrent(page, seq));
}

interface Watcher {
  readonly read: ResumableCursor;
  readonly onProgress: (progress: Progress) => void;
  /** The sequence from which the client would go on. */
  reported: number;
}

/**
 * Tells clients how far their waiting followers of one stream have come. A follower with a filter passes messages
 * without sending a page, and the next holder would take the loss of those messages for a gap.
 */
export class ProgressReports {
  readonly #backend: LocalStreamBackend;
  readonly #watchers = new Set<Watcher>();
  /** No client would go on from below this sequence. */
  #lowest = Number.POSITIVE_INFINITY;

  constructor(backend: LocalStreamBackend) {
    this.#backend = backend;
    backend.watch(() => this.#onChange());
  }

  /** Reports on one step of a follower until `end` is called. `send` makes a report at once. */
  add(
    read: ResumableCursor,
    from: number | undefined,
    onProgress: Watcher["onProgress"],
  ): { send(): void; end(): void } {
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
    const { gapSeq, lastSeq } = this.#backend.extent;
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
