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

/** An instance whose memory holds one input, its output, and then the most recently used dictionaries. */
class CachingDecoder {
  private readonly engine = new Engine();
  private readonly target = this.engine.source + BUFFER_BYTES + SPARE_BYTES;
  private readonly firstSlot = this.engine.source + 2 * BUFFER_BYTES + SLOT_BYTES;
  private readonly slots: Slot[] = [];
  private readonly slotByContent = new WeakMap<Uint8Array, Slot>();
  private uses = 0;

  decode(content: Uint8Array, repeat: number, elements: Uint8Array, length: number): Uint8Array | undefined {
    let slot = this.slotByContent.get(content);
    if (!slot || slot.isEvicted) slot = this.load(content);
    slot.lastUse = ++this.uses;
    const { memory, source, wasm } = this.engine;
    memory.set(elements, source);
    const isWhole = wasm.decodeWithDictionary(
      source,
      elements.length,
      this.target,
      length,
      slot.address,
      content.length,
      repeat,
    );
    return isWhole ? memory.subarray(this.target, this.target + length) : undefined;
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
  if (elements.length > BUFFER_BYTES || length > BUFFER_BYTES) return decodeLarge(content, repeat, elements, length);
  decoder ??= new CachingDecoder();
  return decoder.decode(content, repeat, elements, length);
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
  const isWhole = wasm.decodeWithDictionary(source, elements.length, target, length, address, content.length, repeat);
  return isWhole ? engine.memory.subarray(target, target + length) : undefined;
}
