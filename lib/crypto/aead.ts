// Authenticated encryption under one key, with either cipher.

import {
  type CipherGCMTypes,
  createCipheriv,
  createDecipheriv,
  getCiphers,
  type KeyObject,
  randomFillSync,
} from "node:crypto";
import type { Cipher } from "../api/store.js";
import { StoreError } from "../message/errors.js";
import { loadPackage } from "../util/packages.js";

export const CIPHERS: readonly Cipher[] = ["aes-256-gcm", "chacha20-poly1305"];

const NONCE_BYTES = 12;
// Always passed to node:crypto, which otherwise accepts a tag as short as four bytes.
const TAG_BYTES = 16;
export const AEAD_OVERHEAD = NONCE_BYTES + TAG_BYTES;

type ChaCha = typeof import("@noble/ciphers/chacha.js").chacha20poly1305;

let runtimeHasChaCha: boolean | undefined;

/** Returns ChaCha20-Poly1305 in JavaScript where node:crypto lacks it, as it does in Bun. */
function chaChaInJavaScript(): ChaCha | undefined {
  runtimeHasChaCha ??= getCiphers().includes("chacha20-poly1305");
  if (runtimeHasChaCha) return undefined;
  try {
    return loadPackage<{ chacha20poly1305: ChaCha }>("@noble/ciphers/chacha.js").chacha20poly1305;
  } catch (cause) {
    const wayOut = 'Run "npm install @noble/ciphers" beside the program or its bundle, or use aes-256-gcm.';
    throw new StoreError("UNSUPPORTED", `This runtime has no chacha20-poly1305. ${wayOut}`, { cause });
  }
}

/** One key's authenticated encryption. Sealed bytes are: nonce, ciphertext, tag. */
export class Aead {
  readonly #cipher: CipherGCMTypes;
  readonly #key: KeyObject;
  readonly #chaCha: ChaCha | undefined;

  constructor(cipher: Cipher, key: KeyObject) {
    // Both ciphers take the same calls; the typings just overload them apart.
    this.#cipher = cipher as CipherGCMTypes;
    this.#key = key;
    this.#chaCha = cipher === "chacha20-poly1305" ? chaChaInJavaScript() : undefined;
  }

  /** Returns the sealed bytes in pieces. Nonces are random, since a position recurs after a trim or a restore. */
  seal(parts: readonly Uint8Array[], boundTo: Uint8Array): Uint8Array[] {
    const nonce = randomFillSync(Buffer.allocUnsafe(NONCE_BYTES));
    if (this.#chaCha) return [nonce, this.#chaCha(this.#key.export(), nonce, boundTo).encrypt(Buffer.concat(parts))];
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
    if (this.#chaCha) {
      const cipher = this.#chaCha(this.#key.export(), nonce, boundTo);
      return ifAuthentic(() => Buffer.from(cipher.decrypt(sealed.subarray(NONCE_BYTES))));
    }
    const decipher = createDecipheriv(this.#cipher, this.#key, nonce, { authTagLength: TAG_BYTES });
    decipher.setAAD(boundTo);
    decipher.setAuthTag(sealed.subarray(-TAG_BYTES));
    const plain = decipher.update(sealed.subarray(NONCE_BYTES, -TAG_BYTES));
    return ifAuthentic(() => decipher.final()) && plain;
  }
}

/** Both implementations throw if the tag does not match. */
function ifAuthentic(decrypt: () => Buffer): Buffer | undefined {
  try {
    return decrypt();
  } catch {
    return undefined;
  }
}
