// Runs queues, reads and buckets on a FileStore and on single servers, and checks what is particular to the servers.

import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { sample } from "../support/scale.js";
import { range } from "../support/stores.js";
import { applicationContract } from "./support/application-contract.js";
import { imported } from "./support/imports.js";
import { NEEDS_SERVERS, PEERS, Server } from "./support/servers.js";
import { clusterStore, emptyClusterStore, failure, fill, localStore, ownServer, readAll } from "./support/stores.js";

describe("an application on a FileStore", () => applicationContract(localStore, { recent: true }));

describe.skipIf(!PEERS).each(sample(["newest", "2.10"] as const))(`an application on %s${NEEDS_SERVERS}`, (version) => {
  let server: Server;
  beforeAll(async () => {
    server = await Server.start(version);
  });
  afterAll(() => server.remove());
  applicationContract(() => emptyClusterStore(server), { recent: version === "newest" });
});

describe.skipIf(!PEERS)(`a consumer on a server${NEEDS_SERVERS}`, () => {
  it("refuses what would come out differently from a local one", async () => {
    const store = await clusterStore(await ownServer("newest"));
    const refusal = (wayOut) => failure("UNSUPPORTED", wayOut);
    const jobs = await store.stream("JOBS", { retention: "workqueue" });
    await jobs.consumer("c", { subjects: ["a", "b"] });
    await jobs.consumer("c", { subjects: ["b", "a"] });
    await expect(jobs.consumer("c", { subjects: null })).rejects.toMatchObject(refusal(/Delete the consumer/));
    await expect(jobs.consumer("c", { backoffMs: [2 ** 50] })).rejects.toMatchObject(refusal(/100 years/));

    const stream = await store.stream("S");
    await fill(stream, 2);
    const consumer = await stream.consumer("c", { maxAckPending: 1, deadLetter: "DEAD" });
    const [first] = await consumer.fetch({ waitMs: 5000 });
    await expect(first.release()).rejects.toMatchObject(refusal(/nak/));
    await expect(stream.consumer("c", { subjects: "b" })).rejects.toMatchObject(refusal(/Settle/));
    await first.nak(60_000);
    await expect(consumer.fetch()).rejects.toMatchObject(refusal(/Raise maxAckPending/));
    const state = await consumer.state();
    expect(() => state.dropped).toThrow(/cannot honour dropped/);
    expect(JSON.parse(JSON.stringify(state))).toMatchObject({ ackPending: 1, pending: 1, exhausted: 0 });

    await first.term();
    const dead = await store.stream("DEAD");
    await expect(dead.redrive()).rejects.toMatchObject(refusal(/Delete the original/));
    await stream.delete(1);
    expect(await dead.redrive()).toBe(1);

    await expect(stream.consumer("d", { ack: "all", deadLetter: "DEAD" })).rejects.toMatchObject(refusal(/ack/));
    const [one] = await (await stream.consumer("d", { ack: "all" })).fetch({ waitMs: 5000 });
    await expect(one.term()).rejects.toMatchObject(refusal(/explicit/));
  });
});

describe.skipIf(!PEERS)(`delayed messages on a server${NEEDS_SERVERS}`, () => {
  it("keep their place in the order of appends, and survive an import", async () => {
    const server = await ownServer("newest");
    const store = await clusterStore(server);
    const stream = await store.stream("S", { subjects: ["a.*"], retention: "workqueue" });
    const deliverAt = Date.now() + 3_600_000;
    const appends = range(1, 6).map((n) => stream.append(`a.${n}`, "", n % 2 ? {} : { deliverAt, key: "k" }));
    expect((await Promise.all(appends)).map(({ seq }) => seq)).toEqual(range(1, 6));
    expect(stream.config).toEqual({ subjects: ["a.*"], retention: "workqueue" });
    await store.close();
    await server.stop();

    const { store: local, notices } = await imported(server.folder);
    const copy = await local.stream("S");
    expect(notices).toEqual([]);
    expect(copy.config).toMatchObject({ subjects: ["a.*"], discard: "new" });
    const second = await copy.get(2);
    expect([second?.subject, second?.deliverAt, second?.key, second?.headers]).toEqual([
      "a.2",
      deliverAt,
      "k",
      undefined,
    ]);
    expect((await (await copy.consumer("c")).fetch()).map(({ seq }) => seq)).toEqual([1, 3, 5]);
  });

  it("are refused where the server would lose them or evict for them, and other appends go on", async () => {
    const store = await clusterStore(await ownServer("newest"));
    const capped = await store.stream("CAPPED", { retention: "workqueue", maxMessages: 5 });
    const [refused, stored] = [capped.append("a", "", { delayMs: 1000 }), capped.append("a", "")];
    await expect(refused).rejects.toMatchObject(failure("UNSUPPORTED", /discard/));
    expect([(await stored).seq, (await readAll(capped)).length]).toEqual([1, 1]);
    const open = await store.stream("OPEN", { retention: "workqueue" });
    await open.append("a", "", { delayMs: 60_000 });
    await expect(open.update({ maxMessages: 5 })).rejects.toMatchObject(failure("UNSUPPORTED", /discard/));
    const interest = await store.stream("INTEREST", { retention: "interest" });
    await expect(interest.append("a", "", { delayMs: 1000 })).rejects.toMatchObject(failure("UNSUPPORTED", /interest/));
  });
});
