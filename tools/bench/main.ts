// The benchmark's command line. Tables go to standard output as Markdown; a failed check ends the run with status 1.

import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { availableParallelism, cpus, tmpdir } from "node:os";
import { join } from "node:path";
import { Command } from "commander";
import { parseList, parseOrdinal } from "../cli/units.js";
import { mapBy, PEERS, ROOT, Run, type Settings } from "./run.js";
import { isInstalled } from "./stores/embedded.js";
import { inFlight, interval, single } from "./suites/appends.js";
import { archiving } from "./suites/archive.js";
import { buckets } from "./suites/buckets.js";
import { listSubjects, readOnly, state } from "./suites/calls.js";
import { cold } from "./suites/cold.js";
import { duReport, put } from "./suites/commands.js";
import { codecs, s2 } from "./suites/compression.js";
import { consume, queue } from "./suites/consumers.js";
import { backup, budget } from "./suites/disk.js";
import { followers } from "./suites/followers.js";
import { delay, life, openAfterKill, rare, streams } from "./suites/footprint.js";
import { backedOff, delayedJobs, listing, work } from "./suites/jobs.js";
import { lookups } from "./suites/lookups.js";
import { compaction, encryption, maxBytes, subjects } from "./suites/policies.js";
import { producer } from "./suites/producer.js";
import { reads } from "./suites/reads.js";
import { shared } from "./suites/shared.js";
import { sizes } from "./suites/sizes.js";
import { importing, inMemory } from "./suites/startup.js";
import { throughput } from "./suites/throughput.js";
import { busyCompaction, ids, manyBlocks, mixedTtl } from "./suites/upkeep.js";
import { GENERATED, recorded, usualDataFiles, workloadName } from "./workloads.js";

// Those that hold no workload go first, while this process is small.
const SUITES = [
  ...[importing, inMemory, s2, codecs, duReport, put, sizes, cold, lookups, life, delay, streams, subjects],
  ...[ids, busyCompaction, mixedTtl, manyBlocks, readOnly, state, listSubjects, openAfterKill],
  ...[work, delayedJobs, backedOff, listing, followers],
  ...[throughput, inFlight, single, interval, rare, maxBytes, compaction, encryption, producer, shared, consume, queue],
  ...[reads, buckets],
  ...[budget, backup, archiving],
];
const NAMES = SUITES.flatMap((suite) => suite.names);

const HELP = `
Suites: ${NAMES.join(", ")}.
All but growth and lookups-growth run by default. Those repeat open, memory and lookups at ten times the count.

Peers: ${PEERS.join(", ")}.
The last four are programs: zstd is looked for on the PATH, and the others in the folder that BLKSTORE_PEERS names.
The archive suites need minio in the folder that BLKSTORE_S3 names, and litestream there to run beside better-sqlite3.

Examples:
  npm run bench
  npm run bench -- batch scan --peers lmdb,nats-store
  node --expose-gc dist/tools/bench/main.js get --peers none --rounds 1`;

const program: Command = new Command("bench")
  .description("Measures blkstore and its peers on the same work, interleaved, and prints medians.")
  .argument("[suites...]", "what to measure")
  .option("-n, --count <messages>", "messages in a trial; targets are set for the default", parseOrdinal, 1_000_000)
  .option("-r, --rounds <rounds>", "rounds to take the median of", parseOrdinal, 3)
  .option("-p, --peers <names>", "the peers to run, between commas, or none", "all")
  .option("-w, --workload <name>", "orders, constant, noise, or a data file's name up to its first dot", "orders")
  .option(
    "--data <files...>",
    'real records: JSON Lines of {"subject", "data"}, plain or .gz (default: those in $BLKSTORE_DATA)',
  )
  .option(
    "--baseline <folder>",
    "a built checkout of another version of blkstore, to run as a peer in batch, scan, get, cold and work",
  )
  .option("--dir <folder>", "a folder on the disk to measure", tmpdir())
  .addHelpText("after", HELP)
  .parse();

function refuse(message: string): never {
  program.error(`error: ${message}`, { exitCode: 2 });
}

function checkKnown(kind: string, chosen: string[], known: readonly string[]): void {
  const unknown = chosen.find((name) => !known.includes(name));
  if (unknown !== undefined) refuse(`There is no ${kind} ${JSON.stringify(unknown)}. Choose from ${known.join(", ")}.`);
}

function readSettings(): Settings {
  const options = program.opts();
  const suites = program.args.length > 0 ? program.args : NAMES.filter((name) => !name.endsWith("growth"));
  checkKnown("suite", suites, NAMES);
  const named: string[] = options.peers === "none" ? [] : parseList(options.peers);
  const peers = options.peers === "all" ? [...PEERS] : named;
  checkKnown("peer", peers, PEERS);
  const files: string[] = options.data ?? usualDataFiles();
  for (const path of [...files, options.dir, options.baseline ?? ROOT])
    if (!existsSync(path)) refuse(`${JSON.stringify(path)} does not exist.`);
  const workloads = { ...GENERATED, ...mapBy(files, (path) => [workloadName(path), recorded(path)]) };
  checkKnown("workload", [options.workload], Object.keys(workloads));

  for (const peer of peers.filter((name) => !isInstalled(name))) {
    console.error(`${peer} is left out: run "npm ci --prefix tools/bench" to install it.`);
  }
  const { count, rounds, workload, baseline } = options;
  const scratch = mkdtempSync(join(options.dir, "blkstore-bench-"));
  return { suites, peers: peers.filter(isInstalled), count, rounds, workloads, workload, baseline, scratch };
}

const run = new Run(readSettings());
process.on("exit", () => rmSync(run.settings.scratch, { recursive: true, force: true, maxRetries: 3 }));
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));

const machine = `${availableParallelism()} cores of ${cpus()[0]?.model}, ${process.platform} ${process.arch}`;
console.log(`# Benchmark\n\nNode ${process.versions.node} on ${machine}. Rounds: ${run.settings.rounds}.\n`);
for (const suite of SUITES) {
  if (run.wants(...suite.names)) await suite.run(run);
}
run.report.printTargets();
console.log(`The run took ${Math.round(process.uptime())} seconds.`);
