// Gathers the data of the disk report from a store.

import { existsSync } from "node:fs";
import { join } from "node:path";
import { FileStore } from "../../../lib/index.js";
import { UsageError } from "../failure.js";
import { codeOf } from "../internal.js";
import { type OpenOptions, withStore } from "../open.js";
import { withNatsKey } from "../secrets.js";
import type { Estimate, Report } from "./model.js";

export type MeasureOptions = OpenOptions & { natsKeyFile?: string; estimate?: boolean };

/** Measures a store of ours or of nats-server, without writing to it. */
export async function measure(dir: string, options: MeasureOptions): Promise<Report> {
  if (!existsSync(join(dir, "store.json"))) {
    const { isNatsFolder, natsUsage } = await import("../../../lib/nats/index.js");
    if (await isNatsFolder(dir)) {
      if (options.estimate)
        throw new UsageError("--estimate needs a store of blkstore. Copy a stream in with import-nats.");
      const usage = await withNatsKey(options.natsKeyFile, (natsKey) => natsUsage(dir, { natsKey }));
      return { dir, owner: "nats-server", physicalOnly: false, usage };
    }
  }
  try {
    return await withStore(dir, "read", options, async (store) => {
      const usage = await store.usage();
      const estimates = options.estimate ? await estimateAll(store) : undefined;
      return { dir, owner: "blkstore", physicalOnly: false, usage, estimates };
    });
  } catch (error) {
    if (codeOf(error) !== "KEY_REQUIRED" || options.estimate) throw error;
    return { dir, owner: "blkstore", physicalOnly: true, usage: await FileStore.physicalUsage(dir) };
  }
}

async function estimateAll(store: FileStore): Promise<Map<string, Estimate[]>> {
  const { estimate } = await import("./estimate.js");
  const estimates = new Map<string, Estimate[]>();
  for (const name of await store.streamNames()) estimates.set(name, await estimate(await store.stream(name)));
  return estimates;
}
