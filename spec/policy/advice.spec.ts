// Answers that an application acts on: what an error advises must work, and equal settings must count as equal.

import { expect, it } from "vitest";
import { refusal, seqs, testStore } from "../support/stores.js";
import { put, Rig } from "./rig.js";

it("a read-only store takes a stream's own config, whatever the order of its keys", async () => {
  const fixture = await testStore({}, { maxAgeMs: 9000, compaction: { minLagMs: 1, maxLagMs: 2 } });
  await fixture.reopen(undefined, { readOnly: true });
  const stream = await fixture.store.stream("S", { compaction: { maxLagMs: 2, minLagMs: 1 }, maxAgeMs: 9000 });
  expect(stream.config.compaction).toEqual({ minLagMs: 1, maxLagMs: 2 });
  await refusal(fixture.store.stream("S", { compaction: { maxLagMs: 3, minLagMs: 1 } }), "READ_ONLY");
});

it("the advice of GAP works when the gap lies above the first message", async () => {
  const rig = await Rig.open({});
  for (const ttlMs of [1, undefined, 1, undefined, 1]) await put(rig.stream, "a", { ttlMs });
  rig.clock.jump(1);
  const { firstSeq, lastSeq } = await rig.stream.state();
  const error = await refusal(seqs(rig.stream, { from: firstSeq, onGap: "throw" }), "GAP");
  expect(error.message).toContain("a read that leaves out from");
  expect(await seqs(rig.stream, { onGap: "throw" })).toEqual([2, 4]);
  await put(rig.stream, "a");
  expect(await seqs(rig.stream, { from: lastSeq + 1, onGap: "throw" })).toEqual([6]);
});
