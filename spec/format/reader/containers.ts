// Reads what surrounds the records: the JSON files, keys, headers, envelopes and a sealed block's trailer.

import assert from "node:assert/strict";
import { createDecipheriv, createHmac, hkdfSync, scryptSync } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { crc32 } from "node:zlib";

const CIPHERS = [undefined, "aes-256-gcm", "chacha20-poly1305"];
const KINDS = [undefined, "active", "sealed", "checkpoint", "journal"];
export const POSITION = "index lastIndex generation firstSeq lastSeq lastTime floor gapSeq previousLength".split(" ");
export const HEADER = 132;
export const PAGE = 4096;
const TRAILER = 156;
const NOTHING = Buffer.alloc(0);

const base64 = (text) => Buffer.from(text, "base64");
const hkdf = (key, salt, info) => Buffer.from(hkdfSync("sha256", key, salt, info, 32));

function unseal(cipher, key, sealed, associated) {
  const decipher = createDecipheriv(cipher, key, sealed.subarray(0, 12), { authTagLength: 16 });
  decipher.setAAD(associated);
  decipher.setAuthTag(sealed.subarray(-16));
  return Buffer.concat([decipher.update(sealed.subarray(12, -16)), decipher.final()]);
}

function readDocument(path) {
  const text = readFileSync(path, "utf8");
  assert.equal(readFileSync(`${path}.copy`, "utf8"), text);
  // On the text, as a reader in a language with another JSON writer would have to.
  const compact = text.replace(/("(?:[^"\\]|\\.)*")|\s/g, "$1").replace(/,"checksum":\d+}$/, "}");
  const document = JSON.parse(text);
  assert.equal(document.checksum, crc32(compact));
  assert.ok([1, 2, 3].includes(document.format));
  return document;
}

/** What `store.json` gives for the secret; undefined for a plain store. */
export function readKeys(dir, secret) {
  const { store, encryption } = readDocument(join(dir, "store.json"));
  assert.equal(store, "blkstore");
  if (!encryption) return undefined;
  const { cipher, kdf, salt, wrappedKey, converting, signature } = encryption;
  const wrappingKey = {
    "hkdf-sha256": () => hkdf(secret.key, base64(salt), "blkstore/1/wrap"),
    "scrypt-32768-8-3": () =>
      scryptSync(secret.passphrase.normalize("NFC"), base64(salt), 32, { N: 32768, r: 8, p: 3, maxmem: 2 ** 26 }),
  }[kdf]();
  const storeKey = unseal(cipher, wrappingKey, base64(wrappedKey), Buffer.from(cipher));
  const signingKey = hkdf(storeKey, NOTHING, "blkstore/1/signing");
  const sign = (bytes) => createHmac("sha256", signingKey).update(bytes).digest().subarray(0, 16);
  assert.deepEqual(base64(signature), sign(converting ? "converting" : "encrypted"));
  const open = (fileSalt, context, sealed, associated) =>
    unseal(cipher, hkdf(storeKey, fileSalt, `blkstore/1/file/${context}`), sealed, associated);
  return { cipher, storeKey, sign, open };
}

export function readMeta(folder, name, keys) {
  const { id, config, salt, sealedConfig } = readDocument(join(folder, "meta.json"));
  if (!keys) return { id, config };
  return { id, config: JSON.parse(keys.open(base64(salt), `meta/${id}/${name}`, base64(sealedConfig), NOTHING)) };
}

/** The header's fields, under its checksum alone. */
export function readHeader(file) {
  assert.equal(file.toString("latin1", 0, 4), "BLKS");
  assert.equal(file.readUInt32LE(128), crc32(file.subarray(0, 128)));
  assert.ok([1, 2, 3].includes(file[4]));
  assert.equal(file[7], 0);
  return {
    version: file[4],
    kind: KINDS[file[5]],
    cipher: CIPHERS[file[6]],
    streamId: file.toString("hex", 8, 24),
    salt: file.subarray(24, 40),
    ...Object.fromEntries(POSITION.map((name, at) => [name, Number(file.readBigUInt64LE(40 + 8 * at))])),
  };
}

/** A file with a header and envelopes. `consumer` is the name of a journal. */
export class BinaryFile {
  constructor(bytes, consumer = undefined) {
    this.bytes = bytes;
    this.header = readHeader(bytes);
    const { kind, streamId, index, salt } = this.header;
    this.context = `${kind}/${streamId}/${kind === "journal" ? consumer : index}`;
    this.seed = crc32(kind === "active" ? this.context : `${this.context}/${salt.toString("hex")}`);
  }

  authenticate(keys) {
    assert.equal(this.header.cipher, keys?.cipher);
    assert.deepEqual(this.bytes.subarray(112, 128), keys?.sign(this.bytes.subarray(0, 112)) ?? Buffer.alloc(16));
  }

  /** The first ten bytes of the envelope that holds `stored` at `offset`. */
  prefix(stored, offset) {
    const start = (this.seed ^ offset) >>> 0;
    const mixed = (BigInt(start) * 0x9e3779b1n) % 2n ** 32n;
    const prefix = Buffer.alloc(10);
    prefix.writeUInt32LE(stored.length, 4);
    prefix.writeUInt16LE(Number((((mixed ^ BigInt(stored.length)) * 0x85ebca6bn) % 2n ** 32n) >> 16n), 8);
    prefix.writeUInt32LE(crc32(Buffer.concat([prefix.subarray(4), stored]), start), 0);
    return prefix;
  }

  /** The envelopes up to the first that is bad, still encrypted. */
  envelopes() {
    const { bytes } = this;
    const found = [];
    for (let offset = this.header.kind === "active" ? 2 * HEADER : HEADER; offset + 10 < bytes.length; ) {
      const length = 10 + bytes.readUInt32LE(offset + 4);
      const stored = bytes.subarray(offset + 10, offset + length);
      if (!this.prefix(stored, offset).equals(bytes.subarray(offset, offset + 10))) break;
      found.push({ offset, length, stored });
      offset += length;
    }
    return found;
  }

  body({ offset, stored }, keys) {
    const associated = Buffer.alloc(6);
    associated.writeUIntLE(offset, 0, 6);
    return keys ? keys.open(this.header.salt, this.context, stored, associated) : stored;
  }
}

/** Checks all that a sealed block's trailer and parity cover, and returns the trailer's offsets. */
export function readTrailer(file) {
  const hasParity = file.length >= 65_536;
  const end = file.length - (hasParity ? PAGE : 0);
  const trailer = file.subarray(end - TRAILER, end);
  const [footerOffset, contentsOffset, footerCrc, digest, parityCrc] = [0, 4, 8, 12, 16].map((at) =>
    trailer.readUInt32LE(at),
  );
  assert.equal(trailer.readUInt32LE(152), crc32(file.subarray(Math.max(0, end - PAGE), end - 4)));
  assert.deepEqual(trailer.subarray(20, 152), file.subarray(0, HEADER));
  assert.equal(footerCrc, crc32(file.subarray(footerOffset, end - TRAILER)));

  if (hasParity) {
    assert.equal(file.length % PAGE, 0);
    const pages = Array.from({ length: file.length / PAGE }, (_, at) => file.subarray(at * PAGE, (at + 1) * PAGE));
    const xor = (some) => some.reduce((sum, page) => sum.map((byte, at) => byte ^ page[at]), Buffer.alloc(PAGE));
    const before = pages.slice(0, -2);
    assert.deepEqual(xor(pages), Buffer.alloc(PAGE));
    assert.equal(parityCrc, crc32(xor(before)));
    assert.equal(digest, before.reduce((sum, page, at) => sum + crc32(page) * (2 * at + 1), 0) % 2 ** 32);
  } else assert.deepEqual([digest, parityCrc], [0, 0]);
  return { footerOffset, contentsOffset, trailerOffset: end - TRAILER, hasParity };
}
