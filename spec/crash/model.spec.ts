import { describe, expect, it } from "vitest";
import { sample, sized } from "../support/scale.js";
import { CIPHERS, SYNC_MODES } from "./history.js";
import { search, simulate } from "./simulation.js";

describe.each(sample(SYNC_MODES, [0, 2]))("random histories with crashes (sync: %s)", (syncMode) => {
  it.each(sample([undefined, ...CIPHERS], [SYNC_MODES.indexOf(syncMode)]))(
    "break no promise and repeat no nonce (cipher: %s)",
    async (cipher) => {
      const seed = 3 * CIPHERS.indexOf(cipher) + SYNC_MODES.indexOf(syncMode) + 4;
      const { crashes, encryptions } = await search({ seed, runs: sized(4, 15), fixed: { syncMode, cipher } });
      expect(crashes).toBeGreaterThan(sized(8, 30));
      if (cipher) expect(encryptions).toBeGreaterThan(100);
    },
  );

  it.each(["file", "temporary", "folder"])("sees a broken promise when %s syncs do nothing", async (suppress) => {
    const failure = await search({ seed: 1, runs: 200, fixed: { syncMode }, suppress, shrink: false }).catch(
      (error) => error,
    );
    expect(failure.cause?.code ?? failure.cause?.name).toMatch(/^(Violation|CORRUPT)$/);
  });
});

it.each(["writer", "client", "reader"])(
  "has a backup by the %s show one instant, and outlast a takeover",
  async (by) => {
    const jobs = { type: "append", stream: "S", appends: [{ messages: Array(6).fill({ subject: "a.1", size: 700 }) }] };
    const giveUp = { type: "consume", stream: "S", consumer: "A", replies: ["term", "ack", "release", "term"] };
    const backup = { type: "backup", by, slow: true, headStart: 40 };
    const kill = { type: "crash", crash: { how: "kill", after: 5 }, inRecovery: [] };
    const steps = [jobs, backup, giveUp, backup, kill, jobs, giveUp, { type: "check", inEveryRole: true }];
    const streams = { S: { retention: "workqueue", config: {}, maxDeliver: 2 } };
    for (let seed = 0; seed < sized(2, 30); seed++) {
      const played = await simulate({ seed, role: seed % 2 ? "holder" : "client", syncMode: "always", streams, steps });
      // A holder's own backup dies with it.
      expect(played).toMatchObject({ takeovers: 1, backups: by === "writer" ? 1 : 2 });
    }
  },
);

it.each([undefined, "holder", "client"])("has a schedule give one message for each time (role: %s)", async (role) => {
  const [set, tick] = [{ type: "schedule", change: "set" }, { type: "schedule" }];
  const backup = { type: "backup", by: "reader", slow: true, headStart: 20 };
  for (let seed = 0; seed < sized(6, 120); seed++) {
    const crash = { type: "crash", crash: { how: seed % 2 ? "kill" : "powerCut", after: seed >> 1 }, inRecovery: [] };
    const steps = [crash, set, set, crash, tick, { ...tick, purges: true }, backup, crash, tick, tick];
    steps.push({ type: "fillDisk", freePages: 0 }, tick, crash, { ...tick, change: "remove" }, tick);
    const { crashes } = await simulate({ seed, role, syncMode: SYNC_MODES[seed % 3], streams: {}, steps });
    expect(crashes).toBeGreaterThan(3);
  }
});

it("keeps a store within its budget through random histories", async () => {
  expect((await search({ seed: 22, runs: sized(5, 20), fixed: { maxDiskBytes: 360_000 } })).crashes).toBeGreaterThan(
    sized(8, 30),
  );
});
