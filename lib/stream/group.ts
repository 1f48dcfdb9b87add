import type { Compression } from "../codec/index.js";
import type { Draft } from "../log/draft.js";
import type { Admission } from "./admission.js";
import type { StreamParts } from "./parts.js";
import type { AppendRequest } from "./requests.js";

// A frame is what damage costs, and what a read of one message from the active block decodes.
const FRAME_BYTES = 64 * 1024;
// A frame's envelope, header and removal note, with room to spare.
const FRAME_OVERHEAD_BYTES = 128;

export interface Waiter {
  resolve(result: unknown): void;
  reject(error: unknown): void;
}

/**
 * The calls that share one write. They are all of a kind, because they fail together:
 * - "appends" are answered after the write, and refused if it fails;
 * - "acknowledged" appends (interval sync only) were answered at once, so the write is tried until it succeeds;
 * - "changes" are always synced, and may use the reserve on a full disk.
 */
export class Group {
  readonly kind: "appends" | "acknowledged" | "changes";
  readonly draft: Draft;
  /** An upper bound on what its appends add to the file. */
  fileBytes = FRAME_OVERHEAD_BYTES;
  /** Its frames are final. */
  closed = false;
  readonly #stream: StreamParts;
  readonly #admission: Admission;
  readonly #waiters: Waiter[] = [];
  readonly #results: unknown[] = [];
  #frameBytes = 0;
  #frameCodec: Compression = "none";

  constructor(kind: Group["kind"], draft: Draft, stream: StreamParts, admission: Admission) {
    this.kind = kind;
    this.draft = draft;
    this.#stream = stream;
    this.#admission = admission;
  }

  get isShared(): boolean {
    return this.#waiters.length > 1;
  }

  frameHasRoomFor(request: AppendRequest, codec: Compression): boolean {
    return (
      this.#frameBytes === 0 || (codec === this.#frameCodec && this.#frameBytes + request.fileBytes <= FRAME_BYTES)
    );
  }

  count(request: AppendRequest, codec: Compression): void {
    this.#frameCodec = codec;
    this.#frameBytes += request.fileBytes;
    this.fileBytes += request.fileBytes;
  }

  /** The removals that a frame's appends cause go into that frame. */
  async cutFrame(): Promise<void> {
    if (this.draft.owed) await this.draft.owed();
    const { log, policies } = this.#stream;
    const now = log.home.clock.now();
    if (this.kind !== "changes" && this.#admission.owesRemovals(this.draft, now)) {
      await this.#admission.enforce(this.draft, now).catch((error) => {
        if (this.kind !== "acknowledged") throw error;
        log.report(error, "applying the stream's limits");
      });
    }
    const { compression, level } = policies.compression;
    this.draft.cutFrame(this.#frameCodec, compression === this.#frameCodec ? level : undefined);
    this.#frameBytes = 0;
    this.fileBytes += FRAME_OVERHEAD_BYTES;
  }

  answer(waiter: Waiter, result: unknown): void {
    if (this.kind === "acknowledged") waiter.resolve(result);
    else {
      this.#waiters.push(waiter);
      this.#results.push(result);
    }
  }

  succeed(): void {
    for (let at = 0; at < this.#waiters.length; at++) this.#waiters[at].resolve(this.#results[at]);
  }

  fail(error: unknown): void {
    for (const waiter of this.#waiters) waiter.reject(error);
  }
}
