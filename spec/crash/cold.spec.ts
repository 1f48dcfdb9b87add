// Histories in which blocks are split into fields, at the seal or by going cold.

import { expect, it } from "vitest";
import { sized } from "../support/scale.js";
import { CIPHERS, SUBJECTS, SYNC_MODES } from "./history.js";
import { simulate } from "./simulation.js";

const on = (type, fields = {}) => ({ type, stream: "S", ...fields });
const messages = SUBJECTS.flatMap((subject) =>
  [200, 700, 1500, 1500, 1500].map((size) => ({ subject, size, isRecord: true })),
);
const records = on("append", { appends: [{ messages }] });
const [seal, recompress] = ["seal", "recompress"].map((job) => on("upkeep", { job }));
const look = { type: "check", inEveryRole: true };

it.each([undefined, "holder", "client"])("keeps every promise in blocks of fields (role: %s)", async (role) => {
  for (let seed = 0; seed < sized(2, 30); seed++) {
    const config = seed % 3 === 1 ? { compression: "fields" } : { cold: { afterMs: 1000 } };
    const crash = { type: "crash", crash: { how: seed % 2 ? "kill" : "powerCut", after: 3 * seed }, inRecovery: [] };
    const backup = { type: "backup", by: ["writer", "client", "reader"][seed % 3], slow: true, headStart: 20 };
    const goCold = [records, seal, { type: "wait", ms: 1000 }, recompress];
    const steps = [
      ...[...goCold, look, on("delete", { back: 3, erase: true }), look],
      ...[backup, ...goCold, on("consume", { consumer: "A", replies: ["ack", "nak", "ack", "term"] })],
      ...[records, seal, crash, { type: "wait", ms: 1000 }, recompress, on("upkeep", { job: "reclaim" }), look],
      on("fillAndEmpty", { disk: { freePages: seed % 20 }, size: 700, ways: ["delete", "workOff", "purge"] }),
      look,
    ];
    const streams = { S: { retention: seed % 2 ? "workqueue" : "limits", config } };
    const settings = { seed, role, syncMode: SYNC_MODES[seed % 3], cipher: CIPHERS[seed % 5] };
    expect((await simulate({ ...settings, streams, steps })).crashes, `seed ${seed}`).toBeGreaterThan(0);
  }
});
