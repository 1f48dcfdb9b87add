// Packs the library as it was last built, installs it in each host, and runs the smoke test there.
//   usage: node tools/runtimes/main.mjs [HOST...]

import { HOSTS } from "./hosts.mjs";
import { Workspace } from "./workspace.mjs";

const names = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(HOSTS);
const unknown = names.find((name) => !Object.hasOwn(HOSTS, name));
if (unknown !== undefined) {
  console.error(`There is no host ${JSON.stringify(unknown)}. Choose from ${Object.keys(HOSTS).join(", ")}.`);
  process.exit(2);
}

const workspace = new Workspace();
try {
  for (const name of names) {
    const start = performance.now();
    try {
      await HOSTS[name](workspace);
      console.log(`ok      ${name} (${Math.round((performance.now() - start) / 1000)} s)`);
    } catch (error) {
      console.log(`FAILED  ${name}\n${error.message}`);
      process.exitCode = 1;
    }
  }
} finally {
  workspace.remove();
}
