// The opener of a shared store that has the lock. It does all the writing, and serves the others on a socket.

import { randomBytes } from "node:crypto";
import { join } from "node:path";
import type { Encryption, StoreEvent, StoreOptions } from "../../api/store.js";
import type { Job } from "../../api/stream.js";
import type { Clock } from "../../disk/clock.js";
import type { WriterLock } from "../../disk/disk.js";
import { PROOF_PREFIX, SOCKET_PREFIX } from "../../disk/lock-claim.js";
import type { Listener, Socket } from "../../disk/transport.js";
import { LocalStore } from "../../local/local-store.js";
import type { Dependencies } from "../../local/open.js";
import { pause } from "../../util/alarm.js";
import type { SharedEnv } from "../env.js";
import { Channel } from "../wire/channel.js";
import { answer, HandshakeBroken, type Hello, type Welcome } from "../wire/handshake.js";
import { contradiction, type Settings, settingsOf } from "../wire/settings.js";
import { HostedStore } from "./hosted-store.js";
import { Session } from "./session.js";

/** After a takeover, consumers stand still for this long, so that the clients that live can resume their leases. */
const RESUME_LEASES_MS = 300;
/** They stand still for up to this long if a client has connected by then, and is slow to name its leases. */
const SLOW_CLIENT_MS = 3000;
/** A close waits this long for clients to take the deliveries that have been sent to them. */
const SEND_DELIVERIES_MS = 1000;
/** Those waits are counted in steps, so that a stall of the holder's own does not use them up. */
const STEP_MS = 50;
const HANDSHAKE_MS = 10_000;
const MAX_HANDSHAKES = 256;
/** A timer of this length or more that holds the process open does nothing else. */
const KEEP_ALIVE_MS = 60_000;

/** The opener that has become the holder. */
export interface Owner {
  client: string;
  options: StoreOptions;
  /** They include the lock, which the holder releases even if it fails to start. */
  dependencies: Dependencies & { lock: WriterLock };
  /** A guest has this. It is called when an opener comes whose options differ from the guest's. */
  makeWay?: () => void;
}

export class Holder {
  readonly socketName: string;
  readonly hosted: HostedStore;
  readonly #env: SharedEnv;
  readonly #owner: Owner;
  readonly #settings: Settings;
  readonly #listener: Listener;
  readonly #sessions = new Map<string, Session>();
  readonly #handshakes = new Set<Channel>();
  /** Resolves when the clients of the last holder have had their time to resume leases. */
  readonly #leasesResumed: Promise<void>;
  #isStartingToEncrypt = false;
  #isHandingOver = false;
  #closed: Promise<void> | undefined;

  private constructor(
    env: SharedEnv,
    owner: Owner,
    name: string,
    listener: Listener,
    store: LocalStore,
    waits: boolean,
  ) {
    this.socketName = name;
    this.#env = env;
    this.#owner = owner;
    this.#settings = settingsOf(owner.options);
    this.#listener = listener;
    this.#leasesResumed = waits ? this.#waitForLeases() : Promise.resolve();
    this.hosted = new HostedStore(store, {
      publicStream: env.publicStream,
      syncsAtIntervals: typeof owner.options.sync === "object",
      consumersMayStart: this.#leasesResumed,
      readRenewals: async () => {
        await this.#leasesResumed;
        await Promise.all([...this.#sessions.values()].map((session) => session.catchUp()));
      },
      announceChange: (stream) => {
        for (const session of this.#sessions.values()) session.sendChange(stream);
      },
    });
  }

  /** It listens before it recovers the store, so that other openers can tell it from a writer that does not share. */
  static async start(env: SharedEnv, owner: Owner): Promise<Holder> {
    const { folder, disk, transport } = env;
    const name = newSocketName();
    const early: Socket[] = [];
    let holder: Holder | undefined;
    let listener: Listener | undefined;
    const accept = (socket: Socket): void => {
      if (holder) void holder.#serve(socket);
      else if (early.length < MAX_HANDSHAKES) early.push(socket);
      else socket.close();
    };
    const onEvent = (event: StoreEvent): unknown => {
      if (holder) for (const session of holder.#sessions.values()) session.sendEvent(event);
      return owner.options.onEvent?.(event);
    };
    try {
      const names = await env.names();
      const isTakeover = names.some((each) => each.startsWith(SOCKET_PREFIX));
      const leftovers = names.filter((each) => each.startsWith(SOCKET_PREFIX) || each.startsWith(PROOF_PREFIX));
      listener = await transport.listen(folder, name, accept, owner.dependencies.lock);
      await Promise.allSettled(leftovers.map((each) => disk.unlink(join(folder, each))));
      const dependencies = { ...owner.dependencies, clock: withoutKeepAlive(env.clock) };
      const store = await LocalStore.open(folder, { ...owner.options, create: true, onEvent }, dependencies);
      holder = new Holder(env, owner, name, listener, store, isTakeover);
    } catch (error) {
      for (const socket of early) socket.close();
      await Promise.allSettled([listener?.close(), owner.dependencies.lock.release()]);
      throw error;
    }
    for (const socket of early) accept(socket);
    return holder;
  }

  /** Returns false, and does nothing, if it would leave other openers without the secret. */
  async encrypt(encryption: Encryption, job: Job | undefined): Promise<boolean> {
    const { store } = this.hosted;
    if (!store.key && (this.#others().length > 0 || this.#handshakes.size > 0)) return false;
    this.#isStartingToEncrypt = true;
    try {
      await store.encrypt(encryption, job);
    } finally {
      this.#isStartingToEncrypt = false;
    }
    return true;
  }

  /** Finishes the calls that have begun, and lets go of the lock. The clients repeat the rest with the next holder. */
  close(): Promise<void> {
    // Until the clients have resumed their leases, this holder cannot know whether the next must wait for them.
    this.#closed ??= this.#leasesResumed.then(() => this.#close());
    return this.#closed;
  }

  async #close(): Promise<void> {
    const { folder, disk } = this.#env;
    const sessions = [...this.#sessions.values()];
    this.#isHandingOver = true;
    for (const channel of this.#handshakes) channel.close();
    for (const session of sessions) session.handOver();
    try {
      // The next holder waits for leases to be resumed only if it finds the name of a socket, as a kill leaves one.
      if (sessions.some((session) => session.holdsLeases))
        await disk
          .open(join(folder, newSocketName()), "create")
          .then((file) => file.close())
          .catch(noop);
      await this.hosted.store.close();
      for (let ms = 0; ms < SEND_DELIVERIES_MS && sessions.some((each) => each.isSendingDeliveries); ms += STEP_MS)
        await this.#step();
    } finally {
      for (const session of sessions) session.close();
      await this.#listener.close().catch(noop);
    }
  }

  /** The time that it takes to open the streams of the clients' leases is the holder's own, and does not count. */
  async #waitForLeases(): Promise<void> {
    for (let ms = 0; ms < RESUME_LEASES_MS; ms += STEP_MS) await this.#step();
    for (let ms = RESUME_LEASES_MS; ms < SLOW_CLIENT_MS; await this.#step()) {
      const resuming = [...this.#sessions.values()].filter((session) => session.isResumingLeases);
      if (resuming.length === 0 && this.#handshakes.size === 0) return;
      if (!resuming.some((session) => session.isOpeningStream)) ms += STEP_MS;
    }
  }

  /** The timer keeps the process alive, since a holder that went sooner would leave its successor no sign of leases. */
  #step(): Promise<void> {
    return pause(this.#env.transport, STEP_MS);
  }

  async #serve(socket: Socket): Promise<void> {
    if (this.#isHandingOver || this.#handshakes.size >= MAX_HANDSHAKES) return socket.close();
    const { folder, disk, transport } = this.#env;
    const channel = new Channel(socket);
    const cancelTimer = transport.after(HANDSHAKE_MS, () => channel.close());
    const { key } = this.hosted.store;
    this.#handshakes.add(channel);
    try {
      if (this.#isStartingToEncrypt && !key) throw new HandshakeBroken();
      const endpoint = { disk, folder, socketName: this.socketName, key };
      const hello = await answer(channel, endpoint, (theirs) => this.#admit(theirs));
      cancelTimer();
      await this.#replaceSession(hello, channel);
    } catch {
      cancelTimer();
      channel.close();
    } finally {
      this.#handshakes.delete(channel);
    }
  }

  #admit({ settings, rejoining }: Hello): Welcome {
    const refusal = settings && contradiction(settings, this.#settings, rejoining);
    if (!refusal) return { settings: this.#settings };
    const { makeWay } = this.#owner;
    if (!makeWay || this.#others().some(({ hello }) => hello.settings)) throw refusal;
    makeWay();
    throw new HandshakeBroken();
  }

  /** The client's earlier calls must have ended before it repeats them, or their receipts would not be there yet. */
  async #replaceSession(hello: Hello, channel: Channel): Promise<void> {
    for (let old = this.#sessions.get(hello.client); old; old = this.#sessions.get(hello.client)) {
      old.replace();
      await old.ended;
    }
    if (this.#isHandingOver) throw new HandshakeBroken();
    const session = new Session(hello, channel, this.hosted, this.#env.transport);
    this.#sessions.set(hello.client, session);
    void session.ended.then(() => this.#sessions.delete(hello.client));
    session.start();
  }

  #others(): Session[] {
    return [...this.#sessions.values()].filter(({ hello }) => hello.client !== this.#owner.client);
  }
}

/** A name is never used twice, so a holder that is slow to clean up cannot remove its successor's socket. */
function newSocketName(): string {
  return SOCKET_PREFIX + randomBytes(8).toString("hex");
}

/** A client's follower must not keep the holder's process alive. The owner's own followers see to that themselves. */
function withoutKeepAlive(clock: Clock): Clock {
  return {
    now: () => clock.now(),
    nextTurn: () => clock.nextTurn(),
    after: (delayMs, callback, keepAlive) => clock.after(delayMs, callback, keepAlive && delayMs < KEEP_ALIVE_MS),
    recheckMs: clock.recheckMs,
  };
}

function noop(): void {}
