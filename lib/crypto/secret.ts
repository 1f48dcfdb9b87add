import { createSecretKey, hkdfSync, randomBytes, scrypt } from "node:crypto";
import { isUint8Array } from "node:util/types";
import type { Cipher, Encryption, Secret } from "../api/store.js";
import { quote, StoreError } from "../message/errors.js";
import { Aead, CIPHERS } from "./aead.js";
import { KEY_BYTES, SALT_BYTES, StoreKey } from "./store-key.js";

export const KDFS = ["hkdf-sha256", "scrypt-32768-8-3"] as const;

/** The store key as it is kept on disk, under the user's secret. Bytes are in base64. */
export interface WrappedKey {
  cipher: Cipher;
  kdf: (typeof KDFS)[number];
  salt: string;
  wrappedKey: string;
}

// 32 MiB of memory three times over: as strong as one pass of 128 MiB, without the footprint.
const SCRYPT = { N: 32768, r: 8, p: 3, maxmem: 64 * 1024 * 1024 };

/** Checks a secret and returns a private copy. Errors never show its value. */
export function checkSecret(given: unknown): Encryption {
  const refuse = (problem: string): StoreError => new StoreError("INVALID_ARGUMENT", `Invalid secret: ${problem}.`);
  if (typeof given !== "object" || given === null || ArrayBuffer.isView(given))
    throw refuse("pass { key } or { passphrase }");
  const { key, passphrase, cipher, ...others } = given as Record<string, unknown>;
  const [unknown] = Object.keys(others);
  if (unknown !== undefined) throw refuse(`unknown field ${quote(unknown)}; pass key or passphrase`);

  if (cipher !== undefined && !CIPHERS.includes(cipher as Cipher))
    throw refuse(`cipher must be ${CIPHERS.join(" or ")}`);
  if ((key === undefined) === (passphrase === undefined)) throw refuse("pass exactly one of key and passphrase");
  if (key === undefined) {
    if (typeof passphrase !== "string" || passphrase === "")
      throw refuse("passphrase must be a string that is not empty");
    return { passphrase, cipher: cipher as Cipher | undefined };
  }
  if (!isUint8Array(key) || key.length !== KEY_BYTES) {
    throw refuse(`key must be a Uint8Array of exactly ${KEY_BYTES} bytes; for text, use passphrase`);
  }
  return { key: Uint8Array.from(key), cipher: cipher as Cipher | undefined };
}

export async function wrapKey(key: StoreKey, secret: Secret): Promise<WrappedKey> {
  const salt = randomBytes(SALT_BYTES);
  const wrapper = await wrapperFor(secret, key.cipher, salt);
  const wrappedKey = key.wrapWith(wrapper, Buffer.from(key.cipher)).toString("base64");
  return { cipher: key.cipher, kdf: kdfFor(secret), salt: salt.toString("base64"), wrappedKey };
}

/** Undefined if this is not the secret that wrapped it. */
export async function unwrapKey(wrapped: WrappedKey, secret: Secret): Promise<StoreKey | undefined> {
  if (wrapped.kdf !== kdfFor(secret)) return undefined;
  const wrapper = await wrapperFor(secret, wrapped.cipher, Buffer.from(wrapped.salt, "base64"));
  const bytes = wrapper.open(Buffer.from(wrapped.wrappedKey, "base64"), Buffer.from(wrapped.cipher));
  return bytes && new StoreKey(wrapped.cipher, bytes);
}

function kdfFor(secret: Secret): WrappedKey["kdf"] {
  return "key" in secret ? "hkdf-sha256" : "scrypt-32768-8-3";
}

async function wrapperFor(secret: Secret, cipher: Cipher, salt: Uint8Array): Promise<Aead> {
  const bytes =
    "key" in secret
      ? new Uint8Array(hkdfSync("sha256", secret.key, salt, "blkstore/1/wrap", KEY_BYTES))
      : await stretch(secret.passphrase, salt);
  return new Aead(cipher, createSecretKey(bytes));
}

function stretch(passphrase: string, salt: Uint8Array): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    // Normalised, because keyboards differ in how they compose an accent.
    scrypt(passphrase.normalize("NFC"), salt, KEY_BYTES, SCRYPT, (error, key) =>
      error ? reject(error) : resolve(key),
    );
  });
}
