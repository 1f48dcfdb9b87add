// Lends out instances of the codec's WebAssembly. Work that pauses for the event loop has one to itself.

import { StoreError } from "../message/errors.js";
import { BINARY } from "./binary.js";

interface Exports {
  memory: { buffer: ArrayBuffer };
  allocate(bytes: number): number;
  freeAll(): void;

  beginEncoding(bytes: number, delimiter: number): void;
  scanMessage(start: number, end: number, subject: number): void;
  bytesInTemplates(): number;
  endScanning(): number;
  valuesIn(column: number): number;
  writeColumn(column: number): void;
  gatherStreams(): number;
  bytesInStreams(): number;
  bytesInText(): number;

  beginDecoding(start: number, end: number, subjects: number, bytes: number): number;
  passMessages(count: number): void;
  buildMessages(count: number): number;
}

// Node's own types leave this global out.
declare const WebAssembly: {
  Module: new (binary: Uint8Array) => object;
  Instance: new (module: object) => { exports: Exports };
  RuntimeError: new () => Error;
};

let compiled: object | undefined;
/** An instance's memory never shrinks, so the garbage collector may take one that is not in use. */
let idle: WeakRef<Engine> | undefined;

export class Engine {
  readonly wasm: Exports;

  constructor() {
    try {
      compiled ??= new WebAssembly.Module(Buffer.from(BINARY, "base64"));
      this.wasm = new WebAssembly.Instance(compiled).exports;
    } catch (cause) {
      const wayOut = "Run Node without --jitless and without a limit on address space.";
      const problem = "The fields codec needs WebAssembly with SIMD, which did not start.";
      throw new StoreError("UNSUPPORTED", `${problem} ${wayOut}`, { cause });
    }
  }

  /** Copies bytes in, and returns their address. */
  load({ buffer, byteOffset, byteLength }: ArrayBufferView): number {
    const start = this.wasm.allocate(byteLength);
    this.view(start, byteLength).set(new Uint8Array(buffer, byteOffset, byteLength));
    return start;
  }

  /** The view is good only until the next call of the WebAssembly. */
  view(start: number, length: number): Buffer {
    return Buffer.from(this.wasm.memory.buffer, start, length);
  }
}

export async function withEngine<T>(work: (engine: Engine) => Promise<T>): Promise<T> {
  const engine = idle?.deref() ?? new Engine();
  idle = undefined;
  const result = await work(engine);
  engine.wasm.freeAll();
  idle = new WeakRef(engine);
  return result;
}

/** Whether the WebAssembly stopped because one of its checks failed. */
export function isTrap(error: unknown): boolean {
  return error instanceof WebAssembly.RuntimeError;
}
