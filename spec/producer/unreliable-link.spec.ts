import { afterEach, expect, it, vi } from "vitest";
import type { ProducerLink, ProducerOptions } from "../../lib/index.js";
import { Rig, watched } from "../consumer/rig.js";
import { Random } from "../support/random.js";
import { sized } from "../support/scale.js";
import { collect, range } from "../support/stores.js";

const ROWS = 120;
const SEEDS = range(1, sized(2, 12));

afterEach(() => vi.restoreAllMocks());

/**
 * Sends numbered rows through a link that drops, delays and so reorders both requests and answers, to a
 * store that keeps crashing. A named producer sometimes dies with it, and its requests still arrive later.
 */
async function sendThroughChaos(seed: number, options: ProducerOptions) {
  const random = new Random(seed);
  vi.spyOn(Math, "random").mockImplementation(() => random.below(1000) / 1000);
  const rig = await Rig.open({ blockSize: 4096 }, {}, seed);
  const network = rig.clock;
  const travel = () =>
    new Promise<void>(
      (arrive) => random.chance(0.12) || network.after(random.below(random.pick([5, 60, 400])), arrive),
    );
  const link = (): ProducerLink => ({
    async appendBatch(messages, batchOptions) {
      await travel();
      return rig.stream.appendBatch(messages, batchOptions).finally(travel);
    },
  });

  const results = new Map<number, number>();
  const start = async () => {
    const timing = { requestTimeoutMs: 150, retryBackoffMs: 10, deliveryTimeoutMs: 1e9, lingerMs: random.below(3) };
    const producer = await rig.stream.producer({ ...options, ...timing, batchSize: random.pick([0, 100, 250]), link });
    for (const row of range(Number(producer.cursor ?? 0) + 1, ROWS)) {
      const sent = producer.send("rows", `${row}`, { cursor: options.id && `${row}` });
      sent.then(({ seq }) => results.set(row, seq)).catch(() => {});
    }
    return { clock: rig.clock, done: watched(producer.flush()) };
  };

  let running = await start();
  let crashes = 0;
  while (!running.done.settled) {
    for (const clock of new Set([network, running.clock])) await clock.advance(20);
    for (let turns = random.below(8); turns > 0; turns--) await network.nextTurn();
    if (!random.chance(0.02)) continue;
    crashes++;
    await rig.crash(random.pick(["kill", "powerCut"] as const));
    if (options.id && random.chance(0.5)) running = await start();
  }
  await running.done.promise;
  await network.advance(1000);
  await rig.crash();
  const rows = (await collect(rig.stream.read())).map((message) => message.json<number>());
  return { rows, results, crashes };
}

it.each([{}, { id: "importer" }])("stores each message once and in order with %o", async (options) => {
  let allCrashes = 0;
  for (const seed of SEEDS) {
    const { rows, results, crashes } = await sendThroughChaos(seed, options);
    expect(rows, `seed ${seed}`).toEqual(range(1, ROWS));
    expect([...results.values()], `seed ${seed}`).toEqual([...results.keys()]);
    allCrashes += crashes;
  }
  expect(allCrashes).toBeGreaterThan(SEEDS.length);
});

it("finds duplicates and disorder without idempotence, but loses nothing", async () => {
  for (const seed of SEEDS.slice(0, 5)) {
    const { rows } = await sendThroughChaos(seed, { idempotent: false });
    const distinct = [...new Set(rows)];
    expect(rows.length, `seed ${seed}`).toBeGreaterThan(ROWS);
    expect(distinct, `seed ${seed}`).not.toEqual(range(1, ROWS));
    expect(
      distinct.sort((a, b) => a - b),
      `seed ${seed}`,
    ).toEqual(range(1, ROWS));
  }
});
