// The folders in which the hosts are tried, and the running of programs in them.

import { execFileSync, spawnSync } from "node:child_process";
import { closeSync, cpSync, mkdtempSync, openSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

const here = fileURLToPath(new URL(".", import.meta.url));
const TIMEOUT_MS = 300_000;
// None of the hosts may call home.
const QUIET = { NEXT_TELEMETRY_DISABLED: "1", DENO_NO_UPDATE_CHECK: "1", DO_NOT_TRACK: "1", NO_COLOR: "1" };

export class Workspace {
  /** The folder that `install` fills. */
  cache = execFileSync(join(here, "install"), { encoding: "utf8", stdio: ["ignore", "pipe", "inherit"] }).trim();
  /** A folder that has no node_modules above it. */
  away = mkdtempSync(join(tmpdir(), "blkstore-runtimes-"));
  /** Applications lie below the hosts' packages, so that they find Next.js and the test frameworks. */
  #apps = mkdtempSync(join(this.cache, "hosts", "apps-"));
  #tarball;

  constructor() {
    const output = this.run(join(here, "../.."), [
      "npm",
      "pack",
      "--silent",
      "--ignore-scripts",
      "--pack-destination",
      this.away,
    ]);
    this.#tarball = join(this.away, output.trim().split("\n").at(-1));
    /** An application with the library installed for this platform. */
    this.app = this.install("app");
  }

  /** Makes an application that holds the files of ./app and the packed library, and returns its folder. */
  install(name, ...flags) {
    const app = join(this.#apps, name);
    cpSync(join(here, "app"), app, { recursive: true });
    writeFileSync(join(app, "package.json"), '{ "private": true }');
    this.run(app, [
      "npm",
      "install",
      "--no-audit",
      "--no-fund",
      "--no-package-lock",
      "--prefer-offline",
      ...flags,
      this.#tarball,
    ]);
    return app;
  }

  /** The path of a command from the hosts' packages. */
  bin(name) {
    return join(this.cache, "hosts/node_modules/.bin", name);
  }

  /** The environment for a program that runs the smoke test with these settings. See app/smoke.cjs. */
  environment(settings) {
    const usual = {
      peer: [process.execPath, join(this.app, "peer.mjs")],
      lock: "kernel",
      codecs: ["s2", "snappy", "lz4", "zstd", "gzip", "fields"],
    };
    return { ...process.env, ...QUIET, TMPDIR: this.away, SMOKE: JSON.stringify({ ...usual, ...settings }) };
  }

  /** Runs a command to its end, and returns all that it printed. It throws unless the command exits with status 0. */
  run(cwd, [program, ...args], env = { ...process.env, ...QUIET }) {
    // The output goes to a file, because Node under Wine cannot write to a pipe from Linux.
    const log = join(this.away, "output");
    const file = openSync(log, "w");
    const options = { cwd, env, stdio: ["ignore", file, file], timeout: TIMEOUT_MS, killSignal: "SIGKILL" };
    const { status, signal, error } = spawnSync(program, args, options);
    closeSync(file);
    const output = readFileSync(log, "utf8");
    if (status === 0) return output;
    throw new Error(`${[program, ...args].join(" ")} ended with ${error?.message ?? signal ?? status}:\n${output}`);
  }

  remove() {
    for (const folder of [this.away, this.#apps]) rmSync(folder, { recursive: true, force: true, maxRetries: 3 });
  }
}
