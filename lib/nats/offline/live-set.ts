import { systemClock } from "../../disk/clock.js";
import { Pacer } from "../../util/pacer.js";
import { SeqBitmap } from "../../util/seq-bitmap.js";
import { limitOf } from "../config.js";
import { CHECKSUM_BYTES, checksumFor } from "./checksum.js";
import { damaged } from "./faults.js";
import type { BlockIndex, StreamIndex } from "./indexes.js";
import { type NatsRecord, recordsOf } from "./records.js";
import type { LiveMessages, NatsConfig } from "./source.js";

/** Checking a record takes about as long as decoding this many bytes. */
const COST_OF_A_RECORD = 256;
const REBUILT =
  "Its index was out of date, as after a kill, so its state was rebuilt as a restarted server would. " +
  "Messages removed since the index was written may be back.";

/** A block, decrypted and decompressed. */
export interface PlainBlock {
  number: number;
  file: string;
  bytes: Buffer;
}

/** A stream's blocks and indexes, in a folder or in a tar archive. */
export interface BlockFiles<Block extends PlainBlock = PlainBlock> {
  path: string;
  config: NatsConfig;
  consumers: string[];
  streamIndex?: StreamIndex;
  blockIndexes: Map<number, BlockIndex>;
  /** In order. */
  blockNumbers: number[];
  lastBlock?: Block;
  /** Every block in order. Each call reads them again. */
  blocks(): AsyncIterable<Block>;
}

export interface LiveMessagesInBlocks<Block> extends LiveMessages {
  /** Each block with its live records. */
  liveBlocks(): AsyncIterable<{ block: Block; live: NatsRecord[] }>;
}

type Sieve = (record: NatsRecord, blockNumber: number) => boolean;

interface Recovery {
  lastSeq: number;
  remarks: string[];
  /** Passes the messages that no index or tombstone says are gone. */
  undeleted: Sieve;
  /** How many of those there are at the least. */
  promised: number;
}

/** Finds the messages that a server would hold after starting on these files, before it expires any by age. */
export async function findLiveMessages<Block extends PlainBlock>(
  files: BlockFiles<Block>,
  signal?: AbortSignal,
): Promise<LiveMessagesInBlocks<Block>> {
  const index = files.streamIndex;
  const recovery = index && isCurrent(index, files) ? trust(index) : await rebuild(files, signal);
  const newLimiter = await limiterFor(files, recovery.undeleted, signal);

  async function* liveBlocks(): AsyncGenerator<{ block: Block; live: NatsRecord[] }> {
    const [isUndeleted, isWithinLimits] = [inOrder(recovery.undeleted), newLimiter()];
    let [found, revived] = [0, 0];
    for await (const { block, records } of scan(files, signal)) {
      const undeleted = records.filter((record) => isUndeleted(record, block.number));
      found += undeleted.length;
      const live = undeleted.filter(isWithinLimits);
      const forgotten = files.blockIndexes.get(block.number)?.forgotten;
      if (forgotten) revived += live.filter(({ seq }) => forgotten.has(seq)).length;
      yield { block, live };
    }
    if (revived > 0) {
      recovery.remarks.push(
        `Deleted messages that are back, as after a restart of this server, whose index miscounts them: ${revived}.`,
      );
    }
    // More is no loss: some servers leave a message that a limit evicted out of the count alone.
    if (found < recovery.promised) {
      throw damaged(files.path, `its blocks hold ${found} messages, but its index lists ${recovery.promised}`);
    }
  }

  return {
    lastSeq: Math.max(recovery.lastSeq, (limitOf(files.config.first_seq) ?? 1) - 1),
    consumers: files.consumers,
    remarks: recovery.remarks,
    liveBlocks,
    async *batches() {
      for await (const { live } of liveBlocks()) yield live;
    },
  };
}

function isCurrent(index: StreamIndex, { lastBlock, blockNumbers }: BlockFiles): boolean {
  if (!lastBlock) return index.messages === 0;
  const end = lastBlock.bytes.length > 0 ? lastBlock.bytes.subarray(-CHECKSUM_BYTES) : Buffer.alloc(CHECKSUM_BYTES);
  return lastBlock.number === index.lastBlock && end.equals(index.lastBlockEnd) && !missingFrom(blockNumbers, index)[0];
}

function missingFrom(blockNumbers: number[], index: StreamIndex): number[] {
  const present = new Set(blockNumbers);
  const listed = [...index.blocks].filter(([, { firstSeq, lastSeq }]) => lastSeq > 0 && firstSeq <= lastSeq);
  return listed.map(([number]) => number).filter((number) => !present.has(number));
}

function trust(index: StreamIndex): Recovery {
  const undeleted: Sieve = ({ seq }, blockNumber) => {
    const block = index.blocks.get(blockNumber);
    return block !== undefined && seq >= block.firstSeq && seq <= block.lastSeq && !block.deleted.has(seq);
  };
  return { lastSeq: index.lastSeq, remarks: [], undeleted, promised: index.messages };
}

async function rebuild(files: BlockFiles, signal?: AbortSignal): Promise<Recovery> {
  const remarks = new Set<string>();
  const deleted = new SeqBitmap();
  let lastSeq = 0;

  for await (const { block, records, tornBytes } of scan(files, signal)) {
    for (const { kind, seq } of records) {
      if (kind === "tombstone") deleted.add(seq);
      lastSeq = Math.max(lastSeq, seq);
    }
    const newest = records.at(-1);
    if (newest && newest.seq > (files.blockIndexes.get(block.number)?.lastSeq ?? 0)) remarks.add(REBUILT);
    if (tornBytes > 0)
      remarks.add(`The last ${tornBytes} bytes of its newest block are an unfinished write, left out.`);
  }
  let indexedSeq = files.streamIndex?.lastSeq ?? 0;
  for (const index of files.blockIndexes.values()) indexedSeq = Math.max(indexedSeq, index.lastSeq);
  if (lastSeq > 0 && lastSeq < indexedSeq) {
    const shortfall = `Its blocks end at sequence ${lastSeq}, but its index goes on to ${indexedSeq}`;
    remarks.add(`${shortfall}. Unless the server removed the messages between, they are lost.`);
  }
  lastSeq = Math.max(lastSeq, indexedSeq);
  const missing = files.streamIndex ? missingFrom(files.blockNumbers, files.streamIndex) : [];
  if (missing.length > 0) {
    const blocks = `${missing.length} of the blocks that its index lists, from ${missing[0]}.blk on`;
    remarks.add(`It lacks ${blocks}. Unless the server removed them before it was killed, their messages are lost.`);
  }

  // A server that is still running may append between passes.
  const undeleted: Sieve = ({ seq }, blockNumber) => {
    const index = files.blockIndexes.get(blockNumber);
    return seq <= lastSeq && !deleted.has(seq) && (!index || (seq >= index.firstSeq && !index.deleted.has(seq)));
  };
  return { lastSeq, remarks: [...remarks], undeleted, promised: 0 };
}

// What a limit evicts leaves no trace in a block, so the limits are applied again: one pass counts, the next drops.
async function limiterFor(
  files: BlockFiles,
  undeleted: Sieve,
  signal?: AbortSignal,
): Promise<() => (record: NatsRecord) => boolean> {
  const { config } = files;
  const evicting = (limit: unknown): number => (config.discard === "new" ? undefined : limitOf(limit)) ?? Infinity;
  const [maxMessages, maxBytes] = [evicting(config.max_msgs), evicting(config.max_bytes)];
  const maxPerSubject = limitOf(config.max_msgs_per_subject);
  if (maxMessages === Infinity && maxBytes === Infinity && !maxPerSubject) return () => () => true;

  const total = { messages: 0, bytes: 0, bySubject: new Map<string, number>() };
  const tally = (into: typeof total, record: NatsRecord, step: 1 | -1): number => {
    into.messages += step;
    into.bytes += step * record.length;
    if (!maxPerSubject) return 0;
    const subject = record.subject.toString("latin1");
    const before = into.bySubject.get(subject) ?? 0;
    into.bySubject.set(subject, before + step);
    return before;
  };
  const counts = inOrder(undeleted);
  for await (const { block, records } of scan(files, signal)) {
    for (const record of records) if (counts(record, block.number)) tally(total, record, 1);
  }

  return () => {
    const ahead = { ...total, bySubject: new Map(total.bySubject) };
    return (record) => {
      const fits = ahead.messages <= maxMessages && ahead.bytes <= maxBytes;
      return tally(ahead, record, -1) <= (maxPerSubject ?? 0) && fits;
    };
  };
}

/** Passes only ordinary records, with rising sequences, that `sieve` passes too. It serves one pass. */
function inOrder(sieve: Sieve): Sieve {
  let previous = 0;
  return (record, blockNumber) => {
    if (record.kind !== "message" || record.seq <= previous || !sieve(record, blockNumber)) return false;
    previous = record.seq;
    return true;
  };
}

async function* scan<Block extends PlainBlock>(
  files: BlockFiles<Block>,
  signal?: AbortSignal,
): AsyncGenerator<{ block: Block; records: NatsRecord[]; tornBytes: number }> {
  const pacer = new Pacer(systemClock().nextTurn);
  for await (const block of files.blocks()) {
    signal?.throwIfAborted();
    let tornBytes = 0;
    const onTear = (bytes: number): void => {
      tornBytes = bytes;
    };
    const checksum = await checksumFor(`${files.config.name}-${block.number}`);
    const isNewest = block.number === files.lastBlock?.number;
    const records: NatsRecord[] = [];
    for (const record of recordsOf(block.bytes, block.file, checksum, isNewest ? onTear : undefined)) {
      records.push(record);
      const turn = pacer.spend(record.length + COST_OF_A_RECORD);
      if (turn) await turn;
    }
    yield { block, records, tornBytes };
  }
}
