// Lookups by sequence, subject and key, against SQLite with an index on what is looked up.

import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import type { LookupJob } from "../lookup-child.js";
import type { Figures } from "../measure.js";
import { outputOf } from "../programs.js";
import type { Results } from "../report.js";
import type { Run, Suite, Trial } from "../run.js";
import { INDEXED_SQLITE } from "../stores/embedded.js";
import { OURS } from "../stores/ours.js";

const GROWN = `${OURS}, ten times the messages`;

const SHAPES: Record<LookupJob["shape"], string> = {
  events: "subjects of 20 interleaved events",
  keys: "keys on one subject, each written twice",
  unique: "a subject for each message",
};

/** Each rate's heading, and the least share of SQLite's that it should reach. */
const RATES: Record<string, [heading: string, share: number]> = {
  subject: ["All messages of one subject", 1],
  present: ["`last` by a key that is present", 0.3],
  absent: ["`last` by a key that is absent", 0.3],
  get: ["Random `get`", 1],
};

async function inChild(job: LookupJob): Promise<Figures> {
  const script = fileURLToPath(new URL("../lookup-child.js", import.meta.url));
  return JSON.parse(await outputOf(process.execPath, [script, JSON.stringify(job)]));
}

function warmPageCache(folder: string): void {
  for (const entry of readdirSync(folder, { recursive: true, withFileTypes: true }))
    if (entry.isFile()) readFileSync(join(entry.parentPath, entry.name));
}

/** Fills each store once, and measures it in a new process in every round. */
async function measureShape(run: Run, shape: LookupJob["shape"]): Promise<Results> {
  const { count, peers, scratch } = run.settings;
  const root = mkdtempSync(join(scratch, "lookups-"));
  const filled = async (store: LookupJob["store"], messages: number): Promise<Trial> => {
    const job = {
      store,
      shape,
      folder: mkdtempSync(join(root, "store-")),
      count: messages,
      durationMs: run.durationMs,
    };
    await inChild({ ...job, task: "fill" });
    return () => {
      warmPageCache(job.folder);
      return inChild({ ...job, task: "measure" });
    };
  };
  const results = await run.interleave({
    [OURS]: await filled("blkstore", count),
    [INDEXED_SQLITE]: peers.includes("better-sqlite3") ? await filled("sqlite", count) : undefined,
    [GROWN]: run.wants("lookups-growth") ? await filled("blkstore", 10 * count) : undefined,
  });
  rmSync(root, { recursive: true });
  return results;
}

export const lookups: Suite = {
  names: ["lookups", "lookups-growth"],
  async run(run) {
    const { report } = run;
    for (const shape of ["events", "keys", "unique"] as const) {
      const results = await measureShape(run, shape);
      const method =
        `${run.describe(run.settings.count, "orders")} as ${SHAPES[shape]}, with default options. Lookups a second, ` +
        "at random, in a new process after a close, with the page cache warm. SQLite has an index on what is looked up, and returns whole rows.";
      const headings = Object.fromEntries(Object.entries(RATES).map(([figure, [heading]]) => [figure, heading]));
      report.table(`Lookups: ${SHAPES[shape]}`, method, results, {
        ...headings,
        first: "First lookup, ms",
        peak: "Peak, MB",
      });

      const [ours = {}, sqlite = {}, grown = {}] = [results[OURS], results[INDEXED_SQLITE], results[GROWN]];
      for (const [figure, [heading, atLeast]] of Object.entries(RATES)) {
        report.ratio(`${heading}, ${shape}`, ours[figure], INDEXED_SQLITE, sqlite[figure], { atLeast });
        report.ratio(`${heading}, ${shape}, at ten times the size`, grown[figure], OURS, ours[figure], {
          atLeast: 0.334,
        });
      }
      if (shape !== "keys")
        report.limit(`The first read of a subject after opening, ${shape}, ms`, ours.first, { atMost: 30 });
      report.limit(`Peak resident memory, ${shape}, at ten times the size, MB`, grown.peak, { atMost: 250 });
    }
  },
};
