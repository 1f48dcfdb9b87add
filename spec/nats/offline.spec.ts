import {
  appendFileSync,
  cpSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { importNats, isNatsFolder, natsUsage } from "../../lib/nats/index.js";
import { tempFolder } from "../support/folders.js";
import { sized } from "../support/scale.js";
import { alter } from "../support/stores.js";
import {
  copyOf,
  expectServersOwnAnswers,
  holdingsBeside,
  holdingsIn,
  imported,
  sample,
  streamIn,
} from "./support/imports.js";
import { KINDS, SAMPLE_KEY } from "./support/samples.js";
import { BINARIES, type Version } from "./support/servers.js";
import { failure, localStore } from "./support/stores.js";

const STOPPED = sample("newest", "stopped");

describe.each(sized(["newest"], Object.keys(BINARIES)) as Version[])("the samples of %s", (version) => {
  it.each(KINDS)("give the server's own answers: %s", (kind) => expectServersOwnAnswers(sample(version, kind), kind));
});

describe("natsUsage", () => {
  it("takes a store, account or stream folder, and writes to none", async () => {
    const folder = copyOf("newest", "killed");
    const stamps = () =>
      readdirSync(folder, { recursive: true }).map((name) => [name, statSync(join(folder, `${name}`)).mtimeMs]);
    const before = stamps();
    const whole = await natsUsage(folder);
    for (const inner of ["jetstream", "jetstream/$G", "jetstream/$G/streams"]) {
      expect((await natsUsage(join(folder, inner))).streams).toEqual(whole.streams);
    }
    const orders = await natsUsage(streamIn(folder));
    expect(orders.streams).toEqual(whole.streams.filter(({ name }) => name === "ORDERS"));
    expect(orders.diskBytes).toBe(orders.streams[0].diskBytes);
    await imported(folder);
    expect(stamps()).toEqual(before);
  });

  it("says where a stream's space goes", async () => {
    const folder = streamIn(copyOf("2.10", "aes"));
    writeFileSync(join(folder, "msgs", "2.blk.tmp"), Buffer.alloc(5000, 1));
    const [usage] = (await natsUsage(folder, { natsKey: SAMPLE_KEY })).streams;
    expect(usage).toMatchObject({ compression: "s2", blockSize: 32_000 });
    expect(usage.blocks).toMatchObject([
      { index: 1, sealed: true, codecs: ["s2"], encrypted: true },
      { index: 2, sealed: false, codecs: ["none"], encrypted: true },
    ]);
    expect(usage.blocks[0].fileBytes).toBeLessThan(usage.blocks[0].logicalBytes / 3);
    expect(usage.leftoverBytes).toBe(statSync(join(folder, "msgs", "2.blk.tmp")).blocks * 512);
    expect(usage.reclaimableBytes).toBeGreaterThan(0);
  });

  it("names streams by account where there are several, which an import refuses to mix up", async () => {
    const folder = copyOf("2.9", "stopped");
    cpSync(streamIn(folder), join(folder, "jetstream", "SHOP", "streams", "ORDERS"), { recursive: true });
    expect((await natsUsage(folder)).streams.map(({ name }) => name)).toEqual(
      expect.arrayContaining(["$G/ORDERS", "SHOP/ORDERS"]),
    );
    await expect(imported(folder)).rejects.toMatchObject(failure("INVALID_ARGUMENT", /Two streams/));
  });

  it("tells a server's folder from any other", async () => {
    const [ours, unused] = [tempFolder(), tempFolder()];
    await (await localStore({}, ours)).stream("jetstream");
    mkdirSync(join(unused, "jetstream", "$G", "streams"), { recursive: true });
    const others = [ours, tempFolder(), `${STOPPED}.json`];
    for (const path of [...others, join(ours, "none")]) expect(await isNatsFolder(path)).toBe(false);
    for (const path of [STOPPED, streamIn(STOPPED), unused]) expect(await isNatsFolder(path)).toBe(true);
    for (const read of [natsUsage, imported]) {
      for (const path of others) await expect(read(path)).rejects.toMatchObject(failure("UNSUPPORTED_FORMAT"));
      await expect(read(join(ours, "none"))).rejects.toMatchObject(failure("NOT_FOUND"));
    }
  });
});

describe("importNats", () => {
  function setDate(now) {
    vi.useFakeTimers({ toFake: ["Date"], now });
    onTestFinished(() => void vi.useRealTimers());
  }

  it("says when timestamps lie in the future", async () => {
    setDate(Date.UTC(2020, 0, 1));
    expect((await imported(STOPPED)).notices).toContainEqual(
      expect.stringMatching(/^ORDERS: Timestamps in the future/),
    );
  });

  it("carries the config over, and says what it leaves", async () => {
    setDate(Date.UTC(2027, 0, 1));
    const { store, notices } = await imported(STOPPED);
    const orders = await store.stream("ORDERS");
    expect(orders.config).toMatchObject({ subjects: ["orders.>"], maxBytes: 120_000, compression: "s2" });
    expect((await store.stream("JOBS")).config).toMatchObject({ retention: "workqueue", discard: "old" });
    expect((await orders.get(16))?.id).toBe("order-16");
    expect(notices).toEqual([
      "CAPPED: These settings were not carried over: deny_delete.",
      'JOBS: Consumers were not carried over: "worker".',
      "LATEST: These settings were not carried over: description.",
      'ORDERS: Consumers were not carried over: "billing".',
    ]);
    expect((await imported(sample("newest", "killed"))).notices).toContainEqual(
      expect.stringMatching(/^ORDERS: .*rebuilt/),
    );
  });

  it("takes chosen streams, under other names, and an archive by itself", async () => {
    const { store } = await imported(STOPPED, { streams: ["JOBS", "ORDERS"], rename: { JOBS: "WORK" } });
    expect(await store.streamNames()).toEqual(["ORDERS", "WORK"]);
    await expect(imported(STOPPED, { streams: ["orders"] })).rejects.toMatchObject(failure("NOT_FOUND", /"orders"/));
    const backups = sample("2.10", "backups");
    const alone = join(tempFolder(), "any-name");
    cpSync(join(backups, "ORDERS", "stream.tar.s2"), alone);
    expect(await holdingsIn((await imported(alone)).store)).toEqual({ ORDERS: holdingsBeside(backups).ORDERS });
  });

  it("knows the newer archive under the older name, and needs its backup.json", async () => {
    const folder = join(copyOf("newest", "backups"), "ORDERS");
    renameSync(join(folder, "stream.arc.s2"), join(folder, "stream.tar.s2"));
    expect(await (await imported(folder)).store.streamNames()).toEqual(["ORDERS"]);
    rmSync(join(folder, "backup.json"));
    await expect(imported(folder)).rejects.toMatchObject(failure("NOT_FOUND", /backup\.json/));
  });

  it("can be interrupted at any step and run again", async () => {
    const { EMPTIED, ORDERS } = holdingsBeside(STOPPED);
    const streams = ["EMPTIED", "ORDERS"];
    const steps: number[] = [];
    await imported(STOPPED, { streams, onProgress: (done, total) => steps.push(done / total) });
    expect(steps).toEqual([...steps.toSorted((a, b) => a - b).slice(0, -1), 1]);
    for (const stopAt of steps.slice(1).keys()) {
      const store = await localStore();
      const stop = new AbortController();
      let step = 0;
      const onProgress = () => step++ === stopAt && stop.abort(new Error("stopped"));
      await expect(importNats(STOPPED, store, { streams, signal: stop.signal, onProgress })).rejects.toThrow("stopped");
      for (const _ of ["to finish", "to no effect"]) await importNats(STOPPED, store, { streams });
      expect(await holdingsIn(store)).toEqual({ EMPTIED, ORDERS });
    }
  });

  it("refuses to go on in a stream that holds anything else", async () => {
    const [written, emptied] = [await localStore(), await localStore()];
    for (const store of [written, emptied]) await (await store.stream("CAPPED")).append("mine", "");
    await (await emptied.stream("CAPPED")).restore([], { lastSeq: 30 });
    await (await emptied.stream("CAPPED")).purge({ all: true });
    for (const store of [written, emptied, (await imported(sample("2.10", "stopped"))).store]) {
      const before = await holdingsIn(store);
      await expect(importNats(STOPPED, store)).rejects.toMatchObject(
        failure("INVALID_ARGUMENT", /not from this source/),
      );
      expect(await holdingsIn(store)).toEqual(before);
    }
  });

  it.each(["chacha", "aes"] as const)("needs the right key for %s, and without it changes nothing", async (kind) => {
    const [store, source] = [await localStore(), sample("newest", kind)];
    await expect(importNats(source, store)).rejects.toMatchObject(failure("KEY_REQUIRED", /ORDERS/));
    await expect(importNats(source, store, { natsKey: "guess" })).rejects.toMatchObject(failure("WRONG_KEY"));
    await expect(natsUsage(source)).rejects.toMatchObject(failure("KEY_REQUIRED"));
    expect(await store.streamNames()).toEqual([]);
  });
});

describe("damage", () => {
  it.each([
    ["a payload", "stopped", "msgs/2.blk", 100],
    ["a compressed block", "stopped", "msgs/1.blk", 100],
    ["a length, which must not pass for a torn write", "killed", "msgs/2.blk", 2],
    ["the config", "stopped", "meta.inf", 14],
    ["a block's key", "chacha", "msgs/1.key", 30],
    ["an encrypted block", "aes", "msgs/2.blk", 100],
  ] as const)("to %s is named", async (_, kind, file, offset) => {
    const folder = streamIn(copyOf("newest", kind));
    alter(join(folder, file), (bytes) => bytes.fill(bytes[offset] ^ 1, offset, offset + 1));
    const named = failure("CORRUPT", new RegExp(file.replace("/", ".")));
    await expect(imported(folder, { natsKey: SAMPLE_KEY })).rejects.toMatchObject(named);
    await expect(natsUsage(folder, { natsKey: SAMPLE_KEY })).rejects.toMatchObject(named);
  });

  it("is found where whole records are gone from a block", async () => {
    const folder = streamIn(copyOf("newest", "stopped"));
    alter(join(folder, "msgs", "1.blk"), () => Buffer.alloc(0));
    await expect(imported(folder)).rejects.toMatchObject(failure("CORRUPT", /its index lists/));
    rmSync(join(folder, "msgs", "1.blk"));
    expect((await imported(folder)).notices).toContainEqual(expect.stringMatching(/lacks .*1\.blk/));
  });

  it("is reported where the newest block has lost its end", async () => {
    const folder = streamIn(copyOf("newest", "stopped"), "CAPPED");
    alter(join(folder, "msgs", "1.blk"), (bytes) => bytes.subarray(0, bytes.readUInt32LE()));
    expect((await imported(folder)).notices).toContainEqual(expect.stringMatching(/end at sequence 1, .* 35/));
  });

  it("does not include a write that a kill cut short", async () => {
    const folder = copyOf("2.10", "killed");
    const block = join(streamIn(folder), "msgs", "2.blk");
    appendFileSync(block, readFileSync(block).subarray(0, 70));
    const { store, notices } = await imported(folder);
    expect(await holdingsIn(store)).toEqual(holdingsBeside(sample("2.10", "killed")));
    expect(notices).toContainEqual(expect.stringMatching(/last 70 bytes/));
  });

  it.each(["2.9", "newest"] as const)("includes a backup of %s that is cut short", async (version) => {
    const archive = join(
      copyOf(version, "backups"),
      "ORDERS",
      version === "newest" ? "stream.arc.s2" : "stream.tar.s2",
    );
    alter(archive, (bytes) => bytes.subarray(0, -20));
    await expect(imported(archive)).rejects.toMatchObject(failure("CORRUPT", /cut short/));
  });
});
