// Decodes against dictionaries. They stay in WebAssembly memory between calls, since copying one in takes longer than
// decoding a small chunk does.

import { invariant } from "../util/invariant.js";
import { Engine, engineFor, isImplausible, SPARE_BYTES } from "./engine.js";

/** A slot fits the largest dictionary. The system gives no memory to the pages that a smaller one leaves untouched. */
const SLOT_BYTES = 65_536;
const MOST_SLOTS = 400;
/** Growing memory is slow, so it grows by this many slots at a time. */
const SLOTS_PER_GROWTH = 16;
/** The room for the elements and for the output. Larger work is worth a copy of its dictionary. */
const BUFFER_BYTES = 256 * 1024;

interface Slot {
  readonly address: number;
  lastUse: number;
  /** Set once the slot's memory has gone to another dictionary. */
  isEvicted: boolean;
}

/** One block that is decoded only as far as it is needed. */
export class Decoding {
  /** The output lies in this memory from `start` up to `end`. Only what `decodeTo` has reached is there yet. */
  readonly memory: Buffer;
  readonly start: number;
  readonly end: number;
  /** This turns false when another block is decoded, after which neither `memory` nor `decodeTo` may be used. */
  isCurrent = true;
  private readonly engine: Engine;
  private readonly source: number;
  private readonly size: number;

  constructor(engine: Engine, source: number, size: number, start: number, end: number) {
    this.engine = engine;
    this.source = source;
    this.size = size;
    this.memory = engine.bytes;
    this.start = start;
    this.end = end;
  }

  /** Decodes up to a position in `memory`, and returns false if the elements are corrupt up to there. */
  decodeTo(position: number): boolean {
    invariant(this.isCurrent, "a block is used before the next is decoded");
    const { source, size, start, end } = this;
    return (
      this.engine.wasm.decodeWithDictionary(source, size, start, end - start, Math.min(position, end) - start) !== 0
    );
  }

  /** Decodes to the end, and returns a view of the output, or undefined if the elements are corrupt. */
  whole(): Uint8Array | undefined {
    return this.decodeTo(this.end) ? new Uint8Array(this.engine.buffer, this.start, this.end - this.start) : undefined;
  }

  /**
   * Like `decodeTo`, for a range of `memory`, which is good until more is decoded. Where the range copies only from the
   * dictionary and from what `decodeTo` has reached, the bytes in between are not decoded.
   */
  decodeRange(from: number, to: number): boolean {
    invariant(this.isCurrent, "a block is used before the next is decoded");
    const { source, size, start, end } = this;
    return (
      this.engine.wasm.decodeRange(source, size, start, end - start, from - start, to - start) !== 0 ||
      this.decodeTo(to)
    );
  }
}

/** An instance whose memory holds one input, its output, and then the most recently used dictionaries. */
class CachingDecoder {
  private readonly engine = new Engine();
  private readonly target = this.engine.source + BUFFER_BYTES + SPARE_BYTES;
  private readonly firstSlot = this.engine.source + 2 * BUFFER_BYTES + SLOT_BYTES;
  private readonly slots: Slot[] = [];
  private readonly slotByContent = new WeakMap<Uint8Array, Slot>();
  private uses = 0;
  private current: Decoding | undefined;

  /** Ends the decoding that was begun before. */
  begin(content: Uint8Array, repeat: number, bytes: Uint8Array, start: number, length: number): Decoding {
    let slot = this.slotByContent.get(content);
    if (!slot || slot.isEvicted) slot = this.load(content);
    slot.lastUse = ++this.uses;
    const { engine, target } = this;
    const source = engine.source + start;
    const size = bytes.length - start;
    engine.memory.set(bytes, engine.source);
    engine.wasm.beginWithDictionary(source, size, target, slot.address, content.length, repeat);
    if (this.current) this.current.isCurrent = false;
    this.current = new Decoding(engine, source, size, target, target + length);
    return this.current;
  }

  private load(content: Uint8Array): Slot {
    const index = this.slots.length < MOST_SLOTS ? this.slots.length : this.evict();
    const slot = { address: this.firstSlot + index * SLOT_BYTES, lastUse: 0, isEvicted: false };
    if (index % SLOTS_PER_GROWTH === 0) this.engine.reserve(slot.address + SLOTS_PER_GROWTH * SLOT_BYTES);
    this.engine.memory.set(content, slot.address);
    this.slots[index] = slot;
    this.slotByContent.set(content, slot);
    return slot;
  }

  /** Frees the least recently used slot, and returns its index. */
  private evict(): number {
    let oldest = 0;
    for (let index = 1; index < MOST_SLOTS; index++) {
      if (this.slots[index].lastUse < this.slots[oldest].lastUse) oldest = index;
    }
    this.slots[oldest].isEvicted = true;
    return oldest;
  }
}

let decoder: CachingDecoder | undefined;

/** The `length` bytes that the elements hold, good only until the next call; undefined if they are corrupt. */
export function decodeAgainst(
  content: Uint8Array,
  repeat: number,
  elements: Uint8Array,
  length: number,
): Uint8Array | undefined {
  const decoding = beginDecoding(content, repeat, elements, 0, length);
  return decoding ? decoding.whole() : decodeLarge(content, repeat, elements, length);
}

/** The elements are the `bytes` from `start` on. It is undefined if the block is too large to be decoded in steps. */
export function beginDecoding(
  content: Uint8Array,
  repeat: number,
  bytes: Uint8Array,
  start: number,
  length: number,
): Decoding | undefined {
  if (bytes.length > BUFFER_BYTES || length > BUFFER_BYTES) return undefined;
  decoder ??= new CachingDecoder();
  return decoder.begin(content, repeat, bytes, start, length);
}

function decodeLarge(
  content: Uint8Array,
  repeat: number,
  elements: Uint8Array,
  length: number,
): Uint8Array | undefined {
  const engine = engineFor(elements.length + content.length + length);
  const { source, wasm } = engine;
  if (isImplausible(elements.length, length)) {
    engine.load(elements, 0);
    if (!wasm.validateWithDictionary(source, elements.length, length, content.length, repeat)) return undefined;
  }
  const address = engine.load(elements, content.length + length);
  const target = address + content.length;
  engine.memory.set(content, address);
  wasm.beginWithDictionary(source, elements.length, target, address, content.length, repeat);
  const isWhole = wasm.decodeWithDictionary(source, elements.length, target, length, length);
  return isWhole ? engine.memory.subarray(target, target + length) : undefined;
}
