// The WebAssembly side of S2. It deals in elements: a block without the length that leads it.
// Results are views of its memory, good only until the next call.

import { StoreError } from "../message/errors.js";
import { BINARY } from "./binary.js";

/** 1 is fast; 2 is smaller. */
export type Level = 1 | 2;

interface Exports {
  memory: { buffer: ArrayBuffer; grow(pages: number): number };
  sourceAddress(): number;
  encode(length: number, target: number, level: Level): number;
  decode(source: number, size: number, target: number, length: number, wanted: number): number;
  validate(source: number, size: number, length: number): number;
  indexForFast(dictionarySize: number): void;
  indexForBetter(dictionarySize: number): void;
  encodeChunk(dictionarySize: number, length: number, target: number, level: Level, head: number): number;
  beginWithDictionary(
    source: number,
    size: number,
    target: number,
    content: number,
    contentSize: number,
    repeat: number,
  ): void;
  decodeRange(source: number, size: number, target: number, length: number, first: number, last: number): number;
  decodeWithDictionary(source: number, size: number, target: number, length: number, wanted: number): number;
  validateWithDictionary(source: number, size: number, length: number, contentSize: number, repeat: number): number;
  crc32c(source: number, length: number): number;
}

// Node's own types leave this global out.
declare const WebAssembly: {
  Module: new (binary: Uint8Array) => object;
  Instance: new (module: object) => { exports: Exports };
};

const PAGE_BYTES = 65_536;
/** Vector loads and stores run up to this far past a buffer. */
export const SPARE_BYTES = 128;
/** Memory never shrinks, so work that needs more gets an instance of its own, left to the garbage collector. */
const MOST_KEPT_BYTES = 3 * 2 ** 20;
/** Few blocks expand more than this. One that claims to must prove it before it is given the room. */
const PLAUSIBLE_EXPANSION = 16;

let compiled: object | undefined;
let kept: Engine | undefined;

/** An instance whose memory holds one input, then its output. */
export class Engine {
  readonly wasm: Exports;
  readonly source: number;
  buffer: ArrayBuffer;
  memory: Uint8Array;
  /** The same memory, for callers that want their views of it to be Buffers. */
  bytes: Buffer;

  constructor() {
    try {
      compiled ??= new WebAssembly.Module(Buffer.from(BINARY, "base64"));
      this.wasm = new WebAssembly.Instance(compiled).exports;
    } catch (cause) {
      const wayOut = "Run Node without --jitless and without a limit on address space, or choose another codec.";
      throw new StoreError("UNSUPPORTED", `S2 needs WebAssembly with SIMD, which did not start. ${wayOut}`, { cause });
    }
    this.source = this.wasm.sourceAddress();
    this.buffer = this.wasm.memory.buffer;
    this.memory = new Uint8Array(this.buffer);
    this.bytes = Buffer.from(this.buffer);
  }

  /** Copies the input to `source`, and returns an address with room for the output. */
  load(input: Uint8Array, outputBytes: number): number {
    const target = this.source + Math.ceil((input.length + SPARE_BYTES) / 64) * 64;
    this.reserve(target + outputBytes);
    this.memory.set(input, this.source);
    return target;
  }

  /** Makes sure that memory reaches the address `end`, and the spare bytes after it. */
  reserve(end: number): void {
    const missing = end + SPARE_BYTES - this.memory.length;
    if (missing > 0) this.grow(missing);
  }

  private grow(bytes: number): void {
    try {
      this.wasm.memory.grow(Math.ceil(bytes / PAGE_BYTES));
    } catch (cause) {
      throw new StoreError("UNSUPPORTED", `S2 could not get ${bytes} bytes of memory. Use smaller blocks.`, { cause });
    }
    this.buffer = this.wasm.memory.buffer;
    this.memory = new Uint8Array(this.buffer);
    this.bytes = Buffer.from(this.buffer);
  }
}

export function engineFor(bytes: number): Engine {
  if (bytes > MOST_KEPT_BYTES) return new Engine();
  kept ??= new Engine();
  return kept;
}

/** Whether `size` bytes of elements must be validated before they are given room for `length` bytes of output. */
export function isImplausible(size: number, length: number): boolean {
  return length > MOST_KEPT_BYTES && length > size * PLAUSIBLE_EXPANSION;
}

/** Never more than five bytes longer than `plain`. */
export function encodeElements(plain: Uint8Array, level: Level): Uint8Array {
  const room = plain.length + (plain.length >>> 1);
  const engine = engineFor(plain.length + room);
  const target = engine.load(plain, room);
  return engine.memory.subarray(target, target + engine.wasm.encode(plain.length, target, level));
}

/** Bytes `start` to `end` of the `length` that the elements hold; undefined if they are corrupt up to there. */
export function decodeElements(elements: Uint8Array, length: number, start = 0, end = length): Uint8Array | undefined {
  const engine = engineFor(elements.length + length);
  if (isImplausible(elements.length, length)) {
    engine.load(elements, 0);
    if (!engine.wasm.validate(engine.source, elements.length, length)) return undefined;
  }
  const target = engine.load(elements, length);
  if (!engine.wasm.decode(engine.source, elements.length, target, length, end)) return undefined;
  return engine.memory.subarray(target + start, target + end);
}

export function crc32c(bytes: Uint8Array): number {
  const engine = engineFor(bytes.length);
  engine.load(bytes, 0);
  return engine.wasm.crc32c(engine.source, bytes.length) >>> 0;
}
