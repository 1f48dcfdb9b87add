// Bytes a message in full blocks, here and in a real nats-server.

import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { check } from "../checks.js";
import { type Figures, keepInFlight, sum, waitFor } from "../measure.js";
import { mapBy, type Suite, type Trial } from "../run.js";
import { publishAll, startNats } from "../stores/nats.js";
import { STREAM, withStream } from "../stores/ours.js";
import { logicalBytesOf, type Sample, type Workload } from "../workloads.js";

const BLOCK_BYTES = 8 * 2 ** 20;
const FULL_BLOCKS = 3;
const MOST_SHARE: Partial<Record<string, number>> = { constant: 0.02, metrics: 0.3, spans: 0.85, orders: 0.85 };

/** Enough messages to fill up to FULL_BLOCKS, then the one that starts the next. */
function fillingBlocks(workload: Workload): { samples: Sample[]; blocks: number } {
  const meanBytes = sum(workload(100).map(logicalBytesOf)) / 100;
  const all = workload(Math.ceil((2 * FULL_BLOCKS * BLOCK_BYTES) / meanBytes));
  let [blocks, filled, count] = [0, 0, 0];
  for (let index = 0; index < all.length && blocks < FULL_BLOCKS; index++) {
    const bytes = logicalBytesOf(all[index]);
    if (filled + bytes > BLOCK_BYTES) [blocks, filled, count] = [blocks + 1, 0, index + 1];
    filled += bytes;
  }
  return { samples: all.slice(0, count), blocks };
}

/** Each message is appended alone, with its own time, as it is for nats-server. */
function measureOurs(folder: string, samples: Sample[]): Promise<Figures> {
  return withStream(folder, {}, async (stream) => {
    await keepInFlight(samples, ({ subject, data }) => stream.append(subject, data));
    await stream.seal();
    const { blocks, logicalBytes } = await stream.usage();
    check(logicalBytes === sum(samples.map(logicalBytesOf)), "blkstore reports another logical size");
    // The last block holds one message, and is left out.
    const full = blocks.filter((block) => block.messages > 0).slice(0, -1);
    const ours = sum(full.map((block) => block.fileBytes)) / sum(full.map((block) => block.messages));
    return { logical: logicalBytes / samples.length, ours };
  });
}

async function measureNats(program: string, folder: string, samples: Sample[], blocks: number): Promise<number> {
  const server = await startNats(program, folder, samples);
  await publishAll(server, samples);
  const { state } = await server.manager.streams.info(STREAM);
  check(state.bytes === sum(samples.map(logicalBytesOf)), "nats-server reports another logical size");
  const messages = join(folder, "jetstream/$G/streams", STREAM, "msgs");
  const files = readdirSync(messages).filter((name) => name.endsWith(".blk"));
  check(files.length === blocks + 1, "nats-server filled another number of blocks");
  const readFull = (): Buffer[] =>
    Array.from({ length: blocks }, (_, index) => readFileSync(join(messages, `${index + 1}.blk`)));
  await waitFor("nats-server's compression", () =>
    readFull().every((block) => block.toString("latin1", 0, 3) === "cmp"),
  );
  await server.stop();
  return sum(readFull().map((block) => block.length)) / (samples.length - 1);
}

export const sizes: Suite = {
  names: ["sizes"],
  async run(run) {
    const program = run.program("nats-server");
    const workloads = Object.entries(run.settings.workloads).filter(([name]) => name !== "noise");
    const trials = mapBy(workloads, ([name, workload]): [string, Trial] => [
      name,
      async (folder) => {
        const { samples, blocks } = fillingBlocks(workload);
        if (blocks === 0) return {};
        const nats = program ? await measureNats(program, join(folder, "nats"), samples, blocks) : undefined;
        return { ...(await measureOurs(join(folder, "ours"), samples)), nats };
      },
    ]);
    const results = await run.interleave(trials, 1);
    const method = `The first ${FULL_BLOCKS} blocks of 8 MiB, with S2 and one message an append. One round.`;
    const columns = { logical: "Logical", ours: "blkstore", nats: "nats-server" };
    run.report.table("Bytes a message in full blocks", method, results, columns);
    for (const [name, { ours, nats } = {}] of Object.entries(results)) {
      const atMost = MOST_SHARE[name];
      if (atMost) run.report.ratio(`Bytes a message, \`${name}\``, ours, "nats-server", nats, { atMost });
    }
  },
};
