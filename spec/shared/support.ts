// Opens shared stores for tests, and cuts their connections.

import { onTestFinished } from "vitest";
import { nodeTransport } from "../../lib/disk/node-transport.js";
import { FileStore } from "../../lib/index.js";
import { tempFolder } from "../support/folders.js";

/** A shared opener that is closed when the current test ends. */
export async function openShared(folder, options = {}, dependencies = {}) {
  const store = await FileStore.open(folder, { shared: true, ...options }, dependencies);
  onTestFinished(() => store.close());
  return store;
}

/** A holder and a client of one new store. */
export async function pair(options = {}, folder = tempFolder()) {
  const holder = await openShared(folder, options);
  return { folder, holder, client: await openShared(folder, options) };
}

/** The real transport, with the sockets that it has connected and the bytes that have crossed them. */
export function tappedTransport() {
  const tap = { ...nodeTransport, sockets: [], crossed: [] };
  tap.connect = async (folder, name) => {
    const socket = await nodeTransport.connect(folder, name);
    if (!socket) return undefined;
    const [start, write] = [socket.start.bind(socket), socket.write.bind(socket)];
    const note = (bytes) => tap.crossed.push(Buffer.from(bytes));
    socket.start = (events) => start({ ...events, data: (bytes) => note(bytes) && events.data(bytes) });
    socket.write = (bytes) => note(bytes) && write(bytes);
    tap.sockets.push(socket);
    return socket;
  };
  return tap;
}
