import { createHmac, createSecretKey, hkdfSync, type KeyObject, randomBytes, timingSafeEqual } from "node:crypto";
import type { Cipher } from "../api/store.js";
import { Aead } from "./aead.js";

export const KEY_BYTES = 32;
export const SALT_BYTES = 16;
const SIGNATURE_BYTES = 16;

/** The random key from which every file's key is derived. It never encrypts anything itself. */
export class StoreKey {
  readonly cipher: Cipher;
  readonly #key: KeyObject;
  readonly #signingKey: KeyObject;

  constructor(cipher: Cipher, bytes: Uint8Array = randomBytes(KEY_BYTES)) {
    this.cipher = cipher;
    this.#key = createSecretKey(bytes);
    this.#signingKey = this.#derive(new Uint8Array(), "signing");
  }

  /** `context` says whose file it is, so that bytes moved to another do not open. */
  forFile(salt: Uint8Array, context: string): Aead {
    return new Aead(this.cipher, this.#derive(salt, `file/${context}`));
  }

  /** Authenticates bytes that have to stay in clear. */
  sign(bytes: Uint8Array): Buffer {
    return createHmac("sha256", this.#signingKey).update(bytes).digest().subarray(0, SIGNATURE_BYTES);
  }

  signed(bytes: Uint8Array, signature: Uint8Array): boolean {
    return signature.length === SIGNATURE_BYTES && timingSafeEqual(this.sign(bytes), signature);
  }

  wrapWith(wrapper: Aead, boundTo: Uint8Array): Buffer {
    return Buffer.concat(wrapper.seal([this.#key.export()], boundTo));
  }

  #derive(salt: Uint8Array, purpose: string): KeyObject {
    return createSecretKey(new Uint8Array(hkdfSync("sha256", this.#key, salt, `blkstore/1/${purpose}`, KEY_BYTES)));
  }
}

/** How a store's files are protected just now. It changes when a store is encrypted in place. */
export interface Protection {
  key?: StoreKey;
  /** False once a store is wholly encrypted: a plain file could then be anyone's. */
  acceptsPlain: boolean;
}
