// How the smoke test is run in each host. Every host has its default settings, apart from being told to target Node.

import assert from "node:assert/strict";
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { cpSync, rmSync } from "node:fs";
import { join } from "node:path";

const node = process.execPath;
/** What a bundle has when it cannot find any package. */
const WITHOUT_PACKAGES = { lock: "fallback", codecs: ["s2", "gzip", "fields"] };

/** Runs a program that must print "ok" and nothing else, and exit unaided. */
function expectOk(workspace, cwd, command, settings, variables) {
  const output = workspace.run(cwd, command, { ...workspace.environment(settings), ...variables });
  assert.equal(output.trim(), "ok");
}

/** Builds an application, and runs the bundle beside its packages. Then it runs a copy, with the packages gone. */
function tryBundle(workspace, name, build, main) {
  const app = workspace.install(name);
  assert.doesNotMatch(workspace.run(app, build), /warning/i);
  expectOk(workspace, app, [node, join("dist", main)]);
  const away = join(workspace.away, name);
  cpSync(join(app, "dist"), away, { recursive: true });
  rmSync(app, { recursive: true });
  expectOk(workspace, away, [node, main], WITHOUT_PACKAGES);
}

function tryEsbuild(workspace, format, main) {
  const flags = ["--bundle", "--platform=node", `--format=${format}`, `--outfile=dist/${main}`];
  tryBundle(workspace, `esbuild-${format}`, [workspace.bin("esbuild"), "main.mjs", ...flags], main);
}

/** Starts a built Next.js application on a free port of the loopback address, and calls its route. */
async function tryNextServer(workspace, app, settings) {
  const options = { cwd: app, env: workspace.environment(settings), stdio: ["ignore", "pipe", "inherit"] };
  const server = spawn(workspace.bin("next"), ["start", "--hostname", "127.0.0.1", "--port", "0"], options);
  const exited = once(server, "exit");
  try {
    const url = await new Promise((resolve, reject) => {
      let output = "";
      server.stdout.on("data", (text) => {
        output += text;
        if (output.includes("Ready")) resolve(/http:\/\/127\.0\.0\.1:\d+/.exec(output)?.[0]);
      });
      exited.then(() => reject(new Error(`The server ended:\n${output}`)), reject);
    });
    const response = await fetch(`${url}/smoke`, { method: "POST" });
    assert.equal(await response.text(), "ok");
  } finally {
    server.kill("SIGKILL");
    await exited;
  }
}

export const HOSTS = {
  node(workspace) {
    for (const program of [node, join(workspace.cache, "node-24/node")])
      expectOk(workspace, workspace.app, [program, "main.mjs"]);
  },

  wine(workspace) {
    const app = workspace.install("windows", "--os=win32", "--cpu=x64");
    const program = join(workspace.cache, "node-windows/node.exe");
    const wine = { WINEPREFIX: join(workspace.cache, "wine"), WINEDEBUG: "-all", WINEDLLOVERRIDES: "mscoree,mshtml=" };
    // The addons of snappy and lz4 do not load under Wine. Wine takes the spelling of file names from the locale.
    const settings = { peer: [`Z:${program}`, "peer.mjs"], codecs: ["s2", "zstd", "gzip", "fields"] };
    try {
      expectOk(workspace, app, ["wine", program, "main.mjs"], settings, { ...wine, LC_ALL: "C.UTF-8" });
    } finally {
      // This ends the server of our own prefix, which would otherwise linger.
      spawnSync("wineserver", ["--kill"], { env: { ...process.env, ...wine } });
    }
  },

  deno: (workspace) =>
    expectOk(workspace, workspace.app, [workspace.bin("deno"), "run", "-A", "main.mjs"], { lock: "fallback" }),

  bun: (workspace) => expectOk(workspace, workspace.app, [workspace.bin("bun"), "main.mjs"]),

  esbuild(workspace) {
    tryEsbuild(workspace, "esm", "main.mjs");
    tryEsbuild(workspace, "cjs", "main.cjs");
  },

  webpack(workspace) {
    const build = [workspace.bin("webpack"), "./main.mjs", "--target", "node", "--mode", "production"];
    tryBundle(workspace, "webpack", build, "main.js");
  },

  async next(workspace) {
    const app = workspace.install("next");
    assert.doesNotMatch(workspace.run(app, [workspace.bin("next"), "build"]), /warning/i);
    await tryNextServer(workspace, app);
    rmSync(join(app, "node_modules"), { recursive: true });
    await tryNextServer(workspace, app, WITHOUT_PACKAGES);
  },

  jest(workspace) {
    const output = workspace.run(workspace.app, [workspace.bin("jest"), "jest.test.js"], workspace.environment());
    assert.doesNotMatch(output, /did not exit/);
  },

  vitest: (workspace) =>
    workspace.run(workspace.app, [workspace.bin("vitest"), "run", "vitest.test.mjs"], workspace.environment()),

  "node-test"(workspace) {
    for (const program of [node, join(workspace.cache, "node-24/node")])
      workspace.run(workspace.app, [program, "--test", "node-test.mjs"], workspace.environment());
  },
};
