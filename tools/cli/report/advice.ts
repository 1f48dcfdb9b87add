// Works out the advice that the disk report gives on each stream.

import type { StreamUsage } from "../../../lib/index.js";
import { counted, formatPercent, formatSize } from "../units.js";
import { type Report, sum } from "./model.js";

/** Something that explains a stream's size, and the command that would change it. */
export interface Advice {
  stream?: string;
  text: string;
  command?: string;
}

/** `command` is the words of a `blkstore` command, without the folder and the stream. */
type Finding = { text: string; command?: [name: string, ...options: string[]] } | undefined;
type Check = (stream: StreamUsage, report: Report) => Finding;

// Less than this is not worth anyone's time.
const NOTABLE_BYTES = 64 * 1024;
const NOTABLE_SHARE = 0.1;
const PAGE_BYTES = 4096;

const firstBlockFilling: Check = ({ blocks, blockSize, compression, messages }, { physicalOnly }) => {
  if (blocks.length !== 1 || blocks[0].sealed || compression === "none") return;
  if (physicalOnly) return { text: "no block has filled yet, and a block is compressed only when it does" };
  if (messages === 0 || blocks[0].index > 1) return;
  const filled = Math.min(1, Math.max(blocks[0].logicalBytes, blocks[0].fileBytes) / blockSize);
  const text = `no block has filled yet: ${formatPercent(filled)} of the first`;
  return { text: `${text}. A block is compressed when it reaches ${formatSize(blockSize)}` };
};

const outdatedBlocks: Check = ({ blocks, compression }) => {
  const outdated = blocks.filter((block) => block.outdated);
  if (outdated.length === 0) return;
  const plain = outdated.every(({ codecs }) => codecs.every((codec) => codec === "none"));
  const what = plain ? "compression" : `the present compression setting (${compression})`;
  const text = `${counted(outdated.length, "block")} ${outdated.length === 1 ? "predates" : "predate"} ${what}`;
  return { text: `${text}: run recompress`, command: ["recompress"] };
};

const compressionOff: Check = ({ compression, diskBytes }, { physicalOnly }) => {
  if (physicalOnly || compression !== "none" || diskBytes < NOTABLE_BYTES) return;
  return { text: "compression is off", command: ["config", "--compression", "s2"] };
};

const removedMessages: Check = ({ reclaimableBytes, diskBytes }, { owner }) => {
  if (reclaimableBytes < Math.min(NOTABLE_BYTES, diskBytes * NOTABLE_SHARE) || reclaimableBytes <= PAGE_BYTES) return;
  const text = `about ${formatSize(reclaimableBytes)} holds messages that were removed`;
  return { text: owner === "blkstore" ? `${text}: run reclaim` : text, command: ["reclaim"] };
};

const leftovers: Check = ({ leftoverBytes }) => {
  if (leftoverBytes === 0) return;
  const text = `${formatSize(leftoverBytes)} is in temporary files, writes that a crash cut short, or stray files`;
  return { text: `${text}. Look in the stream's folder while nothing is writing` };
};

const smallBlocks: Check = ({ blocks }) => {
  const padding = sum(blocks, (block) => block.diskBytes - block.fileBytes);
  if (padding < NOTABLE_BYTES || padding < sum(blocks, (block) => block.diskBytes) / 3) return;
  const text = `the file system rounds ${counted(blocks.length, "small block")} up by ${formatSize(padding)}`;
  return { text: `${text}: a larger block size or block age would waste less` };
};

const betterCodec: Check = ({ name, compression, diskBytes }, { estimates }) => {
  const all = estimates?.get(name) ?? [];
  const current = all.find(({ codec }) => codec === compression);
  if (!current || diskBytes < NOTABLE_BYTES) return;
  // The codecs come fastest first, so a later one has to be clearly smaller.
  const smallest = Math.min(...all.map((each) => each.compressedBytes));
  const best = all.find((each) => each.compressedBytes <= smallest * (1 + NOTABLE_SHARE)) ?? current;
  const gain = current.compressedBytes - best.compressedBytes;
  if (gain < current.compressedBytes * NOTABLE_SHARE || gain < current.sampledBytes / 100) return;
  const text = `${best.codec} would make payloads about ${formatPercent(gain / current.compressedBytes)} smaller`;
  return { text: `${text} than ${compression} does`, command: ["config", "--compression", best.codec] };
};

const CHECKS = [
  firstBlockFilling,
  outdatedBlocks,
  compressionOff,
  removedMessages,
  leftovers,
  smallBlocks,
  betterCodec,
];

export function adviceFor(report: Report): Advice[] {
  const advice: Advice[] = [];
  if (report.physicalOnly) {
    const secret = "--key-file or BLKSTORE_PASSPHRASE";
    advice.push({ text: `The store is encrypted. For messages and logical sizes, give its secret by ${secret}` });
  }
  for (const stream of report.usage.streams) {
    for (const { text, command } of CHECKS.flatMap((check) => check(stream, report) ?? [])) {
      const words = command && ["blkstore", command[0], report.dir, stream.name, ...command.slice(1)];
      const line = report.owner === "blkstore" ? words?.map(shellWord).join(" ") : undefined;
      advice.push({ stream: stream.name, text, command: line });
    }
  }
  return advice;
}

/** People paste these commands, so a name must stay one inert word. */
function shellWord(word: string): string {
  return /^[\w./:=@+-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}
