// Shares a store between containers. Each has its own mounts, pids and network, and sees the volume at its own path.

import { spawnSync } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, readlinkSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { tempFolder } from "../support/folders.js";
import { launch } from "../tools/support.js";
import { type Host, killHolders } from "./kills.js";

const LIBRARY = new URL("../../dist/lib/index.js", import.meta.url).href;
const AS_ROOT = process.getuid?.() === 0 ? [] : ["--map-root-user"];
const NAMESPACES = [...AS_ROOT, "--mount", "--pid", "--net", "--fork", "--kill-child", "--mount-proc"];
/** Mounts the volume $1 at $2, and hides it at its old path. */
const ENTER = 'mount --bind "$1" "$2" && mount -t tmpfs none "$1" && shift 2 && exec "$@"';

let containers = 0;

/** Runs Node as pid 1 of a new container. In every other one, the volume's path is too long for a socket's address. */
function startContainer(volume: string, argsFor: (path: string) => string[]) {
  const path = join(tempFolder(), ++containers % 2 ? "volume" : "volume-".repeat(20));
  mkdirSync(path);
  return launch("unshare", [...NAMESPACES, "sh", "-c", ENTER, "sh", volume, path, process.execPath, ...argsFor(path)]);
}

const CONTAINERS: Host = {
  start: (script, folder, args) => startContainer(folder, (path) => [script, path, ...args]),
  isNamedBy: (claim, pid) => claim.split(".").includes(/\d+/.exec(readlinkSync(`/proc/${pid}/ns/pid_for_children`))[0]),
};

const canUnshare = spawnSync("unshare", [...NAMESPACES, "true"]).status === 0;

describe.skipIf(!canUnshare)("containers on one volume", () => {
  it("lose, double and skip nothing while the holder's is killed 6 times", () => killHolders(6, CONTAINERS));

  it("lock each other out without shared, though both have pid 1, until the holder's is killed", async () => {
    const volume = tempFolder();
    const open = (options) => {
      const program = `const { FileStore } = await import(${JSON.stringify(LIBRARY)});
        const said = await FileStore.open(process.argv[1], ${JSON.stringify(options)}).then(() => "open", (error) => error.code + error.message);
        console.log(process.pid, said);
        process.stdin.resume();`;
      const { child } = startContainer(volume, (path) => ["--input-type=module", "-e", program, path]);
      return { child, said: once(child.stdout, "data").then(String) };
    };
    const first = open({});
    expect(await first.said).toBe("1 open\n");
    const refused = await open({}).said;
    expect(refused).toMatch(/^1 LOCKED/);
    expect(refused).not.toMatch(/this very process/);
    const waiting = open({ lockWaitMs: 60_000 });
    first.child.kill("SIGKILL");
    expect(await waiting.said).toBe("1 open\n");
  });
});
