// Reads and writes `store.json`, and unwraps the key of an encrypted store.

import { randomBytes } from "node:crypto";
import { join } from "node:path";
import type { Encryption, Secret } from "../../api/store.js";
import { FORMAT_VERSION, newerFormat } from "../../block/version.js";
import { CIPHERS } from "../../crypto/aead.js";
import { KDFS, unwrapKey, type WrappedKey, wrapKey } from "../../crypto/secret.js";
import { type Protection, StoreKey } from "../../crypto/store-key.js";
import { type Files, TEMP_SUFFIX } from "../../disk/files.js";
import { isLockName } from "../../disk/lock-claim.js";
import { quote, StoreError } from "../../message/errors.js";
import { isName } from "../../message/names.js";
import { Semaphore } from "../../util/semaphore.js";
import { STREAMS_FOLDER, streamFolders } from "../stream-folders.js";
import { type Copy, MirroredJson } from "./mirrored-json.js";

export const RESERVE_FILE = "reserve";
export const STORE_META_FILE = "store.json";
/** A restore writes this first, and renames it to `store.json` last. */
export const RESTORING_FILE = "restoring";
// A file system or a desktop may put these into a folder that is otherwise empty.
const HARMLESS = new Set(["lost+found", ".DS_Store", ".gitkeep", ".keep", "Thumbs.db", "desktop.ini", "@eaDir"]);

/** Whether a folder that holds this entry may still count as empty. */
export function isHarmless(name: string): boolean {
  return HARMLESS.has(name);
}

/** The encryption of a store, as `store.json` records it. */
interface EncryptionRecord extends WrappedKey {
  /** Plain files may remain: `encrypt` has not finished. */
  converting: boolean;
  /** It is made with the store key, so that nobody can make an encrypted store accept plain files again. */
  signature: string;
}

type Notes = Partial<Pick<StoreMeta, "maxDiskBytes" | "scrubbedAt" | "scheduled">>;

/** `store.json`: the format, and the wrapped key. It is what makes a folder a store. */
export class StoreMeta {
  /** Every stream shares this object, and so sees a new key at once. */
  readonly protection: Protection = { acceptsPlain: true };
  readonly #files: Files;
  readonly #dir: string;
  readonly #json: MirroredJson;
  /** An upgrade that was put off may start at any time, and must not undo a change of key. */
  readonly #saving = new Semaphore();
  #copies: Copy[] = [];
  #encryption: EncryptionRecord | undefined;
  /** A store that is about to be created has nothing to scrub from before this time. */
  createdAt: number | undefined;

  constructor(files: Files, dir: string) {
    this.#files = files;
    this.#dir = dir;
    this.#json = new MirroredJson(files, join(dir, STORE_META_FILE), true);
  }

  get isEncrypted(): boolean {
    return this.#encryption !== undefined;
  }

  /** It tells this store's backups from those of any other. A store in format 1 has none. */
  get id(): string | undefined {
    const id = this.#good?.fields?.id;
    return typeof id === "string" ? id : undefined;
  }

  /** The budget that the store was last opened to write with. It is recorded for reports, and binds no later opening. */
  get maxDiskBytes(): number | undefined {
    const recorded = this.#good?.fields?.maxDiskBytes;
    return typeof recorded === "number" ? recorded : undefined;
  }

  /** When the last scrub began that went through every stream. */
  get scrubbedAt(): number | undefined {
    const recorded = this.#good?.fields?.scrubbedAt;
    return typeof recorded === "number" ? recorded : this.createdAt;
  }

  /** The streams that may have schedules. */
  get scheduled(): string[] | undefined {
    const recorded = this.#good?.fields?.scheduled;
    return Array.isArray(recorded) ? recorded.filter(isName) : undefined;
  }

  get fileBytes(): number {
    return Buffer.byteLength(this.text ?? "");
  }

  /** The store is in an older format, so an older release may still open it. */
  get isOutdated(): boolean {
    return this.#good?.version !== FORMAT_VERSION;
  }

  get isConverting(): boolean {
    return this.#encryption?.converting ?? false;
  }

  /** Returns false if the folder is missing or empty, and throws if it holds something else. It writes nothing. */
  async load(isSecondLook = false): Promise<boolean> {
    const stat = await this.#files.stat(this.#dir);
    if (stat && !stat.isFolder)
      throw new StoreError("INVALID_ARGUMENT", `${quote(this.#dir)} is a file. Pass the path of a folder.`);
    this.#copies = await this.#json.read();
    const [original, copy] = this.#copies;
    // No crash leaves the key in the copy alone. Such an original has come from elsewhere, and must not overwrite
    // the last copy of the key.
    const copyAloneHasKey =
      !original.fields?.encryption && (copy.fields?.encryption as EncryptionRecord)?.converting === false;
    if (copyAloneHasKey && (await this.hasStreams())) original.fields = undefined;
    const fields = this.#good?.fields;
    if (fields) {
      this.#encryption = fields.encryption as EncryptionRecord | undefined;
      if (this.#encryption === undefined || isEncryptionRecord(this.#encryption)) return true;
    }
    const names = await this.#files.list(this.#dir);
    if (names.includes(RESTORING_FILE)) {
      const problem = `A restore into ${quote(this.#dir)} has not finished, so it is not a store yet`;
      throw new StoreError("CORRUPT", `${problem}. Run the restore again, or remove the folder.`);
    }
    const others = names.filter(
      (name) => !isLockName(name) && !HARMLESS.has(name) && name !== `${STORE_META_FILE}.copy.tmp`,
    );
    if (others.length === 0) return false;
    // Another process may have created the store since the file was looked for.
    if (!fields && !isSecondLook) return this.load(true);
    if (
      fields ||
      (others.includes(STREAMS_FOLDER) && (others.includes(RESERVE_FILE) || others.includes(STORE_META_FILE)))
    ) {
      const wayOut = "Restore it from a backup; if the store is not encrypted, that of any new store will do.";
      throw new StoreError("CORRUPT", `${quote(this.#json.path)} and its copy are both damaged or missing. ${wayOut}`);
    }
    const problem = `${quote(this.#dir)} is not a blkstore store, and is not empty: it holds ${quote(others[0])}`;
    throw new StoreError("INVALID_ARGUMENT", `${problem}. Pass a store's folder, or a new one.`);
  }

  async hasStreams(): Promise<boolean> {
    return (await streamFolders(this.#files, join(this.#dir, STREAMS_FOLDER))).length > 0;
  }

  /**
   * Unwraps the store key with the secret. It changes nothing on disk. A key that was unwrapped earlier is `known`,
   * and serves even if the secret has been rotated since.
   */
  async unlock(encryption: Encryption | undefined, known?: StoreKey): Promise<void> {
    const record = this.#encryption;
    if (!record) return;
    if (!CIPHERS.includes(record.cipher) || !KDFS.includes(record.kdf)) {
      throw newerFormat(`its key is under ${quote(record.kdf)} and ${quote(record.cipher)}`);
    }
    const kind = record.kdf === "hkdf-sha256" ? "key" : "passphrase";
    const isSignedBy = (key: StoreKey): boolean =>
      key.signed(signedPart(record.converting), Buffer.from(record.signature, "base64"));
    const key = known && isSignedBy(known) ? known : encryption && (await unwrapKey(record, encryption));
    if (!key && !encryption)
      throw new StoreError("KEY_REQUIRED", `${quote(this.#dir)} is encrypted. Open it with its ${kind}.`);
    if (!key)
      throw new StoreError(
        "WRONG_KEY",
        `That secret does not open ${quote(this.#dir)}. Use the ${kind} that it was last given.`,
      );
    if (encryption) this.#checkCipher(encryption, key);
    if (!isSignedBy(key)) {
      throw new StoreError("CORRUPT", `${quote(this.#json.path)} has been altered. Restore it from a backup.`);
    }
    Object.assign(this.protection, { key, acceptsPlain: record.converting });
  }

  async opensWith(secret: Secret): Promise<boolean> {
    return this.#encryption !== undefined && (await unwrapKey(this.#encryption, secret)) !== undefined;
  }

  /** The text of the file as last read or written, for telling whether it has changed. */
  get text(): string | undefined {
    return this.#good?.text;
  }

  /** Rewrites a bad copy from the good one, and returns the paths that were bad. */
  async mend(): Promise<string[]> {
    return this.#good ? this.#json.mend(this.#copies, this.#good) : [];
  }

  /** Removes temporary files, since one of them may hold the key under a secret that has been given up. */
  async removeTemporaries(): Promise<void> {
    for (const path of [this.#json.path, this.#json.copyPath]) await this.#files.unlink(path + TEMP_SUFFIX);
  }

  create(): Promise<void> {
    return this.#save(undefined);
  }

  /** Raises the store's format to the one that is written, after which older releases refuse to open it. */
  upgrade(): Promise<void> {
    return this.#saving.run(() => (this.isOutdated ? this.#write(this.#encryption) : undefined));
  }

  async recordBudget(maxDiskBytes: number | undefined): Promise<void> {
    if (maxDiskBytes !== this.maxDiskBytes) await this.#save(this.#encryption, { maxDiskBytes });
  }

  recordScrub(scrubbedAt: number): Promise<void> {
    return this.#saving.run(() => this.#write(this.#encryption, { scrubbedAt }));
  }

  recordScheduled(names: string[]): Promise<void> {
    return this.#saving.run(() => this.#write(this.#encryption, { scheduled: names.length > 0 ? names : undefined }));
  }

  /** From here on, new files are encrypted. With `converting`, plain ones are still read. */
  async startEncrypting(encryption: Encryption, converting: boolean): Promise<void> {
    const key = new StoreKey(encryption.cipher ?? "aes-256-gcm");
    await this.#saveKey(key, await wrapKey(key, encryption), converting);
  }

  async finishEncrypting(): Promise<void> {
    if (this.#encryption && this.protection.key) await this.#saveKey(this.protection.key, this.#encryption, false);
  }

  /** Wraps the store key under a secret. It writes nothing. */
  async wrap(secret: Encryption): Promise<WrappedKey> {
    this.#checkCipher(secret, this.#keyToRotate);
    return wrapKey(this.#keyToRotate, secret);
  }

  /** Stores what `wrap` returned, in this process or in another. */
  async rewrap(wrapped: WrappedKey): Promise<void> {
    await this.#saveKey(this.#keyToRotate, wrapped, this.isConverting);
  }

  #checkCipher({ cipher }: Encryption, key: StoreKey): void {
    if (!cipher || cipher === key.cipher) return;
    const problem = `${quote(this.#dir)} is encrypted with ${key.cipher}, which cannot change`;
    throw new StoreError("INVALID_ARGUMENT", `${problem}. Leave cipher out.`);
  }

  get #keyToRotate(): StoreKey {
    if (this.protection.key) return this.protection.key;
    const problem = "The store is not encrypted, so it has no key to rotate";
    throw new StoreError("INVALID_ARGUMENT", `${problem}. Call encrypt instead.`);
  }

  get #good(): Copy | undefined {
    return this.#copies.find(({ fields }) => fields?.store === "blkstore");
  }

  async #saveKey(key: StoreKey, { cipher, kdf, salt, wrappedKey }: WrappedKey, converting: boolean): Promise<void> {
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

  #save(record: EncryptionRecord | undefined, notes?: Notes): Promise<void> {
    return this.#saving.run(() => this.#write(record, notes));
  }

  async #write(record: EncryptionRecord | undefined, changed?: Notes): Promise<void> {
    const notes = {
      maxDiskBytes: this.maxDiskBytes,
      scrubbedAt: this.scrubbedAt,
      scheduled: this.scheduled,
      ...changed,
    };
    const fields = { store: "blkstore", id: this.id ?? randomBytes(16).toString("hex"), ...notes, encryption: record };
    const text = MirroredJson.format(fields);
    await this.#json.write(text);
    this.#encryption = record;
    this.#copies = [this.#json.path, this.#json.copyPath].map((path) => ({
      path,
      text,
      fields,
      version: FORMAT_VERSION,
    }));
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
