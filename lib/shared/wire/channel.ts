// Sends and receives messages on a socket. The messages of one tick share a write, and are encrypted if the store is.
//
// A write is a u32 length and a body. The body is a run of messages, each a type, a call's number and a value's bytes.

import type { Aead } from "../../crypto/aead.js";
import type { Socket } from "../../disk/transport.js";
import { ByteReader, ByteWriter, malformed } from "../../util/bytes.js";
import { MAX_VALUE_BYTES } from "./protocol.js";

const LENGTH_BYTES = 4;
/** A write goes out at this size without waiting for the tick to end, so that both sides work at once. */
const WRITE_BYTES = 32 * 1024;
/** A message of this size ends its write, so that its bytes need not be copied. */
const UNCOPIED_BYTES = 16 * 1024;
/** The most that a stranger can make the other side hold. */
const MAX_HANDSHAKE_BYTES = 4096;
const MAX_BODY_BYTES = MAX_VALUE_BYTES + 4 * WRITE_BYTES;
const NO_BYTES = Buffer.alloc(0);
const RESOLVED = Promise.resolve();

export interface Receiver {
  /** If this throws, the channel closes. */
  message(type: number, call: number, bytes: Buffer): void;
  /** The other side has taken some of the unsent bytes. */
  sent?(): void;
  /** Every message that had begun to arrive has been handed over. */
  caughtUp?(): void;
  closed(): void;
}

/** One key for each direction, so that no write can be sent back to its sender. */
export interface ChannelKeys {
  sending: Aead;
  receiving: Aead;
}

/** Any bytes that break the format close the channel, and do nothing else. */
export class Channel {
  readonly #socket: Socket;
  #receiver: Receiver | undefined;
  #isClosed = false;
  #isPaused = false;
  #maxBodyBytes = MAX_HANDSHAKE_BYTES;
  #keys: ChannelKeys | undefined;
  /** Each write is bound to its number, so that none can be dropped, repeated or moved unnoticed. */
  #writesSent = 0;
  #writesReceived = 0;
  #outgoing: ByteWriter | undefined;
  #incoming: Buffer[] = [];
  #incomingBytes = 0;
  /** The length of the body that is arriving, once that is known. */
  #bodyBytes: number | undefined;
  #body = new ByteReader(NO_BYTES);

  constructor(socket: Socket) {
    this.#socket = socket;
    socket.start({
      data: (bytes) => {
        this.#incoming.push(bytes);
        this.#incomingBytes += bytes.length;
        if (this.#receiver && !this.#isPaused) this.#deliver();
        else socket.pause();
      },
      sent: () => this.#receiver?.sent?.(),
      closed: () => this.close(),
    });
  }

  get unsentBytes(): number {
    return this.#socket.unsentBytes + (this.#outgoing?.length ?? 0);
  }

  /** Whether messages are held back, or one has arrived only in part. */
  get isBehind(): boolean {
    return this.#isPaused || this.#incomingBytes > 0 || this.#bodyBytes !== undefined;
  }

  /** Gives the messages from now on to this receiver. With none, they wait. */
  receive(receiver: Receiver | undefined): void {
    this.#receiver = receiver;
    if (this.#isClosed) receiver?.closed();
    else if (receiver) this.resume();
  }

  /** Ends the handshake: messages may now be large, and with keys they are encrypted. */
  trust(keys: ChannelKeys | undefined): void {
    this.flush();
    this.#maxBodyBytes = MAX_BODY_BYTES;
    this.#keys = keys;
  }

  /** The message's bytes are `head`, if there is one, and then `bytes`, which must not change until they are read. */
  send(type: number, call: number, bytes: Uint8Array = NO_BYTES, head: readonly number[] = []): void {
    if (this.#isClosed) return;
    const isCopied = bytes.length < UNCOPIED_BYTES;
    if (!this.#outgoing) {
      this.#outgoing = new ByteWriter((isCopied ? bytes.length : 0) + 128).zeros(LENGTH_BYTES);
      void RESOLVED.then(() => this.flush());
    }
    const outgoing = this.#outgoing;
    let length = bytes.length;
    for (const value of head) length += varintBytes(value);
    outgoing.u8(type).varint(call).varint(length);
    for (const value of head) outgoing.varint(value);
    if (!isCopied) this.flush(bytes);
    else if (outgoing.bytes(bytes).length >= WRITE_BYTES) this.flush();
  }

  /** Writes the messages that wait. `tail` is the rest of the last one. */
  flush(tail: Uint8Array = NO_BYTES): void {
    const bytes = this.#outgoing?.finish();
    this.#outgoing = undefined;
    if (!bytes) return;
    if (this.#keys) {
      const boundTo = Buffer.from(String(this.#writesSent++));
      const sealed = this.#keys.sending.seal([bytes.subarray(LENGTH_BYTES), tail], boundTo);
      this.#write(Buffer.concat([bytes.subarray(0, LENGTH_BYTES), ...sealed]), NO_BYTES);
    } else this.#write(bytes, tail);
  }

  /** Holds back further messages. The socket is soon left unread, which makes the other side wait. */
  pause(): void {
    this.#isPaused = true;
  }

  resume(): void {
    this.#isPaused = false;
    this.#socket.resume();
    this.#deliver();
  }

  close(): void {
    if (this.#isClosed) return;
    this.flush();
    this.#isClosed = true;
    this.#incoming = [];
    this.#socket.close();
    this.#receiver?.closed();
  }

  #write(head: Buffer, tail: Uint8Array): void {
    head.writeUInt32LE(head.length + tail.length - LENGTH_BYTES);
    this.#socket.write(head);
    if (tail.length > 0) this.#socket.write(tail);
  }

  #deliver(): void {
    try {
      while (this.#receiver && !this.#isPaused && !this.#isClosed) {
        const body = this.#body;
        if (!body.done) this.#receiver.message(body.u8(), body.varint(), body.take(body.varint()));
        else if (!this.#nextBody()) break;
      }
      if (!this.isBehind) this.#receiver?.caughtUp?.();
    } catch {
      this.close();
    }
  }

  /** Returns false if more bytes are needed. Memory is taken as bytes arrive, never on the word of a length. */
  #nextBody(): boolean {
    if (this.#bodyBytes === undefined) {
      if (this.#incomingBytes < LENGTH_BYTES) return false;
      this.#bodyBytes = this.#take(LENGTH_BYTES).readUInt32LE();
      if (this.#bodyBytes === 0 || this.#bodyBytes > this.#maxBodyBytes) throw malformed("a length is out of range");
    }
    if (this.#incomingBytes < this.#bodyBytes) return false;
    const bytes = this.#take(this.#bodyBytes);
    const body = this.#keys ? this.#keys.receiving.open(bytes, Buffer.from(String(this.#writesReceived++))) : bytes;
    if (!body) throw malformed("a write is not authentic");
    this.#bodyBytes = undefined;
    this.#body = new ByteReader(body);
    return true;
  }

  #take(length: number): Buffer {
    let [count, covered] = [0, 0];
    while (covered < length) covered += this.#incoming[count++].length;
    const parts = this.#incoming.splice(0, count);
    const last = parts[count - 1];
    if (covered > length) this.#incoming.unshift(last.subarray(last.length - (covered - length)));
    this.#incomingBytes -= length;
    return count === 1 ? last.subarray(0, length) : Buffer.concat(parts, length);
  }
}

function varintBytes(value: number): number {
  let bytes = 1;
  for (let limit = 128; value >= limit; limit *= 128) bytes++;
  return bytes;
}
