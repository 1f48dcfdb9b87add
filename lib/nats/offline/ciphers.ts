import { createDecipheriv, createHmac } from "node:crypto";
import { xchacha20, xchacha20poly1305 } from "@noble/ciphers/chacha.js";
import { damaged } from "./faults.js";

// A key file. The nonce's length tells the cipher: 24 bytes for XChaCha20, 16 for AES.
//
//   | nonce | sealed seed, 32 | tag, 16 |
const SEED_BYTES = 32;
const TAG_BYTES = 16;
const CHACHA_NONCE_BYTES = 24;
const AES_NONCE_BYTES = 16;

/** The key of one stream or one block. */
export class FileKey {
  readonly #seed: Uint8Array;
  readonly #nonce: Uint8Array;

  private constructor(seed: Uint8Array, nonce: Uint8Array) {
    this.#seed = seed;
    this.#nonce = nonce;
  }

  /** Undefined unless the key file was wrapped with this secret for this context. */
  static unwrap(keyFile: Buffer, file: string, secret: string, context: string): FileKey | undefined {
    const nonceBytes = keyFile.length - SEED_BYTES - TAG_BYTES;
    if (nonceBytes !== CHACHA_NONCE_BYTES && nonceBytes !== AES_NONCE_BYTES) {
      throw damaged(file, `no key file is ${keyFile.length} bytes long`);
    }
    const nonce = keyFile.subarray(0, nonceBytes);
    const seed = open(createHmac("sha256", secret).update(context).digest(), nonce, keyFile.subarray(nonceBytes));
    return seed && new FileKey(seed, nonce);
  }

  /** Opens a file that starts with its own nonce. Undefined if it is not authentic. */
  openWithNonce(sealed: Buffer): Buffer | undefined {
    const { length } = this.#nonce;
    return sealed.length < length ? undefined : open(this.#seed, sealed.subarray(0, length), sealed.subarray(length));
  }

  /** Opens a file sealed under the key file's nonce. Undefined if it is not authentic. */
  open(sealed: Buffer): Buffer | undefined {
    return open(this.#seed, this.#nonce, sealed);
  }

  /** Blocks are under a bare stream cipher; only their records' checksums show damage. */
  decryptBlock(block: Buffer): Buffer {
    if (this.#nonce.length === CHACHA_NONCE_BYTES) return asBuffer(xchacha20(this.#seed, this.#nonce, block));
    return createDecipheriv("aes-256-ctr", this.#seed, this.#nonce).update(block);
  }
}

function open(key: Uint8Array, nonce: Uint8Array, sealed: Buffer): Buffer | undefined {
  try {
    if (nonce.length === CHACHA_NONCE_BYTES) return asBuffer(xchacha20poly1305(key, nonce).decrypt(sealed));
    const decipher = createDecipheriv("aes-256-gcm", key, nonce, { authTagLength: TAG_BYTES });
    decipher.setAuthTag(sealed.subarray(-TAG_BYTES));
    return Buffer.concat([decipher.update(sealed.subarray(0, -TAG_BYTES)), decipher.final()]);
  } catch {
    return undefined;
  }
}

function asBuffer(bytes: Uint8Array): Buffer {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
}
