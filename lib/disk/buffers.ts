// A pool of buffers for bytes on their way to or from a file. New buffers count as external memory, and allocating a
// few hundred megabytes a second makes the engine mark the application's whole heap several times a second.

const SMALLEST_BYTES = 512;
const LARGEST_BYTES = 16 * 1024 * 1024;
const MAX_SPARE_BYTES = 12 * 1024 * 1024;

/** The spare buffers, keyed by their size, which is a power of two. */
const spares = new Map<number, ArrayBufferLike[]>();
/** Spares past the limit are left to the garbage collector, and can be lent again until it takes them. */
const surplus = new Map<number, WeakRef<ArrayBufferLike>[]>();
const lent = new WeakSet<ArrayBufferLike>();
let spareBytes = 0;

/**
 * Lends a buffer. It still holds its earlier contents, so it must never reach the application. Giving it back is
 * optional.
 */
export function borrow(length: number): Buffer {
  if (length > LARGEST_BYTES) return Buffer.allocUnsafeSlow(length);
  const size = 1 << (32 - Math.clz32(Math.max(length, SMALLEST_BYTES) - 1));
  let memory = spares.get(size)?.pop();
  if (memory) spareBytes -= size;
  else memory = takeSurplus(size) ?? Buffer.allocUnsafeSlow(size).buffer;
  lent.add(memory);
  return Buffer.from(memory, 0, length);
}

/** Returns a buffer to the pool, after which no view of it may be used. A buffer that was not borrowed is ignored. */
export function giveBack({ buffer: memory }: Uint8Array): void {
  if (!lent.delete(memory)) return;
  const size = memory.byteLength;
  spareBytes += size;
  if (!spares.get(size)?.push(memory)) spares.set(size, [memory]);
  if (spareBytes > MAX_SPARE_BYTES) releaseSpares();
}

/** Letting go of them all frees the buffers of sizes that are no longer asked for. */
function releaseSpares(): void {
  for (const [size, memories] of spares) {
    const references = surplus.get(size) ?? [];
    for (const memory of memories) references.push(new WeakRef(memory));
    surplus.set(size, references);
  }
  spares.clear();
  spareBytes = 0;
}

function takeSurplus(size: number): ArrayBufferLike | undefined {
  const references = surplus.get(size);
  let memory: ArrayBufferLike | undefined;
  while (!memory && references?.length) memory = references.pop()?.deref();
  return memory;
}
