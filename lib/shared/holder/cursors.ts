// The reads that one client has under way, which it pulls a page at a time.

import type { Damage, ReadOptions } from "../../api/stream.js";
import { type KnownRemovals, ReadCursor } from "../../stream/read/iterator.js";
import type { ReadPage } from "../../stream/read/page.js";
import type { Page, Progress } from "../wire/protocol.js";
import type { HostedStream } from "./hosted-store.js";

/** An application may drop a read without ending it. Past this many, the oldest is forgotten and its client resumes it. */
const MAX_IDLE_CURSORS = 1024;

/** If the read is not known, `options` and `known` say where it has come to. */
export type PageRequest = [
  id: number,
  options: ReadOptions,
  known?: KnownRemovals,
  onProgress?: (progress: Progress) => void,
];

interface Cursor {
  read: ReadCursor;
  stop: AbortController;
  damage: Damage[];
  startedAt: number;
}

export class Cursors {
  /** The reads that wait for their client to ask again, by the client's number for them, oldest first. */
  readonly #idle = new Map<number, Cursor>();

  async next(
    hosted: HostedStream,
    signal: AbortSignal,
    ...[id, options, known, onProgress]: PageRequest
  ): Promise<Page> {
    const cursor = this.#idle.get(id) ?? (await start(hosted, options, known));
    const { read, startedAt } = cursor;
    this.#idle.delete(id);
    signal.throwIfAborted();
    const reports = typeof onProgress === "function" ? hosted.progress.add(read, options.from, onProgress) : undefined;
    signal.addEventListener("abort", () => {
      reports?.send();
      cursor.stop.abort();
    });
    let page: ReadPage | undefined;
    try {
      page = await read.next();
    } finally {
      reports?.end();
      if (!page || signal.aborted) read.stop();
    }
    signal.throwIfAborted();
    if (page) this.#keep(id, cursor);
    const { messages = [], next = 0 } = page ?? {};
    return { messages, next, known: read.known, damage: cursor.damage.splice(0), startedAt };
  }

  forget(id: number): void {
    this.#idle.get(id)?.read.stop();
    this.#idle.delete(id);
  }

  forgetAll(): void {
    for (const id of this.#idle.keys()) this.forget(id);
  }

  #keep(id: number, cursor: Cursor): void {
    this.#idle.set(id, cursor);
    if (this.#idle.size <= MAX_IDLE_CURSORS) return;
    const [oldest] = this.#idle.keys();
    this.forget(oldest);
  }
}

async function start({ runtime }: HostedStream, options: ReadOptions, known?: KnownRemovals): Promise<Cursor> {
  await runtime.queue.catchUp();
  const [stop, damage] = [new AbortController(), [] as Damage[]];
  const onDamage = options.onDamage && ((found: Damage) => void damage.push(found));
  const read = new ReadCursor(runtime.reader, { ...options, onDamage, signal: stop.signal }, known);
  return { read, stop, damage, startedAt: runtime.log.catalog.lastSeq };
}
