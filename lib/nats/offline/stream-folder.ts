import { basename, dirname, join, resolve } from "node:path";
import { printable, StoreError } from "../../message/errors.js";
import { checksumFor } from "./checksum.js";
import { FileKey } from "./ciphers.js";
import { expandBlock } from "./compression.js";
import { damaged, parseJson } from "./faults.js";
import { namesIn, readIfAny } from "./files.js";
import { type BlockIndex, readBlockIndex, readStreamIndex } from "./indexes.js";
import { type BlockFiles, findLiveMessages, type LiveMessagesInBlocks, type PlainBlock } from "./live-set.js";
import { asNatsConfig, type NatsConfig, type NatsSource } from "./source.js";

const DEFAULT_ACCOUNT = "$G";

export interface FolderBlock extends PlainBlock {
  compressed: boolean;
  encrypted: boolean;
}

/** The stream's own key, and the way to its blocks' keys. */
interface Keys {
  stream: FileKey;
  unwrapBlockKey(keyFile: Buffer, file: string, blockNumber: number): FileKey | undefined;
}

/** The number in a name such as `12.blk`, if it has this extension. */
export function blockNumberOf(name: string, extension: "blk" | "idx"): number | undefined {
  const match = /^(\d{1,10})\.(blk|idx)$/.exec(name);
  return match?.[2] === extension ? Number(match[1]) : undefined;
}

/** Throws unless `meta.sum` vouches for `meta.inf` as it is stored. */
export async function checkMeta(meta: Buffer, sum: Buffer | undefined, name: string, file: string): Promise<void> {
  const expected = Buffer.from((await checksumFor(name))(meta)).toString("hex");
  if (sum?.toString() !== expected) throw damaged(file, "it does not match the checksum in meta.sum");
}

/** One stream in a server's store folder. Nothing here writes. */
export class StreamFolder implements NatsSource {
  readonly path: string;
  readonly config: NatsConfig;
  readonly #keys: Keys | undefined;

  private constructor(path: string, config: NatsConfig, keys: Keys | undefined) {
    this.path = path;
    this.config = config;
    this.#keys = keys;
  }

  static async open(path: string, secret: string | undefined): Promise<StreamFolder> {
    const file = join(path, "meta.inf");
    const stored = await readIfAny(file);
    if (!stored) throw damaged(file, "it is missing");
    const keys = await openKeys(path, secret);
    const plain = keys ? keys.stream.openWithNonce(stored) : stored;
    if (!plain) throw damaged(file, "it does not decrypt with the stream's key");
    const config = asNatsConfig(parseJson(plain, file), file);
    await checkMeta(stored, await readIfAny(join(path, "meta.sum")), config.name, file);
    return new StreamFolder(path, config, keys);
  }

  async liveMessages(signal?: AbortSignal): Promise<LiveMessagesInBlocks<FolderBlock>> {
    return findLiveMessages(await this.#files(), signal);
  }

  async #files(): Promise<BlockFiles<FolderBlock>> {
    // A purge builds the stream's next contents aside. Once a block is there, the purge has happened.
    const purged = join(this.path, "__new_msgs__");
    const folder = (await blockNumbersIn(purged)).length > 0 ? purged : join(this.path, "msgs");
    const indexFile = join(folder, "index.db");
    const index = await readIfAny(indexFile);
    const blockNumbers = await blockNumbersIn(folder);

    const blockIndexes = new Map<number, BlockIndex>();
    for (const number of blockNumbers) {
      const file = join(folder, `${number}.idx`);
      const stored = await readIfAny(file);
      const blockIndex = stored && readBlockIndex(stored, file, await this.#blockKey(folder, number));
      if (blockIndex) blockIndexes.set(number, blockIndex);
    }

    const readBlock = (number: number): Promise<FolderBlock> => this.#readBlock(folder, number);
    const lastNumber = blockNumbers.at(-1);
    // Read once, so that every pass sees the same end even if the server is appending.
    const lastBlock = lastNumber === undefined ? undefined : await readBlock(lastNumber);
    return {
      path: this.path,
      config: this.config,
      consumers: await namesIn(join(this.path, "obs")),
      streamIndex: index && readStreamIndex(index, indexFile, await checksumFor(this.config.name), this.#keys?.stream),
      blockIndexes,
      blockNumbers,
      lastBlock,
      async *blocks() {
        for (const number of blockNumbers) yield number === lastBlock?.number ? lastBlock : await readBlock(number);
      },
    };
  }

  async #readBlock(folder: string, number: number): Promise<FolderBlock> {
    const file = join(folder, `${number}.blk`);
    const stored = await readIfAny(file);
    if (!stored) {
      throw new StoreError("IO", `${printable(file)} went away while it was read. Stop the server, then try again.`);
    }
    const key = await this.#blockKey(folder, number);
    const decrypt = (bytes: Buffer): Buffer => key?.decryptBlock(bytes) ?? bytes;
    // Servers compress and then encrypt, except that a purge in some versions did it the other way round.
    const outer = expandBlock(stored, file);
    const decrypted = decrypt(outer ?? stored);
    const inner = key && expandBlock(decrypted, file);
    return { number, file, bytes: inner ?? decrypted, compressed: !!(outer ?? inner), encrypted: !!key };
  }

  async #blockKey(folder: string, number: number): Promise<FileKey | undefined> {
    const file = join(folder, `${number}.key`);
    const keyFile = this.#keys && (await readIfAny(file));
    if (!keyFile) return undefined;
    const key = this.#keys?.unwrapBlockKey(keyFile, file, number);
    if (!key) throw damaged(file, "the key that opens the stream does not open it");
    return key;
  }
}

async function blockNumbersIn(folder: string): Promise<number[]> {
  return (await namesIn(folder)).flatMap((name) => blockNumberOf(name, "blk") ?? []).sort((a, b) => a - b);
}

async function openKeys(path: string, secret: string | undefined): Promise<Keys | undefined> {
  const file = join(path, "meta.key");
  const keyFile = await readIfAny(file);
  if (!keyFile) return undefined;
  if (secret === undefined) {
    const wayOut = "Give the key from the jetstream section of the server's config (natsKey).";
    throw new StoreError("KEY_REQUIRED", `The NATS stream in ${printable(path)} is encrypted. ${wayOut}`);
  }
  // Keys are bound to the account's and the stream's names, which only the path records: ACCOUNT/streams/NAME.
  const folder = resolve(path);
  for (const account of [basename(dirname(dirname(folder))), DEFAULT_ACCOUNT]) {
    const context = account + basename(folder);
    const stream = FileKey.unwrap(keyFile, file, secret, context);
    if (!stream) continue;
    return {
      stream,
      unwrapBlockKey: (bytes, name, number) => FileKey.unwrap(bytes, name, secret, `${context}:${number}`),
    };
  }
  const wayOut = "Check it against the server's config, and keep the folders named ACCOUNT/streams/NAME as they were.";
  throw new StoreError("WRONG_KEY", `The key does not open the NATS stream in ${printable(path)}. ${wayOut}`);
}
