import { expect, onTestFinished } from "vitest";
import {
  FileStore,
  type Message,
  type MessageStream,
  type ReadOptions,
  type StoreOptions,
} from "../../../lib/index.js";
import { NatsStore } from "../../../lib/nats/index.js";
import { tempFolder } from "../../support/folders.js";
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

/** A server that is removed when the current test ends. */
export async function ownServer(...args: Parameters<typeof Server.start>) {
  const server = await Server.start(...args);
  onTestFinished(() => server.remove());
  return server;
}

export async function readAll(stream: MessageStream, options?: ReadOptions) {
  const messages: Message[] = [];
  for await (const message of stream.read(options)) messages.push(message);
  return messages;
}

export async function seqsOf(stream: MessageStream, options?: ReadOptions) {
  return (await readAll(stream, options)).map(({ seq }) => seq);
}

export async function textsOf(stream: MessageStream) {
  return (await readAll(stream)).map((message) => message.text());
}

export const range = (first: number, last: number) => Array.from({ length: last - first + 1 }, (_, i) => first + i);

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
