// Creates, opens, deletes and closes the streams of a store.

import { randomBytes } from "node:crypto";
import { basename, join } from "node:path";
import type { StreamConfig } from "../api/config.js";
import { checkCodecLoads } from "../codec/index.js";
import type { AppendTo } from "../consumer/source.js";
import { TEMP_SUFFIX } from "../disk/files.js";
import type { Environment } from "../log/environment.js";
import { BLOCKS_FOLDER, deletionMarkPath } from "../log/filenames.js";
import { Log } from "../log/log.js";
import { closedError, deletedStream, type ErrorCode, quote, StoreError } from "../message/errors.js";
import { canonicalName } from "../message/names.js";
import { codecsOf, mergeConfig } from "../policy/config.js";
import { EMPTY_STREAM_BYTES } from "../space/costs.js";
import type { Arena } from "../stream/write/arena.js";
import { Semaphore } from "../util/semaphore.js";
import type { StreamDefaults } from "./local-stream.js";
import { newStreamId, noSuchStream, StreamMeta } from "./meta/stream-meta.js";
import { ReadOnlyStream } from "./read-only-stream.js";
import { discardStreamFolder, finishDeletions, syncDeletions } from "./stream-deletion.js";
import { isStreamFolder, StreamEntries, streamFolders } from "./stream-folders.js";
import { WritableStream } from "./writable-stream.js";

const MIN_SWEEP = 8;
const STOPS_EVERY_STREAM = new Set<ErrorCode>(["CLOSED", "LOCKED", "KEY_REQUIRED"]);

export type OpenStream = WritableStream | ReadOnlyStream;

/** A stream that cannot be opened, and why. */
export interface Unopened {
  name: string;
  error: StoreError;
}

export interface AllStreams {
  open: OpenStream[];
  unopened: Unopened[];
}

/** The streams of a store: their folders, and the life of those that are open. */
export class StreamRegistry {
  /** While this mutex is held, no stream is opened, created or deleted. */
  readonly mutex = new Semaphore();
  readonly #env: Environment;
  readonly #folder: string;
  readonly #defaults: StreamDefaults;
  readonly #arena: Arena;
  /** This map and the next are keyed by canonical names, so that no folder is opened twice under two spellings. */
  readonly #open = new Map<string, OpenStream>();
  readonly #deleting = new Map<string, Promise<unknown>>();
  readonly #entries: StreamEntries;
  /** A read-only store looks for deleted streams when it has this many open. */
  #sweepAt = MIN_SWEEP;
  #closed = false;
  /** The stream that is open only for `borrow`. */
  #borrowed: string | undefined;
  #givingBack: { key: string; closed: Promise<void> } | undefined;

  constructor(env: Environment, folder: string, defaults: StreamDefaults, arena: Arena) {
    this.#env = env;
    this.#folder = folder;
    this.#defaults = defaults;
    this.#arena = arena;
    this.#entries = new StreamEntries(env.files, folder);
  }

  names(): Promise<string[]> {
    return streamFolders(this.#env.files, this.#folder);
  }

  has(name: string): Promise<boolean> {
    return this.mutex.run(async () => (await this.#find(name)) !== undefined);
  }

  /** The streams that are open now. */
  opened(): OpenStream[] {
    return [...this.#open.values()];
  }

  /** Opens a stream. If it is missing and a config is given, it is created with that config. */
  async open(name: string, configIfNew?: StreamConfig, makesRoom = false): Promise<OpenStream> {
    const key = canonicalName(name);
    while (this.#deleting.has(key)) await this.#deleting.get(key);
    const open = this.#env.readOnly ? undefined : this.#open.get(key);
    if (open && this.#borrowed !== key) return open;
    if (this.#givingBack?.key === key) return this.#givingBack.closed.then(() => this.open(name, configIfNew));
    const keep = (): void => {
      if (this.#borrowed === key) this.#borrowed = undefined;
    };
    keep();
    return (
      open ??
      this.mutex.run(() => {
        keep();
        return this.#load(name, configIfNew, makesRoom);
      })
    );
  }

  /** Runs `work` on a stream, and closes it again unless it is in use or has schedules. One stream is borrowed at a time. */
  async borrow(name: string, work: (stream: OpenStream) => Promise<void>): Promise<void> {
    const key = canonicalName(name);
    const stream = await this.mutex.run(() => {
      // A budget needs every stream open.
      this.#borrowed = this.#open.has(key) || this.#defaults.space ? undefined : key;
      return this.#load(name, undefined);
    });
    try {
      await work(stream);
    } finally {
      await this.mutex.run(() => {
        if (this.#borrowed !== key || this.#open.get(key) !== stream || stream.closeReason) return;
        if (this.#deleting.has(key) || stream.config.meta.schedules.length > 0) return;
        // The close goes on outside the mutex, because a last dead letter may need that.
        this.#open.delete(key);
        const closed = stream.close().catch((error) => stream.log.report(error, "closing a stream"));
        this.#givingBack = { key, closed: closed.finally(() => (this.#givingBack = undefined)) };
      });
      this.#borrowed = undefined;
      await this.#givingBack?.closed;
    }
  }

  /** Opens every stream that can be opened, except any that is deleted before its turn. */
  async openAll(): Promise<AllStreams> {
    const all: AllStreams = { open: [], unopened: [] };
    for (const name of await this.names()) {
      try {
        all.open.push(await this.open(name));
      } catch (error) {
        if (!(error instanceof StoreError) || STOPS_EVERY_STREAM.has(error.code)) throw error;
        if (error.code !== "NOT_FOUND") all.unopened.push({ name, error });
      }
    }
    return all;
  }

  /** Marks the open streams that consumers send dead letters to. Those that an earlier release made lack the mark. */
  async markDeadLetterStreams(): Promise<void> {
    for (const { consumers } of this.opened())
      for (const name of consumers.deadLetterStreams) await this.#open.get(canonicalName(name))?.markDeadLetters();
  }

  async delete(name: string): Promise<boolean> {
    const key = canonicalName(name);
    while (this.#deleting.has(key)) await this.#deleting.get(key);
    const deletion = this.#delete(name).finally(() => this.#deleting.delete(key));
    this.#deleting.set(
      key,
      deletion.catch(() => {}),
    );
    return deletion;
  }

  /** Closes every stream, even if one fails to. */
  async close(): Promise<void> {
    for (const stream of this.#open.values()) stream.startClosing();
    await Promise.all(this.#deleting.values());
    await this.mutex.drained();
    await this.#givingBack?.closed;
    // The consumers of all streams close first, because a last dead letter may go to another stream, or open one.
    for (const stream of this.#open.values()) await stream.finishCalls();
    await this.mutex.run(() => {
      this.#closed = true;
    });
    const closings = [...this.#open.values()].map((stream) => stream.close());
    await Promise.allSettled(closings);
    await Promise.all(closings);
  }

  readonly #appendTo: AppendTo = async (name, letter, makesRoom) => {
    // `open` would wait for the deletion, which may itself be waiting for this dead letter.
    if (this.#deleting.has(canonicalName(name))) throw closedError();
    const append = async (): Promise<void> =>
      (await this.open(name, {}, makesRoom)).appendDeadLetter(letter, makesRoom);
    await (makesRoom ? this.#env.reserve.spendOnLetter(append) : append());
  };

  async #load(asked: string, configIfNew: StreamConfig | undefined, makesRoom = false): Promise<OpenStream> {
    if (this.#closed) throw closedError();
    const env = this.#env;
    const known = this.#open.get(canonicalName(asked));
    if (known && !env.readOnly) return known;
    // What a failed deletion has left must go before its name is used again.
    if (configIfNew && !env.readOnly && (await env.files.stat(deletionMarkPath(join(this.#folder, asked)))))
      await finishDeletions(env.files, this.#folder);
    const found = await this.#entries.find(asked);
    const name = found ?? asked;
    const folder = join(this.#folder, name);
    if (!found) {
      if (known) await this.#forget(known);
      if (!configIfNew) throw noSuchStream(name);
      await this.#entries.add(name);
      const config = mergeConfig(undefined, configIfNew, this.#defaults.compression);
      const create = async (): Promise<OpenStream> => {
        await env.reserve.restore(makesRoom);
        await this.#create(name, folder, config);
        return this.#openFolder(name, folder);
      };
      return this.#defaults.space?.budget.withRoom(EMPTY_STREAM_BYTES, create, makesRoom) ?? create();
    }
    if (!(await isStreamFolder(env.files, this.#folder, name))) {
      if (!configIfNew) throw noSuchStream(name);
      throw new StoreError(
        "INVALID_NAME",
        `${quote(folder)} is there, and is not a stream. Move it away, or use another name.`,
      );
    }
    return this.#openFolder(name, folder);
  }

  async #openFolder(name: string, folder: string): Promise<OpenStream> {
    const [env, known] = [this.#env, this.#open.get(canonicalName(name))];
    if (!env.readOnly) await env.files.sweep(folder);
    const meta = new StreamMeta(env, name, folder);
    await meta.load();
    if (known?.log.env.id === meta.id) return known;
    // Only a read-only store gets here with a known stream: the writing process has deleted it and made it anew.
    if (known) await this.#forget(known);
    if (env.readOnly && this.#open.size >= this.#sweepAt) await this.#forgetDeleted();

    const streamEnv = { ...env, name, id: meta.id, folder };
    const stream = await (env.readOnly
      ? ReadOnlyStream.open(streamEnv, meta, this.#defaults, this.#appendTo)
      : WritableStream.open(streamEnv, meta, this.#defaults, this.#appendTo, this.#arena));
    this.#open.set(canonicalName(name), stream);
    return stream;
  }

  /** Nobody tells a read-only store of a deletion. It looks each time that its streams double, which is O(1) for each. */
  async #forgetDeleted(): Promise<void> {
    for (const stream of this.opened())
      if (!(await this.#env.files.stat(stream.log.env.folder))) await this.#forget(stream);
    this.#sweepAt = Math.max(MIN_SWEEP, 2 * this.#open.size);
  }

  /** Closes a stream that the writing process has deleted. */
  async #forget(stream: OpenStream): Promise<void> {
    const { name } = stream.log.env;
    this.#open.delete(canonicalName(name));
    this.#entries.delete(name);
    stream.startClosing(deletedStream(name));
    await stream.close();
  }

  /** A stream's folder is made under another name and renamed in, so it is there whole or not at all. */
  async #create(name: string, folder: string, config: StreamConfig): Promise<void> {
    const { files } = this.#env;
    for (const codec of codecsOf(config, this.#defaults.compression)) await checkCodecLoads(codec);
    const [temp, id] = [this.#tempFolder(), newStreamId()];
    try {
      await files.makeSubfolder(join(temp, BLOCKS_FOLDER));
      await Log.create({ ...this.#env, name, id, folder: temp });
      await files.syncFolder(join(temp, BLOCKS_FOLDER));
      await new StreamMeta(this.#env, name, temp, id).save(config);
      await files.rename(temp, folder);
    } catch (error) {
      await files.remove(temp).catch(() => {});
      throw error;
    }
  }

  async #delete(name: string): Promise<boolean> {
    const { files, reserve, emit } = this.#env;
    await this.mutex.drained();
    await this.#givingBack?.closed;
    // Calls finish outside the mutex, because a last dead letter may need it.
    const before = this.#open.get(canonicalName(name));
    if (before) await before.finishCalls();
    return this.mutex.run(async () => {
      const open = this.#open.get(canonicalName(name));
      this.#open.delete(canonicalName(name));
      if (open) await open.close().catch(() => {});
      this.#defaults.space?.leave(open?.log.env.name ?? name);
      reserve.want(open?.log.env.name ?? name, 0);
      const found = await this.#find(name);
      const trash = this.#tempFolder();
      if (found) await reserve.spend(() => discardStreamFolder(files, join(this.#folder, found), trash));
      if (found) this.#entries.delete(found);
      await files.syncFolder(this.#folder);
      await syncDeletions(files, this.#folder);
      await this.#defaults.scheduled.remove(name);
      // The stream is deleted by now. What cannot be removed now goes when the store is next opened.
      await files
        .remove(trash)
        .then(() => finishDeletions(files, this.#folder))
        .catch((error) => emit({ type: "error", stream: name, error }));
      for (const changed of [found ?? name, basename(trash)]) this.#defaults.space?.otherFiles.changed(changed);
      return found !== undefined;
    });
  }

  /** Returns the name as its folder spells it, if there is such a stream. */
  async #find(name: string): Promise<string | undefined> {
    const entry = await this.#entries.find(name);
    return entry && (await isStreamFolder(this.#env.files, this.#folder, entry)) ? entry : undefined;
  }

  #tempFolder(): string {
    return join(this.#folder, randomBytes(8).toString("hex") + TEMP_SUFFIX);
  }
}
