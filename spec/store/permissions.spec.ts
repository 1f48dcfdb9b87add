// Tests the errors that the store gives under Node's permission model.

import { execFileSync } from "node:child_process";
import { expect, it } from "vitest";
import { FileStore } from "../../lib/index.js";
import { tempFolder } from "../support/folders.js";

const FLAG = process.allowedNodeEnvironmentFlags.has("--permission") ? "--permission" : "--experimental-permission";

/** Opens a store that holds one message, in a process that may read the library, and returns what came of it. */
async function openWith(grants, options = {}) {
  const dir = tempFolder();
  const store = await FileStore.open(dir);
  await (await store.stream("S")).append("s", "stored");
  await store.close();
  const program = `import { FileStore } from "blkstore";
    try {
      const store = await FileStore.open(process.argv[1], ${JSON.stringify(options)});
      console.log((await (await store.stream("S")).get(1)).text());
    } catch (error) {
      console.log(error.code, error.message);
    }`;
  const flags = [FLAG, "--no-warnings", `--allow-fs-read=${process.cwd()}`];
  flags.push(...grants.map((grant) => `--allow-fs-${grant}=${dir}`));
  return execFileSync(process.execPath, [...flags, "--input-type=module", "-e", program, dir]).toString();
}

it.each([
  [[], /does not allow reading .*--allow-fs-read/],
  [["read"], /does not allow writing to .*readOnly: true/],
  [["read", "write"], /does not allow syncing a file.*readOnly: true/],
])("a writer that is granted %j is told that the permission model stops it", async (grants, cause) => {
  const output = await openWith(grants);
  expect(output).toMatch(/^UNSUPPORTED .*Node's permission model/);
  expect(output).toMatch(cause);
});

it("a read-only store needs only the right to read its folder", async () => {
  expect(await openWith(["read"], { readOnly: true })).toBe("stored\n");
});
