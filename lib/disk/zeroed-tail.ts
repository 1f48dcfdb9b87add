// A zeroed tail is a run of zeros written past the end of a file's data, for later commits to overwrite. A sync that
// changes no file's length need not wait for the file system's journal, so such commits are much quicker.

import { codeOf } from "../message/errors.js";
import { lengthWithoutZeros } from "../util/zeros.js";
import type { CancelTimer, Clock } from "./clock.js";

/** A file with a zeroed tail always ends at a multiple of this. */
const PAGE_BYTES = 4096;
const TAIL_BYTES = 64 * 1024;
// For a larger commit, writing every byte twice costs about as much as the zeros save.
const SMALL_COMMIT_BYTES = 8 * 1024;
/** A file gets zeros once it has had this many small commits within `RATE_WINDOW_MS`. */
const BUSY_COMMITS = 32;
const RATE_WINDOW_MS = 1000;
/** Zeros that have not been used up within this time are given back. */
const KEEP_MS = 30_000;

/** Returns the last bytes of a file, which were read from `offset`, without any zeroed tail. */
export function withoutZeroedTail(bytes: Buffer, offset: number): Buffer {
  // The store writes no zeros that end elsewhere, so those may be a frame that was lost, and are not passed over.
  return (offset + bytes.length) % PAGE_BYTES === 0 ? bytes.subarray(0, lengthWithoutZeros(bytes)) : bytes;
}

/** The zeroed tails of one store, which all give way when the disk is full. */
export class ZeroedTails {
  readonly busyCommits: number;
  /** The tails that may have zeros on disk. */
  readonly #held = new Set<ZeroedTail>();
  /** How many times a tail has been allowed to write zeros. */
  #grants = 0;
  #writesShortOfRoom = 0;

  constructor(busyCommits: number = BUSY_COMMITS) {
    this.busyCommits = busyCommits;
  }

  get mayGrow(): boolean {
    return this.#writesShortOfRoom === 0;
  }

  /** Records that a tail is about to write zeros. */
  hold(tail: ZeroedTail): void {
    this.#held.add(tail);
    this.#grants++;
  }

  release(tail: ZeroedTail): void {
    this.#held.delete(tail);
  }

  /** Runs a write. If the disk is full and zeros may be the reason, it gives them all back and runs the write again. */
  makingRoom<T>(write: () => Promise<T>): Promise<T> {
    const hadZeros = this.#held.size > 0;
    const grants = this.#grants;
    return write().catch((error) => {
      // Zeros that came during the write may be gone again by now, if another write found the disk full too.
      if (codeOf(error) !== "DISK_FULL" || !(hadZeros || this.#grants > grants)) throw error;
      return this.#retryWithoutZeros(write);
    });
  }

  async #retryWithoutZeros<T>(write: () => Promise<T>): Promise<T> {
    this.#writesShortOfRoom++;
    try {
      await Promise.all([...this.#held].map((tail) => tail.giveBack()));
      return await write();
    } finally {
      this.#writesShortOfRoom--;
    }
  }
}

/** Decides when one file gets a zeroed tail, and when it gives the zeros back. */
export class ZeroedTail {
  readonly #tails: ZeroedTails;
  readonly #clock: Clock;
  readonly #truncate: () => Promise<void>;
  #recentCommits = 0;
  #wasBusy = false;
  #cancelWindow: CancelTimer | undefined;
  #cancelExpiry: CancelTimer | undefined;

  /** `truncate` cuts the zeros off the file, and then calls `forget`. */
  constructor(tails: ZeroedTails, clock: Clock, truncate: () => Promise<void>) {
    this.#tails = tails;
    this.#clock = clock;
    this.#truncate = truncate;
  }

  /**
   * Counts a commit of `bytes` that ends at `end`, and returns how many zeros to write after it. `limit` gives the
   * length that zeros may take the file to.
   */
  zerosAfter(bytes: number, end: number, fileLength: number, limit: () => number): number {
    if (bytes > SMALL_COMMIT_BYTES || !this.#countCommit() || end <= fileLength || !this.#tails.mayGrow) return 0;
    const newLength = Math.floor(Math.min(end + TAIL_BYTES, limit()) / PAGE_BYTES) * PAGE_BYTES;
    if (newLength <= end) return 0;
    this.#tails.hold(this);
    this.#cancelExpiry?.();
    this.#cancelExpiry = this.#clock.after(KEEP_MS, () => void this.giveBack());
    return newLength - end;
  }

  /** A failure is left for the file's next write to meet, as zeros that stay do no harm. */
  giveBack(): Promise<void> {
    return this.#truncate().catch(() => {});
  }

  /** Records that the file has no zeros to give back. It must prove busy again before it gets more. */
  forget(): void {
    this.#tails.release(this);
    this.#cancelExpiry?.();
    this.#cancelWindow?.();
    this.#cancelExpiry = this.#cancelWindow = undefined;
    this.#recentCommits = 0;
    this.#wasBusy = false;
  }

  /** Returns whether the file is busy. The rate is measured by a timer, since the store's `now` may stand still. */
  #countCommit(): boolean {
    const { busyCommits } = this.#tails;
    this.#cancelWindow ??= this.#clock.after(RATE_WINDOW_MS, () => {
      this.#cancelWindow = undefined;
      this.#wasBusy = this.#recentCommits >= busyCommits;
      this.#recentCommits = 0;
    });
    return ++this.#recentCommits >= busyCommits || this.#wasBusy;
  }
}
