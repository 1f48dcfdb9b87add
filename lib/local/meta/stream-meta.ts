// Reads and writes a stream's `meta.json`, whose config and schedules are encrypted if the store is.

import { randomBytes } from "node:crypto";
import { join } from "node:path";
import type { StreamConfig } from "../../api/config.js";
import type { Damage } from "../../api/stream.js";
import { decodeHeader } from "../../block/header.js";
import { SALT_BYTES } from "../../crypto/store-key.js";
import type { Environment } from "../../log/environment.js";
import { BLOCKS_FOLDER, blockNumbers, blockPath, checkpointPath, META_FILE } from "../../log/filenames.js";
import { readHeader } from "../../log/read-header.js";
import { quote, StoreError } from "../../message/errors.js";
import { canonicalName, spellingsOf } from "../../message/names.js";
import { checkConfig } from "../../policy/config.js";
import type { StoredSchedule } from "../../schedule/stored.js";
import { type Copy, MirroredJson, parseObject } from "./mirrored-json.js";
import { sequenceOf } from "./sequence-mark.js";

const NO_BYTES = new Uint8Array();

interface Contents {
  id: string;
  config: StreamConfig;
  schedules: readonly StoredSchedule[];
}

export function newStreamId(): string {
  return randomBytes(16).toString("hex");
}

/** A stream's `meta.json`: its id, its config and its schedules. */
export class StreamMeta {
  id: string;
  config: StreamConfig = {};
  schedules: readonly StoredSchedule[] = [];
  fileBytes = 0;
  /** Both files are lost. The stream runs without limits until it is given a config, or repaired. */
  isLost = false;
  /**
   * `maxMessagesPerSubject` has been lowered, and the removals may not have been made. Without this mark, every opening
   * after a crash would have to count every subject. Format 1 has no such mark, so there it is assumed.
   */
  limitPending = false;
  /** A consumer has sent dead letters here, so the store's budget evicts nothing. */
  holdsDeadLetters = false;
  /** The stream was restored from an archive that has seen this sequence. The writer skips past it when it opens. */
  reached = 0;
  readonly #env: Environment;
  readonly #name: string;
  readonly #folder: string;
  readonly #json: MirroredJson;
  #text: string | undefined;

  constructor(env: Environment, name: string, folder: string, id = "") {
    this.#env = env;
    this.#name = name;
    this.#folder = folder;
    this.#json = new MirroredJson(env.files, join(folder, META_FILE));
    this.id = id;
  }

  /** Reads whichever file is good, and in a writable store mends the other. */
  async load(): Promise<void> {
    const { readOnly, emit } = this.#env;
    const stream = this.#name;
    const { copies, good } = await this.#read();
    if (!good) {
      this.id = await this.#idFromBlocks();
      this.isLost = true;
      return emit({ type: "damage", stream, damage: this.#loss() });
    }
    this.#take(good);
    if (readOnly) return;
    try {
      for (const file of await this.#json.mend(copies, good.copy)) emit({ type: "healed", stream, file });
    } catch (error) {
      emit({ type: "error", stream, error: error as Error });
    }
  }

  /** Reads the file again in a read-only store, and returns whether the writer has changed the config. */
  async reload(): Promise<boolean> {
    if (this.#text && this.#json.stillHolds(this.#text)) return false;
    const copy = await this.#json.readOne(this.#json.path);
    const contents = copy.text === this.#text ? undefined : this.#open(copy);
    if (contents?.id !== this.id) return false;
    this.#take({ copy, ...contents });
    return true;
  }

  async save(config: StreamConfig, limitPending = false, schedules = this.schedules): Promise<void> {
    const text = this.format(config, limitPending, schedules);
    await this.#json.write(text);
    this.#text = text;
    this.fileBytes = Buffer.byteLength(text);
    this.config = config;
    this.schedules = schedules;
    this.limitPending = limitPending;
    this.isLost = false;
  }

  /** Returns the text that `save` would write. */
  format(settings: StreamConfig, limitPending: boolean, schedules: readonly StoredSchedule[]): string {
    const config = schedules.length > 0 ? { ...settings, schedules } : settings;
    const { key } = this.#env.protection;
    const salt = randomBytes(SALT_BYTES);
    const sealed = key
      ?.forFile(salt, keyContext(this.id, canonicalName(this.#name)))
      .seal([Buffer.from(JSON.stringify(config))], NO_BYTES);
    const fields = sealed ? { sealedConfig: Buffer.concat(sealed).toString("base64") } : { config };
    const marks = { limitPending: limitPending || undefined, holdsDeadLetters: this.holdsDeadLetters || undefined };
    // A plain file has a salt too, so that a config that was changed and changed back does not look untouched.
    return MirroredJson.format({ id: this.id, salt: salt.toString("base64"), ...fields, ...marks });
  }

  async verify(): Promise<Damage[]> {
    if (this.isLost) return [this.#loss()];
    const bad = (await this.#json.read()).filter((copy) => this.#open(copy)?.id !== this.id);
    return bad.map(({ path }) => ({ file: path, reason: "it is missing or fails its checks", healable: true }));
  }

  #take({ copy, id, config, schedules }: Contents & { copy: Copy }): void {
    this.id = id;
    this.config = config;
    this.limitPending = !!config.maxMessagesPerSubject && (copy.version === 1 || copy.fields?.limitPending === true);
    this.holdsDeadLetters = copy.fields?.holdsDeadLetters === true;
    const marks = [copy.fields?.reached ?? []].flat();
    this.reached = Math.max(0, ...marks.map((mark) => sequenceOf(mark, id, this.#env.protection.key)));
    this.schedules = schedules;
    this.#text = copy.text;
    this.fileBytes = Buffer.byteLength(copy.text ?? "");
  }

  #loss(): Damage {
    return {
      file: this.#json.path,
      reason: "the stream's config is lost, so no limits or schedules apply; set it again",
      healable: false,
    };
  }

  async #read(): Promise<{ copies: Copy[]; good?: Contents & { copy: Copy } }> {
    const copies = await this.#json.read();
    const opened = copies.map((copy) => this.#open(copy));
    if (opened[0] && opened[1] && opened[0].id !== opened[1].id) {
      // One of the two copies belongs to another stream, and the blocks say which.
      opened[opened[0].id === (await this.#idFromBlocks()) ? 1 : 0] = undefined;
    }
    const at = opened.findIndex((contents) => contents !== undefined);
    const contents = opened[at];
    if (contents)
      return {
        copies: copies.map((copy, i) => (opened[i] ? copy : { ...copy, fields: undefined })),
        good: { ...contents, copy: copies[at] },
      };
    const foreign = copies.find(({ fields }) => fields);
    if (!foreign) return { copies };
    if (!this.#env.protection.key && foreign.fields?.sealedConfig) {
      throw new StoreError(
        "KEY_REQUIRED",
        `The stream ${quote(this.#name)} is encrypted. Open the store again, with its secret.`,
      );
    }
    throw new StoreError(
      "CORRUPT",
      `${quote(foreign.path)} was not written for this stream of this store. Put the right one back.`,
    );
  }

  #open({ fields }: Copy): Contents | undefined {
    const { key, acceptsPlain } = this.#env.protection;
    const { id, salt, sealedConfig, config } = fields ?? {};
    if (typeof id !== "string" || !/^[0-9a-f]{32}$/.test(id)) return undefined;
    let found = acceptsPlain ? config : undefined;
    if (typeof salt === "string" && typeof sealedConfig === "string" && salt.length < 64) {
      const [saltBytes, sealed] = [Buffer.from(salt, "base64"), Buffer.from(sealedConfig, "base64")];
      const plain = spellingsOf(this.#name)
        .map((name) => key?.forFile(saltBytes, keyContext(id, name)).open(sealed, NO_BYTES))
        .find((opened) => opened !== undefined);
      found = plain && parseObject(plain.toString());
    }
    try {
      const { schedules = [], ...settings } = found as StreamConfig & Partial<Contents>;
      return Array.isArray(schedules) ? { id, config: checkConfig(settings), schedules } : undefined;
    } catch {
      return undefined;
    }
  }

  async #idFromBlocks(): Promise<string> {
    const { files, protection } = this.#env;
    const numbers = blockNumbers(await files.list(join(this.#folder, BLOCKS_FOLDER))).reverse();
    for (const path of [checkpointPath(this.#folder), ...numbers.map((number) => blockPath(this.#folder, number))]) {
      const header = await readHeader(files, path, (bytes) => decodeHeader(bytes, protection));
      if (header) return header.streamId;
    }
    if (!(await files.stat(this.#folder))) throw noSuchStream(this.#name);
    throw new StoreError(
      "CORRUPT",
      `${quote(this.#folder)} holds nothing that can be read as a stream. Restore it, or delete the stream.`,
    );
  }
}

/** The context of the file's key includes the stream's name, so that two streams' folders cannot be swapped. */
function keyContext(id: string, name: string): string {
  return `meta/${id}/${name}`;
}

export function noSuchStream(name: string): StoreError {
  return new StoreError(
    "NOT_FOUND",
    `There is no stream ${quote(name)}. Check the name, or create it in a store that may write.`,
  );
}
