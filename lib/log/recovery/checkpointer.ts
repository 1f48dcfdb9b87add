// Decides when the checkpoint is written, and makes sure that one which says "closed cleanly" never outlives a change.

import type { StreamEnv } from "../environment.js";
import { checkpointPath } from "../filenames.js";
import type { LogSettings } from "../settings.js";
import type { Catalog } from "../state/catalog.js";
import type { ControlState } from "../state/control-state.js";
import type { Writer } from "../write/writer.js";
import { encodeCheckpoint } from "./checkpoint.js";
import type { Recovered } from "./recovery.js";

// Blocks this far below the default size are not each worth a checkpoint.
const CHECKPOINT_EVERY_BYTES = 1024 * 1024;

/** Its methods that write are called under the rewriter's mutex, so that no block is replaced meanwhile. */
export class Checkpointer {
  /** The size of the checkpoint on disk. */
  fileBytes: number;
  readonly #env: StreamEnv;
  readonly #catalog: Catalog;
  readonly #controlState: ControlState;
  readonly #writer: Writer;
  readonly #settings: LogSettings;
  /** The checkpoint on disk may say that the log was closed cleanly. */
  #mayBeClean: boolean;
  /** How many bytes the writer had written when the checkpoint was taken. */
  #takenAt: number;

  constructor(env: StreamEnv, recovered: Recovered, writer: Writer, settings: LogSettings) {
    const { catalog, controlState, checkpoint, cleanShutdown } = recovered;
    this.#env = env;
    this.#catalog = catalog;
    this.#controlState = controlState;
    this.#writer = writer;
    this.#settings = settings;
    // A checkpoint that cannot be read must be replaced too. It may say "closed cleanly" and become readable again, and
    // in format 1 it may name the subjects of messages that are about to be erased.
    this.#mayBeClean = checkpoint === "damaged" || checkpoint?.clean === true;
    this.fileBytes = typeof checkpoint === "object" ? checkpoint.fileBytes : 0;
    this.#takenAt = cleanShutdown ? 0 : Number.NEGATIVE_INFINITY;
  }

  get mayBeClean(): boolean {
    return this.#mayBeClean;
  }

  /** Whether the log has grown by more than the checkpoint's size, which keeps its cost at O(1) a message. */
  get isDue(): boolean {
    const least = Math.min(CHECKPOINT_EVERY_BYTES, 4 * this.#settings.blockSize);
    return this.#writer.written - this.#takenAt > Math.max(least, this.fileBytes);
  }

  /** A checkpoint written while `closing` lets the next opening skip its checks. Nothing may commit after it. */
  async save(closing: boolean): Promise<void> {
    const isCurrent = this.#mayBeClean && this.#takenAt === this.#writer.written;
    if (!isCurrent) await this.#write(closing);
  }

  /** Leaves no checkpoint that says that nothing has changed since a close. */
  async invalidateClean(): Promise<void> {
    if (this.#mayBeClean) await this.renew();
  }

  /** Leaves no checkpoint from before this call: if a new one cannot be written, the old one is unlinked. */
  async renew(): Promise<void> {
    const { files, folder } = this.#env;
    this.#mayBeClean = true;
    await this.#write(false).catch(() => {});
    if (!this.#mayBeClean) return;
    await files.unlink(checkpointPath(folder));
    await files.syncFolder(folder);
    this.#mayBeClean = false;
    this.fileBytes = 0;
  }

  async #write(clean: boolean): Promise<void> {
    const env = this.#env;
    const { written } = this.#writer;
    this.#controlState.forgetProducers(env.clock.now());
    const bytes = await encodeCheckpoint(env, this.#catalog, this.#controlState, clean);
    if (!this.#settings.room.forCheckpoint(bytes.length)) return;
    // Invariant: the checkpoint describes only what is durable.
    await this.#writer.sync();
    this.#mayBeClean ||= clean;
    await env.files.replace(checkpointPath(env.folder), bytes);
    this.#mayBeClean = clean;
    this.#takenAt = written;
    this.fileBytes = bytes.length;
  }
}
