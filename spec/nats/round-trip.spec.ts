// Takes messages to a real server and back, and imports from one server several times.

import { describe, expect, it } from "vitest";
import { importNats, mirror } from "../../lib/nats/index.js";
import { collect, texts } from "../support/stores.js";
import { imported } from "./support/imports.js";
import { eventually, NEEDS_SERVERS, PEERS } from "./support/servers.js";
import { clusterStore, failure, localStore, ownServer, readAll } from "./support/stores.js";

const HOUR = 3_600_000;

/** A stream whose second message expires before it is due, as release 1.1 could store. */
async function withMessageNeverDue() {
  const stream = await (await localStore()).stream("S");
  const timestamp = Date.now();
  await stream.restore([
    { seq: 1, subject: "a", data: "before", timestamp },
    { seq: 2, subject: "a", data: "never", timestamp, ttlMs: HOUR, deliverAt: timestamp + 2 * HOUR },
    { seq: 3, subject: "a", data: "after", timestamp },
  ]);
  return stream;
}

async function expectMirrorsMessageNeverDue(store) {
  const [from, to] = [await withMessageNeverDue(), await store.stream("COPY")];
  await mirror(from, to);
  await from.append("a", "later");
  await mirror(from, to);
  expect(await texts(to)).toEqual(["before", "never", "after", "later"]);
  expect((await (await to.consumer("c")).fetch()).map((each) => each.text())).toEqual(["before", "after", "later"]);
}

it("mirrors a message that expires before it is due to a local stream", async () => {
  await expectMirrorsMessageNeverDue(await localStore());
});

describe.skipIf(!PEERS)(`to a server and back${NEEDS_SERVERS}`, () => {
  it("mirrors a message that expires before it is due", async () => {
    await expectMirrorsMessageNeverDue(await clusterStore(await ownServer("newest")));
  });

  it("keeps timestamps and times of expiry, and loses nothing to maxAgeMs", async () => {
    const [server, then] = [await ownServer("newest"), Date.now() - 5 * HOUR];
    const from = await (await localStore({ now: () => then })).stream("S");
    await from.append("a", "plain");
    await from.append("a", "mortal", { ttlMs: 6 * HOUR });
    const cluster = await clusterStore(server);
    await mirror(from, await cluster.stream("S"));
    await mirror(from, await cluster.stream("AGED", { maxAgeMs: 2 * HOUR }));
    await cluster.close();
    await server.stop();

    const { store, notices } = await imported(server.folder);
    await importNats(server.folder, store);
    const [plain, mortal] = await readAll(await store.stream("S"));
    expect([plain.timestamp, plain.headers, mortal.timestamp]).toEqual([then, undefined, then]);
    expect(Math.abs(mortal.ttlMs - 6 * HOUR)).toBeLessThan(60_000);
    const aged = await readAll(await store.stream("AGED"));
    expect(aged.map(({ headers }) => headers["Blkstore-Origin"])).toEqual([1, 2].map((n) => `${from.id} ${n} ${then}`));
    expect(notices).toEqual([expect.stringMatching(/AGED: Mirrored messages that keep the server's time: 2/)]);
  });

  it("imports a bucket again after its own expiry markers have taken the server's sequences", async () => {
    const server = await ownServer("newest");
    let ahead = 0;
    const store = await localStore({ now: () => Date.now() + ahead });
    const putAndImport = async (values: Record<string, string>, options = {}) => {
      const cluster = await clusterStore(server);
      const bucket = await cluster.bucket("B");
      for (const [key, value] of Object.entries(values))
        await bucket.put(key, value, key === "brief" ? { ttlMs: HOUR } : undefined);
      await cluster.close();
      await server.stop();
      await importNats(server.folder, store, options).finally(() => server.start());
    };
    const entries = async () => (await collect((await store.bucket("B")).entries())).map((e) => e.key + e.text());

    await putAndImport({ a: "1", b: "1", brief: "1" });
    ahead = 2 * HOUR;
    const stream = await store.stream("KV_B");
    await eventually(async () => (await stream.state()).lastSeq === 4);
    const notices = [];
    await putAndImport({ c: "1", a: "2" }, { onNotice: ({ message }) => notices.push(message) });
    expect(await entries()).toEqual(["b1", "c1", "a2"]);
    expect(notices).toContainEqual(expect.stringMatching(/given later sequences/));
    await putAndImport({ a: "3", d: "1" });
    const { lastSeq } = await stream.state();
    await putAndImport({});
    expect([await entries(), (await stream.state()).lastSeq]).toEqual([["b1", "c1", "a3", "d1"], lastSeq]);

    await (await store.bucket("B")).put("own", "1");
    await expect(putAndImport({ e: "1" })).rejects.toMatchObject(failure("INVALID_ARGUMENT", /not from this source/));
  });
});
