import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { jetstream, jetstreamManager } from "@nats-io/jetstream";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { Connection } from "../../lib/nats/cluster/connection.js";
import { NatsStore } from "../../lib/nats/index.js";
import { range, seqs as seqsOf, texts as textsOf } from "../support/stores.js";
import { eventually, freePort, NEEDS_SERVERS, PEERS } from "./support/servers.js";
import { clusterStore, failure, fill, ownServer } from "./support/stores.js";

describe("NatsStore.connect", () => {
  // With no client to load, a check that let one of these through could not reach any address.
  const withoutClient = () => {
    vi.doMock("@nats-io/transport-node", () => {
      throw new Error("Cannot find package");
    });
    onTestFinished(() => vi.doUnmock("@nats-io/transport-node"));
  };

  it("has no default address", async () => {
    withoutClient();
    const empty = [undefined, "", " ", [], [""], "nats://", ":4222", "nats://user:pass@", 4222];
    for (const options of [undefined, { port: 4222 }, ...empty.map((servers) => ({ servers }))]) {
      await expect(NatsStore.connect(options as never)).rejects.toMatchObject(failure("INVALID_ARGUMENT", /servers/));
    }
  });

  it("says what to install when the client is absent", async () => {
    withoutClient();
    const servers = `127.0.0.1:${await freePort()}`;
    await expect(NatsStore.connect({ servers })).rejects.toMatchObject(failure("UNSUPPORTED", /npm install @nats-io/));
  });

  it("refuses a FileStore's options", async () => {
    withoutClient();
    const options = { servers: `127.0.0.1:${await freePort()}`, encryption: { passphrase: "secret" } };
    await expect(NatsStore.connect(options)).rejects.toMatchObject(failure("UNSUPPORTED", /encryption/));
  });

  it.each([
    [{ replica: 3 }, /no option "replica"/],
    [{ domain: "hub", apiPrefix: "$JS.hub.API" }, /Leave one out/],
    [{ domain: "a.b" }, /domain/],
    [{ apiPrefix: "JS.>" }, /apiPrefix/],
  ])("refuses %j", async (options, message) => {
    withoutClient();
    const connecting = NatsStore.connect({ servers: `127.0.0.1:${await freePort()}`, ...options });
    await expect(connecting).rejects.toMatchObject(failure("INVALID_ARGUMENT", message));
  });

  it("names an unreachable server, but not its password", async () => {
    const address = `127.0.0.1:${await freePort()}`;
    const error = await NatsStore.connect({ servers: `nats://me:hunter2@${address}` }).catch((thrown) => thrown);
    expect(error).toMatchObject(failure("IO", new RegExp(address)));
    expect(error.message).not.toContain("hunter2");
  });
});

describe.skipIf(!PEERS)(`NatsStore${NEEDS_SERVERS}`, () => {
  it("creates a stream once the server can make its folder, and reports it if the server never can", async () => {
    const server = await ownServer("newest");
    const store = await clusterStore(server);
    const inTheWay = join(server.folder, "jetstream");
    rmSync(inTheWay, { recursive: true });
    writeFileSync(inTheWay, "");
    await expect(store.stream("S")).rejects.toMatchObject(failure("IO", /error creating store/));

    const { api } = Connection.prototype;
    const spy = vi.spyOn(Connection.prototype, "api").mockImplementation(function (verb, ...rest) {
      const answer = api.call(this, verb, ...rest);
      if (verb === "STREAM.CREATE.S") answer.catch(() => rmSync(inTheWay));
      return answer;
    });
    onTestFinished(() => spy.mockRestore());
    expect((await (await store.stream("S")).append("a", "1")).seq).toBe(1);
  });

  it("refuses a server that is too old, or has no JetStream", async () => {
    await expect(clusterStore(await ownServer("2.9"))).rejects.toMatchObject(failure("UNSUPPORTED", /2\.10 or later/));
    const plain = await ownServer("newest", { jetstream: false });
    await expect(clusterStore(plain)).rejects.toMatchObject(failure("UNSUPPORTED", /JetStream/));
  });

  it("keeps the settings that one opener gives, while others open with none", async () => {
    const server = await ownServer("newest");
    const stores = await Promise.all(range(1, 3).map(() => clusterStore(server)));
    for (const giver of stores.keys()) {
      const name = `N${giver}`;
      const together = (open, config) =>
        Promise.all(stores.map((store, at) => open(store, at === giver ? config : undefined)));
      await together((store, config) => store.bucket(name, config), { history: 10 });
      await together((store, config) => store.stream(name, config), { maxMessages: 7 });
      await together(async (store, config) => (await store.stream(name)).consumer("c", config), { maxDeliver: 4 });
      const stream = await stores[0].stream(name);
      expect((await stores[0].stream(`KV_${name}`)).config.maxMessagesPerSubject).toBe(10);
      expect([stream.config.maxMessages, (await stream.consumer("c")).config.maxDeliver]).toEqual([7, 4]);
    }
  });

  it("passes the client's own options on", async () => {
    const server = await ownServer("newest", { rest: "authorization { token: sesame }" });
    await expect(clusterStore(server)).rejects.toMatchObject(failure("IO", /Authorization/i));
    expect(await (await clusterStore(server, { token: "sesame" })).streamNames()).toEqual([]);
  });

  it("refuses whatever JetStream cannot honour, and changes nothing", async () => {
    const store = await clusterStore(await ownServer("newest"));
    const stream = await store.stream("S", { subjects: ["a"] });
    await fill(stream, 1);
    const message = { subject: "a", data: "" };
    const requests = [
      () => store.stream("T", { compaction: {} }),
      () => store.stream("T", { subjects: ["*"] }),
      () => store.stream("T", { subjects: ["b.*", "b.c"] }),
      () => stream.update({ maxDiskBytes: 1e9 }),
      () => stream.update({ blockSize: 65_536 }),
      () => stream.update({ maxBlockAgeMs: 1000 }),
      () => stream.update({ compression: "zstd" }),
      () => stream.update({ compressionLevel: 2 }),
      () => stream.update({ maxAgeMs: 50 }),
      () => stream.update({ maxAgeMs: 1000, duplicateWindowMs: 2000 }),
      () => stream.update({ maxMessageSize: 2 ** 21 }),
      () => stream.appendBatch([message], { skipDuplicates: true }),
      () => stream.append("a", "", { ttlMs: 1500 }),
      () => stream.appendBatch(range(1, 1001).map(() => message)),
      () => stream.appendBatch([message], { compression: "s2" }),
      () => stream.appendBatch([message], { producer: { id: "p", epoch: 0, sequence: 0 } }),
      () => seqsOf(stream, { onGap: "throw" }),
      () => seqsOf(stream, { onDamage() {} }),
      () => stream.delete(1, { erase: true }),
      () => stream.purge({ all: true, erase: true }),
      () => stream.producer({ id: "named" }),
      () => stream.producer({ compression: "lz4" }),
      () => stream.producer({ maxInFlight: 2 }),
      () => stream.producer({ deliveryTimeoutMs: 600_000 }),
      () => stream.consumer("c", { ordered: true }),
      () => stream.append("a", "", { delayMs: 1000, rollup: true }),
      () => stream.append("a", "", { deliverAt: Date.UTC(2300, 0) }),
    ];
    for (const request of requests)
      await expect(request(), String(request)).rejects.toMatchObject(failure("UNSUPPORTED"));
    const after = [await store.streamNames(), stream.config, await seqsOf(stream), await stream.consumerNames()];
    expect(after).toEqual([["S"], { subjects: ["a"] }, [1], []]);
  });

  it("refuses on 2.10 what came later", async () => {
    const stream = await (await clusterStore(await ownServer("2.10"))).stream("S");
    const batch = range(1, 2).map(() => ({ subject: "a", data: "" }));
    await expect(stream.appendBatch(batch)).rejects.toMatchObject(failure("UNSUPPORTED", /2\.12/));
    await expect(stream.append("a", "", { ttlMs: 1000 })).rejects.toMatchObject(failure("UNSUPPORTED", /2\.11/));
    await expect(stream.append("a", "", { delayMs: 1000 })).rejects.toMatchObject(failure("UNSUPPORTED", /2\.12/));
  });

  it("names the server's limit on a message, and stays connected", async () => {
    const stream = await (await clusterStore(await ownServer("newest", { rest: "max_payload: 2000" }))).stream("S");
    await expect(stream.append("a", "x".repeat(2001))).rejects.toMatchObject(
      failure("MESSAGE_TOO_LARGE", /max_payload of 2000/),
    );
    await expect(stream.append("a".repeat(4096), "")).rejects.toMatchObject(failure("UNSUPPORTED", /subject/));
    expect((await stream.append("a".repeat(3500), "x".repeat(2000))).seq).toBe(1);
  });

  it("shares a stream with other clients, and leaves alone the settings that it has no name for", async () => {
    const server = await ownServer("newest");
    const nats = await server.connect();
    onTestFinished(() => nats.close());
    const manager = await jetstreamManager(nats);
    await manager.streams.add({ name: "S", subjects: ["a.*"], description: "theirs", max_msgs: 9, deny_delete: true });
    await jetstream(nats).publish("a.b", "from them", { msgID: "50%" });
    const stream = await (await clusterStore(server)).stream("S", { maxAgeMs: 600_000 });
    expect(stream.config).toEqual({ subjects: ["a.*"], compression: "none", maxMessages: 9, maxAgeMs: 600_000 });
    expect(await stream.get(1)).toMatchObject({ id: "50%", subject: "a.b" });
    await stream.append("a.c", null, { key: "k" });
    const { header } = (await manager.streams.getMessage("S", { seq: 2 })) ?? {};
    expect([header?.get("Blkstore-Key"), header?.get("Blkstore-Tombstone")]).toEqual(["k", "1"]);
    expect((await manager.streams.info("S")).config).toMatchObject({ description: "theirs", deny_delete: true });
    await expect(stream.delete(1)).rejects.toMatchObject(failure("UNSUPPORTED", /not permitted/));
    await expect(stream.append("a.b", "", { rollup: true })).rejects.toMatchObject(failure("UNSUPPORTED", /rollup/));
  });

  it("repeats a first append and a fetch until they are heard, keeping the order", async () => {
    const server = await ownServer("newest");
    const [store, other] = [await clusterStore(server), await clusterStore(server)];
    const stream = await store.stream("S");
    const consumer = await stream.consumer("c");
    // As on a cluster whose other servers have not yet heard of them.
    await other.deleteStream("S");
    const [filled, fetched] = [fill(stream, 50), consumer.fetch({ max: 1, waitMs: 5000 })];
    await stream.state().catch(() => {});
    await (await other.stream("S")).consumer("c");
    await filled;
    expect(await textsOf(stream)).toEqual(range(1, 50).map(String));
    expect(await fetched).toMatchObject([{ seq: 1 }]);
  });

  it("fails an append while the server is down, and follows and consumes through the outage", async () => {
    const server = await ownServer("newest");
    const stream = await (await clusterStore(server, { requestTimeoutMs: 500 })).stream("S");
    const consumer = await stream.consumer("c");
    const firstTwo = async (messages: AsyncIterable<{ seq: number }>) => {
      const seqs = new Set<number>();
      for await (const { seq } of messages) if (seqs.add(seq).size === 2) break;
      return [...seqs];
    };
    await fill(stream, 1);
    const loops = [firstTwo(stream.read({ follow: true })), firstTwo(consumer.consume())];
    await eventually(async () => (await consumer.state()).delivered === 1);
    await server.stop();
    await expect(stream.append("a", "", { id: "2" })).rejects.toMatchObject(failure("IO", new RegExp(server.url)));
    await server.start();
    expect((await eventually(() => stream.append("a", "", { id: "2" }))).seq).toBe(2);
    expect(await Promise.all(loops)).toEqual([range(1, 2), range(1, 2)]);
  });
});
