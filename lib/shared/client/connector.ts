// Finds the holder of a shared store, or becomes the holder if there is none, and connects to it.

import { randomBytes } from "node:crypto";
import type { StoreOptions } from "../../api/store.js";
import type { StoreKey } from "../../crypto/store-key.js";
import { SOCKET_PREFIX } from "../../disk/lock-claim.js";
import { StoreMeta } from "../../local/meta/store-meta.js";
import { admitOpener, type Dependencies, takeLock } from "../../local/open.js";
import { closedError, codeOf, quote, StoreError } from "../../message/errors.js";
import type { SharedEnv } from "../env.js";
import { Holder } from "../holder/holder.js";
import { Channel } from "../wire/channel.js";
import { greet, HandshakeBroken } from "../wire/handshake.js";
import { TIMEOUT_MS } from "../wire/protocol.js";
import { type Settings, settingsOf } from "../wire/settings.js";

const FIRST_PAUSE_MS = 2;
const LONGEST_PAUSE_MS = 100;
/** A holder listens as soon as it has the lock. A writer that has not done so after this long does not share. */
const LISTENS_WITHIN_MS = 1000;

export class Connector {
  readonly client = randomBytes(9).toString("base64url");
  /** How long a holder may be silent. */
  readonly timeoutMs: number;
  readonly #env: SharedEnv;
  readonly #options: StoreOptions;
  readonly #dependencies: Dependencies;
  /** The options that this opener would hold the store with. It learns those that it left out from the holder. */
  #settings: Settings;
  /** The key outlasts the secret, which another opener may rotate. */
  #key: StoreKey | undefined;
  #holder: Holder | undefined;
  /** Present from when a guest makes way for another opener until it has connected again. */
  #madeWay: Promise<void> | undefined;
  #hasJoined = false;
  #isStopped = false;
  /** Cuts short the pause or the handshake that is under way. */
  #interrupt: (() => void) | undefined;

  constructor(env: SharedEnv, options: StoreOptions, dependencies: Dependencies) {
    this.timeoutMs = Math.max(TIMEOUT_MS, options.lockWaitMs ?? 0);
    this.#env = env;
    this.#options = options;
    this.#dependencies = dependencies;
    this.#settings = settingsOf(options);
  }

  /** Present while this opener is the holder. */
  get holder(): Holder | undefined {
    return this.#holder;
  }

  get key(): StoreKey | undefined {
    return this.#holder?.hosted.store.key ?? this.#key;
  }

  get syncsAtIntervals(): boolean {
    return typeof this.#settings.sync === "object";
  }

  /** The first connection gives up with `LOCKED`. A later one goes on trying, since its calls have their own time-out. */
  async connect(): Promise<Channel> {
    let patienceMs = Math.max(LISTENS_WITHIN_MS, this.#options.lockWaitMs ?? 0);
    let locked: unknown;
    await this.#madeWay;
    for (let waitedMs = 0, pauseMs = FIRST_PAUSE_MS; ; pauseMs = Math.min(2 * pauseMs, LONGEST_PAUSE_MS)) {
      if (this.#isStopped) throw closedError();
      const found = await this.#join();
      if (found instanceof Channel) return found;
      if (found === "busy") patienceMs = this.timeoutMs;
      if (this.#holder && found !== "busy") await this.#resign();
      if (!this.#holder && !this.#isStopped && (!this.#madeWay || waitedMs >= LISTENS_WITHIN_MS)) {
        locked = await this.#takeOver();
        if (!locked && pauseMs < LONGEST_PAUSE_MS) continue;
      }
      if (!this.#hasJoined && waitedMs >= patienceMs) throw locked ?? this.#silentHolder();
      await this.#pause(pauseMs);
      waitedMs += pauseMs;
    }
  }

  /** Makes `connect` give up. */
  stop(): void {
    this.#isStopped = true;
    this.#interrupt?.();
  }

  /** Closes the holder, if this opener is the holder. */
  async close(): Promise<void> {
    await this.#madeWay;
    await this.#resign();
  }

  /** Reads `store.json` as it is now, and checks this opener against it. */
  async admit(): Promise<StoreMeta> {
    const { files, folder } = this.#env;
    const meta = new StoreMeta(files, folder);
    // A store that has been removed under its openers must not come back empty.
    await admitOpener(meta, folder, { ...this.#options, ...(this.#hasJoined && { create: false }) }, this.key);
    this.#key = meta.protection.key;
    return meta;
  }

  /** "busy" means that a holder is there, but did not take the connection. */
  async #join(): Promise<Channel | "busy" | undefined> {
    const { folder, transport } = this.#env;
    if (!this.#hasJoined) await this.admit();
    const names = this.#holder ? [this.#holder.socketName] : await this.#env.names();
    let outcome: "busy" | undefined;
    for (const name of names.filter((each) => each.startsWith(SOCKET_PREFIX))) {
      const socket = await transport.connect(folder, name);
      if (!socket) continue;
      const channel = new Channel(socket);
      if (await this.#greet(channel, name)) return channel;
      outcome = "busy";
    }
    return outcome;
  }

  async #greet(channel: Channel, socketName: string): Promise<boolean> {
    const { folder, disk, transport } = this.#env;
    const { isGuest } = this.#dependencies;
    let isLate = false;
    const giveUp = (): void => {
      isLate = true;
      channel.close();
    };
    const cancelTimer = transport.after(this.timeoutMs, giveUp, !this.#hasJoined);
    this.#interrupt = () => channel.close();
    if (this.#isStopped) channel.close();
    try {
      // The holder may have created or encrypted the store a moment ago, and has finished that once it answers.
      const key = async (): Promise<StoreKey | undefined> => (await this.admit()).protection.key;
      const { settings } = await greet(channel, { disk, folder, socketName }, key, {
        client: this.client,
        settings: isGuest ? undefined : settingsOf(this.#options),
        rejoining: this.#hasJoined,
        wantsEvents: !this.#holder && this.#options.onEvent !== undefined,
      });
      const { sync, compression = settings.compression, maxDiskBytes = settings.maxDiskBytes } = this.#options;
      this.#settings = isGuest ? settings : { sync, compression, maxDiskBytes };
      this.#hasJoined = true;
      this.#madeWay = undefined;
      return true;
    } catch (error) {
      channel.close();
      if (isLate && !this.#hasJoined) throw this.#silentHolder();
      if (error instanceof HandshakeBroken) return false;
      throw error;
    } finally {
      cancelTimer();
    }
  }

  /** Returns the `LOCKED` error if another opener has the lock. */
  async #takeOver(): Promise<unknown> {
    const { folder, disk, files } = this.#env;
    if (this.#hasJoined) await this.admit();
    else await files.makeFolder(folder);
    try {
      const lock = await takeLock(disk, folder, 0);
      this.#holder = await Holder.start(this.#env, {
        client: this.client,
        options: { ...this.#options, ...this.#settings },
        dependencies: { ...this.#dependencies, lock, storeKey: this.#key },
        makeWay: this.#dependencies.isGuest ? () => this.#makeWay() : undefined,
      });
      return undefined;
    } catch (error) {
      if (codeOf(error) === "LOCKED") return error;
      throw error;
    }
  }

  #makeWay(): void {
    // What a failed close leaves undone, the next holder recovers from as it would from a crash.
    this.#madeWay ??= this.#resign().catch(() => {});
  }

  async #resign(): Promise<void> {
    const holder = this.#holder;
    this.#key = this.key;
    this.#holder = undefined;
    await holder?.close();
  }

  async #pause(delayMs: number): Promise<void> {
    // This timer may not keep the process alive, so a close that waited for it might never finish.
    if (this.#isStopped) return;
    return new Promise((resolve) => {
      const cancel = this.#env.transport.after(delayMs, resolve, !this.#hasJoined);
      this.#interrupt = () => {
        cancel();
        resolve();
      };
    });
  }

  #silentHolder(): StoreError {
    const problem = `The process that holds ${quote(this.#env.folder)} has not answered for ${this.timeoutMs} ms`;
    return new StoreError("LOCKED", `${problem}. It may be paused: let it go on or end it, or raise lockWaitMs.`);
  }
}
