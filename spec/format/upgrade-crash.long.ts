// The upgrade from format 1 loses nothing to a crash at any step, or to a full disk.

import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { Files } from "../../lib/disk/files.js";
import { FileStore } from "../../lib/index.js";
import { SimulatedClock } from "../support/simulated-clock.js";
import { SimulatedDisk } from "../support/simulated-disk.js";
import { filesIn } from "../support/stores.js";
import { expectedOf, messagesOf, SAMPLES_FOLDER } from "./samples.js";

describe("on the simulated disk", () => {
  const expected = expectedOf("clients");
  const { messages, lastSeq, consumers, cursors } = expected.streams.ORDERS;
  const files = filesIn(join(SAMPLES_FOLDER, "clients"));
  const folders = readdirSync(join(SAMPLES_FOLDER, "clients"), { recursive: true }).filter((path) =>
    statSync(join(SAMPLES_FOLDER, "clients", path)).isDirectory(),
  );
  const open = (disk, options = {}) =>
    FileStore.open("/store", options, { disk, clock: new SimulatedClock({ now: expected.now }) });

  async function diskWithSample(seed) {
    const disk = new SimulatedDisk({ seed });
    const target = new Files(disk);
    for (const folder of folders) await target.makeFolder(join("/store", folder));
    for (const [path, bytes] of files) await target.write(join("/store", path), bytes);
    for (const folder of ["..", "", ...folders]) await target.syncFolder(join("/store", folder));
    return disk;
  }

  /** Does everything that changes a file's format, and notes in `done` what has been acknowledged. */
  async function upgrade(disk, done) {
    const store = await open(disk);
    const stream = await store.stream("ORDERS");
    await stream.append("orders.new", "new");
    done.appended = true;
    const [delivery] = await (await stream.consumer("billing")).fetch({ max: 1 });
    done.fetched = true;
    await delivery.ack();
    done.acked = true;
    await stream.recompress();
    await store.close();
  }

  async function expectNothingLost(disk, done) {
    const store = await open(disk);
    const stream = await store.stream("ORDERS");
    const found = await messagesOf(stream);
    expect(found.slice(0, messages.length)).toEqual(messages);
    const added = found.slice(messages.length).map(({ seq }) => seq);
    expect(done.appended ? [[lastSeq + 1]] : [[], [lastSeq + 1]]).toContainEqual(added);
    expect((await stream.append("orders.eu", "again", { id: "gone" })).duplicate).toBe(true);
    expect((await stream.producer({ id: "sealed-importer" })).cursor).toBe(cursors["sealed-importer"]);
    const given = (await (await stream.consumer("billing")).fetch({ max: 100 })).map(({ seq }) => seq);
    const [first, ...rest] = [...consumers.billing.next, ...added];
    const allowed = [...(done.acked ? [] : [[first, ...rest]]), ...(done.fetched ? [rest] : [])];
    expect(allowed).toContainEqual(given.sort((a, b) => a - b));
    await stream.recompress();
    expect(new Set((await stream.usage()).blocks.map(({ format }) => format))).toEqual(new Set([3]));
    expect(await stream.verify()).toEqual({ ok: true, damage: [] });
    await store.close();
  }

  it.each(["kill", "powerCut"])("an upgrade loses nothing to a %s at any step", async (crash) => {
    let steps = 0;
    for (let finished = false; !finished; steps++) {
      const [disk, done] = [await diskWithSample(steps + 1), {}];
      finished = await Promise.race([disk.haltAfter(steps).then(() => false), upgrade(disk, done).then(() => true)]);
      await expectNothingLost(disk[crash](), { ...done }).catch((error) => {
        throw new Error(`A ${crash} after ${steps} steps fails: ${error.message}`, { cause: error });
      });
    }
    expect(steps).toBeGreaterThan(50);
  });

  it("a full disk lets the store be read, and the upgrade follows once there is room", async () => {
    const disk = await diskWithSample(1);
    const formatOf = () => JSON.parse(disk.snapshot().get(join("/store", "store.json"))).format;
    disk.capacity = disk.usedBytes;
    const events = [];
    const store = await open(disk, { onEvent: (event) => events.push(event) });
    expect(await messagesOf(await store.stream("ORDERS"))).toEqual(messages);
    await store.close();
    expect(events[0].error.code).toBe("DISK_FULL");
    expect(formatOf()).toBe(1);
    disk.capacity = Number.POSITIVE_INFINITY;
    await expectNothingLost(disk, {});
    expect(formatOf()).toBe(3);
  });
});
