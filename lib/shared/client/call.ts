// One call of an opener's, from when it is made until it is answered.

import { borrow } from "../../disk/buffers.js";
import { METHODS, type MethodKind, type Request } from "../wire/protocol.js";
import { encode, KEPT_BUFFER_BYTES, type LiveArguments } from "../wire/values.js";

const CALL_OVERHEAD_BYTES = 512;
/** A call of this size lies in a borrowed buffer, since a stream of new ones would keep the garbage collector busy. */
const BORROWED_BYTES = 8 * 1024;

export class Call implements LiveArguments {
  readonly id: number;
  readonly kind: MethodKind;
  readonly bytes: Buffer;
  /** How many of the application's calls it carries, which is more than one for a run of appends. */
  readonly count: number;
  /** The memory that it takes until it ends. */
  readonly weight: number;
  callbacks: LiveArguments["callbacks"];
  /** Its number among the stamped calls, or 0. A run has a number for each append, and this is the first. */
  stamp = 0;
  /** When it was first sent, if it has been. */
  sentAt: number | undefined;
  /** Its caller has had the outcome, or has stopped waiting for it. */
  hasEnded = false;
  resolve: (result: never) => void = ignore;
  reject: (error: unknown) => void = ignore;

  constructor(id: number, request: Request, count = 1) {
    this.id = id;
    this.kind = METHODS[request[0]];
    this.bytes = encode(request, this, allocate);
    this.count = count;
    const { length, buffer } = this.bytes;
    const isBorrowed = length >= BORROWED_BYTES && length <= KEPT_BUFFER_BYTES;
    this.weight = (isBorrowed ? buffer.byteLength : length) + count * CALL_OVERHEAD_BYTES;
  }

  get changesStore(): boolean {
    return this.kind === "stamped" || this.kind === "barrier";
  }
}

function allocate(length: number): Buffer {
  return length < BORROWED_BYTES ? Buffer.allocUnsafe(length) : borrow(length);
}

function ignore(): void {}
