import { type CipherGCMTypes, createCipheriv, createDecipheriv, type KeyObject, randomFillSync } from "node:crypto";
import type { Cipher } from "../api/store.js";

export const CIPHERS: readonly Cipher[] = ["aes-256-gcm", "chacha20-poly1305"];

const NONCE_BYTES = 12;
// Always passed to node:crypto, which otherwise accepts a tag as short as four bytes.
const TAG_BYTES = 16;
export const AEAD_OVERHEAD = NONCE_BYTES + TAG_BYTES;

/** One key's authenticated encryption. Sealed bytes are: nonce, ciphertext, tag. */
export class Aead {
  readonly #cipher: CipherGCMTypes;
  readonly #key: KeyObject;

  constructor(cipher: Cipher, key: KeyObject) {
    // Both ciphers take the same calls; the typings just overload them apart.
    this.#cipher = cipher as CipherGCMTypes;
    this.#key = key;
  }

  /** Returns the sealed bytes in pieces. Nonces are random, since a position recurs after a trim or a restore. */
  seal(parts: readonly Uint8Array[], boundTo: Uint8Array): Uint8Array[] {
    const nonce = randomFillSync(Buffer.allocUnsafe(NONCE_BYTES));
    const cipher = createCipheriv(this.#cipher, this.#key, nonce, { authTagLength: TAG_BYTES });
    cipher.setAAD(boundTo);
    const sealed = parts.map((part) => cipher.update(part));
    cipher.final();
    return [nonce, ...sealed, cipher.getAuthTag()];
  }

  /** Undefined unless the bytes are authentic. */
  open(sealed: Uint8Array, boundTo: Uint8Array): Buffer | undefined {
    if (sealed.length < AEAD_OVERHEAD) return undefined;
    const nonce = sealed.subarray(0, NONCE_BYTES);
    const decipher = createDecipheriv(this.#cipher, this.#key, nonce, { authTagLength: TAG_BYTES });
    decipher.setAAD(boundTo);
    decipher.setAuthTag(sealed.subarray(-TAG_BYTES));
    const plain = decipher.update(sealed.subarray(NONCE_BYTES, -TAG_BYTES));
    try {
      decipher.final();
      return plain;
    } catch {
      return undefined;
    }
  }
}
