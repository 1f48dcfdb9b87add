// The exchange that opens a connection. Each side proves that it can write the store's folder, by making a file whose
// name it could not have known before. For an encrypted store, each also proves that it has the store key.
//
//   client  { version, nonce }
//   holder  { version, nonce }
//   client  makes its file, and sends its signature and a `Hello`
//   holder  checks both, makes its file, and sends its signature and a `Welcome`, or a refusal

import { createHash, randomBytes } from "node:crypto";
import { join } from "node:path";
import { isUint8Array } from "node:util/types";
import type { StoreKey } from "../../crypto/store-key.js";
import type { Disk } from "../../disk/disk.js";
import { PROOF_PREFIX } from "../../disk/lock-claim.js";
import { asStoreError, quote, StoreError } from "../../message/errors.js";
import type { Channel, ChannelKeys } from "./channel.js";
import { MessageType, PROTOCOL_VERSION } from "./protocol.js";
import type { Settings } from "./settings.js";
import { decode, encode } from "./values.js";

const NONCE_BYTES = 16;

type Side = "client" | "holder";

/** The socket that a connection was made to, and the key that its store is under. */
export interface Endpoint {
  disk: Disk;
  folder: string;
  socketName: string;
  key: StoreKey | undefined;
}

export interface Hello {
  /** Random for each opener, and the same on each of its connections. */
  client: string;
  /** They are left out by a guest, which takes the store as it finds it. */
  settings?: Settings;
  rejoining: boolean;
  wantsEvents: boolean;
}

export interface Welcome {
  settings: Settings;
}

/** The connection ended, or the other side did not keep to the handshake. Another attempt may fare better. */
export class HandshakeBroken extends Error {}

/** The client's half. It asks for the key once the holder has answered, and throws a StoreError if it refuses. */
export async function greet(
  channel: Channel,
  endpoint: Omit<Endpoint, "key">,
  key: () => Promise<StoreKey | undefined>,
  hello: Hello,
): Promise<Welcome> {
  const nonce = randomBytes(NONCE_BYTES);
  send(channel, { version: PROTOCOL_VERSION, nonce });
  const theirs = await next(channel);
  if (theirs.version !== PROTOCOL_VERSION) throw otherVersion(theirs.version);
  const proofs = new Proofs({ ...endpoint, key: await key() }, nonce, theirs.nonce);
  try {
    send(channel, { signature: await proofs.give("client"), hello });
    const { signature, welcome, refusal } = await next(channel);
    if (refusal instanceof StoreError) throw refusal;
    if (!(await proofs.hasFile("holder")) || !proofs.isSigned("holder", signature)) throw new HandshakeBroken();
    channel.trust(proofs.keysOf("client"));
    return welcome as Welcome;
  } finally {
    await proofs.removeFiles();
  }
}

/** The holder's half. `admit` may throw a StoreError, which the client is then given. */
export async function answer(channel: Channel, endpoint: Endpoint, admit: (hello: Hello) => Welcome): Promise<Hello> {
  const nonce = randomBytes(NONCE_BYTES);
  const theirs = await next(channel);
  send(channel, { version: PROTOCOL_VERSION, nonce });
  // A client of another version is left to read the answer and hang up.
  const { signature, hello } = await next(channel);
  if (theirs.version !== PROTOCOL_VERSION) throw new HandshakeBroken();
  const proofs = new Proofs(endpoint, theirs.nonce, nonce);
  if (!(await proofs.hasFile("client")) || !isHello(hello)) throw new HandshakeBroken();
  try {
    if (!proofs.isSigned("client", signature)) throw wrongKey(endpoint, signature);
    const welcome = admit(hello);
    send(channel, { signature: await proofs.give("holder"), welcome });
  } catch (refusal) {
    if (refusal instanceof StoreError) send(channel, { refusal });
    throw refusal;
  }
  channel.trust(proofs.keysOf("holder"));
  return hello;
}

/** The proofs of one connection. They depend on the socket's name, so that a relay to another socket gains nothing. */
class Proofs {
  readonly #endpoint: Endpoint;
  readonly #nonces: Buffer;

  constructor(endpoint: Endpoint, clientNonce: unknown, holderNonce: unknown) {
    if (!isNonce(clientNonce) || !isNonce(holderNonce)) throw new HandshakeBroken();
    this.#endpoint = endpoint;
    this.#nonces = Buffer.concat([clientNonce, holderNonce]);
  }

  /** Makes this side's file, which is empty so that it fits on a full disk, and returns this side's signature. */
  async give(side: Side): Promise<Buffer | undefined> {
    const { disk, folder, key } = this.#endpoint;
    try {
      await (await disk.open(this.#path(side), "create")).close();
    } catch (error) {
      throw asStoreError(error, `proving the right to write ${quote(folder)}`);
    }
    return key?.sign(this.#statement(side));
  }

  hasFile(side: Side): Promise<boolean> {
    return this.#endpoint.disk.stat(this.#path(side), false).then(Boolean, () => false);
  }

  isSigned(side: Side, signature: unknown): boolean {
    const { key } = this.#endpoint;
    return key ? isUint8Array(signature) && key.signed(this.#statement(side), signature) : signature === undefined;
  }

  /** Files that stay behind do no harm, and the next holder removes them. */
  async removeFiles(): Promise<void> {
    await Promise.allSettled(
      [this.#path("client"), this.#path("holder")].map((path) => this.#endpoint.disk.unlink(path)),
    );
  }

  keysOf(side: Side): ChannelKeys | undefined {
    const { key } = this.#endpoint;
    const from = (sender: Side) => key?.forFile(this.#nonces, `connection/${sender}`);
    const [sending, receiving] = [from(side), from(side === "client" ? "holder" : "client")];
    return sending && receiving && { sending, receiving };
  }

  #statement(side: Side): Buffer {
    return Buffer.concat([Buffer.from(`connection/${side}/${this.#endpoint.socketName}/`), this.#nonces]);
  }

  #path(side: Side): string {
    const digest = createHash("sha256").update(this.#statement(side)).digest("hex");
    return join(this.#endpoint.folder, PROOF_PREFIX + digest.slice(0, 32));
  }
}

function send(channel: Channel, fields: object): void {
  channel.send(MessageType.handshake, 0, encode(fields));
}

function next(channel: Channel): Promise<Record<string, unknown>> {
  return new Promise((resolve, reject) =>
    channel.receive({
      message(type, _call, bytes) {
        if (type !== MessageType.handshake) throw new HandshakeBroken();
        resolve(Object(decode(bytes)));
        channel.receive(undefined);
      },
      closed: () => reject(new HandshakeBroken()),
    }),
  );
}

function isNonce(value: unknown): value is Uint8Array {
  return isUint8Array(value) && value.length === NONCE_BYTES;
}

function isHello(value: unknown): value is Hello {
  const { client } = Object(value);
  return typeof client === "string" && /^[\w-]{1,32}$/.test(client);
}

function otherVersion(version: unknown): StoreError {
  const problem = `The process that holds the store speaks version ${quote(version)} of the sharing protocol`;
  const wayOut = "Use the same release of blkstore in both, or close the other process first.";
  return new StoreError("UNSUPPORTED", `${problem}, and this one speaks version ${PROTOCOL_VERSION}. ${wayOut}`);
}

function wrongKey({ folder }: Endpoint, signature: unknown): StoreError {
  return signature === undefined
    ? new StoreError("KEY_REQUIRED", `${quote(folder)} is encrypted. Open it with its secret.`)
    : new StoreError("WRONG_KEY", `The process that holds ${quote(folder)} has another key. Check the secret.`);
}
