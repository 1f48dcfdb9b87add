// The codecs alone, on 64 KiB chunks of payloads.

import { type Compression, pack, unpack } from "../../../lib/codec/index.js";
import { systemClock } from "../../../lib/disk/clock.js";
import { check } from "../checks.js";
import { type Figures, millisecondsOf, sum } from "../measure.js";
import { outputOf } from "../programs.js";
import { mapBy, type Run, type Suite, type Trial } from "../run.js";
import { payloadChunks } from "../workloads.js";

const COLUMNS = { ratio: "Ratio", encode: "Compress, MB/s", decode: "Decompress, MB/s" };
const CHOICES: [Compression, level?: number][] = [
  ["s2", 1],
  ["s2", 2],
  ["snappy"],
  ["lz4"],
  ["zstd", 1],
  ["zstd", 3],
  ["zstd", 9],
  ["gzip", 1],
  ["gzip", 6],
];
const clock = systemClock();

/** The quickest pass within the time, which is how s2ref counts. */
async function bestMegabytesPerSecond(bytes: number, durationMs: number, pass: () => Promise<void>): Promise<number> {
  const deadline = performance.now() + durationMs;
  let bestMs = await millisecondsOf(pass);
  while (performance.now() < deadline) bestMs = Math.min(bestMs, await millisecondsOf(pass));
  return bytes / 1000 / bestMs;
}

/** Through the calls that the store makes, so the result's allocation and both copies count. */
async function measureCodec(
  chunks: Buffer[],
  [codec, level]: (typeof CHOICES)[0],
  durationMs: number,
): Promise<Figures> {
  const packed: Uint8Array[] = [];
  for (const chunk of chunks) {
    packed.push(await pack(chunk, codec, level, clock));
    check(chunk.equals(await unpack(packed[packed.length - 1], chunk.length, clock)), `${codec} changed a chunk`);
  }
  const bytes = sum(chunks.map((chunk) => chunk.length));
  const size = sum(packed.map((each) => each.length));
  const encode = await bestMegabytesPerSecond(bytes, durationMs, async () => {
    for (const chunk of chunks) await pack(chunk, codec, level, clock);
  });
  const decode = await bestMegabytesPerSecond(bytes, durationMs, async () => {
    for (const each of packed) await unpack(each, bytes, clock);
  });
  return { size, ratio: bytes / size, encode, decode };
}

function* chunksByWorkload(run: Run, except: string[]): Generator<[string, Buffer[]]> {
  for (const [name, workload] of Object.entries(run.settings.workloads)) {
    if (!except.includes(name)) yield [name, payloadChunks(workload, 2 * 2 ** 20)];
  }
}

function s2refTrial(run: Run, chunks: Buffer[], level: string): Trial | undefined {
  const program = run.program("s2ref");
  if (!program) return undefined;
  return async () => {
    const result = JSON.parse(await outputOf(program, ["-level", level, "bench"], { input: Buffer.concat(chunks) }));
    const size = result.outputBytes;
    return { size, ratio: result.inputBytes / size, encode: result.encodeMBps, decode: result.decodeMBps };
  };
}

export const s2: Suite = {
  names: ["s2"],
  async run(run) {
    for (const [name, chunks] of chunksByWorkload(run, ["constant", "noise"])) {
      const ourTrial =
        (level: number): Trial =>
        () =>
          measureCodec(chunks, ["s2", level], run.durationMs / 4);
      const results = {
        ...(await run.interleave({ "level 1": ourTrial(1), "s2ref fast": s2refTrial(run, chunks, "fast") })),
        ...(await run.interleave({ "level 2": ourTrial(2), "s2ref better": s2refTrial(run, chunks, "better") }, 1)),
      };
      const method =
        "2 MiB of payloads in chunks of 64 KiB; the quickest pass. Ours allocates each result and copies " +
        "in and out of WebAssembly; s2ref reuses one buffer. Level 2 has one round.";
      run.report.table(`S2 against the reference: \`${name}\``, method, results, COLUMNS);
      const [us = {}, reference = {}] = [results["level 1"], results["s2ref fast"]];
      run.report.ratio(`S2 bytes, \`${name}\``, us.size, "s2ref", reference.size, { atMost: 1.03 });
      run.report.ratio(`S2 encoding, \`${name}\`, MB/s`, us.encode, "s2ref", reference.encode, { atLeast: 0.7 });
      run.report.ratio(`S2 decoding, \`${name}\`, MB/s`, us.decode, "s2ref", reference.decode, { atLeast: 0.7 });
    }
  },
};

export const codecs: Suite = {
  names: ["codecs"],
  async run(run) {
    for (const [name, chunks] of chunksByWorkload(run, [])) {
      const trials = mapBy(CHOICES, (choice): [string, Trial] => [
        choice.join(" "),
        () => measureCodec(chunks, choice, run.durationMs / 25),
      ]);
      const method = "2 MiB of payloads in chunks of 64 KiB, one call at a time. What does not shrink is stored raw.";
      run.report.table(`Codecs: \`${name}\``, method, await run.interleave(trials), COLUMNS);
    }
  },
};
