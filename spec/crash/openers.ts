// Which process has the store open in which role, and with which secret.

import type { Encryption, StoreOptions } from "../../lib/api/store.js";
import { FileStore, StoreError } from "../../lib/index.js";
// Loading these on demand takes real time, which would make the course of a history depend on more than its seed.
import "../../lib/fields/index.js";
import "../../lib/shared/shared-store.js";
import type { Application } from "./application.js";
import { demand } from "./model/events.js";
import type { Process } from "./process.js";

export const FOLDER = "/store";
const INTERVAL_MS = 50;

export const isWrongSecret = (error: unknown) =>
  error instanceof StoreError && /^(WRONG_KEY|KEY_REQUIRED|INVALID_\w+)$/.test(error.code);

export class Openers {
  readonly #app: Application;
  readonly #stores = new WeakMap<Process, FileStore>();

  constructor(app: Application) {
    this.#app = app;
  }

  storeOf(process: Process) {
    return this.#stores.get(process) as FileStore;
  }

  /** Opens the store in the writer, unless that has taken it over, and in a client if the store is shared. */
  async open() {
    const app = this.#app;
    const { machine } = app;
    const { writer } = machine;
    machine.actor = writer;
    // Only once this is answered is it sure that a client has taken over, and that a newcomer cannot get ahead of it.
    if (this.#stores.has(writer)) await app.persist(() => this.storeOf(writer).streamNames());
    if (app.nextEncryption) await this.#findSecret(app.nextEncryption);
    if (!this.#stores.has(writer)) this.#stores.set(writer, await app.persist(() => this.#openIn(writer)));
    if (!app.history.role || machine.client) return;
    const client = machine.spawn();
    try {
      this.#stores.set(client, await app.persist(() => this.#openIn(client)));
    } catch (error) {
      // Half open, it would take the lock that the writer has left.
      client.kill();
      throw error;
    }
    machine.client = client;
  }

  /** The read-only process, which stays open from its first use on. */
  async reader() {
    const { machine, encryption } = this.#app;
    if (machine.reader) return machine.reader;
    const reader = machine.spawn();
    machine.reader = reader;
    const opening = this.#openIn(reader, encryption, { readOnly: true });
    this.#stores.set(reader, await reader.call(opening));
    return reader;
  }

  async close(process: Process) {
    const store = this.storeOf(process);
    this.#stores.delete(process);
    await process.call(store.close());
  }

  async closeClient() {
    const { machine } = this.#app;
    const { client, writer } = machine;
    if (!client) return;
    [machine.client, machine.actor] = [undefined, writer];
    await writer.call(this.close(client)).finally(() => client.kill());
  }

  async closeReader() {
    const { machine } = this.#app;
    if (machine.reader) await this.close(machine.reader);
    machine.reader = undefined;
  }

  #openIn(process: Process, encryption = this.#app.encryption, options?: StoreOptions) {
    const app = this.#app;
    const { role, syncMode, cacheBytes, keyMapBytes, busyCommits } = app.history;
    return FileStore.open(
      FOLDER,
      {
        sync: syncMode === "interval" ? { intervalMs: INTERVAL_MS } : syncMode,
        shared: role !== undefined,
        cacheBytes,
        maxDiskBytes: app.maxDiskBytes,
        encryption,
        onEvent: (event) => process.isDead || app.hear(event),
        ...options,
      },
      { ...process.dependencies, keyMapBytes, busyCommits },
    );
  }

  /** After a change of secret was cut short, exactly one of the two opens the store. */
  async #findSecret(next: Encryption) {
    const app = this.#app;
    const { writer } = app.machine;
    // Closing would cut short a backup that this process began as a client.
    await app.backups.finish();
    if (this.#stores.has(writer)) await app.persist(() => this.storeOf(writer).close());
    this.#stores.delete(writer);
    const opens = async (encryption: Encryption | undefined) => {
      try {
        const store = await app.persist(() => this.#openIn(writer, encryption));
        await app.persist(() => store.close());
        return true;
      } catch (error) {
        if (isWrongSecret(error)) return false;
        throw error;
      }
    };
    const wasPlain = !app.encryption;
    const byOld = await opens(app.encryption);
    // A plain store with nothing in it takes any secret.
    const byNew = !(byOld && wasPlain) && (await opens(next));
    demand(byOld !== byNew, () => `${byOld ? "both secrets open" : "neither secret opens"} the store`);
    this.#stores.set(writer, await app.persist(() => this.#openIn(writer, byNew ? next : app.encryption)));
    if (byNew && wasPlain) await app.persist(() => app.store.encrypt(next));
    if (byNew) app.encryption = next;
    app.nextEncryption = undefined;
  }
}
