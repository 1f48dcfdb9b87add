// What a program pays before its first message: importing the library, and opening a store in memory for a test.

import { join } from "node:path";
import { FileStore } from "../../../lib/index.js";
import { median } from "../measure.js";
import { outputOf } from "../programs.js";
import { ROOT, type Suite, type Trial } from "../run.js";
import { OURS } from "../stores/ours.js";

// One import takes a few tens of milliseconds and varies much, so each round of the run counts for several.
const IMPORTS_A_ROUND = 5;
const OPENINGS = 200;

/** Times one import in a new process. The module that imports lies in `folder`, so the name is resolved as usual. */
function importTrial(name: string, folder: string): Trial {
  const program = `const start = performance.now();
    await import(${JSON.stringify(name)});
    process.stdout.write(String(performance.now() - start));`;
  return async () => ({
    time: Number(await outputOf(process.execPath, ["--input-type=module", "--eval", program], { cwd: folder })),
  });
}

export const importing: Suite = {
  names: ["import"],
  async run(run) {
    const lmdb = run.settings.peers.includes("lmdb") ? importTrial("lmdb", join(ROOT, "tools/bench")) : undefined;
    const trials = { [OURS]: importTrial("blkstore", ROOT), lmdb };
    const results = await run.interleave(trials, IMPORTS_A_ROUND * run.settings.rounds);
    const method = "`await import()` of the package in a new process, with its files in the page cache.";
    run.report.table("Importing", method, results, { time: "ms" });
    run.report.ratio("Importing, ms", results[OURS]?.time, "lmdb", results.lmdb?.time, { atMost: 1 });
  },
};

export const inMemory: Suite = {
  names: ["in-memory"],
  async run(run) {
    const trial: Trial = async () => {
      const [opens, tests]: number[][] = [[], []];
      for (let count = 0; count < OPENINGS; count++) {
        const start = performance.now();
        const store = await FileStore.memory();
        opens.push(performance.now() - start);
        const stream = await store.stream("S");
        await stream.get((await stream.append("s", "text")).seq);
        await store.close();
        tests.push(performance.now() - start);
      }
      return { open: median(opens), test: median(tests) };
    };
    const results = await run.interleave({ [OURS]: trial });
    const method = `The median of ${OPENINGS}. A whole test also makes a stream, appends, reads and closes.`;
    run.report.table("`FileStore.memory`", method, results, { open: "Open, ms", test: "A whole test, ms" });
    run.report.limit("Opening a store in memory, ms", results[OURS]?.open, { atMost: 2 });
  },
};
