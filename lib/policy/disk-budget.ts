// The arithmetic of a stream's `maxDiskBytes`.

import { PAGE_BYTES, sealedSizeOf } from "../block/sealed/trailer.js";
import type { CatalogView } from "../log/views.js";

// The stream's folder and its blocks' folder, two copies of meta.json and their temporary file, and the
// header of the next block.
export const FIXED_PAGES = 6;
const FOLDER_BYTES_A_BLOCK = 48;

/** What a stream's folder holds besides its blocks. */
export interface Overheads {
  checkpointBytes: number;
  /** Consumers' journals at their largest, and trimmed tails. */
  otherBytes: number;
  /** The temporary file being written. */
  tempBytes: number;
  /** The size that the active block may grow to. */
  activeBytes: number;
}

/** Keeps a stream's folder within `maxDiskBytes` at its peak, by paying for each block before it is written. */
export class DiskBudget {
  readonly maxDiskBytes: number;
  readonly #blockSize: number;

  constructor(maxDiskBytes: number, blockSize: number) {
    this.maxDiskBytes = maxDiskBytes;
    this.#blockSize = blockSize;
  }

  /** What a new temporary file could take. */
  spareBytes(catalog: CatalogView, overheads: Overheads): number {
    const blocks = catalog.closed.reduce((sum, block) => sum + allocated(block.fileBytes) + FOLDER_BYTES_A_BLOCK, 0);
    return this.maxDiskBytes - blocks - this.#fixedBytes(overheads) - allocated(overheads.tempBytes);
  }

  /** Whether it is within the cap, with room besides to rewrite its largest block. */
  holds(catalog: CatalogView, overheads: Overheads): boolean {
    const largest = catalog.closed.reduce((most, block) => Math.max(most, block.fileBytes), overheads.activeBytes);
    return (
      this.spareBytes(catalog, { ...overheads, tempBytes: Math.max(overheads.tempBytes, this.#sealedSize(largest)) }) >=
      0
    );
  }

  /** Whether it would hold if every closed block went. */
  couldHold(overheads: Overheads): boolean {
    return this.#fixedBytes(overheads) + allocated(this.#sealedSize(overheads.activeBytes)) <= this.maxDiskBytes;
  }

  #fixedBytes({ checkpointBytes, otherBytes, activeBytes }: Overheads): number {
    return FIXED_PAGES * PAGE_BYTES + 2 * allocated(Math.max(1, checkpointBytes)) + otherBytes + allocated(activeBytes);
  }

  #sealedSize(fileBytes: number): number {
    return sealedSizeOf(Math.max(fileBytes, this.#blockSize));
  }
}

/** What a file of this length takes on disk. */
export function allocated(fileBytes: number): number {
  return Math.ceil(fileBytes / PAGE_BYTES) * PAGE_BYTES;
}
