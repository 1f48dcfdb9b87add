import { expect, onTestFinished } from "vitest";
import { FileStore, type MessageStream, type ReadOptions, type StoreOptions } from "../../../lib/index.js";
import { NatsStore } from "../../../lib/nats/index.js";
import { tempFolder } from "../../support/folders.js";
import { collect, range } from "../../support/stores.js";
import { Server } from "./servers.js";

/** A store that is closed when the current test ends. */
export async function localStore(options?: StoreOptions, folder = tempFolder()) {
  const store = await FileStore.open(folder, options);
  onTestFinished(() => store.close());
  return store;
}

/** A connection that is closed when the current test ends. */
export async function clusterStore(servers: Server | Server[], options = {}) {
  const urls = [servers].flat().map((server) => server.url);
  const store = await NatsStore.connect({ servers: urls, reconnectTimeWait: 50, ...options });
  onTestFinished(() => store.close());
  return store;
}

/** The same, on servers that earlier tests have used. */
export async function emptyClusterStore(...args: Parameters<typeof clusterStore>) {
  const store = await clusterStore(...args);
  for (const name of await store.streamNames()) await store.deleteStream(name);
  return store;
}

/** The official client's connection, which is closed when the current test ends. */
export async function officialClient(server: Server, options = {}) {
  const nats = await server.connect(options);
  onTestFinished(() => nats.close());
  return nats;
}

/** A server that is removed when the current test ends. */
export async function ownServer(...args: Parameters<typeof Server.start>) {
  const server = await Server.start(...args);
  onTestFinished(() => server.remove());
  return server;
}

export const readAll = (stream: MessageStream, options?: ReadOptions) => collect(stream.read(options));

/** Appends the numbers from 1 up as text, on the subjects in turn. */
export async function fill(stream: MessageStream, count: number, subjects = ["a"]) {
  await Promise.all(range(1, count).map((n) => stream.append(subjects[(n - 1) % subjects.length], String(n))));
}

/** Matches a StoreError. */
export const failure = (code: string, message: RegExp = /./) => ({
  name: "StoreError",
  code,
  message: expect.stringMatching(message),
});
