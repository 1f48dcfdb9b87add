// Makes the messages of one page out of chunks, in memory that the application may keep and that holds nothing else.

import type { Message } from "../../api/message.js";
import type { Chunk } from "../../block/chunk.js";
import type { Clock } from "../../disk/clock.js";
import { Pacer } from "../../util/pacer.js";

// A lookup finds its messages one at a time, and a buffer for each would cost as much as decoding it. So after the
// first they share buffers, which grow up to this size.
const MOST_SHARED_BYTES = 8192;
// A message that the application keeps holds on to its whole buffer, so a large chunk's messages are dealt out to buffers
// of about this size.
const SLICE_BYTES = 128 * 1024;
const NO_MEMORY = new Uint8Array(0);

/** Neighbouring messages of one chunk, from position `start` up to `end`. */
export interface Run {
  chunk: Chunk;
  start: number;
  end: number;
}

export class MessageBuilder {
  /** The length of the bodies and keys so far. */
  bytes = 0;
  readonly #messages: Message[];
  readonly #reverse: boolean;
  #memory: Uint8Array = NO_MEMORY;
  #used = 0;

  /** It adds to `messages`. In `reverse`, each run is taken from its end. */
  constructor(messages: Message[], reverse: boolean) {
    this.#messages = messages;
    this.#reverse = reverse;
  }

  /** The bodies are the chunks' own, or else `unpacked`, which holds those of a single chunk from `unpackedFrom` on. */
  add(runs: readonly Run[], unpacked?: Buffer, unpackedFrom = 0): void {
    let size = 0;
    for (const { chunk, start, end } of runs) size += chunk.columns.bodyEnd(end - 1) - chunk.columns.bodyStart(start);
    this.#makeRoom(size);
    const memory = this.#memory;
    const { buffer, byteOffset } = memory;
    for (const run of runs) {
      const { columns } = run.chunk;
      const start = columns.bodyStart(run.start);
      const end = columns.bodyEnd(run.end - 1);
      if (unpacked) unpacked.copy(memory, this.#used, start - unpackedFrom, end - unpackedFrom);
      else run.chunk.copyBodies(start, end, memory, this.#used);
      this.#addMessages(run, buffer, byteOffset + this.#used - start);
      this.#used += end - start;
    }
    this.bytes += size;
  }

  /** The same for runs of one chunk whose bodies are packed. It decodes no more of them than it must. */
  async addPacked(runs: readonly Run[], clock: Clock): Promise<void> {
    const [lowest, highest] = this.#reverse ? [runs[runs.length - 1], runs[0]] : [runs[0], runs[runs.length - 1]];
    const { chunk } = lowest;
    const start = chunk.columns.bodyStart(lowest.start);
    const bodies = await chunk.ownBodies(lowest.start, highest.end, clock);
    if (bodies.length > 2 * SLICE_BYTES && highest.end - lowest.start > 1) {
      const pacer = new Pacer(() => clock.nextTurn());
      for (const slice of runs.flatMap((run) => this.#slicesOf(run))) {
        const before = this.bytes;
        this.add([slice], bodies, start);
        const turn = pacer.spend((this.bytes - before) / 4 + 64 * (slice.end - slice.start));
        if (turn) await turn;
      }
      return;
    }
    if (runs.length > 1) return this.add(runs, bodies, start);
    this.#addMessages(lowest, bodies.buffer, bodies.byteOffset - start);
    this.bytes += bodies.length;
  }

  #slicesOf({ chunk, start, end }: Run): Run[] {
    const { columns } = chunk;
    const slices: Run[] = [];
    for (let from = start, to = start + 1; to <= end; to++) {
      if (to < end && columns.bodyEnd(to) - columns.bodyStart(from) <= SLICE_BYTES) continue;
      slices.push({ chunk, start: from, end: to });
      from = to;
    }
    return this.#reverse ? slices.reverse() : slices;
  }

  #makeRoom(size: number): void {
    if (this.#memory !== NO_MEMORY && this.#used + size <= this.#memory.length) return;
    const shared = Math.min(MOST_SHARED_BYTES, 8 * this.bytes);
    // Memory that may not all be filled has to be zeroed, since the application can see all of it.
    this.#memory = shared > size ? new Uint8Array(shared) : Buffer.allocUnsafeSlow(size);
    this.#used = 0;
  }

  /** `base` is the offset in `memory` at which the body of the chunk's first message would start. */
  #addMessages({ chunk: { columns }, start, end }: Run, memory: ArrayBufferLike, base: number): void {
    if (end - start > 2) columns.subjects.decodeAll();
    const messages = this.#messages;
    const first = messages.length;
    for (let n = start; n < end; n++) {
      const i = this.#reverse ? start + end - 1 - n : n;
      // The engine does not inline `push` here, because the array starts empty and so changes its kind.
      messages[messages.length] = columns.messageAt(i, memory, base + columns.bodyStart(i));
    }
    if (columns.keys) for (let n = first; n < messages.length; n++) this.bytes += messages[n].key?.length ?? 0;
  }
}
