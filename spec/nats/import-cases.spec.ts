// Imports what particular histories leave in a real server's folder.

import { jetstream, jetstreamManager } from "@nats-io/jetstream";
import { Kvm } from "@nats-io/kv";
import { describe, expect, it } from "vitest";
import { Random } from "../support/random.js";
import { collect, range } from "../support/stores.js";
import { holdingsOf } from "./support/history.js";
import { holdingsIn, imported } from "./support/imports.js";
import { NEEDS_SERVERS, PEERS } from "./support/servers.js";
import { officialClient, ownServer, readAll } from "./support/stores.js";

describe.skipIf(!PEERS)(`importNats${NEEDS_SERVERS}`, () => {
  it("honours a 2.9 index whose count of deletions a purge has left too high", async () => {
    const server = await ownServer("2.9");
    const nats = await officialClient(server);
    const [client, { streams }, random] = [jetstream(nats), await jetstreamManager(nats), new Random(1)];
    await streams.add({ name: "ORDERS", subjects: ["orders.*"], max_msgs_per_subject: 3 });
    await Promise.all(range(1, 1000).map(() => client.publish(`orders.${random.below(400)}`, "order")));
    await streams.purge("ORDERS", { seq: 234 });
    await server.stop();
    const { store, notices } = await imported(server.folder);
    await server.start();
    const expected = await holdingsOf(await officialClient(server));
    expect(expected.ORDERS.firstSeq).toBeGreaterThanOrEqual(234);
    expect([await holdingsIn(store), notices]).toEqual([expected, []]);
  });

  it("says so when 2.9 would bring a deleted message back", async () => {
    const server = await ownServer("2.9");
    const nats = await officialClient(server);
    const { streams } = await jetstreamManager(nats);
    await streams.add({ name: "S", subjects: ["a"] });
    for (const _ of range(1, 10)) await jetstream(nats).publish("a", "");
    for (const seq of [2, 8]) await streams.deleteMessage("S", seq, false);
    await streams.purge("S", { seq: 5 });
    await server.stop();
    const { store, notices } = await imported(server.folder);
    await server.start();
    expect(await holdingsIn(store)).toEqual(await holdingsOf(await officialClient(server)));
    expect(notices).toEqual([expect.stringMatching(/Deleted messages that are back.*: 1\./)]);
  });

  it("accepts the kinds of space that NATS accepts in a subject", async () => {
    const server = await ownServer("newest");
    const nats = await officialClient(server);
    const subjects = ["\u3000", "\u00a0", "\ufeff", "\u2028"].flatMap((space) => [`a.x${space}y`, `${space}.b`]);
    await (await jetstreamManager(nats)).streams.add({
      name: "S",
      subjects: ["a.*", ...subjects.filter((each) => each.endsWith(".b"))],
    });
    for (const subject of subjects) await jetstream(nats).publish(subject, "");
    await server.stop();
    const { store, notices } = await imported(server.folder);
    const stream = await store.stream("S");
    await stream.seal();
    expect([(await readAll(stream)).map(({ subject }) => subject), notices]).toEqual([subjects, []]);
    for (const subject of subjects) expect((await stream.last(subject))?.subject).toBe(subject);
  });

  it.each(["2.9", "newest"] as const)("turns a bucket of %s into one of ours", async (version) => {
    const server = await ownServer(version);
    const theirs = await new Kvm(jetstream(await officialClient(server))).create("B", { history: 3 });
    for (const [key, value] of [
      ["a.b", "1"],
      ["a.b", "2"],
      ["deleted", "3"],
      ["purged", "4"],
    ])
      await theirs.put(key, value);
    await theirs.delete("deleted");
    await theirs.purge("purged");
    await server.stop();
    const { store, notices } = await imported(server.folder);
    expect(notices).toEqual([]);
    expect((await store.stream("KV_B")).config).toMatchObject({ discard: "new", expiryMarkerTtlMs: 86_400_000 });
    const bucket = await store.bucket("B");
    expect(await collect(bucket.keys())).toEqual(["a.b"]);
    expect((await bucket.history("a.b")).map((entry) => [entry.revision, entry.text()])).toEqual([
      [1, "1"],
      [2, "2"],
    ]);
    expect(await bucket.put("deleted", "5", { ifRevision: 0 })).toBe(7);
  });
});
