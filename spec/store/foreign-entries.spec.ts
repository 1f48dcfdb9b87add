import { execFileSync } from "node:child_process";
import { linkSync, mkdirSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { FileStore } from "../../lib/index.js";
import { ENCRYPTED, fillBlocks, quietStore } from "../log/support.js";
import { tempFolder } from "../support/folders.js";
import { SimulatedDisk } from "../support/simulated-disk.js";
import { openOn } from "../support/simulated-store.js";
import { fill, range, refusal, seqs } from "../support/stores.js";

const du = (dir) => Number.parseInt(execFileSync("du", ["-sB1", dir], { encoding: "utf8" }), 10);

describe("entries that are not the store's", () => {
  it("are leftovers wherever they lie, and stop nothing", async () => {
    const fixture = await quietStore();
    await fill(fixture.stream, 5);
    await fixture.stream.consumer("c");
    await fixture.reopen(() => {
      for (const folder of ["", "streams", "streams/S", "streams/S/consumers", "streams/S/msgs"]) {
        mkdirSync(join(fixture.dir, folder, "@eaDir"));
        if (folder !== "streams") writeFileSync(join(fixture.dir, folder, "@eaDir", "thumb"), "x".repeat(20_000));
      }
      mkdirSync(join(fixture.dir, "streams", "notes"));
      writeFileSync(join(fixture.dir, "streams", "notes", "a.txt"), "x".repeat(50_000));
    });
    const { store, stream, dir } = fixture;
    expect([await store.streamNames(), await stream.consumerNames()]).toEqual([["S"], ["c"]]);
    const usage = await store.usage();
    expect(usage.leftovers.map(({ path }) => path)).toEqual(["streams/notes", "@eaDir", "streams/@eaDir"]);
    expect(usage.streams[0].leftovers.map(({ path }) => path)).toEqual(["@eaDir", "consumers/@eaDir", "msgs/@eaDir"]);
    expect([usage.diskBytes, usage.unopened]).toEqual([du(dir), []]);
    expect((await FileStore.physicalUsage(dir)).leftoverBytes).toBe(usage.leftoverBytes);

    await store.backup(tempFolder());
    await store.encrypt(ENCRYPTED.encryption);
    await refusal(store.stream("notes"), "INVALID_NAME");
    expect([await store.deleteStream("notes"), readdirSync(join(dir, "streams", "notes"))]).toEqual([false, ["a.txt"]]);
  });

  it("may be unreadable", async () => {
    const disk = new SimulatedDisk();
    const { store } = await openOn(disk);
    for (const path of ["/store/lost+found", "/store/streams/lost+found"]) await disk.makeFolder(path);
    disk.intercept = ({ call, path }) => (call === "list" && path.endsWith("lost+found") ? "EACCES" : undefined);
    const usage = await store.usage();
    expect([usage.leftoverBytes, usage.unopened, await store.streamNames()]).toEqual([8192, [], ["S"]]);
    await store.backup("/copy");
  });

  it("count once if they are hard links", async () => {
    const { store, stream, dir, blockPath, streamPath } = await quietStore();
    await fillBlocks(stream, 1, 100);
    const before = await store.usage();
    for (const path of [join(dir, "a"), streamPath("b")]) linkSync(blockPath(1), path);
    expect([await store.usage(), du(dir)]).toEqual([before, before.diskBytes]);
  });
});

describe("a stream that cannot be opened", () => {
  it("is named, and is no sounder in a backup than in the store", async () => {
    const fixture = await quietStore();
    await fill(fixture.stream, 5);
    await fixture.store.stream("B");
    const folder = join(fixture.dir, "streams", "B");
    await fixture.reopen(() => {
      for (const name of readdirSync(folder)) rmSync(join(folder, name), { recursive: true });
    });
    const usage = await fixture.store.usage();
    expect([usage.streams.map(({ name }) => name), usage.diskBytes]).toEqual([["S"], du(fixture.dir)]);
    expect(usage.unopened).toMatchObject([{ name: "B", reason: expect.stringMatching(/Restore it/) }]);

    const target = tempFolder();
    await fixture.store.backup(target);
    expect(fixture.eventsOf("damage")).toMatchObject([{ stream: "B" }]);
    const copy = await openOn(undefined, {}, undefined, target);
    expect(await seqs(copy.stream)).toEqual(range(1, 5));
    await refusal(copy.store.stream("B"), "CORRUPT");
    await copy.store.close();
  });

  it("fails a backup that cannot read it, once the others are copied", async () => {
    const disk = new SimulatedDisk();
    const first = await openOn(disk);
    await fill(first.stream, 5);
    await fill(await first.store.stream("B"), 5);
    await first.store.close();
    disk.intercept = ({ path }) => (path.startsWith("/store/streams/B/") ? "EACCES" : undefined);
    const { store, events } = await openOn(disk);
    expect((await refusal(store.backup("/copy"), "IO")).message).toMatch(/not whole.*"B" was left out/);
    expect(events.filter(({ type }) => type === "damage")).toEqual([]);
    const copy = await openOn(disk, {}, undefined, "/copy");
    expect(await seqs(copy.stream)).toEqual(range(1, 5));
    await refusal(copy.store.stream("B"), "CORRUPT");
  });
});
