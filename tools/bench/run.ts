import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { type Figures, median } from "./measure.js";
import { Report, type Results } from "./report.js";
import type { Sample, Workload } from "./workloads.js";

/** The checkout, seen from dist/tools/bench. */
export const ROOT = fileURLToPath(new URL("../../..", import.meta.url));

export const PEERS = [
  "bare",
  "classic-level",
  "better-sqlite3",
  "lmdb",
  "plainjob",
  "nats-server",
  "nats-store",
  "s2ref",
  "zstd",
] as const;
export type Peer = (typeof PEERS)[number];

export interface Settings {
  suites: string[];
  peers: string[];
  count: number;
  rounds: number;
  /** Every workload by name, and the one that the store suites use. */
  workloads: Record<string, Workload>;
  workload: string;
  /** A built checkout of another version of blkstore. */
  baseline?: string;
  /** An empty folder on the disk to measure. */
  scratch: string;
}

/** Measures that share their setting up. Each name can be chosen alone. */
export interface Suite {
  names: string[];
  run(run: Run): Promise<void>;
}

/** One measurement, in an empty folder that is removed after it. */
export type Trial = (folder: string) => Promise<Figures>;

/** One run of the benchmark: what was asked for, and the means that suites share. */
export class Run {
  readonly report = new Report();
  readonly settings: Settings;
  private generated?: Sample[];

  constructor(settings: Settings) {
    this.settings = settings;
  }

  get samples(): Sample[] {
    const { workloads, workload, count } = this.settings;
    this.generated ??= workloads[workload](count);
    return this.generated;
  }

  /** How the tables name the messages, such as "1,000 `orders`". */
  describe(count = this.samples.length, workload = this.settings.workload): string {
    return `${count.toLocaleString("en-US")} \`${workload}\``;
  }

  /** For measures that run against the clock: shorter in a small run. */
  get durationMs(): number {
    return Math.min(1000, Math.max(100, this.settings.count / 500));
  }

  wants(...suites: string[]): boolean {
    return suites.some((suite) => this.settings.suites.includes(suite));
  }

  /** The path of a peer that is a program, if it was chosen and is there. */
  program(name: Peer): string | undefined {
    const path = join(process.env.BLKSTORE_PEERS ?? "", name);
    return process.env.BLKSTORE_PEERS && this.settings.peers.includes(name) && existsSync(path) ? path : undefined;
  }

  /** Runs every trial once a round, starting each round one further on, and takes medians. */
  async interleave(trials: Record<string, Trial | undefined>, rounds = this.settings.rounds): Promise<Results> {
    const entries = Object.entries(trials).flatMap(([name, trial]) =>
      trial ? [{ name, trial, taken: [] as Figures[] }] : [],
    );
    for (let round = 0; round < rounds; round++) {
      for (let turn = 0; turn < entries.length; turn++) {
        const { name, trial, taken } = entries[(round + turn) % entries.length];
        showProgress(`round ${round + 1} of ${rounds}: ${name}`);
        const folder = mkdtempSync(join(this.settings.scratch, "trial-"));
        taken.push(await trial(folder));
        rmSync(folder, { recursive: true });
      }
    }
    showProgress("");
    return Object.fromEntries(entries.map(({ name, taken }) => [name, mediansOf(taken)]));
  }
}

function mediansOf(rounds: Figures[]): Figures {
  const names = Object.keys(rounds[0]).filter((name) => rounds[0][name] !== undefined);
  return Object.fromEntries(names.map((name) => [name, median(rounds.map((figures) => figures[name] as number))]));
}

function showProgress(text: string): void {
  if (process.stderr.isTTY) process.stderr.write(`\r\x1b[K${text}`);
}

/** An object with an entry for each item. */
export function mapBy<Item, Value>(
  items: readonly Item[],
  entry: (item: Item) => [string, Value],
): Record<string, Value> {
  return Object.fromEntries(items.map(entry));
}

/** A count as the tables print it. */
export function named(count: number): string {
  return count.toLocaleString("en-US");
}

/** The two sizes at which a cost is measured, to show whether it grows. */
export function withTenth(count: number): number[] {
  return [Math.ceil(count / 10), count];
}
