export const LINE_FEED = 10;

/** Builds subjects joined by line feeds. */
export class SubjectListWriter {
  bytes: Buffer = Buffer.allocUnsafe(1024);
  /** The same memory, to be read four bytes at a time. */
  words: DataView = wordsOf(this.bytes);
  /** Counts a line feed after the last name too. */
  length = 0;

  /** Takes one name, or several that are joined already. */
  add(text: string): void {
    this.#makeRoom(Buffer.byteLength(text) + 1);
    this.#endAt(this.length + this.bytes.write(text, this.length));
  }

  /** At the length of a name, a loop beats a view and a native copy. */
  copy(source: DataView, start: number, end: number): void {
    this.#makeRoom(end - start + 1);
    const { words } = this;
    const shift = this.length - start;
    let at = start;
    for (; at + 4 <= end; at += 4) words.setInt32(at + shift, source.getInt32(at, true), true);
    for (; at < end; at++) words.setUint8(at + shift, source.getUint8(at));
    this.#endAt(end + shift);
  }

  /** A view, good until more is written. */
  get text(): Buffer {
    return this.bytes.subarray(0, Math.max(0, this.length - 1));
  }

  #endAt(end: number): void {
    this.bytes[end] = LINE_FEED;
    this.length = end + 1;
  }

  #makeRoom(bytes: number): void {
    if (this.length + bytes > this.bytes.length) this.#grow(2 * (this.length + bytes));
  }

  #grow(size: number): void {
    const larger = Buffer.allocUnsafe(size);
    this.bytes.copy(larger, 0, 0, this.length);
    this.bytes = larger;
    this.words = wordsOf(larger);
  }
}

export function wordsOf(bytes: Uint8Array): DataView {
  return new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
}
