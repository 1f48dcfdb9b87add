// Decodes against dictionaries. They stay in WebAssembly memory between calls, since copying one in takes longer than
// decoding a small chunk does.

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
  /** The whole output, of which only what `decodeTo` has reached is there yet. */
  readonly plain: Buffer;
  /** This turns false when another block is decoded, after which neither `plain` nor `decodeTo` may be used. */
  isCurrent = true;
  private readonly engine: Engine;
  private readonly size: number;
  private readonly target: number;

  constructor(engine: Engine, size: number, target: number, length: number) {
    this.engine = engine;
    this.size = size;
    this.target = target;
    this.plain = engine.bytes.subarray(target, target + length);
  }

  /** Returns false if the elements are corrupt up to there. */
  decodeTo(end: number): boolean {
    const { wasm, source } = this.engine;
    const { length } = this.plain;
    return wasm.decodeWithDictionary(source, this.size, this.target, length, Math.min(end, length)) !== 0;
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
  begin(content: Uint8Array, repeat: number, elements: Uint8Array, length: number): Decoding {
    let slot = this.slotByContent.get(content);
    if (!slot || slot.isEvicted) slot = this.load(content);
    slot.lastUse = ++this.uses;
    const { engine, target } = this;
    engine.memory.set(elements, engine.source);
    engine.wasm.beginWithDictionary(engine.source, elements.length, target, slot.address, content.length, repeat);
    if (this.current) this.current.isCurrent = false;
    this.current = new Decoding(engine, elements.length, target, length);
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
  const decoding = beginDecoding(content, repeat, elements, length);
  if (!decoding) return decodeLarge(content, repeat, elements, length);
  return decoding.decodeTo(length) ? decoding.plain : undefined;
}

/** It is undefined if the block is too large to be decoded in steps. */
export function beginDecoding(
  content: Uint8Array,
  repeat: number,
  elements: Uint8Array,
  length: number,
): Decoding | undefined {
  if (elements.length > BUFFER_BYTES || length > BUFFER_BYTES) return undefined;
  decoder ??= new CachingDecoder();
  return decoder.begin(content, repeat, elements, length);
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
