import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it, onTestFinished, vi } from "vitest";
import { BLOCKS_FOLDER } from "../../lib/log/filenames.js";
import { loadSpaceCosts } from "../../tools/cli/internal.js";
import { jsonReport } from "../../tools/cli/report/data.js";
import { forecast } from "../../tools/cli/report/forecast.js";
import { htmlReport } from "../../tools/cli/report/html.js";
import { measure } from "../../tools/cli/report/measure.js";
import { textReport } from "../../tools/cli/report/text.js";
import { IS_LONG, sample } from "../support/scale.js";
import { freshPath, records, withStore } from "./support.js";

const [HOUR, DAY, KiB] = [3_600_000, 86_400_000, 1024];

/** A store on a clock that the test moves, and that the report reads too. */
function timeline(options = {}, startsAgo = 0) {
  const dir = freshPath();
  let [time, count] = [Date.now() - startsAgo, 0];
  const clock = vi.spyOn(Date, "now").mockImplementation(() => time);
  onTestFinished(() => clock.mockRestore());
  const open = (work) => withStore(dir, work, { sync: { intervalMs: 60_000 }, now: () => time, ...options });
  return {
    dir,
    open,
    wait: (days) => (time += days * DAY),
    /** Appends to each stream every three hours, and gives the days that passed before `isDone`. */
    run: (days, configs, { batch = 50, extra = () => ({}), isDone = () => false } = {}) =>
      open(async (store) => {
        for (let step = 1; step <= days * 8; step++) {
          time += 3 * HOUR;
          for (const [name, config] of Object.entries(configs)) {
            const stream = await store.stream(name, { blockSize: 32 * KiB, ...config });
            await stream.appendBatch(records(count, batch).map((message, at) => ({ ...message, ...extra(at) })));
            count += batch;
            await stream.usage();
            if (await isDone(stream)) return step / 8;
          }
        }
      }),
    async report() {
      const report = await measure(dir, {});
      const { streams, forecast } = jsonReport(report);
      const text = textReport(report).join(" ").replace(/\s+/g, " ");
      const growth = Object.fromEntries(streams.map((stream) => [stream.name, stream.growth]));
      return { ...growth, streams, forecast, text, page: htmlReport(report, {}) };
    },
  };
}

const hasEvicted = async (stream) => (await stream.state()).firstSeq > 1;

function expectNear(actual, expected, share) {
  expect(Math.abs(actual / expected - 1), `${actual} against ${expected}`).toBeLessThan(share);
}

it.each(
  sample(
    [
      ["maxAgeMs", { maxAgeMs: 12 * DAY }, "max age"],
      ["ttlMs", {}, "TTL", () => ({ ttlMs: 12 * DAY })],
      ["maxMessages", { maxMessages: 5000 }, "max messages"],
      ["maxBytes", { maxBytes: 600 * KiB }, "max bytes"],
      ["maxDiskBytes", { maxDiskBytes: 512 * KiB }, "max disk bytes"],
    ],
    [0, 4],
  ),
)("foresees the day on which %s is reached, and then sees no growth", async (limit, S, words, extra) => {
  const store = timeline();
  await store.run(4, { S }, { extra });
  const before = await store.report();
  expect(before.S).toMatchObject({ trend: "growing", limit, isImported: false, keptDays: expect.closeTo(4, 0) });
  for (const form of [before.text, before.page]) expect(form).toContain(`${words} in about`);
  expect(before.text).toContain("It would not fill the disk");
  expectNear(before.S.daysToLimit, await store.run(60, { S }, { extra, isDone: hasEvicted }), 0.25);
  for (let turn = 0; turn < 3; turn++) {
    await store.run(0.625, { S }, { extra });
    const after = await store.report();
    expect([after.S.trend, after.S.limit, after.forecast.growthBytesPerDay]).toEqual(["steady", limit, 0]);
    expect(after.text).toContain("No stream is growing");
  }
});

it("foresees the budget, and says which streams it is evicting from", async () => {
  const store = timeline({ maxDiskBytes: 2048 * KiB });
  await store.run(0.125, { SMALL: {} });
  await store.run(4, { S: {} }, { batch: 150 });
  const before = await store.report();
  expect([before.forecast.budget, before.forecast.daysToFullDisk]).toEqual(["within", undefined]);
  expect(before.text).toContain("would reach its budget in about");
  expectNear(before.forecast.daysToBudget, await store.run(90, { S: {} }, { batch: 150, isDone: hasEvicted }), 0.25);
  for (let turn = 0; turn < 4; turn++) {
    await store.run(0.375, { S: {} }, { batch: 150 });
    const { text, page, forecast } = await store.report();
    expect(forecast).toMatchObject({ budget: "evicting", growthBytesPerDay: 0 });
    for (const form of [text, page]) expect(form).toContain("The budget is evicting the oldest messages of S to");
  }
});

it.runIf(IS_LONG)("gives the bytes by which a stream does grow, which are fewer if it goes cold", async () => {
  const store = timeline();
  const configs = { WARM: { blockSize: 128 * KiB }, COLD: { blockSize: 128 * KiB, cold: { afterMs: DAY } } };
  const sealedAfter = async (days) => {
    await store.run(days, configs, { batch: 250 });
    for (const task of ["recompress", "reclaim"]) await store.open(async (each) => (await each.stream("COLD"))[task]());
    const report = await store.report();
    const sealed = ({ blocks }) => blocks.reduce((sum, block) => sum + (block.sealed ? block.diskBytes : 0), 0);
    return [report, Object.fromEntries(report.streams.map((stream) => [stream.name, sealed(stream)]))];
  };
  const [[report, before], [, after]] = [await sealedAfter(5), await sealedAfter(8)];
  for (const name in configs) expectNear(report[name].diskBytesPerDay, (after[name] - before[name]) / 8, 0.35);
  expect(report.COLD.diskBytesPerDay).toBeLessThan(report.WARM.diskBytesPerDay / 2);
  expectNear(report.forecast.daysToFullDisk, report.forecast.freeBytes / report.forecast.growthBytesPerDay, 0.001);
});

it("fills the disk only with the streams that have not reached their limits", async () => {
  const store = timeline();
  await store.run(2, { A: {}, B: {} });
  const { usage } = await measure(store.dir, {});
  const history = (config) => ({ config, keptDays: 2, liveShare: 1, pace: { messagesPerDay: 400, days: 2 } });
  const histories = new Map(Object.entries({ A: history({}), B: history({ maxAgeMs: 12 * DAY }) }));
  const { streams, daysToFullDisk } = forecast(usage, histories, 2 ** 21, await loadSpaceCosts());
  const [a, b] = [...streams.values()].map((growth) => growth.growthBytesPerDay);
  expect(daysToFullDisk).toBeCloseTo((2 ** 21 - 10 * b) / a);
});

it.runIf(IS_LONG)("sees growth in a stream that outruns its expiry", async () => {
  const [store, S] = [timeline(), { maxAgeMs: 20 * DAY }];
  await store.run(20, { S }, { batch: 10 });
  await store.run(7, { S }, { batch: 60 });
  expect((await store.report()).S).toMatchObject({ trend: "growing", limit: "maxAgeMs", daysToLimit: 13 });
});

it("makes no forecast where the history does not bear one", async () => {
  const store = timeline();
  await store.run(2, { IDLE: {} });
  await store.run(3, { BULK: {} }, { batch: 1 });
  await store.run(0.125, { BULK: {} }, { batch: 500 });
  const keyed = { KEYED: { compaction: {} }, KV_B: { maxMessagesPerSubject: 1 } };
  await store.run(2, { ...keyed, QUEUE: { retention: "workqueue" }, THINNED: {}, DAMAGED: {}, BULK: {} }, { batch: 2 });
  await store.run(0.5, { SHORT: {}, FULL: { maxMessages: 200, discard: "new" } });
  await store.open(async (each) => {
    await each.stream("EMPTY");
    await (await each.stream("DAMAGED")).seal();
    for (let seq = 2; seq < 20; seq++) await (await each.stream("THINNED")).delete(seq);
  });
  const blocks = join(store.dir, "streams/DAMAGED", BLOCKS_FOLDER);
  const file = join(blocks, readdirSync(blocks).sort()[0]);
  const bytes = readFileSync(file);
  writeFileSync(file, bytes.fill(7, 100, bytes.length - 300));

  const report = await store.report();
  const trends = Object.fromEntries(report.streams.map(({ name, growth }) => [name, growth.trend]));
  expect(trends).toEqual({
    ...{ IDLE: "idle", BULK: "uneven", KEYED: "keyed", KV_B: "keyed", QUEUE: "queue", THINNED: "thinned" },
    ...{ SHORT: "short", FULL: "full", EMPTY: "empty", DAMAGED: "damaged" },
  });
  expect(report.streams.filter(({ growth }) => growth.diskBytesPerDay !== undefined)).toEqual([]);
  expect(report.text).toContain("Appends to FULL are refused");
  expect(report.text).not.toMatch(/No stream is growing|At the pace|NaN|Infinity/);
  expect(await measure(store.dir, { estimate: true })).toHaveProperty("trials");
  store.wait(-1);
  expect((await store.report()).SHORT.trend).toBe("future");
});

it("says so when the pace comes from imported timestamps, or from blocks that are not compressed yet", async () => {
  const store = timeline({}, 3 * DAY);
  await store.run(3, { S: { blockSize: 1024 * KiB } });
  const { S, text, page } = await store.report();
  expect(S).toMatchObject({ isImported: true, isUpperBound: true });
  for (const form of [text, page]) expect(form).toMatch(/grows by at most.*as after an import.*hold only if/s);
});
