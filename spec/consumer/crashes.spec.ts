// Checks what consumers promise when the disk fails or loses power at a random step.

import { expect, it } from "vitest";
import type { Delivery } from "../../lib/index.js";
import { Random } from "../support/random.js";
import { sized } from "../support/scale.js";
import { range } from "../support/stores.js";
import { Rig } from "./rig.js";

const MESSAGES = 150;

/** Two consumers whose workers ack, nak and forget messages, on a disk that fails and loses power at any step. */
it.each(["limits", "interest", "workqueue"] as const)(
  "delivers every message, and none after its ack, through crashes under %s",
  async (retention) => {
    for (const seed of range(1, sized(1, 6))) {
      const random = new Random(seed);
      const sync = random.pick(["always", { intervalMs: 100 }] as const);
      const rig = await Rig.open({ retention, blockSize: 4096 }, { sync }, seed);
      const filters = { odd: "a", other: retention === "workqueue" ? "b" : "*" };
      for (const [name, subjects] of Object.entries(filters)) {
        await rig.stream.consumer(name, { subjects, ackWaitMs: 200, maxAckPending: random.pick([3, 1000]) });
      }
      await rig.fill(MESSAGES, ["a", "b"]);
      await rig.stream.flush();
      const [tried, acked, wrong] = [new Set<string>(), new Set<string>(), [] as string[]];

      const handle = async (name: string, message: Delivery) => {
        const key = `${name} ${message.seq}`;
        if (acked.has(key) || message.json() !== message.seq) wrong.push(key);
        if (random.chance(0.05)) return;
        if (random.chance(0.1)) return message.nak(random.below(50));
        tried.add(key);
        const acking = message.ack().then(() => acked.add(key));
        if (random.chance(0.5)) await acking;
        else acking.catch(() => {});
      };
      const work = async (name: string) => {
        const consumer = await rig.stream.consumer(name);
        if (random.chance(0.5)) for await (const message of consumer.consume()) await handle(name, message);
        for (;;) for (const message of await consumer.fetch({ max: 7, waitMs: 500 })) await handle(name, message);
      };
      const unfinished = async () => {
        const states = Object.keys(filters).map(async (name) => (await rig.stream.consumer(name)).state());
        return (await Promise.all(states)).some(({ pending, ackPending }) => pending + ackPending > 0);
      };

      for (let round = 0; await unfinished(); round++) {
        expect(round, `seed ${seed}`).toBeLessThan(300);
        void rig.disk.haltAfter(random.below(120));
        rig.disk.faultRate = random.pick([0, 0, 0.03]);
        for (const name of ["odd", "odd", "other"]) work(name).catch((error) => error.code || wrong.push(`${error}`));
        for (const _ of range(1, 4)) await rig.pass(100);
        await rig.crash(random.pick(["kill", "powerCut"] as const));
      }
      expect(wrong, `seed ${seed}`).toEqual([]);
      expect(tried.size, `seed ${seed}`).toBe(retention === "workqueue" ? MESSAGES : MESSAGES * 1.5);
      expect(await rig.live(), `seed ${seed}`).toHaveLength(retention === "limits" ? MESSAGES : 0);
    }
  },
);
