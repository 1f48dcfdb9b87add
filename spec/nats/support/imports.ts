import { execFileSync } from "node:child_process";
import { cpSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import type { FileStore } from "../../../lib/index.js";
import { type ImportOptions, importNats, natsUsage } from "../../../lib/nats/index.js";
import { tempFolder } from "../../support/folders.js";
import { digestOf, type Holdings } from "./history.js";
import { type Kind, SAMPLE_KEY } from "./samples.js";
import type { Version } from "./servers.js";
import { localStore, readAll } from "./stores.js";

export const sample = (version: Version, kind: Kind) =>
  join(import.meta.dirname, "../../../data-samples/nats", version, kind);
export const streamIn = (folder: string, name = "ORDERS") => join(folder, "jetstream", "$G", "streams", name);

/** A copy of a sample that a test may spoil. */
export function copyOf(version: Version, kind: Kind) {
  const folder = tempFolder();
  cpSync(sample(version, kind), folder, { recursive: true });
  return folder;
}

export const holdingsBeside = (folder: string): Record<string, Holdings> =>
  JSON.parse(readFileSync(`${folder}.json`, "utf8"));

export async function holdingsIn(store: FileStore) {
  const all: Record<string, Holdings> = {};
  for (const name of await store.streamNames()) {
    const stream = await store.stream(name);
    const { messages, bytes, firstSeq, lastSeq } = await stream.state();
    const read = (await readAll(stream)).map(({ seq, subject, timestamp, nanos = 0, headers, data }) => {
      return { seq, subject, headers, data, nanos: BigInt(timestamp) * 1_000_000n + BigInt(nanos) };
    });
    all[name] = { messages, bytes, firstSeq, lastSeq, digest: digestOf(read) };
  }
  return all;
}

/** Imports into a new store, and gathers the notices. */
export async function imported(source: string, options?: ImportOptions) {
  const store = await localStore({ sync: { intervalMs: 60_000 } });
  const notices: string[] = [];
  await importNats(source, store, {
    onNotice: ({ stream, message }) => notices.push(`${stream}: ${message}`),
    ...options,
  });
  return { store, notices };
}

/** Checks the import and the usage of a sample against what its server said. */
export async function expectServersOwnAnswers(folder: string, kind: Kind) {
  const expected = holdingsBeside(folder);
  const options = { natsKey: SAMPLE_KEY };
  expect(await holdingsIn((await imported(folder, options)).store)).toEqual(expected);
  if (kind === "backups") return;
  const usage = await natsUsage(folder, options);
  const measured = usage.streams.map(({ name, messages, logicalBytes }) => [name, messages, logicalBytes]);
  expect(measured).toEqual(Object.entries(expected).map(([name, { messages, bytes }]) => [name, messages, bytes]));
  if (process.platform !== "linux") return;
  expect(usage.diskBytes).toBe(Number.parseInt(execFileSync("du", ["-sB1", folder], { encoding: "utf8" }), 10));
}
