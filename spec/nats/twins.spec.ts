// A NatsStore gives the same result as a FileStore, or UNSUPPORTED.

import { describe, expect, it } from "vitest";
import { sample, sized } from "../support/scale.js";
import { range } from "../support/stores.js";
import { NEEDS_SERVERS, PEERS } from "./support/servers.js";
import { clusterStore, localStore, ownServer } from "./support/stores.js";
import { runTwins } from "./support/twins.js";

const SEEDS = range(1, Number(process.env.BLKSTORE_FUZZ_RUNS ?? sized(2, 24)));
const STEPS = 120;

describe.skipIf(!PEERS).each(sample(["newest", "2.10"] as const))(`a NatsStore on %s${NEEDS_SERVERS}`, (version) => {
  it.each(SEEDS)("answers as a FileStore does in the history of seed %i", async (seed) => {
    const stores = [await localStore({ sync: { intervalMs: 60_000 } }), await clusterStore(await ownServer(version))];
    expect(await runTwins(stores, seed, STEPS, version === "newest")).toBeGreaterThan(STEPS / 2);
  });
});
