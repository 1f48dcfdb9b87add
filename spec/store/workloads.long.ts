// Checks that the benchmark's workloads are stored exactly, and in less space than nats-server takes for them.

import { expect, it } from "vitest";
import { GENERATED, recorded, usualDataFiles, workloadName } from "../../tools/bench/workloads.js";
import { testStore } from "../support/stores.js";

const WORKLOADS = {
  ...GENERATED,
  ...Object.fromEntries(usualDataFiles().map((path) => [workloadName(path), recorded(path)])),
};
// What a message takes in nats-server's full S2 blocks, and the share of that which ours may take.
const TARGETS = [
  ["constant", 110_000, 22.1, 0.02],
  ["metrics", 314_009, 31.3, 0.5],
  ["spans", 143_893, 85.2, 0.85],
  ["orders", 60_000, 93.7, 0.85],
];

it.for(TARGETS)(
  "%s comes out identical after a reopen, and small",
  async ([name, count, natsBytes, share], { skip }) => {
    skip(!(name in WORKLOADS), `BLKSTORE_DATA names no folder that holds ${name}.jsonl.gz`);
    const messages = WORKLOADS[name](count);
    const fixture = await testStore({ now: Date.now });
    for (let at = 0; at < count; at += 1000) await fixture.stream.appendBatch(messages.slice(at, at + 1000));
    await fixture.reopen();

    let identical = 0;
    for await (const { seq, subject, data } of fixture.stream.read()) {
      if (subject === messages[seq - 1].subject && messages[seq - 1].data.equals(data)) identical++;
    }
    expect(identical).toBe(count);
    const full = (await fixture.stream.usage()).blocks.filter(({ sealed }) => sealed);
    const sum = (field) => full.reduce((total, block) => total + block[field], 0);
    expect(sum("diskBytes") / sum("messages")).toBeLessThanOrEqual(natsBytes * share);
  },
);
