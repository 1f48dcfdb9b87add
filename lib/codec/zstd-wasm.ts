// zstd through WebAssembly, for the versions of Node whose zlib lacks it.
//
// @bokuweb/zstd-wasm is synchronous, and its high levels take a quarter of a second over one piece.
// Only its quick levels run on this thread; the rest go to a worker.

import type { Worker } from "node:worker_threads";
import { StoreError } from "../message/errors.js";
import { findPackage, loadOwnCopy } from "../util/packages.js";
import type { Zstd } from "./compressor.js";

const PACKAGE = "@bokuweb/zstd-wasm";
const HIGHEST_QUICK_LEVEL = 3;

// The worker uses only dynamic imports, because NODE_OPTIONS can decide whether it runs as a script or as a module.
const WORKER_SOURCE = `(async () => {
  const { parentPort, workerData: file } = await import("node:worker_threads");
  const zstd = (await import("node:module")).createRequire(file)(file);
  await zstd.init();
  parentPort.on("message", ({ plain, level }) => parentPort.postMessage(zstd.compress(plain, level)));
})()`;

export async function loadWasmZstd(): Promise<Zstd> {
  // After a second `init`, by the application or another copy of blkstore, the package compresses everything to zeros.
  const zstd = loadOwnCopy<typeof import("@bokuweb/zstd-wasm")>(PACKAGE);
  await zstd.init();
  const worker = new ZstdWorker();
  return {
    compress: (plain, level) =>
      level <= HIGHEST_QUICK_LEVEL ? zstd.compress(plain, level) : worker.compress(plain, level),
    decompress: (frame) => zstd.decompress(frame),
  };
}

/** A worker thread that starts on first use, and holds the process open only while it has work. */
class ZstdWorker {
  private thread?: Worker;
  private readonly waiting: { resolve(frame: Uint8Array): void; reject(error: Error): void }[] = [];

  compress(plain: Uint8Array, level: number): Promise<Uint8Array> {
    return new Promise((resolve, reject) => {
      this.thread ??= this.start();
      // Posting a view would clone the whole buffer behind it.
      const copy = new Uint8Array(plain);
      this.thread.postMessage({ plain: copy, level }, [copy.buffer]);
      this.thread.ref();
      this.waiting.push({ resolve, reject });
    });
  }

  private start(): Worker {
    // Bundlers take the argument of a `Worker` that is imported in the usual way for a file to bundle.
    const threads = process.getBuiltinModule("node:worker_threads");
    const thread = new threads.Worker(WORKER_SOURCE, { eval: true, workerData: findPackage(PACKAGE), execArgv: [] });
    thread.on("message", (frame: Uint8Array) => {
      this.waiting.shift()?.resolve(frame);
      if (this.waiting.length === 0) thread.unref();
    });
    thread.on("error", (cause) => {
      this.thread = undefined;
      const wayOut = `Use a level up to ${HIGHEST_QUICK_LEVEL}, or Node 22.15 or later.`;
      const error = new StoreError("UNSUPPORTED", `The worker thread for zstd failed. ${wayOut}`, { cause });
      for (const { reject } of this.waiting.splice(0)) reject(error);
    });
    return thread;
  }
}
