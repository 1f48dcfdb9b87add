// The iterators that `read` returns, over a cursor of any back end.

import type { Message } from "../api/message.js";
import type { MessageReader, ReadOptions } from "../api/stream.js";
import type { Cursor, CursorPage, StreamBackend } from "../local/backend.js";

/** Each loop over the result is a scan of its own. Bad options are reported by its first step. */
export function messageReader(backend: StreamBackend, options: ReadOptions | undefined): MessageReader {
  // A function that is written under a computed key is named at run time, which a lookup would notice.
  const messages = (): MessageIterator => new MessageIterator(backend.cursor(options));
  const batches = (): AsyncIterable<Message[]> => ({ [Symbol.asyncIterator]: () => pagesOf(backend, options) });
  return { batches, [Symbol.asyncIterator]: messages };
}

async function* pagesOf(backend: StreamBackend, options: ReadOptions | undefined): AsyncGenerator<Message[]> {
  const cursor = backend.cursor(options);
  try {
    for (let page = await cursor.next(); page; page = await cursor.next()) yield page.messages;
  } finally {
    cursor.stop();
  }
}

/**
 * This is written by hand, because an async generator costs several times as much for each message, and its
 * `return` would queue behind a `next` that may wait for ever.
 */
class MessageIterator implements AsyncIterableIterator<Message> {
  readonly #cursor: Cursor;
  #page: CursorPage | undefined;
  #at = 0;
  #loading: Promise<IteratorResult<Message>> | undefined;

  constructor(cursor: Cursor) {
    this.#cursor = cursor;
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  next(): Promise<IteratorResult<Message>> {
    if (this.#loading) return this.#loading.then(() => this.next());
    const page = this.#page;
    if (page && this.#at < page.messages.length) {
      const { messages } = page;
      const value = messages[this.#at];
      if (this.#cursor.isCurrent(page, value.seq)) {
        this.#at++;
        return Promise.resolve({ value, done: false });
      }
      this.#cursor.rewind(page, this.#at);
      this.#at = messages.length;
    }
    if (this.#cursor.isAtEnd) return this.return();
    this.#loading = this.#load();
    return this.#loading;
  }

  async return(): Promise<IteratorResult<Message>> {
    this.#cursor.stop();
    this.#page = undefined;
    return { value: undefined, done: true };
  }

  async #load(): Promise<IteratorResult<Message>> {
    try {
      const page = await this.#cursor.next();
      if (!page) return await this.return();
      this.#page = page;
      this.#at = 1;
      return { value: page.messages[0], done: false };
    } finally {
      this.#loading = undefined;
    }
  }
}
