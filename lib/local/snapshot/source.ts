// Takes snapshots of a store from its files alone, and so in the same way whichever process writes it.

import { join } from "node:path";
import type { Files } from "../../disk/files.js";
import { closedError, StoreError } from "../../message/errors.js";
import type { Pacer } from "../../util/pacer.js";
import { Semaphore } from "../../util/semaphore.js";
import { StoreMeta } from "../meta/store-meta.js";
import { noSuchStore } from "../open.js";
import { isStreamFolder, STREAMS_FOLDER } from "../stream-folders.js";
import type { ReadableFile } from "./file-version.js";
import { findInstant, type Probe, tooBusy } from "./instant.js";
import type { Snapshot, SnapshotFile, SnapshotOptions, SnapshotWriter, StoreContents } from "./snapshot.js";
import { WatchedFolder } from "./watched-folder.js";
import { type ReadableStream, WatchedStream } from "./watched-stream.js";

/** The most that a snapshot reads ahead into memory, where the writer cannot replace it. */
const MAX_HELD_BYTES = 64 * 1024 * 1024;
/** The writer would have to replace a file between the instant and the reading ahead, this many times running. */
const MAX_TRIES = 100;

interface Contents extends StoreContents {
  readonly streams: readonly ReadableStream[];
}

/** The bytes of a file from `start` to its end. */
interface Held {
  start: number;
  bytes: Buffer;
}

/** It remembers what it has seen, so that a snapshot reads only what has changed since the last. It holds no file open. */
export class SnapshotSource {
  readonly #files: Files;
  readonly #dir: string;
  readonly #pacer: Pacer;
  readonly #writer: SnapshotWriter;
  readonly #closing: AbortSignal;
  readonly #root: WatchedFolder<never>;
  readonly #streams: WatchedFolder<WatchedStream>;
  readonly #mutex = new Semaphore();
  #meta: StoreMeta | undefined;
  #contents: Contents | undefined;

  constructor(files: Files, dir: string, pacer: Pacer, writer: SnapshotWriter, closing: AbortSignal) {
    this.#files = files;
    this.#dir = dir;
    this.#pacer = pacer;
    this.#writer = writer;
    this.#closing = closing;
    this.#root = new WatchedFolder(files, dir);
    const folder = join(dir, STREAMS_FOLDER);
    this.#streams = new WatchedFolder(files, folder, async (name) => {
      // The probes report a folder that cannot be read, so that it costs only that stream.
      if (!(await isStreamFolder(files, folder, name).catch(() => true))) return undefined;
      const stream = new WatchedStream(files, pacer, name, join(folder, name));
      for (const probe of stream.otherProbes) await probe();
      return stream;
    });
  }

  /** The instant lies within the call. */
  take({ has, signal }: SnapshotOptions = {}): Promise<Snapshot> {
    const check = (): void => {
      this.#closing.throwIfAborted();
      signal?.throwIfAborted();
    };
    return this.#mutex.run(async () => {
      let held = new Map<string, Held>();
      for (let tries = 0; tries < MAX_TRIES; tries++) {
        const started = performance.now();
        await this.#findInstant(check);
        const contents = this.#list(started);
        const ahead = await readAhead(contents, has, held, check);
        held = ahead.held;
        if (!ahead.isWhole) continue;
        // A power cut must not take from the store a message that its copy has.
        await this.#writer.flush?.();
        return new HeldSnapshot(contents, held);
      }
      throw tooBusy();
    });
  }

  /** Streams write behind each at its own pace, so only without that do the files show what the application saw. */
  async #findInstant(check: () => void): Promise<void> {
    try {
      await this.#writer.stopWriteBehind?.(true);
      await this.#writer.flush?.();
      await findInstant(() => this.#probes(), this.#writer, this.#pacer, check);
    } finally {
      await this.#writer.stopWriteBehind?.(false);
    }
  }

  #probes(): Probe[] {
    const streams = [...this.#streams.entries.values()];
    const [ends, others] = [streams.flatMap((each) => each.endProbes), streams.flatMap((each) => each.otherProbes)];
    return [...ends, this.#lookAtMeta, this.#lookAtStreams, ...others];
  }

  readonly #lookAtStreams: Probe = async () => ((await this.#streams.look()) ? "changed" : "same");

  readonly #lookAtMeta: Probe = async () => {
    await this.#root.look();
    if (this.#root.isQuiet) return "same";
    const [before, meta] = [this.#meta, new StoreMeta(this.#files, this.#dir)];
    if (!(await meta.load())) throw noSuchStore(this.#dir);
    if (meta.isConverting) {
      const problem = "The store is only partly encrypted, so a copy would hold data in clear";
      throw new StoreError("INVALID_ARGUMENT", `${problem}. Call encrypt to finish first.`);
    }
    this.#meta = meta;
    return meta.text === before?.text ? "same" : "changed";
  };

  #list(started: number): Contents {
    for (const folder of [this.#root, this.#streams]) folder.lookedAtSince(started);
    const [before, storeJson] = [this.#contents, this.#meta?.text ?? ""];
    const streams = [...this.#streams.entries.values()].map((stream) => stream.list(started));
    const isSame =
      before?.streams.length === streams.length && streams.every((each, at) => each === before.streams[at]);
    this.#contents = isSame && before.storeJson === storeJson ? before : { id: this.#meta?.id, storeJson, streams };
    return this.#contents;
  }
}

/**
 * Reads what the caller lacks, as far as there is room, starting with the files that grow, as those are replaced
 * soonest. It uses again what an earlier try has read, and is not whole if a file has been replaced already.
 */
async function readAhead(
  { streams }: Contents,
  has: SnapshotOptions["has"],
  earlier: Map<string, Held>,
  check: () => void,
): Promise<{ held: Map<string, Held>; isWhole: boolean }> {
  const wanted = streams
    .flatMap((stream) => stream.files.map((file) => ({ file, start: has?.(file, stream) ?? 0 })))
    .filter(({ file, start }) => start < file.length && !file.isHeld)
    .sort((a, b) => Number(b.file.grows) - Number(a.file.grows));
  const held = new Map<string, Held>();
  let [room, isWhole] = [MAX_HELD_BYTES, true];
  for (const { file, start } of wanted) {
    if (file.length - start > room) continue;
    check();
    room -= file.length - start;
    const known = earlier.get(file.id);
    const isKnown = known?.start === start && start + known.bytes.length === file.length;
    // A failure is left for the caller's own read to meet, so that it costs only that stream.
    const bytes = isKnown ? known.bytes : await file.read(start, file.length).catch(() => null);
    if (bytes) held.set(file.id, { start, bytes });
    isWhole &&= bytes !== undefined;
  }
  return { held, isWhole };
}

class HeldSnapshot implements Snapshot {
  readonly contents: Contents;
  #held: Map<string, Held> | undefined;

  constructor(contents: Contents, held: Map<string, Held>) {
    this.contents = contents;
    this.#held = held;
  }

  async read(file: SnapshotFile, start = 0, end: number = file.length): Promise<Buffer | undefined> {
    if (!this.#held) throw closedError();
    const [held, to] = [this.#held.get(file.id), Math.min(end, file.length)];
    if (start >= to) return Buffer.alloc(0);
    if (held && start >= held.start) return held.bytes.subarray(start - held.start, to - held.start);
    return (file as ReadableFile).read(start, to);
  }

  close(): void {
    this.#held = undefined;
  }
}
