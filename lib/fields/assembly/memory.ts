// Memory for one chunk's work. Nothing is freed until the work is done, and all that is handed out starts as zeros.

/** Vector loads and stores, and the printing of a number, run up to this far past what was asked for. */
const SPARE_BYTES: usize = 128;
const BASE: usize = (__heap_base + 15) & ~15;

let top: usize = BASE;
let limit: usize = 0;

/** Stops the work. The host sees a trap. */
@inline export function check(condition: bool): void {
  if (!condition) unreachable();
}

@inline export function allocate(bytes: usize): usize {
  const start = top;
  top += (bytes + 3) & ~3;
  if (top > limit) grow();
  return start;
}

function grow(): void {
  const missing = <i32>((top + SPARE_BYTES) >> 16) + 1 - memory.size();
  if (missing > 0) check(memory.grow(missing + 16) >= 0);
  limit = (<usize>memory.size() << 16) - SPARE_BYTES;
}

@inline export function create<T>(): T {
  return changetype<T>(allocate(offsetof<T>()));
}

export function freeAll(): void {
  if (top > BASE) memory.fill(BASE, 0, top - BASE + SPARE_BYTES);
  top = BASE;
}

@inline export function isSet<T>(reference: T): bool {
  return changetype<usize>(reference) != 0;
}

/** Copies forwards, and may write up to 31 bytes too many. */
@inline export function copyLoosely(target: usize, source: usize, length: usize): void {
  let at: usize = 0;
  do {
    const low = v128.load(source + at);
    const high = v128.load(source + at, 16);
    v128.store(target + at, low);
    v128.store(target + at, high, 16);
    at += 32;
  } while (at < length);
}

/** An array that grows. */
@unmanaged export class List<T> {
  start: usize;
  length: u32;
  capacity: u32;

  @inline at(index: u32): T {
    return load<T>(this.start + index * sizeof<T>());
  }

  @inline push(item: T): void {
    if (this.length == this.capacity) this.reserve(1);
    this.pushReserved(item);
  }

  /** The caller has reserved the room. */
  @inline pushReserved(item: T): void {
    store<T>(this.start + this.length++ * sizeof<T>(), item);
  }

  append(source: usize, count: u32): void {
    this.reserve(count);
    memory.copy(this.start + this.length * sizeof<T>(), source, count * sizeof<T>());
    this.length += count;
  }

  reserve(count: u32): void {
    if (this.length + count <= this.capacity) return;
    this.capacity = max(this.length + count, max(8, 2 * this.capacity));
    const start = allocate(this.capacity * sizeof<T>());
    memory.copy(start, this.start, this.length * sizeof<T>());
    this.start = start;
  }
}

export function pushVarint(bytes: List<u8>, value: u32): void {
  for (; value >= 128; value >>= 7) bytes.push(<u8>(value | 128));
  bytes.push(<u8>value);
}
