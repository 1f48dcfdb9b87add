// Runs applications on three replicas, and kills the leader under a mirror.

import { afterAll, beforeAll, describe, expect, it, onTestFinished, vi } from "vitest";
import type { NatsStream } from "../../lib/nats/cluster/stream.js";
import { mirror } from "../../lib/nats/index.js";
import { range, texts } from "../support/stores.js";
import { applicationContract } from "./support/application-contract.js";
import { eventually, freePort, NEEDS_SERVERS, PEERS, type Server, startCluster } from "./support/servers.js";
import { clusterStore, emptyClusterStore, fill, localStore, ownServer } from "./support/stores.js";

describe.skipIf(!PEERS).each(["newest", "2.10"] as const)(`three replicas of %s${NEEDS_SERVERS}`, (version) => {
  describe("under an application", () => {
    let servers: Server[] = [];
    beforeAll(async () => {
      servers = await startCluster(version);
    });
    afterAll(() => Promise.all(servers.map((server) => server.remove())));
    applicationContract(() => emptyClusterStore(servers, { replicas: 3 }), { recent: version === "newest" });
  });

  it("give a leaf node what it has just written, large or small, and its link stays up", async () => {
    const address = `127.0.0.1:${await freePort()}`;
    const servers = await startCluster(version, address);
    onTestFinished(async () => void (await Promise.all(servers.map((server) => server.remove()))));
    const edge = await ownServer(version, {
      jetstream: false,
      rest: `leafnodes { remotes [{ url: "nats://${address}" }] }`,
    });
    const store = await eventually(() => clusterStore(edge, { domain: "hub", replicas: 3 }));
    const bucket = await store.bucket("B");
    for (const n of range(1, 12)) {
      const value = Buffer.alloc(n % 3 === 0 ? 900_000 : n);
      const revision = await bucket.put("k", value);
      const entry = await bucket.get("k");
      expect([entry?.revision, entry?.data.length]).toEqual([revision, value.length]);
    }
    expect(edge.log).not.toMatch(/Leafnode connection closed|maximum payload/i);
  });

  it("lose and double nothing of a mirror when their leader is killed", async () => {
    const servers = await startCluster(version);
    onTestFinished(async () => void (await Promise.all(servers.map((server) => server.remove()))));
    const source = await (await localStore()).stream("S");
    await fill(source, 6000, ["a", "b", "c"]);
    const target = (await (
      await clusterStore(servers, { replicas: 3, requestTimeoutMs: 1000 })
    ).stream("S")) as NatsStream;
    const leaderNow = async () => (await target.remote.info()).cluster?.leader;
    const leader = await leaderNow();

    // The kill comes at the first answer of a window, while the rest of that window is in flight.
    const seen = { sent: 0, answered: 0, inFlightAtKill: 0, failedAfterKill: 0 };
    const send = target.publisher.send.bind(target.publisher);
    vi.spyOn(target.publisher, "send").mockImplementation(async (message) => {
      seen.sent++;
      try {
        return await send(message);
      } catch (error) {
        if (seen.inFlightAtKill > 0) seen.failedAfterKill++;
        throw error;
      } finally {
        if (++seen.answered > 2000 && seen.inFlightAtKill === 0 && seen.sent - seen.answered > 100) {
          seen.inFlightAtKill = seen.sent - seen.answered;
          void servers[Number(leader?.slice(1))].stop("SIGKILL");
        }
      }
    });
    await mirror(source, target, { outageMs: 120_000 });

    expect(seen.inFlightAtKill).toBeGreaterThan(100);
    expect(seen.failedAfterKill).toBeGreaterThan(0);
    expect([leader, undefined]).not.toContain(await eventually(leaderNow));
    expect(await eventually(() => texts(target))).toEqual(range(1, 6000).map(String));
  });
});
