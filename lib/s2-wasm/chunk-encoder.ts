// Encodes small chunks. Each dictionary in use has an instance to itself, so that it is indexed once for all its chunks.

import { Engine, type Level, SPARE_BYTES } from "./engine.js";

/** The longest input that `encodeChunk` takes. */
export const CHUNK_BYTES = 65_536;
/** How many dictionaries can take turns without being indexed again. */
const MOST_ENCODERS = 4;
const NO_DICTIONARY = new Uint8Array(0);

/** An instance whose memory holds a dictionary, then one input, then its output. */
class ChunkEncoder {
  private readonly engine = new Engine();
  private readonly target = this.engine.source + 2 * CHUNK_BYTES + SPARE_BYTES;
  content: Uint8Array = NO_DICTIONARY;
  private indexedLevel: Level | undefined;

  constructor() {
    this.engine.reserve(this.target + 1.5 * CHUNK_BYTES);
  }

  encode(content: Uint8Array, plain: Uint8Array, level: Level, head: number): Uint8Array {
    const { memory, source, wasm } = this.engine;
    if (content !== this.content || level !== this.indexedLevel) this.index(content, level);
    memory.set(plain, source + content.length);
    return memory.subarray(
      this.target,
      this.target + wasm.encodeChunk(content.length, plain.length, this.target, level, head),
    );
  }

  private index(content: Uint8Array, level: Level): void {
    const { memory, source, wasm } = this.engine;
    memory.set(content, source);
    if (level === 1) wasm.indexForFast(content.length);
    else wasm.indexForBetter(content.length);
    this.content = content;
    this.indexedLevel = level;
  }
}

/** The most recently used comes first. */
const encoders: ChunkEncoder[] = [];

function encoderFor(content: Uint8Array): ChunkEncoder {
  if (encoders[0]?.content === content) return encoders[0];
  const found = encoders.findIndex((each) => each.content === content);
  const encoder = encoders.splice(found >= 0 ? found : MOST_ENCODERS - 1, 1)[0] ?? new ChunkEncoder();
  encoders.unshift(encoder);
  return encoder;
}

/** The elements for `plain` against a dictionary's content, if any. They are good only until the next call. */
export function encodeChunk(
  content: Uint8Array | undefined,
  plain: Uint8Array,
  level: Level,
  head: number,
): Uint8Array {
  content ??= NO_DICTIONARY;
  return encoderFor(content).encode(content, plain, level, head);
}
