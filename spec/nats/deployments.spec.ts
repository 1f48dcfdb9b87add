// Runs NatsStore against servers as operators set them up: leaf nodes, limits, permissions and upgrades.

import { jetstream, jetstreamManager } from "@nats-io/jetstream";
import { Kvm } from "@nats-io/kv";
import { describe, expect, it, vi } from "vitest";
import type { Consumer } from "../../lib/index.js";
import { sample } from "../support/scale.js";
import { collect, range, seqs } from "../support/stores.js";
import { eventually, freePort, NEEDS_SERVERS, PEERS, type Version } from "./support/servers.js";
import { clusterStore, failure, fill, officialClient, ownServer, readAll } from "./support/stores.js";

/** A hub in the domain "hub", and a leaf node with a JetStream of its own. */
async function hubAndEdge(version: Version) {
  const address = `127.0.0.1:${await freePort()}`;
  const hub = await ownServer(version, { jetstream: "domain: hub", rest: `leafnodes { listen: "${address}" }` });
  const edge = await ownServer(version, {
    jetstream: "domain: edge",
    rest: `leafnodes { remotes [{ url: "nats://${address}" }] }`,
  });
  return { hub, edge, store: await eventually(() => clusterStore(edge, { domain: "hub" })) };
}

async function consumed(consumer: Consumer, count: number) {
  const given: number[] = [];
  for await (const job of consumer.consume()) {
    void job.ack();
    if (given.push(job.seq) === count) break;
  }
  return given;
}

describe.skipIf(!PEERS).each(sample(["newest", "2.10"] as const))(`NatsStore on %s${NEEDS_SERVERS}`, (version) => {
  it("reaches a hub's JetStream through a leaf node", async () => {
    const { hub, edge, store } = await hubAndEdge(version);
    await fill(await store.stream("S"), 50);
    await (await store.bucket("B")).put("k", "v");
    expect(await (await clusterStore(hub)).streamNames()).toEqual(["KV_B", "S"]);
    expect(await (await clusterStore(edge)).streamNames()).toEqual([]);

    const byPrefix = await clusterStore(edge, { apiPrefix: "$JS.hub.API" });
    const stream = await byPrefix.stream("S");
    expect(await seqs(stream)).toEqual(range(1, 50));
    const consumer = await stream.consumer("c");
    expect(await consumed(consumer, 50)).toEqual(range(1, 50));
    await consumer.drained();
    expect((await (await byPrefix.bucket("B")).get("k"))?.text()).toBe("v");
    await expect(clusterStore(edge, { domain: "hib", requestTimeoutMs: 500 })).rejects.toMatchObject(
      failure("IO", /\$JS\.hib\.API/),
    );
  });

  it("reads a 900 kB message through a leaf node, whose link stays up", async () => {
    const { hub, edge, store } = await hubAndEdge(version);
    await (await jetstreamManager(await officialClient(hub))).streams.add({ name: "THEIRS", subjects: ["theirs.*"] });
    const data = Buffer.alloc(900_000, 7);
    for (const [name, retention] of [
      ["ours", "limits"],
      ["queue", "workqueue"],
      ["theirs", undefined],
    ] as const) {
      const stream = await store.stream(name.toUpperCase(), retention && { retention });
      await stream.append(`${name}.small`, "");
      await stream.append(`${name}.big`, data, { key: "k", headers: { "Nats-Sequence": "9", A: "1" } });
      const found = [await stream.get(2), await stream.last(), await stream.last(`${name}.big`)];
      found.push((await readAll(stream))[1], (await readAll(stream, { reverse: true }))[0]);
      for (const message of found) {
        expect([message?.seq, message?.key, message?.headers]).toEqual([2, "k", { "Nats-Sequence": "9", A: "1" }]);
        expect(data.equals(message?.data ?? Buffer.alloc(0))).toBe(true);
      }
      expect([await stream.delete(1), await stream.get(1), await stream.get(3)]).toEqual([true, undefined, undefined]);
    }
    expect(hub.log + edge.log).not.toMatch(/Leafnode connection closed|maximum payload/i);
  });

  it("keeps within the server's limits on requests, and leaves its defaults to it", async () => {
    const limits = 'limits { max_request_batch: 25, duplicate_window: "60s", max_ack_pending: 500 }';
    const stream = await (await clusterStore(await ownServer(version, { jetstream: limits }))).stream("S");
    expect(stream.config).toEqual({});
    await fill(stream, 300);
    await stream.update({ maxAgeMs: 30_000 });
    await stream.update({ maxAgeMs: null, maxMessages: 1000 });
    expect(await seqs(stream)).toEqual(range(1, 300));
    const consumer = await stream.consumer("c", { maxDeliver: 9 });
    expect(consumer.config.maxAckPending).toBe(500);
    expect(await consumer.fetch({ max: 110 })).toHaveLength(110);
    expect(await consumed(await stream.consumer("d"), 300)).toEqual(range(1, 300));
    await expect(stream.consumer("e", { maxAckPending: 501 })).rejects.toMatchObject({
      message: expect.stringMatching(/500/),
    });
  });

  it("adapts to limits that are set on a consumer later, and throws at a push consumer", async () => {
    const server = await ownServer(version);
    const stream = await (await clusterStore(server)).stream("S");
    await fill(stream, 20);
    const consumer = await stream.consumer("c");
    const { consumers } = await jetstreamManager(await officialClient(server));
    await consumers.update("S", "c", { max_batch: 3, max_expires: 50e6 });
    expect([(await consumer.fetch()).length, await consumer.fetch({ waitMs: 200 })]).toEqual([20, []]);

    await consumers.add("S", { durable_name: "push", deliver_subject: "somewhere", ack_policy: "explicit" });
    const push = await stream.consumer("push");
    for (const loop of [() => collect(push.consume()), () => push.work(() => {})]) {
      await expect(loop()).rejects.toMatchObject(failure("UNSUPPORTED", /push consumer/));
    }
  });

  it("throws at a permission that the user lacks", async () => {
    const permissions = '{ publish: { deny: ["$JS.API.CONSUMER.MSG.NEXT.>", "$JS.API.STREAM.PURGE.>"] } }';
    const server = await ownServer(version, {
      rest: `authorization { users [{ user: u, password: p, permissions: ${permissions} }] }`,
    });
    const stream = await (await clusterStore(server, { user: "u", pass: "p" })).stream("S");
    await fill(stream, 1);
    await expect(collect((await stream.consumer("c")).consume())).rejects.toMatchObject(
      failure("UNSUPPORTED", /permission/),
    );
    await expect(stream.purge({ all: true })).rejects.toMatchObject(failure("UNSUPPORTED", /permission/));
  });

  it("checks only what an update changes", async () => {
    const server = await ownServer(version);
    const { streams } = await jetstreamManager(await officialClient(server));
    await streams.add({ name: "S", subjects: ["a"], max_msg_size: 2 ** 22, max_age: 600e9 + 1, duplicate_window: 5e9 });
    await (await (await clusterStore(server)).stream("S")).update({ maxMessages: 5 });
    expect((await streams.info("S")).config).toMatchObject({
      max_msgs: 5,
      max_msg_size: 2 ** 22,
      max_age: 600e9 + 1,
      duplicate_window: 5e9,
    });
  });

  it("shares buckets with the official client, in both directions", async () => {
    const server = await ownServer(version);
    const [store, buckets] = [await clusterStore(server), new Kvm(jetstream(await officialClient(server)))];
    await store.bucket("OURS", { history: 5 });
    await buckets.create("THEIRS", { history: 5 });
    expect((await collect(buckets.list())).map(({ bucket }) => bucket).sort()).toEqual(["OURS", "THEIRS"]);
    for (const name of ["OURS", "THEIRS"]) {
      const [ours, theirs] = [await store.bucket(name), await buckets.open(name)];
      await theirs.put("a.b", "1");
      const [weWatch, theyWatch] = [
        ours.watch()[Symbol.asyncIterator](),
        (await theirs.watch())[Symbol.asyncIterator](),
      ];
      const bothSee = async (key: string, text: string, deleted = false) => {
        const [we, they] = [(await weWatch.next()).value, (await theyWatch.next()).value];
        expect([we.key, we.text(), we.deleted, we.revision]).toEqual([key, text, deleted, they.revision]);
        expect([they.key, they.string(), they.operation !== "PUT"]).toEqual([key, text, deleted]);
        return we.revision;
      };
      await ours.put("a.b", "2", { ifRevision: await bothSee("a.b", "1") });
      await theirs.update("a.b", "3", await bothSee("a.b", "2"));
      await bothSee("a.b", "3");
      await ours.delete("a.b");
      await bothSee("a.b", "", true);
      await theirs.create("a.b", "4");
      await bothSee("a.b", "4");
      expect((await ours.history("a.b")).map((entry) => entry.text())).toEqual(["1", "2", "3", "", "4"]);
      await theirs.purge("a.b");
      await bothSee("a.b", "", true);
      await weWatch.return?.();

      await ours.put("Zoë@example.com", "5");
      const [escaped] = await collect(await theirs.keys());
      expect((await theirs.get(escaped))?.string()).toBe("5");
      expect([await ours.get("a.b"), await collect(ours.keys())]).toEqual([undefined, ["Zoë@example.com"]]);
    }
  });
});

describe.skipIf(!PEERS)(`NatsStore${NEEDS_SERVERS}`, () => {
  it("turns on what a stream made on 2.10 lacks, once the server is upgraded", async () => {
    const server = await ownServer("2.10");
    const store = await clusterStore(server, { requestTimeoutMs: 1000 });
    const [kept] = [await store.stream("KEPT"), await store.stream("REOPENED", { subjects: ["a"] })];
    await server.stop();
    server.version = "newest";
    await server.start();
    await eventually(() => store.streamNames());
    for (const stream of [kept, await (await clusterStore(server)).stream("REOPENED")]) {
      const message = { subject: "a", data: "" };
      const appends = [
        stream.appendBatch([message, message]),
        stream.append("a", "", { ttlMs: 60_000 }),
        stream.append("a", ""),
      ];
      expect(await Promise.all(appends)).toMatchObject([{ lastSeq: 2 }, { seq: 3 }, { seq: 4 }]);
    }
  });

  it("ends a loop with an error when the client gives up on the server", async () => {
    const server = await ownServer("newest");
    const stream = await (await clusterStore(server, { maxReconnectAttempts: 1 })).stream("S");
    const consumer = await stream.consumer("c");
    const loops = Promise.allSettled([
      collect(consumer.consume()),
      consumer.work(() => {}),
      readAll(stream, { follow: true }),
    ]);
    await consumer.state();
    await server.stop("SIGKILL");
    expect(await loops).toMatchObject(range(1, 3).map(() => ({ reason: failure("CLOSED") })));
  });

  it.each([1, 3])(
    "tells a watcher that a key has expired, and brings no older value back, with a history of %i",
    async (history) => {
      const store = await clusterStore(await ownServer("newest"));
      await store.bucket("B", { history: 4 - history });
      const bucket = await store.bucket("B", { history });
      await bucket.put("k", "old");
      const from = (await bucket.put("k", "new", { ttlMs: 1000 })) + 1;
      for await (const entry of bucket.watch({ from })) {
        expect(entry).toMatchObject({ key: "k", deleted: true });
        break;
      }
      expect(await bucket.get("k")).toBeUndefined();
    },
  );

  it("refuses to resume a watch from before a deletion that the server has dropped", async () => {
    const bucket = await (await clusterStore(await ownServer("newest"))).bucket("B", { ttlMs: 2000 });
    const firstFrom = async (from) => {
      for await (const entry of bucket.watch({ from })) return entry;
    };
    const from = (await bucket.put("k", "seen")) + 1;
    await bucket.delete("k");
    expect(await firstFrom(from)).toMatchObject({ key: "k", deleted: true });
    await vi.waitFor(async () => expect(await bucket.history("k")).toEqual([]), { timeout: 30_000, interval: 200 });
    const later = await bucket.put("other", "new");
    await expect(firstFrom(from)).rejects.toMatchObject({ code: "UNSUPPORTED" });
    expect(await firstFrom(later)).toMatchObject({ key: "other" });
  });
});
