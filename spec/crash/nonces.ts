import crypto from "node:crypto";
import { syncBuiltinESMExports } from "node:module";
import { demand } from "./model/events.js";

/** Runs `work`, and throws if it encrypts twice with one key and nonce. Returns the number of encryptions. */
export async function withUniqueNonces(work: () => Promise<void>) {
  const original = crypto.createCipheriv;
  const pairs = new Set<string>();
  let encryptions = 0;
  crypto.createCipheriv = ((cipher, key, nonce, options) => {
    const keyBytes = key instanceof crypto.KeyObject ? key.export() : key;
    pairs.add([keyBytes, nonce].map((bytes) => Buffer.from(bytes).toString("hex")).join());
    encryptions++;
    return original(cipher, key, nonce, options);
  }) as typeof original;
  syncBuiltinESMExports();
  try {
    await work();
  } finally {
    crypto.createCipheriv = original;
    syncBuiltinESMExports();
  }
  demand(pairs.size === encryptions, () => "a key and nonce pair was used twice");
  return encryptions;
}
