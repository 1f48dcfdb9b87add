import { damaged } from "./faults.js";
import { MAX_FILE_BYTES } from "./files.js";

/** Cuts pieces of any length into pieces of the lengths asked for. It allocates only for bytes that have arrived. */
export class Intake {
  readonly #pieces: AsyncGenerator<Uint8Array>;
  readonly #file: string;
  #held: Buffer = Buffer.alloc(0);

  constructor(pieces: AsyncGenerator<Uint8Array>, file: string) {
    this.#pieces = pieces;
    this.#file = file;
  }

  /** The next bytes without consuming them; fewer than asked only at the end. */
  async peek(length: number): Promise<Buffer> {
    if (length > MAX_FILE_BYTES) throw damaged(this.#file, `an entry claims ${length} bytes`);
    if (this.#held.length < length) {
      const parts: Uint8Array[] = [this.#held];
      for (let total = this.#held.length; total < length; ) {
        const { done, value } = await this.#pieces.next();
        if (done) break;
        parts.push(value);
        total += value.length;
      }
      this.#held = Buffer.concat(parts);
    }
    return this.#held.subarray(0, length);
  }

  async take(length: number): Promise<Buffer> {
    const bytes = await this.peek(length);
    if (bytes.length < length) throw damaged(this.#file, "it is cut short");
    this.#held = this.#held.subarray(length);
    return bytes;
  }

  async close(): Promise<void> {
    await this.#pieces.return(undefined);
  }
}
