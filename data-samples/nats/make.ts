// Has real servers write the samples in this folder anew.
//
//   BLKSTORE_PEERS=FOLDER npx tsx data-samples/nats/make.ts

import { rmSync } from "node:fs";
import { join } from "node:path";
import { KINDS, makeSample } from "../../spec/nats/support/samples.js";
import { BINARIES, PEERS, type Version } from "../../spec/nats/support/servers.js";

if (!PEERS) throw new Error(`Set BLKSTORE_PEERS to a folder that holds ${Object.values(BINARIES).join(", ")}.`);

for (const version of Object.keys(BINARIES) as Version[]) {
  const folder = join(import.meta.dirname, version);
  rmSync(folder, { recursive: true, force: true });
  for (const kind of KINDS) await makeSample(version, kind, join(folder, kind));
}
