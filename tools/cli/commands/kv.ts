// Defines the command `kv`, with `get`, `put`, `del`, `ls` and `watch`.

import { isUtf8 } from "node:buffer";
import { type Command, Option } from "commander";
import type { Bucket, BucketEntry, FileStore } from "../../../lib/index.js";
import { Failure, UsageError } from "../failure.js";
import { asBuffer, loadBuckets, printable, quote } from "../internal.js";
import { type Access, type OpenOptions, withStore } from "../open.js";
import { confirm } from "../terminal/confirm.js";
import { interruption, untilInterrupted } from "../terminal/interrupt.js";
import { paint } from "../terminal/layout.js";
import { print, printResult, write } from "../terminal/output.js";
import { checkRawOutput, payloadLine } from "../terminal/payload.js";
import { formatSize, formatTime, parseCount, parseDuration, parseOrdinal } from "../units.js";
import { type About, describe, JSON_OPTION, storeCommand, YES_OPTION } from "./define.js";

interface KvOptions extends OpenOptions {
  raw?: boolean;
  ifRevision?: number;
  ttl?: number;
  erase?: boolean;
  yes?: boolean;
  from?: number;
}

const FILTER_ARGUMENT = ["[filter]", "only these keys; takes * and >, over keys split at dots"] as const;
/** No stream takes a larger message, so standard input is not read past this. */
const MAX_VALUE_BYTES = 64 * 1024 * 1024;

export function defineKv(program: Command): void {
  const kv = describe(program.command("kv"), {
    summary: "read and change key-value buckets",
    examples: ["blkstore kv put ./data settings theme dark", "blkstore kv get ./data settings theme"],
  });
  const bucketCommand = (name: string, about: About): Command =>
    storeCommand(kv, name, about)
      .argument("<bucket>", "the bucket's name")
      .option(...JSON_OPTION);

  bucketCommand("get", {
    summary: "print a key's value",
    details: "The exit status is 1 if it has none.",
    examples: ["blkstore kv get ./data settings theme", "blkstore kv get ./data images logo --raw > logo.png"],
  })
    .argument("<key>")
    .addOption(new Option("--raw", "exact bytes, to a file or a pipe").conflicts("json"))
    .action(get);

  bucketCommand("put", {
    summary: "set a key's value",
    details: "The store and the bucket are created if need be.",
    examples: ["blkstore kv put ./data settings theme dark", "blkstore kv put ./data images logo < logo.png"],
  })
    .argument("<key>")
    .argument("[value]", "default: the bytes of standard input")
    .option("--if-revision <n>", "only if the key is at this revision; 0 means only if it has no value", parseCount)
    .option("--ttl <time>", "the value expires after so long", parseDuration)
    .action(put);

  bucketCommand("del", { summary: "delete a key", examples: ["blkstore kv del ./data settings theme"] })
    .argument("<key>")
    .option("--if-revision <n>", "only if the key is at this revision", parseCount)
    .option("--erase", "also remove its history, and rewrite every file that holds its values")
    .option(...YES_OPTION)
    .action(del);

  storeCommand(kv, "ls", {
    summary: "list a bucket's keys, or the buckets",
    examples: ["blkstore kv ls ./data", "blkstore kv ls ./data users 'eu.>'"],
  })
    .argument("[bucket]", "the bucket's name")
    .argument(...FILTER_ARGUMENT)
    .option(...JSON_OPTION)
    .action(list);

  bucketCommand("watch", {
    summary: "print the present entries, and then every change",
    examples: ["blkstore kv watch ./data settings", "blkstore kv watch ./data users 'eu.>' --from 120 --json"],
  })
    .argument(...FILTER_ARGUMENT)
    .option("--from <revision>", "print the changes from this revision on, and no present entries", parseOrdinal)
    .action(watch);
}

async function get(dir: string, name: string, key: string, options: KvOptions): Promise<void> {
  checkRawOutput(options);
  const entry = await withBucket(dir, name, "read", options, (bucket) => bucket.get(key));
  if (!entry) throw new Failure(`The key ${quote(key)} has no value in the bucket ${quote(name)}.`);
  if (options.raw) await write(entry.data);
  else await printResult(options, fieldsOf(entry), payloadLine(entry.data));
}

async function put(dir: string, name: string, key: string, text: string | undefined, options: KvOptions) {
  const { ifRevision, ttl: ttlMs } = options;
  // These are checked first, so that a mistake does not leave a new store or bucket behind.
  if (ttlMs === 0) throw new UsageError("--ttl must be at least 1ms. Leave it out for a value that does not expire.");
  const { checkBucketName, KeySpace } = await loadBuckets();
  checkBucketName(name);
  new KeySpace(name).subjectOf(key);
  const value = text ?? (await readValue());
  const revision = await withBucket(dir, name, "create", options, (bucket) =>
    bucket.put(key, value, { ...(ifRevision !== undefined && { ifRevision }), ttlMs }),
  );
  await printResult(options, { bucket: name, key, revision }, `Stored ${quote(key)} at revision ${revision}.`);
}

async function del(dir: string, name: string, key: string, options: KvOptions): Promise<void> {
  const { ifRevision, erase } = options;
  const deleted = await withBucket(dir, name, "write", options, async (bucket) => {
    if (erase) await confirm(options, `This erases every value that ${quote(key)} has had, for good.`);
    const hadValue = (await bucket.get(key)) !== undefined;
    await bucket.delete(key, { ...(ifRevision !== undefined && { ifRevision }), erase });
    return hadValue;
  });
  const line = deleted ? `Deleted ${quote(key)}.` : `The key ${quote(key)} had no value.`;
  await printResult(options, { bucket: name, key, deleted }, line);
}

async function list(dir: string, name: string | undefined, filter: string | undefined, options: KvOptions) {
  const keysOf = async (bucket: Bucket): Promise<string[]> => {
    const keys = [];
    for await (const key of bucket.keys(filter)) keys.push(key);
    return keys.sort();
  };
  const names = await (name === undefined
    ? withStore(dir, "read", options, bucketNames)
    : withBucket(dir, name, "read", options, keysOf));
  // A bucket may have more keys than a call can take as arguments.
  await (options.json ? printResult(options, names) : print(names.map(printable)));
}

function watch(dir: string, name: string, filter: string | undefined, options: KvOptions): Promise<void> {
  return untilInterrupted(
    withBucket(dir, name, "read", options, async (bucket) => {
      for await (const entry of bucket.watch({ filter, from: options.from, signal: interruption() }))
        await print([options.json ? printable(JSON.stringify(fieldsOf(entry))) : entryLine(entry)]);
    }),
  );
}

function withBucket<T>(
  dir: string,
  name: string,
  access: Access,
  options: OpenOptions,
  work: (bucket: Bucket) => Promise<T>,
): Promise<T> {
  return withStore(dir, access, options, async (store) => {
    const { STREAM_PREFIX } = await loadBuckets();
    if (access !== "create" && !(await store.streamNames()).includes(STREAM_PREFIX + name))
      throw new Failure(`The store has no bucket ${quote(name)}. "blkstore kv ls DIR" lists the buckets.`);
    return work(await store.bucket(name));
  });
}

async function bucketNames(store: FileStore): Promise<string[]> {
  const { isBucket, STREAM_PREFIX } = await loadBuckets();
  const names = [];
  for (const name of await store.streamNames()) {
    if (name.startsWith(STREAM_PREFIX) && isBucket(name, (await store.stream(name)).config))
      names.push(name.slice(STREAM_PREFIX.length));
  }
  return names;
}

async function readValue(): Promise<Buffer> {
  if (process.stdin.isTTY) throw new UsageError("Give the value after the key, or pipe it in.");
  const chunks: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of process.stdin) {
    bytes += chunk.length;
    if (bytes > MAX_VALUE_BYTES) throw new Failure(`The value is over ${formatSize(MAX_VALUE_BYTES)}. Split it.`);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}

/** As in an export, a value that is not UTF-8 is given in base64. */
function fieldsOf({ key, revision, timestamp, deleted, data }: BucketEntry) {
  const bytes = asBuffer(data);
  const value = isUtf8(bytes) ? { data: deleted ? null : bytes.toString() } : { base64: bytes.toString("base64") };
  return { key, revision, timestamp, deleted, ...value };
}

function entryLine({ key, revision, timestamp, deleted, data }: BucketEntry): string {
  const value = deleted ? paint("dim", "(deleted)") : payloadLine(data);
  return `${paint("dim", `${revision}  ${formatTime(timestamp)}`)}  ${paint("cyan", printable(key))}  ${value}`;
}
