// Works out the advice that the disk report gives, and ranks it by the bytes that it would save.

import type { BlockUsage, Leftover, StreamUsage } from "../../../lib/index.js";
import { quote } from "../internal.js";
import { counted, formatPercent, formatSize } from "../units.js";
import { formatLookup } from "./cells.js";
import { DAY_MS, liveBytes, type Report, sum, warmBlocks } from "./model.js";

/** Something that explains a store's size, and the commands that would change it. */
export interface Advice {
  stream?: string;
  text: string;
  /** The words of each command, in the order in which to run them. */
  commands: string[][];
  /** The saving that the text promises, if it has been measured. */
  savedBytes?: number;
}

/** The words of a `blkstore` command, without the folder and the stream. */
type Command = [name: string, ...options: string[]];

interface Finding {
  text: string;
  commands?: Command[];
  savedBytes: number;
  /** The saving serves only to rank the advice, and is not promised. */
  isGuess?: boolean;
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
const GUESSED_SAVING = 0.5;
// A change of setting rewrites no block by itself.
const RECOMPRESS: Command = ["recompress"];
// Rewriting a block in a codec of a higher rank makes it smaller.
const CODEC_RANKS: Record<string, number | undefined> = { s2: 1, snappy: 1, lz4: 1, gzip: 2, zstd: 2, fields: 3 };

/** The share that compression would save: by the sample if there is one, by the sealed blocks if not, or else a guess. */
function compressionGain({ name, blocks, compression }: StreamUsage, { estimates }: Report): number {
  const sampled = estimates?.get(name)?.find(({ codec }) => codec === (compression === "none" ? "s2" : compression));
  if (sampled) return Math.max(0, 1 - sampled.compressedBytes / sampled.sampledBytes);
  const compressed = blocks.filter((block) => block.sealed && block.messages > 0 && !isPlain(block));
  const logicalBytes = sum(compressed, (block) => block.logicalBytes);
  return logicalBytes > 0
    ? Math.max(0, 1 - sum(compressed, (block) => block.fileBytes) / logicalBytes)
    : GUESSED_SAVING;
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
    return { text: "no block has filled yet, and a block is compressed only when it does", savedBytes, isGuess: true };
  if (messages === 0 || blocks[0].index > 1) return;
  const filled = Math.min(1, Math.max(blocks[0].logicalBytes, writtenBytes) / blockSize);
  const text = `no block has filled yet: ${formatPercent(filled)} of the first`;
  const when = `A block is compressed when it reaches ${formatSize(blockSize)}, or is sealed`;
  return { text: `${text}. ${when}`, commands: [["seal"]], savedBytes, isGuess: true };
};

function hasCodecOf({ compression }: StreamUsage, { codecs }: BlockUsage): boolean {
  return compression === "producer" || codecs.includes(compression);
}

/** What rewriting the blocks would save: by the trial's size for each logical byte if there is one, or else by a guess. */
function rewriting(stream: StreamUsage, blocks: BlockUsage[], text: string, ratio: number | undefined): Finding {
  const [present, commands] = [liveBytes(stream, blocks), [RECOMPRESS]];
  if (ratio === undefined) return { text, commands, savedBytes: present * GUESSED_SAVING, isGuess: true };
  const savedBytes = present - ratio * sum(blocks, (block) => block.logicalBytes);
  return { text: `${text}, which would save about ${formatSize(savedBytes)}`, commands, savedBytes };
}

const outdatedBlocks: Check = (stream, { configs, trials }) => {
  const goesCold = configs?.get(stream.name)?.cold;
  const rankOf = (codec: string): number => CODEC_RANKS[codec] ?? 0;
  // The application's default codec is not recorded, so a block in a stronger one may be just as it was meant to be.
  const isWeaker = ({ codecs }: BlockUsage): boolean =>
    codecs.every((codec) => rankOf(codec) < rankOf(stream.compression));
  const stale = warmBlocks(stream).filter((block) => block.outdated && isWeaker(block));
  if (stale.length === 0) return;
  const what = stale.every(isPlain) ? "compression" : `the present compression setting (${stream.compression})`;
  const text = `${counted(stale.length, "block")} ${stale.length === 1 ? "predates" : "predate"} ${what}: run recompress`;
  // Some of the blocks may go cold as well, so the trial does not tell what they would end at.
  return rewriting(stream, stale, text, goesCold ? undefined : trials?.get(stream.name)?.presentRatio);
};

const dueToGoCold: Check = (stream, { configs, trials, format }) => {
  if (!configs?.get(stream.name)?.cold) return;
  const due = warmBlocks(stream).filter(
    (block) => block.outdated && block.format === format && hasCodecOf(stream, block),
  );
  if (due.length === 0) return;
  const what = `${counted(due.length, "block")} ${due.length === 1 ? "is" : "are"} due to go cold`;
  const finding = rewriting(stream, due, what, trials?.get(stream.name)?.coldRatio);
  return {
    ...finding,
    text: `${finding.text}. A program that has the store open to write sees to that, and so does recompress`,
  };
};

const coldOff: Check = ({ name }, { configs, trials, forecast }) => {
  const [estimate, config, growth] = [trials?.get(name)?.cold, configs?.get(name), forecast?.streams.get(name)];
  if (!estimate || config?.cold || estimate.saving < NOTABLE_SHARE || growth?.trend === "queue") return;
  // A stream that keeps its messages for a few days always has one of those days in warm blocks.
  const keptDays = growth?.trend === "steady" ? growth.keptDays : (config?.maxAgeMs ?? 0) / DAY_MS;
  const savedBytes = estimate.savedBytes * (keptDays ? Math.max(0, 1 - 1 / keptDays) : 1);
  const gain = `cold blocks would save about ${formatSize(savedBytes)}, as the sealed ones become a day old`;
  const cost = `A lookup in one would take about ${formatLookup(estimate.coldLookupMs)}, not ${formatLookup(estimate.lookupMs)}`;
  return { text: `${gain}. ${cost}`, commands: [["config", "--cold-after", "1d"], RECOMPRESS], savedBytes };
};

const oldFormat: Check = ({ blocks }) => {
  const old = blocks.filter(({ outdated, format }) => outdated && format === 1);
  const logicalBytes = sum(old, (block) => block.logicalBytes);
  if (logicalBytes < WORTH_INDEXING_BYTES) return;
  const what = `${formatSize(logicalBytes)} of messages, in ${counted(old.length, "block")} of format 1, have no index`;
  const text = `${what}, so a read by subject or key scans them. If you make such reads, run recompress`;
  return { text, commands: [RECOMPRESS], savedBytes: 0, isGuess: true, isKept: true };
};

const compressionOff: Check = (stream, report) => {
  if (report.physicalOnly || stream.compression !== "none") return;
  const plainBytes = sum(stream.blocks.filter(isPlain), (block) => block.fileBytes - block.zeroedBytes);
  const savedBytes = plainBytes * compressionGain(stream, report);
  const commands: Command[] = [["config", "--compression", "s2"], RECOMPRESS];
  const tried = report.trials?.get(stream.name)?.stronger;
  if (!tried || warmBlocks(stream).length === 0)
    return { text: "compression is off", commands, savedBytes, isGuess: true };
  if (tried.saving < NOTABLE_SHARE) return;
  const text = `compression is off, and s2 would save about ${formatSize(tried.savedBytes)}`;
  return { text, commands, savedBytes: tried.savedBytes };
};

const removedMessages: Check = ({ reclaimableBytes }, { owner }) => {
  const text = `about ${formatSize(reclaimableBytes)} holds messages that were removed`;
  return {
    text: owner === "blkstore" ? `${text}: run reclaim` : text,
    commands: [["reclaim"]],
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
  return { text: `${text}: a larger block size or block age would waste less`, savedBytes: padding, isGuess: true };
};

const betterCodec: Check = ({ name, compression }, { trials }) => {
  const tried = trials?.get(name)?.stronger;
  if (!tried || compression === "none" || tried.saving < NOTABLE_SHARE) return;
  const { codec, savedBytes } = tried;
  const text = `${codec} in place of ${compression} would save about ${formatSize(savedBytes)}`;
  return { text, commands: [["config", "--compression", codec], RECOMPRESS], savedBytes };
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
  const { usage, owner } = report;
  const advice: Advice[] = usage.unopened.map(({ name, reason }) => ({
    stream: name,
    text: `it cannot be opened, so only its size is known. ${reason.replace(/\.$/, "")}`,
    commands: [],
  }));
  if (report.physicalOnly) {
    const secret = "--key-file or BLKSTORE_PASSPHRASE";
    advice.push({
      text: `The store is encrypted. For messages and logical sizes, give its secret by ${secret}`,
      commands: [],
    });
  }
  const findings: (Finding & { stream?: string })[] = [
    leftoversOf("store", usage),
    ...usage.streams.flatMap((stream) =>
      CHECKS.flatMap((check) => check(stream, report) ?? []).map((finding) => ({ ...finding, stream: stream.name })),
    ),
  ];
  const trifle = Math.max(TRIFLE.leastBytes, Math.min(TRIFLE.mostBytes, usage.diskBytes * TRIFLE.share));
  const worthSaying = findings.filter(({ savedBytes, isKept }) => isKept || savedBytes >= trifle);
  const ranked = worthSaying.sort((a, b) => b.savedBytes - a.savedBytes);
  // Two changes of setting would shrink the same blocks, so they are given together as a choice.
  const changes = ranked.filter(({ commands }) => commands?.[0][0] === "config");
  for (const finding of ranked) {
    const choices = changes.includes(finding) ? changes.filter(({ stream }) => stream === finding.stream) : [finding];
    if (choices[0] !== finding) continue;
    for (const [at, { stream, text, commands = [], savedBytes, isGuess }] of choices.entries()) {
      advice.push({
        stream,
        text: at === 0 ? text : `${text}. This is instead of the change above`,
        commands: owner === "blkstore" && stream ? commands.map((command) => wordsOf(command, report, stream)) : [],
        savedBytes: isGuess ? undefined : Math.round(savedBytes),
      });
    }
  }
  return advice;
}

function wordsOf([name, ...flags]: Command, { dir, keyFile }: Report, stream: string): string[] {
  const options = keyFile === undefined ? flags : [...flags, "--key-file", keyFile];
  const looksLikeFlag = dir.startsWith("-") || stream.startsWith("-");
  return ["blkstore", name, ...(looksLikeFlag ? [...options, "--", dir, stream] : [dir, stream, ...options])];
}

/** People paste these commands, so a name must stay one inert word. */
export function shellWord(word: string): string {
  return /^[\w./:=@+-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}
