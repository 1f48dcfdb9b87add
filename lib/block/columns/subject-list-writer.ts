// Builds the stored form of a list of subjects, in which the subjects are joined by line feeds.

export const LINE_FEED = 10;

/** A growing buffer of subjects, each followed by a line feed. */
export class SubjectListWriter {
  bytes: Buffer = Buffer.allocUnsafe(1024);
  /** A view of `bytes`, for reading them four at a time. */
  words: DataView = wordsOf(this.bytes);
  /** The number of bytes written, including the line feed after the last name. */
  length = 0;

  /** Adds one name, or several names that are already joined by line feeds. */
  add(text: string): void {
    this.#makeRoom(Buffer.byteLength(text) + 1);
    this.#endAt(this.length + this.bytes.write(text, this.length));
  }

  /** Adds a name by copying its bytes. Names are so short that a loop is faster than a view and a native copy. */
  copy(source: DataView, start: number, end: number): void {
    this.#makeRoom(end - start + 1);
    const { words } = this;
    const shift = this.length - start;
    for (let at = start; at < end - 4; at += 4) words.setInt32(at + shift, source.getInt32(at, true), true);
    if (end - start >= 4) words.setInt32(end - 4 + shift, source.getInt32(end - 4, true), true);
    else for (let at = start; at < end; at++) words.setUint8(at + shift, source.getUint8(at));
    this.#endAt(end + shift);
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
