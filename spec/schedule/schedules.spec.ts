import { cpSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it, vi } from "vitest";
import { FileStore } from "../../lib/index.js";
import { readStore } from "../format/reader/store.js";
import { tempFolder } from "../support/folders.js";
import { SimulatedClock } from "../support/simulated-clock.js";
import { SimulatedDisk } from "../support/simulated-disk.js";
import { delayed } from "../support/simulated-store.js";

const [START, HOUR, DAY] = [Date.UTC(2030, 0, 1), 3_600_000, 86_400_000];
const HOURLY = { cron: "0 * * * *", subject: "tick", data: "tock" };

async function open({ disk = new SimulatedDisk({ seed: 1 }), now = START, config = {}, ...options } = {}) {
  const [events, calls] = [[], []];
  const clock = Object.assign(new SimulatedClock({ now }), { recheckMs: 600_000 });
  const dependencies = { disk: delayed(disk, (call, path) => calls.push(`${call} ${path}`)), clock };
  const store = await FileStore.open("/store", { onEvent: (event) => events.push(event), ...options }, dependencies);
  const stream = config && (await store.stream("S", config));
  /** Lets time pass in steps, and returns how many messages the stream has ever had. */
  const pass = async (ms: number) => {
    for (let left = ms; left > 0; left -= clock.recheckMs) {
      await stream.schedules();
      await clock.advance(Math.min(left, clock.recheckMs));
    }
    await stream.schedules();
    return (await stream.state()).lastSeq;
  };
  return { disk, store, stream, clock, events, calls, pass };
}

describe("a schedule", () => {
  it("appends its message at each time, until it is removed", async () => {
    const { stream, pass, clock } = await open();
    const given = { ...HOURLY, data: Uint8Array.of(0, 255), key: "k", headers: { A: ["1", "2"] } };
    const setting = stream.schedule("a", given);
    given.data[0] = 9;
    await setting;
    const data = Uint8Array.of(0, 255);
    expect(await stream.schedules()).toStrictEqual([{ ...given, data, name: "a", nextAt: START + HOUR }]);
    expect([await pass(HOUR - 1), await pass(1), await pass(2 * HOUR)]).toEqual([0, 1, 3]);
    const first = await stream.get(1);
    expect(first).toMatchObject({ subject: "tick", key: "k", headers: given.headers, timestamp: START + HOUR });
    expect([...first.data]).toEqual([0, 255]);
    expect(clock.keepsAlive).toBe(false);
    expect([await stream.unschedule("a"), await stream.unschedule("a"), await pass(HOUR)]).toEqual([true, false, 3]);
  });

  it("writes nothing when it is set again, or while it waits", async () => {
    const first = await open();
    await first.stream.schedule("a", HOURLY);
    await first.store.close();
    const { stream, calls, pass } = await open({ disk: first.disk });
    await pass(2000);
    calls.length = 0;
    await stream.schedule("a", { ...HOURLY, key: undefined });
    await pass(HOUR / 2);
    expect(calls).toEqual([]);
  });

  it("gives one message for the missed times, in a stream that nobody opens, and opens no other", async () => {
    const first = await open();
    await first.store.stream("OTHER");
    await first.stream.schedule("a", HOURLY);
    const disk = first.disk.powerCut();
    const { store, calls } = await open({ disk, now: START + 5.5 * HOUR, config: null });
    await vi.waitFor(async () => expect((await store.stats()).streams.S?.appended).toBe(1));
    expect(calls.filter((call) => call.includes("OTHER"))).toEqual([]);
    const stream = await store.stream("S");
    await stream.schedule("a", { ...HOURLY, data: "new" });
    expect(await stream.schedules()).toMatchObject([{ data: "new", nextAt: START + 6 * HOUR }]);
    expect((await stream.state()).lastSeq).toBe(1);
  });

  it("repeats no time after a purge, days of silence and a clock that goes back", async () => {
    const first = await open();
    await first.stream.schedule("a", { ...HOURLY, cron: "0 1 1 * *" });
    await first.pass(HOUR);
    await first.stream.purge({ all: true, erase: true });
    first.clock.jump(9 * DAY);
    await first.pass(HOUR);
    await first.stream.seal();
    await first.stream.reclaim();
    await first.store.close();
    expect(await (await open({ disk: first.disk })).pass(2 * HOUR)).toBe(1);
  });

  it("follows the clock in both directions", async () => {
    const { stream, clock, pass } = await open();
    await stream.schedule("a", HOURLY);
    clock.jump(5 * HOUR);
    expect(await pass(HOUR / 2)).toBe(1);
    clock.jump(-3 * HOUR);
    expect([await pass(3 * HOUR), await pass(HOUR / 2)]).toEqual([1, 2]);
    // A clock that was far ahead does not silence the schedule until that time comes.
    clock.jump(365 * DAY);
    expect(await pass(HOUR / 2)).toBe(3);
    clock.jump(-365 * DAY);
    expect(await pass(HOUR / 2)).toBe(4);
    // Nor does one that was far behind make any time come twice.
    clock.jump(-365 * DAY);
    expect(await pass(HOUR)).toBe(5);
    clock.jump(365 * DAY - 2 * HOUR);
    expect([await pass(1.5 * HOUR), await pass(HOUR / 2)]).toEqual([5, 6]);
  });

  it.each([
    ["STREAM_FULL", (rig) => rig.stream.update({ maxMessages: 1, discard: "new" })],
    ["INVALID_SUBJECT", (rig) => rig.stream.update({ subjects: ["other"] })],
    ["DISK_FULL", (rig) => (rig.disk.capacity = rig.disk.usedBytes)],
  ])("is delayed by %s, which is reported once", async (code, obstruct) => {
    const rig = await open();
    await rig.stream.append("tick", "");
    await rig.stream.schedule("a", { ...HOURLY, data: "x".repeat(9000) });
    await rig.pass(HOUR - 1);
    await obstruct(rig);
    expect([await rig.pass(1), await rig.pass(1000), await rig.pass(1000)]).toEqual([1, 1, 1]);
    const error = { code, message: expect.stringContaining('The schedule "a"') };
    expect(rig.events).toMatchObject([{ type: "error", stream: "S", error }]);
    expect(await rig.stream.schedules()).toMatchObject([{ nextAt: START + HOUR }]);
    rig.disk.capacity = Infinity;
    await rig.stream.update({ maxMessages: null, subjects: ["tick"] });
    expect([await rig.pass(1000), await rig.pass(1000)]).toEqual([2, 2]);
  });

  it("can be removed from a full disk, however large the others are", async () => {
    const { stream, disk } = await open();
    await stream.schedule("a", HOURLY);
    await stream.schedule("large", { ...HOURLY, data: "x".repeat(400_000) });
    disk.capacity = disk.usedBytes;
    await expect(stream.schedule("b", HOURLY)).rejects.toMatchObject({ code: "DISK_FULL" });
    expect(await stream.unschedule("a")).toBe(true);
  });

  it("counts against the store's budget", async () => {
    const { stream, disk } = await open({ maxDiskBytes: 1_000_000 });
    const peak = disk.watchPeak("/store");
    const large = (bytes: number) => stream.schedule("a", { ...HOURLY, data: "x".repeat(bytes) });
    await expect(large(500_000)).rejects.toMatchObject({ code: "STREAM_FULL" });
    await large(100_000);
    for (let count = 0; count < 200; count++) await stream.append("fill", crypto.getRandomValues(new Uint8Array(8000)));
    await large(99_000);
    expect(peak()).toBeLessThanOrEqual(1_000_000);
  });

  it.each([
    [{ cron: "61 * * * *" }, "INVALID_ARGUMENT", /not a cron expression: Invalid value for minute/],
    [{ cron: "* * *" }, "INVALID_ARGUMENT", /not a cron expression/],
    [{ cron: "2031-01-01T00:00:00" }, "INVALID_ARGUMENT", /not a cron expression/],
    [{ cron: "0 0 30 2 *", timezone: "Europe/Berlin" }, "INVALID_ARGUMENT", /names no time/],
    [{ cron: undefined }, "INVALID_ARGUMENT", /cron/],
    [{ timezone: "Mars/Olympus" }, "INVALID_ARGUMENT", /not a time zone/],
    [{ timeZone: "UTC" }, "INVALID_ARGUMENT", /Did you mean timezone/],
    [{ data: {} }, "INVALID_ARGUMENT", /data/],
    [{ subject: "other" }, "INVALID_SUBJECT", /matches none/],
    [{ subject: "*" }, "INVALID_SUBJECT", /\*/],
    [{ data: "x".repeat(101) }, "MESSAGE_TOO_LARGE", /maxMessageSize/],
  ])("is refused with %j", async (fields, code, message) => {
    const { stream } = await open({ config: { subjects: ["tick"], maxMessageSize: 100 } });
    await stream.schedule("a", HOURLY);
    const refusal = { code, message: expect.stringMatching(message) };
    await expect(stream.schedule("a", { ...HOURLY, ...fields })).rejects.toMatchObject(refusal);
    expect(await stream.schedules()).toMatchObject([HOURLY]);
  });

  it("is refused past the limit for its stream", async () => {
    const { stream } = await open();
    const large = { ...HOURLY, data: "x".repeat(600_000) };
    await stream.schedule("a", large);
    await expect(stream.schedule("b", large)).rejects.toMatchObject({ code: "MESSAGE_TOO_LARGE" });
  });
});

describe("schedules in real files", () => {
  it("are the same in every role, are encrypted, and go on after a takeover and in a backup", async () => {
    const [dir, copy, encryption] = [tempFolder(), join(tempFolder(), "copy"), { key: new Uint8Array(32).fill(7) }];
    let time = START;
    const options = { encryption, now: () => time };
    const holder = await FileStore.open(dir, { ...options, shared: true });
    const client = await FileStore.open(dir, { ...options, shared: true });
    const stream = await client.stream("S");
    const reader = await FileStore.open(dir, { ...options, readOnly: true });
    const views = [stream, await holder.stream("S"), await reader.stream("S")];
    const binary = { ...HOURLY, cron: "@daily", timezone: "Asia/Tokyo", data: Uint8Array.of(1) };
    await Promise.all([stream.schedule("b", binary), stream.schedule("a", HOURLY), stream.schedule("c", HOURLY)]);
    expect(await Promise.all([stream.unschedule("c"), stream.unschedule("c")])).toEqual([true, false]);
    for (const view of views) {
      expect(await view.schedules()).toEqual([
        { ...HOURLY, name: "a", nextAt: START + HOUR },
        { ...binary, name: "b", nextAt: START + 15 * HOUR },
      ]);
    }
    await expect(views[2].unschedule("a")).rejects.toMatchObject({ code: "READ_ONLY" });
    expect(readFileSync(join(dir, "streams/S/meta.json"), "utf8")).not.toContain("tock");
    await reader.backup(copy);
    await holder.close();
    time += HOUR;
    await vi.waitFor(async () => expect((await views[2].schedules())[0].nextAt).toBe(START + 2 * HOUR), 10_000);
    expect((await stream.state()).lastSeq).toBe(1);
    await Promise.all([client.close(), reader.close()]);

    const { schedules, notes, config } = readStore(dir, encryption).S;
    expect(config).not.toHaveProperty("schedules");
    expect(schedules).toMatchObject([{ name: "a", text: "tock", since: START }, { base64: "AQ==" }]);
    const { cursor } = notes.findLast(({ id }) => id === schedules[0].producer);
    expect(JSON.parse(cursor)).toEqual([[START - DAY, START + HOUR]]);

    const restored = await FileStore.open(copy, options);
    await vi.waitFor(async () => expect((await restored.stats()).streams.S?.appended).toBe(1), 10_000);
    await restored.close();
  });

  it("are listed in store.json for as long as their stream has any", async () => {
    const [dir, other] = [tempFolder(), tempFolder()];
    const listed = (folder: string) => JSON.parse(readFileSync(join(folder, "store.json"), "utf8")).scheduled;
    const [store, next] = [await FileStore.open(dir), await FileStore.open(other)];
    for (const name of ["A", "B", "C"]) await (await store.stream(name)).schedule("a", HOURLY);
    await (await store.stream("A")).unschedule("a");
    await store.deleteStream("B");
    await store.close();
    expect(listed(dir)).toEqual(["C"]);
    cpSync(join(dir, "streams/C"), join(other, "streams/C"), { recursive: true });
    await next.stream("C");
    await next.close();
    expect(listed(other)).toEqual(["C"]);
  });
});
