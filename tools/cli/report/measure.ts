// Gathers the data of the disk report from a store.

import { existsSync } from "node:fs";
import { statfs } from "node:fs/promises";
import { join } from "node:path";
import { FileStore, type Stream, type StreamUsage } from "../../../lib/index.js";
import { UsageError } from "../failure.js";
import { codeOf, loadFormatVersion, loadSpaceCosts } from "../internal.js";
import { type OpenOptions, withStore } from "../open.js";
import { withNatsKey } from "../secrets.js";
import { forecast } from "./forecast.js";
import { historyOf } from "./history.js";
import type { Report } from "./model.js";

export type MeasureOptions = OpenOptions & {
  natsKeyFile?: string;
  estimate?: boolean;
  /** How many tokens of each subject to group by. */
  subjects?: number;
};

/** Measures a store of ours or of nats-server, without writing to it. */
export async function measure(dir: string, options: MeasureOptions): Promise<Report> {
  const subjectDepth = options.subjects;
  const readsMessages = options.estimate || subjectDepth !== undefined;
  if (!existsSync(join(dir, "store.json"))) {
    const { isNatsFolder, natsUsage } = await import("../../../lib/nats/index.js");
    if (await isNatsFolder(dir)) {
      if (readsMessages)
        throw new UsageError(
          `${options.estimate ? "--estimate" : "--subjects"} needs a store of blkstore. Copy a stream in with import-nats.`,
        );
      const usage = await withNatsKey(options.natsKeyFile, (natsKey) => natsUsage(dir, { natsKey }));
      return { dir, owner: "nats-server", physicalOnly: false, usage };
    }
  }
  try {
    return await withStore(dir, "read", options, async (store) => {
      const usage = await store.usage();
      const byStream = async <T>(work: (stream: Stream, usage: StreamUsage) => Promise<T>): Promise<Map<string, T>> => {
        const results = new Map<string, T>();
        for (const each of usage.streams) results.set(each.name, await work(await store.stream(each.name), each));
        return results;
      };
      const estimates = options.estimate ? await byStream((await import("./estimate.js")).estimate) : undefined;
      const trials = options.estimate ? await byStream((await import("./trial.js")).tryRewrites) : undefined;
      const configs = await byStream(async ({ config }) => config);
      const histories = await byStream((stream) => historyOf(stream, dir, Date.now()));
      const { bavail, bsize } = await statfs(dir);
      const subjects = subjectDepth
        ? await byStream(async (stream) => (await stream.usage({ subjectDepth })).subjects ?? [])
        : undefined;
      const details = {
        estimates,
        trials,
        configs,
        subjects,
        forecast: forecast(usage, histories, bavail * bsize, await loadSpaceCosts()),
        keyFile: options.keyFile,
        format: await loadFormatVersion(),
      };
      return { dir, owner: "blkstore", physicalOnly: false, usage, ...details };
    });
  } catch (error) {
    if (codeOf(error) !== "KEY_REQUIRED" || readsMessages) throw error;
    return { dir, owner: "blkstore", physicalOnly: true, usage: await FileStore.physicalUsage(dir) };
  }
}
