import { describe, expect, it } from "vitest";
import { sample } from "../support/scale.js";
import { Machine } from "./machine.js";
import { simulate } from "./simulation.js";

const append = (count, subject = "a.1") => ({
  type: "append",
  stream: "S",
  appends: Array.from({ length: count }, () => ({ messages: [{ subject, size: 700 }] })),
});
const upkeep = (job) => ({ type: "upkeep", stream: "S", job });
const ackOne = { type: "consume", stream: "S", consumer: "A", replies: ["ack", "none"] };
const changeKey = { type: "changeKey", cipher: "chacha20-poly1305" };
const sparseBlocks = [1, 2, 3].flatMap(() => [append(1), append(3, "b.1"), upkeep("seal")]);

// `touches` are calls that the steps must make, or the test would not be crashing what it says.
const SCENARIOS = {
  "a rotation and its seal": {
    before: [append(5)],
    steps: [append(2), { type: "wait", ms: 1000 }],
    touches: ["rename 2.blk.tmp", "rename 1.blk.tmp"],
  },
  "a merge": {
    before: [...sparseBlocks, { type: "purge", stream: "S", purge: { subject: "b.1" } }],
    steps: [upkeep("reclaim")],
    touches: ["rename 1.blk.tmp", "unlink 2.blk", "unlink 3.blk"],
  },
  "a compaction": {
    config: { compaction: {} },
    before: sparseBlocks,
    steps: [upkeep("compact")],
    touches: ["unlink 1.blk"],
  },
  rotateKey: {
    cipher: "aes-256-gcm",
    before: [append(7)],
    steps: [changeKey],
    touches: ["rename store.json.tmp"],
  },
  encrypt: {
    before: [append(7), ackOne, { type: "reopen" }],
    steps: [changeKey],
    touches: ["rename store.json.tmp", "rename meta.json.tmp", "rename 1.blk.tmp", "rename 2.blk.tmp"],
  },
};

// A kill leaves the cache unsynced, so the power is cut during or after the recovery from it.
describe.each(
  sample([
    ["powerCut", "always"],
    ["powerCut", "interval"],
    ["kill", "inline"],
  ]),
)("%s (sync: %s)", (how, syncMode) => {
  it.each(sample(Object.keys(SCENARIOS), [0, 1, 3]))("at every disk call of %s breaks no promise", async (name) => {
    const { before, steps, touches, cipher, config = {} } = SCENARIOS[name];
    const seed = how.length + Number(syncMode === "interval");
    const streams = { S: { retention: "limits", config } };
    for (let after = 0; ; after++) {
      const inRecovery = how === "kill" ? [{ how: "powerCut", after: (7 * after) % 90 }] : [];
      const crash = { type: "crash", crash: { how, after }, inRecovery };
      const machine = new Machine(seed);
      const calls = [];
      machine.disk.intercept = ({ call, path }) => {
        if (machine.isDoomed) calls.push(`${call} ${path.split(/[\\/]/).at(-1)}`);
      };
      const history = { seed, syncMode, busyCommits: 2, cipher, streams, steps: [...before, crash, ...steps] };
      await expect(simulate(history, machine), `crash after ${after} calls`).resolves.toBeDefined();
      if (calls.length < after) return expect(calls).toEqual(expect.arrayContaining(touches));
    }
  });
});
