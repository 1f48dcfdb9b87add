// The second process of the smoke test. It answers one request for each line of its standard input.

import { createInterface } from "node:readline";
import { FileStore } from "blkstore";

let store;
let isReading = false;
let reading;

const requests = {
  async open(dir, { cipher, ...options } = {}) {
    store = await FileStore.open(dir, { ...options, encryption: cipher && { key: new Uint8Array(32).fill(7) } });
  },
  async count(name) {
    let count = 0;
    for await (const batch of (await store.stream(name)).read().batches()) count += batch.length;
    return count;
  },
  async append(name, text) {
    return (await (await store.stream(name)).append("s", text)).seq;
  },
  keepReading(name) {
    isReading = true;
    reading = (async () => {
      while (isReading) await requests.count(name);
    })();
    reading.catch(() => {});
  },
  stopReading() {
    isReading = false;
    return reading;
  },
  close: () => store.close(),
};

for await (const line of createInterface({ input: process.stdin })) {
  const [name, ...args] = JSON.parse(line);
  try {
    console.log(JSON.stringify((await requests[name](...args)) ?? "ok"));
  } catch (error) {
    console.log(JSON.stringify(error.code === "LOCKED" ? error.code : error.stack));
  }
}
isReading = false;
