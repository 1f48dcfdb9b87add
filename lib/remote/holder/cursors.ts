// The reads that one client has under way, which it pulls a page at a time.

import type { Message } from "../../api/message.js";
import type { Damage, ReadOptions } from "../../api/stream.js";
import type { Page } from "../wire/protocol.js";
import type { HostedStream } from "./hosted-store.js";

/** An application may drop a read without ending it. Past this many, the oldest is forgotten and its client resumes it. */
const MAX_IDLE_CURSORS = 1024;

interface Cursor {
  pages: AsyncIterator<Message[]>;
  stop: AbortController;
  damage: Damage[];
  startedAt: number;
}

export class Cursors {
  /** The reads that wait for their client to ask again, by the client's number for them, oldest first. */
  readonly #idle = new Map<number, Cursor>();

  /** Returns the next page of a read. If the read is not known, `options` say where it has come to. */
  async next(hosted: HostedStream, id: number, options: ReadOptions, signal: AbortSignal): Promise<Page> {
    const cursor = this.#idle.get(id) ?? (await start(hosted, options));
    this.#idle.delete(id);
    signal.throwIfAborted();
    signal.addEventListener("abort", () => cursor.stop.abort());
    const step = await cursor.pages.next();
    if (signal.aborted) end(cursor);
    signal.throwIfAborted();
    if (!step.done) this.#keep(id, cursor);
    return { messages: step.value ?? [], damage: cursor.damage.splice(0), startedAt: cursor.startedAt };
  }

  forget(id: number): void {
    const cursor = this.#idle.get(id);
    this.#idle.delete(id);
    if (cursor) end(cursor);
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

async function start({ stream, runtime }: HostedStream, options: ReadOptions): Promise<Cursor> {
  await runtime.queue.catchUp();
  const [stop, damage] = [new AbortController(), [] as Damage[]];
  const onDamage = options.onDamage && ((found: Damage) => void damage.push(found));
  const batches = stream.read({ ...options, onDamage, signal: stop.signal }).batches();
  return { pages: batches[Symbol.asyncIterator](), stop, damage, startedAt: runtime.log.catalog.lastSeq };
}

function end({ pages }: Cursor): void {
  void pages.return?.().catch(() => {});
}
