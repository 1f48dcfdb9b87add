import { join } from "node:path";
import type { Encryption, Secret } from "../api/store.js";
import { newerFormat } from "../block/version.js";
import { CIPHERS } from "../crypto/aead.js";
import { KDFS, unwrapKey, type WrappedKey, wrapKey } from "../crypto/secret.js";
import { type Protection, StoreKey } from "../crypto/store-key.js";
import { type Files, TEMP_SUFFIX } from "../disk/files.js";
import { isLockName } from "../disk/lock-claim.js";
import { quote, StoreError } from "../message/errors.js";
import { isName } from "../message/names.js";
import { type Copy, MirroredJson } from "./mirrored-json.js";

export const STREAMS_FOLDER = "streams";
export const RESERVE_FILE = "reserve";
const MANIFEST_FILE = "store.json";
// What a file system or a desktop puts into a folder that is otherwise empty.
const HARMLESS = new Set(["lost+found", ".DS_Store", ".gitkeep", ".keep", "Thumbs.db", "desktop.ini"]);

/** The encryption of a store, as `store.json` records it. */
interface EncryptionRecord extends WrappedKey {
  /** Plain files may remain: `encrypt` has not finished. */
  converting: boolean;
  /** Under the store key, so that nobody can make an encrypted store accept plain files again. */
  signature: string;
}

/** `store.json`: the format, and the wrapped key. It is what makes a folder a store. */
export class StoreMeta {
  /** Shared with every stream. */
  readonly protection: Protection = { acceptsPlain: true };
  readonly #files: Files;
  readonly #dir: string;
  readonly #document: MirroredJson;
  #copies: Copy[] = [];
  #sealing: EncryptionRecord | undefined;

  constructor(files: Files, dir: string) {
    this.#files = files;
    this.#dir = dir;
    this.#document = new MirroredJson(files, join(dir, MANIFEST_FILE), true);
  }

  get isEncrypted(): boolean {
    return this.#sealing !== undefined;
  }

  get isConverting(): boolean {
    return this.#sealing?.converting ?? false;
  }

  /** Returns false if the folder is missing or empty, and throws if it holds something else. WriteQueue nothing. */
  async load(): Promise<boolean> {
    const stat = await this.#files.stat(this.#dir);
    if (stat && !stat.isFolder)
      throw new StoreError("INVALID_ARGUMENT", `${quote(this.#dir)} is a file. Pass the path of a folder.`);
    this.#copies = await this.#document.read();
    const [original, copy] = this.#copies;
    // No crash leaves this, so the original has come from elsewhere, and must not overwrite the last copy of the key.
    const copyAloneHasKey =
      !original.fields?.encryption && (copy.fields?.encryption as EncryptionRecord)?.converting === false;
    if (copyAloneHasKey && (await this.hasStreams())) original.fields = undefined;
    const fields = this.#good?.fields;
    if (fields) {
      this.#sealing = fields.encryption as EncryptionRecord | undefined;
      if (this.#sealing === undefined || isEncryptionRecord(this.#sealing)) return true;
    }
    const names = await this.#files.list(this.#dir);
    const others = names.filter(
      (name) => !isLockName(name) && !HARMLESS.has(name) && name !== `${MANIFEST_FILE}.copy.tmp`,
    );
    if (others.length === 0) return false;
    if (
      fields ||
      (others.includes(STREAMS_FOLDER) && (others.includes(RESERVE_FILE) || others.includes(MANIFEST_FILE)))
    ) {
      const wayOut = "Restore it from a backup; if the store is not encrypted, that of any new store will do.";
      throw new StoreError(
        "CORRUPT",
        `${quote(this.#document.path)} and its copy are both damaged or missing. ${wayOut}`,
      );
    }
    const problem = `${quote(this.#dir)} is not a blkstore store, and is not empty: it holds ${quote(others[0])}`;
    throw new StoreError("INVALID_ARGUMENT", `${problem}. Pass a store's folder, or a new one.`);
  }

  async hasStreams(): Promise<boolean> {
    return (await this.#files.list(join(this.#dir, STREAMS_FOLDER))).some(isName);
  }

  /** Takes the store key from under the secret. WriteQueue nothing on disk. */
  async unlock(encryption: Encryption | undefined): Promise<void> {
    const sealing = this.#sealing;
    if (!sealing) return;
    if (!CIPHERS.includes(sealing.cipher) || !KDFS.includes(sealing.kdf)) {
      throw newerFormat(`its key is under ${quote(sealing.kdf)} and ${quote(sealing.cipher)}`);
    }
    const kind = sealing.kdf === "hkdf-sha256" ? "key" : "passphrase";
    if (!encryption)
      throw new StoreError("KEY_REQUIRED", `${quote(this.#dir)} is encrypted. Open it with its ${kind}.`);
    const key = await unwrapKey(sealing, encryption);
    if (!key)
      throw new StoreError(
        "WRONG_KEY",
        `That secret does not open ${quote(this.#dir)}. Use the ${kind} that it was last given.`,
      );
    this.#checkCipher(encryption, key);
    if (!key.signed(signedPart(sealing.converting), Buffer.from(sealing.signature, "base64"))) {
      throw new StoreError("CORRUPT", `${quote(this.#document.path)} has been altered. Restore it from a backup.`);
    }
    Object.assign(this.protection, { key, acceptsPlain: sealing.converting });
  }

  async opensWith(secret: Secret): Promise<boolean> {
    return this.#sealing !== undefined && (await unwrapKey(this.#sealing, secret)) !== undefined;
  }

  /** What is on disk, for telling whether it has changed. */
  get text(): string | undefined {
    return this.#good?.text;
  }

  /** Returns the paths that were bad. */
  async mend(): Promise<string[]> {
    return this.#good ? this.#document.mend(this.#copies, this.#good) : [];
  }

  /** One may hold the key under a secret that has been given up. */
  async removeTemporaries(): Promise<void> {
    for (const path of [this.#document.path, this.#document.copyPath]) await this.#files.unlink(path + TEMP_SUFFIX);
  }

  create(): Promise<void> {
    return this.#save(undefined);
  }

  /** From here on, new files are encrypted. With `converting`, plain ones are still read. */
  async startEncrypting(encryption: Encryption, converting: boolean): Promise<void> {
    const key = new StoreKey(encryption.cipher ?? "aes-256-gcm");
    await this.#seal(key, await wrapKey(key, encryption), converting);
  }

  async finishEncrypting(): Promise<void> {
    if (this.#sealing && this.protection.key) await this.#seal(this.protection.key, this.#sealing, false);
  }

  async rewrap(secret: Encryption): Promise<void> {
    const { key } = this.protection;
    if (!key)
      throw new StoreError(
        "INVALID_ARGUMENT",
        "The store is not encrypted, so it has no key to rotate. Call encrypt instead.",
      );
    this.#checkCipher(secret, key);
    await this.#seal(key, await wrapKey(key, secret), this.isConverting);
  }

  copyTo(dir: string): Promise<void> {
    return new MirroredJson(this.#files, join(dir, MANIFEST_FILE)).write(this.text ?? "");
  }

  #checkCipher({ cipher }: Encryption, key: StoreKey): void {
    if (!cipher || cipher === key.cipher) return;
    const problem = `${quote(this.#dir)} is encrypted with ${key.cipher}, which cannot change`;
    throw new StoreError("INVALID_ARGUMENT", `${problem}. Leave cipher out.`);
  }

  get #good(): Copy | undefined {
    return this.#copies.find(({ fields }) => fields?.store === "blkstore");
  }

  async #seal(key: StoreKey, { cipher, kdf, salt, wrappedKey }: WrappedKey, converting: boolean): Promise<void> {
    await this.#save({
      cipher,
      kdf,
      salt,
      wrappedKey,
      converting,
      signature: key.sign(signedPart(converting)).toString("base64"),
    });
    Object.assign(this.protection, { key, acceptsPlain: converting });
  }

  async #save(sealing: EncryptionRecord | undefined): Promise<void> {
    const fields = { store: "blkstore", encryption: sealing };
    const text = MirroredJson.format(fields);
    await this.#document.write(text);
    this.#sealing = sealing;
    this.#copies = [this.#document.path, this.#document.copyPath].map((path) => ({ path, text, fields }));
  }
}

function signedPart(converting: boolean): Buffer {
  return Buffer.from(converting ? "converting" : "encrypted");
}

function isEncryptionRecord(value: EncryptionRecord | null): boolean {
  if (!value || typeof value.converting !== "boolean") return false;
  return [value.cipher, value.kdf, value.salt, value.wrappedKey, value.signature].every(
    (field) => typeof field === "string",
  );
}
