import { basename } from "node:path";
import type { StreamConfig } from "../../api/config.js";
import type { RestoredMessage } from "../../api/message.js";
import type { Job, Stream } from "../../api/stream.js";
import { systemClock } from "../../disk/clock.js";
import { codeOf, printable, quote, StoreError } from "../../message/errors.js";
import { checkName } from "../../message/names.js";
import {
  callback,
  checkOptions,
  checkValue,
  listOf,
  object,
  type Rules,
  rule,
  signal,
  string,
} from "../../message/options.js";
import { MAX_MESSAGE_SIZE } from "../../policy/config.js";
import { TimestampTally } from "../../policy/timestamps.js";
import type { FileStore } from "../../store/file-store.js";
import { sizeOf } from "./files.js";
import { archivesIn, notFromNats, streamFoldersIn } from "./locate.js";
import { isMessageBackup, openMessageBackup } from "./message-backup.js";
import { Overlap } from "./overlap.js";
import type { NatsSource } from "./source.js";
import { StreamFolder } from "./stream-folder.js";
import { openTarBackup } from "./tar-backup.js";
import { MessageTranslator, translateConfig } from "./translate.js";

/** Options of `importNats`. Progress is counted in bytes of the source's files. */
export interface ImportOptions extends Job {
  /** The streams to copy. Default: all. */
  streams?: string[] | undefined;
  /** The server's JetStream encryption key. */
  natsKey?: string | undefined;
  /** New names by old, for streams whose names are taken or not allowed here. */
  rename?: Record<string, string> | undefined;
  /** Told of whatever is not carried over. */
  onNotice?: ((notice: { stream: string; message: string }) => void) | undefined;
}

/** A stream that is to be imported. */
interface Planned {
  source: NatsSource;
  /** Its name in the destination. */
  name: string;
  fileBytes: number;
}

const RULES: Rules<ImportOptions> = {
  streams: listOf(string),
  natsKey: string,
  rename: object,
  onNotice: callback,
  onProgress: callback,
  signal,
};
const STORE = rule("an open FileStore", (store) => typeof (store as { backup?: unknown })?.backup === "function");

/**
 * Copies streams from a stopped nats-server's folder, or from a backup, with their config, sequences, times and
 * headers. It never writes to the source. Run again, it goes on from where it stopped.
 */
export async function importNats(source: string, store: FileStore, options: ImportOptions = {}): Promise<void> {
  checkValue(source, string, "source of importNats");
  checkValue(store, STORE, "store of importNats");
  checkOptions(options, RULES, "the options of importNats");
  options.signal?.throwIfAborted();
  const plan = await planImport(source, options);
  const total = plan.reduce((sum, { fileBytes }) => sum + fileBytes, 0);
  let done = 0;
  for (const planned of plan) {
    const onShare = (share: number): void => options.onProgress?.(done + Math.floor(share * planned.fileBytes), total);
    await importStream(planned, store, options, onShare);
    onShare(1);
    done += planned.fileBytes;
  }
}

// Every stream is opened and named before any is copied, so that a wrong key or name changes nothing.
async function planImport(path: string, { streams, natsKey, rename = {} }: ImportOptions): Promise<Planned[]> {
  const isWanted = (name: string): boolean => streams?.includes(name) ?? true;
  const opened = new Map<string, NatsSource>();
  const folders = await streamFoldersIn(path);
  for (const { path: folder } of folders ?? []) {
    // A stream that is not wanted may be damaged or locked without stopping the rest.
    if (folder === path || isWanted(basename(folder))) opened.set(folder, await StreamFolder.open(folder, natsKey));
  }
  for (const archive of folders ? [] : await archivesIn(path)) {
    opened.set(archive, await ((await isMessageBackup(archive)) ? openMessageBackup : openTarBackup)(archive));
  }
  if (!folders && opened.size === 0) {
    throw await notFromNats(path, "a server's store folder, an account or stream in it, or a stream's backup");
  }

  const plan: Planned[] = [];
  for (const [file, source] of opened) {
    const original = source.config.name;
    if (!isWanted(original)) continue;
    const name = Object.hasOwn(rename, original) ? rename[original] : original;
    checkName(name, "stream");
    if (plan.some((each) => each.name.toLowerCase() === name.toLowerCase())) {
      const wayOut = "Import one account's folder at a time, or give one of them another name with rename.";
      throw new StoreError("INVALID_ARGUMENT", `Two streams in ${printable(path)} are named ${quote(name)}. ${wayOut}`);
    }
    plan.push({ source, name, fileBytes: (await sizeOf(file)).fileBytes });
  }
  const absent = streams?.find((name) => !plan.some(({ source }) => source.config.name === name));
  if (absent !== undefined) {
    throw new StoreError(
      "NOT_FOUND",
      `${printable(path)} has no stream ${quote(absent)}. Check the name and its case.`,
    );
  }
  return plan;
}

async function importStream(
  { source, name }: Planned,
  store: FileStore,
  options: ImportOptions,
  onShare: (share: number) => void,
): Promise<void> {
  const notify = (message: string): void => options.onNotice?.({ stream: name, message });
  const live = await source.liveMessages(options.signal);
  const { config, remarks } = translateConfig(source.config);
  const translator = new MessageTranslator(source.config);
  // Compression should apply from the first block, and a stream is a work queue from its creation or never.
  // Without expiry markers, a bucket's value that expired during the import would bring an older one back.
  const { compression, retention, expiryMarkerTtlMs } = config;
  const fromStart = { compression, retention, expiryMarkerTtlMs };
  const stream = await store.stream(name, (await store.streamNames()).includes(name) ? undefined : fromStart);
  const overlap = await Overlap.find(stream, live.lastSeq);

  const timestamps = new TimestampTally((await stream.state()).lastTime ?? 0, systemClock().now());

  let firstSeq: number | undefined;
  for await (const batch of live.batches()) {
    options.signal?.throwIfAborted();
    const messages = batch.flatMap((message) => translator.translate(message) ?? []);
    const fresh = await overlap.passOver(messages);
    if (fresh.length > 0) await restore(fresh, stream);
    for (const { timestamp } of fresh) timestamps.add(timestamp);
    if (batch.length === 0) continue;
    firstSeq ??= batch[0].seq;
    onShare((batch[batch.length - 1].seq - firstSeq) / (live.lastSeq - firstSeq + 1));
  }
  options.signal?.throwIfAborted();
  await overlap.confirm();
  // This also tells the stream that no more is to be restored, so that it may append its expiry markers.
  await stream.restore([], { lastSeq: Math.max(live.lastSeq, (await stream.state()).lastSeq) });

  // The config comes last, since a stream may hold what its present subjects and limits would refuse.
  const before = await stream.state();
  remarks.push(...(await apply(config, stream)));
  await stream.flush();
  const evicted = before.messages - (await stream.state()).messages;
  if (evicted > 0)
    remarks.push(`Messages removed at once for being past the stream's age or other limits: ${evicted}.`);
  if (live.consumers.length > 0) {
    remarks.push(`Consumers were not carried over: ${live.consumers.map(quote).join(", ")}.`);
  }
  for (const remark of [...live.remarks, ...translator.remarks, ...overlap.remarks, ...timestamps.remarks, ...remarks])
    notify(remark);
}

// A server can be set to take larger messages than a stream of ours does by default.
async function restore(messages: RestoredMessage[], stream: Stream): Promise<void> {
  try {
    await stream.restore(messages);
  } catch (error) {
    if (codeOf(error) !== "MESSAGE_TOO_LARGE") throw error;
    await stream.update({ maxMessageSize: MAX_MESSAGE_SIZE });
    await stream.restore(messages);
  }
}

/** Applies a config, and says which fields were refused. */
async function apply(config: StreamConfig, stream: Stream): Promise<string[]> {
  const refusalOf = async (fields: StreamConfig): Promise<string | undefined> => {
    try {
      await stream.update(fields);
      return undefined;
    } catch (error) {
      if (codeOf(error) !== "INVALID_CONFIG") throw error;
      return (error as Error).message;
    }
  };
  if (!(await refusalOf(config))) return [];
  const remarks: string[] = [];
  for (const [field, value] of Object.entries(config)) {
    const refusal = await refusalOf({ [field]: value });
    if (refusal) remarks.push(`The setting ${field} was not carried over. ${refusal}`);
  }
  return remarks;
}
