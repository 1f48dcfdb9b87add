import { describe, expect, it } from "vitest";
import { sized } from "../support/scale.js";
import { CIPHERS, SYNC_MODES } from "./history.js";
import { simulate } from "./simulation.js";

const jobs = { type: "append", stream: "S", appends: [{ messages: Array(6).fill({ subject: "a.1", size: 700 }) }] };
const giveUp = { type: "consume", stream: "S", consumer: "A", replies: ["term", "ack", "release", "term"] };
const second = { type: "wait", ms: 1000 };
const streams = { S: { retention: "workqueue", config: {}, maxDeliver: 2 } };

describe.each([
  ["a lone writer", undefined, "writer"],
  ["the holder", "client", "writer"],
  ["a client", "holder", "client"],
  ["a read-only store", undefined, "reader"],
])("an archive by %s", (_, role, by) => {
  const archive = { type: "archive", by, to: "bucket", failureRate: 0, headStart: 10_000 };
  const play = (seed, steps, more = {}) =>
    simulate({ seed, role, syncMode: SYNC_MODES[seed % 3], cipher: CIPHERS[seed % 4], streams, steps, ...more });

  it("restores one instant, through failing requests, crashes and backups", async () => {
    for (let seed = 1; seed <= sized(2, 24); seed++) {
      const failing = {
        ...archive,
        to: seed % 5 ? "bucket" : "folder",
        failureRate: 0.1,
        keepMs: 0,
        headStart: 9 * seed,
      };
      const backup = { type: "backup", by, slow: true, headStart: 20 };
      const crash = { type: "crash", crash: { how: seed % 2 ? "kill" : "powerCut", after: 7 * seed }, inRecovery: [] };
      const following = [{ ...failing, follow: true }, jobs, second, giveUp, second, crash, jobs, second, giveUp];
      const steps = [jobs, backup, archive, backup, failing, giveUp, jobs, ...following, archive];
      expect((await play(seed, steps)).restores, `seed ${seed}`).toBeGreaterThan(0);
    }
  });

  it("works when the disk or the store's budget is full", async () => {
    const fill = { type: "fillAndEmpty", stream: "S", size: 5000, archivedBy: by, ways: ["purge"] };
    for (let seed = 2; seed < sized(3, 8); seed++) {
      expect((await play(seed, [jobs, { ...fill, disk: { freePages: seed } }])).restores).toBe(1);
      expect((await play(seed, [jobs, fill], { maxDiskBytes: 460_000 })).restores).toBe(1);
    }
  });
});
