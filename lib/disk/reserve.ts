// The reserve is a file that sets disk space aside. It is deleted when the disk is full, so that there is room to
// record the removal that frees more space. Working off a queue takes room for journals and dead letters before it
// gives any, so the file grows with a queue's backlog.

import { randomBytes } from "node:crypto";
import { codeOf } from "../message/errors.js";
import { Semaphore } from "../util/semaphore.js";
import type { Files } from "./files.js";

/** The room for records of removals and for journals. */
export const RESERVE_BYTES = 128 * 1024;
const STEP_BYTES = 1024 * 1024;

/** Creates, spends and restores a store's reserve file. */
export class Reserve {
  readonly #files: Files;
  readonly #path: string;
  readonly #mutex = new Semaphore();
  readonly #largeWrites = new Set<Promise<unknown>>();
  /** The room that each queue wants, by its name. One queue is worked off at a time, so the most will do. */
  readonly #wants = new Map<string, number>();
  #wantedBytes = RESERVE_BYTES;
  #heldBytes = 0;

  constructor(files: Files, path: string) {
    this.#files = files;
    this.#path = path;
  }

  /** Whether the room for records has been given up, which shows that the disk is full. */
  get isSpent(): boolean {
    return this.#heldBytes < RESERVE_BYTES;
  }

  /** What the file holds for the queues or, if `wanted`, what it may come to hold for them. */
  queueBytes(wanted: boolean): number {
    return Math.max(RESERVE_BYTES, this.#heldBytes, wanted ? this.#wantedBytes : 0) - RESERVE_BYTES;
  }

  /** Gives up the room that is set aside for the queues. */
  async release(): Promise<void> {
    await this.#mutex.run(() => Promise.all([...this.#largeWrites, this.#cutTo(RESERVE_BYTES)]));
  }

  /** Whether an append may go ahead. One that makes room may use what is set aside for the queues. */
  allows(makesRoom: boolean): boolean {
    return this.#heldBytes >= (makesRoom ? RESERVE_BYTES : this.#wantedBytes);
  }

  /** Asks for room to work off a queue, from the next append on. It goes up in steps of about a fifth. */
  want(queue: string, asked: number): void {
    const bytes = asked < RESERVE_BYTES / 2 ? 0 : asked;
    const known = this.#wants.get(queue) ?? 0;
    if (bytes <= known && (known === 0 || 2 * bytes > known)) return;
    if (bytes === 0) this.#wants.delete(queue);
    else this.#wants.set(queue, Math.ceil(2 ** (Math.ceil(4 * Math.log2(bytes)) / 4)));
    this.#wantedBytes = RESERVE_BYTES + [...this.#wants.values()].reduce((most, each) => Math.max(most, each), 0);
    if (bytes < known) this.#mutex.run(() => this.#cutTo(this.#wantedBytes)).catch(() => {});
  }

  /** Puts the reserve back. Appends wait for this, or they would use up the room kept for removals. */
  restore(makesRoom = false): Promise<void> {
    return this.#mutex.run(async () => {
      if (this.isSpent) await this.#create();
      while (!this.allows(makesRoom)) await this.#grow();
    });
  }

  /** Runs a write. If the disk is full, it deletes the reserve and runs the write again. */
  async spend<T>(write: () => Promise<T>): Promise<T> {
    try {
      return await write();
    } catch (error) {
      return this.#retryWithoutReserve(error, write);
    }
  }

  /** Stores a dead letter. If the disk is full, it gives up the room set aside for the queues and tries again. */
  async spendOnLetter<T>(write: () => Promise<T>): Promise<T> {
    try {
      return await write();
    } catch (error) {
      if (codeOf(error) !== "DISK_FULL") throw error;
      await this.release();
      return write();
    }
  }

  /**
   * Runs a large write, such as a block's. On a full disk it takes every free byte before it fails, so it never runs
   * while another write is using the room that the reserve gave.
   */
  async writeLarge(write: () => Promise<void>, { maySpend }: { maySpend: boolean }): Promise<void> {
    const { running } = await this.#mutex.run(async () => {
      const running = write();
      const ended: Promise<unknown> = running.catch(() => {}).then(() => this.#largeWrites.delete(ended));
      this.#largeWrites.add(ended);
      return { running };
    });
    return maySpend ? running.catch((error) => this.#retryWithoutReserve(error, write)) : running;
  }

  async #retryWithoutReserve<T>(error: unknown, write: () => Promise<T>): Promise<T> {
    if (codeOf(error) !== "DISK_FULL") throw error;
    return this.#mutex.run(async () => {
      await Promise.all(this.#largeWrites);
      this.#heldBytes = 0;
      await this.#files.unlink(this.#path);
      return write();
    });
  }

  /** The bytes are random, so that a compressing file system really sets the space aside. */
  async #create(): Promise<void> {
    try {
      const found = (await this.#files.stat(this.#path))?.fileBytes ?? 0;
      if (found < RESERVE_BYTES) await this.#files.write(this.#path, randomBytes(RESERVE_BYTES));
      this.#heldBytes = Math.max(found, RESERVE_BYTES);
    } catch (error) {
      await this.#files.unlink(this.#path).catch(() => {});
      throw error;
    }
  }

  async #grow(): Promise<void> {
    const bytes = randomBytes(Math.min(STEP_BYTES, this.#wantedBytes - this.#heldBytes));
    try {
      await this.#files.replaceEnd(this.#path, this.#heldBytes, bytes);
      this.#heldBytes += bytes.length;
    } catch (error) {
      await this.#files.replaceEnd(this.#path, this.#heldBytes, new Uint8Array()).catch(() => {});
      throw error;
    }
  }

  async #cutTo(bytes: number): Promise<void> {
    if (this.#heldBytes <= bytes) return;
    this.#heldBytes = bytes;
    await this.#files.replaceEnd(this.#path, bytes, new Uint8Array());
  }
}
