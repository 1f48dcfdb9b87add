// Works out the advice that the disk report gives, and ranks it by the bytes that it would save.

import type { BlockUsage, Leftover, StreamUsage } from "../../../lib/index.js";
import { quote } from "../internal.js";
import { counted, formatPercent, formatSize } from "../units.js";
import { formatLookup } from "./cells.js";
import { type Report, sum } from "./model.js";

/** Something that explains a store's size, and the words of the command that would change it. */
export interface Advice {
  stream?: string;
  text: string;
  command?: string[];
}

interface Finding {
  text: string;
  /** The words of a `blkstore` command, without the folder and the stream. */
  command?: [name: string, ...options: string[]];
  savedBytes: number;
  /** It is worth saying, however little it saves. */
  isKept?: boolean;
}
type Check = (stream: StreamUsage, report: Report) => Finding | undefined;

const [KiB, MiB] = [1024, 1024 * 1024];
// Advice is left out if it saves less than this share of the store, within these bounds.
const TRIFLE = { share: 0.005, leastBytes: 16 * KiB, mostBytes: 16 * MiB };
const NAMED_LEFTOVER_BYTES = 64 * KiB;
const NOTABLE_SHARE = 0.1;
// A scan of less than this takes a few milliseconds, so an index would not be noticed.
const WORTH_INDEXING_BYTES = MiB;

/** The share that compression would save: by the sample if there is one, by the sealed blocks if not, or else a guess. */
function compressionGain({ name, blocks, compression }: StreamUsage, { estimates }: Report): number {
  const sampled = estimates?.get(name)?.find(({ codec }) => codec === (compression === "none" ? "s2" : compression));
  if (sampled) return Math.max(0, 1 - sampled.compressedBytes / sampled.sampledBytes);
  const compressed = blocks.filter((block) => block.sealed && block.messages > 0 && !isPlain(block));
  const logicalBytes = sum(compressed, (block) => block.logicalBytes);
  return logicalBytes > 0 ? Math.max(0, 1 - sum(compressed, (block) => block.fileBytes) / logicalBytes) : 0.5;
}

function isPlain({ codecs }: { codecs: string[] }): boolean {
  return codecs.every((codec) => codec === "none");
}

const firstBlockFilling: Check = (stream, report) => {
  const { blocks, blockSize, compression, messages } = stream;
  if (blocks.length !== 1 || blocks[0].sealed || compression === "none") return;
  const writtenBytes = blocks[0].fileBytes - blocks[0].zeroedBytes;
  const savedBytes = writtenBytes * compressionGain(stream, report);
  if (report.physicalOnly)
    return { text: "no block has filled yet, and a block is compressed only when it does", savedBytes };
  if (messages === 0 || blocks[0].index > 1) return;
  const filled = Math.min(1, Math.max(blocks[0].logicalBytes, writtenBytes) / blockSize);
  const text = `no block has filled yet: ${formatPercent(filled)} of the first`;
  return { text: `${text}. A block is compressed when it reaches ${formatSize(blockSize)}`, savedBytes };
};

function hasCodecOf({ compression }: StreamUsage, { codecs }: BlockUsage): boolean {
  return compression === "producer" || codecs.includes(compression);
}

const outdatedBlocks: Check = (stream, report) => {
  const goesCold = report.goesCold?.get(stream.name);
  // A block in the stream's codec may lack nothing but the present format, or be due to go cold.
  const stale = stream.blocks.filter(
    (block) =>
      block.outdated && !block.cold && (!hasCodecOf(stream, block) || (block.format === report.format && !goesCold)),
  );
  if (stale.length === 0) return;
  const setting = goesCold ? "settings of compression and cold" : `compression setting (${stream.compression})`;
  const what = stale.every(isPlain) ? "compression" : `the present ${setting}`;
  const text = `${counted(stale.length, "block")} ${stale.length === 1 ? "predates" : "predate"} ${what}`;
  const gain = compressionGain(stream, report);
  const savedBytes = sum(stale, (block) => block.diskBytes * (isPlain(block) ? gain : NOTABLE_SHARE));
  return { text: `${text}: run recompress`, command: ["recompress"], savedBytes };
};

const dueToGoCold: Check = (stream, { goesCold, coldEstimates, format }) => {
  if (!goesCold?.get(stream.name)) return;
  const due = stream.blocks.filter((block) => block.outdated && block.format === format && hasCodecOf(stream, block));
  if (due.length === 0) return;
  const what = `${counted(due.length, "block")} ${due.length === 1 ? "is" : "are"} due to go cold`;
  const saving = coldEstimates?.get(stream.name)?.saving ?? 0.5;
  const text = `${what}. A program that has the store open to write sees to that, and so does recompress`;
  return { text, command: ["recompress"], savedBytes: saving * sum(due, (block) => block.diskBytes) };
};

const coldOff: Check = ({ name }, { goesCold, coldEstimates }) => {
  const estimate = coldEstimates?.get(name);
  if (!estimate || goesCold?.get(name) || estimate.saving < NOTABLE_SHARE) return;
  const { savedBytes, saving, lookupMs, coldLookupMs } = estimate;
  const gain = `cold blocks would save about ${formatSize(savedBytes)}, or ${formatPercent(saving)} of the sealed ones`;
  const cost = `A lookup in one would take about ${formatLookup(coldLookupMs)}, not ${formatLookup(lookupMs)}`;
  return { text: `${gain}. ${cost}`, command: ["config", "--cold-after", "1d"], savedBytes };
};

const oldFormat: Check = ({ blocks }) => {
  const old = blocks.filter(({ outdated, format }) => outdated && format === 1);
  const logicalBytes = sum(old, (block) => block.logicalBytes);
  if (logicalBytes < WORTH_INDEXING_BYTES) return;
  const what = `${formatSize(logicalBytes)} of messages, in ${counted(old.length, "block")} of format 1, have no index`;
  const text = `${what}, so a read by subject or key scans them. If you make such reads, run recompress`;
  return { text, command: ["recompress"], savedBytes: 0, isKept: true };
};

const compressionOff: Check = (stream, report) => {
  if (report.physicalOnly || stream.compression !== "none") return;
  const plainBytes = sum(stream.blocks.filter(isPlain), (block) => block.fileBytes - block.zeroedBytes);
  const savedBytes = plainBytes * compressionGain(stream, report);
  return { text: "compression is off", command: ["config", "--compression", "s2"], savedBytes };
};

const removedMessages: Check = ({ reclaimableBytes }, { owner }) => {
  const text = `about ${formatSize(reclaimableBytes)} holds messages that were removed`;
  return {
    text: owner === "blkstore" ? `${text}: run reclaim` : text,
    command: ["reclaim"],
    savedBytes: reclaimableBytes,
  };
};

function leftoversOf(
  place: string,
  { leftoverBytes, leftovers }: { leftoverBytes: number; leftovers: Leftover[] },
): Finding {
  const large = leftovers.filter(({ diskBytes }) => diskBytes >= NAMED_LEFTOVER_BYTES);
  const named = large.map(({ path, diskBytes }) => `${quote(path)} (${formatSize(diskBytes)})`).join(", ");
  const text = `${formatSize(leftoverBytes)} is in temporary files, writes that a crash cut short, or stray files`;
  const wayOut = `Look in the ${place}'s folder while nothing is writing`;
  return { text: `${text}${named && `: ${named}`}. ${wayOut}`, savedBytes: leftoverBytes };
}

const smallBlocks: Check = ({ blocks }) => {
  const padding = sum(blocks, (block) => block.diskBytes - block.fileBytes);
  if (padding < sum(blocks, (block) => block.diskBytes) / 3) return;
  const text = `the file system rounds ${counted(blocks.length, "small block")} up by ${formatSize(padding)}`;
  return { text: `${text}: a larger block size or block age would waste less`, savedBytes: padding };
};

const betterCodec: Check = ({ name, compression, diskBytes }, { estimates, goesCold }) => {
  // With cold blocks, the stream's own codec holds each message only for a while.
  if (goesCold?.get(name)) return;
  // The fields codec is advised as `cold`, which leaves lookups of recent messages fast.
  const all = estimates?.get(name)?.filter(({ codec }) => codec !== "fields") ?? [];
  const current = all.find(({ codec }) => codec === compression);
  if (!current) return;
  // The codecs come fastest first, so a later one has to be clearly smaller.
  const smallest = Math.min(...all.map((each) => each.compressedBytes));
  const best = all.find((each) => each.compressedBytes <= smallest * (1 + NOTABLE_SHARE)) ?? current;
  const gain = current.compressedBytes - best.compressedBytes;
  if (gain < current.compressedBytes * NOTABLE_SHARE || gain < current.sampledBytes / 100) return;
  const share = gain / current.compressedBytes;
  const text = `${best.codec} would make payloads about ${formatPercent(share)} smaller than ${compression} does`;
  return { text, command: ["config", "--compression", best.codec], savedBytes: diskBytes * share };
};

const CHECKS: Check[] = [
  firstBlockFilling,
  outdatedBlocks,
  dueToGoCold,
  oldFormat,
  compressionOff,
  removedMessages,
  (stream) => leftoversOf("stream", stream),
  smallBlocks,
  coldOff,
  betterCodec,
];

/** What keeps the report from being complete comes first, and then the largest savings. */
export function adviceFor(report: Report): Advice[] {
  const { usage, dir, owner } = report;
  const advice: Advice[] = usage.unopened.map(({ name, reason }) => ({
    stream: name,
    text: `it cannot be opened, so only its size is known. ${reason.replace(/\.$/, "")}`,
  }));
  if (report.physicalOnly) {
    const secret = "--key-file or BLKSTORE_PASSPHRASE";
    advice.push({ text: `The store is encrypted. For messages and logical sizes, give its secret by ${secret}` });
  }
  const findings: (Finding & { stream?: string })[] = [
    leftoversOf("store", usage),
    ...usage.streams.flatMap((stream) =>
      CHECKS.flatMap((check) => check(stream, report) ?? []).map((finding) => ({ ...finding, stream: stream.name })),
    ),
  ];
  const trifle = Math.max(TRIFLE.leastBytes, Math.min(TRIFLE.mostBytes, usage.diskBytes * TRIFLE.share));
  const worthSaying = findings.filter(({ savedBytes, isKept }) => isKept || savedBytes >= trifle);
  for (const { stream, text, command } of worthSaying.sort((a, b) => b.savedBytes - a.savedBytes)) {
    const words = command && stream ? ["blkstore", command[0], dir, stream, ...command.slice(1)] : undefined;
    advice.push({ stream, text, command: owner === "blkstore" ? words?.map(shellWord) : undefined });
  }
  return advice;
}

/** People paste these commands, so a name must stay one inert word. */
function shellWord(word: string): string {
  return /^[\w./:=@+-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}
