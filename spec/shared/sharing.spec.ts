// What the openers of a shared store see of each other, and of a change of holder.

import { randomBytes } from "node:crypto";
import { mkdirSync, readdirSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { FileStore } from "../../lib/index.js";
import { tempFolder } from "../support/folders.js";
import { collect, fill, range, refusal, seqs, texts } from "../support/stores.js";
import { openShared, pair, tappedTransport } from "./support.js";

const eventually = (check) => vi.waitFor(check, { timeout: 30_000 });
const socketsIn = (folder) => readdirSync(folder).filter((name) => name.startsWith("LOCK."));

describe("opening", () => {
  it("lets several create one store at once, at a long path, and leaves nothing behind", async () => {
    const folder = join(tempFolder(), "long ".repeat(30), "store");
    const stores = await Promise.all(range(1, 4).map(() => openShared(folder)));
    await Promise.all(stores.map(async (store, at) => (await store.stream("S")).append("a", `${at}`)));
    expect((await texts(await stores[0].stream("S"))).sort()).toEqual(["0", "1", "2", "3"]);
    await Promise.all(stores.map((store) => store.close()));
    expect(socketsIn(folder)).toEqual([]);
  });

  it("passes over a stale socket, and removes it", async () => {
    const folder = tempFolder();
    writeFileSync(join(folder, "LOCK.socket.0123456789abcdef"), "");
    const { client } = await pair({}, folder);
    expect(await client.streamNames()).toEqual([]);
    expect(socketsIn(folder)).not.toContain("LOCK.socket.0123456789abcdef");
  });

  it.each(["short", "long ".repeat(30)])(
    "lets a newcomer in after the socket has been removed, at a %.5s path",
    async (name) => {
      const { folder, client } = await pair({}, join(tempFolder(), name.trim()));
      for (const _ of range(1, 2)) {
        for (const each of socketsIn(folder)) if (each.startsWith("LOCK.socket.")) rmSync(join(folder, each));
        const newcomer = await openShared(folder, { lockWaitMs: 20_000 });
        await (await newcomer.stream("S")).append("a", "x");
      }
      expect(await texts(await client.stream("S"))).toEqual(["x", "x"]);
    },
  );

  it.each([0, 1, 2])("keeps the settings that opener %i gives, while the others open with none", async (giver) => {
    const folder = tempFolder();
    const stores = [await openShared(folder), await openShared(folder), await openShared(folder)];
    const together = (open, config) =>
      Promise.all(stores.map((store, at) => open(store, at === giver ? config : undefined)));
    await together((store, config) => store.bucket("b", config), { history: 10 });
    await together((store, config) => store.stream("S", config), { maxMessages: 7 });
    await together(async (store, config) => (await store.stream("S")).consumer("c", config), { maxDeliver: 4 });
    const stream = await stores[0].stream("S");
    expect((await stores[0].stream("KV_b")).config.maxMessagesPerSubject).toBe(10);
    expect([stream.config.maxMessages, (await stream.consumer("c")).config.maxDeliver]).toEqual([7, 4]);
  });

  it("says that the lock is in this process, names shared, and waits for lockWaitMs", async () => {
    const folder = tempFolder();
    const first = await FileStore.open(folder);
    for (const options of [{}, { lockWaitMs: 30 }, { shared: true }])
      expect((await refusal(FileStore.open(folder, options), "LOCKED")).message).toMatch(
        /this very process.*shared: true/,
      );
    const waiting = FileStore.open(folder, { lockWaitMs: 60_000 });
    setTimeout(() => first.close(), 50);
    await (await waiting).close();
  });

  it("refuses options that contradict the holder's, and keeps those that were left out through a takeover", async () => {
    const folder = tempFolder();
    const sync = { intervalMs: 10 };
    const holder = await openShared(folder, { sync, compression: "none" });
    const message = async (options) => (await refusal(openShared(folder, options), "INVALID_ARGUMENT")).message;
    expect(await message({})).toContain('sync: {"intervalMs":10}, which contradicts "always"');
    expect(await message({ sync, compression: "s2" })).toContain('compression: "none", which contradicts "s2"');
    const client = await openShared(folder, { sync });
    await holder.close();
    await client.streamNames();
    await openShared(folder, { sync, compression: "none" });
  });

  it("has a guest hand the store to an opener with other options, and carry on", async () => {
    const folder = tempFolder();
    const stream = await (await openShared(folder, {}, { isGuest: true })).stream("S");
    let [count, isOpen] = [0, false];
    const opening = openShared(folder, { sync: { intervalMs: 10 } }).finally(() => (isOpen = true));
    while (!isOpen) await stream.append("a", `${++count}`);
    await stream.append("a", `${++count}`);
    expect(await texts(await (await opening).stream("S"))).toEqual(range(1, count).map(String));
  });

  it("keeps create: false to the opener that passed it", async () => {
    const folder = tempFolder();
    await refusal(openShared(folder, { create: false }), "NOT_FOUND");
    await (await FileStore.open(folder)).close();
    const [holder, client] = [await openShared(folder, { create: false }), await openShared(folder)];
    await refusal(holder.stream("S"), "NOT_FOUND");
    await client.stream("S");
    expect((await holder.stream("S")).name).toBe("S");
  });
});

describe("a client", () => {
  it("hears of events, progress and other openers' changes of config", async () => {
    const [folder, events, progress] = [tempFolder(), [], []];
    const theirs = await (await openShared(folder)).stream("S");
    const stream = await (await openShared(folder, { onEvent: (event) => events.push(event) })).stream("S");
    const consumer = await stream.consumer("c");
    await fill(stream, 20);
    await theirs.update({ maxMessages: 50 });
    await theirs.consumer("c", { ackWaitMs: 5 });
    await stream.seal();
    expect(await stream.verify({ onProgress: (...step) => progress.push(step) })).toEqual({ ok: true, damage: [] });
    await eventually(() => expect([stream.config.maxMessages, consumer.config.ackWaitMs]).toEqual([50, 5]));
    expect(events).toMatchObject([{ type: "sealed", stream: "S" }]);
    expect(progress.at(-1)[0]).toBe(progress.at(-1)[1]);
  });

  it("has buckets, producers and backups", async () => {
    const { holder, client } = await pair();
    const revision = await (await client.bucket("b")).put("a key", "1", { ifRevision: 0 });
    await refusal((await client.bucket("b")).put("a key", "2", { ifRevision: 0 }), "WRONG_LAST_SEQ");
    expect(await (await holder.bucket("b")).get("a key")).toMatchObject({ revision });
    const producer = await (await client.stream("S")).producer({ id: "p" });
    await producer.send("a", "1", { cursor: "here" });
    expect((await (await holder.stream("S")).producer({ id: "p" })).cursor).toBe("here");
    await refusal(producer.send("a", "2"), "PRODUCER_FENCED");
    const copy = join(tempFolder(), "copy");
    await client.backup(copy);
    expect(await texts(await (await openShared(copy)).stream("S"))).toEqual(["1"]);
  });

  it("gets the errors of a store that is not shared, word for word", async () => {
    const local = await FileStore.open(tempFolder());
    onTestFinished(() => local.close());
    const calls = [
      (stream) => stream.append("a\ud800", ""),
      (stream) => stream.append("a", { not: "bytes" }),
      (stream) => stream.append("a", "", { ttlMs: Number.NaN }),
      (stream) => stream.append("a", "", { headers: new Map() }),
      (stream) => stream.append("a", "", { expectLastSeq: 5 }),
      (stream) => stream.appendBatch([{ subject: "a", data: "", ttl: 1 }]),
      (stream) => stream.get(1n),
      (stream) => stream.purge({ olderThan: new Date(Number.NaN) }),
      (stream) => collect(stream.read({ subjects: "a..b" })),
      (stream) => stream.verify({ signal: AbortSignal.abort(new Error("stop")) }),
    ];
    const errorsOf = async (store) => {
      const stream = await store.stream("S");
      const describe = ({ name, code, message, actualSeq }) => ({ name, code, message, actualSeq });
      return Promise.all(calls.map((call) => call(stream).then(() => expect.unreachable(), describe)));
    };
    expect(await errorsOf((await pair()).client)).toEqual(await errorsOf(local));
  });

  it("is not given what it has removed in the middle of a read", async () => {
    const stream = await (await pair()).client.stream("S");
    await fill(stream, 6);
    const seen = [];
    for await (const { seq } of stream.read()) {
      seen.push(seq);
      if (seq === 1) await stream.delete(2);
      if (seq === 3) await stream.purge({ beforeSeq: 6 });
    }
    expect(seen).toEqual([1, 3, 6]);
  });

  it("finds a stream closed that another opener has deleted and made anew", async () => {
    const { holder, client } = await pair();
    const stream = await client.stream("S");
    await stream.append("a", "1");
    const follower = collect(stream.read({ follow: true }));
    await stream.state();
    await holder.deleteStream("S");
    await holder.stream("S");
    await refusal(stream.append("a", "2"), "CLOSED");
    expect((await follower).length).toBeLessThan(2);
  });
});

describe("a takeover", () => {
  it("lets every kind of read go on from where it was", async () => {
    const { holder, client } = await pair();
    const stream = await client.stream("S", { blockSize: 4096 });
    await fill(stream, 200);
    const all = [{}, { reverse: true, to: 3 }, { limit: 150 }, { follow: true, to: 201 }, { lastPerSubject: true }];
    const reads = all.map((options) => stream.read(options)[Symbol.asyncIterator]());
    const firsts = await Promise.all(reads.map((read) => read.next()));
    await holder.close();
    await stream.append("late", "");
    const rest = await Promise.all(reads.map((read) => collect(read)));
    const [forwards, backwards, limited, followed, newest] = rest.map((messages, at) =>
      [firsts[at].value, ...messages].map(({ seq }) => seq),
    );
    expect([forwards, backwards, limited, followed]).toEqual([
      range(1, 200),
      range(3, 200).reverse(),
      range(1, 150),
      range(1, 201),
    ]);
    expect(newest.slice(0, 10)).toEqual(range(191, 200));
  });

  it("leaves a delivery with the client that is working on it, even if it is the last", async () => {
    const { holder, client } = await pair();
    const stream = await client.stream("S");
    await fill(stream, 2);
    const consumer = await stream.consumer("c", { maxDeliver: 1, deadLetter: "DEAD" });
    const [first, second] = await consumer.fetch();
    await holder.close();
    expect(await consumer.state()).toMatchObject({ ackPending: 2 });
    await Promise.all([first.ack(), second.nak({ reason: "no good" })]);
    const letters = await collect((await client.stream("DEAD")).read());
    expect(letters.map(({ headers }) => headers["Dead-Letter-Reason"])).toEqual(["no good"]);
  });

  it("does not bring back a store that has been removed", async () => {
    const { folder, holder, client } = await pair();
    renameSync(folder, `${tempFolder()}/moved`);
    mkdirSync(folder);
    await holder.close().catch(() => {});
    await expect(client.streamNames()).rejects.toThrow(/There is no store/);
    expect(readdirSync(folder)).toEqual([]);
  });
});

describe("an encrypted store", () => {
  it("needs the secret, and lets neither it nor a message cross in clear", async () => {
    const [folder, key, next, transport] = [tempFolder(), randomBytes(32), randomBytes(32), tappedTransport()];
    const holder = await openShared(folder, { encryption: { key } });
    await refusal(openShared(folder), "KEY_REQUIRED");
    await refusal(openShared(folder, { encryption: { key: next } }), "WRONG_KEY");
    const client = await openShared(folder, { encryption: { key } }, { transport });
    const stream = await client.stream("S");
    await stream.append("a", "confidential");
    await client.rotateKey({ key: next });
    const crossed = Buffer.concat(transport.crossed);
    expect(crossed.length).toBeGreaterThan(200);
    for (const secret of [key, next, "confidential"]) expect(crossed.includes(secret)).toBe(false);

    // The client has only the old secret, and must still be able to take over.
    await holder.close();
    expect(await texts(stream)).toEqual(["confidential"]);
    expect(await seqs(await (await openShared(folder, { encryption: { key: next } })).stream("S"))).toEqual([1]);
  });

  it("can be made from a plain one only by an opener that is alone", async () => {
    const [{ folder, holder, client }, encryption] = [await pair(), { key: randomBytes(32) }];
    await (await client.stream("S")).append("a", "1");
    for (const store of [holder, client]) await refusal(store.encrypt(encryption), "LOCKED");
    await client.close();
    await eventually(() => holder.encrypt(encryption));
    expect(await texts(await (await openShared(folder, { encryption })).stream("S"))).toEqual(["1"]);
  });
});
